//! Parses `Cache-Control` (RFC 9111 §5.2), and the fields that replace it for a cache like ours:
//! `Surrogate-Control`, `CDN-Cache-Control` (RFC 9213) and LiteSpeed's.

use std::time::Duration;

use forecourt_wire::{Headers, Name, name, syntax};

/// The `Surrogate-Capability` that we send to origins, which may then target directives at `forecourt`.
pub const SURROGATE_CAPABILITY: &str = "forecourt=\"Surrogate/1.0 ESI/1.0\"";
/// The `Surrogate-Capability` for a site or route on which ESI is turned off.
pub const WITHOUT_ESI: &str = "forecourt=\"Surrogate/1.0\"";

/// The caching directives of one request or response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub min_fresh: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
}

impl Directives {
    #[inline]
    pub fn cache_control(headers: &Headers) -> Self {
        let mut directives = Self::default();
        for member in headers.list(name::CACHE_CONTROL) {
            // Some applications separate directives with semicolons. Reading those is the careful choice.
            let quoted = member.contains(&b'"');
            for part in member.split(|byte| *byte == b';' && !quoted) {
                directives.add(part, headers);
            }
        }
        directives
    }

    /// The directives of the first field that is targeted at us. They replace `Cache-Control` and `Expires`.
    pub fn targeted(headers: &Headers) -> Option<Self> {
        if !headers.has_any(&[name::SURROGATE_CONTROL, name::CDN_CACHE_CONTROL]) {
            return None;
        }
        Self::surrogate_control(headers).or_else(|| Self::cdn_cache_control(headers))
    }

    /// The directives of the LiteSpeed Cache plug-in, which relies on its server to tell visitors apart by
    /// their cookies.
    pub fn litespeed(headers: &Headers) -> Option<Self> {
        const FIELD: Name = Name::new("X-LiteSpeed-Cache-Control");
        let mut directives = headers.has(FIELD).then(Self::default)?;
        headers.list(FIELD).for_each(|directive| directives.add(directive, headers));
        // A `value`, such as that the visitor has a phone, is worked out by rewrite rules that we do not run.
        let mut varies_on = headers.list(Name::new("X-LiteSpeed-Vary"));
        directives.no_store |= directives.no_cache
            || headers.lists(FIELD, "esi=on")
            || varies_on.any(|member| member.starts_with(b"value="));
        Some(directives)
    }

    fn surrogate_control(headers: &Headers) -> Option<Self> {
        let aimed_at = |device: Option<&[u8]>| {
            let mut directives = Self::default();
            for (directive, target) in
                headers.list(name::SURROGATE_CONTROL).map(|member| syntax::split_once(member, b';'))
            {
                // `max-age=60+30` allows thirty stale seconds.
                let (directive, stale) = syntax::split_once(directive, b'+');
                if target == device {
                    directives.add(directive, headers);
                    directives.stale_while_revalidate =
                        directives.stale_while_revalidate.or(stale.map(seconds));
                }
            }
            // With only `content="ESI/1.0"`, the field says nothing about caching.
            (directives.max_age.is_some() || directives.no_store || directives.no_cache || directives.private)
                .then_some(directives)
        };
        aimed_at(Some(b"forecourt")).or_else(|| aimed_at(None))
    }

    /// The field is ignored unless it is a structured dictionary with something in it (RFC 9213 §2.1).
    fn cdn_cache_control(headers: &Headers) -> Option<Self> {
        let value = headers.joined(name::CDN_CACHE_CONTROL)?;
        let dictionary: sfv::Dictionary = sfv::Parser::new(&value).parse().ok()?;
        let mut directives = Self::default();
        for (key, member) in &dictionary {
            let item = match member {
                sfv::ListEntry::Item(item) => &item.bare_item,
                sfv::ListEntry::InnerList(_) => return None,
            };
            let text = match item.as_integer() {
                Some(number) => format!("{key}={number}"),
                None if key.as_str().ends_with("age") => return None,
                None if item.as_boolean() == Some(false) => continue,
                None => key.to_string(),
            };
            directives.add(text.as_bytes(), headers);
        }
        (!dictionary.is_empty()).then_some(directives)
    }

    fn add(&mut self, directive: &[u8], headers: &Headers) {
        let (word, argument) = syntax::split_once(directive, b'=');
        let argument = argument.map(syntax::unquote);
        // Of two lifetimes, the shorter one holds (RFC 9111 §4.2.1).
        let shorten = |slot: &mut Option<Duration>| {
            let span = seconds(argument.unwrap_or_default());
            *slot = Some(slot.map_or(span, |earlier| earlier.min(span)));
        };
        // `private="Set-Cookie"` is about the fields that it names. If any of them is there, it covers the response.
        let applies = || {
            argument.is_none_or(|names| {
                names.is_empty() || syntax::list(names).any(|name| headers.has(Name::from_bytes(name)))
            })
        };
        let mut lower = [0; 24];
        let Some(lower) = lower.get_mut(..word.len()) else { return };
        lower.copy_from_slice(word);
        lower.make_ascii_lowercase();
        match &*lower {
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            b"min-fresh" => shorten(&mut self.min_fresh),
            b"max-stale" => self.max_stale = Some(argument.map_or(Duration::MAX, seconds)),
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache |= applies(),
            b"private" => self.private |= applies(),
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }
}

/// Parses a number of seconds. An invalid one counts as zero, and one that is too large as 2³¹ (RFC 9111
/// §1.2.2).
pub fn seconds(text: &[u8]) -> Duration {
    Duration::from_secs(syntax::number(text).unwrap_or(0).min(1 << 31))
}
