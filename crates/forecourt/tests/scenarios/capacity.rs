//! What happens when there is more to store than `memory` or `disk` can hold.

use std::path::Path;

use forecourt_wire::http1::Framing;

use crate::harness::{Scenario, Setup, get, noise, ok, wait_until};

fn is_cached(site: &Scenario, target: &str) -> bool {
    site.get(get(target).only_if_cached()).head.status.is_success()
}

/// A file that vanishes meanwhile counts as nothing.
fn size_of_tree(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of_tree(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

#[test]
fn crawl_stays_within_memory_and_does_not_evict_popular_pages() {
    let (site, body) = (Scenario::with(Setup::top("memory = '16MB'\ndisk = 0")), noise(1, 15_000));
    let popular: Vec<_> = (0..20).map(|number| format!("/popular/{number}")).collect();
    let crawl = |pages: std::ops::Range<u32>| {
        for number in pages {
            site.fetch(&*format!("/crawl/{number}"), ok(&body));
        }
    };
    // They come to a cache that is full already, and have to earn their place.
    crawl(0..300);
    for target in &popular {
        site.fetch(&**target, ok(&body));
        site.get(&**target).assert_hit();
        site.get(&**target).assert_hit();
    }
    crawl(300..900);
    let usage = site.report().cache;
    assert!(usage.bytes <= usage.max_bytes && usage.entries < 300, "{usage:?}");
    assert_eq!(popular.iter().filter(|target| is_cached(&site, target)).count(), 20);
}

#[test]
fn page_evicted_from_memory_comes_back_from_disk() {
    let site = Scenario::with(Setup::top("memory = '16MB'"));
    for number in 0..300 {
        site.fetch(&*format!("/{number}"), ok(noise(number, 15_000)));
        if number % 10 == 9 {
            site.server().shared().cache.flush();
        }
    }
    assert!(site.report().cache.entries < 300);
    for number in 0..300 {
        site.get(&*format!("/{number}")).assert_hit().assert_body(noise(number, 15_000));
    }
}

#[test]
fn disk_is_bounded_and_keeps_what_is_in_use() {
    let site = Scenario::with(Setup::top("disk = '4MB'"));
    site.fetch("/popular", ok(noise(0, 200_000)));
    for number in 1..=60 {
        site.get("/popular").assert_hit().assert_body(noise(0, 200_000));
        site.fetch(&*format!("/{number}"), ok(noise(number, 200_000))).assert_body(noise(number, 200_000));
        site.server().shared().cache.flush();
        assert!(size_of_tree(&site.folder().join("var/cache")) <= 4 << 20);
    }
    let kept = (1..=60).filter(|number| is_cached(&site, &format!("/{number}"))).count();
    assert!((10..20).contains(&kept), "{kept}");
}

#[test]
fn object_larger_than_memory_is_stored_on_disk() {
    let (site, body) = (Scenario::with(Setup::top("memory = '16MB'")), noise(1, 20 << 20));
    site.fetch("/", ok(&body)).assert_body(&body);
    site.get("/").assert_hit().assert_body(&body);
    assert!(site.report().cache.bytes < 10_000);
}

#[test]
fn object_larger_than_the_cache_passes_through_and_evicts_nothing() {
    for top in ["memory = '16MB'\ndisk = '4MB'", "memory = '16MB'\ndisk = 0"] {
        let (site, body) = (Scenario::with(Setup::top(top)), noise(1, 5 << 20));
        site.fetch("/small", ok(noise(2, 50_000)));
        site.fetch("/", ok(&body)).assert_reason("too-large").assert_body(&body);
        site.get("/small").assert_hit();
    }
}

#[test]
fn object_that_outgrows_the_cache_midway_still_reaches_all_who_began() {
    for top in ["memory = '16MB'\ndisk = '4MB'", "memory = '16MB'\ndisk = 0"] {
        let (site, body) = (Scenario::with(Setup::top(top)), noise(1, 6 << 20));
        let first = site.send("/");
        let mut exchange = site.origin.next();
        let mut visitors = [first, site.send("/")];
        site.wait_for_waiters(1);
        exchange.begin(ok(""), Framing::Chunked);
        for visitor in &mut visitors {
            visitor.read(0);
        }
        std::thread::scope(|scope| {
            for visitor in visitors {
                scope.spawn(|| _ = visitor.reply().assert_body(&body));
            }
            exchange.write([b"600000\r\n", &body[..], b"\r\n0\r\n\r\n"].concat());
        });
        assert!(!is_cached(&site, "/"));
        wait_until("its file is gone", || site.report().cache.disk_bytes < 1 << 20);
    }
}

#[test]
fn slow_reader_of_a_huge_object_holds_little_memory() {
    let body = noise(1, 24 << 20);
    for directives in ["max-age=60", "no-store"] {
        let site = Scenario::with(Setup::top("memory = '16MB'"));
        let mut visitor = site.send("/");
        let exchange = site.origin.next();
        std::thread::scope(|scope| {
            scope.spawn(|| exchange.reply(ok(&body).cache_control(directives)));
            for megabytes in 1..24 {
                visitor.read(megabytes << 20);
                assert!(site.server().shared().budget.used() < 1 << 20);
            }
            visitor.reply().assert_body(&body);
        });
    }
}
