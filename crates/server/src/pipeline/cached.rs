//! A request that the cache may answer, on the full path: look it up, and then serve it, wait for another request's
//! fetch, or fetch it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_cache::{
    CacheStatus, Entry, Forward, Lookup, LookupMode, Miss, Reason, ServedFrom, WaitOutcome,
};
use forecourt_upstream::Pool;
use forecourt_wire::url::Url;
use forecourt_wire::{ResponseHead, Status, name};

use super::fetch::{self, Fetched};
use super::standing::Standing;
use super::{Task, assets, deliver, large, origin, pass, refresh};
use crate::response::{Recipients, Response};

/// After waiting for other requests this often, a request fetches for itself.
pub(super) const MAX_WAITS: usize = 4;
/// A copy can vanish between being found and being read. After this many rounds, the cache is left out.
pub(super) const MAX_ROUNDS: usize = 8;

/// The result of one round: a response, or the mode in which to look again.
type Round = ControlFlow<Response, LookupMode>;

pub async fn answer(task: &Task<'_>, query: &Query<'_>, mut mode: LookupMode) -> Response {
    for round in 1..=MAX_ROUNDS {
        match look_up(task, query, mode).await {
            Break(mut response) => {
                restore_parameters(task, &mut response.head);
                return response;
            }
            Continue(next) => mode = if round < MAX_WAITS { next } else { LookupMode::NoWait },
        }
    }
    Box::pin(pass::pass(task, None, Reason::Damaged)).await
}

async fn look_up(task: &Task<'_>, query: &Query<'_>, mode: LookupMode) -> Round {
    let cache = &task.shared().cache;
    match cache.lookup(query, mode).await {
        Lookup::Fresh(entry) => serve(task, entry, ServedFrom::Hit, None).await,
        Lookup::Stale { entry, reason, refresh } => {
            if refresh {
                refresh::start(task, query, &entry);
            }
            serve(task, entry, ServedFrom::Hit, Some(reason)).await
        }
        Lookup::Wait { .. } | Lookup::Fetch { .. } if query.forbids_fetching() => {
            Break(task.refuse(504, Reason::OnlyIfCached, "There is no stored copy."))
        }
        Lookup::Wait { miss: Miss { stale: Some(stale), .. }, .. }
            if task.has_left.is_some()
                && cache.covers_outage(&stale)
                && task.pool().is_some_and(Pool::is_slow) =>
        {
            serve(task, stale, ServedFrom::Hit, Some(Reason::Busy)).await
        }
        Lookup::Wait { flight, miss } => {
            let (standing, since) = (Standing::of(task), task.shared().clock.ticks());
            flight.lend_rank(standing.requester.priority as u8);
            assets::send_hints(task, query, mode);
            let forward = Forward { collapsed: true, ..Forward::because(miss.reason) };
            let outcome = cache.wait(&flight, query).await;
            standing.charge_wait(task, since);
            match outcome {
                WaitOutcome::Shared(entry) => {
                    serve(task, entry, ServedFrom::Forwarded(forward), Some(miss.reason)).await
                }
                WaitOutcome::Retry => Continue(LookupMode::Normal),
                WaitOutcome::Unshared => Continue(LookupMode::NoWait),
                WaitOutcome::Failed(reason) => match outage_copy(task, miss) {
                    Some(stale) => serve(task, stale, ServedFrom::Forwarded(forward), Some(reason)).await,
                    None if matches!(reason, Reason::OriginTimeout | Reason::QueueTimeout) => {
                        Break(origin::failure(task, forward, reason))
                    }
                    // The failure may be specific to the request that fetched, so this one fetches for itself.
                    None => Continue(LookupMode::NoWait),
                },
            }
        }
        Lookup::Fetch { permit, miss } => {
            assets::send_hints(task, query, mode);
            let fetched = fetch::fetch(task, query, permit, &miss).await;
            answer_with(task, query, fetched, miss).await
        }
    }
}

/// Answers the client whose own request has fetched.
async fn answer_with(task: &Task<'_>, query: &Query<'_>, fetched: Fetched, miss: Miss) -> Round {
    let forward = Forward::because(miss.reason);
    match fetched {
        Fetched::Stored { entry, status } => {
            let forward = Forward { status: Some(status), stored: true, ..forward };
            serve(task, entry, ServedFrom::Forwarded(forward), Some(miss.reason)).await
        }
        Fetched::Unshared { mut answer, status, reason, asked_for_whole } => {
            let forward = Forward { status: Some(status), ..forward };
            if status.is_outage()
                && let Some(stale) = outage_copy(task, miss)
            {
                return serve(task, stale, ServedFrom::Forwarded(forward), Some(reason)).await;
            }
            if pass::is_part_of_template(task, &answer) {
                drop(answer);
                return Break(Box::pin(pass::pass_without_range(task, reason)).await);
            }
            if asked_for_whole && pass::wants_range_of(task, &answer) {
                drop(answer);
                return Break(Box::pin(pass::pass(task, None, reason)).await);
            }
            if reason == Reason::NoRoom {
                large::cut_range(task, &mut answer);
            }
            Break(pass::to_client(task, answer, CacheStatus::forwarded(forward, reason), asked_for_whole))
        }
        Fetched::Failed(reason) => match outage_copy(task, miss) {
            Some(stale) if matches!(reason, Reason::Busy | Reason::Challenged) => {
                refresh::start(task, query, &stale);
                serve(task, stale, ServedFrom::Hit, Some(Reason::Busy)).await
            }
            // The copy has been purged while the request was in the queue.
            None if reason == Reason::Busy => Continue(LookupMode::Normal),
            Some(stale) if reason != Reason::ClientLeft => {
                serve(task, stale, ServedFrom::Forwarded(forward), Some(reason)).await
            }
            _ => Break(origin::failure(task, forward, reason)),
        },
        Fetched::LostCopy => Continue(LookupMode::NoWait),
    }
}

/// The stale copy, if it may stand in for an origin that has failed.
pub(super) fn outage_copy(task: &Task, miss: Miss) -> Option<Arc<Entry>> {
    miss.stale.filter(|stale| task.shared().cache.covers_outage(stale))
}

/// Delivers an entry. If its body has vanished, the request is looked up again.
async fn serve(task: &Task<'_>, entry: Arc<Entry>, source: ServedFrom, reason: Option<Reason>) -> Round {
    let is_for_everybody = task.rules.cache.anonymous_first && entry.is_for_everybody();
    let Some(mut response) = Box::pin(deliver::deliver(task, entry, source, reason)).await else {
        return Continue(LookupMode::Normal);
    };
    // A response without a lifetime is not the entry's, but an error page or a range from the origin.
    if is_for_everybody && response.cache_status.ttl.is_some() {
        response.recipients = Recipients::Everybody;
    }
    Break(response)
}

/// Whether a response with this status may need the parameters of `ignore_query` put back into its `Location`.
#[inline]
pub fn may_restore_parameters(task: &Task, status: Status) -> bool {
    status.is_redirect() && !task.rules.cache.ignore_query.is_empty()
}

/// The origin never saw the ignored parameters, so a redirect within the site would lose them.
pub(super) fn restore_parameters(task: &Task, head: &mut ResponseHead) {
    if !may_restore_parameters(task, head.status) {
        return;
    }
    let Some(location) = head.headers.get_str(name::LOCATION) else { return };
    let (here, ignored) = (task.url(), &task.rules.cache.ignore_query);
    let is_same_site =
        |there: Url| there.host().trim_start_matches("www.") == here.host().trim_start_matches("www.");
    let dropped: Vec<_> = forecourt_cache::parameters_named(&task.request.target, ignored).collect();
    let has_them = forecourt_cache::parameters_named(location, ignored).next().is_some();
    if !dropped.is_empty() && !has_them && here.join(location).is_some_and(is_same_site) {
        let (address, fragment) = location.split_at(location.find('#').unwrap_or(location.len()));
        let separator = if address.contains('?') { '&' } else { '?' };
        head.headers.set(name::LOCATION, format!("{address}{separator}{}{fragment}", dropped.join("&")));
    }
}
