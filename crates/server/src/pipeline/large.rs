//! Large bodies, which get space in the cache only after enough demand for them.

use forecourt_cache::{DemandPoints, FetchPermit, LargeBody};
use forecourt_runtime::Body;
use forecourt_upstream::OriginResponse;
use forecourt_wire::range::{self, RangeSelection};
use forecourt_wire::{Method, name};

use super::Task;
use crate::response::head::Head;
use crate::response::ranges;

/// How much this request adds to the demand for a body, by the share of it that the request asks for.
pub fn demand_points(task: &Task, length: u64) -> DemandPoints {
    let wanted = match task.request.headers.get(name::RANGE).map(|range| range::select(range, length)) {
        _ if task.request.method == Method::Head => 0,
        Some(RangeSelection::Parts(parts)) => parts.iter().map(|part| part.end - part.start).sum(),
        Some(RangeSelection::Unsatisfiable) => 0,
        Some(RangeSelection::Whole) | None => length,
    };
    DemandPoints::in_part(wanted, length)
}

/// Asks the cache for disk space, and returns whether the body is to be stored.
pub fn reserve_space(task: &Task, permit: &mut FetchPermit, mut body: LargeBody) -> bool {
    // Any origin can give the head alone.
    body.origin_serves_ranges |= task.request.method == Method::Head;
    permit.reserve_disk_space(body, demand_points(task, body.length))
}

/// Takes the client's one range out of a whole body that is not stored, for an origin that serves no ranges.
pub fn cut_range(task: &Task, answer: &mut OriginResponse) {
    let head = &mut answer.head;
    let is_as_sent = !head.headers.has(name::CONTENT_ENCODING) && !forecourt_esi::is_requested(&head.headers);
    if is_as_sent
        && !Head::of(head).is_not_modified(task.request)
        && let (Some(range), Some(length)) =
            (ranges::requested(task.request, &Head::of(head)), answer.body.length())
        && let selection = range::select(range, length)
        && matches!(&selection, RangeSelection::Parts(parts) if parts.len() == 1)
    {
        let mut whole = Some(std::mem::replace(&mut answer.body, Body::empty()));
        let part = ranges::cut(head, &selection, length, |part| Some(whole.take()?.part(part)));
        answer.body = part.expect("one part is read once");
    }
}

/// Describes a response's body for the cache, or returns `None` if its length is not known yet.
pub(super) fn body_of(answer: &OriginResponse) -> Option<LargeBody> {
    let origin_serves_ranges = answer.head.headers.lists(name::ACCEPT_RANGES, "bytes");
    Some(LargeBody { length: answer.body.length()?, origin_serves_ranges })
}
