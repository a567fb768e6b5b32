//! The client side of the keeper's socket, which the command line and the server's API use.
//!
//! All calls block, except [`KeeperClient::ask`].

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use forecourt_control::{Channel, ControlError};
use forecourt_runtime::unix;
use serde_json::Value;

use crate::commands::{CommandReply, KeeperCommand};
use crate::dir::KEEPER_SOCKET;
use crate::process::threads::{is_stopped, state_of};
use crate::{DashboardAccess, KeeperReport, ReplyReader, marker};

/// The longest wait for a report. The keeper may itself wait for the server, the link and the workers.
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest wait for a keeper to make its deleted state directory again.
const REPAIR_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends commands to the keeper that runs in a state directory.
pub struct KeeperClient {
    socket: StateSocket,
}

/// One of the sockets in `state_dir`, as a command sees it.
pub struct StateSocket {
    state_dir: PathBuf,
    name: &'static str,
}

/// Why a command to the keeper or the server failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("Forecourt is not running: nothing answers in {}", .0.display())]
    NotRunning(PathBuf),
    #[error("cannot talk to Forecourt through {}: {error}", .0.display(), error = .1)]
    Broken(PathBuf, io::Error),
    #[error(
        "Forecourt is running, but its state folder {} has been deleted or changed, and could not be made again\n\
         its log says why",
        .0.display()
    )]
    StateLost(PathBuf),
    /// The keeper or the server is there, but hangs.
    #[error("{0}")]
    NoAnswer(String),
    #[error("Forecourt ended before it had answered")]
    Ended,
    #[error(transparent)]
    Refused(ControlError),
}

/// Gets each step of a change as it is done.
type OnProgress<'a> = &'a mut dyn FnMut(&str);

impl KeeperClient {
    /// A client for this state directory. It connects anew for each command.
    pub fn new(state_dir: &Path) -> Self {
        Self { socket: StateSocket::new(state_dir, KEEPER_SOCKET) }
    }

    /// Asks for the state of the keeper, the servers and the workers.
    pub fn status(&self) -> Result<KeeperReport, ClientError> {
        self.query(&KeeperCommand::Status)
    }

    /// Asks why the server does not answer. `None` if it is not known to hang.
    pub fn server_trouble(&self) -> Option<String> {
        match self.call(&KeeperCommand::ServerTrouble, &mut |_| {}) {
            Ok(Value::String(trouble)) | Err(ClientError::NoAnswer(trouble)) => Some(trouble),
            _ => None,
        }
    }

    /// Stops Forecourt. It returns when every process has ended, and the state directory is free for another start.
    pub fn stop(&self) -> Result<(), ClientError> {
        let mut pid = String::new();
        match self.call(&KeeperCommand::Stop, &mut |text| pid = text.into()) {
            Ok(_) | Err(ClientError::Ended) => {}
            Err(error) => return Err(error),
        }
        // The keeper's socket closes a moment before its process ends. A zombie counts as ended.
        let is_running = || pid.parse().ok().and_then(state_of).is_some_and(|state| state != 'Z');
        (0..1000).take_while(|_| is_running()).for_each(|_| std::thread::sleep(Duration::from_millis(5)));
        Ok(())
    }

    /// Replaces the workers of one pool, or of every pool that takes requests.
    pub fn restart(&self, pool: Option<String>, progress: OnProgress) -> Result<(), ClientError> {
        self.call(&KeeperCommand::Restart { pool }, progress).map(drop)
    }

    /// Asks for the dashboard's address and token. `None` without `[admin] listen`. With `renew`, the old token has
    /// stopped working when this returns.
    pub fn access(&self, renew: bool) -> Result<Option<DashboardAccess>, ClientError> {
        self.query(&KeeperCommand::Access { renew })
    }

    /// Sends a command without blocking, and returns its result and its lines of progress. The server must use this,
    /// because the keeper gives it orders before it replies.
    pub async fn ask(&self, command: &KeeperCommand) -> Result<(Value, Vec<String>), ClientError> {
        let channel =
            Channel::new(self.socket.connect_now()?.into()).map_err(|error| self.socket.broken(error))?;
        channel.post(command, Vec::new());
        let mut steps = Vec::new();
        loop {
            match channel.receive().await.map_err(|error| self.socket.broken(error))? {
                CommandReply::Progress(text) => steps.push(text),
                CommandReply::Done(value) => return Ok((value, steps)),
                CommandReply::Refused(error) => return Err(ClientError::Refused(error)),
            }
        }
    }

    /// Passes a command on to the link to the other machines.
    pub fn ask_link(&self, question: Value) -> Result<Value, ClientError> {
        self.query(&KeeperCommand::Nodes { question })
    }

    fn query<T: serde::de::DeserializeOwned>(&self, command: &KeeperCommand) -> Result<T, ClientError> {
        serde_json::from_value(self.call(command, &mut |_| {})?)
            .map_err(|error| self.socket.broken(error.into()))
    }

    /// Sends a command and waits for its result. `progress` gets each step as it is done.
    pub fn call(&self, command: &KeeperCommand, progress: OnProgress) -> Result<Value, ClientError> {
        let mut stream = self.socket.connect()?;
        let is_report = matches!(command, KeeperCommand::Status | KeeperCommand::ServerTrouble);
        let max_wait = if is_report { REPORT_TIMEOUT } else { Duration::MAX };
        let keeper = rustix::net::sockopt::socket_peercred(&stream).ok();
        let trouble = || {
            let pid = keeper?.pid.as_raw_pid().unsigned_abs();
            is_stopped(pid).then(|| {
                format!(
                    "the keeper (process {pid}) does not answer: it has been stopped by a signal\n\
                     `kill -CONT {pid}` lets it go on"
                )
            })
        };
        let bytes = serde_json::to_vec(command).map_err(|error| self.socket.broken(error.into()))?;
        // If this fails, the keeper has refused without reading, and its reply says why.
        let _ = stream.write_all(&bytes);
        let replies = ReplyReader { stream, peer: "the keeper", max_wait, trouble: &trouble };
        for reply in serde_json::Deserializer::from_reader(BufReader::new(replies)).into_iter() {
            match reply.map_err(|error| self.socket.broken(error.into()))? {
                CommandReply::Progress(text) => progress(&text),
                CommandReply::Done(value) => return Ok(value),
                CommandReply::Refused(error) => return Err(ClientError::Refused(error)),
            }
        }
        Err(ClientError::Ended)
    }
}

impl StateSocket {
    /// The socket with this file name in `state_dir`.
    pub fn new(state_dir: &Path, name: &'static str) -> Self {
        Self { state_dir: state_dir.into(), name }
    }

    /// Connects to the socket. If its file is gone but the keeper still runs, this waits a moment for the keeper to
    /// make it again.
    pub fn connect(&self) -> Result<UnixStream, ClientError> {
        let start = Instant::now();
        loop {
            match self.connect_now() {
                Err(ClientError::NotRunning(_)) if marker::is_announced(&self.state_dir) => {}
                outcome => return outcome,
            }
            if start.elapsed() > REPAIR_TIMEOUT {
                return Err(ClientError::StateLost(self.state_dir.clone()));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn connect_now(&self) -> Result<UnixStream, ClientError> {
        let connected = unix::with_short_address(&self.path(), |address| UnixStream::connect(address));
        connected.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                ClientError::NotRunning(self.state_dir.clone())
            }
            _ => self.broken(error),
        })
    }

    /// Turns an I/O error on this socket into an error for the operator.
    pub fn broken(&self, error: io::Error) -> ClientError {
        match error.kind() {
            io::ErrorKind::TimedOut => ClientError::NoAnswer(error.to_string()),
            _ => ClientError::Broken(self.path(), error),
        }
    }

    fn path(&self) -> PathBuf {
        self.state_dir.join(self.name)
    }
}
