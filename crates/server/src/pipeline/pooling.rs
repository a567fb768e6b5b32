//! A request's dealings with its pool besides the exchange itself: its priority in the queue, buffering for slow clients,
//! and the sticky cookie.

use std::task::Context;

use forecourt_cache::FetchPermit;
use forecourt_runtime::{Body, Charge};
use forecourt_upstream::{Error, OriginResponse, Priority, Requester};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Method, Request, ResponseHead, Status, name, syntax};

use super::Task;
use super::standing::Standing;

/// Whom the request counts for in the pool's queue, or `None` if its client has left and no other request waits for the
/// fetch. A fetch has the class of the best request that waits for it.
pub fn urgency(
    task: &Task,
    standing: &Standing,
    permit: Option<&FetchPermit>,
    cx: &mut Context,
) -> Option<Requester> {
    let awaited = permit.filter(|permit| permit.has_waiters());
    if awaited.is_none() && task.has_left.is_some_and(|has_left| has_left(cx)) {
        return None;
    }
    let own = standing.while_waiting(task);
    let lent = awaited.and_then(|permit| Priority::ALL.get(usize::from(permit.waiter_rank())));
    Some(lent.filter(|lent| **lent < own.priority).map_or(own, |lent| Requester::from(*lent)))
}

/// Whether the request's pool buffers uploads and responses.
pub fn spools(task: &Task) -> bool {
    task.pool().is_some_and(|pool| pool.plan().spool)
}

/// Holds an upload to `min_upload_rate`.
pub fn with_min_rate(task: &Task, body: Body) -> Body {
    let plan = &task.shared().plan;
    if plan.min_upload_rate == 0 || body.is_buffered() {
        return body;
    }
    body.with_min_rate(plan.min_upload_rate, plan.timeouts.body)
}

/// Prepares an upload that is still arriving, and buffers it if the pool spools. An upload to a script is always
/// buffered, because the script must be told its length.
pub async fn prepare_upload(
    task: &Task<'_>,
    request: &mut Request,
    body: Body,
) -> Result<(Body, Option<Charge>), Error> {
    let body = with_min_rate(task, body);
    if !spools(task) && task.route.script().is_none() {
        return Ok((body, None));
    }
    if request.headers.has(name::EXPECT) {
        request.headers.remove(name::EXPECT);
        (task.on_interim)(ResponseHead::new(Status::CONTINUE));
    }
    let (body, space) = task.shared().spooler.spool(body).await.map_err(Error::Upload)?;
    Ok((body, Some(space)))
}

/// Buffers a response for its client, if the pool spools and the response is not an event stream.
#[inline]
pub fn read_ahead(task: &Task, head: &ResponseHead, body: Body) -> Body {
    if body.is_buffered() || !spools(task) || head.is_event_stream() || task.request.method == Method::Head {
        return body;
    }
    task.shared().spooler.read_ahead(body)
}

/// Adds the pool's sticky cookie to a response that we do not store. A public response gets none, because all visitors
/// of a downstream cache would then share a server.
#[inline]
pub fn set_sticky_cookie(task: &Task, answer: &mut OriginResponse) {
    let Some(pool) = task.pool().filter(|pool| pool.plan().sticky.is_some()) else { return };
    let is_public = answer.head.headers.list(name::CACHE_CONTROL).any(|directive| {
        ["public", "s-maxage"].iter().any(|word| syntax::starts_with_ignore_case(directive, word))
    });
    let is_secure = task.client.scheme == Scheme::Https;
    if !is_public && let Some(cookie) = pool.new_cookie(&task.request.headers, answer, is_secure) {
        answer.head.headers.append(name::SET_COOKIE, cookie);
    }
}
