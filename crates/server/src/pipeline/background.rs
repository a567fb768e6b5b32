//! Refreshing stale pages, for no visitor in particular.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forecourt_cache::policy::{OWN_AGENT, Query};
use forecourt_cache::{Content, Entry, Lookup, LookupMode};
use forecourt_runtime::event_loop;
use forecourt_wire::{Headers, Method, Request, name};

use super::fetch::Fetched;
use super::{Pipeline, Route, Task, Visit};

/// What a request in progress holds besides its own head: its task, and the origin's head.
pub const REQUEST_COST: usize = 8 << 10;
/// The least time between two refreshes after a soft purge.
const MIN_PAUSE: Duration = Duration::from_millis(50);

impl Task<'_> {
    /// Refreshes a stale entry while its visitor goes on.
    pub(super) fn refresh_behind(&self, query: &Query, entry: &Entry) {
        // An anonymous page is refreshed as one, whoever happened to ask for it.
        let mut headers =
            if entry.was_fetched_anonymously() { query.anonymous_headers() } else { query.headers.clone() };
        headers.remove(name::CACHE_CONTROL);
        let request = Request {
            method: Method::Get,
            target: self.request.target.clone(),
            version: self.request.version,
            headers,
        };
        let (pipeline, visit) = (self.pipeline.clone(), self.visit);
        // Without its cookies the request might meet the conditions of other routes.
        let route = self.route.clone();
        if let Some(charge) = self.shared().budget.try_charge(REQUEST_COST + request.footprint()) {
            tokio::task::spawn_local(async move {
                drop((pipeline.refresh_by(&route, &request, visit).await, charge))
            });
        }
    }
}

impl Pipeline {
    /// After a soft purge, fetches the popular pages anew. It asks for one at a time, and then rests for as long as
    /// that took, so it never takes more than half of one worker.
    pub(crate) async fn keep_refreshing(mut self: Rc<Self>) {
        loop {
            self.catch_up();
            let start = Instant::now();
            let Some(entry) = self.shared.cache.next_to_refresh() else {
                tokio::time::sleep(event_loop::TICK).await;
                continue;
            };
            let (scheme, mut request) = entry.request();
            add_browser_headers(&mut request.headers);
            if let Some(entry) = self.refresh(&request, Visit::internal(scheme)).await
                && let Content::Filling(fill) = entry.content()
            {
                fill.completion().await;
            }
            tokio::time::sleep(start.elapsed().max(MIN_PAUSE)).await;
        }
    }

    /// Gives the new entry, if it fetched one.
    async fn refresh(self: &Rc<Self>, request: &Request, visit: Visit) -> Option<Arc<Entry>> {
        let route =
            self.route(self.site(request)?, request, &visit).ok().filter(|route| route.asks_origin())?;
        self.refresh_by(&route, request, visit).await
    }

    async fn refresh_by(
        self: &Rc<Self>,
        route: &Route,
        request: &Request,
        visit: Visit,
    ) -> Option<Arc<Entry>> {
        let task = Task::unattended(self, request, visit, route);
        let query = task.query().ok()?;
        let Lookup::Fetch { permit, miss } = self.shared.cache.lookup(&query, LookupMode::Refresh).await
        else {
            return None;
        };
        let Fetched::Stored { entry, .. } = task.fetch(&query, permit, &miss).await else {
            return None;
        };
        Some(entry)
    }
}

/// Applications choose between a page and JSON by `Accept`, often without saying so in `Vary`.
pub(super) fn add_browser_headers(headers: &mut Headers) {
    for (name, value) in [
        (name::ACCEPT, "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
        (name::USER_AGENT, OWN_AGENT),
    ] {
        if !headers.has(name) {
            headers.append(name, value);
        }
    }
}
