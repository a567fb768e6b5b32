//! The history, the sites' counts, the latest requests, and what a server is working on.

use forecourt_server::insight::{LiveLogFilter, LiveLogPage};

use crate::harness::{Scenario, Setup, answer, get, ok, wait_until};

fn recent(site: &Scenario, filter: &str) -> LiveLogPage {
    let shared = site.server().shared();
    shared.recent(&LiveLogFilter::parse(filter, &shared.plan.sites).unwrap())
}

#[test]
fn a_step_of_the_history_has_its_requests_their_waits_and_the_deepest_queue() {
    let site = Scenario::with(Setup::pool("max_active = 1"));
    let first = site.send("/slow?password=x");
    let exchange = site.origin.next();
    let second = site.send("/broken");
    site.wait_for_queue(1);
    site.advance(2);
    let shared = site.server().shared();
    wait_until("the queue is noticed", || shared.history(1).unwrap().len() == 2);
    let current = &site.report().pools[0].servers[0].current[0];
    assert!(current.request == "GET example.test/slow" && current.milliseconds >= 2000.0, "{current:?}");
    exchange.reply(ok("12345"));
    site.origin.next().reply(answer(500, ""));
    first.reply();
    second.reply();
    site.get("/slow?password=x").assert_hit();
    wait_until("all are counted", || site.report().requests.total == 3);
    assert_eq!(site.report().hit_ratio["10"], Some(1.0 / 3.0));
    assert!(site.report().pools[0].servers[0].current.is_empty());

    site.advance(60);
    wait_until("the minute has ended", || !shared.history(60).unwrap().is_empty());
    let point = shared.history(60).unwrap().remove(0);
    let traffic = point.traffic;
    assert_eq!(
        [traffic.hits, traffic.misses, traffic.errors, traffic.bytes, point.queued, point.active],
        [1, 2, 1, 10, 1, 1]
    );
    assert!((1600.0..=2000.0).contains(&point.latency.unwrap().p50), "{point:?}");
    assert_eq!(
        site.report().hit_ratio.into_values().collect::<Vec<_>>(),
        [None, Some(1.0 / 3.0), Some(1.0 / 3.0)]
    );
    assert_eq!(shared.traffic_of(shared.plan.sites.iter().next().unwrap()), traffic);
}

#[test]
fn hits_are_recorded_only_while_somebody_watches() {
    let site = Scenario::with(Setup::top("threads = 1"));
    site.fetch("/", ok("page"));
    site.wait_for_fetches();
    site.get("/").assert_hit();
    wait_until("both are counted", || site.report().requests.total == 2);
    let before = recent(&site, "");
    assert_eq!(before.requests.iter().map(|request| request.kind.token()).collect::<Vec<_>>(), ["miss"]);
    site.get("/").assert_hit();
    wait_until("the hit is recorded", || {
        recent(&site, &format!("after={}&kind=hit", before.next)).requests.len() == 1
    });
}

#[test]
fn the_latest_requests_take_bounded_memory_and_a_reader_is_told_what_it_has_missed() {
    let setup = Setup::top("threads = 1\nmemory = '16MB'")
        .with_site("[[site.route]]\npath = '/'\nrespond = { status = 404 }");
    let site = Scenario::with(setup);
    let start = recent(&site, "").next;
    (0..40).for_each(|number| drop(site.get(get(&format!("/{number}/{}", "x".repeat(8000))))));
    wait_until("all are recorded", || recent(&site, "").next == start + 40);
    let LiveLogPage { skipped, requests, .. } = recent(&site, &format!("after={start}"));
    assert!(skipped > 20 && skipped + requests.len() as u64 == 40, "{skipped} and {}", requests.len());
    let last = &requests.last().unwrap().target;
    assert!(last.starts_with("/39/") && last.len() == 1024);
}
