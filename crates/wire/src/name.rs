//! Header field names. Each name has a numeric ID below 128, so finding out that a message lacks it nearly always
//! takes one bit test. A common name has an ID of its own, and the others share theirs by a hash.

/// A field name, compared without regard to case.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    text: &'a [u8],
    id: u8,
}

/// The IDs of uncommon names begin here.
const UNCOMMON: u8 = 64;

impl<'a> Name<'a> {
    /// The name with this spelling.
    #[inline]
    pub const fn new(text: &'a str) -> Self {
        Self::from_bytes(text.as_bytes())
    }

    /// The name with this spelling, which is not checked for validity.
    #[inline]
    pub const fn from_bytes(text: &'a [u8]) -> Self {
        let slot = if text.is_empty() { 0 } else { slot(text) };
        let id = TABLE[slot];
        let is_common = id < UNCOMMON && equals_common(COMMON[id as usize].as_bytes(), text);
        Self { text, id: if is_common { id } else { UNCOMMON + slot as u8 % UNCOMMON } }
    }

    pub(crate) const fn with_id(text: &'a [u8], id: u8) -> Self {
        Self { text, id }
    }

    pub(crate) const fn id(self) -> u8 {
        self.id
    }

    /// The name as it was spelled.
    pub const fn as_bytes(self) -> &'a [u8] {
        self.text
    }

    /// Whether the name is one of the constants in this module.
    #[inline]
    pub fn is_common(self) -> bool {
        self.id < UNCOMMON
    }
}

impl PartialEq for Name<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && (self.is_common() || self.text.eq_ignore_ascii_case(other.text))
    }
}

/// Compares with a common name, eight bytes at a time. Those names are letters and hyphens, so ignoring one bit
/// ignores case: only CR differs from a hyphen by that bit, and no name holds one.
#[inline]
const fn equals_common(mut common: &[u8], mut text: &[u8]) -> bool {
    const fn same(a: &[u8; 8], b: &[u8; 8]) -> bool {
        (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)) & !0x2020_2020_2020_2020 == 0
    }
    let (Some(our_end), Some(their_end)) = (common.last_chunk(), text.last_chunk()) else {
        return equals_short(common, text);
    };
    while let (Some((ours, our_rest)), Some((theirs, their_rest))) =
        (common.split_first_chunk(), text.split_first_chunk())
    {
        if !same(ours, theirs) {
            return false;
        }
        (common, text) = (our_rest, their_rest);
    }
    common.len() == text.len() && same(our_end, their_end)
}

/// The same comparison for a name of fewer than eight bytes.
#[inline]
const fn equals_short(common: &[u8], text: &[u8]) -> bool {
    let mut at = 0;
    while at < common.len() && at < text.len() && (common[at] ^ text[at]) & !0x20 == 0 {
        at += 1;
    }
    at == common.len() && at == text.len()
}

/// A hash that is perfect for the common names. If a new name collides, the build fails: change the factors.
const fn slot(text: &[u8]) -> usize {
    let (first, last) = ((text[0] | 0x20) as usize, (text[text.len() - 1] | 0x20) as usize);
    (text.len() * 8 + first * 14 + last) % 512
}

const TABLE: [u8; 512] = {
    assert!(COMMON.len() < UNCOMMON as usize);
    let mut table = [UNCOMMON; 512];
    let mut id = 0;
    while id < COMMON.len() {
        let slot = slot(COMMON[id].as_bytes());
        assert!(table[slot] == UNCOMMON, "two common names share a slot");
        table[slot] = id as u8;
        id += 1;
    }
    table
};

macro_rules! common_names {
    ($($constant:ident = $text:literal,)*) => {
        const COMMON: &[&str] = &[$($text),*];
        $(pub const $constant: Name<'static> = Name::new($text);)*
    };
}

common_names! {
    ACCEPT = "Accept",
    ACCEPT_ENCODING = "Accept-Encoding",
    ACCEPT_LANGUAGE = "Accept-Language",
    ACCEPT_RANGES = "Accept-Ranges",
    AGE = "Age",
    ALT_SVC = "Alt-Svc",
    AUTHORIZATION = "Authorization",
    CACHE_CONTROL = "Cache-Control",
    CACHE_STATUS = "Cache-Status",
    CDN_CACHE_CONTROL = "CDN-Cache-Control",
    CONNECTION = "Connection",
    CONTENT_ENCODING = "Content-Encoding",
    CONTENT_LENGTH = "Content-Length",
    CONTENT_LOCATION = "Content-Location",
    CONTENT_RANGE = "Content-Range",
    CONTENT_TYPE = "Content-Type",
    COOKIE = "Cookie",
    DATE = "Date",
    ETAG = "ETag",
    EXPECT = "Expect",
    EXPIRES = "Expires",
    FORWARDED = "Forwarded",
    HOST = "Host",
    IF_MATCH = "If-Match",
    IF_MODIFIED_SINCE = "If-Modified-Since",
    IF_NONE_MATCH = "If-None-Match",
    IF_RANGE = "If-Range",
    IF_UNMODIFIED_SINCE = "If-Unmodified-Since",
    KEEP_ALIVE = "Keep-Alive",
    LAST_MODIFIED = "Last-Modified",
    LOCATION = "Location",
    PRAGMA = "Pragma",
    PROXY_AUTHENTICATE = "Proxy-Authenticate",
    PROXY_AUTHENTICATION_INFO = "Proxy-Authentication-Info",
    PROXY_AUTHORIZATION = "Proxy-Authorization",
    PROXY_CONNECTION = "Proxy-Connection",
    RANGE = "Range",
    REFERER = "Referer",
    RETRY_AFTER = "Retry-After",
    SERVER = "Server",
    SET_COOKIE = "Set-Cookie",
    SURROGATE_CAPABILITY = "Surrogate-Capability",
    SURROGATE_CONTROL = "Surrogate-Control",
    TE = "TE",
    TRAILER = "Trailer",
    TRANSFER_ENCODING = "Transfer-Encoding",
    UPGRADE = "Upgrade",
    USER_AGENT = "User-Agent",
    VARY = "Vary",
    VIA = "Via",
    X_FORWARDED_FOR = "X-Forwarded-For",
    X_FORWARDED_HOST = "X-Forwarded-Host",
    X_FORWARDED_PROTO = "X-Forwarded-Proto",
    X_REAL_IP = "X-Real-IP",
}

/// The fields by which a request asks for less than the whole response.
pub const PARTIAL: [Name; 4] = [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_is_known_in_any_case_and_no_near_miss_is() {
        for name in COMMON {
            assert!(
                Name::new(&name.to_uppercase()).is_common() && Name::new(&name.to_lowercase()).is_common()
            );
            for at in 0..name.len() {
                let near_miss = format!("{}_{}", &name[..at], &name[at + 1..]);
                assert!(!Name::new(&near_miss).is_common(), "{near_miss}");
            }
        }
    }
}
