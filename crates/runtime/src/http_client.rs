//! A plain HTTP/1.1 client, for Forecourt's own requests: those of the commands, the load tester, the demo and ACME.
//!
//! It works on any Tokio stream, needs no event loop of ours, and sets no timeouts: callers add their own. Visitors'
//! requests go through `forecourt-upstream` instead, which streams bodies within the memory budget.

use std::io::{self, ErrorKind};
use std::time::Instant;

use forecourt_wire::http1::{self, BodyDecoder, Framing};
use forecourt_wire::{Method, Request, ResponseHead};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

const BUFFER: usize = 32 << 10;
/// The load tester may have ten thousand connections, each with a response head of this size.
const MAX_HEAD: usize = 256 << 10;

/// A connection to a server, with or without TLS.
pub trait ClientStream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> ClientStream for T {}

/// The TLS settings for a connection, and the name that the server's certificate must have.
pub type ClientTls = (TlsConnector, ServerName<'static>);

/// Why a request got no complete response.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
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
    #[error("the response is larger than {} kB", .0 >> 10)]
    TooLarge(usize),
    #[error("timed out")]
    Timeout,
}

/// Opens a TCP connection, and completes the TLS handshake if `tls` is given.
pub async fn connect(
    address: impl ToSocketAddrs,
    tls: Option<ClientTls>,
) -> Result<Box<dyn ClientStream>, FetchError> {
    let stream = TcpStream::connect(address).await.map_err(FetchError::Connect)?;
    stream.set_nodelay(true)?;
    Ok(match tls {
        Some((tls, name)) => Box::new(tls.connect(name, stream).await.map_err(FetchError::Handshake)?),
        None => Box::new(stream),
    })
}

/// The bytes to send for a request and its body.
pub fn encode(request: &Request, body: &[u8]) -> Vec<u8> {
    let framing = if body.is_empty() { Framing::Absent } else { Framing::Length(body.len() as u64) };
    let mut bytes = Vec::new();
    http1::write_request(&mut bytes, request, framing);
    [&bytes, body].concat()
}

/// Sends one request, and returns the response with its body, which may have up to `limit` bytes.
pub async fn fetch(
    mut stream: impl ClientStream,
    request: &Request,
    body: &[u8],
    limit: usize,
) -> Result<(ResponseHead, Vec<u8>), FetchError> {
    let mut content = Vec::new();
    let collect = |piece: &[u8]| {
        content.extend_from_slice(piece);
        if content.len() > limit { Err(FetchError::TooLarge(limit)) } else { Ok(()) }
    };
    let received =
        RoundTrip::default().run(&mut stream, &encode(request, body), &request.method, collect).await?;
    Ok((received.head, content))
}

/// Sends a request and reads its response. The buffer is kept, so one value can serve many requests in turn.
#[derive(Default)]
pub struct RoundTrip {
    unread: Vec<u8>,
    /// The bytes received since the caller last reset this count, including those of failed requests.
    pub bytes: u64,
}

/// A response that has been read to its end.
pub struct Received {
    pub head: ResponseHead,
    /// When the head was complete.
    pub head_at: Instant,
    /// Whether the connection can carry another request.
    pub keep_alive: bool,
}

impl RoundTrip {
    /// Sends an [encoded](encode) request, skips any 1xx responses, and passes each piece of the body to `on_body`.
    pub async fn run(
        &mut self,
        stream: &mut impl ClientStream,
        request: &[u8],
        method: &Method,
        mut on_body: impl FnMut(&[u8]) -> Result<(), FetchError>,
    ) -> Result<Received, FetchError> {
        self.unread.clear();
        stream.write_all(request).await?;
        stream.flush().await?;
        let (head, parsed) = loop {
            match http1::parse_response(&self.unread, method)? {
                Some((head, parsed)) if head.status.is_interim() => _ = self.unread.drain(..parsed.size),
                Some(complete) => break complete,
                None if self.unread.len() >= MAX_HEAD => return Err(http1::Error::HeadTooLarge.into()),
                None if self.fill(stream).await? => {}
                None if self.bytes == 0 => return Err(FetchError::Closed),
                None => return Err(http1::Error::Truncated.into()),
            }
        };
        let head_at = Instant::now();
        let (mut decoder, mut at) = (BodyDecoder::new(parsed.framing), parsed.size);
        while !decoder.is_done() {
            if at == self.unread.len() {
                self.unread.clear();
                at = 0;
                if !self.fill(stream).await? {
                    decoder.close()?;
                }
            }
            let decoded = decoder.decode(&self.unread[at..])?;
            on_body(&self.unread[at..][decoded.content])?;
            at += decoded.consumed;
        }
        Ok(Received { head, head_at, keep_alive: parsed.keep_alive && at == self.unread.len() })
    }

    /// Reads more bytes into the buffer. Returns false at the end of the connection.
    async fn fill(&mut self, stream: &mut impl ClientStream) -> io::Result<bool> {
        if self.unread.len() == self.unread.capacity() {
            self.unread.reserve_exact(BUFFER);
        }
        let count = match stream.read_buf(&mut self.unread).await {
            // Many servers close the connection without TLS's close_notify.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            count => count?,
        };
        self.bytes += count as u64;
        Ok(count > 0)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_body_is_read_after_early_hints_and_only_up_to_its_limit() {
        let response = b"HTTP/1.1 103 Early Hints\r\n\r\n\
                         HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
        let request = Request::new(Method::Get, "host", "/");
        let get =
            |limit| fetch(tokio::io::join(&response[..], Vec::new()), &request, b"", limit).now_or_never();
        assert_eq!(get(3).unwrap().unwrap().1, b"abc");
        assert!(matches!(get(2), Some(Err(FetchError::TooLarge(2)))));
    }
}
