//! Responses on their way to a client, whichever protocol carries them.
//!
//! `head` writes the head of a stored response or a file, `ranges` cuts a body, `edits` applies a site's header
//! settings, and `error` makes Forecourt's own error pages. Nothing here decides who answers a request.

pub mod cors;
pub mod edits;
mod error;
pub mod head;
pub mod ranges;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::{CacheStatus, Reason};
use forecourt_esi::EsiTemplate;
use forecourt_runtime::{Body, Reader, event_loop};
use forecourt_wire::{Name, ResponseHead, Status, name};

pub use error::HttpError;

use crate::insight::OriginWait;

thread_local! {
    /// The current second and its text. Formatting a date would cost a file's response as much as the rest of its head.
    static DATE: RefCell<(u64, String)> = RefCell::default();
}

/// A response from the full path.
pub struct Response {
    /// The head, without framing fields and without our `Cache-Status`.
    pub head: ResponseHead,
    /// For a HEAD request the body is not read, but it has the length to announce.
    pub body: Body,
    pub cache_status: CacheStatus,
    /// After a 101: the connection to the origin, and how long it may be silent.
    pub(crate) tunnel: Option<(Box<Reader>, Duration)>,
    /// Set while the response is an ESI template that has yet to be assembled.
    pub(crate) markup: Option<Markup>,
    pub(crate) recipients: Recipients,
    /// How long the client waited for an origin.
    pub(crate) wait: Option<OriginWait>,
}

/// What the pipeline knows about who may see a [`Response`], beyond what its headers say.
#[derive(Clone, Copy, PartialEq)]
pub enum Recipients {
    Unknown,
    /// It is a stranger's response that logged-in visitors may be given too.
    Everybody,
    /// It is for one logged-in visitor, and no header that the site sets can make it public.
    OneVisitor,
}

/// Where the ESI template of a [`Response`] is.
pub enum Markup {
    /// The template comes from the cache, and the response's body is empty.
    Parsed(Arc<EsiTemplate>),
    /// The template is the response's body, as the origin sent it.
    Unread,
}

impl Response {
    pub(crate) fn new(head: ResponseHead, body: Body, cache_status: CacheStatus) -> Self {
        Self {
            head,
            body,
            cache_status,
            tunnel: None,
            markup: None,
            recipients: Recipients::Unknown,
            wait: None,
        }
    }

    pub(crate) fn redirect(status: Status, location: &str) -> Self {
        let mut head = dated_head(status);
        head.headers.append(name::LOCATION, location);
        Self::new(head, Body::empty(), CacheStatus::local(Reason::Redirect))
    }

    /// A response that Forecourt makes itself, and that no cache may store.
    pub(crate) fn own(status: Status, reason: Reason, media_type: &str, body: impl Into<Body>) -> Self {
        let mut head = dated_head(status);
        head.headers.append(name::CONTENT_TYPE, media_type);
        head.headers.append(name::CACHE_CONTROL, "no-store");
        head.headers.append(Name::new("X-Content-Type-Options"), "nosniff");
        Self::new(head, body.into(), CacheStatus::local(reason))
    }
}

/// A head whose only field is `Date`.
pub fn dated_head(status: Status) -> ResponseHead {
    ResponseHead { status, headers: with_date(|date| [("Date", date)].into_iter().collect()) }
}

/// Calls `action` with the present time in the form of `Date`.
#[inline]
pub fn with_date<T>(action: impl FnOnce(&str) -> T) -> T {
    let now = event_loop::now();
    DATE.with_borrow_mut(|(second, text)| {
        if *second != now.0 / 1000 {
            (*second, *text) = (now.0 / 1000, now.to_http_date());
        }
        action(text)
    })
}
