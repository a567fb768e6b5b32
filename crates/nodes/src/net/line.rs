//! One connection to another machine: lines of JSON, and then perhaps a tunnel's bytes.

use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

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
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// With nothing new to say, the same is said again, as a sign of life.
const REPEAT_EVERY: Duration = Duration::from_millis(400);
const LAST_WORDS: Duration = Duration::from_secs(5);
const BUFFER: usize = 16 << 10;

pub struct Line(BufReader<TlsStream<TcpStream>>);

/// How a conversation has ended.
pub enum Ending {
    /// The machine may still be there, and its other connections with it.
    Closed(io::Error),
    Silent(Duration),
}

impl Line {
    pub fn new(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self(BufReader::new(stream.into()))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        send(&mut self.0, message).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_up_to(MAX_MESSAGE).await
    }

    pub async fn receive_up_to<T: DeserializeOwned>(&mut self, size: u64) -> io::Result<T> {
        receive(&mut self.0, size).await
    }

    /// Answers a call after which the connection goes on.
    pub async fn agree(&mut self, answer: &impl Serialize) -> io::Result<()> {
        self.send(&Ok::<_, ()>(answer)).await
    }

    /// Answers a call, and hangs up. The caller finds out by itself if that fails.
    pub async fn conclude(mut self, outcome: Result<impl Serialize>) {
        let _ = timeout(LAST_WORDS, async { self.send(&outcome).await.and(self.0.shutdown().await) }).await;
    }

    /// Carries bytes both ways, until both ends have closed or one fails.
    pub async fn pipe(mut self, local: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
        let _ = tokio::io::copy_bidirectional_with_sizes(&mut self.0, local, BUFFER, BUFFER).await;
    }

    pub fn bytes(&mut self) -> &mut (impl AsyncRead + AsyncWrite + Unpin) {
        &mut self.0
    }

    /// Each side says how things stand whenever that changes. So nothing has to be caught up on after a break.
    pub async fn converse<Ours: Serialize + PartialEq, Theirs: DeserializeOwned>(
        self,
        patience: impl Fn() -> Duration,
        say: impl Fn() -> Ours,
        hear: impl Fn(Theirs),
    ) -> Ending {
        let (input, mut output) = tokio::io::split(self.0);
        let mut input = BufReader::new(input);
        let speak = async {
            let (mut last, mut due) = (None, Instant::now());
            loop {
                let now = Some(say());
                if now != last || Instant::now() >= due {
                    if let Err(error) = send(&mut output, &now).await {
                        return Ending::Closed(error);
                    }
                    (last, due) = (now, Instant::now() + REPEAT_EVERY);
                }
                sleep(LOOK_EVERY).await;
            }
        };
        let listen = async {
            loop {
                match timeout(patience(), receive(&mut input, MAX_MESSAGE)).await {
                    Ok(Ok(message)) => hear(message),
                    Ok(Err(error)) => return Ending::Closed(error),
                    Err(_) => return Ending::Silent(patience()),
                }
            }
        };
        tokio::select! { ending = speak => ending, ending = listen => ending }
    }
}

impl Ending {
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Silent(_))
    }
}

impl fmt::Display for Ending {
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
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    output.write_all(&bytes).await?;
    output.flush().await
}

async fn receive<T: DeserializeOwned>(input: &mut (impl AsyncBufRead + Unpin), size: u64) -> io::Result<T> {
    let mut bytes = Vec::new();
    input.take(size).read_until(b'\n', &mut bytes).await?;
    match bytes.last() {
        Some(b'\n') => Ok(serde_json::from_slice(&bytes)?),
        _ if bytes.len() as u64 == size => {
            Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"))
        }
        _ => Err(io::Error::new(ErrorKind::UnexpectedEof, "it has hung up")),
    }
}
