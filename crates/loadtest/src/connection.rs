//! One HTTP/1.1 connection, on which responses are timed and counted, but not kept.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use forecourt_wire::http1::{self, Decoder, Parsed};
use forecourt_wire::{Method, Name, ResponseHead, Status, syntax};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::target::Target;
use forecourt_command::Failure;

const BUFFER: usize = 32 << 10;
/// There may be ten thousand connections, each with a head of this size.
const MAX_HEAD: usize = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Sends one request at a time, and connects when it has to.
#[derive(Default)]
pub struct Client {
    idle: Option<Box<dyn Stream>>,
    unread: Vec<u8>,
    /// What the current request has taken so far.
    pub cost: Cost,
}

#[derive(Default)]
pub struct Cost {
    pub connections: u64,
    pub bytes: u64,
}

pub struct Response {
    pub status: Status,
    pub began: Instant,
    /// `None` if no cache has said anything.
    pub is_hit: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("the TLS handshake failed: {0}")]
    Handshake(io::Error),
    #[error("the connection broke: {0}")]
    Broken(#[from] io::Error),
    #[error("the connection closed without a response")]
    Closed,
    #[error("a bad response: {0}")]
    Malformed(#[from] http1::Error),
    #[error("timed out")]
    Timeout,
}

impl Fault {
    /// It may quote the server's certificate.
    pub fn cause(&self) -> String {
        syntax::printable(self.to_string().as_bytes()).into()
    }
}

/// Finds an address that answers, so that a mistyped URL gives one error and not a thousand failures.
pub async fn reach(target: &mut Target, patience: Duration) -> Result<(), Failure> {
    let mut fault = Fault::Connect(ErrorKind::AddrNotAvailable.into());
    for _ in 0..target.addresses.len() {
        match tokio::time::timeout(patience, connect(target)).await.unwrap_or(Err(Fault::Timeout)) {
            Ok(_) => return Ok(()),
            // That says more than the refusal by another address would.
            Err(_) if matches!(fault, Fault::Handshake(_)) => {}
            Err(latest) => fault = latest,
        }
        target.addresses.rotate_left(1);
    }
    let cause = fault.cause();
    let help =
        if cause.contains("UnknownIssuer") { "\nname its root certificate with `--ca FILE`" } else { "" };
    Err(Failure::Failed(format!("{}: {cause}{help}", target.shown)))
}

async fn connect(target: &Target) -> Result<Box<dyn Stream>, Fault> {
    let stream = TcpStream::connect(target.addresses[0]).await.map_err(Fault::Connect)?;
    stream.set_nodelay(true)?;
    Ok(match &target.tls {
        Some((tls, name)) => Box::new(tls.connect(name.clone(), stream).await.map_err(Fault::Handshake)?),
        None => Box::new(stream),
    })
}

impl Client {
    pub async fn ask(&mut self, target: &Target) -> Result<Response, Fault> {
        self.cost = Cost::default();
        if let Some(stream) = self.idle.take() {
            match self.exchange(stream, target).await {
                // A server may close an idle connection at any moment (RFC 9112 §9.3.1).
                Err(_) if self.cost.bytes == 0 => {}
                outcome => return outcome,
            }
        }
        let stream = connect(target).await?;
        self.cost.connections += 1;
        self.exchange(stream, target).await
    }

    async fn exchange(&mut self, mut stream: Box<dyn Stream>, target: &Target) -> Result<Response, Fault> {
        self.unread.clear();
        stream.write_all(&target.request).await?;
        stream.flush().await?;
        let (head, parsed) = self.read_head(&mut stream).await?;
        let response = Response { status: head.status, began: Instant::now(), is_hit: is_hit(&head) };
        let (mut decoder, mut at) = (Decoder::new(parsed.framing), parsed.size);
        while !decoder.is_done() {
            if at == self.unread.len() {
                self.unread.clear();
                at = 0;
                if !self.fill(&mut stream).await? {
                    decoder.close()?;
                }
            }
            at += decoder.decode(&self.unread[at..])?.consumed;
        }
        self.idle = (target.keep_alive && parsed.keep_alive && at == self.unread.len()).then_some(stream);
        Ok(response)
    }

    /// The final head, which stays at the start of what is unread.
    async fn read_head(&mut self, stream: &mut Box<dyn Stream>) -> Result<(ResponseHead, Parsed), Fault> {
        loop {
            match http1::parse_response(&self.unread, &Method::Get)? {
                Some((head, parsed)) if head.status.is_interim() => _ = self.unread.drain(..parsed.size),
                Some(whole) => return Ok(whole),
                None if self.unread.len() >= MAX_HEAD => return Err(http1::Error::HeadTooLarge.into()),
                None if self.fill(stream).await? => {}
                None if self.cost.bytes == 0 => return Err(Fault::Closed),
                None => return Err(http1::Error::Truncated.into()),
            }
        }
    }

    /// False at the connection's end.
    async fn fill(&mut self, stream: &mut Box<dyn Stream>) -> io::Result<bool> {
        if self.unread.len() == self.unread.capacity() {
            self.unread.reserve_exact(BUFFER);
        }
        let count = match stream.read_buf(&mut self.unread).await {
            // Many servers close without saying so in TLS.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            count => count?,
        };
        self.cost.bytes += count as u64;
        Ok(count > 0)
    }
}

fn is_hit(head: &ResponseHead) -> Option<bool> {
    let says_hit =
        |cache: &[u8]| cache.split(|byte| *byte == b';').skip(1).any(|part| part.trim_ascii() == b"hit");
    head.headers.list(Name::new("Cache-Status")).map(says_hit).reduce(|one, other| one || other)
}
