//! Accepting a request as a job, and who gets its result.

use base64::prelude::{BASE64_STANDARD, Engine};
use forecourt_config::Secret;
use forecourt_wire::Timestamp;

use crate::harness::{Ask, Scenario, Setup, answer, ask, get, noise, ok, prose, wait_until};

const ROUTE: &str = "[[site.route]]\npath = '/api/'\njob = true";

fn with_queue(lines: &str) -> Scenario {
    Scenario::start(&format!("{ROUTE}\n[queue.default]\n{lines}"))
}

fn is_on_disk(site: &Scenario, text: &str) -> bool {
    std::fs::read_dir(site.folder().join("var/jobs")).unwrap().any(|file| {
        let content = std::fs::read(file.unwrap().path()).unwrap();
        content.windows(text.len()).any(|part| part == text.as_bytes())
    })
}

#[test]
fn a_job_is_accepted_at_once_and_its_result_is_the_origins_response() {
    let site =
        Scenario::start(&format!("response_headers = {{ Cache-Control = 'public, max-age=9' }}\n{ROUTE}"));
    let order = ask("POST", "/api/order?a=1")
        .header("Prefer", "return=minimal, Respond-Async")
        .body(noise(1, 200_000));
    let accepted = site.get(order);
    accepted
        .assert_header("Preference-Applied", "respond-async")
        .assert_header("Cache-Control", "private, no-store");
    let location = accepted.assert_status(202).header("Location").unwrap();
    assert_eq!(accepted.json()["location"], location);

    let mut exchange = site.origin.expect("POST /api/order?a=1");
    assert_eq!(
        ["Prefer", "X-Real-IP"].map(|name| exchange.header(name)),
        [Some("return=minimal"), Some("127.0.0.1")]
    );
    assert!(exchange.read_body(usize::MAX).unwrap() == noise(1, 200_000));
    site.get(location).assert_status(202).assert_header("Forecourt-Job", "running");
    let waiting = site.send(accepted.job());
    exchange.reply(answer(201, "made").header("Set-Cookie", "a=1").header("CDN-Cache-Control", "max-age=60"));
    for result in [waiting.reply(), site.get(location)] {
        result
            .assert_status(201)
            .assert_body("made")
            .assert_header("Set-Cookie", "a=1")
            .assert_reason("job-result");
        result.assert_header("Cache-Control", "private, no-store").assert_no_header("CDN-Cache-Control");
    }
}

#[test]
fn a_request_that_does_not_ask_is_answered_directly_and_leaves_no_file() {
    let site = Scenario::start(&format!("[[site.route]]\npath = '/api/now'\njob = false\n{ROUTE}"));
    for request in
        [get("/api/a"), get("/page").later(), get("/api/now").later(), ask("OPTIONS", "/api/b").later()]
    {
        site.fetch(request, ok("direct")).assert_body("direct").assert_no_header("Preference-Applied");
    }
    site.get("/api/a?forecourt-job=guess").assert_status(404).assert_reason("no-job");
    assert!(!site.folder().join("var/jobs").exists() && !site.folder().join("var/views").exists());
}

#[test]
fn with_always_no_request_gets_past_the_queue() {
    let site = Scenario::start("job = { always = true }");
    site.get("/a").assert_status(202).assert_no_header("Preference-Applied");
    site.origin.expect("GET /a");
}

#[test]
fn wait_gives_a_quick_result_directly_and_a_slow_one_its_url() {
    // The clock races ahead, and must end nothing but the wait.
    let lines = &format!("{ROUTE}\n[queue.default]\ntimeout = '24h'");
    let site = Scenario::with(Setup::pool("timeout = '24h'").with_site(lines));
    let patient = |target| get(target).header("Prefer", "respond-async, wait=5");
    site.fetch(patient("/api/quick"), answer(200, "quick")).assert_body("quick");
    let (slow, _held) = (site.send(patient("/api/slow")), site.origin.next());
    site.while_time_passes(|| slow.reply())
        .assert_status(202)
        .assert_header("Preference-Applied", "respond-async");
}

#[test]
fn a_result_fills_the_cache_and_a_fresh_hit_needs_no_job() {
    let (site, text) = (Scenario::start(ROUTE), prose(5000));
    let request = get("/api/a").later().header("Accept-Encoding", "gzip").header("Range", "bytes=0-9");
    let job = site.get(request).job();
    site.origin.next().reply(ok(&text).header("Content-Type", "text/plain"));
    site.get(job.clone()).assert_status(200).assert_body(&text);
    site.get(job.header("Accept-Encoding", "gzip")).assert_header("Content-Encoding", "gzip");
    site.wait_for_fetches();
    site.get(get("/api/a").later()).assert_hit().assert_body(&text);
    site.get(get("/api/a").later().header("If-None-Match", "\"other\"")).assert_hit();
}

#[test]
fn a_result_is_found_only_at_its_own_url_and_only_until_it_expires() {
    let site = Scenario::with(Setup::top("access_log = 'access.log'").with_site(ROUTE));
    let job = site.get(get("/api/a").later()).job();
    site.origin.next().reply(answer(200, "a rare result"));
    site.get(job.clone()).assert_body("a rare result");
    let location = &job.request.target;
    for wrong in
        [get(&format!("{location}x")), get(&location.replace("/api/a", "/b")), job.clone().host("b.test")]
    {
        site.get(wrong).assert_status(404).assert_header("Forecourt-Job", "unknown");
    }
    let (secret, log) = (location.split_once('=').unwrap().1, site.folder().join("access.log"));
    wait_until("the polls are logged", || std::fs::read_to_string(&log).unwrap().lines().count() == 5);
    assert!(!std::fs::read_to_string(&log).unwrap().contains(secret) && !is_on_disk(&site, secret));

    site.advance(600);
    site.get(job).assert_status(404);
    wait_until("the result is erased", || !is_on_disk(&site, "a rare result"));
}

#[test]
fn credentials_are_gone_from_the_disk_when_their_job_ends() {
    let site = with_queue("concurrency = 1");
    let with_secrets = |n: usize| {
        let request = ask("POST", "/api/a").later().cookie(&format!("session=hush-{n}"));
        site.get(request.body("hush-".repeat(n * 50))).job()
    };
    let jobs: Vec<_> = (0..30).map(with_secrets).collect();
    assert!(is_on_disk(&site, "hush-"));
    for (n, job) in jobs.into_iter().enumerate() {
        let exchange = site.origin.next();
        assert_eq!(exchange.header("Cookie"), Some(&*format!("session=hush-{n}")));
        exchange.reply(answer(200, "done"));
        site.get(job).assert_body("done");
    }
    assert!(!is_on_disk(&site, "hush-"));
}

#[test]
fn behind_a_password_a_result_is_for_the_user_who_asked() {
    let users = "ann:{SHA}W8r/fyL/UzygmbNAjq2HbA67qac=\nbob:{SHA}W8r/fyL/UzygmbNAjq2HbA67qac=";
    let site = Scenario::with_files(
        &format!("{ROUTE}\nauth = {{ htpasswd = 'users', forward = false }}"),
        &[("users", users)],
    );
    let by = |user: &str, request: Ask| {
        let credentials = BASE64_STANDARD.encode(format!("{user}:open sesame"));
        request.header("Authorization", &format!("Basic {credentials}"))
    };
    site.get(get("/api/a").later()).assert_status(401);
    let job = site.get(by("ann", get("/api/a").later())).job();
    site.origin.next().reply(answer(200, "for ann"));
    site.get(job.clone()).assert_status(401);
    site.get(by("bob", job.clone())).assert_status(404);
    site.get(by("ann", job)).assert_body("for ann");
    assert_eq!(site.origin.requests_seen(), 1);
}

#[test]
fn a_results_url_needs_no_signature_and_no_allowance_and_opens_nothing_else() {
    const SECRET: &str = "a secret that is long enough";
    let api = "views_api = { path = '/api/views', open = true }";
    let site = Scenario::start(&format!("{api}\n{ROUTE}\nsigned = {{ secret = '{SECRET}' }}\nrate = '2/h'"));
    site.get(get("/api/a").later()).assert_status(403);
    let link = forecourt_server::sign(&Secret(SECRET.into()), "/api/a", Timestamp(1_900_000_000_000));
    let job = site.get(get(&link).later()).job();
    site.origin.expect("GET /api/a").reply(ok("signed"));
    site.get(job).assert_body("signed");
    site.get(get(&link).later()).assert_status(429);
    for target in ["/api/a?forecourt-job=", "/api/views?forecourt-job=x"] {
        site.get(target).assert_status(404).assert_reason("no-job");
    }
}

#[test]
fn a_job_on_a_mount_never_stores_or_sends_the_visitors_cookies() {
    let site =
        Scenario::without_pool("[[site.route]]\npath = '/weather/'\nmount = '{origin}/v2/'\njob = true", &[]);
    let job = site.get(get("/weather/oslo").later().cookie("session=hush")).job();
    let exchange = site.origin.expect("GET /v2/oslo");
    assert!(exchange.header("Cookie").is_none() && !is_on_disk(&site, "hush"));
    exchange.reply(answer(200, "rain").header("Set-Cookie", "theirs=1"));
    site.get(job).assert_body("rain").assert_no_header("Set-Cookie");
}

#[test]
fn bodies_and_results_are_bounded() {
    let site = with_queue("max_body = 100\nmax_result = 100");
    site.get(ask("POST", "/api/a").later().body([0; 101])).assert_status(413);
    let job = site.get(ask("POST", "/api/a").later().body([0; 100])).job();
    site.origin.next().reply(answer(200, [0; 101]));
    assert_eq!(site.get(job).assert_status(502).json()["error"], "too-large");
}

#[test]
fn no_job_is_accepted_that_cannot_be_stored() {
    let site = Scenario::with_files(ROUTE, &[("var/jobs", "in the way")]);
    site.get(get("/api/a").later()).assert_status(503).assert_reason("job-failed");
    site.wait_for_log("cannot use the jobs in");
    assert_eq!(site.origin.requests_seen(), 0);
}
