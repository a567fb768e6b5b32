//! What the counters, the access log, the live log and the doctor's sample learn about a request.

use std::net::IpAddr;

use forecourt_cache::Reason;
use forecourt_cache::policy::reports;
use forecourt_config::{LogFormat, Site};
use forecourt_upstream::{OriginResponse, Pool, Priority};
use forecourt_wire::{Method, Request, ResponseHead, Status};

use super::standing::Standing;
use super::{Pipeline, Task};
use crate::access_log::{AccessLine, LogTarget};
use crate::insight::{FallbackKind, LoggedRequest, RequestOutcome, SampledRequest};
use crate::purge;

/// Counts and logs a request that has been answered. `request` is `None` if it could not be read.
#[inline]
pub fn request(
    pipeline: &Pipeline,
    site: Option<&Site>,
    client: IpAddr,
    request: Option<&Request>,
    outcome: &RequestOutcome,
) {
    // The successor counts what a retired server relays to it.
    if outcome.cache.reason == Some(Reason::Relayed) {
        return;
    }
    let shared = &*pipeline.shared;
    pipeline.counters.count(outcome, site, &shared.resources.site_counters);
    let is_for_tail = shared.live_log.wants(outcome, &pipeline.loop_state.tail_quota);
    let target = shared.resources.access_log.as_ref().and_then(|log| log.target(site));
    if is_for_tail || target.is_some() {
        let secrets = site.map(|site| &site.secret_query);
        log(pipeline, &AccessLine { client, request, outcome, secrets }, target, is_for_tail);
    }
}

#[inline(never)]
fn log(pipeline: &Pipeline, line: &AccessLine, target: Option<&LogTarget>, is_for_tail: bool) {
    let (shared, now) = (&*pipeline.shared, pipeline.shared.clock.now());
    let served =
        || LoggedRequest::new((now, line.client), line.request, line.outcome, line.secrets, &shared.plan);
    if let Some((log, target)) = shared.resources.access_log.as_ref().zip(target) {
        let lines = &mut *pipeline.loop_state.log_lines.borrow_mut();
        lines.switch_to(target);
        match target.format {
            LogFormat::Combined => lines.add(line, now),
            LogFormat::Json => lines.add_json(&served()),
        }
        log.hand_over_if_full(lines);
    }
    if is_for_tail {
        shared.live_log.add(served());
    }
}

/// Counts a page on its way into the cache, if the application says that it depends on the whole site. Beside a purge,
/// the same header is about that purge.
pub fn fallback(task: &Task, head: &ResponseHead) {
    if let Some(reason) = reports::phrase(&head.headers, reports::FALLBACK)
        && !purge::is_announced_in(head, false)
    {
        let (shared, path) = (task.shared(), task.request.path());
        shared.fallbacks.count(FallbackKind::Page, Some(task.site), reason, path, shared.clock.now());
    }
}

/// Offers an origin's response to the doctor's sample. `because` is why the origin was asked, and `refused` is why the
/// response is not stored.
#[inline]
pub fn sample(task: &Task, answer: &mut OriginResponse, because: Reason, refused: Option<Reason>) {
    if task.pipeline.pinned.is_none() && task.pipeline.loop_state.sample_allowance.take() {
        add_to_sample(task, answer, because, refused);
    }
}

#[inline(never)]
fn add_to_sample(task: &Task, answer: &mut OriginResponse, because: Reason, refused: Option<Reason>) {
    let sample = &task.shared().resources.sample;
    let Some(messages) = sample.messages(task.site, task.request, &answer.head) else { return };
    let sampled = SampledRequest {
        time: task.shared().clock.now(),
        site: task.site.id,
        rules: task.route.rules.clone().into_owned(),
        client: task.client.address,
        purges: task.shared().cache.purge_sequence(),
        scheme: task.client.scheme,
        rewritten: task.route.rewritten.as_ref().map(|to| to.path.as_str().into()),
        weight: task.pipeline.loop_state.sample_allowance.take_skipped().saturating_add(1),
        times: answer.times,
        is_crowding: task.pool().is_some_and(Pool::is_slow)
            && Standing::of(task).requester.priority == Priority::Anonymous,
        body: None,
        because,
        refused,
        messages,
    };
    // A 304 has been given the stored head, but not the stored body.
    let is_page = task.request.method == Method::Get
        && answer.head.status == Status::OK
        && answer.body.length() != Some(0);
    if is_page && !sampled.has_bypassed() && !answer.head.is_event_stream() {
        sample.add_with_body(sampled, answer);
    } else {
        sample.add(sampled);
    }
}
