//! What an origin gets to see of a request: the fields that we take out, and those that we add.

use std::io::Write;
use std::net::IpAddr;

use forecourt_cache::policy::{SURROGATE_CAPABILITY, WITHOUT_ESI};
use forecourt_config::Rules;
use forecourt_wire::{Headers, Name, Request, Version, name, syntax};

use super::{ClientInfo, FORWARDING};

/// Headers that are passed on only from a trusted proxy, because applications trust them and the cache key does not
/// include them.
const PROXY_ONLY: [&str; 6] =
    ["forwarded", "front-end-https", "surrogate-capability", "x-forwarded", "x-real-ip", "x-url-scheme"];
/// Headers that are never passed on. Applications trust these too, but a proxy in front of us forwards them as its
/// client wrote them. The first is the cache's mark on a request that has passed `forward_auth`. With the two about
/// files, Rails would let a client choose the target of a hand-over.
const NEVER_PASSED: [&str; 7] = [
    "forecourt-auth-identity",
    "proxy",
    "x-accel-mapping",
    "x-sendfile-type",
    "x-lscache",
    "x-original-url",
    "x-rewrite-url",
];
/// Headers that are never passed on either, because only Forecourt and the application may speak of sessions.
const ABOUT_SESSIONS: [&str; 9] = [
    "forecourt-login",
    "forecourt-share",
    "forecourt-session",
    "forecourt-session-tags",
    "forecourt-values",
    "forecourt-audience",
    "forecourt-markers",
    "forecourt-except",
    "forecourt-personal",
];

/// The `Host` for an HTTP/1.0 request that has none, as is usual for health checks. Many origins refuse an empty one.
const DEFAULT_HOST: &[u8] = b"localhost";
type HeaderText = smallvec::SmallVec<[u8; 64]>;
const VIA_NAME: &str = "forecourt";

impl ClientInfo {
    /// Removes the headers that an origin must not get from this client. With `may_upgrade`, a WebSocket can be opened.
    #[inline]
    pub fn remove_unsafe_headers(&self, request: &mut Request, may_upgrade: bool) {
        remove_hop_by_hop(request, may_upgrade);
        let is_harmless = |name: Name| {
            name.is_common() && !FORWARDING.contains(&name) && name != name::SURROGATE_CAPABILITY
        };
        request.headers.retain(|name, _| is_harmless(name) || self.may_pass(name.as_bytes()));
    }

    pub(super) fn may_pass(&self, name: &[u8]) -> bool {
        // No proxy spells its own fields with other punctuation than hyphens.
        let is_peers_word =
            || self.peer.is_trusted && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
        let is_about_sessions = matches!(name, [b'F' | b'f', ..]) && is_among(&ABOUT_SESSIONS, name);
        !is_about_sessions
            && !is_among(&NEVER_PASSED, name)
            && (!is_among(&PROXY_ONLY, name) || is_peers_word())
    }

    /// Adds `X-Forwarded-*`, `X-Real-IP`, `Via` and the headers that announce our capabilities.
    pub fn add_forwarding_headers(&self, request: &mut Request, version: Version, rules: &Rules) {
        let chain = request.headers.joined(name::X_FORWARDED_FOR).unwrap_or_default();
        let mut host = HeaderText::from_slice(request.authority());
        let headers = &mut request.headers;
        if host.is_empty() {
            host.extend_from_slice(DEFAULT_HOST);
            headers.set(name::HOST, &host);
        } else if host.iter().any(u8::is_ascii_uppercase) {
            // Origins may echo the host, and the key has it in lower case.
            host.make_ascii_lowercase();
            headers.set(name::HOST, &host);
        }
        headers.remove_all(&FORWARDING[..5]);
        let address = text_of(self.address);
        if chain.is_empty() && self.address == self.peer.address {
            headers.append(name::X_FORWARDED_FOR, &address);
        } else {
            let earlier = if chain.is_empty() { &address[..] } else { &chain };
            headers.append(name::X_FORWARDED_FOR, [earlier, b", ", &text_of(self.peer.address)].concat());
        }
        headers.append(name::X_REAL_IP, &address);
        headers.append_constant(name::X_FORWARDED_PROTO, self.scheme.as_str());
        headers.append(name::X_FORWARDED_HOST, &host);
        let via = match version {
            Version::Http10 => "1.0 forecourt",
            Version::Http11 => "1.1 forecourt",
            Version::Http2 => "2 forecourt",
            Version::Http3 => "3 forecourt",
        };
        headers.append_constant(name::VIA, via);
        headers.append_constant(
            name::SURROGATE_CAPABILITY,
            if rules.cache.esi == Some(false) { WITHOUT_ESI } else { SURROGATE_CAPABILITY },
        );
        if rules.cache.litespeed {
            headers.set(Name::new("X-LSCACHE"), "on");
        }
    }
}

/// Removes the hop-by-hop headers. With `may_switch`, a request to switch protocols is kept.
pub fn remove_hop_by_hop(request: &mut Request, may_switch: bool) {
    let protocol = wanted_protocol(request).filter(|_| may_switch);
    request.headers.remove_hop_by_hop();
    if let Some(protocol) = protocol {
        request.headers.append(name::CONNECTION, "upgrade");
        request.headers.append(name::UPGRADE, protocol);
    }
}

/// The protocol that a request asks to switch to. Another version of HTTP is never passed on: requests inside that
/// tunnel would get past every rule.
fn wanted_protocol(request: &Request) -> Option<Vec<u8>> {
    let headers = &request.headers;
    let is_http = |protocol: &[u8]| {
        ["h2", "http", "tls"].iter().any(|start| syntax::starts_with_ignore_case(protocol, start))
    };
    let is_asked = request.version == Version::Http11 && headers.lists(name::CONNECTION, "upgrade");
    headers.joined(name::UPGRADE).filter(|_| is_asked && !headers.list(name::UPGRADE).any(is_http))
}

/// How many times the request has been through a Forecourt.
pub fn forecourt_hops(headers: &Headers) -> usize {
    headers.list(name::VIA).filter(|hop| hop.ends_with(VIA_NAME.as_bytes())).count()
}

/// Whether an application may take `name` for one of `names`.
fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| {
        let fits = name.len() == known.len() || (*known == "x-forwarded" && name.len() > known.len());
        fits && syntax::name_starts_like(name, known)
    })
}

fn text_of(address: IpAddr) -> HeaderText {
    let IpAddr::V4(address) = address else {
        let mut text = HeaderText::new();
        write!(text, "{address}").expect("a vector takes every write");
        return text;
    };
    // The formatter takes several times as long, on every request that is passed on.
    let (mut text, mut length) = ([b'.'; 16], 0);
    for octet in address.octets() {
        let digits = [octet / 100, octet / 10 % 10, octet % 10];
        for digit in &digits[usize::from(octet < 100) + usize::from(octet < 10)..] {
            text[length] = b'0' + digit;
            length += 1;
        }
        length += 1;
    }
    HeaderText::from_slice(&text[..length - 1])
}
