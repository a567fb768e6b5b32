//! After each of many random changes, every cached page equals a fresh render. `model.php` makes the changes.
//!
//! `MODEL_SEED` chooses the changes, and `MODEL_STEPS` says how many each test makes.

use std::collections::VecDeque;

use crate::harness::{Reply, get};
use crate::site::{Installation, Site};

/// How many pages are watched at a time. After each change, the oldest gives way to another.
const WATCHED: usize = 14;

#[test]
fn no_page_of_a_block_theme_is_ever_outdated() {
    check(build("twentytwentythree"), 0);
}

#[test]
fn no_page_of_a_classic_theme_is_ever_outdated() {
    check(build("twentytwentyone"), 1);
}

#[test]
fn no_page_is_ever_outdated_with_a_persistent_object_cache() {
    let installation = build("twentytwentyone");
    installation.folder.write("public/wp-content/object-cache.php", include_str!("object-cache.php"));
    check(installation, 2);
}

fn build(theme: &str) -> Installation {
    let installation = Installation::new();
    installation.add_plugin("model", include_str!("model.php"));
    installation.add_plugin("shop", include_str!("shop.php"));
    installation.wordpress(&format!("Model::build('{theme}');"));
    installation
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn check(installation: Installation, variant: u64) {
    let (seed, steps) = (setting("MODEL_SEED", 1), setting("MODEL_STEPS", 6));
    let site = Site::serve_on_demand(installation);
    let mut random = seed * 3 + variant;
    let mut next = || {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (random >> 33) as usize
    };
    let mut watched = VecDeque::<String>::new();
    let mut hits = 0;
    // The first change is made before any page is cached.
    for step in 0..=steps {
        let done = site.visitor().post("/", &[("change", &next().to_string())]).assert_status(200).json();
        for page in &watched {
            let cached = site.visitor().get(page);
            if cached.cache_status().contains("hit") {
                hits += 1;
                let fresh = site.visitor().send(get(page).header("Authorization", "Bearer fresh"));
                let context = format!("seed {seed}, step {step}: {page} after {}", done["change"]);
                assert_same(fresh.assert_reason("bypass-header"), &cached, &context);
            }
        }
        watched.pop_front();
        let offered = done["pages"].as_array().unwrap();
        while watched.len() < WATCHED {
            let page = offered[next() % offered.len()].as_str().unwrap().to_owned();
            if !watched.contains(&page) {
                site.visitor().get(&page);
                watched.push_back(page);
            }
        }
    }
    println!("seed {seed}: {hits} of {} pages outlived a change", steps as usize * WATCHED);
    assert!(hits > 0, "every change purged every page");
}

#[track_caller]
fn assert_same(fresh: &Reply, cached: &Reply, context: &str) {
    assert_eq!(cached.head.status, fresh.head.status, "{context}");
    for name in ["Location", "X-WP-Total"] {
        assert_eq!(cached.header(name), fresh.header(name), "{context}");
    }
    let (cached, fresh) = (cached.text(), fresh.text());
    for (cached, fresh) in cached.split('<').zip(fresh.split('<')) {
        assert_eq!(cached, fresh, "{context}");
    }
    assert_eq!(cached.len(), fresh.len(), "{context}");
}
