//! The cache key, which identifies a URL. The variants of one URL share a key, and are told apart by
//! `policy/vary.rs`.

use std::fmt;

use forecourt_config::{CachePolicy, Names};
use forecourt_wire::url::{self, Scheme};
use smallvec::SmallVec;

/// A cache key: the scheme, the host and port in lower case, and the target as it was sent, without the
/// ignored parameters.
#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    hash: u64,
    bytes: SmallVec<[u8; 200]>,
}

/// Comes before each cookie in a per-visitor key. Neither a target nor a header can contain this byte.
const COOKIE_SEPARATOR: u8 = b'\n';

/// A borrowed key, which may be a request's or a stored entry's.
#[derive(Clone, Copy)]
pub struct KeyRef<'a>(pub(crate) &'a [u8]);

/// The derived version would copy byte by byte, on every miss.
impl Clone for Key {
    fn clone(&self) -> Self {
        Self { hash: self.hash, bytes: SmallVec::from_slice(&self.bytes) }
    }
}

impl Key {
    /// Builds the key of a URL, leaving out the query parameters in `ignore_query`.
    #[inline]
    pub fn new(scheme: Scheme, authority: &[u8], target: &str, ignore_query: &Names) -> Self {
        let mut bytes = SmallVec::new();
        bytes.push(if scheme == Scheme::Https { b's' } else { b'p' });
        bytes.extend_from_slice(authority);
        bytes.make_ascii_lowercase();
        if ignore_query.is_empty() || !has_parameter(target, ignore_query) {
            bytes.extend_from_slice(target.as_bytes());
        } else {
            bytes.extend_from_slice(url::split_target(target).0.as_bytes());
            let kept = parameters(target).filter(|pair| !pair.is_empty() && !is_named(pair, ignore_query));
            for (at, pair) in kept.enumerate() {
                bytes.push(if at == 0 { b'?' } else { b'&' });
                bytes.extend_from_slice(pair.as_bytes());
            }
        }
        Self { hash: KeyRef(&bytes).hash(), bytes }
    }

    /// Builds the key of a URL as a policy's `ignore_query` and `sort_query` say.
    #[inline]
    pub fn under(policy: &CachePolicy, scheme: Scheme, authority: &[u8], target: &str) -> Self {
        let sorted = if policy.sort_query { with_sorted_query(target) } else { None };
        Self::new(scheme, authority, sorted.as_deref().unwrap_or(target), &policy.ignore_query)
    }

    /// Adds a visitor's cookies, for that visitor's own copy. Purges still see the same URL in the key.
    pub(crate) fn for_visitor<'a>(mut self, cookies: impl Iterator<Item = &'a [u8]>) -> Self {
        for cookie in cookies {
            self.bytes.push(COOKIE_SEPARATOR);
            self.bytes.extend_from_slice(cookie);
        }
        Self { hash: KeyRef(&self.bytes).hash(), ..self }
    }

    /// Adds a class and perhaps a person, for the copy that their sessions share. `generation` counts the writes to the URL.
    #[inline]
    pub(crate) fn for_session(mut self, generation: u32, [class, person]: [&str; 2]) -> Self {
        // No cookie is empty, so two separators in a row keep these keys apart from those of `for_visitor`.
        self.bytes.extend_from_slice(&[COOKIE_SEPARATOR; 2]);
        self.bytes.extend_from_slice(&generation.to_le_bytes());
        for id in [class, person] {
            self.bytes.push(COOKIE_SEPARATOR);
            self.bytes.extend_from_slice(id.as_bytes());
        }
        Self { hash: KeyRef(&self.bytes).hash(), ..self }
    }

    /// Whether [`Self::for_session`] has made this key for this class and person.
    pub(crate) fn is_for_session(&self, owner: [&str; 2]) -> bool {
        self.bytes
            .rsplit(|byte| *byte == COOKIE_SEPARATOR)
            .take(2)
            .eq(owner.map(str::as_bytes).into_iter().rev())
    }

    #[inline]
    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    /// Borrows the key, to read its parts.
    #[inline]
    pub fn parts(&self) -> KeyRef<'_> {
        KeyRef(&self.bytes)
    }
}

impl<'a> KeyRef<'a> {
    /// The key's hash. It is stable across restarts, because the disk is indexed by it. Callers that find an
    /// entry by hash must compare the bytes too.
    #[inline]
    pub(crate) fn hash(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.0)
    }

    /// The URL's scheme.
    pub fn scheme(self) -> Scheme {
        if self.0[0] == b's' { Scheme::Https } else { Scheme::Http }
    }

    /// The URL's host, with its port if it has one.
    pub fn authority(self) -> &'a str {
        str::from_utf8(&self.0[1..self.target_start()]).unwrap_or_default()
    }

    /// The URL's path and query.
    pub fn target(self) -> &'a str {
        let url = &self.0[..memchr::memchr(COOKIE_SEPARATOR, self.0).unwrap_or(self.0.len())];
        str::from_utf8(url.get(self.target_start()..).unwrap_or_default()).unwrap_or_default()
    }

    /// The URL's path.
    pub fn path(self) -> &'a str {
        url::split_target(self.target()).0
    }

    fn target_start(self) -> usize {
        memchr::memchr(b'/', self.0).unwrap_or(self.0.len())
    }
}

/// Shows the host and the path, for the log. The query is left out, because it may hold a password.
impl fmt::Display for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.authority(), self.path())
    }
}

/// The `name=value` pairs of a target's query that have one of these names.
pub fn parameters_named<'a>(target: &'a str, names: &Names) -> impl Iterator<Item = &'a str> {
    parameters(target).filter(|pair| is_named(pair, names))
}

pub(crate) fn has_parameter(target: &str, names: &Names) -> bool {
    parameters_named(target, names).next().is_some()
}

/// The target with its parameters in the order of their names, or `None` if they are in that order. Parameters of one
/// name keep their order, because an application reads them as a list. So do `a[1]` and `a[]`, which PHP takes for one.
fn with_sorted_query(target: &str) -> Option<String> {
    let name = |pair: &&str| {
        let decoded = url::percent_decode(pair.as_bytes());
        decoded.split(|byte| matches!(byte, b'=' | b'[')).next().unwrap_or_default().to_vec()
    };
    // The mark of a minified asset must stay at the end, where it is looked for.
    let bare = forecourt_config::strip_minify_mark(target).unwrap_or(target);
    if parameters(bare).is_sorted_by_key(|pair| name(&pair)) {
        return None;
    }
    let mut pairs: Vec<_> = parameters(bare).collect();
    pairs.sort_by_cached_key(name);
    Some(format!("{}?{}{}", url::split_target(bare).0, pairs.join("&"), &target[bare.len()..]))
}

fn parameters(target: &str) -> impl Iterator<Item = &str> {
    url::split_target(target).1.into_iter().flat_map(|query| query.split('&'))
}

fn is_named(pair: &str, names: &Names) -> bool {
    names.contains(&url::percent_decode(pair.split('=').next().unwrap_or(pair).as_bytes()))
}
