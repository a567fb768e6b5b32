//! No spelling of a path gets past its guard, and no rewrite leads out of the place that it names.
#![no_main]

use std::sync::LazyLock;

use forecourt_config::{Plan, RouteInput, Source};
use forecourt_wire::url::{self, Url};

const FILE: &str = "listen = 0\n[pool.a]\nservers = 'http://127.0.0.1:1'\n[[site]]\nhosts = '*'\npool = 'a'\n\
                    [[site.route]]\npath = '/p/'\nallow = '10.0.0.1'\n\
                    [[site.route]]\npattern = '^/r/(.*)'\nrewrite = '/in/$1'";

static PLAN: LazyLock<Plan> = LazyLock::new(|| Source::new("fuzz", "/".as_ref(), FILE).plan().unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(base) = Url::parse_typed(text) {
        base.join(text);
    }
    let target = format!("/{text}");
    let sent = url::split_target(&target).0.as_bytes();
    let path = url::normalise_path(sent);
    assert!(path.starts_with(b"/") && !path.windows(2).any(|pair| pair == b"//"));
    assert!(path.split(|byte| *byte == b'/').all(|segment| segment != b"." && segment != b".."));
    assert_eq!(url::normalise_path(url::percent_encode(&path, url::KEPT_IN_PATH).as_bytes()), path);

    let Ok(routed) = PLAN.sites.find(b"a").unwrap().route(&RouteInput::url(b"a", &target)) else { return };
    if [&path, &url::percent_decode(sent)].iter().any(|reading| reading.starts_with(b"/p/")) {
        assert!(!routed.rules.guards.is_empty());
    }
    assert!(routed.rewritten.is_none() || routed.path.starts_with(b"/in/"));
});
