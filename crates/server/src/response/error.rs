//! Forecourt's own error responses. Any step can return an [`HttpError`], and one function turns it into a page.

use std::borrow::Cow;

use bytes::Bytes;
use forecourt_cache::Reason;
use forecourt_config::Plan;
use forecourt_runtime::{Fault, Log};
use forecourt_wire::{Name, Request, Status, name, url};

use super::Response;
use crate::{error_log, request_id};

/// Why a request gets an error page, and what that page says.
pub struct HttpError {
    status: Status,
    reason: Reason,
    text: Cow<'static, str>,
    header: Option<(Name<'static>, String)>,
}

impl HttpError {
    pub fn new(status: u16, reason: Reason, text: impl Into<Cow<'static, str>>) -> Self {
        let header = (status == 503).then(|| (name::RETRY_AFTER, "1".into()));
        Self { status: Status(status), reason, text: text.into(), header }
    }

    /// The error for a request that could not be read to its end. Running out of memory is logged too.
    pub fn of_fault(fault: &Fault, log: &Log) -> Self {
        let (status, text) = match fault {
            Fault::Protocol(error) => (error.status().0, format!("The request cannot be read: {error}.")),
            Fault::Io(_) => (400, "The request broke off.".into()),
            Fault::TimedOut => (408, "The request took too long to arrive.".into()),
            Fault::TooLarge => (413, "The upload is larger than this site accepts.".into()),
            Fault::OutOfMemory => {
                error_log::warn_overloaded(log);
                return Self::new(503, Reason::Overloaded, "The site is too busy just now.");
            }
        };
        Self::new(status, Reason::BadRequest, text)
    }

    /// Sets the one header that goes with this status, such as `Retry-After` or `Allow`.
    pub fn with_header(self, name: Name<'static>, value: impl ToString) -> Self {
        Self { header: Some((name, value.to_string())), ..self }
    }

    /// The site's `error_page` for this status, or else our plain page. `request` is `None` if it could not be read.
    pub fn into_response(self, plan: &Plan, request: Option<&Request>) -> Response {
        let Self { status, reason, text, header } = self;
        let rules = request.and_then(|request| {
            Some(plan.sites.for_request(request)?.rules(url::host_of(request.authority()), &request.target))
        });
        let id = request.and_then(request_id::of);
        let mut response = match rules.as_ref().and_then(|rules| rules.error_page(status)) {
            Some(page) => {
                Response::own(status, reason, page.media_type, Bytes::from_owner(page.content.clone()))
            }
            None => Response::own(status, reason, "text/html; charset=utf-8", plain_page(status, &text, id)),
        };
        if let Some((name, value)) = header {
            response.head.headers.append(name, value);
        }
        if let Some(id) = id {
            response.head.headers.append(request_id::HEADER, id);
        }
        response
    }
}

fn plain_page(status: Status, text: &str, id: Option<&str>) -> String {
    let id = id.map(|id| format!("<p><small>Request ID: {id}</small></p>\n")).unwrap_or_default();
    let (phrase, text) = (status.phrase(), text.replace('&', "&amp;").replace('<', "&lt;"));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>{status} {phrase}</title>\n\
         <body style=\"font: 1.1rem/1.5 system-ui, sans-serif; max-width: 34rem; margin: 15vh auto; padding: 0 1rem\">\n\
         <h1>{status} {phrase}</h1>\n<p>{text}</p>\n{id}"
    )
}
