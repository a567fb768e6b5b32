//! Mounting another site under one of our paths. That site learns nothing about our visitors, and cannot set anything
//! for our domain.

use forecourt_cache::policy::{reports, tags};
use forecourt_config::Mount;
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Headers, Name, Request, ResponseHead, hand_over, name};

use crate::request_id;

const ORIGIN: Name = Name::new("Origin");

/// The only request headers that reach the other site. Any other might be a credential under a name that we do not
/// know.
const PASSED: [Name; 24] = [
    name::HOST,
    name::ACCEPT,
    name::ACCEPT_ENCODING,
    name::ACCEPT_LANGUAGE,
    name::CACHE_CONTROL,
    name::CONNECTION,
    name::CONTENT_ENCODING,
    name::CONTENT_TYPE,
    name::EXPECT,
    name::IF_MATCH,
    name::IF_MODIFIED_SINCE,
    name::IF_NONE_MATCH,
    name::IF_RANGE,
    name::IF_UNMODIFIED_SINCE,
    name::RANGE,
    name::UPGRADE,
    name::USER_AGENT,
    name::VIA,
    // These two stay for our logs and for `cors`, and are removed when the request is sent.
    request_id::HEADER,
    ORIGIN,
    Name::new("Last-Event-ID"),
    Name::new("Sec-WebSocket-Extensions"),
    Name::new("Sec-WebSocket-Key"),
    Name::new("Sec-WebSocket-Version"),
];

/// Response headers that are removed. We would apply the first two to our view counts and to the doctor's findings,
/// and browsers would apply the others to our whole site.
const WITHHELD: [Name; 9] = [
    tags::COUNT,
    reports::FALLBACK,
    name::SET_COOKIE,
    Name::new("Clear-Site-Data"),
    Name::new("NEL"),
    Name::new("Report-To"),
    Name::new("Service-Worker-Allowed"),
    Name::new("Strict-Transport-Security"),
    Name::new("WWW-Authenticate"),
];

/// The path to request from the other site. It is made from the normalised path, so no spelling of `..` gets above the
/// mounted URL. It is `None` for `..\`, which only the other server might resolve.
pub fn inner_path(mount: &Mount, path: &[u8]) -> Option<String> {
    match mount.prefix.rest(path) {
        b"" => Some(mount.url.target.clone()),
        rest if url::has_dot_segment(rest) => None,
        rest => Some(format!(
            "{}/{}",
            mount.url.target.trim_end_matches('/'),
            url::percent_encode(rest, url::KEPT_IN_PATH)
        )),
    }
}

/// Removes every header that could identify the visitor. It runs before the cache lookup, so that all visitors share
/// one copy.
pub fn make_anonymous(headers: &mut Headers) {
    headers.retain(|name, _| PASSED.contains(&name));
}

/// Addresses a request to the other site.
pub fn rewrite_request(mount: &Mount, request: &mut Request) {
    request.headers.set(name::HOST, &mount.url.authority);
    request.headers.remove_all(&[request_id::HEADER, ORIGIN]);
    request.headers.append(name::VIA, "1.1 forecourt");
}

/// Removes the withheld headers, and rewrites `Location`. A redirect within the mounted URL stays within our path, and
/// any other leads to the other site itself.
pub fn rewrite_response(mount: &Mount, asked: &str, head: &mut ResponseHead) {
    head.headers.remove_all(&WITHHELD);
    // The other site must not be able to name our files.
    head.headers.remove_all(&hand_over::FIELDS);
    let asked = Url { target: asked.into(), ..mount.url.clone() };
    let Some(location) = head.headers.get_str(name::LOCATION) else { return };
    let Some(there) = asked.join(location) else { return };
    let fragment = location.find('#').map_or("", |at| &location[at..]);
    let is_same_site = (there.scheme, &there.authority) == (asked.scheme, &asked.authority);
    // Our folder stands for a mounted `/docs`, so a redirect from there to `/docs/` would come back to itself.
    let leads_back = |rest: &str| url::split_target(rest).0.is_empty() && !mount.url.target.ends_with('/');
    let rest = there
        .target
        .strip_prefix(mount.url.target.trim_end_matches('/'))
        .and_then(|rest| rest.strip_prefix('/'))
        .filter(|rest| is_same_site && !leads_back(rest));
    let ours = |rest| format!("{}{rest}", url::percent_encode(mount.prefix.as_bytes(), url::KEPT_IN_PATH));
    let location = rest.map_or_else(|| there.to_string(), ours) + fragment;
    head.headers.set(name::LOCATION, location);
}
