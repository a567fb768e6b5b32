//! `GET /cache`, which lists and searches the stored URLs, one page of results at a time.

use std::sync::Arc;

use forecourt_runtime::ThreadPool;
use forecourt_server::{CacheSearch, Shared, Tier};
use forecourt_wire::{Request, url};
use serde_json::json;
use tokio::sync::Mutex;

use crate::api::{ApiResult, json, query};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 200;

/// Allows one search at a time, so that searches take no more than one core away from visitors.
static SEARCH_LOCK: Mutex<()> = Mutex::const_new(());

/// Runs the search in the request's query string, off the event loop.
pub(crate) async fn answer(shared: &Arc<Shared>, request: &Request) -> ApiResult {
    let search = parse(query(request)).map_err(|error| (400, error))?;
    if let Some(host) = search.site.as_ref().filter(|host| shared.plan.sites.find(host.as_bytes()).is_none())
    {
        return Err((400, format!("no site has the host `{host}`")));
    }
    let (_turn, shared) = (SEARCH_LOCK.lock().await, shared.clone());
    let found = ThreadPool::Bulk.run(move || shared.browse(&search)).await;
    let found = found.map_err(|error| (503, format!("the cache cannot be read: {error}")))?;
    let next = found.next.map(|(first, second)| format!("{first:x}-{second:x}"));
    Ok(json(&json!({ "urls": found.urls, "next": next, "partial": found.is_partial })))
}

fn parse(query: &str) -> Result<CacheSearch, String> {
    let mut search = CacheSearch {
        tier: Tier::Memory,
        site: None,
        text: String::new(),
        tag: None,
        after: None,
        limit: DEFAULT_LIMIT,
    };
    for (name, value) in url::from_query(query) {
        match (name, value.trim()) {
            ("in" | "site" | "text" | "tag" | "after" | "limit", "") => {}
            ("in", "memory") => search.tier = Tier::Memory,
            ("in", "disk") => search.tier = Tier::Disk,
            ("in", other) => return Err(format!("`in` is `memory` or `disk`, not `{other}`")),
            ("site", host) => search.site = Some(host.to_ascii_lowercase()),
            ("text", text) => search.text = text.to_lowercase(),
            ("tag", tag) => search.tag = Some(tag.into()),
            ("after", text) => {
                search.after = Some(cursor(text).ok_or("`after` is not the `next` of an answer")?)
            }
            ("limit", text) => {
                let limit = text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                search.limit = limit.ok_or_else(|| format!("`limit` must be from 1 to {MAX_LIMIT}"))?;
            }
            _ => {
                return Err(format!(
                    "`{name}` is not one of `in`, `site`, `text`, `tag`, `after` and `limit`"
                ));
            }
        }
    }
    Ok(search)
}

fn cursor(text: &str) -> Option<(u64, u64)> {
    let (first, second) = text.split_once('-')?;
    Some((u64::from_str_radix(first, 16).ok()?, u64::from_str_radix(second, 16).ok()?))
}
