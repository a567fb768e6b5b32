//! Fetching the popular pages again after a purge, so that their next visitors need not wait.
//!
//! One page is fetched at a time, the most popular first, with a rest after each that is as long as it took. So refills
//! never take more than half of one worker. Under `cache.refill` this follows every purge, while the page's pool has
//! time to spare. Without that key it follows only a soft purge, and takes the last place in the pool's queue.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use forecourt_cache::{Content, Lookup, LookupMode, MAX_REFILLS, PurgedPage};
use forecourt_runtime::event_loop;
use forecourt_upstream::Occupancy;

use super::request_for;
use crate::client::ClientInfo;
use crate::insight::RefillCounts;
use crate::pipeline::fetch::{self, Fetched};
use crate::pipeline::{Pipeline, Task, resolve, stranger};
use crate::shared::Shared;

/// The least time between two refills.
const MIN_PAUSE: Duration = Duration::from_millis(50);
/// How long a page waits after its purge. One edit often sends several purges, and some come before it is saved.
const DELAY: Duration = Duration::from_millis(500);
/// A page that has had no turn for this long is left to its next visitor.
const MAX_WAIT: Duration = Duration::from_secs(600);

/// A page that waits for its turn.
struct WaitingPage {
    page: PurgedPage,
    since: Instant,
    /// Whether the page has `cache.refill`, as opposed to only a soft purge.
    has_refill: bool,
    /// The name of the pool that must have time to spare first.
    pool: Option<String>,
}

enum RefillOutcome {
    Stored,
    Unneeded,
    Failed,
}

/// Refills pages for as long as the server runs.
pub async fn run(mut pipeline: Rc<Pipeline>) {
    // The most popular first.
    let mut waiting = Vec::new();
    loop {
        pipeline.catch_up();
        add_purged_pages(&pipeline, &mut waiting);
        let next = next_due(&pipeline.shared, &waiting).map(|position| waiting.remove(position));
        let Some(next) = next else {
            tokio::time::sleep(event_loop::TICK).await;
            continue;
        };
        let start = Instant::now();
        let outcome = Box::pin(refill(&pipeline, &next)).await;
        count(&pipeline.shared, &waiting, |counts| match outcome {
            RefillOutcome::Stored => counts.stored += 1,
            RefillOutcome::Unneeded => counts.unneeded += 1,
            RefillOutcome::Failed => counts.failed += 1,
        });
        if matches!(outcome, RefillOutcome::Unneeded) {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(start.elapsed().max(MIN_PAUSE)).await;
        }
    }
}

/// Adds the pages that purges have covered since the last look, and drops those that have lost their place.
fn add_purged_pages(pipeline: &Pipeline, waiting: &mut Vec<WaitingPage>) {
    let purged = pipeline.shared.cache.take_purged_pages();
    waiting.extend(purged.into_iter().filter_map(|page| WaitingPage::of(pipeline, page)));
    let before = waiting.len();
    waiting.retain(|own| own.since.elapsed() < MAX_WAIT);
    waiting.sort_by_key(|own| Reverse(own.page.uses));
    waiting.truncate(MAX_REFILLS);
    count(&pipeline.shared, waiting, |counts| counts.dropped += (before - waiting.len()) as u64);
}

/// The position of the most popular page whose pool has time for it, once that page's delay is over.
fn next_due(shared: &Shared, waiting: &[WaitingPage]) -> Option<usize> {
    let mut has_time = HashMap::default();
    let position = waiting.iter().position(|own| {
        let Some(name) = &own.pool else { return true };
        *has_time.entry(name).or_insert_with(|| {
            // If a reload has removed the pool, the page has to be routed again to find out what becomes of it.
            let pool = shared.resources.pools.iter().find(|pool| pool.plan().name == *name);
            pool.is_none_or(|pool| pool.occupancy() != Occupancy::Busy)
        })
    })?;
    (waiting[position].since.elapsed() >= DELAY).then_some(position)
}

impl WaitingPage {
    /// Returns `None` if the page's settings do not ask for a refill.
    fn of(pipeline: &Pipeline, page: PurgedPage) -> Option<Self> {
        let (scheme, request) = request_for(&page.variant);
        let site = pipeline.shared.plan.sites.for_request(&request)?;
        // This needs no look at the disk, unlike the route of a script.
        let rules = site.rules_for(&ClientInfo::stranger(scheme).route_input(&request));
        let has_refill = rules.cache.refill;
        let pool = rules.pool.filter(|_| has_refill).map(|id| pipeline.shared.plan.pools[id.0].name.clone());
        (has_refill || page.is_stale).then(|| Self { page, since: Instant::now(), has_refill, pool })
    }
}

async fn refill(
    pipeline: &Rc<Pipeline>,
    WaitingPage { page, has_refill, .. }: &WaitingPage,
) -> RefillOutcome {
    let (scheme, request) = request_for(&page.variant);
    // The purge may have closed the page to the public, and applications often let a request from loopback in.
    let client = if *has_refill { ClientInfo::stranger(scheme) } else { ClientInfo::internal(scheme) };
    let Some(route) = resolve::origin_route(pipeline, &request, &client) else {
        return RefillOutcome::Failed;
    };
    let task = Task::background(pipeline, &request, &client, &route);
    let Some(query) = task.query().ok().filter(|query| page.variant.is_wanted_by(query)) else {
        return RefillOutcome::Failed;
    };
    // On a host that turns strangers away, a refill would only fetch its login page.
    if *has_refill && stranger::applies_to(&query) && stranger::is_host_suspect(&task) {
        return RefillOutcome::Failed;
    }
    let (mut permit, miss) = match pipeline.shared.cache.lookup(&query, LookupMode::Refresh).await {
        Lookup::Fetch { permit, miss } => (permit, miss),
        Lookup::Fresh(entry) => {
            entry.inherit_uses(page.uses);
            return RefillOutcome::Unneeded;
        }
        Lookup::Stale { .. } | Lookup::Wait { .. } => return RefillOutcome::Unneeded,
    };
    permit.inherit_uses(page.uses);
    let Fetched::Stored { entry, .. } = fetch::fetch(&task, &query, permit, &miss).await else {
        return RefillOutcome::Failed;
    };
    match entry.content() {
        Content::Filling(fill) if fill.completion().await.is_none() => RefillOutcome::Failed,
        _ => RefillOutcome::Stored,
    }
}

fn count(shared: &Shared, waiting: &[WaitingPage], change: impl FnOnce(&mut RefillCounts)) {
    let counts = &mut shared.upkeep.lock().refills;
    counts.waiting = waiting.len() as u64;
    change(counts);
}
