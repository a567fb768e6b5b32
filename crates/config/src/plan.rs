//! What the server is to do. A plan is checked, complete and never changed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::{AcmeSettings, Admin, Cgi, ClusterPlan, JobQueue, Networks, NodesPlan, PoolPlan, Sites, Source};

#[derive(Debug)]
pub struct Plan {
    pub listen: Vec<SocketAddr>,
    pub listen_tls: Vec<SocketAddr>,
    pub http3: bool,
    pub acme: AcmeSettings,
    pub admin: Admin,
    pub state_dir: PathBuf,
    /// Whom the server runs as.
    pub user: Option<String>,
    pub threads: usize,
    pub memory: u64,
    pub disk: u64,
    pub access_log: Option<PathBuf>,
    pub access_log_format: LogFormat,
    pub trusted_proxies: Networks,
    pub proxy_protocol: crate::ProxyProtocol,
    pub purge_from: Networks,
    /// In bytes a second. Zero for none.
    pub min_upload_rate: u64,
    pub timeouts: Timeouts,
    pub cluster: Option<ClusterPlan>,
    pub pools: Vec<PoolPlan>,
    pub nodes: Option<NodesPlan>,
    pub queues: Vec<Arc<JobQueue>>,
    pub sites: Sites,
    pub cgi: Vec<Arc<Cgi>>,
    pub password_files: Vec<PathBuf>,
    /// Files and folders that are never served, even from under a `root`.
    pub private_paths: Vec<PathBuf>,
    /// What it was made from, for telling which line is behind a decision.
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Combined,
    Json,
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
