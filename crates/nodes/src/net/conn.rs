//! One TLS connection to another machine: lines of JSON, and then perhaps a tunnel's bytes.

use std::cell::Cell;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use forecourt_control::json_lines;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsStream;

use crate::Result;

const MAX_MESSAGE: u64 = 1 << 20;
const POLL_EVERY: Duration = Duration::from_millis(50);
/// How often an unchanged state is sent again, as a sign of life.
const REPEAT_EVERY: Duration = Duration::from_millis(400);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER: usize = 16 << 10;

/// A connection to another machine, after its handshake.
pub struct PeerConn(BufReader<TlsStream<TcpStream>>);

/// How an exchange of state has ended.
pub enum Disconnect {
    /// This connection has failed. The machine may still be there, with its other connections.
    Closed(io::Error),
    /// The machine has said nothing for this long, and counts as gone.
    Silent(Duration),
}

impl PeerConn {
    /// Wraps either end of a TLS connection.
    pub fn new(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self(BufReader::new(stream.into()))
    }

    /// Sends one message.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        send(&mut self.0, message).await
    }

    /// Waits for one message of the usual size limit.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_up_to(MAX_MESSAGE).await
    }

    /// Waits for one message of at most `size` bytes.
    pub async fn receive_up_to<T: DeserializeOwned>(&mut self, size: u64) -> io::Result<T> {
        receive(&mut self.0, size).await
    }

    /// Answers a call after which the connection goes on.
    pub async fn accept(&mut self, answer: &impl Serialize) -> io::Result<()> {
        self.send(&Ok::<_, ()>(answer)).await
    }

    /// Answers a call, and hangs up. The caller finds out by itself if that fails.
    pub async fn finish(mut self, outcome: Result<impl Serialize>) {
        let _ =
            timeout(CLOSE_TIMEOUT, async { self.send(&outcome).await.and(self.0.shutdown().await) }).await;
    }

    /// Answers a call with an error, and hangs up.
    pub async fn refuse(self, error: crate::Error) {
        self.finish(Err::<(), _>(error)).await
    }

    /// Carries bytes both ways, until both ends have closed or one fails.
    pub async fn pipe(mut self, local: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
        let _ = tokio::io::copy_bidirectional_with_sizes(&mut self.0, local, BUFFER, BUFFER).await;
    }

    /// The connection as a plain stream of bytes.
    pub fn bytes(&mut self) -> &mut (impl AsyncRead + AsyncWrite + Unpin) {
        &mut self.0
    }

    /// Exchanges state until the connection ends. Each side sends its whole state whenever that changes, so there is
    /// nothing to catch up on after a break.
    pub async fn sync_state<Ours: Serialize + PartialEq, Theirs: DeserializeOwned>(
        self,
        max_wait: &Cell<Duration>,
        current: impl Fn() -> Ours,
        on_update: impl Fn(Theirs),
    ) -> Disconnect {
        let (input, mut output) = tokio::io::split(self.0);
        let mut input = BufReader::new(input);
        let speak = async {
            let (mut last, mut due) = (None, Instant::now());
            loop {
                let now = Some(current());
                if now != last || Instant::now() >= due {
                    if let Err(error) = send(&mut output, &now).await {
                        return Disconnect::Closed(error);
                    }
                    (last, due) = (now, Instant::now() + REPEAT_EVERY);
                }
                sleep(POLL_EVERY).await;
            }
        };
        let listen = async {
            loop {
                match timeout(max_wait.get(), receive(&mut input, MAX_MESSAGE)).await {
                    Ok(Ok(message)) => on_update(message),
                    Ok(Err(error)) => return Disconnect::Closed(error),
                    Err(_) => return Disconnect::Silent(max_wait.get()),
                }
            }
        };
        tokio::select! { ending = speak => ending, ending = listen => ending }
    }
}

impl Disconnect {
    /// Whether the other machine fell silent, and so counts as gone.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Silent(_))
    }
}

impl fmt::Display for Disconnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(error) if error.kind() == ErrorKind::InvalidData => {
                write!(f, "it cannot be understood: {error}")
            }
            Self::Closed(_) => f.write_str("it has hung up"),
            Self::Silent(time) => write!(f, "it has been silent for {}", forecourt_config::Span(*time)),
        }
    }
}

async fn send(output: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    output.write_all(&json_lines::encode(message)?).await?;
    output.flush().await
}

async fn receive<T: DeserializeOwned>(input: &mut (impl AsyncBufRead + Unpin), size: u64) -> io::Result<T> {
    let mut bytes = Vec::new();
    input.take(size).read_until(b'\n', &mut bytes).await?;
    json_lines::decode(&bytes, size, "it")
}
