//! The commands' end of the control socket. Its calls block.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use forecourt_keeper::{CONTROL_SOCKET, ClientError, ReplyReader, StateSocket};
use forecourt_runtime::http_client;
use forecourt_server::Purged;
use forecourt_server::insight::Recent;
use forecourt_server::{Explanation, Order, Report, views};
use forecourt_wire::url::Url;
use forecourt_wire::{Method, Request, Status};
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{Page, Refusal};
use crate::reports::Question;
use crate::steer::{Drain, Weight};
use crate::{Choice, Findings, History, Steered, Warmed};

/// The sitemap protocol allows 50 MB.
const MAX_ANSWER: u64 = 64 << 20;
const QUICK: Duration = Duration::from_secs(60);
/// For calls that wait for an origin, which has timeouts of its own.
const SLOW: Duration = Duration::from_secs(3600);

pub struct Client {
    socket: StateSocket,
    /// It knows whether the server hangs.
    keeper: forecourt_keeper::KeeperClient,
}

impl Client {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            socket: StateSocket::new(state_dir, CONTROL_SOCKET),
            keeper: forecourt_keeper::KeeperClient::new(state_dir),
        }
    }

    pub fn status(&self) -> Result<Report, ClientError> {
        self.get("/status")
    }

    /// The keeper's report, by way of the server.
    pub fn keeper(&self) -> Result<forecourt_keeper::KeeperReport, ClientError> {
        self.get("/keeper")
    }

    /// `step` is in seconds.
    pub fn history(&self, step: u64) -> Result<History, ClientError> {
        self.get(&format!("/history?step={step}"))
    }

    /// When this succeeds, the purge is in effect and on disk.
    pub fn purge(&self, order: &Order) -> Result<Purged, ClientError> {
        self.decode(&self.post("/purge", order, QUICK)?)
    }

    /// What the traffic shows to be wrong.
    pub fn findings(&self) -> Result<Findings, ClientError> {
        self.get("/findings")
    }

    /// `query` is that of a URL.
    pub fn views(&self, query: &str) -> Result<views::ViewsReport, ClientError> {
        self.get(&format!("/views?{query}"))
    }

    /// `filter` is the query of a URL.
    pub fn requests(&self, filter: &str) -> Result<Recent, ClientError> {
        self.get(&format!("/requests?{filter}"))
    }

    pub fn metrics(&self) -> Result<Vec<u8>, ClientError> {
        self.call(Method::Get, "/metrics", b"", QUICK)
    }

    pub fn explain(&self, url: &str, headers: Vec<(String, String)>) -> Result<Explanation, ClientError> {
        self.decode(&self.post("/explain", &Question { url: url.into(), headers }, SLOW)?)
    }

    /// It does not wait for the requests that are open there.
    pub fn set_drained(
        &self,
        Choice { server, pool }: Choice,
        drained: bool,
    ) -> Result<Steered, ClientError> {
        self.decode(&self.post("/drain", &Drain { server, pool, drained }, QUICK)?)
    }

    /// `None` goes back to the file's.
    pub fn set_weight(
        &self,
        Choice { server, pool }: Choice,
        weight: Option<u32>,
    ) -> Result<Steered, ClientError> {
        self.decode(&self.post("/weight", &Weight { server, pool, weight }, QUICK)?)
    }

    pub fn warm(&self, url: &Url) -> Result<Warmed, ClientError> {
        self.decode(&self.post("/warm", &Page { url: url.to_string() }, SLOW)?)
    }

    /// The body of a page, fetched through the server itself: no name is looked up, and no other host is asked.
    pub fn read(&self, url: &Url) -> Result<Vec<u8>, ClientError> {
        self.post("/read", &Page { url: url.to_string() }, SLOW)
    }

    fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T, ClientError> {
        self.decode(&self.call(Method::Get, target, b"", QUICK)?)
    }

    fn post(&self, path: &str, value: &impl Serialize, patience: Duration) -> Result<Vec<u8>, ClientError> {
        self.call(Method::Post, path, &serde_json::to_vec(value).expect("our calls are plain data"), patience)
    }

    fn call(
        &self,
        method: Method,
        path: &str,
        body: &[u8],
        patience: Duration,
    ) -> Result<Vec<u8>, ClientError> {
        let stream = self.socket.connect()?;
        let server = ReplyReader {
            stream,
            peer: "the server",
            max_wait: patience,
            trouble: &|| self.keeper.server_trouble(),
        };
        let request = Request::new(method, "forecourt", path);
        let (status, answer) = exchange(server, &request, body).map_err(|error| self.socket.broken(error))?;
        if status == Status::OK {
            return Ok(answer);
        }
        let Refusal { error } = self.decode(&answer)?;
        Err(ClientError::Refused(forecourt_keeper::ControlError {
            message: error,
            is_usage: status.0 == 400,
        }))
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
