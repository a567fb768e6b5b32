//! Authorises requests to `[admin] listen`.
//!
//! The token travels in `Authorization`, and never in a cookie. A browser adds cookies by itself, whichever page makes
//! the request, and sends them to every port of the host, including the sites' ports. Only a page that can read the
//! dashboard's local storage can add the header.

use std::net::IpAddr;

use aws_lc_rs::{constant_time, hmac};
use forecourt_config::HostPattern;
use forecourt_wire::{Method, Name, Request, name, syntax, url};

/// How a request over TCP is to be answered.
#[derive(Debug, PartialEq)]
pub(crate) enum Authorized<'a> {
    /// An API call with a valid token.
    Operator,
    /// An API call that needs no token.
    Public,
    /// The sign-in page.
    SignIn { has_token: bool },
    /// The sign-in page has shown a valid token, and asks for the path of the dashboard's files.
    Session { folder: String },
    /// One of the dashboard's files, by name.
    File(&'a str),
    /// An error, with its status and message.
    Refused(u16, &'static str),
}

const NO_TOKEN: Authorized = Authorized::Refused(
    401,
    "this needs the header `Authorization: Bearer TOKEN`, with the token that `forecourt dashboard` prints",
);
const OTHER_ORIGIN: Authorized = Authorized::Refused(403, "a page on another origin may not do this");
const OTHER_NAME: Authorized = Authorized::Refused(
    421,
    "by this name the metrics need the token: add it to `hosts` in `[admin]`, or use the IP address",
);

/// Decides what a request may do, given the server's token and the `hosts` in `[admin]`.
pub(crate) fn authorize<'a>(
    request: &'a Request,
    token: Option<&str>,
    hosts: &[HostPattern],
) -> Authorized<'a> {
    let proven = token.filter(|token| bearer(request).is_some_and(|shown| is_same(shown, token)));
    let is_get = matches!(request.method, Method::Get | Method::Head);
    match (request.path(), proven) {
        // A link on any other site may lead to the sign-in page.
        ("/", _) if is_get => Authorized::SignIn { has_token: proven.is_some() },
        _ if is_from_other_origin(request) => OTHER_ORIGIN,
        ("/session", Some(token)) if is_get => {
            Authorized::Session { folder: format!("files/{}/", key(token)) }
        }
        (path, _) if is_get && path.starts_with("/files/") => match path["/files/".len()..].split_once('/') {
            Some((shown, name)) if token.is_some_and(|token| is_same(shown, &key(token))) => {
                Authorized::File(name)
            }
            _ => NO_TOKEN,
        },
        (_, Some(_)) => Authorized::Operator,
        ("/health", None) if is_get => Authorized::Public,
        ("/metrics", None) if is_get && is_our_name(request, hosts) => Authorized::Public,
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

/// The secret part of the path of the dashboard's files. A browser sends no `Authorization` with a module import, so
/// the path proves knowledge of the token instead. The key gives access to nothing but those files.
fn key(token: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), b"files");
    syntax::hex(&tag.as_ref()[..12])
}

/// Whether a page of another origin has made the request. `Sec-Fetch-Site` is preferred, because it is right even
/// behind a proxy that changes `Host`, but browsers send it only over HTTPS and to loopback.
fn is_from_other_origin(request: &Request) -> bool {
    if let Some(site) = request.headers.get(Name::new("Sec-Fetch-Site")) {
        return !matches!(site, b"same-origin" | b"none");
    }
    request.headers.get(Name::new("Origin")).is_some_and(|origin| {
        let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        authority.is_none_or(|authority| !authority.eq_ignore_ascii_case(request.authority()))
    })
}

/// Whether the request's `Host` is safe from DNS rebinding. The owner of a domain can point it at our address, which
/// gives their page the same origin as the metrics. Nobody on the internet can do that with an IP address or with a
/// name that has no dot.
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
            assert_eq!(authorize(&get("/status", &[("Authorization", shown)]), None, &[]), NO_TOKEN);
        }
        assert_eq!(authorize(&get(&format!("/files/{}/app.js", key("")), &[]), None, &[]), NO_TOKEN);
    }

    #[test]
    fn the_key_to_the_files_is_no_token() {
        let shown = format!("Bearer {}", key("secret"));
        assert_eq!(authorize(&get("/status", &[("Authorization", &shown)]), Some("secret"), &[]), NO_TOKEN);
        let path = format!("/files/{}/../../status", key("secret"));
        assert_eq!(authorize(&get(&path, &[]), Some("secret"), &[]), Authorized::File("../../status"));
    }

    #[test]
    fn the_metrics_are_open_only_by_names_that_no_stranger_can_own() {
        let hosts = ["*.ops.test".parse().unwrap()];
        let is_open = |host| {
            authorize(&get("/metrics", &[("Host", host)]), Some("secret"), &hosts) == Authorized::Public
        };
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
