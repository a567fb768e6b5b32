//! The audit: rendering a few stored pages again while their pool is idle, to find those that have changed without a
//! purge.
//!
//! A page that differs from its stored copy is rendered a second time, after the usual rest. If those two renders
//! differ as well, the page is random. If they agree, and nothing has purged the copy meanwhile, the copy is wrong. The
//! rest in between lets a clock in the page move on, and lets a purge arrive that was on its way.

mod digest;
mod sample;

use std::rc::Rc;
use std::sync::{Arc, Weak};

use forecourt_cache::policy::{Query, reports};
use forecourt_cache::{Content, Entry, Purge, PurgeCause, PurgeTarget};
use forecourt_runtime::event_loop;
use forecourt_upstream::Occupancy;
use forecourt_wire::syntax;

use digest::{RenderDigest, RenderProblem};

use super::request_for;
use crate::client::ClientInfo;
use crate::insight::{ChangedPage, secrets};
use crate::pipeline::{Pipeline, Task, purging, refresh, resolve, stranger};

/// After each render the audit rests this many times as long as that took, which makes 1% of one worker's time.
const REST: u64 = 99;
/// The least rest after a render, in milliseconds like the other times here.
const MIN_REST: u64 = 10_000;
/// The wait at the start, and after finding no page to audit.
const LONG_WAIT: u64 = 60_000;
/// The wait after finding a page's pool in use.
const SHORT_WAIT: u64 = 1000;
/// How often the pages that have been audited become eligible again.
const ROUND: u64 = 600_000;

/// A page whose audit is still to come, or has to be finished.
struct Candidate {
    /// This does not keep a page in memory that the cache has dropped.
    entry: Weak<Entry>,
    /// The first render, if that differed from the stored copy.
    first_render: Option<RenderDigest>,
}

/// How a candidate's turn has ended.
enum Turn {
    /// The page is not to be audited after all, and nothing was rendered.
    Skipped,
    /// The same, after a first render.
    GivenUp,
    PoolInUse,
    NeedsSecondRender(RenderDigest),
    Same,
    Changed,
    Random,
    Inconclusive,
}

/// Audits pages for as long as the server runs.
pub async fn run(mut pipeline: Rc<Pipeline>) {
    let clock = pipeline.shared.clock.clone();
    // The last candidate is the next.
    let mut candidates: Vec<Candidate> = Vec::new();
    let (mut due, mut round_began) = (clock.ticks() + LONG_WAIT, clock.ticks());
    loop {
        tokio::time::sleep(event_loop::TICK).await;
        pipeline.catch_up();
        let start = clock.ticks();
        if start < due {
            continue;
        }
        let Some(candidate) = candidates.pop() else {
            let is_new_round = start >= round_began + ROUND;
            if is_new_round {
                round_began = start;
            }
            let pages = sample::draw(&pipeline.shared, is_new_round).await;
            candidates.extend(pages.into_iter().map(|entry| Candidate { entry, first_render: None }));
            if candidates.is_empty() {
                due = start + LONG_WAIT;
            }
            continue;
        };
        let turn = Box::pin(take_turn(&pipeline, &candidate)).await;
        let now = clock.ticks();
        due = now + MIN_REST.max(REST * (now - start));
        let counts = &mut pipeline.shared.upkeep.lock().audits;
        counts.renders += u64::from(!matches!(turn, Turn::Skipped | Turn::GivenUp | Turn::PoolInUse));
        match turn {
            Turn::Skipped => due = now,
            Turn::PoolInUse => {
                // The other candidates may belong to pools that are idle.
                candidates.insert(0, candidate);
                due = now + SHORT_WAIT;
            }
            Turn::NeedsSecondRender(first) => {
                candidates.push(Candidate { first_render: Some(first), ..candidate })
            }
            Turn::Same => counts.same += 1,
            Turn::Changed => counts.changed += 1,
            Turn::Random => counts.random += 1,
            Turn::GivenUp | Turn::Inconclusive => counts.inconclusive += 1,
        }
    }
}

/// Routes a candidate's request, and audits the page if all conditions for that still hold.
async fn take_turn(pipeline: &Rc<Pipeline>, candidate: &Candidate) -> Turn {
    let given_up = if candidate.first_render.is_some() { Turn::GivenUp } else { Turn::Skipped };
    let Some(entry) = candidate.entry.upgrade().filter(|entry| pipeline.shared.cache.is_current(entry))
    else {
        return given_up;
    };
    entry.note_audited();
    let variant = entry.variant();
    let (scheme, request) = request_for(&variant);
    // The stored page is everybody's, so it is compared with what somebody without any privilege gets.
    let client = ClientInfo::stranger(scheme);
    let Some(route) = resolve::origin_route(pipeline, &request, &client) else { return given_up };
    let task = Task::background(pipeline, &request, &client, &route);
    let Ok(query) = task.query() else { return given_up };
    let is_closed_to_strangers = stranger::applies_to(&query) && stranger::is_host_suspect(&task);
    if !sample::is_audited_under(task.rules)
        || task.pool().is_none()
        || is_closed_to_strangers
        || !variant.is_wanted_by(&query)
        || !pipeline.shared.cache.follows_policy(&entry, &query)
    {
        return given_up;
    }
    let Some(stored) = RenderDigest::of_entry(&task, &entry).await else { return given_up };
    if !is_pool_idle(&task) {
        return Turn::PoolInUse;
    }
    compare(&task, &query, &entry, stored, candidate.first_render).await
}

async fn compare(
    task: &Task<'_>,
    query: &Query<'_>,
    entry: &Arc<Entry>,
    stored: RenderDigest,
    first_render: Option<RenderDigest>,
) -> Turn {
    let fresh = match RenderDigest::of_new_render(task, query).await {
        Ok(fresh) => fresh,
        Err(RenderProblem::SideEffect) => {
            entry.stop_auditing();
            return Turn::Inconclusive;
        }
        Err(RenderProblem::Failed) => return Turn::Inconclusive,
    };
    if !task.shared().cache.is_current(entry) || !fresh.is_comparable_with(stored) {
        return Turn::Inconclusive;
    }
    match first_render {
        None if fresh == stored => Turn::Same,
        None => Turn::NeedsSecondRender(fresh),
        Some(first) if fresh != first => {
            entry.stop_auditing();
            Turn::Random
        }
        Some(_) => {
            replace(task, entry).await;
            Turn::Changed
        }
    }
}

/// Reports a page that has changed without a purge, and replaces it. Its other variants and the other fronts' copies are
/// likely to be wrong too, so its URL is purged.
async fn replace(task: &Task<'_>, entry: &Entry) {
    let (shared, url) = (task.shared(), task.url());
    let address = url.to_string();
    let shown = secrets::address(address.as_bytes(), Some(&task.site.secret_query));
    shared
        .log
        .warn(format_args!("the audit has replaced {}, which had changed without a purge", entry.key()));
    shared.upkeep.lock().add_changed_page(ChangedPage {
        site: task.site.name().into(),
        url: syntax::printable(&shown[..shown.len().min(sample::MAX_URL)]).into_owned(),
        found: shared.clock.now(),
        dependencies: reports::dependencies(&entry.full_head().headers),
    });
    let purge =
        Purge { host: Some(url.host().into()), selection: PurgeTarget::url(&url.target), soft: false };
    purging::apply_or_warn(task, vec![purge], PurgeCause::new("the audit")).await;
    if is_pool_idle(task)
        && let Some(new) = refresh::run(task).await
        && let Content::Filling(fill) = new.content()
    {
        fill.completion().await;
    }
}

fn is_pool_idle(task: &Task) -> bool {
    task.pool().is_some_and(|pool| pool.occupancy() == Occupancy::Idle)
}
