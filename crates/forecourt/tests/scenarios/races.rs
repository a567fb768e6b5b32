//! Visitors, purges, the writer and the sweeper all at once on real threads, where the model test has only one.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::harness::{Scenario, Setup, ask, get, noise, ok};

const PAGES: usize = 24;

#[derive(Default)]
struct Versions {
    at_origin: AtomicU64,
    /// The newest whose predecessors are known to be purged.
    acknowledged: AtomicU64,
}

/// Every other page is a file, and together they are more than the disk holds.
fn body(page: usize, version: u64) -> Vec<u8> {
    noise(version * PAGES as u64 + page as u64, if page.is_multiple_of(2) { 90_000 } else { 500 })
}

fn serve(site: &Scenario, pages: &[Versions]) {
    loop {
        let exchange = site.origin.next();
        let Ok(page) = exchange.request.target[1..].parse::<usize>() else { return exchange.reply(ok("")) };
        let version = pages[page].at_origin.load(SeqCst);
        let answer = ok(body(page, version)).header("xkey", &format!("t{page}"));
        exchange.reply(answer.header("Version", &version.to_string()));
    }
}

/// Says how many hits it had.
fn browse_and_edit(site: &Scenario, pages: &[Versions], seed: u64) -> usize {
    let (mut random, mut hits) = (fastrand::Rng::with_seed(seed), 0);
    for _ in 0..250 {
        let page = random.usize(..PAGES);
        let (target, versions) = (format!("/{page}"), &pages[page]);
        if random.u32(..8) == 0 {
            let version = versions.at_origin.fetch_add(1, SeqCst) + 1;
            let by_tag = ask("PURGEKEYS", "/").header("xkey-purge", &format!("t{page}"));
            site.get(if random.bool() { by_tag } else { ask("PURGE", &target) }).assert_status(200);
            versions.acknowledged.fetch_max(version, SeqCst);
        }
        let oldest = versions.acknowledged.load(SeqCst);
        let reply = site.get(get(&target));
        let version = reply.assert_status(200).header("Version").unwrap().parse().unwrap();
        assert!(version >= oldest, "page {page} is at version {version}, after {oldest} was acknowledged");
        hits += usize::from(reply.assert_body(body(page, version)).cache_status().contains("; hit"));
    }
    hits
}

#[test]
fn no_visitor_gets_a_version_older_than_the_last_acknowledged_purge() {
    let site = &Scenario::with(Setup::top("disk = '1MB'"));
    let pages: &[Versions; PAGES] = &Default::default();
    let hits: usize = std::thread::scope(|scope| {
        scope.spawn(|| serve(site, pages));
        let visitors = [1, 2, 3, 4, 5, 6].map(|seed| scope.spawn(move || browse_and_edit(site, pages, seed)));
        let hits = visitors.map(|visitor| visitor.join().unwrap());
        site.get("/end");
        hits.iter().sum()
    });
    assert!(hits > 300, "{hits}");
}
