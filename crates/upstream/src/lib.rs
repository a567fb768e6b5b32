//! Pools of origin servers: choosing one, connecting to it, and one HTTP/1 exchange with it.

mod connections;
mod exchange;
mod pool;

use forecourt_config::ServerAddress;
use forecourt_runtime::{Body, Fault, Reader};
use forecourt_wire::{Request, ResponseHead};

pub use connections::Connections;
pub use pool::{Pool, PoolStatus, ServerStatus};

/// A request as it is to be sent. Its headers hold no framing fields.
pub struct Outgoing<'a> {
    pub request: &'a Request,
    pub body: Option<Body>,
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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {0}: {1}")]
    Unreachable(ServerAddress, Fault),
    #[error("{0} did not answer in time")]
    TimedOut(ServerAddress),
    #[error("{0} closed the connection without answering")]
    HungUp(ServerAddress),
    #[error("cannot read the answer of {0}: {1}")]
    Garbled(ServerAddress, Fault),
    /// The client's fault, not the origin's.
    #[error("cannot read the request's body: {0}")]
    Upload(Fault),
}
