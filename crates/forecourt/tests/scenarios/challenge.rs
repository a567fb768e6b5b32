//! `challenge = true`. `conformance/challenge.mjs` does the proof of work in a real browser.

use aws_lc_rs::digest::{SHA256, digest};
use forecourt_runtime::event_loop;
use forecourt_server::{Pipeline, explain};
use forecourt_wire::Headers;
use forecourt_wire::url::Url;

use crate::evidence::class_of;
use crate::harness::{Ask, Exchange, Pending, Reply, Scenario, Setup, answer, ask, get, ok};
use crate::queueing::{log_in, occupy, queue};

const SETUP: Setup = Setup {
    top: "trusted_proxies = '127.0.0.1'\nproxy_protocol = false",
    pool: "max_active = 1\ntimeout = '100h'\nqueue.timeout = '100h'",
    site: "challenge = true",
    files: &[],
};

/// A browser that opens a page.
pub fn open(target: &str) -> Ask {
    get(target).header("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8")
}

/// The pass that a response sets, as a browser sends it back.
#[track_caller]
pub fn pass_in(reply: &Reply) -> String {
    reply.assert_reason("challenged").header("Set-Cookie").unwrap().split(';').next().unwrap().into()
}

/// The requests that keep a pool overloaded.
struct Crowd {
    held: Exchange,
    pending: Vec<Pending>,
}

impl Crowd {
    /// They are no browsers, so they stay in the queue.
    fn overload(site: &Scenario, cookie: &str) -> Self {
        let (slow, held) = occupy(site);
        let mut crowd = Self { held, pending: vec![slow] };
        crowd.grow(site, cookie);
        crowd
    }

    fn grow(&mut self, site: &Scenario, cookie: &str) {
        let start = self.pending.len();
        let requests = (start..start + 5).map(|number| get(&format!("/crawl/{number}")).cookie(cookie));
        self.pending.extend(requests.map(|request| queue(site, request)));
        site.advance(1);
        assert!(site.report().pools[0].demand.overloaded);
    }

    /// Lets a request wait, which shows that it was not challenged.
    #[track_caller]
    fn take_in(&mut self, site: &Scenario, request: Ask) {
        self.pending.push(queue(site, request));
    }

    /// Answers everybody. The overload lasts for some seconds more.
    fn serve(self, site: &Scenario) {
        self.held.reply(answer(200, ""));
        (1..self.pending.len()).for_each(|_| site.origin.next().reply(answer(200, "")));
        self.pending.into_iter().for_each(|pending| _ = pending.reply().assert_status(200));
    }
}

fn overloaded(setup: Setup) -> Scenario {
    let site = Scenario::with(setup);
    Crowd::overload(&site, "").serve(&site);
    site
}

/// Does what the page's script does, and gives the cookies that the browser then has.
fn solve(reply: &Reply) -> String {
    let text = reply.text();
    let data = |name: &str| text.split_once(&format!("data-{name}=\"")).unwrap().1.split('"').next().unwrap();
    let (seed, bits) = (data("seed"), data("zero-bits").parse().unwrap());
    let is_right = |part: u32, number: &u32| {
        let hash = digest(&SHA256, format!("{seed}.{part}.{number}").as_bytes());
        u32::from_be_bytes(*hash.as_ref().first_chunk().unwrap()).leading_zeros() >= bits
    };
    let number = |part| (0..).find(|number| is_right(part, number)).unwrap().to_string();
    let numbers: Vec<_> = (0..data("parts").parse().unwrap()).map(number).collect();
    format!("{}; {}={}", pass_in(reply), data("cookie"), numbers.join("."))
}

#[test]
fn nobody_is_challenged_or_given_a_cookie_before_an_overload_or_after_it_or_without_the_setting() {
    let site = Scenario::with(Setup {
        site: "challenge = true\nroute = [{ path = '/off', challenge = false }]",
        ..SETUP
    });
    let is_left_alone =
        |path| _ = site.fetch(open(path), ok("")).assert_status(200).assert_no_header("Set-Cookie");
    is_left_alone("/before");
    Crowd::overload(&site, "").serve(&site);
    site.get(open("/during")).assert_reason("challenged");
    is_left_alone("/off");
    site.advance(5);
    is_left_alone("/after");
}

#[test]
fn a_browser_earns_a_pass_by_keeping_a_cookie_which_the_origin_and_the_cache_never_see() {
    let site = Scenario::with(Setup {
        site: "challenge = true\nresponse_headers.Cache-Control = 'public'",
        ..SETUP
    });
    let mut crowd = Crowd::overload(&site, "");
    let reply = site.get(open("/page?a=%20"));
    reply
        .assert_status(302)
        .assert_header("Location", "/page?a=%20")
        .assert_header("Cache-Control", "no-store");
    let visitor = queue(&site, open("/page?a=%20").cookie(&pass_in(&reply)));
    crowd.held.reply(answer(200, ""));
    let exchange = site.origin.expect("GET /page?a=%20");
    assert_eq!(exchange.header("Cookie"), None);
    exchange.reply(ok("page").header("Vary", "Cookie"));
    visitor.reply().assert_body("page").assert_no_header("Set-Cookie");
    crowd.held = site.origin.next();
    site.get(open("/page?a=%20")).assert_hit();
    site.get(open("/page?a=%20").cookie(&pass_in(&reply))).assert_hit();
    let counts = site.report().pools[0].demand.challenges;
    assert_eq!([counts.cookie_sent, counts.cookie_passed, counts.work_sent], [1, 1, 0]);
}

#[test]
fn a_browser_that_is_already_in_the_queue_is_challenged_when_the_overload_begins() {
    let site = Scenario::with(SETUP);
    let _held = occupy(&site);
    let pending = [1, 2, 3, 4, 5].map(|number| queue(&site, open(&format!("/{number}"))));
    site.advance(1);
    pending.into_iter().for_each(|pending| _ = pending.reply().assert_reason("challenged"));
}

#[test]
fn hits_stale_copies_files_and_editors_are_never_challenged() {
    let site = Scenario::with(Setup {
        site: "challenge = true\nroot = 'www'",
        files: &[("www/a.html", "")],
        ..SETUP
    });
    log_in(&site, "id=1");
    site.fetch("/stale", ok("old"));
    site.advance(100);
    site.fetch("/fresh", ok(""));
    let mut crowd = Crowd::overload(&site, "");
    site.get(open("/fresh")).assert_hit().assert_no_header("Set-Cookie");
    site.get(open("/a.html")).assert_reason("file");
    crowd.take_in(&site, open("/edit").cookie("id=1"));
    site.get(open("/other").cookie("id=forged")).assert_reason("challenged");
    site.get(open("/stale")).assert_body("old").assert_reason("busy").assert_no_header("Set-Cookie");
}

#[test]
fn feeds_apis_forms_robots_txt_and_acme_are_never_challenged() {
    let site = overloaded(SETUP);
    let paths = "/robots.txt /.well-known/acme-challenge/x /sitemap.xml /feed/ /news/RSS /?feed=rss2 /a?format=atom \
                 /wp-json/wp/v2/posts /%2B%2Bapi%2B%2B/news /api/items /webhook \
                 /feed.php /index.php?type=rss //elsewhere.test/";
    let others = [
        ask("POST", "/form").header("Accept", "text/html"),
        ask("HEAD", "/head").header("Accept", "text/html"),
        get("/any").header("Accept", "*/*"),
        get("/news").header("Accept", "text/html, application/rss+xml"),
        open("/reader").header("User-Agent", "Mozilla/5.0 (compatible; Miniflux/2; +https://miniflux.app)"),
        open("/client").header("User-Agent", "Java/1.8.0"),
        open("/script").header("Sec-Fetch-Mode", "cors"),
        open("/frame").header("Sec-Fetch-Dest", "iframe"),
        open("/token").header("Authorization", "Bearer 1"),
    ];
    for request in paths.split(' ').map(open).chain(others) {
        site.fetch(request, answer(200, "")).assert_status(200).assert_no_header("Set-Cookie");
    }
    site.get(open("/page")).assert_reason("challenged");
    let in_an_app = open("/other").header("User-Agent", "Mozilla/5.0 Instagram 300 (Google/google; Pixel 8)");
    site.get(in_an_app).assert_reason("challenged");
}

#[test]
fn a_browser_without_cookies_is_redirected_once_and_then_waits_in_the_last_class() {
    let site = overloaded(SETUP);
    let from = |address| open("/page").header("X-Forwarded-For", address);
    site.get(from("2001:db8::1")).assert_status(302);
    site.get(from("2001:db8:0:1::1")).assert_status(302);
    assert_eq!(class_of(&site, from("2001:db8::2")), "anonymous");
}

#[test]
fn a_visitor_with_a_made_up_cookie_can_earn_a_pass_where_pages_are_shells() {
    let site = overloaded(Setup { site: "challenge = true\ncache.shell = true", ..SETUP });
    let pass = pass_in(&site.get(open("/page").cookie("id=old")));
    assert_eq!(class_of(&site, open("/page").cookie(&format!("id=old; {pass}"))), "pass");
}

#[test]
fn the_proof_of_work_comes_only_when_holders_of_passes_overload_the_pool() {
    let site = Scenario::with(SETUP);
    let mut crowd = Crowd::overload(&site, "");
    let pass = pass_in(&site.get(open("/page")));
    let visitor = queue(&site, open("/next").cookie(&pass));
    crowd.grow(&site, &pass);

    let reply = visitor.reply();
    reply.assert_status(503).assert_header("Retry-After", "1").assert_no_header("X-Robots-Tag");
    assert!(!reply.text().contains("noindex") && !reply.text().contains("src="));
    let cookies = solve(&reply);
    crowd.take_in(&site, open("/next").cookie(&cookies));
    // Whoever cannot do it waits with their pass, on further pages too.
    crowd.take_in(&site, open("/without").cookie(&pass_in(&reply)));
    crowd.take_in(&site, open("/wrong").cookie(&cookies.replace("_work=", "_work=0.")));
    let demand = site.report().pools.remove(0).demand;
    let queued = |name| demand.classes.iter().find(|class| class.name == name).unwrap().queued;
    assert_eq!([queued("proof-of-work"), queued("pass")], [1, 7]);
    assert_eq!([demand.challenges.work_sent, demand.challenges.work_passed], [1, 1]);
    crowd.held.reply(answer(200, ""));
    assert_eq!(site.origin.expect("GET /next").header("Cookie"), None);
}

#[test]
fn a_pass_outlasts_a_restart_and_a_change_of_address_but_not_its_hour() {
    let mut site = overloaded(SETUP);
    let pass = pass_in(&site.get(open("/page")));
    site.restart(SETUP);
    let visit = || open("/page").cookie(&pass).header("X-Forwarded-For", "192.0.2.9");
    assert_eq!(class_of(&site, visit()), "pass");
    site.advance(3600);
    assert_eq!(class_of(&site, visit()), "anonymous");
}

#[test]
fn all_passes_of_one_network_share_a_budget_which_comes_back() {
    let site = overloaded(SETUP);
    let [first, neighbour, other] = ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"]
        .map(|address| pass_in(&site.get(open(&format!("/{address}")).header("X-Forwarded-For", address))));
    let (_slow, held) = occupy(&site);
    let greedy = queue(&site, open("/costly").cookie(&first));
    site.clock.advance(std::time::Duration::from_millis(1));
    held.reply(answer(200, ""));
    let exchange = site.origin.next();
    site.advance(11);
    exchange.reply(answer(200, ""));
    greedy.reply();
    let class = |pass: &str| class_of(&site, get("/page").cookie(pass));
    assert_eq!([class(&first), class(&neighbour), class(&other)], ["anonymous", "anonymous", "pass"]);
    site.advance(11);
    assert_eq!(class(&first), "pass");
}

#[test]
fn the_status_and_explain_show_the_overload_and_what_took_the_time() {
    let site = overloaded(SETUP);
    site.get(open("/page")).assert_status(302);
    site.wait_for_log("pool app: it is overloaded");
    let demand = site.report().pools.remove(0).demand;
    assert_eq!((demand.overloads, &*demand.urls[0].kind, demand.urls[0].requests), (1, "/crawl/*", 5));
    site.fetch("/cached", ok(""));
    let (updates, url) = (site.server().plan_updates(), format!("{}://example.test/cached", site.scheme()));
    let explain =
        async { explain(&Pipeline::new(updates), &Url::parse(&url).unwrap(), &Headers::default()).await };
    let steps = format!("{:?}", event_loop::run(site.clock.clone(), explain).unwrap().steps);
    for text in
        ["class is `anonymous`", "Just now, it is first sent a cookie", "/crawl/*", "1 challenged, 0 passed"]
    {
        assert!(steps.contains(text), "{text} is not in {steps}");
    }
}

#[test]
fn a_challenge_that_could_never_act_is_warned_of() {
    Scenario::start("challenge = true").wait_for_log("its pool `app` has no `max_active`");
}
