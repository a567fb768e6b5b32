//! Asking the application for a session or for a copy, and judging its answer. `explain` asks in the same way, but
//! records nothing.

use std::sync::Arc;

use forecourt_cache::policy::sharing::{Audience, SHARE, SharingReport};
use forecourt_cache::{FetchPermit, Login, Reason, Session};
use forecourt_esi::MarkedPage;
use forecourt_runtime::{Body, Fault};
use forecourt_upstream::{Error, OriginResponse};
use forecourt_wire::{Method, Request, name};

use super::markers::{self, Unusable};
use crate::pipeline::{Task, origin};

/// The application's answer to a request with `Forecourt-Share`.
pub struct SharedAnswer {
    pub response: OriginResponse,
    pub report: Box<SharingReport>,
    /// The session that the answer describes. It may have ended by now.
    pub session: Option<Arc<Session>>,
}

/// The request that asks which session a login stands for. It is the client's own, so that an application may answer it
/// with the ordinary page.
pub fn session_request(task: &Task) -> Request {
    let mut request = Request { method: Method::Get, ..task.request.clone() };
    request.headers.set(SHARE, "session");
    request
}

/// Sends a request with `Forecourt-Share`, and records the session that its answer describes.
pub async fn ask(
    task: &Task<'_>,
    login: &Login,
    mut request: Request,
    permit: Option<&FetchPermit>,
) -> Result<SharedAnswer, Error> {
    let cache = &task.shared().cache;
    let fetch =
        cache.begin_session_fetch((task.site.name(), login), &task.request.headers, &task.rules.cache);
    let (response, mut report) = origin::ask_to_share(task, &mut request, permit).await?;
    let Some(facts) = report.session.take() else {
        return Ok(SharedAnswer { response, report, session: None });
    };
    let facts = facts.inspect_err(|mistake| task.warn(Reason::NoSession, mistake));
    let session = facts.ok().map(|facts| fetch.describe(facts, &request.headers));
    if !task.client.is_dry_run {
        fetch.record(session.as_ref());
    }
    Ok(SharedAnswer { response, report, session })
}

impl SharedAnswer {
    /// Whether the answer only describes a session, and the client loses nothing if it is dropped.
    pub fn is_only_session(&self) -> bool {
        self.report.audience == Some(Audience::Session)
            && self.session.is_some()
            && !self.response.head.headers.has(name::SET_COOKIE)
    }

    /// Reads and cuts the body, if it has markers. The error is [`Reason::Markers`] if no such answer could ever be used.
    pub async fn read_page(&mut self, task: &Task<'_>) -> Result<Option<Arc<MarkedPage>>, Reason> {
        let Some(markers) = self.report.markers.as_mut() else { return Ok(None) };
        let outcome = match markers {
            Ok(markers) => {
                let body = std::mem::replace(&mut self.response.body, Body::empty());
                markers::read_page(task, &mut self.response.head, body, std::mem::take(markers)).await
            }
            Err(mistake) => Err(Unusable::Always(mistake)),
        };
        outcome.map(Some).map_err(|unusable| match unusable {
            Unusable::Always(cause) => {
                task.warn(Reason::Markers, format_args!("the shared page cannot be used: {cause}"));
                Reason::Markers
            }
            Unusable::Fault(Fault::OutOfMemory) => Reason::Overloaded,
            Unusable::Fault(fault) => {
                task.warn(Reason::OriginGarbled, format_args!("the shared page broke off: {fault}"));
                Reason::OriginGarbled
            }
        })
    }
}
