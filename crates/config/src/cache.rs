//! The `cache` table of a site or a route, and the policy that several of them merge into.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::header_edits::{FieldName, HeaderEdits};
use crate::profile::Setting;
use crate::value::{Glob, LanguageTag, List, Names, Span};
use crate::{LearnedCookies, Stamp};

/// Defines the table from the keys of which one value wins, and the reasons to bypass the cache, which add up.
macro_rules! cache_table {
    (first { $($key:ident: $type:ty,)* } all { $($list:ident: $member:ty,)* }) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(deny_unknown_fields, default, expecting = "a table such as { grace = \"20s\" }")]
        pub struct CacheTable {
            bypass: Option<bool>,
            $($list: Option<List<$member>>,)*
            $($key: Option<$type>,)*
        }

        impl Setting for CacheTable {
            fn fill_from(&mut self, lesser: &Self) {
                self.bypass.fill_from(&lesser.bypass);
                $(self.$key.fill_from(&lesser.$key);)*
                $(if let Some(more) = &lesser.$list {
                    self.$list = Some(List::joined(self.$list.as_deref().unwrap_or_default(), more));
                })*
            }

            fn yield_to(&mut self, greater: &Self) {
                $(self.$key.yield_to(&greater.$key);)*
            }
        }
    };
}

cache_table! {
    first {
        bypass_personal: bool,
        ttl: Span,
        min_ttl: Span,
        default_ttl: Span,
        grace: Span,
        outage_grace: Span,
        ignore_cookies: List<Glob>,
        key_cookies: List<Glob>,
        shared_cookies: List<Glob>,
        learn_cookies: bool,
        harmless_headers: List<Glob>,
        ask_as_stranger: AskAsStranger,
        key_headers: List<FieldName>,
        key_accept: bool,
        key_languages: List<LanguageTag>,
        ignore_query: List<Glob>,
        ignore_vary: List<IgnorableField>,
        drop_set_cookie: bool,
        ignore_private: bool,
        ignore_no_store: bool,
        ignore_must_revalidate: bool,
        obey_requests: ObeyRequests,
        litespeed: bool,
        esi: bool,
        shell: bool,
        shared_fragment: bool,
        per_visitor: List<Glob>,
    }
    all {
        bypass_cookies: Glob,
        bypass_query: Glob,
        bypass_headers: FieldName,
    }
}

/// A header that the origin can do without.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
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

/// Whose `Cache-Control` in a request can send it past a fresh copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ObeyRequests {
    Nobody,
    #[default]
    Purgers,
    Everyone,
}

/// Which anonymous pages are fetched a second time before they are stored, without the visitor's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AskAsStranger {
    #[default]
    Never,
    /// The first few, and then one from time to time. All of them once a stranger has been turned away.
    Sometimes,
    Always,
}

/// What the cache does for one request. docs/configuration.md describes each setting.
#[derive(Clone, Debug)]
pub struct CachePolicy {
    pub bypass: bool,
    pub bypass_personal: bool,
    pub ttl: Option<Duration>,
    pub min_ttl: Option<Duration>,
    pub default_ttl: Option<Duration>,
    pub grace: Duration,
    pub outage_grace: Duration,
    pub ignore_cookies: Names,
    /// With the `shared_cookies`.
    pub key_cookies: Names,
    /// Cookies that are stored with a response that sets them.
    pub shared_cookies: Names,
    /// Whether the `learned_cookies` count.
    pub learn_cookies: bool,
    pub learned_cookies: LearnedCookies,
    /// In lower case: headers that are no credentials, whatever they are called. Those that never reach the origin as
    /// the client sent them are among these.
    pub harmless_headers: Names,
    pub ask_as_stranger: AskAsStranger,
    /// Every response is taken to name these in its `Vary`.
    pub key_headers: Vec<String>,
    pub key_accept: bool,
    /// In lower case.
    pub key_languages: Vec<String>,
    pub bypass_headers: Vec<String>,
    pub bypass_cookies: Names,
    /// The sticky cookies that we set ourselves, which say nothing about a visitor.
    pub own_cookies: Names,
    pub ignore_query: Names,
    /// Headers that anonymous visitors' fetches go without, so that `Vary` on them makes no variants.
    pub ignore_vary: Vec<String>,
    pub bypass_query: Names,
    pub drop_set_cookie: bool,
    pub ignore_private: bool,
    pub ignore_no_store: bool,
    pub ignore_must_revalidate: bool,
    pub obey_requests: ObeyRequests,
    pub litespeed: bool,
    /// `None` leaves it to the origin.
    pub esi: Option<bool>,
    pub shell: bool,
    pub shared_fragment: bool,
    /// The cookies by which each visitor has a copy of their own.
    pub per_visitor: Names,
    /// Whether we compress, in which case the origin is asked not to.
    pub compress: bool,
    pub stamp: Stamp,
    /// Stands for the routes with conditions that the request has met. Each such choice has copies of its own.
    pub branch: Option<u64>,
}

const OUTAGE_GRACE: Span = Span::seconds(24 * 3600);

impl CacheTable {
    pub fn is_empty(&self) -> bool {
        self.to_toml().is_empty()
    }

    pub(crate) fn has_esi(&self) -> bool {
        self.esi == Some(true)
    }

    /// Key by key, with this table first. Reasons to bypass add up.
    pub fn or(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.fill_from(other);
        merged
    }

    pub fn defaults() -> Self {
        let none = || Some(List::default());
        Self {
            bypass: Some(false),
            bypass_personal: Some(false),
            ttl: None,
            min_ttl: None,
            default_ttl: None,
            grace: Some(Span::seconds(0)),
            outage_grace: Some(OUTAGE_GRACE),
            ignore_cookies: none(),
            key_cookies: none(),
            shared_cookies: none(),
            learn_cookies: None,
            harmless_headers: none(),
            ask_as_stranger: Some(AskAsStranger::default()),
            key_headers: Some(List::default()),
            key_accept: Some(false),
            key_languages: Some(List::default()),
            bypass_headers: Some(List::default()),
            bypass_cookies: none(),
            ignore_query: none(),
            ignore_vary: Some(List::default()),
            bypass_query: none(),
            drop_set_cookie: Some(false),
            ignore_private: Some(false),
            ignore_no_store: Some(false),
            ignore_must_revalidate: Some(false),
            obey_requests: Some(ObeyRequests::default()),
            litespeed: Some(false),
            esi: None,
            shell: Some(false),
            shared_fragment: Some(false),
            per_visitor: none(),
        }
    }

    pub(crate) fn to_policy(
        &self,
        compress: bool,
        request_headers: &HeaderEdits,
        stamp: Stamp,
    ) -> CachePolicy {
        let names = |list: &Option<List<Glob>>| Names(list.as_deref().unwrap_or_default().to_vec());
        let fields = |list: &Option<List<FieldName>>| -> Vec<String> {
            list.iter().flat_map(|list| list.iter()).map(|name| name.0.clone()).collect()
        };
        // These two settings together say that cookies mean nothing here, in either direction.
        let is_without_cookies =
            names(&self.ignore_cookies).iter().eq(["*"]) && self.drop_set_cookie == Some(true);
        let (harmless, withheld) =
            (names(&self.harmless_headers), self.ignore_vary.as_deref().unwrap_or_default());
        let harmless =
            harmless.iter().chain(withheld.iter().map(|name| &*name.0)).chain(request_headers.replaced());
        CachePolicy {
            bypass: self.bypass.unwrap_or_default(),
            bypass_personal: self.bypass_personal.unwrap_or_default(),
            ttl: self.ttl.map(|span| span.0),
            min_ttl: self.min_ttl.map(|span| span.0).filter(|ttl| !ttl.is_zero()),
            default_ttl: self.default_ttl.map(|span| span.0).filter(|ttl| !ttl.is_zero()),
            grace: self.grace.map_or(Duration::ZERO, |span| span.0),
            outage_grace: self.outage_grace.unwrap_or(OUTAGE_GRACE).0,
            ignore_cookies: names(&self.ignore_cookies),
            key_cookies: Names([names(&self.key_cookies).0, names(&self.shared_cookies).0].concat()),
            shared_cookies: names(&self.shared_cookies),
            learn_cookies: self.learn_cookies.unwrap_or(!is_without_cookies),
            learned_cookies: LearnedCookies::default(),
            harmless_headers: Names(
                harmless.filter_map(|name| name.to_ascii_lowercase().parse().ok()).collect(),
            ),
            ask_as_stranger: self.ask_as_stranger.unwrap_or_default(),
            key_headers: fields(&self.key_headers),
            key_accept: self.key_accept.unwrap_or_default(),
            key_languages: self
                .key_languages
                .iter()
                .flat_map(|list| list.iter())
                .map(ToString::to_string)
                .collect(),
            bypass_headers: fields(&self.bypass_headers),
            bypass_cookies: names(&self.bypass_cookies),
            own_cookies: Names::default(),
            ignore_query: names(&self.ignore_query),
            ignore_vary: self
                .ignore_vary
                .iter()
                .flat_map(|list| list.iter())
                .map(|name| name.0.clone())
                .collect(),
            bypass_query: names(&self.bypass_query),
            drop_set_cookie: self.drop_set_cookie.unwrap_or_default(),
            ignore_private: self.ignore_private.unwrap_or_default(),
            ignore_no_store: self.ignore_no_store.unwrap_or_default(),
            ignore_must_revalidate: self.ignore_must_revalidate.unwrap_or_default(),
            obey_requests: self.obey_requests.unwrap_or_default(),
            litespeed: self.litespeed.unwrap_or_default(),
            esi: self.esi,
            shell: self.shell.unwrap_or_default(),
            shared_fragment: self.shared_fragment.unwrap_or_default(),
            per_visitor: names(&self.per_visitor),
            compress,
            stamp,
            branch: None,
        }
    }

    /// The same without the names beside a `*` in `ignore_cookies`, which the profiles of version 0.1 did not have.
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
    /// Whether the user has overruled the origin about what may be stored, or for how long.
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
