//! What a request has to do with its pool besides the exchange: its place in the queue, and keeping a slow client
//! away from the workers.

use std::task::Context;

use forecourt_cache::FetchPermit;
use forecourt_cache::policy;
use forecourt_runtime::{Body, Charge};
use forecourt_upstream::{Answer, Error, Priority};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Method, Request, ResponseHead, Status, name, syntax};

use super::Task;

/// A fetch is as urgent as those who wait for it.
pub fn demand(task: &Task, permit: Option<&FetchPermit>, cx: &mut Context) -> Option<Priority> {
    let is_awaited = permit.is_some_and(FetchPermit::has_waiters);
    match task.has_left {
        None if is_awaited => Some(Priority::Anonymous),
        None => Some(Priority::Background),
        Some(has_left) if !is_awaited && has_left(cx) => None,
        Some(_) if policy::is_personal(&task.request.headers, &task.rules.cache) => Some(Priority::LoggedIn),
        Some(_) => Some(Priority::Anonymous),
    }
}

pub fn spools(task: &Task) -> bool {
    task.pool().is_some_and(|pool| pool.plan().spool)
}

/// Holds an upload to `min_upload_rate`.
pub fn paced(task: &Task, body: Body) -> Body {
    let plan = &task.shared().plan;
    if plan.min_upload_rate == 0 || body.is_at_hand() {
        return body;
    }
    body.at_least(plan.min_upload_rate, plan.timeouts.body)
}

/// Readies a body that is still arriving. A script must be told its length, so that always waits for all of it.
pub async fn take_upload(
    task: &Task<'_>,
    request: &mut Request,
    body: Body,
) -> Result<(Body, Option<Charge>), Error> {
    let body = paced(task, body);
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

#[inline]
pub fn read_ahead(task: &Task, head: &ResponseHead, body: Body) -> Body {
    if body.is_at_hand() || !spools(task) || head.is_event_stream() || task.request.method == Method::Head {
        return body;
    }
    task.shared().spooler.read_ahead(body)
}

/// Only for an answer that we do not store. Nor must a cache further on, or all its visitors would share a server.
#[inline]
pub fn set_sticky_cookie(task: &Task, answer: &mut Answer) {
    let Some(pool) = task.pool().filter(|pool| pool.plan().sticky.is_some()) else { return };
    let is_public = answer.head.headers.list(name::CACHE_CONTROL).any(|directive| {
        ["public", "s-maxage"].iter().any(|word| syntax::starts_with_ignore_case(directive, word))
    });
    let is_secure = task.client.scheme == Scheme::Https;
    if !is_public && let Some(cookie) = pool.new_cookie(&task.request.headers, answer, is_secure) {
        answer.head.headers.append(name::SET_COOKIE, cookie);
    }
}
