//! A purge removes the results of jobs as it removes stored pages.

use crate::harness::{Ask, Scenario, Setup, answer, ask, get, ok, serve_site, wait_until};

const JOBS: Setup = Setup { top: "", pool: "", site: "job = true", files: &[] };

/// Runs a job to its end, and returns the request for its result.
fn finish(site: &Scenario, request: Ask) -> Ask {
    let job = site.get(request.later()).job();
    site.origin.next().reply(ok("old").cache_control("private"));
    site.get(job.clone()).assert_body("old");
    job
}

#[track_caller]
fn assert_purged(site: &Scenario, job: &Ask) {
    assert_eq!(site.get(job.clone()).assert_status(410).json()["error"], "purged");
}

#[test]
fn purge_all_removes_every_result_for_good() {
    let (origin, folder, server) = serve_site(JOBS);
    let jobs = [get("/report"), ask("POST", "/order")].map(|request| {
        let job = server.get(request.later()).job();
        origin.next().reply(ok("old"));
        server.get(job.clone()).assert_body("old");
        job
    });
    folder.run("purge --all").assert_exit(0);
    drop(server);
    let server = folder.serve("run");
    for job in jobs {
        server.get(job).assert_status(410);
    }
}

#[test]
fn a_purge_removes_the_results_of_the_gets_that_it_covers_and_no_others() {
    let site = Scenario::with(JOBS);
    let spared = [get("/other"), ask("POST", "/reports/1?a=b")].map(|request| finish(&site, request));
    let elsewhere = site.get(get("/reports/1?a=b").host("other.test").later()).job().host("other.test");
    site.origin.next().reply(ok("old"));
    site.get(elsewhere.clone()).assert_body("old");
    for purge in [
        ask("PURGE", "/reports/%31?a=b"),
        ask("PURGE", "/reports/*"),
        ask("BAN", "/").header("X-Url", "^/rep.*/1").header("X-Host", "^example"),
        ask("BAN", "/")
            .header("X-Url", "^/reports/")
            .header("X-Host", "^example")
            .header("X-Content-Type", "html"),
    ] {
        let job = finish(&site, get("/reports/1?a=b"));
        site.get(ask("PURGE", "/reports/1?a=c")).assert_status(200);
        site.get(job.clone()).assert_body("old");
        site.get(purge).assert_status(200);
        assert_purged(&site, &job);
    }
    for job in spared.into_iter().chain([elsewhere]) {
        site.get(job).assert_body("old");
    }
}

#[test]
fn a_get_that_runs_during_a_purge_leaves_no_result_but_one_that_waits_does() {
    let site = Scenario::start("job = true\n[queue.default]\nconcurrency = 1");
    let (running, exchange) = (site.get(get("/a").later()).job(), site.origin.next());
    let waiting = site.get(get("/b").later()).job();
    wait_until("the second job waits", || site.report().queues[0].queued == 1);
    site.get(ask("PURGE", "/*")).assert_status(200);
    exchange.reply(ok("old"));
    assert_purged(&site, &running);
    site.origin.expect("GET /b").reply(ok("new"));
    site.get(waiting).assert_body("new");
}

#[test]
fn a_tag_purge_removes_the_results_that_have_the_tag_and_no_others() {
    let site = Scenario::with(JOBS);
    let purge = |tag| site.get(ask("PURGE", "/").header("Surrogate-Key", tag));
    let tagged = |tags, control| ok("old").header("Surrogate-Key", tags).cache_control(control);
    site.fetch("/stale", tagged("news", "max-age=1").header("ETag", "\"1\""));
    site.advance(2);
    let revalidated = site.get(get("/stale").later()).job();
    site.origin.next().reply(answer(304, "").cache_control("max-age=60"));
    let [private, stored] = [("/private", "private"), ("/stored", "max-age=60")].map(|(path, control)| {
        let job = site.get(get(path).later()).job();
        site.origin.next().reply(tagged("all news", control));
        job
    });
    let finished = [revalidated, private, stored];
    for job in &finished {
        site.get(job.clone()).assert_body("old");
    }
    let running = [("/a", "news"), ("/b", "weather")]
        .map(|(path, tag)| (site.get(get(path).later()).job(), site.origin.next(), tag));

    purge("sports").assert_status(200);
    for job in &finished {
        site.get(job.clone()).assert_body("old");
    }
    purge("news").assert_status(200);
    finished.iter().for_each(|job| assert_purged(&site, job));
    let [covered, spared] = running.map(|(job, exchange, tag)| {
        exchange.reply(tagged(tag, "private"));
        job
    });
    assert_purged(&site, &covered);
    site.get(spared).assert_body("old");
}
