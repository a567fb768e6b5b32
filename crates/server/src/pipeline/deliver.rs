//! Making one client's response out of a stored one, on the full path: a 304, some ranges, or the whole body in some
//! coding. Unlike the fast path, this can wait for a body that is still arriving and can compress one.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::policy::tags;
use forecourt_cache::{CacheStatus, Content, Entry, Reason, ServedFrom};
use forecourt_runtime::{Body, Fault};
use forecourt_wire::range::{self, RangeSelection};
use forecourt_wire::{AcceptEncoding, Coding, ResponseHead};

use super::{Task, esi, large, pass};
use crate::compress::{self, Compressor};
use crate::response::head::Head;
use crate::response::{Response, ranges};

/// Most pages arrive in one go. Waiting this long for the end lets all their waiters share one compressed copy.
const WAIT_TO_COMPRESS: Duration = Duration::from_millis(30);
/// How long a range request waits for a body of unknown length to end. Without its length, a body has no ranges.
const WAIT_FOR_LENGTH: Duration = Duration::from_secs(1);
/// A range that starts further than this beyond what has arrived is asked of the origin instead.
const MAX_SEEK: u64 = 8 << 20;
/// The first visitor waits while a body up to this length is compressed.
const MAX_AWAITED_COPY: u64 = 2 << 20;
/// A longer body is sent as it is.
const MAX_COMPRESSED: u64 = 128 << 20;
/// A socket takes this much at once, so sending it needs no memory.
const MAX_UNBUFFERED: u64 = 16 << 10;

/// The response that this client gets from an entry. It is `None` if the entry's body can no longer be read.
pub async fn deliver(
    task: &Task<'_>,
    entry: Arc<Entry>,
    source: ServedFrom,
    reason: Option<Reason>,
) -> Option<Response> {
    let shared = task.shared();
    // All who waited for one fetch arrive here together. They were let in before they needed buffers or a decoder, so
    // the budget is checked again.
    let is_small =
        !entry.is_encoded() && entry.content().length().is_some_and(|length| length <= MAX_UNBUFFERED);
    let lacks_memory = || !is_small && shared.budget.is_spent();
    if lacks_memory() {
        return Some(task.refuse_for(&Fault::OutOfMemory));
    }
    // A body that is arriving is kept only for those who are reading it, so it is opened before any waiting.
    let mut whole = entry.content().read(None)?;
    if source == ServedFrom::Hit {
        shared.cache.count_demand(&entry, |length| large::demand_points(task, length));
    }
    let (lifetime, now) = (entry.lifetime(), shared.clock.now());
    let cache_status = CacheStatus { source, ttl: Some(lifetime.ttl(now)), reason };
    if entry.is_template() || task.client.is_fragment {
        match esi::deliver_parsed(task, &entry, whole, cache_status).await {
            Ok(response) => return Some(response),
            // Other requests may have taken memory while this one waited for the template.
            Err(_) if lacks_memory() => return Some(task.refuse_for(&Fault::OutOfMemory)),
            Err(body) => whole = body,
        }
    }
    let is_first_hand = matches!(source, ServedFrom::Forwarded(forward) if forward.stored);
    let age = Some(lifetime.age(now)).filter(|age| *age > 0 || !is_first_hand);
    let (head, accepted) = (Head::of_entry(&entry, age), accepted_for(task, &entry));
    let respond = |head, body| Some(Response::new(with_item(head, &entry), body, cache_status));
    if head.is_not_modified(task.request) {
        return respond(head.not_modified(accepted.best(Coding::ALL)).build(), Body::empty());
    }
    if entry.is_encoded() {
        let mut head = head.build();
        let body = pass::decode_if_needed(task, &mut head, whole);
        return respond(head, body);
    }
    let range = ranges::requested(task.request, &head);
    let latest = match (range, accepted.best(Coding::ALL)) {
        (Some(_), _) if entry.content().length().is_none() => completed(task, &entry, WAIT_FOR_LENGTH).await,
        (None, Some(_)) => completed(task, &entry, WAIT_TO_COMPRESS).await,
        _ => entry.clone(),
    };
    if let (Some(range), Some(length)) = (range, latest.content().length()) {
        let selection = range::select(range, length);
        let can_be_cut = match (&selection, latest.content()) {
            (RangeSelection::Whole, _) => false,
            (RangeSelection::Parts(parts), Content::Filling(fill)) => {
                if parts[0].start > fill.progress() + MAX_SEEK && latest.origin_serves_ranges() {
                    drop(whole);
                    return Some(Box::pin(pass::pass(task, None, Reason::Seek)).await);
                }
                // A body that is too large to store can be read only once and in order, so unsorted ranges
                // would wait for each other for ever.
                parts.is_sorted_by_key(|part| part.start)
            }
            _ => true,
        };
        if can_be_cut {
            let mut head = head.build();
            let body = ranges::cut(&mut head, &selection, length, |part| latest.content().read(Some(part)))?;
            return respond(head, body);
        }
    }
    let (coding, body) = compress_entry(task, &latest, accepted, whole).await;
    respond(head.whole(coding).build(), body)
}

/// The codings in which this client could be sent this entry.
#[inline]
pub fn accepted_for(task: &Task, entry: &Entry) -> AcceptEncoding {
    if entry.is_compressible() {
        AcceptEncoding::of(&task.request.headers)
    } else {
        AcceptEncoding::default()
    }
}

/// Adds the name of the entry's item to a head. The last step counts the view and removes the name again.
pub fn with_item(mut head: ResponseHead, entry: &Entry) -> ResponseHead {
    if let Some(item) = entry.counted_item() {
        head.headers.append(tags::COUNT, item);
    }
    head
}

/// The stored entry, if the body of this one arrives in time. Otherwise this entry itself.
async fn completed(task: &Task<'_>, entry: &Arc<Entry>, timeout: Duration) -> Arc<Entry> {
    if let Content::Filling(fill) = entry.content()
        && let Ok(Some(content)) = tokio::time::timeout(timeout, fill.completion()).await
        && let Some(stored) = task.shared().cache.stored_entry(entry, &content)
    {
        return stored;
    }
    entry.clone()
}

/// The entry's body in the best coding that the client accepts. `whole` is the plain body.
async fn compress_entry(
    task: &Task<'_>,
    entry: &Arc<Entry>,
    accepted: AcceptEncoding,
    whole: Body,
) -> (Option<Coding>, Body) {
    let shared = task.shared();
    let length = match entry.content().length() {
        _ if !entry.is_compressible() => return (None, whole),
        Some(length) if length > MAX_COMPRESSED => return (None, whole),
        Some(length) if !matches!(entry.content(), Content::Filling(_)) => length,
        _ => return compress::streaming(accepted, whole, &shared.budget),
    };
    let Some(coding) = Compressor::choose(accepted, length, &shared.budget) else { return (None, whole) };
    let copy = {
        let (shared, entry) = (shared.clone(), entry.clone());
        async move {
            let compress = shared.compressor.prepare(coding, length, &shared.budget);
            shared.cache.compressed(&entry, coding, compress).await
        }
    };
    if length > MAX_AWAITED_COPY && entry.compressed(coding).is_none() {
        if let Some(charge) = shared.budget.try_charge_extra(size_of_val(&copy)) {
            tokio::task::spawn_local(async move { drop((copy.await, charge)) });
        }
        return compress::streaming(accepted, whole, &shared.budget);
    }
    let Ok(Some(copy)) = copy.await else { return (None, whole) };
    if copy.prepare().await.is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
        return (None, whole);
    }
    let Some(body) = copy.read(None) else {
        // The copy's file has vanished, and an entry gets its copies only once, so the entry has to go.
        shared.cache.discard(entry);
        return (None, whole);
    };
    (Some(coding), body)
}
