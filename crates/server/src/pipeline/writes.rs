//! Watching requests that bypass the cache for signs that the application has changed something.

use std::cell::RefCell;
use std::rc::Rc;

use forecourt_cache::{Reason, ServedFrom};
use forecourt_config::ObservedExchange;
use forecourt_runtime::{Body, Piece, event_loop};

use super::resolve::Responder;
use super::{Task, pass, purging};
use crate::purge;
use crate::response::Response;

/// How much of a request's body is searched for those signs.
const MAX_WATCHED: usize = 64 << 10;

type BodyStart = Rc<RefCell<Vec<u8>>>;

/// Passes a request to the origin, then purges what the site's write rules say that it has changed.
pub async fn pass_observed(task: &Task<'_>, body: Option<Body>, reason: Reason) -> Response {
    let (site, start) = (task.site, BodyStart::default());
    let needs_body = site.writes.iter().any(|write| write.needs_body_of(task.request));
    let _charge = needs_body.then(|| event_loop::charge(MAX_WATCHED));
    let body = body.map(|body| if needs_body { watched(body, start.clone()) } else { body });
    let response = pass::pass(task, body, reason).await;
    let is_answered =
        matches!(response.cache_status.source, ServedFrom::Forwarded(forward) if forward.status.is_some());
    if !is_answered || matches!(task.route.responder, Responder::Mount(..)) {
        return response;
    }
    let seen = ObservedExchange { request: task.request, body: &start.take(), response: &response.head };
    let outdated: Vec<_> = site.writes.iter().flat_map(|write| write.outdated_by(&seen)).collect();
    if !outdated.is_empty() {
        let cause = purging::cause_of(task.request, &response.head.headers);
        purging::apply_or_warn(task, purge::after_write(outdated, site, task.url().host()), cause).await;
    }
    response
}

/// Returns the same body, and copies its first bytes to `start` as they pass.
fn watched(body: Body, start: BodyStart) -> Body {
    let copy = move |bytes: &[u8]| {
        let room = MAX_WATCHED - start.borrow().len();
        start.borrow_mut().extend_from_slice(&bytes[..bytes.len().min(room)]);
    };
    if let Some(bytes) = body.as_bytes() {
        copy(&bytes);
        return body;
    }
    let length = body.length();
    let pieces = futures_util::stream::try_unfold((body, copy), async |(mut body, copy)| {
        let bytes = body.bytes().await?.inspect(|bytes| copy(bytes));
        Ok(bytes.map(|bytes| (Piece::Bytes(bytes), (body, copy))))
    });
    Body::new(length, pieces)
}
