//! What the server is to do. A plan is checked, complete and never changed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::{Acme, Cgi, JobQueue, Networks, PoolPlan, Sites};

#[derive(Debug)]
pub struct Plan {
    pub listen: Vec<SocketAddr>,
    pub listen_tls: Vec<SocketAddr>,
    pub http3: bool,
    pub acme: Acme,
    pub state_dir: PathBuf,
    /// Whom the server runs as.
    pub user: Option<String>,
    pub threads: usize,
    pub memory: u64,
    pub disk: u64,
    pub access_log: Option<PathBuf>,
    pub trusted_proxies: Networks,
    pub purge_from: Networks,
    /// In bytes a second. Zero for none.
    pub min_upload_rate: u64,
    pub timeouts: Timeouts,
    pub pools: Vec<PoolPlan>,
    pub queues: Vec<Arc<JobQueue>>,
    pub sites: Sites,
    pub cgi: Vec<Arc<Cgi>>,
    pub password_files: Vec<PathBuf>,
    /// Files and folders that are never served, even from under a `root`.
    pub private_paths: Vec<PathBuf>,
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
    /// For what is open to end, when another server has taken over.
    pub retire: Duration,
}
