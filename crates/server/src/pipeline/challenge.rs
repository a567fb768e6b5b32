//! `challenge = true`: while a pool is overloaded, a browser's navigation that would cost a render is asked to earn a pass.
//!
//! The pool decides when, and refuses the request. This module decides whether a request can be challenged at all, and
//! makes the response. Neither step is sent twice in a row, so a client that cannot do it is never sent in a circle.

use forecourt_cache::Reason;
use forecourt_config::Guard;
use forecourt_upstream::{ChallengeEvent, ChallengeStep};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Name, Status, name};

use super::Task;
use super::standing::Standing;
use crate::evidence::{purpose, work};
use crate::response::Response;

/// Whether the pool may turn this request away with a challenge. A request that returns from one is counted here.
#[inline]
pub fn is_possible(task: &Task, standing: &Standing) -> bool {
    if !task.rules.challenge || !task.client.is_direct() || task.has_left.is_none() || !suits(task) {
        return false;
    }
    let skipped_cookie = has_skipped(task, ChallengeStep::Cookie, standing.pass.is_some());
    let skipped_work = has_skipped(task, ChallengeStep::Work, standing.has_done_work);
    match standing.next_step(task) {
        Some(ChallengeStep::Cookie) => !skipped_cookie,
        Some(ChallengeStep::Work) => !skipped_work,
        None => false,
    }
}

/// Whether this is a kind of request that a challenge does no harm to.
pub fn suits(task: &Task) -> bool {
    let target = task.request.target.as_bytes();
    // Browsers take `//` and `/\` in `Location` for another host, and a signed link has lost its signature by now.
    let can_be_repeated = matches!(target, [b'/', rest @ ..] if !matches!(rest, [b'/' | b'\\', ..]))
        && !task.route.guards().iter().any(|guard| matches!(guard, Guard::Signed(_)));
    can_be_repeated && purpose::is_navigation(task.request)
}

/// The next step of the challenge, for a request that its pool has turned away.
pub fn respond(task: &Task) -> Response {
    let (shared, standing) = (task.shared(), Standing::of(task));
    let (evidence, now, priority) = (&shared.evidence, shared.clock.now(), standing.requester.priority);
    let step = standing.next_step(task).unwrap_or(ChallengeStep::Cookie);
    evidence.challenged.mark_for(step, task.client.address, task.request).set(priority, shared.clock.ticks());
    task.pool().into_iter().for_each(|pool| pool.note_challenge(priority, step, ChallengeEvent::Sent));

    let mut pass = standing.pass.unwrap_or_else(|| evidence.passes.issue(task.client.address, now));
    let mut response;
    match step {
        ChallengeStep::Cookie => {
            response = Response::own(Status(302), Reason::Challenged, "text/plain", String::new());
            response.head.headers.append(name::LOCATION, &task.request.target);
        }
        // Search engines take a 503 for a passing trouble, and keep the page that they have. So it needs no `noindex`.
        ChallengeStep::Work => {
            pass = pass.offering_work(now);
            response =
                Response::own(Status(503), Reason::Challenged, "text/html; charset=utf-8", work::page(&pass));
            response.head.headers.append(name::RETRY_AFTER, "1");
            response.head.headers.append(Name::new("Content-Security-Policy"), work::CONTENT_POLICY);
        }
    }
    let cookie = evidence.passes.to_cookie(pass, task.client.scheme == Scheme::Https);
    response.head.headers.append(name::SET_COOKIE, cookie);
    response
}

/// Whether a response is a step of the challenge.
#[inline]
pub fn is_challenge(response: &Response) -> bool {
    response.cache_status.reason == Some(Reason::Challenged)
}

/// Whether this request was sent a step a moment ago, and has come back without doing it. Its pool is told of any return.
fn has_skipped(task: &Task, step: ChallengeStep, is_done: bool) -> bool {
    let (challenged, now) = (&task.shared().evidence.challenged, task.shared().clock.ticks());
    if !challenged.is_used() {
        return false;
    }
    let mark = challenged.mark_for(step, task.client.address, task.request);
    let (Some(priority), Some(pool)) = (mark.get(now), task.pool()) else { return false };
    if is_done {
        mark.clear();
    }
    pool.note_challenge(
        priority,
        step,
        if is_done { ChallengeEvent::Passed } else { ChallengeEvent::Skipped },
    );
    !is_done
}
