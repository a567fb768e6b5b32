//! Answering without waiting: a fresh stored response or a file, whole or as a 304.
//!
//! A plain hit allocates nothing and takes no exclusive lock. Wherever a function here returns `None`, the full path
//! answers instead, so declining is always safe.

use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_cache::{CacheStatus, Entry, OpenBody, Reason, Session};
use forecourt_wire::{Coding, Method, Status, Timestamp, name};

use super::action::Action;
use super::local::{self, FileWork};
use super::resolve::Responder;
use super::{Task, cached, deliver, finish, large, logged_in, record};
use crate::compress::Compressor;
use crate::files::{FileMatch, StaticFile};
use crate::insight::RequestOutcome;
use crate::response::head::{Head, Lines};

/// A longer page is filled in on the full path, where it is charged to the memory for requests.
const MAX_FILLED: usize = 64 << 10;

/// A response that a protocol can send at once. Only this module makes one, and only from a [`Task`].
pub struct Hit<'a> {
    /// The body to send. It is `None` for a HEAD request, a 304, and an empty body.
    pub body: Option<OpenBody<'a>>,
    /// The length to announce.
    pub length: u64,
    pub source: HitSource,
    head: Head<'a>,
    task: &'a Task<'a>,
    cache_status: CacheStatus,
}

/// What a [`Hit`] is made from.
#[derive(Clone, Copy, PartialEq)]
pub enum HitSource {
    /// A file, or a stored response whose headers say who may see it.
    Shared,
    /// The copy of a logged-in visitor's class, as it is stored.
    Private,
    /// Such a copy with the visitor's values filled in. The body's memory is this response's own.
    Filled,
}

impl Hit<'_> {
    #[inline]
    pub fn status(&self) -> Status {
        self.head.status
    }

    /// Writes every header line but those of framing and of the connection.
    #[inline]
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        let mut lines = Lines::after(out);
        self.head.write(&mut lines);
        let is_personal = self.source != HitSource::Shared;
        finish::edit_head(self.task, self.head.status, &self.cache_status, is_personal, &mut lines);
        self.cache_status.write_line(out);
    }
}

/// Gives the response to `send` if it is at hand. If `send` takes it, the request is counted and logged.
#[inline]
pub fn answer<T>(task: &Task, action: &Action, send: impl FnOnce(Hit) -> Option<T>) -> Option<T> {
    if task.request.headers.has(name::RANGE) {
        return None;
    }
    match (action, &task.route.responder) {
        (Action::Cache(query), _) => from_cache(task, &task.attach(query), send),
        (Action::AnonymousFirst(_) | Action::LoggedIn(_), _) => for_logged_in(task, action, send),
        (Action::Local, Responder::Found(found)) => match &**found {
            FileMatch::File(file) if local::file_work(task, file) == FileWork::default() => {
                from_file(task, file, send)
            }
            _ => None,
        },
        _ => None,
    }
}

#[inline]
fn from_cache<T>(task: &Task, query: &Query, send: impl FnOnce(Hit) -> Option<T>) -> Option<T> {
    let now = task.shared().clock.now();
    from_entry(task, &*task.shared().cache.hit(query, now)?, now, send)
}

#[inline(never)]
fn for_logged_in<T>(task: &Task, action: &Action, send: impl FnOnce(Hit) -> Option<T>) -> Option<T> {
    let now = task.shared().clock.now();
    match action {
        Action::AnonymousFirst(first) => match first.hit(task, now) {
            Some(entry) => from_entry(task, &entry, now, send),
            None => for_logged_in(task, &first.otherwise, send),
        },
        Action::LoggedIn(request) => match request.hit(task, now)? {
            (entry, Some(session)) if entry.marked_page().is_some() => {
                from_marked(task, &entry, &session, now, send)
            }
            (entry, _) => from_entry(task, &entry, now, send),
        },
        Action::Cache(query) => from_cache(task, &task.attach(query), send),
        _ => None,
    }
}

fn from_marked<T>(
    task: &Task,
    entry: &Entry,
    session: &Session,
    now: Timestamp,
    send: impl FnOnce(Hit) -> Option<T>,
) -> Option<T> {
    let (page, lifetime) = (entry.marked_page()?, entry.lifetime());
    let (filled, coding) = (page.fill(|name| session.value(name))?, logged_in::coding_for(task, page));
    if page.has_esi()
        || filled.capacity(coding.is_some()) > MAX_FILLED
        || cached::may_restore_parameters(task, entry.status())
        || task.shared().budget.is_tight()
    {
        return None;
    }
    let body = Arc::from(filled.write(coding.is_some()));
    let head = Head::of_entry(entry, Some(lifetime.age(now))).joined(coding);
    let (cache_status, item) = (CacheStatus::hit(lifetime.ttl(now), None), entry.counted_item());
    send_and_record(task, head, (Some(OpenBody::Memory(&body)), HitSource::Filled), cache_status, item, send)
}

#[inline]
fn from_entry<T>(
    task: &Task,
    entry: &Entry,
    now: Timestamp,
    send: impl FnOnce(Hit) -> Option<T>,
) -> Option<T> {
    let shared = task.shared();
    if entry.is_encoded() || entry.is_template() || cached::may_restore_parameters(task, entry.status()) {
        return None;
    }
    let lifetime = entry.lifetime();
    let head = Head::of_entry(entry, Some(lifetime.age(now)));
    let accepted = deliver::accepted_for(task, entry);
    let (head, body) = if head.is_not_modified(task.request) {
        (head.not_modified(accepted.best(Coding::ALL)), None)
    } else {
        let plain = entry.content();
        let (coding, content) = match Compressor::choose(accepted, plain.length()?, &shared.budget) {
            // The full path makes a copy that is missing. Where compressing gains nothing, the plain body is sent.
            Some(coding) => entry.compressed(coding)?.map_or((None, plain), |copy| (Some(coding), copy)),
            None => (None, plain),
        };
        (head.whole(coding), Some(content.open_nonblocking().ok()?))
    };
    let cache_status = CacheStatus::hit(lifetime.ttl(now), None);
    let source = if entry.is_for_sessions() { HitSource::Private } else { HitSource::Shared };
    let sent = send_and_record(task, head, (body, source), cache_status, entry.counted_item(), send)?;
    shared.cache.count_demand(entry, |length| large::demand_points(task, length));
    Some(sent)
}

#[inline]
fn from_file<T>(task: &Task, file: &StaticFile, send: impl FnOnce(Hit) -> Option<T>) -> Option<T> {
    let (shared, head) = (task.shared(), Head::of_file(file));
    let accepted = forecourt_wire::AcceptEncoding::of(&task.request.headers);
    let copy;
    let (head, body) = if head.is_not_modified(task.request) {
        (head.not_modified(file.usual_coding(accepted)), None)
    } else if let Some((coding, sibling)) = file.sibling(accepted) {
        (head.whole(Some(coding)), Some(sibling.opened()))
    } else if file.is_compressible
        && let Some(coding) = Compressor::choose(accepted, file.plain.length(), &shared.budget)
        && {
            copy = shared.file_copies.get(&file.plain, coding)?;
            (copy.len() as u64) < file.plain.length()
        }
    {
        (head.whole(Some(coding)), Some(OpenBody::Memory(&copy)))
    } else {
        (head.whole(None), Some(file.plain.opened()))
    };
    send_and_record(task, head, (body, HitSource::Shared), CacheStatus::local(Reason::File), None, send)
}

/// `item` is what the origin has named the page for the view counts.
#[inline]
fn send_and_record<T>(
    task: &Task,
    head: Head,
    (body, source): (Option<OpenBody>, HitSource),
    cache_status: CacheStatus,
    item: Option<&[u8]>,
    send: impl FnOnce(Hit) -> Option<T>,
) -> Option<T> {
    let Task { pipeline, request, client, site, .. } = *task;
    let length = body.as_ref().map_or(0, OpenBody::length);
    let body_bytes = if request.method == Method::Head { 0 } else { length };
    let body = if body_bytes == 0 { None } else { body };
    let sent = send(Hit { body, length, source, head, task, cache_status })?;
    let outcome = RequestOutcome { status: head.status, cache: cache_status, wait: None, body_bytes };
    record::request(pipeline, Some(site), client.address, Some(request), &outcome);
    finish::count_view(task, head.status, &cache_status, head.lines, item);
    Some(sent)
}
