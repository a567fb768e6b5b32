//! Work for which no visitor waits: refreshing soft-purged pages, `cron`, warming, and running jobs.
//!
//! These are users of the pipeline. Each makes a request of its own, and has the pipeline route and answer it.

pub mod cron;
pub mod job_queue;
mod job_run;
pub mod warm;

use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_cache::Content;
use forecourt_cache::policy::OWN_AGENT;
use forecourt_runtime::event_loop;
use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Method, Request, name};

use crate::client::ClientInfo;
use crate::pipeline::{Pipeline, Task, refresh, resolve};
use crate::response::Response;

/// The least time between two refreshes after a soft purge.
const MIN_PAUSE: Duration = Duration::from_millis(50);

/// Asks for a URL through the cache, as an anonymous visitor's browser would.
pub async fn get_page(pipeline: &Rc<Pipeline>, url: &Url) -> Response {
    let mut request = Request::new(Method::Get, &url.authority, &url.target);
    add_browser_headers(&mut request.headers);
    let mut pending = pipeline.resolve_only(&request, ClientInfo::internal(url.scheme));
    pipeline.respond(&mut request, &mut pending, None, &drop, None).await
}

/// Fetches the popular pages anew after a soft purge. It asks for one at a time, and then rests for as long as that
/// took, so it never takes more than half of one worker.
pub async fn keep_refreshing(mut pipeline: Rc<Pipeline>) {
    loop {
        pipeline.catch_up();
        let start = Instant::now();
        let Some(entry) = pipeline.shared.cache.next_to_refresh() else {
            tokio::time::sleep(event_loop::TICK).await;
            continue;
        };
        let (scheme, mut request) = entry.request();
        add_browser_headers(&mut request.headers);
        let client = ClientInfo::internal(scheme);
        if let Some(route) = resolve::origin_route(&pipeline, &request, &client)
            && let Some(entry) = refresh::run(&Task::background(&pipeline, &request, &client, &route)).await
            && let Content::Filling(fill) = entry.content()
        {
            fill.completion().await;
        }
        tokio::time::sleep(start.elapsed().max(MIN_PAUSE)).await;
    }
}

/// Adds the headers that a browser would send. Applications choose between a page and JSON by `Accept`, often without
/// saying so in `Vary`.
pub fn add_browser_headers(headers: &mut Headers) {
    for (name, value) in [
        (name::ACCEPT, "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
        (name::USER_AGENT, OWN_AGENT),
    ] {
        if !headers.has(name) {
            headers.append(name, value);
        }
    }
}
