//! `forward_auth`, with a scripted service.

use forecourt_wire::Name;

use crate::harness::{Answer, Ask, Origin, Pending, Reply, Scenario, answer, ask, get, ok, redirect};

struct Guarded {
    site: Scenario,
    service: Origin,
}

fn user(name: &str) -> Answer {
    answer(200, "").header("Remote-User", name)
}

impl Guarded {
    /// `keys` are further keys of the guard, which is on `/staff/`.
    fn start(keys: &str, site: &str) -> Self {
        let service = Origin::start();
        let guard = format!("forward_auth = {{ url = '{}/check?v=1', {keys} }}", service.url());
        let text = format!("root = 'public'\n{site}\n[[site.route]]\npath = '/staff/'\n{guard}");
        Self { site: Scenario::with_files(&text, &[("public/staff/a.txt", "file")]), service }
    }

    /// Sends a request, about which the service gives this answer.
    fn send(&self, request: impl Into<Ask>, verdict: Answer) -> Pending {
        let pending = self.site.send(request);
        self.service.expect("GET /check?v=1").reply(verdict);
        pending
    }

    #[track_caller]
    fn fetch(&self, request: impl Into<Ask>, verdict: Answer, page: Answer) -> Reply {
        let pending = self.send(request, verdict);
        self.site.origin.next().reply(page);
        pending.reply()
    }
}

#[test]
fn the_service_is_told_of_the_request_in_words_that_no_client_can_choose() {
    let Guarded { site, service } = Guarded::start("", "");
    let forged = ["X-Forwarded-Uri", "X-Forwarded-For", "X-Original-Method", "X_Original_URI", "Remote-User"];
    let request =
        forged.iter().fold(ask("POST", "//%73taff/a%20b?x=1"), |request, name| request.header(name, "1"));
    let pending = site.send(request.cookie("sso=1").body("form"));
    let mut question = service.expect("GET /check?v=1");
    let told = |name| {
        String::from_utf8(question.request.headers.joined(Name::new(name)).unwrap_or_default()).unwrap()
    };
    assert_eq!(forged.map(told), ["/staff/a%20b?x=1", "127.0.0.1", "POST", "", ""]);
    let whole = format!("{}://example.test/staff/a%20b?x=1", site.scheme());
    let names = ["X-Forwarded-Method", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Original-URL", "Cookie"];
    assert_eq!(names.map(told), ["POST", site.scheme(), "example.test", &whole, "sso=1"]);
    assert_eq!(question.read_body(usize::MAX).unwrap(), b"");
    question.reply(answer(202, "").header("Set-Cookie", "sso=2"));
    let mut exchange = site.origin.next();
    assert_eq!(exchange.read_body(usize::MAX).unwrap(), b"form");
    exchange.reply(answer(200, "saved"));
    pending.reply().assert_body("saved").assert_header("Set-Cookie", "sso=2");
    site.get("/open/../staff/a.txt").assert_status(400);
}

#[test]
fn a_refusal_goes_to_the_client_also_for_a_hit_and_a_file() {
    let guarded = Guarded::start("", "");
    guarded.fetch("/staff/", user("ann"), ok("page")).assert_header("Cache-Control", "private, max-age=60");
    guarded.send("/staff/", user("ann")).reply().assert_hit();
    guarded.send("/staff/a.txt", user("ann")).reply().assert_body("file");
    for target in ["/staff/", "/staff/a.txt"] {
        let reply =
            guarded.send(target, redirect("https://sso.test/").header("Set-Cookie", "state=1")).reply();
        reply
            .assert_status(302)
            .assert_header("Location", "https://sso.test/")
            .assert_header("Set-Cookie", "state=1");
        let reply =
            guarded.send(target, answer(403, "no").header("X-Accel-Redirect", "/staff/a.txt")).reply();
        reply
            .assert_status(403)
            .assert_body("no")
            .assert_reason("auth-refused")
            .assert_no_header("X-Accel-Redirect");
    }
}

#[test]
fn nobody_passes_while_the_service_fails() {
    let Guarded { site, service } = Guarded::start("timeout = '2s'", "");
    let pending = site.send("/staff/a.txt");
    service.next().write("nonsense\r\n\r\n");
    pending.reply().assert_status(502).assert_reason("auth-failed");
    let pending = site.send("/staff/a.txt");
    let _unanswered = service.next();
    site.while_time_passes(|| pending.reply()).assert_status(504).assert_reason("auth-failed");
    site.wait_for_log("auth-failed: GET example.test/staff/a.txt");
}

#[test]
fn the_origin_hears_of_the_user_only_from_the_service() {
    let guarded = Guarded::start("", "");
    let names = ["Remote-User", "Remote_User", "Remote-Groups", "X-authentik-uid", "X-Forwarded-User"];
    let forging = |target| names.iter().fold(get(target), |request, name| request.header(name, "root"));
    let verdict =
        user("ann").header("X-Authentik-Uid", "7").header("X-Forwarded-User", "a").header("X-Other", "1");
    let _pending = guarded.send(forging("/staff/"), verdict);
    let exchange = guarded.site.origin.next();
    assert_eq!(names.map(|name| exchange.header(name)), [Some("ann"), None, None, Some("7"), Some("a")]);
    assert_eq!([exchange.header("X-Other"), exchange.header("Forecourt-Auth-Identity")], [None, None]);

    let _pending = guarded.site.send(forging("/open"));
    let exchange = guarded.site.origin.next();
    assert_eq!(names.map(|name| exchange.header(name)), [None; 5]);

    let _pending = guarded.site.connect().send(get("/staff/b").header("Connection", "Remote-User"));
    guarded.service.next().reply(user("ann"));
    assert_eq!(guarded.site.origin.next().header("Remote-User"), Some("ann"));
}

#[test]
fn another_site_of_the_same_pool_is_no_way_to_name_a_user() {
    let guarded = Guarded::start("", "hosts = 'open.test'\n[[site]]\nhosts = '*'\npool = 'app'");
    let _pending = guarded.site.send(get("/").host("open.test").header("Remote-User", "root"));
    assert_eq!(guarded.site.origin.next().header("Remote-User"), None);
}

#[test]
fn a_page_for_one_user_never_reaches_another_whatever_the_origin_and_the_settings_say() {
    let overrides =
        "cache = { ttl = '1h', ignore_cookies = '*', harmless_headers = '*', ignore_private = true }";
    for (keys, settings) in [("", ""), ("headers = { X-Who = 'Remote-User' }", overrides)] {
        let guarded = Guarded::start(keys, settings);
        let page = |name| ok(name).cache_control("public, max-age=60");
        let ann = guarded.send("/staff/", user("ann"));
        let for_ann = guarded.site.origin.next();
        let bob = guarded.send("/staff/", user("bob"));
        guarded.site.wait_for_waiters(1);
        for_ann.reply(page("ann"));
        guarded.site.origin.next().reply(page("bob"));
        ann.reply().assert_body("ann");
        bob.reply().assert_body("bob");
        guarded.send("/staff/", user("ann")).reply().assert_hit().assert_body("ann");
        // This service names nobody, and the origin reads the cookie itself.
        for name in ["cy", "dora"] {
            guarded
                .fetch(get("/staff/").cookie(&format!("sso={name}")), answer(200, ""), page(name))
                .assert_body(name);
        }
    }
}

#[test]
fn a_shared_shell_is_made_without_the_user() {
    let guarded = Guarded::start("headers = { X-Who = 'Remote-User' }", "cache = { shell = true }");
    let _pending = guarded.send("/staff/", user("ann"));
    assert_eq!(guarded.site.origin.next().header("X-Who"), None);
}

#[test]
fn without_headers_all_users_share_one_copy() {
    let guarded = Guarded::start("headers = []", "cache = { ignore_cookies = 'sso', default_ttl = '1h' }");
    let pending = guarded.send(get("/staff/").cookie("sso=ann"), user("ann"));
    let exchange = guarded.site.origin.next();
    assert_eq!([exchange.header("Remote-User"), exchange.header("Cookie")], [None, None]);
    exchange.reply(answer(200, "page"));
    pending.reply();
    guarded.send(get("/staff/").cookie("sso=bob"), user("bob")).reply().assert_hit();
}

#[test]
fn a_guarded_fragment_of_an_open_page_is_asked_about_for_each_visitor() {
    let guarded = Guarded::start("", "");
    let template = ok("[<esi:include src='/staff/a.txt' onerror='continue'/>]");
    let pending = guarded.site.send("/");
    guarded.site.origin.next().reply(template.header("Surrogate-Control", "content=\"ESI/1.0\""));
    guarded.service.next().reply(user("ann"));
    pending.reply().assert_body("[file]");
    guarded.send("/", answer(401, "")).reply().assert_body("[]");
}

#[test]
fn a_job_runs_as_its_user_and_its_result_is_that_users_alone() {
    let guarded = Guarded::start("", "job = true");
    let ann = || answer(200, "").header("X-Forwarded-User", "ann");
    let result = guarded.send(get("/staff/report").later(), ann()).reply().job();
    let exchange = guarded.site.origin.next();
    assert_eq!(exchange.header("X-Forwarded-User"), Some("ann"));
    exchange.reply(answer(200, "report"));
    guarded.send(result.clone(), answer(401, "")).reply().assert_status(401);
    guarded.send(result.clone(), user("bob")).reply().assert_status(404);
    guarded.send(result, ann()).reply().assert_body("report");
}

#[test]
fn sign_in_sends_a_browser_on_but_not_a_script() {
    let guarded = Guarded::start("sign_in = '/oauth2/start?rd=$url'", "");
    let location =
        format!("/oauth2/start?rd={}%3A%2F%2Fexample.test%2Fstaff%2F%3Fa%3D1%26b", guarded.site.scheme());
    guarded
        .send("/staff/?a=1&b", answer(401, ""))
        .reply()
        .assert_status(302)
        .assert_header("Location", &location);
    guarded.send(get("/staff/").header("Sec-Fetch-Mode", "cors"), answer(401, "")).reply().assert_status(401);
    guarded.send("/staff/", answer(403, "")).reply().assert_status(403);

    let guarded = Guarded::start("sign_in = '$location'", "");
    let reply = guarded.send("/staff/", answer(401, "").header("Location", "https://sso.test/")).reply();
    reply.assert_status(302).assert_header("Location", "https://sso.test/");
}
