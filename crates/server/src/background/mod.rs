//! Work for which no visitor waits: refills after a purge, the audit, `cron`, warming, and running jobs.
//!
//! These are users of the pipeline. Each makes a request of its own, and has the pipeline route and answer it.

pub mod audit;
pub mod bans;
pub mod cron;
pub mod evidence;
pub mod job_queue;
mod job_run;
pub mod refill;
pub mod warm;

use std::rc::Rc;

use forecourt_cache::Variant;
use forecourt_cache::policy::OWN_AGENT;
use forecourt_wire::url::{Scheme, Url};
use forecourt_wire::{Headers, Method, Request, name};

use crate::client::ClientInfo;
use crate::pipeline::Pipeline;
use crate::response::Response;

/// Asks for a URL through the cache, as an anonymous visitor's browser would.
pub async fn get_page(pipeline: &Rc<Pipeline>, url: &Url) -> Response {
    let mut request = Request::new(Method::Get, &url.authority, &url.target);
    add_browser_headers(&mut request.headers);
    let mut pending = pipeline.resolve_only(&request, ClientInfo::internal(url.scheme));
    pipeline.respond(&mut request, &mut pending, None, &drop, None).await
}

/// A browser's request for this variant of a page. A header that the page varies on stays as it was, or stays absent.
fn request_for(variant: &Variant) -> (Scheme, Request) {
    let (scheme, mut request) = variant.request();
    let selecting = request.headers.clone();
    add_browser_headers(&mut request.headers);
    request.headers.retain(|name, _| selecting.has(name) || !variant.varies_on(name));
    (scheme, request)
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
