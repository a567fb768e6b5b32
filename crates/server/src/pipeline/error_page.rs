//! The responses that we make ourselves.

use bytes::Bytes;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_runtime::{Body, Fault};
use forecourt_wire::{Name, Request, ResponseHead, Status, name};

use super::{Pipeline, Response};

impl Pipeline {
    /// The site's page for this status, or our plain one with `text`.
    pub(crate) fn refuse(
        &self,
        request: Option<&Request>,
        status: Status,
        reason: Reason,
        text: &str,
    ) -> Response {
        let rules = request.and_then(|request| self.rules(request));
        let mut response = match rules.as_ref().and_then(|rules| rules.error_page(status)) {
            Some(page) => self.own_response(
                status,
                reason,
                page.media_type,
                Bytes::from_owner(page.content.clone()).into(),
            ),
            None => {
                self.own_response(status, reason, "text/html; charset=utf-8", plain_page(status, text).into())
            }
        };
        if status.0 == 503 {
            response.head.headers.append(name::RETRY_AFTER, "1");
        }
        response
    }

    /// For a request that could not be read to its end.
    pub(crate) fn refuse_for(&self, request: Option<&Request>, fault: &Fault) -> Response {
        let (status, text) = match fault {
            Fault::Protocol(error) => (error.status().0, format!("The request cannot be read: {error}.")),
            Fault::Io(_) => (400, "The request broke off.".into()),
            Fault::TimedOut => (408, "The request took too long to arrive.".into()),
            Fault::TooLarge => (413, "The upload is larger than this site accepts.".into()),
            Fault::OutOfMemory => {
                self.shared.warn_overloaded();
                return self.refuse(
                    request,
                    Status(503),
                    Reason::Overloaded,
                    "The site is too busy just now.",
                );
            }
        };
        self.refuse(request, Status(status), Reason::BadRequest, &text)
    }

    pub(super) fn redirect(&self, status: Status, location: &str) -> Response {
        let mut head = self.dated_head(status);
        head.headers.append(name::LOCATION, location);
        Response::new(head, Body::empty(), CacheStatus::local(Reason::Redirect))
    }

    pub(super) fn dated_head(&self, status: Status) -> ResponseHead {
        ResponseHead { status, headers: self.with_date(|date| [("Date", date)].into_iter().collect()) }
    }

    pub(super) fn own_response(
        &self,
        status: Status,
        reason: Reason,
        media_type: &str,
        body: Body,
    ) -> Response {
        let mut head = self.dated_head(status);
        head.headers.append(name::CONTENT_TYPE, media_type);
        head.headers.append(name::CACHE_CONTROL, "no-store");
        head.headers.append(Name::new("X-Content-Type-Options"), "nosniff");
        Response::new(head, body, CacheStatus::local(reason))
    }
}

fn plain_page(status: Status, text: &str) -> String {
    let (phrase, text) = (status.phrase(), text.replace('&', "&amp;").replace('<', "&lt;"));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>{status} {phrase}</title>\n\
         <body style=\"font: 1.1rem/1.5 system-ui, sans-serif; max-width: 34rem; margin: 15vh auto; padding: 0 1rem\">\n\
         <h1>{status} {phrase}</h1>\n<p>{text}</p>\n"
    )
}
