//! Pools of origin servers: choosing one, connecting to it, and one exchange with it in HTTP/1 or FastCGI.
//! Also CGI scripts, which are origins that live for one request.

mod cgi;
mod connections;
mod exchange;
mod fastcgi;
mod gateway;
mod pool;

use forecourt_runtime::{Body, Fault, Log, Reader};
use forecourt_wire::cgi::Variables;
use forecourt_wire::{Request, ResponseHead};

pub use cgi::CgiRunner;
pub use connections::Connections;
pub use pool::{Pool, PoolStatus, ServerStatus};

/// A request as it is to be sent. Its headers hold no framing fields.
pub struct Outgoing<'a> {
    pub request: &'a Request,
    pub body: Option<Body>,
    /// For FastCGI and CGI, which send these instead of the request's head, and need the body's length.
    pub variables: Variables,
    /// Gets what a script writes to its standard error.
    pub log: &'a Log,
    /// Gets each 1xx response but 101.
    pub on_interim: &'a dyn Fn(ResponseHead),
}

/// An origin's final response, without framing or hop-by-hop fields.
pub struct Answer {
    pub head: ResponseHead,
    /// For HEAD it is empty, but has the length that the origin stated.
    pub body: Body,
    /// After a 101, the connection.
    pub tunnel: Option<Reader>,
}

/// Each names the server or the script.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {0}: {1}")]
    Unreachable(String, Fault),
    #[error("{0} did not answer in time")]
    TimedOut(String),
    #[error("{0} closed the connection without answering")]
    HungUp(String),
    #[error("cannot read the answer of {0}: {1}")]
    Garbled(String, Fault),
    #[error("{0} has had no free turn for too long")]
    Busy(String),
    /// The client's fault, not the origin's.
    #[error("cannot read the request's body: {0}")]
    Upload(Fault),
}
