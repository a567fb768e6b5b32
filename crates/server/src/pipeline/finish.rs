//! The last step, which every request takes that has passed its guards, on the fast path and on the full path: the
//! site's header settings are applied, and the view is counted.

use forecourt_cache::{CacheStatus, Reason};
use forecourt_wire::Status;

use super::Task;
use crate::jobs;
use crate::response::head::FieldList;

/// Edits a response's head. `is_personal_page` is set for a copy of the visitor's class, and for an ESI page that has a
/// fragment of this visitor's own.
#[inline]
pub fn edit_head(
    task: &Task,
    status: Status,
    cache_status: &CacheStatus,
    is_personal_page: bool,
    fields: &mut impl FieldList,
) {
    let is_restricted =
        is_personal_page || task.proof.is_restricted() || !task.rules.cache.per_visitor.is_empty();
    let mut edits = task.route.edits(task.pipeline, task.request, task.client, is_restricted);
    edits.is_shared |= cache_status.ttl.is_some();
    edits.apply(status, fields);
    if let Some(identity) = task.proof.identity() {
        identity.add_cookies(fields);
    }
    jobs::keep_from_caches(cache_status.reason, fields);
}

/// Counts a response with these header lines, if it is a view. `item` is the name that the origin has given the page.
#[inline]
pub fn count_view(
    task: &Task,
    status: Status,
    cache_status: &CacheStatus,
    lines: &[u8],
    item: Option<&[u8]>,
) {
    if task.rules.count.unwrap_or(item.is_some())
        && task.client.is_direct()
        && !matches!(cache_status.reason, Some(Reason::JobResult | Reason::Views))
    {
        task.pipeline.loop_state.views.count(task.site, task.rules, task.request, status, lines, item);
    }
}
