//! The `cache` table of a site or a route, and the [`CachePolicy`] that several such tables merge into.
//!
//! A cache key is one entry in `cache_keys!` below. That entry makes the key's parser, schema, default, inheritance and
//! field of the policy. The policy stamp hashes the whole table, so it covers a new key too.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::header_edits::{FieldName, HeaderEdits};
use crate::table::{Setting, table};
use crate::value::{Glob, LanguageTag, List, Names, Span, displayed_as_first_field};
use crate::{LearnedCookies, Stamp};

/// Defines [`CacheTable`] and [`CachePolicy`].
///
/// A key is written as `name: TypeInFile => TypeInPolicy = default`, and is converted with `Into`. Without a default,
/// its type in the policy is an `Option`. Without a type in the policy, [`CacheTable::to_policy`] works its value out.
macro_rules! cache_keys {
    (
        added { $($(#[$list_meta:meta])* $list:ident: $member:ty => $members:ty,)* }
        first_wins { $($(#[$meta:meta])* $key:ident: $type:ty $(=> $policy:ty $(= $default:expr)?)?,)* }
    ) => {
        table! {
            /// What may be cached, for whom and for how long. In names, `*` stands for any text.
            #[derive(Clone, Debug)]
            #[serde(expecting = "a table such as { grace = \"20s\" }")]
            pub struct CacheTable {
                /// Whether to leave the cache out.
                bypass: Option<bool>,
                $($(#[$list_meta])* $list: Option<List<$member>>,)*
                $($(#[$meta])* $($(#[schemars(extend("default" = $default))])?)? $key: Option<$type>,)*
            }
        }

        /// What the cache does for one request. A field that is named after a key of [`CacheTable`] has that key's
        /// meaning.
        #[derive(Clone, Debug)]
        pub struct CachePolicy {
            pub bypass: bool,
            $(pub $list: $members,)*
            $($(pub $key: $policy,)?)*
            pub learn_cookies: bool,
            /// The cookies that the origin has been seen to set. They count only with `learn_cookies`.
            pub learned_cookies: LearnedCookies,
            /// The sticky cookies that Forecourt sets itself, which say nothing about a visitor.
            pub own_cookies: Names,
            /// Whether Forecourt compresses responses, in which case the origin is asked not to.
            pub compress: bool,
            /// The hash of the settings under which a response is stored and may be used.
            pub stamp: Stamp,
            /// A hash of the routes with conditions that the request has met. Each value has copies of its own.
            pub branch: Option<u64>,
        }

        impl Setting for CacheTable {
            fn fill_from(&mut self, lesser: &Self) {
                self.bypass.fill_from(&lesser.bypass);
                $(self.$key.fill_from(&lesser.$key);)*
                $(if let Some(more) = &lesser.$list {
                    self.$list = Some(List::joined(self.$list.as_deref().unwrap_or_default(), more));
                })*
            }

            /// Reasons to bypass the cache are never given up.
            fn yield_to(&mut self, greater: &Self) {
                $(self.$key.yield_to(&greater.$key);)*
            }
        }

        impl CacheTable {
            /// The table in which each key that has a default is set to it.
            pub fn defaults() -> Self {
                let mut table = Self { bypass: Some(false), $($list: Some(List::default()),)* ..Self::default() };
                $($($(table.$key = Some($default);)?)?)*
                table
            }

            /// The policy in which each key has its own value or its default, whatever the other keys say.
            fn key_by_key(&self, compress: bool, stamp: Stamp) -> CachePolicy {
                CachePolicy {
                    bypass: self.bypass.unwrap_or_default(),
                    $($list: self.$list.clone().unwrap_or_default().into(),)*
                    $($($key: self.$key.clone().map(Into::into)$(.unwrap_or_else(|| $default.into()))?,)?)*
                    learn_cookies: true,
                    learned_cookies: LearnedCookies::default(),
                    own_cookies: Names::default(),
                    compress,
                    stamp,
                    branch: None,
                }
            }
        }
    };
}

cache_keys! {
    // The lists of all matching routes, the site and its profile add up.
    added {
        /// Leave the cache out for a request that has one of these cookies.
        bypass_cookies: Glob => Names,
        /// Leave the cache out for a request that has one of these query parameters.
        bypass_query: Glob => Names,
        /// Leave the cache out for a request that has one of these headers, which are named exactly.
        bypass_headers: FieldName => Vec<String>,
    }

    first_wins {
        /// Whether to leave the cache out for a request that is not anonymous.
        bypass_personal: bool => bool = false,
        /// The lifetime of responses to anonymous requests, whatever the origin says.
        ttl: Span => Option<Duration>,
        /// The least lifetime of responses to anonymous requests.
        min_ttl: Span => Option<Duration>,
        /// The lifetime of responses to anonymous requests, where the origin gives none and does not say `no-cache`.
        default_ttl: Span => Option<Duration>,
        /// How long after expiry a page is served at once while it is refreshed.
        grace: Span => Duration = Span::seconds(0),
        /// How long after expiry a page is served when the origin fails.
        outage_grace: Span => Duration = Span::seconds(24 * 3600),
        /// Cookies that leave a request anonymous, and do not reach the origin then. A bare `*` does not cover the
        /// cookies that the origin has set.
        ignore_cookies: List<Glob> => Names = List::<Glob>::default(),
        /// Cookies that leave a request anonymous and do reach the origin. Each value has its own copy.
        key_cookies: List<Glob> => Names = List::<Glob>::default(),
        /// Like `key_cookies`, and an anonymous response that sets one is stored with it. Everybody gets that value, so
        /// never list a session's cookie.
        shared_cookies: List<Glob> => Names = List::<Glob>::default(),
        /// Whether a cookie that the origin has set makes a request personal. The default is `true`, except where
        /// `ignore_cookies` is just `["*"]` and `drop_set_cookie` is on.
        learn_cookies: bool,
        /// Headers that are not credentials, although their names suggest it.
        harmless_headers: List<Glob> => Names = List::<Glob>::default(),
        /// Whether a page is fetched again without the visitor's address, and compared, before it is stored.
        ask_as_stranger: AskAsStranger => AskAsStranger = AskAsStranger::Never,
        /// Headers of which each value has its own copy, as if the origin named them in `Vary`. They are named exactly.
        key_headers: List<FieldName> => Vec<String> = List::<FieldName>::default(),
        /// Whether an `Accept` of one type alone, such as JSON, has its own copy. All other requests then share one
        /// copy, and the origin is sent a browser's `Accept`.
        key_accept: bool => bool = false,
        /// Languages that each have their own copy. The origin is sent only the one that suits `Accept-Language` best,
        /// or else the first. With `*`, a visitor's first three languages count.
        key_languages: List<LanguageTag> => Vec<String> = List::<LanguageTag>::default(),
        /// Query parameters that are neither in the cache key nor sent to the origin.
        ignore_query: List<Glob> => Names = List::<Glob>::default(),
        /// Whether a query's parameters are sorted by name, so that all their orders share one copy.
        sort_query: bool => bool = false,
        /// Headers that are left out of anonymous visitors' fetches, so that `Vary` on them makes no variants.
        ignore_vary: List<IgnorableField> => Vec<String> = List::<IgnorableField>::default(),
        /// Whether to store an anonymous response that sets a cookie, without the cookie.
        drop_set_cookie: bool => bool = false,
        /// Whether to store an anonymous response although it says `private`.
        ignore_private: bool => bool = false,
        /// Whether to store an anonymous response although it says `no-store`.
        ignore_no_store: bool => bool = false,
        /// Whether to serve stale copies to anonymous visitors although the origin forbids it.
        ignore_must_revalidate: bool => bool = false,
        /// Which clients can get past a fresh copy with `Cache-Control` in their request.
        obey_requests: ObeyRequests => ObeyRequests = ObeyRequests::Purgers,
        /// Whether to tell the LiteSpeed Cache plug-in that it has a cache to work with.
        litespeed: bool => bool = false,
        /// Whether HTML is put together from ESI fragments. By default the origin decides.
        esi: bool => Option<bool>,
        /// Whether logged-in visitors with the same rights share pages, where the application supports that.
        logged_in: LoggedIn => LoggedIn = LoggedIn::Off,
        /// Whether a logged-in visitor's request is first made as a stranger's, and answered with that response if it is
        /// a file for everybody.
        anonymous_first: bool => bool = false,
        /// Whether logged-in visitors get the page that anonymous visitors get, with their own fragments.
        shell: bool => bool = false,
        /// Whether logged-in visitors get the anonymous copy of this URL when a page includes it as a fragment.
        shared_fragment: bool => bool = false,
        /// Cookies that identify a visitor, each of whom has a copy of their own.
        per_visitor: List<Glob> => Names = List::<Glob>::default(),
        /// Whether the pages that were popular are fetched again after a purge, while the pool has time to spare.
        refill: bool => bool = false,
        /// Whether a few stored pages are rendered again while the pool is idle, to find those that have changed
        /// without a purge. It is on by default where the pool's own workers report their changes.
        audit: bool => Option<bool>,
    }
}

/// The name of a request header that `ignore_vary` may withhold from the origin.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "FieldName")]
struct IgnorableField(String);

impl TryFrom<FieldName> for IgnorableField {
    type Error = String;

    fn try_from(FieldName(name): FieldName) -> Result<Self, String> {
        let help = match &*name.to_ascii_lowercase() {
            "cookie" => "name the cookies that do not matter in `ignore_cookies`",
            "authorization" => "a request that has it is never anonymous",
            "accept-encoding" => "`compress` takes care of it",
            own if ["host", "via", "forwarded", "x-real-ip"].contains(&own)
                || own.starts_with("x-forwarded-") =>
            {
                "the origin always gets it"
            }
            _ => return Ok(Self(name)),
        };
        Err(format!("`Vary: {name}` cannot be ignored\n{help}"))
    }
}

/// The clients whose `Cache-Control` can send a request past a fresh copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ObeyRequests {
    /// No client.
    Nobody,
    /// Clients that may purge, with `no-cache` only.
    #[default]
    Purgers,
    /// Every client, with all the directives of RFC 9111 §5.2.1.
    Everyone,
}

/// Which anonymous pages are fetched a second time before they are stored, without the visitor's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AskAsStranger {
    /// No page.
    #[default]
    Never,
    /// The first few pages, and then one from time to time. Every page, once such a fetch has been refused.
    Sometimes,
    /// Every page.
    Always,
}

/// What the cache does for visitors who are logged in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoggedIn {
    /// The application renders each of their pages.
    #[default]
    Off,
    /// One render serves a whole class of visitors, with each one's name and tokens filled in.
    Shared,
}

displayed_as_first_field!(IgnorableField);

impl CacheTable {
    /// Whether the table sets no key.
    pub fn is_empty(&self) -> bool {
        self.to_toml().is_empty()
    }

    /// Whether `esi` is set to `true`.
    pub(crate) fn has_esi(&self) -> bool {
        self.esi == Some(true)
    }

    /// Whether `audit` is set to `true`.
    pub(crate) fn has_audit(&self) -> bool {
        self.audit == Some(true)
    }

    /// The value of `audit`, for a profile to give it a default.
    pub(crate) fn audit_mut(&mut self) -> &mut Option<bool> {
        &mut self.audit
    }

    /// This table without the keys that only say when, or for whom else, Forecourt asks for a page.
    pub(crate) fn without_harmless_keys(&self) -> Self {
        Self { refill: None, audit: None, logged_in: None, anonymous_first: None, ..self.clone() }
    }

    /// The policy that this table gives, once it has been merged.
    pub(crate) fn to_policy(
        &self,
        compress: bool,
        request_headers: &HeaderEdits,
        stamp: Stamp,
    ) -> CachePolicy {
        let mut policy = self.key_by_key(compress, stamp);
        policy.min_ttl.take_if(|ttl| ttl.is_zero());
        policy.default_ttl.take_if(|ttl| ttl.is_zero());
        policy.key_cookies.0.extend_from_slice(&policy.shared_cookies.0);
        // These two settings together say that cookies mean nothing here, in either direction.
        let is_without_cookies = policy.ignore_cookies.iter().eq(["*"]) && policy.drop_set_cookie;
        policy.learn_cookies = self.learn_cookies.unwrap_or(!is_without_cookies);
        // A header that never reaches the origin as the client sent it is harmless too. The policy has lower-case names.
        let withheld = policy.ignore_vary.iter().map(String::as_str).chain(request_headers.replaced());
        let harmless = policy.harmless_headers.iter().chain(withheld);
        policy.harmless_headers =
            Names(harmless.filter_map(|name| name.to_ascii_lowercase().parse().ok()).collect());
        policy
    }

    /// This table without the names beside a `*` in `ignore_cookies`, which the profiles of version 0.1 did not have.
    pub(crate) fn without_listed_cookies(&self) -> Self {
        let wildcard =
            self.ignore_cookies.iter().flat_map(|list| list.iter()).find(|glob| glob.is_wildcard());
        let alone = wildcard.map(|wildcard| List::joined(std::slice::from_ref(wildcard), &[]));
        Self { ignore_cookies: alone.or_else(|| self.ignore_cookies.clone()), ..self.clone() }
    }

    pub(crate) fn to_toml(&self) -> String {
        toml::to_string(self).expect("a cache table holds only text, lists and booleans")
    }
}

impl CachePolicy {
    /// Whether the operator has overruled the origin about what may be stored, or for how long.
    #[inline]
    pub fn overrules_origin(&self) -> bool {
        self.ttl.is_some()
            || self.min_ttl.is_some()
            || self.drop_set_cookie
            || self.ignore_private
            || self.ignore_no_store
            || self.ignore_must_revalidate
    }

    /// The policy that a `cache` table with these lines gives.
    pub fn from_toml(lines: &str) -> Result<Self, toml::de::Error> {
        let table: CacheTable = toml::from_str(lines)?;
        Ok(table.to_policy(true, &HeaderEdits::default(), Stamp::of_table(&table)))
    }
}
