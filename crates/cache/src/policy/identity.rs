//! Finds what identifies the visitor in a request: a cookie that the origin set itself, or a credential in a
//! header.
//!
//! RFC 9111 lets a cache share the answer to such a request if it merely has a `max-age`. Many applications send that
//! with a page that they made for one person, so we ask for more: the origin must say `public` or `s-maxage`.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use forecourt_config::CachePolicy;
use forecourt_wire::cookie::cookies;
use forecourt_wire::{Headers, Name, name, syntax};

use super::directives::Directives;
use super::{Vary, authenticated};
use crate::Reason;

/// A header whose name holds one of these is taken for a credential.
const CREDENTIAL_WORDS: [&str; 29] = [
    "auth",
    "token",
    "key",
    "secret",
    "session",
    "passw",
    "credential",
    "jwt",
    "bearer",
    "ticket",
    "signature",
    "principal",
    "oidc",
    "cf-access",
    "remote-user",
    "remote_user",
    "forwarded-user",
    "user-id",
    "userid",
    "username",
    "user-name",
    "login",
    "email",
    "-otp",
    "-sid",
    "consumer",
    "client-dn",
    "client-cert",
    "ssl-client",
];

static CREDENTIAL_NAMES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).prefilter(false).kind(Some(AhoCorasickKind::DFA));
    builder.build(CREDENTIAL_WORDS).expect("a few words fit every limit")
});

/// Whether a header's name suggests that its value is a credential. `Authorization` has rules of its own.
#[inline]
pub fn looks_like_credential(name: Name) -> bool {
    // Browsers send many `Sec-` headers with every request, and scripts cannot set one.
    !name.is_common()
        && !syntax::starts_with_ignore_case(name.as_bytes(), "sec-")
        && CREDENTIAL_NAMES.is_match(name.as_bytes())
}

/// Whether a header of this name is a credential that reaches the origin.
#[inline]
pub fn is_credential(name: Name, policy: &CachePolicy) -> bool {
    looks_like_credential(name) && !is_harmless(name.as_bytes(), policy)
}

/// Whether any of these headers is such a credential.
#[inline]
pub fn has_credential(headers: &Headers, policy: &CachePolicy) -> bool {
    headers.iter().any(|(name, _)| is_credential(name, policy))
}

/// Whether the header is in `harmless_headers`, or is a CSRF token, which proves where a request was made but
/// not by whom.
#[cold]
fn is_harmless(name: &[u8], policy: &CachePolicy) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_listed = policy.harmless_headers.contains(&lower) && Name::from_bytes(name) != authenticated::MARK;
    is_listed || memchr::memmem::find(&lower, b"srf").is_some()
}

/// The cookie that holds the pass from a challenge. The name of the one with its proof of work begins like this too.
pub const PASS_COOKIE: &str = "forecourt_pass";

/// Whether Forecourt sets this cookie for itself. A pass counts on every site, since it outlasts `challenge = true`.
#[inline]
pub(crate) fn is_own_cookie(name: &[u8], policy: &CachePolicy) -> bool {
    name.starts_with(PASS_COOKIE.as_bytes()) || policy.own_cookies.contains(name)
}

/// How the cache treats a cookie, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CookieKind {
    /// In `bypass_cookies`.
    Bypassed,
    /// In `key_cookies` or `shared_cookies`.
    Keyed,
    /// In `ignore_cookies`, or one of our own.
    Ignored,
    /// The origin has set this cookie, and no list names it.
    Learned,
    Unknown,
}

impl CookieKind {
    /// Classifies a cookie by the site's settings.
    #[inline]
    pub fn of(name: &[u8], policy: &CachePolicy) -> Self {
        if is_own_cookie(name, policy) {
            Self::Ignored
        } else if policy.bypass_cookies.contains(name) {
            Self::Bypassed
        } else if policy.key_cookies.contains(name) {
            Self::Keyed
        } else if policy.ignore_cookies.lists_by_name(name) {
            Self::Ignored
        } else if policy.learn_cookies && policy.learned_cookies.contains(name) {
            Self::Learned
        } else if policy.ignore_cookies.has_wildcard() {
            Self::Ignored
        } else {
            Self::Unknown
        }
    }

    /// Whether such a cookie stops a request from being anonymous.
    pub fn is_personal(self) -> bool {
        matches!(self, Self::Bypassed | Self::Learned | Self::Unknown)
    }
}

/// Whether the origin has said that this response is for everybody.
pub fn is_declared_public(response: &Headers) -> bool {
    let all = [Some(Directives::cache_control(response)), Directives::targeted(response)];
    all.into_iter().flatten().any(|said| said.public || said.s_maxage.is_some())
}

/// Fails if a header that is not in `vary` identifies the visitor, because other visitors would then get the
/// same copy.
pub(crate) fn check_identity_in_vary(
    request: &Headers,
    policy: &CachePolicy,
    vary: Vary,
) -> Result<(), Reason> {
    let is_learned = |name| CookieKind::of(name, policy) == CookieKind::Learned;
    let is_in_variant = |name| vary.lists(name) || authenticated::is_vouched(request, name);
    if request.iter().any(|(name, _)| is_credential(name, policy) && !is_in_variant(name)) {
        Err(Reason::Credential)
    } else if !vary.lists(name::COOKIE) && cookies(request).any(|cookie| is_learned(cookie.name)) {
        Err(Reason::OriginCookie)
    } else {
        Ok(())
    }
}

/// The names of the request's cookies of which we know nothing yet, joined by semicolons.
pub(crate) fn unknown_cookies(request: &Headers, policy: &CachePolicy) -> Vec<u8> {
    let names = cookies(request).filter(|cookie| cookie.pair != cookie.name).map(|cookie| cookie.name);
    names.filter(|name| CookieKind::of(name, policy) == CookieKind::Unknown).collect::<Vec<_>>().join(&b';')
}
