//! Requests for large bodies, which have to earn their room in the cache.

use std::cell::Cell;
use std::ops::Range;

use forecourt_cache::{DemandPoints, FetchPermit, LargeBody};
use forecourt_runtime::Body;
use forecourt_upstream::Answer;
use forecourt_wire::range::{self, Selection};
use forecourt_wire::{Method, Status, if_range_holds, name};

use super::Task;
use super::deliver::partial;

impl Task<'_> {
    pub(super) fn interest_in(&self, length: u64) -> DemandPoints {
        let wanted = match self.parts_of(length) {
            _ if self.request.method == Method::Head => 0,
            Some(parts) => parts.iter().map(|part| part.end - part.start).sum(),
            None => length,
        };
        DemandPoints::in_part(wanted, length)
    }

    /// Whether such a body is to be stored.
    pub(super) fn finds_room(&self, permit: &mut FetchPermit, mut body: LargeBody) -> bool {
        // Any origin can give the head alone.
        body.origin_serves_ranges |= self.request.method == Method::Head;
        permit.reserve_disk_space(body, self.interest_in(body.length))
    }

    /// Takes the client's one range out of a whole body that is not stored, for an origin that serves no ranges.
    pub(super) fn cut_range(&self, answer: &mut Answer) {
        let head = &mut answer.head;
        let is_as_sent =
            !head.headers.has(name::CONTENT_ENCODING) && !forecourt_esi::is_requested(&head.headers);
        if self.request.method == Method::Get
            && head.status == Status::OK
            && is_as_sent
            && if_range_holds(&self.request.headers, &head.headers)
            && !self.has_current_copy(head)
            && let Some(length) = answer.body.length()
            && let Some(parts) = self.parts_of(length).filter(|parts| parts.len() == 1)
        {
            let whole = Cell::new(Some(std::mem::replace(&mut answer.body, Body::empty())));
            let part = partial(head, &parts, length, |part| Some(whole.take()?.part(part)));
            answer.body = part.expect("one part is read once");
        }
    }

    fn parts_of(&self, length: u64) -> Option<Vec<Range<u64>>> {
        match range::select(self.request.headers.get(name::RANGE)?, length) {
            Selection::Parts(parts) => Some(parts),
            Selection::Unsatisfiable => Some(Vec::new()),
            Selection::Whole => None,
        }
    }
}

/// `None` if its length is not known yet.
pub(super) fn body_of(answer: &Answer) -> Option<LargeBody> {
    let origin_serves_ranges = answer.head.headers.lists(name::ACCEPT_RANGES, "bytes");
    Some(LargeBody { length: answer.body.length()?, origin_serves_ranges })
}
