//! The [`Plan`], which is the result of reading a configuration file.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AcmeSettings, Admin, Alerts, Cgi, ClusterPlan, JobQueue, Networks, NodesPlan, PoolPlan, Sites, Source,
};

/// Everything that the server is to do. A plan is checked, complete and never changed, and its paths are resolved.
///
/// A field that is named after a top-level key has that key's meaning: see docs/configuration.md.
#[derive(Debug)]
pub struct Plan {
    pub listen: Vec<SocketAddr>,
    pub listen_tls: Vec<SocketAddr>,
    pub http3: bool,
    pub acme: AcmeSettings,
    pub admin: Admin,
    pub alerts: Option<Alerts>,
    pub state_dir: PathBuf,
    /// The user that the server runs as.
    pub user: Option<String>,
    pub threads: usize,
    pub memory: u64,
    pub disk: u64,
    /// The log for requests that belong to no site. Each site has its own setting.
    pub access_log: Option<AccessLogPlan>,
    pub trusted_proxies: Networks,
    pub proxy_protocol: crate::ProxyProtocol,
    pub purge_from: Networks,
    /// The slowest upload in bytes a second, or zero for no limit.
    pub min_upload_rate: u64,
    pub timeouts: Timeouts,
    pub cluster: Option<ClusterPlan>,
    /// The named pools, sorted by name, and then one pool for each mount and each `forward_auth` service.
    pub pools: Vec<PoolPlan>,
    pub nodes: Option<NodesPlan>,
    pub queues: Vec<Arc<JobQueue>>,
    pub sites: Sites,
    /// The CGI directories of all sites.
    pub cgi: Vec<Arc<Cgi>>,
    /// The htpasswd files that the `auth` guards name.
    pub password_files: Vec<PathBuf>,
    /// Files and directories that are never served, even from under a `root`.
    pub private_paths: Vec<PathBuf>,
    /// The text that the plan was made from, so that `explain` can name the line behind a decision.
    pub source: Source,
}

/// Where requests are logged, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessLogPlan {
    pub path: PathBuf,
    pub format: LogFormat,
}

/// The format of the access log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Combined,
    Json,
}

/// How long the server waits for clients.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The wait for a whole request head.
    pub head: Duration,
    /// The wait for more of a request's body.
    pub body: Duration,
    /// The wait for the client to take more of a response.
    pub send: Duration,
    /// The wait for the next request on a connection.
    pub idle: Duration,
    /// The wait for open requests to finish when the server stops.
    pub stop: Duration,
    /// The wait for open connections to end after another server has taken over.
    pub retire: Duration,
}
