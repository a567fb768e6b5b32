//! `cache.anonymous_first`: giving a logged-in visitor the file that strangers get.
//!
//! The request is made without its credentials, so the response cannot hold anything of the visitor's. If that response
//! is not a file for everybody, it is dropped, and the request goes on as it would have.

use std::sync::Arc;

use forecourt_cache::policy::{self, DetachedQuery, Visitor};
use forecourt_cache::{Entry, LookupMode, Reason, ServedFrom};
use forecourt_wire::{Method, Request, Timestamp};

use super::action::{self, Action};
use super::{Task, cached};
use crate::response::{Recipients, Response};

/// A logged-in visitor's request as a stranger would have made it.
pub struct StrangerFirst {
    pub request: Request,
    query: DetachedQuery,
    /// What to do if a stranger's response will not serve.
    pub otherwise: Action,
}

/// Puts the attempt as a stranger before another action, where the setting asks for that.
pub fn decide(task: &Task, otherwise: Action) -> Action {
    let policy = &task.rules.cache;
    if !policy.anonymous_first || !matches!(task.request.method, Method::Get | Method::Head) {
        return otherwise;
    }
    let Request { method, target, version, headers } = task.request;
    let headers = policy::without_credentials(headers, policy);
    let request = Request { method: method.clone(), target: target.clone(), version: *version, headers };
    match as_stranger(task, &request).query() {
        Ok(query) if query.visitor == Visitor::Anonymous => {
            let query = query.detach();
            Action::AnonymousFirst(Box::new(StrangerFirst { request, query, otherwise }))
        }
        _ => otherwise,
    }
}

/// The task for a visitor's request without its credentials.
pub fn as_stranger<'a>(task: &Task<'a>, request: &'a Request) -> Task<'a> {
    Task { request, user: None, on_interim: &drop, ..*task }
}

impl StrangerFirst {
    /// The fresh copy in memory, if that is for everybody.
    pub fn hit(&self, task: &Task, now: Timestamp) -> Option<Arc<Entry>> {
        let query = self.query.attach(&self.request.headers, &task.rules.cache);
        task.shared().cache.hit(&query, now).filter(|entry| entry.is_for_everybody())
    }
}

pub async fn answer(task: &Task<'_>, first: &StrangerFirst) -> Response {
    let (cache, now) = (&task.shared().cache, task.shared().clock.now());
    let stranger = as_stranger(task, &first.request);
    let query = stranger.attach(&first.query);
    let has_private_copy =
        || matches!(&first.otherwise, Action::LoggedIn(own) if own.hit(task, now).is_some());
    if first.hit(task, now).is_some() || !(cache.was_useless(&query) || has_private_copy()) {
        let response = cached::answer(&stranger, &query, LookupMode::Normal).await;
        let status = response.cache_status;
        let has_answer = status.ttl.is_some()
            || matches!(status.source, ServedFrom::Forwarded(forward) if forward.status.is_some());
        // The visitor has waited in vain once, and would only do so again.
        let has_waited =
            matches!(status.reason, Some(Reason::OriginTimeout | Reason::QueueTimeout | Reason::ClientLeft));
        if response.recipients == Recipients::Everybody || (has_waited && !has_answer) {
            return response;
        }
        if has_answer && !status.is_outage() {
            cache.note_useless(&query);
        }
    }
    Box::pin(action::answer(task, &first.otherwise, None)).await
}
