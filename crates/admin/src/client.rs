//! The commands' side of the control socket. Each call opens a connection, and blocks until the response has arrived.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use forecourt_config::Network;
use forecourt_keeper::{CONTROL_SOCKET, ClientError, ControlError, KeeperClient, ReplyReader, StateSocket};
use forecourt_runtime::http_client;
use forecourt_server::Purged;
use forecourt_server::insight::{LiveLogPage, PurgeList};
use forecourt_server::{Explanation, PurgeCause, PurgeRequest, StatusReport, views};
use forecourt_wire::url::Url;
use forecourt_wire::{Method, Request, Status};
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{ErrorBody, UrlBody};
use crate::bans::{BanBody, UnbanBody};
use crate::pools::{DrainBody, WeightBody};
use crate::renew::RenewBody;
use crate::reports::ExplainBody;
use crate::{
    BanList, Banned, ChangedServer, Findings, HistoryReport, Renewals, ServerSelector, Unbanned, Warmed,
};

const HOST: &str = "forecourt";
/// The largest response. `/read` returns sitemaps, which may have 50 MB.
const MAX_ANSWER: u64 = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);
/// The timeout of calls that wait for an origin. The origin's own timeouts normally end them sooner.
const ORIGIN_TIMEOUT: Duration = Duration::from_secs(3600);

/// A client for the API of the server that uses a given state directory.
pub struct AdminClient {
    socket: StateSocket,
    /// The keeper is asked whether the server hangs when a response is slow to come.
    keeper: KeeperClient,
}

impl AdminClient {
    /// Makes a client without connecting yet.
    pub fn new(state_dir: &Path) -> Self {
        Self { socket: StateSocket::new(state_dir, CONTROL_SOCKET), keeper: KeeperClient::new(state_dir) }
    }

    /// The server's status report.
    pub fn status(&self) -> Result<StatusReport, ClientError> {
        self.get("/status")
    }

    /// The keeper's status report, which the server fetches for us.
    pub fn keeper(&self) -> Result<forecourt_keeper::KeeperReport, ClientError> {
        self.get("/keeper")
    }

    /// What is wrong now.
    pub fn troubles(&self) -> Result<Vec<forecourt_server::Trouble>, ClientError> {
        self.get("/troubles")
    }

    /// Has the server send a test message through `[alerts]`.
    pub fn test_alerts(&self) -> Result<(), ClientError> {
        self.post("/alerts/test", &serde_json::json!({}), TIMEOUT).map(drop)
    }

    /// The recent traffic, with one point for every `step` seconds.
    pub fn history(&self, step: u64) -> Result<HistoryReport, ClientError> {
        self.get(&format!("/history?step={step}"))
    }

    /// Purges the cache. When this call succeeds, the purge is in effect and recorded on disk.
    pub fn purge(&self, order: &PurgeRequest) -> Result<Purged, ClientError> {
        let mut request = Request::new(Method::Post, HOST, "/purge");
        PurgeCause::new("forecourt purge").write_to(&mut request.headers);
        self.decode(&self.send(
            &request,
            &serde_json::to_vec(order).expect("our calls are plain data"),
            TIMEOUT,
        )?)
    }

    /// The recent purges that match `filter`, a URL query string.
    pub fn purges(&self, filter: &str) -> Result<PurgeList, ClientError> {
        self.get(&format!("/purges?{filter}"))
    }

    /// The problems that the server sees in its recent traffic.
    pub fn findings(&self) -> Result<Findings, ClientError> {
        self.get("/findings")
    }

    /// The view counts that `query`, a URL query string, asks for.
    pub fn views(&self, query: &str) -> Result<views::ViewsReport, ClientError> {
        self.get(&format!("/views?{query}"))
    }

    /// The recent requests that match `filter`, a URL query string.
    pub fn requests(&self, filter: &str) -> Result<LiveLogPage, ClientError> {
        self.get(&format!("/requests?{filter}"))
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> Result<Vec<u8>, ClientError> {
        self.call(Method::Get, "/metrics", b"", TIMEOUT)
    }

    /// What the server would do with a request for `url` with these headers, and why.
    pub fn explain(&self, url: &str, headers: Vec<(String, String)>) -> Result<Explanation, ClientError> {
        self.decode(&self.post("/explain", &ExplainBody { url: url.into(), headers }, ORIGIN_TIMEOUT)?)
    }

    /// Drains or enables the selected servers. It does not wait for their open requests to finish.
    pub fn set_drained(&self, which: ServerSelector, drained: bool) -> Result<ChangedServer, ClientError> {
        let ServerSelector { server, pool } = which;
        self.decode(&self.post("/drain", &DrainBody { server, pool, drained }, TIMEOUT)?)
    }

    /// Sets the weight of the selected servers. `None` restores the weight in the configuration file.
    pub fn set_weight(
        &self,
        ServerSelector { server, pool }: ServerSelector,
        weight: Option<u32>,
    ) -> Result<ChangedServer, ClientError> {
        self.decode(&self.post("/weight", &WeightBody { server, pool, weight }, TIMEOUT)?)
    }

    /// Bans the networks for this many seconds, or else until they are unbanned.
    pub fn ban(&self, networks: Vec<Network>, seconds: Option<u64>) -> Result<Banned, ClientError> {
        self.decode(&self.post("/ban", &BanBody { networks, seconds }, TIMEOUT)?)
    }

    /// Lifts the bans of exactly these networks.
    pub fn unban(&self, networks: Vec<Network>) -> Result<Unbanned, ClientError> {
        self.decode(&self.post("/unban", &UnbanBody { networks }, TIMEOUT)?)
    }

    /// The bans in force.
    pub fn bans(&self) -> Result<BanList, ClientError> {
        self.get("/bans")
    }

    /// Orders a host's certificate now, or all that are missing or due, and waits for the authority.
    pub fn renew(&self, host: Option<String>) -> Result<Renewals, ClientError> {
        self.decode(&self.post("/renew", &RenewBody { host }, ORIGIN_TIMEOUT)?)
    }

    /// Fetches one page into the cache.
    pub fn warm(&self, url: &Url) -> Result<Warmed, ClientError> {
        self.decode(&self.post("/warm", &UrlBody { url: url.to_string() }, ORIGIN_TIMEOUT)?)
    }

    /// The body of a page, fetched through the server itself: no name is looked up, and no other host is asked.
    pub fn read(&self, url: &Url) -> Result<Vec<u8>, ClientError> {
        self.post("/read", &UrlBody { url: url.to_string() }, ORIGIN_TIMEOUT)
    }

    fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T, ClientError> {
        self.decode(&self.call(Method::Get, target, b"", TIMEOUT)?)
    }

    fn post(&self, path: &str, value: &impl Serialize, timeout: Duration) -> Result<Vec<u8>, ClientError> {
        self.call(Method::Post, path, &serde_json::to_vec(value).expect("our calls are plain data"), timeout)
    }

    fn call(
        &self,
        method: Method,
        path: &str,
        body: &[u8],
        timeout: Duration,
    ) -> Result<Vec<u8>, ClientError> {
        self.send(&Request::new(method, HOST, path), body, timeout)
    }

    fn send(&self, request: &Request, body: &[u8], timeout: Duration) -> Result<Vec<u8>, ClientError> {
        let stream = self.socket.connect()?;
        let trouble = || self.keeper.server_trouble();
        let server = ReplyReader { stream, peer: "the server", max_wait: timeout, trouble: &trouble };
        let (status, answer) = exchange(server, request, body).map_err(|error| self.socket.broken(error))?;
        if status == Status::OK {
            return Ok(answer);
        }
        let ErrorBody { error } = self.decode(&answer)?;
        Err(ClientError::Refused(ControlError { message: error, is_usage: status.0 == 400 }))
    }

    fn decode<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<T, ClientError> {
        serde_json::from_slice(answer).map_err(|error| self.socket.broken(error.into()))
    }
}

fn exchange(mut server: ReplyReader, request: &Request, body: &[u8]) -> io::Result<(Status, Vec<u8>)> {
    server.stream.write_all(&http_client::encode(request, body))?;
    let mut bytes = Vec::new();
    if server.take(MAX_ANSWER).read_to_end(&mut bytes)? as u64 == MAX_ANSWER {
        return Err(io::Error::other(format!("the answer is larger than {} MB", MAX_ANSWER >> 20)));
    }
    // The socket blocks, so the exchange is decoded afterwards from memory, where nothing has to wait.
    let decoding = http_client::fetch(tokio::io::join(&bytes[..], Vec::new()), request, b"", bytes.len());
    let (head, body) = decoding.now_or_never().expect("memory is always ready").map_err(io::Error::other)?;
    Ok((head.status, body))
}
