//! Fetching something that may be stored, and telling the cache how it went.

use std::sync::Arc;

use forecourt_cache::policy::{self, Query};
use forecourt_cache::{Entry, FetchPermit, Miss, Reason};
use forecourt_upstream::{Answer, Error, Refusal};
use forecourt_wire::{Headers, Method, Name, Status, name};

use super::origin::reason_for;
use super::{Task, large};

/// What asks for less than the whole response.
pub(super) const PARTIAL: [Name; 4] =
    [name::RANGE, name::IF_RANGE, name::IF_NONE_MATCH, name::IF_MODIFIED_SINCE];

pub enum Fetched {
    /// `status` is the origin's, which is 304 for a confirmed copy.
    Stored {
        entry: Arc<Entry>,
        status: Status,
    },
    /// With `was_rewritten`, the origin has not seen the client's range and conditions.
    Unshared {
        answer: Answer,
        status: Status,
        reason: Reason,
        was_rewritten: bool,
    },
    Failed(Reason),
    /// The origin confirmed a copy that has vanished meanwhile.
    LostCopy,
}

impl Task<'_> {
    pub(super) async fn fetch(&self, query: &Query<'_>, mut permit: FetchPermit, miss: &Miss) -> Fetched {
        let stale = miss.stale.as_ref();
        let lacks_room =
            stale.is_none() && permit.expected_body().is_some_and(|body| !self.finds_room(&mut permit, body));
        // To fill the cache, we ask for all of it. Where that is unlikely to succeed, the client's own request is better.
        let was_rewritten = stale.is_some() || !(permit.is_hit_for_miss() || lacks_room);
        let mut request =
            query.origin_request(if was_rewritten { Method::Get } else { self.request.method.clone() });
        if was_rewritten {
            request.headers.remove_all(&PARTIAL);
        }
        let mut stored_head = stale.map(|stale| stale.full_head());
        // Origins ignore conditions where they would answer anything but 2xx, so a 304 could only be about another page.
        // And a 304 could renew, time after time, a copy that another front has purged.
        stored_head.take_if(|head| {
            !head.status.is_success()
                || !self.shared().cache.is_trusted()
                || !add_validators(&mut request.headers, &head.headers)
        });
        if stored_head.is_some() && self.rules.assets.is_some() {
            super::assets::restore_tag(&mut request.headers);
        }
        let is_head = request.method == Method::Head;
        let mut answer = match self.ask_origin(request, None, Some(&permit)).await {
            Ok(answer) => answer,
            // That says nothing about the origin. Whoever has joined since then looks again.
            Err(Error::Refused(Refusal::ClientLeft)) => return Fetched::Failed(Reason::ClientLeft),
            Err(error) => {
                permit.fail(reason_for(&error));
                return Fetched::Failed(reason_for(&error));
            }
        };
        let status = answer.head.status;
        let unshared = |answer, reason| Fetched::Unshared { answer, status, reason, was_rewritten };
        if status.is_outage() && stale.is_some_and(|stale| self.shared().cache.covers_outage(stale)) {
            self.pipeline.warn(
                self.request,
                Reason::OriginError,
                format_args!("the origin answered {status}"),
            );
            permit.fail(Reason::OriginError);
            self.sight(&mut answer, miss.reason, Some(Reason::OriginError));
            return unshared(answer, Reason::OriginError);
        }
        let confirmed =
            stale.zip(stored_head).filter(|_| status == Status::NOT_MODIFIED).map(|(stale, mut head)| {
                policy::merge_not_modified(&mut head.headers, &answer.head.headers);
                answer.head = head;
                stale
            });
        let length = confirmed.map_or(answer.body.length(), |stale| stale.content().length());
        let mut admitted = permit.check_storable(query, &answer.head, length);
        let is_turned_away = match admitted {
            Ok(_) if confirmed.is_none() && !is_head => {
                large::body_of(&answer).is_some_and(|body| !self.finds_room(&mut permit, body))
            }
            Ok(_) => lacks_room,
            Err(_) => lacks_room && matches!(status, Status::PARTIAL_CONTENT | Status::NOT_MODIFIED),
        };
        if is_turned_away {
            admitted = Err(Reason::NoRoom);
        }
        if self.may_ask_as_stranger(query) && admitted.is_ok() && confirmed.is_none() && !is_head {
            admitted = Box::pin(self.compare_with_stranger(query, &permit, &mut answer)).await.and(admitted);
        }
        self.sight(&mut answer, miss.reason, admitted.as_ref().err().copied());
        match (admitted, confirmed) {
            (Ok(_), None) if is_head => {
                permit.clear_hit_for_miss();
                unshared(answer, Reason::NotCached)
            }
            (Ok(proof), None) => {
                if self.rules.assets.is_some() {
                    answer = Box::pin(self.with_assets(query, answer)).await;
                }
                permit.spool_with(&self.shared().spooler, self.spools());
                Fetched::Stored { entry: permit.publish(query, proof, answer.head, answer.body), status }
            }
            (Ok(proof), Some(stale)) => {
                Fetched::Stored { entry: permit.confirm(query, proof, answer.head, stale), status }
            }
            (Err(Reason::NoRoom), _) => {
                permit.discard_stale();
                unshared(answer, Reason::NoRoom)
            }
            (Err(reason), _) => {
                let body = confirmed.map(|stale| stale.content().read(None));
                self.remember_hints(query, &answer.head, String::new());
                permit.decline(query, answer.head.status);
                match body {
                    Some(None) => Fetched::LostCopy,
                    Some(Some(body)) => unshared(Answer { body, ..answer }, reason),
                    None => unshared(answer, if status.is_outage() { Reason::OriginError } else { reason }),
                }
            }
        }
    }
}

/// Says whether the stored response has any.
fn add_validators(request: &mut Headers, stored: &Headers) -> bool {
    for (condition, validator) in
        [(name::IF_NONE_MATCH, name::ETAG), (name::IF_MODIFIED_SINCE, name::LAST_MODIFIED)]
    {
        stored.get(validator).into_iter().for_each(|value| request.append(condition, value));
    }
    request.has_any(&PARTIAL)
}
