//! What the server is to do. A plan is checked, complete and never changed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Networks, ServerAddress, Sites};

#[derive(Debug)]
pub struct Plan {
    pub listen: Vec<SocketAddr>,
    pub state_dir: PathBuf,
    pub threads: usize,
    pub memory: u64,
    pub disk: u64,
    pub access_log: Option<PathBuf>,
    pub trusted_proxies: Networks,
    pub purge_from: Networks,
    pub timeouts: Timeouts,
    pub pools: Vec<PoolPlan>,
    pub sites: Sites,
}

/// How long we wait for clients.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For a whole request head.
    pub head: Duration,
    /// For more of a request's body.
    pub body: Duration,
    /// For the client to take more of a response.
    pub send: Duration,
    /// For the next request on a connection.
    pub idle: Duration,
    /// For open requests to finish, when the server stops.
    pub stop: Duration,
}

/// A place in [`Plan::pools`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub usize);

#[derive(Clone, Debug)]
pub struct PoolPlan {
    pub name: String,
    pub servers: Vec<ServerAddress>,
    pub connect_timeout: Duration,
    /// For a response to begin, and then for more of it.
    pub timeout: Duration,
    /// For more of an event stream, or for either side of a WebSocket.
    pub stream_timeout: Duration,
}
