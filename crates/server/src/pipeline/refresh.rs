//! Fetching a stale page again in the background, while its visitor gets the stale copy.

use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_cache::{Entry, Lookup, LookupMode};
use forecourt_wire::{Method, Request, name};

use super::fetch::{self, Fetched};
use super::{REQUEST_COST, Task};

/// Starts to refresh the stale entry that this request has found. Without spare memory, it does nothing.
pub fn start(task: &Task, query: &Query, entry: &Entry) {
    // An anonymous page is refreshed anonymously, whoever happened to ask for it.
    let mut headers =
        if entry.was_fetched_anonymously() { query.anonymous_headers() } else { query.headers.clone() };
    headers.remove(name::CACHE_CONTROL);
    let (target, version) = (task.request.target.clone(), task.request.version);
    let request = Request { method: Method::Get, target, version, headers };
    // The route is kept, because without its cookies the request might meet the conditions of other routes.
    let (pipeline, client, route) = (task.pipeline.clone(), *task.client, task.route.clone().into_owned());
    if let Some(charge) = task.shared().budget.try_charge(REQUEST_COST + request.footprint()) {
        tokio::task::spawn_local(async move {
            drop((run(&Task::background(&pipeline, &request, &client, &route)).await, charge));
        });
    }
}

/// Fetches the task's page unless it is fresh or being fetched already. It gives the new entry, if it stored one.
pub async fn run(task: &Task<'_>) -> Option<Arc<Entry>> {
    let query = task.query().ok()?;
    let Lookup::Fetch { permit, miss } = task.shared().cache.lookup(&query, LookupMode::Refresh).await else {
        return None;
    };
    let Fetched::Stored { entry, .. } = fetch::fetch(task, &query, permit, &miss).await else { return None };
    Some(entry)
}
