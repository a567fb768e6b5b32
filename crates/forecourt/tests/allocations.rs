//! A hit allocates nothing, and a logged-in visitor's next to nothing. This has a binary of its own, so that no other test's loops are counted.

#[allow(dead_code, unused_imports)]
#[path = "scenarios/harness/mod.rs"]
mod harness;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use harness::{Scenario, Setup, get, ok, wait_until};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged, and `thread::current` does not call this one.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_COUNTING.load(SeqCst) && std::thread::current().name() == Some("loop-0") {
            COUNT.fetch_add(1, SeqCst);
        }
        // SAFETY: the caller's promise is the one that this call needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn allocations_of_the_loop(work: impl FnOnce()) -> usize {
    IS_COUNTING.store(true, SeqCst);
    work();
    IS_COUNTING.store(false, SeqCst);
    COUNT.swap(0, SeqCst)
}

#[test]
fn a_hit_on_a_kept_connection_allocates_nothing() {
    // One after another, since the count is of every server in the process.
    assert_hits_allocate_nothing(
        "cache.ignore_cookies = ['_ga']\n[[site.route]]\npath = '/pages/'\ncache.grace = '1m'",
    );
    let redirect = |number| format!("[[site.route]]\npattern = '^/pages/{number}/(.*)'\nredirect = '/$1'\n");
    let long_list: String = (400..500).map(redirect).collect();
    assert_hits_allocate_nothing(&(long_list + "[[site.route]]\npath = '/pages/'\ncache.grace = '1m'"));
    assert_hits_allocate_nothing("count = true\ncount_query = 'a'");
    assert_hits_allocate_nothing(
        "deny = ['192.0.2.0/24', 'fd00::/8']\nrate = { limit = '1/s', burst = 100000 }",
    );
    assert_hits_allocate_nothing("profile = 'plone'");
    assert_hits_allocate_nothing("profile = 'wordpress'\ncron.every = 0");
    assert_logged_in_hits_take_the_fast_path();
}

/// Such a hit allocates its action, and its body twice. The full path would allocate several times as often.
fn assert_logged_in_hits_take_the_fast_path() {
    let site = "profile = 'plone'\ncache.logged_in = 'shared'";
    let site = Scenario::with(Setup { top: "threads = 1", site, ..Setup::default() });
    let (visitor, marker) = (|| get("/").cookie("__ac=ticket; _ga=1"), "Marker0123456789");
    let session = ok("")
        .header("Forecourt-Login", "__ac")
        .header("Forecourt-Session", "class=a, person=b, max-age=60")
        .header("Forecourt-Values", "name=Ann");
    // The first names the credential, and the second describes the session.
    site.fetch(visitor(), session.clone());
    site.fetch(visitor(), session.clone());
    let body = format!("{}{marker}", "text ".repeat(400)).repeat(20).into();
    let page = harness::Answer { body, ..session }.header("Content-Type", "text/html");
    let page =
        page.header("Forecourt-Audience", "class").header("Forecourt-Markers", &format!("name={marker}"));
    site.fetch(visitor(), page);
    let mut client = site.connect();
    for coding in ["gzip", "identity"] {
        let mut hits = || {
            for _ in 0..100 {
                client.write(format!(
                    "GET / HTTP/1.1\r\nHost: example.test\r\nAccept-Encoding: {coding}\r\nCookie: __ac=ticket\r\n\r\n"
                ));
                client.reply().assert_hit();
            }
        };
        hits();
        let fewest = (0..3).map(|_| allocations_of_the_loop(&mut hits)).min().unwrap();
        assert!(fewest <= 500, "{fewest} allocations for 100 hits in {coding}");
    }
}

fn assert_hits_allocate_nothing(site: &str) {
    let site = Scenario::with(Setup { top: "threads = 1", site, ..Setup::default() });
    let tags: String = (0..60).map(|number| format!("o{number:07x} ")).collect();
    // Gathered with its head, written from memory, and sent from a file.
    for size in [468, 12_000, 45_000] {
        let path = format!("/pages/{size}?a=1");
        let miss = || {
            _ = site.fetch(
                get(&path).header("Accept-Language", "de,en"),
                ok("x".repeat(size))
                    .header("ETag", "\"a\"")
                    .header("Surrogate-Key", tags.trim())
                    .header("Forecourt-Depends", "the page"),
            )
        };
        assert!(allocations_of_the_loop(miss) > 0);
        site.wait_for_fetches();

        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: example.test\r\nAccept-Encoding: gzip, br\r\nCookie: _ga=1\r\n\
             Accept: text/html,*/*\r\nAccept-Language: de-AT,de;q=0.9,en;q=0.5\r\n\r\n"
        );
        let revalidation = request.replace("Cookie:", "If-None-Match: \"a\"\r\nCookie:");
        let mut client = site.connect();
        let mut hits = || {
            for _ in 0..100 {
                client.write(&request);
                assert_eq!(client.reply().assert_hit().body.len(), size);
                client.write(&revalidation);
                client.reply().assert_status(304);
            }
        };
        // The first hits open the file and grow the loop's buffers.
        hits();
        if site.server().shared().plan.sites.iter().any(|site| site.rules(b"", "/").count.is_some()) {
            wait_until("the first views are written", || site.folder().join("var/views").exists());
        }
        // The loop's other work can allocate once in a while. What a hit allocates shows in every round.
        let is_clean = (0..3).any(|_| allocations_of_the_loop(&mut hits) == 0);
        assert!(is_clean, "{size} bytes");
    }
}
