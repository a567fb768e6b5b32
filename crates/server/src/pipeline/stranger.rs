//! `cache.ask_as_stranger`: before a page is stored, finding out whether somebody at another address would get it too.

use std::io::ErrorKind;

use forecourt_cache::policy::{Query, Visitor, compression};
use forecourt_cache::{FetchPermit, Purge, PurgeTarget, Reason};
use forecourt_config::AskAsStranger;
use forecourt_runtime::Body;
use forecourt_upstream::Answer;
use forecourt_wire::{Name, ResponseHead, Status, name};

use super::assets::gather;
use super::{Task, Visit};
use crate::compress;
use crate::strangers::{Gist, Host, Moment};

/// What a stranger was given.
enum Treatment {
    Page(Gist),
    /// Another status, or an answer that may not be stored.
    TurnedAway(Status),
}

impl Task<'_> {
    #[inline]
    pub(super) fn may_ask_as_stranger(&self, query: &Query) -> bool {
        query.policy.ask_as_stranger != AskAsStranger::Never && query.visitor == Visitor::Anonymous
    }

    pub(super) fn turns_strangers_away(&self) -> bool {
        self.with_host(|host| host.is_suspect(self.moment()))
    }

    /// Fails if this answer, which the policy admits, must not be stored after all. Its body can still be read.
    pub(super) async fn compare_with_stranger(
        &self,
        query: &Query<'_>,
        permit: &FetchPermit,
        answer: &mut Answer,
    ) -> Result<(), Reason> {
        let (began, is_always) = (self.moment(), query.policy.ask_as_stranger == AskAsStranger::Always);
        let without_check =
            || if is_always || self.turns_strangers_away() { Err(Reason::Unchecked) } else { Ok(()) };
        if !is_comparable(&answer.head) {
            return without_check();
        }
        let is_html = answer.head.headers.media_type().eq_ignore_ascii_case(b"text/html");
        if !self.with_host(|host| host.claim_check(is_html, began)) && !is_always {
            return Ok(());
        }
        let own = match self.gist_of(answer).await {
            Err(Reason::TooLarge) => return without_check(),
            own => own?,
        };
        if self.with_host(|host| host.is_gate(&own, began)) {
            return Err(Reason::StrangerRefused);
        }
        let theirs = match self.ask_as_stranger(query, permit, &answer.head).await? {
            Treatment::Page(theirs) if own.resembles(&theirs) => theirs,
            // An editor may have changed the page between the two renders.
            _ if self.moment().purges != began.purges => return Err(Reason::Unchecked),
            refusal => {
                self.note_refusal(&refusal).await;
                return Err(Reason::StrangerRefused);
            }
        };
        // A small difference is chance if two strangers' pages differ as well. Otherwise it is for this visitor.
        if theirs != own {
            match self.ask_as_stranger(query, permit, &answer.head).await? {
                Treatment::Page(next) if next != theirs => {}
                _ => return Err(Reason::StrangerRefused),
            }
        }
        self.with_host(|host| host.note_agreement(is_html, &own, began));
        Ok(())
    }

    async fn ask_as_stranger(
        &self,
        query: &Query<'_>,
        permit: &FetchPermit,
        own: &ResponseHead,
    ) -> Result<Treatment, Reason> {
        let task = Task { visit: Visit::stranger(self.visit.scheme), on_interim: &drop, ..*self };
        let request = query.strangers_request(&own.headers);
        let mut answer = task.ask_origin(request, None, Some(permit)).await.map_err(|_| Reason::Unchecked)?;
        match answer.head.status {
            // These are accidents. A 503 is how a site in maintenance turns strangers away.
            Status(500 | 502 | 504) => Err(Reason::Unchecked),
            Status::OK if permit.check_storable(query, &answer.head, None).is_ok() => {
                self.gist_of(&mut answer).await.map(Treatment::Page).map_err(|_| Reason::Unchecked)
            }
            status => Ok(Treatment::TurnedAway(status)),
        }
    }

    async fn gist_of(&self, answer: &mut Answer) -> Result<Gist, Reason> {
        let budget = &self.shared().budget;
        let mut page = gather(&mut answer.body, budget).await;
        if answer.head.headers.has(name::CONTENT_ENCODING)
            && let Ok(packed) = page
        {
            page = gather(&mut compress::gunzip(Body::from(packed), budget), budget).await;
        }
        match page {
            Ok(page) => Ok(Gist::of(&page)),
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(Reason::TooLarge),
            Err(_) => Err(Reason::Unchecked),
        }
    }

    /// The pages that were stored without a check may be closed to strangers too, so the first refusal purges the host.
    async fn note_refusal(&self, refusal: &Treatment) {
        let (instead, given) = match refusal {
            Treatment::Page(page) => (Some(page), "another page".to_owned()),
            Treatment::TurnedAway(Status::OK) => (None, "a page that may not be stored".to_owned()),
            Treatment::TurnedAway(status) => (None, format!("a {status}")),
        };
        if self.with_host(|host| host.note_refusal(instead, self.moment())) {
            let what =
                format!("a stranger got {given}, so the host is purged and each of its pages is now checked");
            self.pipeline.warn(self.request, Reason::StrangerRefused, what);
            let host = Some(self.url().host().into());
            self.obey(vec![Purge { host, selection: PurgeTarget::Everything, soft: false }]).await;
        }
    }

    fn with_host<T>(&self, work: impl FnOnce(&mut Host) -> T) -> T {
        self.shared().gear.strangers.with(self.url().host(), work)
    }

    fn moment(&self) -> Moment {
        Moment { ticks: self.shared().clock.ticks(), purges: self.shared().cache.purge_sequence() }
    }
}

/// A download is never asked for twice, since the application may count it.
fn is_comparable(head: &ResponseHead) -> bool {
    head.status == Status::OK
        && compression::is_text(&head.headers)
        && !head.headers.has(Name::new("Content-Disposition"))
        && (!head.headers.has(name::CONTENT_ENCODING) || compression::is_gzipped_text(head))
}
