//! Each fault is planted, the doctor names it, and its lines are pasted into the file and must mend it.

use std::time::Duration;

use forecourt_admin::{Finding, Findings, diagnose};

use crate::harness::{Answer, Ask, Exchange, Scenario, Setup, answer, ask, get, noise, ok, page, wait_until};

/// What the application takes for every answer, by the test's clock.
const COST: Duration = Duration::from_millis(100);

struct Clinic<'a> {
    site: Scenario,
    setup: Setup<'a>,
    application: &'a (dyn Fn(&Exchange) -> Answer + Sync),
    /// The origin's count when the server last started.
    before: usize,
}

impl<'a> Clinic<'a> {
    fn new(site: &'a str, application: &'a (dyn Fn(&Exchange) -> Answer + Sync)) -> Self {
        Self::with(Setup::site(site), application)
    }

    fn with(setup: Setup<'a>, application: &'a (dyn Fn(&Exchange) -> Answer + Sync)) -> Self {
        Self { site: Scenario::with(setup), setup, application, before: 0 }
    }

    /// Gives how many of the requests reached the application.
    fn visit(&self, requests: &[Ask]) -> usize {
        let (site, start) = (&self.site, self.site.origin.requests_seen());
        for request in requests {
            let pending = site.send(request.clone());
            std::thread::scope(|scope| {
                let visitor = scope.spawn(|| pending.reply());
                wait_until("the visitor has an answer", || {
                    if let Some(exchange) = site.origin.try_next() {
                        site.clock.advance(COST);
                        let answer = (self.application)(&exchange);
                        exchange.reply(answer);
                    }
                    visitor.is_finished()
                });
            });
            site.wait_for_fetches();
        }
        site.origin.requests_seen() - start
    }

    fn findings(&self) -> Findings {
        let (shared, seen) = (self.site.server().shared(), self.site.origin.requests_seen() - self.before);
        wait_until("the doctor has seen every answer", || shared.samples().len() == seen);
        diagnose(shared)
    }

    /// The requests must show this one fault. With its lines, so many of them reach the application, and none is left.
    #[track_caller]
    fn cure(&mut self, requests: &[Ask], kind: &str, remaining: usize) -> Finding {
        let sick = self.visit(requests);
        let mut findings = self.findings().findings;
        let kinds: Vec<_> = findings.iter().map(|finding| &*finding.kind).collect();
        assert_eq!(kinds, [kind], "{findings:#?}");
        let finding = findings.remove(0);
        let (lines, mut setup) = (finding.toml.clone().unwrap(), self.setup);
        let site = match setup
            .site
            .split_once("[[site.route]]")
            .filter(|_| finding.place.as_ref().unwrap().contains("before"))
        {
            Some((own, routes)) => format!("{own}\n{lines}\n[[site.route]]{routes}"),
            None => format!("{}\n{lines}", setup.site),
        };
        if lines.starts_with("[[site.route]]") {
            setup.site = &site
        } else {
            setup.top = &lines
        }
        self.site.stop();
        std::fs::remove_dir_all(self.site.folder().join("var/cache")).unwrap_or_default();
        self.site.restart(setup);
        self.before = self.site.origin.requests_seen();
        assert_eq!(self.visit(requests), remaining, "of {sick}, after\n{lines}");
        assert!(self.findings().findings.is_empty(), "{:#?}", self.findings());
        finding
    }
}

fn each(count: usize, request: impl Fn(usize) -> Ask) -> Vec<Ask> {
    (0..count).map(request).collect()
}

fn html(body: impl AsRef<[u8]>) -> Answer {
    answer(200, body).header("Content-Type", "text/html")
}

fn path(exchange: &Exchange) -> &str {
    exchange.request.path()
}

#[test]
fn an_analytics_cookie_is_named_and_the_list_that_was_there_is_kept() {
    let mut clinic = Clinic::new("cache = { min_ttl = '5m', ignore_cookies = 'consent' }", &|_| html("news"));
    let requests = each(8, |n| get("/news").cookie(&format!("consent=1; _ga_X1=hunter{n}")));
    let finding = clinic.cure(&requests, "cookie", 1);
    assert!(finding.title.contains("`_ga_*`") && finding.risk.is_none(), "{finding:#?}");
    assert!(finding.toml.as_ref().unwrap().contains(r#"["consent", "_ga_*"]"#));
    assert!((finding.seconds_lost - 0.7).abs() < 1e-6, "{finding:#?}");
    assert!(!format!("{finding:?}").contains("hunter"));
}

#[test]
fn an_unknown_cookie_is_named_only_if_it_changes_no_page_and_the_advice_warns() {
    let application = |exchange: &Exchange| {
        let member =
            exchange.header("Cookie").and_then(|all| all.split("; ").find(|pair| pair.starts_with("who=")));
        page(format!("{} for {member:?}", path(exchange))).header("Vary", "Cookie")
    };
    let mut clinic = Clinic::new("", &application);
    let mut requests = each(8, |n| get("/news").cookie(&format!("banner={n}")));
    requests.extend(each(6, |n| get("/news").cookie(&format!("who={n}"))));
    let finding = clinic.cure(&requests, "cookie", 7);
    assert!(finding.title.contains("cookie `banner` "), "{finding:#?}");
    assert!(finding.risk.unwrap().contains("private"));
}

#[test]
fn a_cookie_that_is_set_everywhere_is_dropped_only_where_that_was_seen_to_help() {
    let mut clinic = Clinic::new("", &|_| page("news").header("Set-Cookie", "visit=hunter2; Path=/"));
    let finding = clinic.cure(&each(12, |n| get(&format!("/news/{}", n % 4))), "set-cookie", 4);
    assert!(finding.title.contains("`visit`") && !format!("{finding:?}").contains("hunter2"), "{finding:#?}");
    assert!(finding.toml.unwrap().contains("path = \"/news/\""));
    assert!(finding.risk.unwrap().contains("private content could be exposed"));
    clinic.site.fetch("/sign-in", page("").header("Set-Cookie", "id=1")).assert_header("Set-Cookie", "id=1");
}

#[test]
fn a_cookie_on_a_page_without_a_lifetime_needs_two_lines() {
    let mut clinic = Clinic::new("", &|_| html("same").header("Set-Cookie", "PHPSESSID=1"));
    clinic.cure(&each(7, |_| get("/")), "set-cookie", 1);
}

#[test]
fn a_parameter_that_changes_nothing_is_named_and_one_that_does_is_not() {
    let application = |exchange: &Exchange| page(exchange.request.target.contains("page=1").to_string());
    let mut clinic = Clinic::new("", &application);
    let finding =
        clinic.cure(&each(10, |n| get(&format!("/list?page={}&from={n}&utm_id={n}", n % 2))), "query", 2);
    assert!(
        finding.title.ends_with("parameters `from` and `utm_*`") && finding.risk.is_some(),
        "{finding:#?}"
    );
    assert!(finding.evidence.contains(&"The bodies were identical.".into()));
}

#[test]
fn a_routes_own_list_neither_spreads_nor_is_replaced() {
    let routes = "[[site.route]]\npath = '/landing'\ncache.ignore_query = 'id'";
    let mut clinic = Clinic::new(routes, &|exchange| page(&exchange.request.target));
    let requests = each(14, |n| get(&format!("{}?utm_source={n}", ["/landing", "/item"][n % 2])));
    let finding = clinic.cure(&requests, "query", 7 + 1);
    assert!(finding.toml.unwrap().ends_with("'^/item$'\ncache.ignore_query = [\"utm_*\"]\n"));
}

#[test]
fn vary_on_the_user_agent_is_named() {
    let mut clinic = Clinic::new("", &|_| page("news").header("Vary", "Accept-Encoding, user-agent"));
    let finding =
        clinic.cure(&each(8, |n| get("/").header("User-Agent", &format!("Browser/{n}"))), "vary", 1);
    assert!(finding.title.contains("Vary: User-Agent") && finding.risk.is_none(), "{finding:#?}");
}

#[test]
fn assets_without_a_lifetime_get_one_here_and_in_browsers() {
    let mut clinic = Clinic::new("", &|_| answer(200, "a{}").header("Content-Type", "text/css"));
    clinic.cure(&each(8, |n| get(["/a.css", "/b/c.CSS"][n % 2])), "assets", 2);
    clinic.site.get("/a.css").assert_hit().assert_header("Cache-Control", "max-age=3600");
}

#[test]
fn pages_without_a_lifetime_get_one_under_the_path_that_a_rewrite_leads_to() {
    let routes = "[[site.route]]\npath = '/old'\nrewrite = '/new'";
    Clinic::new(routes, &|_| html("news")).cure(&each(7, |_| get("/old")), "no-lifetime", 1);
}

#[test]
fn pages_that_are_stale_or_private_for_no_reason_are_overruled_but_not_those_that_change() {
    for (kind, control) in
        [("zero-lifetime", "max-age=0"), ("private", "private, max-age=0, must-revalidate")]
    {
        let served = std::sync::atomic::AtomicUsize::new(0);
        let application = |exchange: &Exchange| {
            let count = served.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            html(if path(exchange) == "/clock" { count.to_string() } else { "same".into() })
                .cache_control(control)
        };
        let requests = each(15, |n| get(["/a", "/b", "/c", "/d", "/clock"][n % 5]));
        let finding = Clinic::new("", &application).cure(&requests, kind, 4 + 3);
        assert!(finding.risk.unwrap().contains("private content could be exposed"));
    }
}

#[test]
fn a_crawler_that_keeps_nobody_waiting_is_no_finding() {
    let clinic = Clinic::with(Setup::pool("max_active = 1"), &|exchange| page(&exchange.request.target));
    clinic.visit(&each(40, |n| get(&format!("/search?q={n}")).header("User-Agent", "ExampleBot/1.0")));
    assert!(clinic.findings().findings.is_empty());
}

#[test]
fn a_crawl_that_fills_a_pool_gets_first_a_cap_and_then_the_challenge() {
    let findings = |pool: &str, site: &str| {
        let clinic = Clinic::with(Setup::pool(pool).with_site(site), &|_| ok(""));
        let site = &clinic.site;
        let pending =
            each(50, |n| get(&format!("/search?q={n}"))).into_iter().map(|request| site.send(request));
        let pending: Vec<_> = pending.collect();
        wait_until("all have arrived", || {
            site.report().pools[0].queued + site.origin.requests_seen() as u64 == 50
        });
        for number in 0..50 {
            let exchange = site.origin.next();
            site.clock.advance(COST);
            exchange.reply(ok(number.to_string()));
            wait_until("the doctor has seen it", || site.server().shared().samples().len() > number);
        }
        drop(pending);
        clinic.findings().findings
    };
    let [cap] = &findings("", "")[..] else { panic!("one finding is wanted") };
    let pool = cap.toml.as_ref().unwrap();
    assert_eq!((&*cap.kind, &**pool), ("max-active", "max_active = 2\n"));
    let [crawl] = &findings(pool, "")[..] else { panic!("one finding is wanted") };
    assert!(crawl.kind == "crawler" && crawl.evidence[1].ends_with("went to /search?q"), "{crawl:#?}");
    assert!(findings(pool, crawl.toml.as_ref().unwrap()).is_empty());
}

#[test]
fn a_cache_that_is_too_small_for_its_pages_gets_a_disk() {
    let setup = Setup::top("memory = '16MB'\ndisk = 0");
    let mut clinic = Clinic::with(setup, &|_| answer(200, noise(1, 150_000)).cache_control("max-age=600"));
    clinic.cure(&each(60, |n| get(&format!("/{}", n % 30))), "cache-size", 30);
}

#[test]
fn what_visitors_write_into_a_path_or_a_name_stays_text_in_the_lines() {
    let mut clinic = Clinic::new("", &|_| html("same"));
    let finding = clinic.cure(&each(7, |_| get("/a'%0Apool%20=%20%22x%22(.*%FF%1B")), "no-lifetime", 1);
    assert_eq!(finding.toml.unwrap().lines().count(), 3);
    assert!(!finding.evidence.concat().contains(char::is_control));
    clinic.site.fetch("/a", html("same")).assert_reason("no-lifetime");

    let clinic = Clinic::new("", &|_| page("same"));
    clinic.visit(&each(8, |n| get(&format!("/?*={n}"))));
    assert!(clinic.findings().findings.is_empty(), "a star would stand for every parameter");
}

#[test]
fn findings_are_ranked_by_the_time_that_they_cost_and_pools_are_summed_up() {
    let application = |exchange: &Exchange| match path(exchange) {
        "/a.js" => answer(200, "1").header("Content-Type", "text/javascript"),
        _ => page("same").header("Set-Cookie", "a=1"),
    };
    let clinic = Clinic::new("", &application);
    clinic.visit(
        &[each(9, |_| get("/a.js")), each(7, |_| get("/")), vec![ask("POST", "/").cookie("id=1")]].concat(),
    );
    let Findings { findings, pools, requests, .. } = clinic.findings();
    let ranked: Vec<_> = findings.iter().map(|one| (&*one.kind, (one.seconds_lost * 10.0).round())).collect();
    assert_eq!(ranked, [("assets", 8.0), ("set-cookie", 6.0)]);
    assert_eq!((requests, pools[0].requests, pools[0].personal_requests), (17, 17, 1));
    assert!((pools[0].seconds - 1.7).abs() < 1e-6);
}

#[test]
fn a_healthy_site_gets_no_finding() {
    let application = |exchange: &Exchange| {
        let (target, cookie) = (&exchange.request.target, exchange.header("Cookie").unwrap_or_default());
        match path(exchange) {
            "/sign-in" => html("form").cache_control("no-store").header("Set-Cookie", "session=1"),
            "/api" => answer(200, noise(exchange.request.headers.as_bytes().len() as u64, 9)),
            "/missing" => answer(404, "no"),
            "/a.css" => ok("a{}").header("Content-Type", "text/css"),
            _ if cookie.contains("session") => {
                html(format!("{target} for {cookie}")).cache_control("private")
            }
            _ => page(target).header("Vary", "Cookie"),
        }
    };
    let clinic = Clinic::new("cache.ignore_cookies = '_ga'\ncache.ignore_query = 'utm_*'", &application);
    let round = |n: usize| {
        let browser = |target: &str| get(target).header("User-Agent", &"x".repeat(n + 1));
        [
            browser(&format!("/?utm_source={n}")).cookie(&format!("_ga={n}")),
            browser("/").cookie(&format!("session={}; _ga={n}", n % 2)),
            browser(&format!("/search?q={n}")),
            browser(&format!("/a.css?v={n}")),
            browser("/sign-in"),
            browser("/api"),
            browser("/missing"),
        ]
    };
    assert!(clinic.visit(&(0..8).flat_map(round).collect::<Vec<_>>()) > 40);
    assert!(clinic.findings().findings.is_empty(), "{:#?}", clinic.findings());
}

#[test]
fn pages_that_are_fetched_again_after_a_purge_do_not_make_the_cache_too_small() {
    let setup = Setup::top("memory = '16MB'\ndisk = 0");
    let clinic = Clinic::with(setup, &|_| answer(200, noise(1, 150_000)).cache_control("max-age=600"));
    for _ in 0..2 {
        clinic.site.get(ask("PURGE", "/.*"));
        assert_eq!(clinic.visit(&each(30, |n| get(&format!("/{n}")))), 30);
    }
    assert!(clinic.findings().findings.is_empty());
}
