//! Who may do what over TCP.
//!
//! The token travels in `Authorization`, and never in a cookie. A browser adds a cookie by itself, whichever page asks, and
//! sends it to every port of the host, the sites' too. A header is added only by a page that can read our storage.

use std::net::IpAddr;

use aws_lc_rs::{constant_time, hmac};
use forecourt_config::HostPattern;
use forecourt_wire::{Method, Name, Request, name, syntax, url};

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict<'a> {
    /// A call of the API, with the token.
    Operator,
    /// One that needs none.
    Open,
    /// The page that signs in.
    Door {
        has_token: bool,
    },
    /// The page asks where its files are.
    Session {
        folder: String,
    },
    File(&'a str),
    Refused(u16, &'static str),
}

const NO_TOKEN: Verdict = Verdict::Refused(
    401,
    "this needs the header `Authorization: Bearer TOKEN`, with the token that `forecourt dashboard` prints",
);
const OTHER_ORIGIN: Verdict = Verdict::Refused(403, "a page on another origin may not do this");
const OTHER_NAME: Verdict = Verdict::Refused(
    421,
    "by this name the metrics need the token: add it to `hosts` in `[admin]`, or use the IP address",
);

pub(crate) fn judge<'a>(request: &'a Request, token: Option<&str>, hosts: &[HostPattern]) -> Verdict<'a> {
    let proven = token.filter(|token| bearer(request).is_some_and(|shown| is_same(shown, token)));
    let is_get = matches!(request.method, Method::Get | Method::Head);
    match (request.path(), proven) {
        // A link from anywhere may lead here.
        ("/", _) if is_get => Verdict::Door { has_token: proven.is_some() },
        _ if is_from_other_origin(request) => OTHER_ORIGIN,
        ("/session", Some(token)) if is_get => Verdict::Session { folder: format!("files/{}/", key(token)) },
        (path, _) if is_get && path.starts_with("/files/") => match path["/files/".len()..].split_once('/') {
            Some((shown, name)) if token.is_some_and(|token| is_same(shown, &key(token))) => {
                Verdict::File(name)
            }
            _ => NO_TOKEN,
        },
        (_, Some(_)) => Verdict::Operator,
        ("/health", None) if is_get => Verdict::Open,
        ("/metrics", None) if is_get && is_our_name(request, hosts) => Verdict::Open,
        ("/metrics", None) if is_get => OTHER_NAME,
        _ => NO_TOKEN,
    }
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers.get_str(name::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn is_same(shown: &str, secret: &str) -> bool {
    constant_time::verify_slices_are_equal(shown.as_bytes(), secret.as_bytes()).is_ok()
}

/// A browser puts no header on an import, so the files' path holds a proof of the token. It opens nothing else.
fn key(token: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), b"files");
    syntax::hex(&tag.as_ref()[..12])
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback. It is right even behind a proxy that changes `Host`.
fn is_from_other_origin(request: &Request) -> bool {
    if let Some(site) = request.headers.get(Name::new("Sec-Fetch-Site")) {
        return !matches!(site, b"same-origin" | b"none");
    }
    request.headers.get(Name::new("Origin")).is_some_and(|origin| {
        let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        authority.is_none_or(|authority| !authority.eq_ignore_ascii_case(request.authority()))
    })
}

/// Whoever owns a domain can point it at our address, and their page is then of the same origin as the metrics. Nobody
/// on the internet owns an address, or a name without a dot.
fn is_our_name(request: &Request, hosts: &[HostPattern]) -> bool {
    let host = String::from_utf8_lossy(url::host_of(request.authority())).to_ascii_lowercase();
    !host.contains('.')
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || hosts.iter().any(|pattern| pattern.covers(&host))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(target: &str, fields: &[(&str, &str)]) -> Request {
        let mut request = Request::new(Method::Get, "127.0.0.1:8001", target);
        fields.iter().for_each(|(name, value)| request.headers.set(Name::new(name), value));
        request
    }

    #[test]
    fn without_a_token_of_our_own_nobody_is_let_in() {
        for shown in ["Bearer ", "Bearer None", ""] {
            assert_eq!(judge(&get("/status", &[("Authorization", shown)]), None, &[]), NO_TOKEN);
        }
        assert_eq!(judge(&get(&format!("/files/{}/app.js", key("")), &[]), None, &[]), NO_TOKEN);
    }

    #[test]
    fn the_key_to_the_files_is_no_token() {
        let shown = format!("Bearer {}", key("secret"));
        assert_eq!(judge(&get("/status", &[("Authorization", &shown)]), Some("secret"), &[]), NO_TOKEN);
        let path = format!("/files/{}/../../status", key("secret"));
        assert_eq!(judge(&get(&path, &[]), Some("secret"), &[]), Verdict::File("../../status"));
    }

    #[test]
    fn the_metrics_are_open_only_by_names_that_no_stranger_can_own() {
        let hosts = ["*.ops.test".parse().unwrap()];
        let is_open =
            |host| judge(&get("/metrics", &[("Host", host)]), Some("secret"), &hosts) == Verdict::Open;
        for host in
            ["10.0.0.5:8001", "[::1]:8001", "[::ffff:10.0.0.5]", "localhost:8001", "web1", "A.Ops.test:1"]
        {
            assert!(is_open(host), "{host}");
        }
        for host in ["other.test:8001", "127.0.0.1.other.test", "localhost.other.test", "ops.test.other.test"]
        {
            assert!(!is_open(host), "{host}");
        }
    }
}
