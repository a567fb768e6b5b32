//! `cache.ask_as_stranger`: before a page is stored, finding out whether somebody at another address would get it too.

use std::io::ErrorKind;

use forecourt_cache::policy::{Query, Visitor, compression};
use forecourt_cache::{FetchPermit, Purge, PurgeTarget, Reason};
use forecourt_config::AskAsStranger;
use forecourt_runtime::Body;
use forecourt_upstream::Answer;
use forecourt_wire::{Name, ResponseHead, Status, name};

use super::assets::gather;
use super::{Task, origin, purging};
use crate::client::ClientInfo;
use crate::compress;
use crate::strangers::{FetchMoment, HostRecord, PageDigest};

/// What a stranger was given.
enum Treatment {
    Page(PageDigest),
    /// Another status, or an answer that may not be stored.
    TurnedAway(Status),
}

#[inline]
pub fn may_ask_as_stranger(query: &Query) -> bool {
    query.policy.ask_as_stranger != AskAsStranger::Never && query.visitor == Visitor::Anonymous
}

pub fn turns_strangers_away(task: &Task) -> bool {
    with_host(task, |host| host.is_suspect(moment(task)))
}

/// Fails if this answer, which the policy admits, must not be stored after all. Its body can still be read.
pub async fn compare_with_stranger(
    task: &Task<'_>,
    query: &Query<'_>,
    permit: &FetchPermit,
    answer: &mut Answer,
) -> Result<(), Reason> {
    let (began, is_always) = (moment(task), query.policy.ask_as_stranger == AskAsStranger::Always);
    let without_check =
        || if is_always || turns_strangers_away(task) { Err(Reason::Unchecked) } else { Ok(()) };
    if !is_comparable(&answer.head) {
        return without_check();
    }
    let is_html = answer.head.headers.media_type().eq_ignore_ascii_case(b"text/html");
    if !with_host(task, |host| host.claim_check(is_html, began)) && !is_always {
        return Ok(());
    }
    let own = match gist_of(task, answer).await {
        Err(Reason::TooLarge) => return without_check(),
        own => own?,
    };
    if with_host(task, |host| host.is_login_page(&own, began)) {
        return Err(Reason::StrangerRefused);
    }
    let theirs = match ask_as_stranger(task, query, permit, &answer.head).await? {
        Treatment::Page(theirs) if own.resembles(&theirs) => theirs,
        // An editor may have changed the page between the two renders.
        _ if moment(task).purges != began.purges => return Err(Reason::Unchecked),
        refusal => {
            note_refusal(task, &refusal).await;
            return Err(Reason::StrangerRefused);
        }
    };
    // A small difference is chance if two strangers' pages differ as well. Otherwise it is for this visitor.
    if theirs != own {
        match ask_as_stranger(task, query, permit, &answer.head).await? {
            Treatment::Page(next) if next != theirs => {}
            _ => return Err(Reason::StrangerRefused),
        }
    }
    with_host(task, |host| host.note_agreement(is_html, &own, began));
    Ok(())
}

async fn ask_as_stranger(
    task: &Task<'_>,
    query: &Query<'_>,
    permit: &FetchPermit,
    own: &ResponseHead,
) -> Result<Treatment, Reason> {
    let stranger = ClientInfo::stranger(task.client.scheme);
    let task = &Task { client: &stranger, on_interim: &drop, ..*task };
    let request = query.strangers_request(&own.headers);
    let mut answer = origin::ask(task, request, None, Some(permit)).await.map_err(|_| Reason::Unchecked)?;
    match answer.head.status {
        // These are accidents. A 503 is how a site in maintenance turns strangers away.
        Status(500 | 502 | 504) => Err(Reason::Unchecked),
        Status::OK if permit.check_storable(query, &answer.head, None).is_ok() => {
            gist_of(task, &mut answer).await.map(Treatment::Page).map_err(|_| Reason::Unchecked)
        }
        status => Ok(Treatment::TurnedAway(status)),
    }
}

async fn gist_of(task: &Task<'_>, answer: &mut Answer) -> Result<PageDigest, Reason> {
    let budget = &task.shared().budget;
    let mut page = gather(&mut answer.body, budget).await;
    if answer.head.headers.has(name::CONTENT_ENCODING)
        && let Ok(packed) = page
    {
        page = gather(&mut compress::gunzip(Body::from(packed), budget), budget).await;
    }
    match page {
        Ok(page) => Ok(PageDigest::of(&page)),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(Reason::TooLarge),
        Err(_) => Err(Reason::Unchecked),
    }
}

/// The pages that were stored without a check may be closed to strangers too, so the first refusal purges the host.
async fn note_refusal(task: &Task<'_>, refusal: &Treatment) {
    let (instead, given) = match refusal {
        Treatment::Page(page) => (Some(page), "another page".to_owned()),
        Treatment::TurnedAway(Status::OK) => (None, "a page that may not be stored".to_owned()),
        Treatment::TurnedAway(status) => (None, format!("a {status}")),
    };
    if with_host(task, |host| host.note_refusal(instead, moment(task))) {
        let what =
            format!("a stranger got {given}, so the host is purged and each of its pages is now checked");
        task.warn(Reason::StrangerRefused, what);
        let host = Some(task.url().host().into());
        purging::obey(task, vec![Purge { host, selection: PurgeTarget::Everything, soft: false }]).await;
    }
}

fn with_host<T>(task: &Task, work: impl FnOnce(&mut HostRecord) -> T) -> T {
    task.shared().resources.strangers.with(task.url().host(), work)
}

fn moment(task: &Task) -> FetchMoment {
    FetchMoment { ticks: task.shared().clock.ticks(), purges: task.shared().cache.purge_sequence() }
}

/// A download is never asked for twice, since the application may count it.
fn is_comparable(head: &ResponseHead) -> bool {
    head.status == Status::OK
        && compression::is_text(&head.headers)
        && !head.headers.has(Name::new("Content-Disposition"))
        && (!head.headers.has(name::CONTENT_ENCODING) || compression::is_gzipped_text(head))
}
