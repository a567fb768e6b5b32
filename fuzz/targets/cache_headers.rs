//! The input is a request's header lines, an empty line, and a response's. Private stays private for any of them.
#![no_main]

use std::sync::LazyLock;

use forecourt_cache::policy::{self, FetchTimes, Query, Visitor, compression, tags};
use forecourt_config::CachePolicy;
use forecourt_wire::url::Scheme;
use forecourt_wire::{
    AcceptEncoding, Coding, Method, Request, Timestamp, http1, is_not_modified, name, preconditions_hold,
};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const OVERRIDES: &str = "min_ttl = 60\nignore_private = true\ndrop_set_cookie = true\nignore_cookies = '_g*'\n\
                         key_cookies = 'lang'\nkey_accept = true\nkey_languages = ['de', '*']\nobey_requests = 'everyone'";

static POLICIES: LazyLock<[CachePolicy; 2]> =
    LazyLock::new(|| ["", OVERRIDES].map(|lines| CachePolicy::from_toml(lines).unwrap()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut request, text) = (Request::default(), [b"GET / HTTP/1.1\r\nHost: a\r\n", input].concat());
    let Ok(Some(parsed)) = http1::parse_request(&text, &mut request) else { return };
    let text = [b"HTTP/1.1 200 OK\r\n", &text[parsed.size..], b"\r\n\r\n"].concat();
    let Ok(Some((head, _))) = http1::parse_response(&text, &Method::Get) else { return };
    for settings in &*POLICIES {
        let Ok(query) = Query::new(&request, Scheme::Http, settings, || false) else { continue };
        let sent = query.origin_request(Method::Get);
        assert!(query.visitor != Visitor::Anonymous || !policy::is_personal(&sent.headers, settings));
        let Ok(proof) = policy::admit(&query, &head, FetchTimes { asked: NOW, now: NOW }) else { continue };
        if query.visitor != Visitor::Anonymous || !settings.overrules_origin() {
            assert!(!head.headers.has(name::SET_COOKIE));
        }
        if query.visitor != Visitor::Anonymous {
            assert!(!head.headers.lists(name::CACHE_CONTROL, "private"));
        }
        let lifetime = proof.lifetime();
        assert_eq!(lifetime.is_fresh(NOW), lifetime.ttl(NOW) > 0);
        assert!(!lifetime.is_in_grace(NOW) || lifetime.covers_outage(NOW));
        policy::variant(&query, &head.headers);
    }
    tags::in_lines(head.headers.as_bytes()).count();
    compression::is_compressible(&head, None);
    AcceptEncoding::of(&request.headers).best(Coding::ALL);
    is_not_modified(&request.headers, |name| head.headers.get(name));
    preconditions_hold(&request.headers, &head.headers);
});
