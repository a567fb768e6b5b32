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
mod pool;
mod probe;
mod send;
mod sticky;
mod watch;

use std::task::Context;
use std::time::Duration;

use forecourt_runtime::{Body, Fault, Log, Reader};
use forecourt_wire::cgi::CgiVariables;
use forecourt_wire::{Request, ResponseHead};

pub use cgi::CgiRunner;
pub use connections::Connections;
pub use current::CurrentRequest;
pub use dispatch::{PoolStatus, Priority, Refusal, Refusals, ServerStatus};
pub use pool::Pool;
pub use probe::{probe, read_page};

/// How urgent a request is by now, or `None` if nobody wants its answer any more. It is asked only while the request
/// has to wait, and may arrange a wake-up for when its answer changes.
pub type Demand<'a> = &'a dyn Fn(&mut Context) -> Option<Priority>;

/// A request as it is to be sent. Its headers hold no framing fields.
pub struct Outgoing<'a> {
    pub request: &'a Request,
    /// What the operator is shown: the request before any rewrite or prefix.
    pub shown: &'a Request,
    pub body: Option<Body>,
    /// For FastCGI and CGI, which send these instead of the request's head, and need the body's length.
    pub variables: CgiVariables,
    /// Gets what a script writes to its standard error.
    pub log: &'a Log,
    /// Gets each 1xx response but 101.
    pub on_interim: &'a dyn Fn(ResponseHead),
    /// Requests with the same value go to the same server.
    pub affinity: Option<u64>,
    /// There is a stale copy, so it is not worth waiting for a server to come up.
    pub has_fallback: bool,
    pub demand: Demand<'a>,
    /// Replaces the `timeout` of the pool or script. A job has that of its queue.
    pub timeout: Option<Duration>,
}

impl<'a> Outgoing<'a> {
    pub fn new(
        request: &'a Request,
        body: Option<Body>,
        log: &'a Log,
        on_interim: &'a dyn Fn(ResponseHead),
    ) -> Self {
        let (variables, demand) = (CgiVariables::default(), &|_: &mut Context| Some(Priority::Anonymous));
        let shown = request;
        Self {
            request,
            shown,
            body,
            variables,
            log,
            on_interim,
            affinity: None,
            has_fallback: false,
            demand,
            timeout: None,
        }
    }

    /// A body that is at hand also stays here, so that the request can be sent again.
    fn body_to_send(&mut self) -> Option<Body> {
        self.body.as_ref().and_then(Body::duplicate).or_else(|| self.body.take())
    }
}

/// An origin's final response, without framing or hop-by-hop fields.
pub struct Answer {
    pub head: ResponseHead,
    /// For HEAD it is empty, but has the length that the origin stated.
    pub body: Body,
    /// After a 101, the connection.
    pub tunnel: Option<Box<Reader>>,
    /// Which server of a pool gave it. Zero for a CGI script.
    pub server: u64,
    pub times: Times,
}

/// What a request has cost until its answer began, in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub in_queue: u64,
    pub at_server: u64,
}

impl Answer {
    fn new(head: ResponseHead, body: Body) -> Self {
        Self { head, body, tunnel: None, server: 0, times: Times::default() }
    }
}

/// Most name the server or the script.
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
    /// The pool has told the log.
    #[error(transparent)]
    Refused(Refusal),
    /// The client's fault, not the origin's.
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
