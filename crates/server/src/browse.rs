//! Lists and searches the cached URLs for the operator. It never shows a body, a cookie or a secret query
//! parameter.

use std::io;
use std::sync::Arc;

use forecourt_cache::{Cursor, Entry, Tier};
use forecourt_config::Site;
use forecourt_wire::{name, syntax, url};
use serde::Serialize;

use crate::insight::secrets;
use crate::shared::Shared;

const MAX_URL: usize = 2048;
const MAX_TAGS: usize = 32;
const MAX_WORD: usize = 256;

/// Which cached URLs to list.
pub struct CacheSearch {
    pub tier: Tier,
    /// Any of the site's hosts, in lower case.
    pub site: Option<String>,
    /// Text that the URL must contain, in lower case.
    pub text: String,
    pub tag: Option<String>,
    /// The `next` of the previous page.
    pub after: Option<(u64, u64)>,
    pub limit: usize,
}

/// One page of the URLs that match a search.
pub struct CacheListing {
    pub urls: Vec<CachedUrl>,
    pub next: Option<(u64, u64)>,
    pub is_partial: bool,
}

/// One cached URL, described by its newest variant.
#[derive(Serialize)]
pub struct CachedUrl {
    url: String,
    /// False if a part of `url` is hidden or cut off.
    exact: bool,
    status: u16,
    media_type: Option<String>,
    /// The length of the body, as the origin sent it.
    bytes: Option<u64>,
    age: u64,
    ttl: i64,
    state: Freshness,
    variants: usize,
    vary: String,
    personal: bool,
    tags: Vec<String>,
    tag_count: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Freshness {
    Fresh,
    Grace,
    Expired,
}

impl Shared {
    /// Returns one page of the cached URLs that match. This call blocks.
    pub fn browse(&self, search: &CacheSearch) -> io::Result<CacheListing> {
        let after = search.after.map_or(Cursor::START, |(first, second)| Cursor(first, second));
        let wanted = search.site.as_ref().map(|host| self.plan.sites.find(host.as_bytes()));
        let page = self.cache.browse(search.tier, (after, search.limit), |variants| {
            let site = self.plan.sites.find(url::host_of(variants[0].key().authority().as_bytes()));
            let id = |site: Option<&Site>| site.map(|site| site.id);
            let has_tag =
                |tag: &String| variants.iter().any(|entry| entry.tags().any(|own| own == tag.as_bytes()));
            if wanted.is_some_and(|wanted| id(wanted) != id(site)) || !search.tag.as_ref().is_none_or(has_tag)
            {
                return None;
            }
            let (url, exact) = shown_url(&variants[0], site);
            has_text(&url, &search.text).then(|| self.describe(variants, url, exact))
        })?;
        let next = page.next.map(|Cursor(first, second)| (first, second));
        Ok(CacheListing { urls: page.urls, next, is_partial: page.is_partial })
    }

    fn describe(&self, variants: &[Arc<Entry>], url: String, exact: bool) -> CachedUrl {
        let (entry, now) = (&variants[0], self.clock.now());
        let lifetime = entry.lifetime();
        CachedUrl {
            exact: exact && url.len() <= MAX_URL,
            url: cut(url.as_bytes(), MAX_URL),
            status: entry.status().0,
            media_type: entry.field(name::CONTENT_TYPE).map(|text| cut(text, MAX_WORD)),
            bytes: entry.content().length(),
            age: lifetime.age(now),
            ttl: lifetime.ttl(now),
            state: match () {
                () if lifetime.is_fresh(now) => Freshness::Fresh,
                () if lifetime.is_in_grace(now) => Freshness::Grace,
                () => Freshness::Expired,
            },
            variants: variants.len(),
            vary: cut(entry.vary().0, MAX_WORD),
            personal: entry.is_personal(),
            tags: entry.tags().take(MAX_TAGS).map(|tag| cut(tag, MAX_WORD)).collect(),
            tag_count: entry.tags().count(),
        }
    }
}

/// The entry's URL without its secrets, and whether nothing had to be hidden.
fn shown_url(entry: &Entry, site: Option<&Site>) -> (String, bool) {
    let key = entry.key();
    let target = secrets::address(key.target().as_bytes(), site.map(|site| &site.secret_query));
    let url = format!("{}://{}{}", key.scheme().as_str(), key.authority(), syntax::printable(&target));
    let is_exact = url.ends_with(key.target());
    (url, is_exact)
}

/// Whether the URL contains the text, as sent or decoded. People type `café` for what browsers send as
/// `caf%C3%A9`.
fn has_text(url: &str, text: &str) -> bool {
    text.is_empty()
        || url.to_lowercase().contains(text)
        || String::from_utf8_lossy(&url::percent_decode(url.as_bytes())).to_lowercase().contains(text)
}

fn cut(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into_owned()
}
