//! Giving a new worker its first requests, so that no visitor pays for its empty caches.

use std::rc::Rc;

use forecourt_cache::Reason;
use forecourt_config::{PoolId, PoolPlan, PoolServer, ServerAddress, Site};
use forecourt_upstream::Pool;
use forecourt_wire::url::{Scheme, Url};
use forecourt_wire::{Method, Request};

use super::add_browser_headers;
use crate::client::ClientInfo;
use crate::pipeline::resolve::{self, Route};
use crate::pipeline::{Pipeline, Task, pass};

/// How many popular pages, or else home pages, are requested if the pool has no `warm` list.
const MAX_PAGES: usize = 6;
const MAX_HOME_PAGES: usize = 3;
/// How many of the cache's entries are searched for the pool's popular pages.
const MAX_LOOKED_AT: usize = 2000;

/// Sends a new worker its first requests, and discards the responses. It fails only if a page in the pool's `warm` list
/// fails.
pub async fn warm_worker(pipeline: &Rc<Pipeline>, pool: &str, address: ServerAddress) -> Result<(), String> {
    let Some(id) = pipeline.shared.plan.pools.iter().position(|own| own.name == pool).map(PoolId) else {
        return Ok(());
    };
    let plan = &pipeline.shared.plan.pools[id.0];
    let servers = vec![PoolServer { address, weight: 1 }];
    let alone =
        PoolPlan { servers, backups: Vec::new(), group: None, nodes: None, sticky: None, ..plan.clone() };
    let (clock, log) = (pipeline.shared.clock.clone(), pipeline.shared.log.clone());
    let pinned = &pipeline.pinned_to(Pool::new(alone, None, clock, log));
    let Some(listed) = &plan.warm else {
        for (scheme, request) in likely_pages(pipeline, id) {
            // A failure is logged. It is no reason to reject the worker, since the operator did not choose this page.
            let _ = warm_with(pinned, id, scheme, request).await;
        }
        return Ok(());
    };
    for page in listed {
        let home = home_pages(pipeline, id, page).next();
        let (scheme, request) = Url::parse(page).ok().map(page_at).or(home).ok_or_else(|| not_ours(page))?;
        warm_with(pinned, id, scheme, request).await.map_err(|cause| format!("{page} {cause}"))?;
    }
    Ok(())
}

/// Chooses pages to warm with. Pages that were cached for everyone are safe to request again.
fn likely_pages(pipeline: &Pipeline, pool: PoolId) -> Vec<(Scheme, Request)> {
    let popular =
        pipeline.shared.cache.popular_pages(MAX_LOOKED_AT).into_iter().map(|entry| entry.variant().request());
    let pages: Vec<_> = popular
        .filter(|(scheme, request)| route_to(pipeline, pool, *scheme, request).is_some())
        .take(MAX_PAGES)
        .collect();
    if pages.is_empty() { home_pages(pipeline, pool, "/").take(MAX_HOME_PAGES).collect() } else { pages }
}

/// The requests for `path` on each site where it leads to the pool.
fn home_pages(pipeline: &Pipeline, pool: PoolId, path: &str) -> impl Iterator<Item = (Scheme, Request)> {
    let scheme = if pipeline.shared.plan.listen_tls.is_empty() { Scheme::Http } else { Scheme::Https };
    let page = move |site: &Site| {
        let host = site.hosts.iter().min_by_key(|host| host.as_str().starts_with('*'))?.as_str();
        let authority = if host == "*" { "localhost".into() } else { host.replace('*', "www") };
        Some(page_at(Url { scheme, authority, target: path.into() }))
    };
    let pages = pipeline.shared.plan.sites.iter().filter_map(page);
    pages.filter(move |(scheme, request)| route_to(pipeline, pool, *scheme, request).is_some())
}

fn route_to<'a>(
    pipeline: &'a Pipeline,
    pool: PoolId,
    scheme: Scheme,
    request: &Request,
) -> Option<Route<'a>> {
    resolve::origin_route(pipeline, request, &ClientInfo::internal(scheme))
        .filter(|route| route.rules.pool == Some(pool))
}

async fn warm_with(
    pipeline: &Rc<Pipeline>,
    pool: PoolId,
    scheme: Scheme,
    mut request: Request,
) -> Result<(), String> {
    add_browser_headers(&mut request.headers);
    let route = route_to(pipeline, pool, scheme, &request).ok_or_else(|| not_ours("it"))?;
    let client = ClientInfo::internal(scheme);
    let mut response =
        pass::pass(&Task::background(pipeline, &request, &client, &route), None, Reason::Bypass).await;
    if response.head.status.0 >= 500 {
        return Err(format!("answered {} {}", response.head.status, response.head.status.phrase()));
    }
    while !response.head.is_event_stream()
        && response.body.piece().await.map_err(|fault| format!("broke off: {fault}"))?.is_some()
    {}
    Ok(())
}

fn page_at(url: Url) -> (Scheme, Request) {
    (url.scheme, Request::new(Method::Get, &url.authority, &url.target))
}

fn not_ours(page: &str) -> String {
    format!("{page} is not served by this pool")
}
