//! The responses that we make ourselves.

use bytes::Bytes;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_runtime::{Body, Fault};
use forecourt_wire::{Request, ResponseHead, Status, name};

use super::{Pipeline, Response};

impl Pipeline {
    /// The site's page for this status, or our plain one with `text`, which never holds anything that a client sent.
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
                self.shared.log.warn("overloaded: a request was refused, because the share of `memory` for requests is used up");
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

    pub(super) fn own_response(
        &self,
        status: Status,
        reason: Reason,
        media_type: &str,
        body: Body,
    ) -> Response {
        let date = self.shared.clock.now().to_http_date();
        let fields = [
            ("Date", date.as_str()),
            ("Content-Type", media_type),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
        ];
        Response::new(
            ResponseHead { status, headers: fields.into_iter().collect() },
            body,
            CacheStatus::local(reason),
        )
    }
}

fn plain_page(status: Status, text: &str) -> String {
    let phrase = status.phrase();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>{status} {phrase}</title>\n\
         <body style=\"font: 1.1rem/1.5 system-ui, sans-serif; max-width: 34rem; margin: 15vh auto; padding: 0 1rem\">\n\
         <h1>{status} {phrase}</h1>\n<p>{text}</p>\n"
    )
}
