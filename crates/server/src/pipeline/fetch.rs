//! Fetching a response that may be stored, and telling the cache how it went.

use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::policy::{self, Query, reports};
use forecourt_cache::{Entry, FetchPermit, Miss, Reason};
use forecourt_upstream::{Error, OriginResponse, PoolRefusal};
use forecourt_wire::{Headers, Method, Status, name};

use super::{Task, assets, large, origin, pooling, record, stranger};

/// How a fetch has ended. `status` is always the origin's, which is 304 for a confirmed copy.
pub enum Fetched {
    Stored {
        entry: Arc<Entry>,
        status: Status,
    },
    /// The response is for this client alone. With `asked_for_whole`, the origin has not seen the client's range and
    /// conditions.
    Unshared {
        answer: OriginResponse,
        status: Status,
        reason: Reason,
        asked_for_whole: bool,
    },
    Failed(Reason),
    /// The origin confirmed a copy that has vanished meanwhile.
    LostCopy,
}

/// Asks the origin, and stores its response if that may be shared. The requests that wait on `permit` learn the outcome.
pub async fn fetch(task: &Task<'_>, query: &Query<'_>, mut permit: FetchPermit, miss: &Miss) -> Fetched {
    let (cache, stale) = (&task.shared().cache, miss.stale.as_ref());
    let lacks_space = stale.is_none()
        && permit.expected_body().is_some_and(|body| !large::reserve_space(task, &mut permit, body));
    // To fill the cache, we ask for the whole response. Where storing it is unlikely, the client's own request is better.
    let asked_for_whole = stale.is_some() || !(permit.is_hit_for_miss() || lacks_space);
    let mut request =
        query.origin_request(if asked_for_whole { Method::Get } else { task.request.method.clone() });
    if asked_for_whole {
        request.headers.remove_all(&name::PARTIAL);
    }
    // Origins ignore conditions where they would answer anything but 2xx, so a 304 for another status could only be
    // about another page. And while this front is cut off, a 304 could keep renewing a copy that was purged elsewhere.
    // Nor does a validator tell whether time has changed a page.
    let mut stored_head = stale.map(|stale| stale.full_head());
    stored_head.take_if(|head| {
        !head.status.is_success()
            || !cache.is_trusted()
            || head.headers.has(reports::MAX_AGE)
            || !add_validators(&mut request.headers, &head.headers)
    });
    if stored_head.is_some() && task.rules.assets.is_some() {
        assets::restore_tag(&mut request.headers);
    }
    let is_head = request.method == Method::Head;
    let mut answer = match origin::ask(task, &mut request, None, Some(&permit)).await {
        Ok(answer) => answer,
        // These say nothing about the origin. Dropping the permit makes any new waiter look again.
        Err(
            error @ Error::Refused(PoolRefusal::ClientLeft | PoolRefusal::UseStale | PoolRefusal::Challenge),
        ) => return Fetched::Failed(origin::reason_for(&error)),
        Err(Error::Refused(PoolRefusal::QueueTooLong)) if task.has_left.is_some() => {
            return Fetched::Failed(Reason::QueueTooLong);
        }
        Err(error) => {
            let reason = origin::reason_for(&error);
            // A refresh has the last place in the queue. A visitor who has joined it may still get a turn of their own.
            if task.has_left.is_none() && matches!(error, Error::Refused(_)) && !reason.is_outage() {
                permit.postpone();
            } else {
                permit.fail(reason);
            }
            return Fetched::Failed(reason);
        }
    };
    permit.note_queued(Duration::from_micros(answer.times.in_queue));

    let status = answer.head.status;
    let unshared = |answer, reason| Fetched::Unshared { answer, status, reason, asked_for_whole };
    if status.is_outage() && stale.is_some_and(|stale| cache.covers_outage(stale)) {
        task.warn(Reason::OriginError, format_args!("the origin answered {status}"));
        permit.fail(Reason::OriginError);
        record::sample(task, &mut answer, miss.reason, Some(Reason::OriginError));
        return unshared(answer, Reason::OriginError);
    }
    let mut confirmed = None;
    if let (Status::NOT_MODIFIED, Some(mut head)) = (status, stored_head) {
        policy::merge_not_modified(&mut head.headers, &answer.head.headers);
        (answer.head, confirmed) = (head, stale);
    }
    let has_new_body = confirmed.is_none() && !is_head;
    let length = confirmed.map_or(answer.body.length(), |stale| stale.content().length());
    let mut shareable = permit.check_storable(query, &answer.head, length);
    let has_no_space = match shareable {
        Ok(_) if has_new_body => {
            large::body_of(&answer).is_some_and(|body| !large::reserve_space(task, &mut permit, body))
        }
        Ok(_) => lacks_space,
        Err(_) => lacks_space && matches!(status, Status::PARTIAL_CONTENT | Status::NOT_MODIFIED),
    };
    if has_no_space {
        shareable = Err(Reason::NoRoom);
    }
    if shareable.is_ok() && has_new_body && stranger::applies_to(query) {
        shareable = Box::pin(stranger::compare(task, query, &permit, &mut answer)).await.and(shareable);
    }
    record::sample(task, &mut answer, miss.reason, shareable.as_ref().err().copied());

    match (shareable, confirmed) {
        (Ok(_), None) if is_head => {
            permit.clear_hit_for_miss();
            unshared(answer, Reason::NotCached)
        }
        (Ok(mut shareable), None) => {
            record::fallback(task, &answer.head);
            let mut body = answer.body;
            if task.rules.assets.is_some() {
                Box::pin(assets::apply_to_response(task, query, &mut shareable, &mut body)).await;
            }
            permit.spool_with(&task.shared().spooler, pooling::spools(task));
            Fetched::Stored { entry: permit.publish(shareable, body), status }
        }
        (Ok(shareable), Some(stale)) => Fetched::Stored { entry: permit.confirm(shareable, stale), status },
        (Err(Reason::NoRoom), _) => {
            permit.discard_stale();
            unshared(answer, Reason::NoRoom)
        }
        (Err(reason), _) => {
            let confirmed_body = confirmed.map(|stale| stale.content().read(None));
            assets::remember_hints(task, query, &answer.head, String::new());
            permit.decline(query, answer.head.status);
            match confirmed_body {
                Some(None) => Fetched::LostCopy,
                Some(Some(body)) => unshared(OriginResponse { body, ..answer }, reason),
                None => unshared(answer, if status.is_outage() { Reason::OriginError } else { reason }),
            }
        }
    }
}

/// Makes a request conditional on the stored response's validators, and says whether there were any.
fn add_validators(request: &mut Headers, stored: &Headers) -> bool {
    for (condition, validator) in
        [(name::IF_NONE_MATCH, name::ETAG), (name::IF_MODIFIED_SINCE, name::LAST_MODIFIED)]
    {
        if let Some(value) = stored.get(validator) {
            request.append(condition, value);
        }
    }
    request.has_any(&name::PARTIAL)
}
