//! Pools of origin servers: choosing one, connecting to it, and one exchange with it in HTTP/1 or FastCGI.
//! Also CGI scripts, which are origins that live for one request.

mod cgi;
mod connections;
mod current;
mod dispatch;
mod exchange;
mod fastcgi;
mod gateway;
mod lease;
mod outcomes;
mod pool;
mod probe;
mod send;
mod sticky;
mod url_kinds;
mod watch;

use std::task::Context;
use std::time::Duration;

use forecourt_runtime::{Body, Fault, Log, Reader};
use forecourt_wire::cgi::CgiVariables;
use forecourt_wire::{Request, ResponseHead};

pub use cgi::CgiRunner;
pub use connections::{Connections, OriginTls};
pub use current::CurrentRequest;
pub use dispatch::{
    ChallengeCounts, ChallengeEvent, ChallengeStep, ClassStatus, DemandStatus, Occupancy, PoolRefusal,
    PoolStatus, Priority, RefusalCounts, Requester, ServerStatus,
};
pub use outcomes::PoolVerdict;
pub use pool::Pool;
pub use probe::{probe, read_page};
pub use url_kinds::{UrlKind, UrlTime};

/// A callback that returns whom a request now counts for in the queue, or `None` if nobody wants the response any more. It
/// is called only while the request waits, and may arrange a wake-up for when its result changes.
pub type Urgency<'a> = &'a dyn Fn(&mut Context) -> Option<Requester>;

/// A request as it is to be sent. Its headers hold no framing fields.
pub struct OriginRequest<'a> {
    pub request: &'a Request,
    /// The request before any rewrite or prefix, which is what the operator is shown.
    pub shown: &'a Request,
    pub body: Option<Body>,
    /// The variables that FastCGI and CGI send instead of the request's head. Both protocols need the body's length.
    pub variables: CgiVariables,
    /// The log for what a script writes to its standard error.
    pub log: &'a Log,
    /// The name of the request's site, with which those lines are labelled.
    pub site: &'a str,
    /// Called with each 1xx response except 101.
    pub on_interim: &'a dyn Fn(ResponseHead),
    /// Requests with the same value go to the same server.
    pub affinity: Option<u64>,
    /// Set if the cache has a stale copy, so that it is not worth waiting for a server to come up or in a slow queue.
    pub has_fallback: bool,
    /// Whom the request counts for, unless it waits and `urgency` says otherwise.
    pub requester: Requester,
    /// Set if an overloaded pool may refuse the request with [`PoolRefusal::Challenge`].
    pub can_be_challenged: bool,
    pub urgency: Urgency<'a>,
    /// Replaces the `timeout` of the pool or script. A job uses its queue's.
    pub timeout: Option<Duration>,
}

impl<'a> OriginRequest<'a> {
    pub fn new(
        request: &'a Request,
        body: Option<Body>,
        log: &'a Log,
        on_interim: &'a dyn Fn(ResponseHead),
    ) -> Self {
        let (variables, urgency) = (CgiVariables::default(), &|_: &mut Context| Some(Requester::default()));
        let (shown, affinity, has_fallback, timeout) = (request, None, false, None);
        let (requester, can_be_challenged) = (Requester::default(), false);
        Self {
            request,
            shown,
            body,
            variables,
            log,
            site: "",
            on_interim,
            affinity,
            has_fallback,
            requester,
            can_be_challenged,
            urgency,
            timeout,
        }
    }

    /// Takes the body for sending. A buffered body is also left in place, so that the request can be sent again.
    fn body_to_send(&mut self) -> Option<Body> {
        self.body.as_ref().and_then(Body::duplicate).or_else(|| self.body.take())
    }
}

/// An origin's final response, without framing or hop-by-hop fields.
pub struct OriginResponse {
    pub head: ResponseHead,
    /// The body. For HEAD it is empty, but has the length that the origin stated.
    pub body: Body,
    /// The connection to the origin, after a 101.
    pub tunnel: Option<Box<Reader>>,
    /// The ID of the server that answered, or zero for a CGI script.
    pub server: u64,
    pub times: OriginTimes,
}

/// How long a request took until its response began, in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct OriginTimes {
    pub in_queue: u64,
    pub at_server: u64,
}

impl OriginResponse {
    fn new(head: ResponseHead, body: Body) -> Self {
        Self { head, body, tunnel: None, server: 0, times: OriginTimes::default() }
    }
}

/// Why an origin gave no response. Most variants name the server or the script.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {0}: {1}")]
    Unreachable(String, Fault),
    #[error("cannot connect to {0}: the limit on open files is reached")]
    NoDescriptor(String),
    #[error("{0} did not answer in time")]
    TimedOut(String),
    #[error("{0} closed the connection without answering")]
    HungUp(String),
    #[error("{0} ended without any output")]
    NoOutput(String),
    #[error(
        "an event stream was refused, because it would hold the last slot that is left for other requests"
    )]
    TooManyStreams,
    #[error("cannot read the answer of {0}: {1}")]
    Garbled(String, Fault),
    #[error("{0} has had no free turn for too long")]
    Busy(String),
    /// The pool had no slot for the request, and has already logged that.
    #[error(transparent)]
    Refused(PoolRefusal),
    /// The client's upload failed, which is not the origin's fault.
    #[error("cannot read the request's body: {0}")]
    Upload(Fault),
}

impl Error {
    /// Whether the origin is known to have run the request, or may still be running it.
    pub fn has_run(&self) -> bool {
        matches!(self, Self::TimedOut(_) | Self::NoOutput(_) | Self::Garbled(..) | Self::TooManyStreams)
    }

    fn while_reading(origin: &str, fault: Fault) -> Self {
        match fault {
            Fault::TimedOut => Self::TimedOut(origin.into()),
            fault => Self::Garbled(origin.into(), fault),
        }
    }
}
