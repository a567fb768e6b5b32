//! `cache.ask_as_stranger`: before a page is stored, finding out whether somebody at another address would get it too.

use std::io::ErrorKind;

use forecourt_cache::policy::{Query, Visitor, compression};
use forecourt_cache::{FetchPermit, Purge, PurgeCause, PurgeTarget, Reason};
use forecourt_config::AskAsStranger;
use forecourt_runtime::Body;
use forecourt_upstream::OriginResponse;
use forecourt_wire::{Name, ResponseHead, Status, name};

use super::assets::read_all;
use super::{Task, origin, purging};
use crate::client::ClientInfo;
use crate::compress;
use crate::strangers::{FetchMoment, HostRecord, PageDigest};

/// The response that a stranger got.
enum StrangerResult {
    Page(PageDigest),
    /// Another status, or an answer that may not be stored.
    TurnedAway(Status),
}

/// Whether the response to this request may need a comparison.
#[inline]
pub fn applies_to(query: &Query) -> bool {
    query.policy.ask_as_stranger != AskAsStranger::Never && query.visitor == Visitor::Anonymous
}

/// Whether the request's host has turned a stranger away, so that each of its pages is checked.
pub fn is_host_suspect(task: &Task) -> bool {
    with_host(task, |host| host.is_suspect(moment(task)))
}

/// Compares a storable response with a stranger's, and fails if it must not be stored after all. Its body can still be
/// read afterwards.
pub async fn compare(
    task: &Task<'_>,
    query: &Query<'_>,
    permit: &FetchPermit,
    answer: &mut OriginResponse,
) -> Result<(), Reason> {
    let (began, is_always) = (moment(task), query.policy.ask_as_stranger == AskAsStranger::Always);
    let without_check = || if is_always || is_host_suspect(task) { Err(Reason::Unchecked) } else { Ok(()) };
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
    // A refill has asked as a stranger in the first place.
    if task.client.is_stranger() {
        with_host(task, |host| host.note_agreement(is_html, &own, began));
        return Ok(());
    }
    let theirs = match ask_as_stranger(task, query, permit, &answer.head).await? {
        StrangerResult::Page(theirs) if own.resembles(&theirs) => theirs,
        // An editor may have changed the page during the first render or between the two.
        _ if task.shared().cache.purge_sequence() != permit.purge_sequence() => {
            return Err(Reason::Unchecked);
        }
        refusal => {
            note_refusal(task, &refusal).await;
            return Err(Reason::StrangerRefused);
        }
    };
    // A small difference is chance if two strangers' pages differ as well. Otherwise it is for this visitor.
    if theirs != own {
        match ask_as_stranger(task, query, permit, &answer.head).await? {
            StrangerResult::Page(next) if next != theirs => {}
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
) -> Result<StrangerResult, Reason> {
    let stranger = ClientInfo::stranger(task.client.scheme);
    let task = &Task { client: &stranger, on_interim: &drop, ..*task };
    let mut request = query.strangers_request(&own.headers);
    let mut answer =
        origin::ask(task, &mut request, None, Some(permit)).await.map_err(|_| Reason::Unchecked)?;
    match answer.head.status {
        // These statuses are accidental failures. A 503 is not, since a site in maintenance turns strangers away with
        // it.
        Status(500 | 502 | 504) => Err(Reason::Unchecked),
        Status::OK if permit.check_storable(query, &answer.head, None).is_ok() => {
            gist_of(task, &mut answer).await.map(StrangerResult::Page).map_err(|_| Reason::Unchecked)
        }
        status => Ok(StrangerResult::TurnedAway(status)),
    }
}

async fn gist_of(task: &Task<'_>, answer: &mut OriginResponse) -> Result<PageDigest, Reason> {
    let budget = &task.shared().budget;
    let mut page = read_all(&mut answer.body, budget).await;
    if answer.head.headers.has(name::CONTENT_ENCODING)
        && let Ok(packed) = page
    {
        page = read_all(&mut compress::gunzip(Body::from(packed), budget), budget).await;
    }
    match page {
        Ok(page) => Ok(PageDigest::of(&page)),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(Reason::TooLarge),
        Err(_) => Err(Reason::Unchecked),
    }
}

/// Records that a stranger was refused. The first refusal purges the host, because pages that were stored unchecked may
/// be closed to strangers too.
async fn note_refusal(task: &Task<'_>, refusal: &StrangerResult) {
    let (instead, given) = match refusal {
        StrangerResult::Page(page) => (Some(page), "another page".to_owned()),
        StrangerResult::TurnedAway(Status::OK) => (None, "a page that may not be stored".to_owned()),
        StrangerResult::TurnedAway(status) => (None, format!("a {status}")),
    };
    if with_host(task, |host| host.note_refusal(instead, moment(task))) {
        let what =
            format!("a stranger got {given}, so the host is purged and each of its pages is now checked");
        task.warn(Reason::StrangerRefused, what);
        let host = Some(task.url().host().into());
        let purge = Purge { host, selection: PurgeTarget::Everything, soft: false };
        let cause = PurgeCause::new(format!("a stranger was turned away from {}", task.request.path()));
        purging::apply_or_warn(task, vec![purge], cause).await;
    }
}

fn with_host<T>(task: &Task, work: impl FnOnce(&mut HostRecord) -> T) -> T {
    task.shared().resources.strangers.with(task.url().host(), work)
}

fn moment(task: &Task) -> FetchMoment {
    FetchMoment { ticks: task.shared().clock.ticks(), purges: task.shared().cache.settings_purges() }
}

/// Whether a response is a text page that can be compared. A download is never requested twice, since the application
/// may count it.
pub fn is_comparable(head: &ResponseHead) -> bool {
    head.status == Status::OK
        && compression::is_text(&head.headers)
        && !head.headers.has(Name::new("Content-Disposition"))
        && (!head.headers.has(name::CONTENT_ENCODING) || compression::is_gzipped_text(head))
}
