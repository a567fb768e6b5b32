//! HTTP/2 and HTTP/3 clients that block, like the rest of a scenario.

use std::future::poll_fn;
use std::io::{self, Error};
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, Bytes};
use forecourt_wire::{Name, ResponseHead, Status, name};
use h3::error::Code;
use quinn::crypto::rustls::QuicClientConfig;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::{Ask, PATIENCE, Pending, TlsClient};

/// One thread moves the bytes of all sessions.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// Silence is no way for a test to pass, so it panics.
#[track_caller]
fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("nothing arrives")
}

/// A connection. It closes when it and all its requests have been dropped.
#[derive(Clone)]
pub struct Session {
    opener: Arc<Opener>,
    /// Why it has ended, once it has.
    ending: watch::Receiver<Option<String>>,
}

enum Opener {
    Http2(h2::client::SendRequest<Bytes>),
    Http3(h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>, quinn::Connection),
}

/// One request. Dropping it cancels it.
pub(super) struct Stream {
    halves: Halves,
    _session: Session,
}

enum Halves {
    Http2 { upload: h2::SendStream<Bytes>, head: h2::client::ResponseFuture, body: Option<h2::RecvStream> },
    Http3 { upload: mpsc::UnboundedSender<Option<Bytes>>, response: Box<Http3<h3_quinn::RecvStream>> },
}

type Http3<Half> = h3::client::RequestStream<Half, Bytes>;

impl Session {
    #[track_caller]
    pub fn http2(client: &TlsClient, address: SocketAddr, name: &str) -> Self {
        let (ended, ending) = watch::channel(None);
        let opener = wait(async {
            let tcp = tokio::net::TcpStream::connect(address).await.unwrap();
            tcp.set_nodelay(true).unwrap();
            let connector = tokio_rustls::TlsConnector::from(client.0.clone());
            let tls = connector.connect(name.to_owned().try_into().unwrap(), tcp).await.unwrap();
            let (opener, mut connection) = h2::client::Builder::new()
                .initial_window_size(1 << 20)
                .initial_connection_window_size(16 << 20)
                .handshake(tls)
                .await
                .unwrap();
            let mut pings = connection.ping_pong().unwrap();
            tokio::spawn(async move { ended.send(Some(format!("{:?}", connection.await))) });
            // The server's settings come before its answer.
            pings.ping(h2::Ping::opaque()).await.unwrap();
            opener
        });
        Self { opener: Opener::Http2(opener).into(), ending }
    }

    #[track_caller]
    pub fn http3(client: &TlsClient, address: SocketAddr, name: &str) -> Self {
        let (ended, ending) = watch::channel(None);
        let opener = wait(async {
            let config =
                quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(client.0.clone()).unwrap()));
            let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
            let quic = endpoint.connect_with(config, address, name).unwrap().await.unwrap();
            let (mut driver, opener) =
                h3::client::new(h3_quinn::Connection::new(quic.clone())).await.unwrap();
            tokio::spawn(async move { ended.send(Some(driver.wait_idle().await.to_string())) });
            Opener::Http3(opener, quic)
        });
        Self { opener: opener.into(), ending }
    }

    #[track_caller]
    pub fn send(&self, request: impl Into<Ask>) -> Pending {
        self.try_send(request).unwrap()
    }

    #[track_caller]
    pub fn try_send(&self, request: impl Into<Ask>) -> io::Result<Pending> {
        let mut request = request.into();
        let Some(body) = request.body.take() else { return self.open(&request, true) };
        let mut pending = self.open(&request.header("Content-Length", &body.len().to_string()), false)?;
        if !body.is_empty() {
            pending.write(body);
        }
        pending.end();
        Ok(pending)
    }

    /// Sends the head alone. The body is the test's to [`Pending::write`] and [`Pending::end`].
    #[track_caller]
    pub fn begin(&self, request: Ask) -> Pending {
        self.open(&request, false).unwrap()
    }

    /// Returns the cause, in the words of the client's library.
    #[track_caller]
    pub fn wait_until_closed(&self) -> String {
        wait(async { self.ending.clone().wait_for(Option::is_some).await.unwrap().clone().unwrap() })
    }

    #[track_caller]
    fn open(&self, Ask { request, .. }: &Ask, is_whole: bool) -> io::Result<Pending> {
        let uri = http::Uri::builder().scheme("https").authority(request.authority());
        let uri = uri.path_and_query(&request.target).build().unwrap();
        let mut head = http::Request::builder().method(request.method.as_str()).uri(uri);
        for (name, value) in request.headers.iter().filter(|(name, _)| *name != name::HOST) {
            head = head.header(name.as_bytes(), value);
        }
        let head = head.body(()).unwrap();
        let halves = wait(async {
            io::Result::Ok(match &*self.opener {
                Opener::Http2(opener) => {
                    let mut opener = opener.clone().ready().await.map_err(Error::other)?;
                    let (head, upload) = opener.send_request(head, is_whole).map_err(Error::other)?;
                    Halves::Http2 { upload, head, body: None }
                }
                Opener::Http3(opener, _) => {
                    let (mut sending, response) =
                        opener.clone().send_request(head).await.map_err(Error::other)?.split();
                    let (upload, pieces) = mpsc::unbounded_channel();
                    if is_whole {
                        let _ = sending.finish().await;
                    } else {
                        tokio::spawn(send_pieces(sending, pieces));
                    }
                    Halves::Http3 { upload, response: response.into() }
                }
            })
        })?;
        Ok(Pending::on_stream(Stream { halves, _session: self.clone() }))
    }
}

impl Drop for Opener {
    fn drop(&mut self) {
        if let Self::Http3(_, quic) = self {
            quic.close(Code::H3_NO_ERROR.value().try_into().unwrap(), b"");
        }
    }
}

/// `None` is the end of the body.
async fn send_pieces(
    mut stream: Http3<h3_quinn::SendStream<Bytes>>,
    mut pieces: mpsc::UnboundedReceiver<Option<Bytes>>,
) {
    while let Some(piece) = pieces.recv().await {
        let Some(bytes) = piece else { return drop(stream.finish().await) };
        if stream.send_data(bytes).await.is_err() {
            break;
        }
    }
    stream.stop_stream(Code::H3_REQUEST_CANCELLED);
}

impl Stream {
    /// `None` ends the body. The server may have no use for it, which shows in the response.
    pub fn upload(&mut self, piece: Option<Bytes>) {
        match &mut self.halves {
            Halves::Http2 { upload, .. } => {
                drop(upload.send_data(piece.clone().unwrap_or_default(), piece.is_none()));
            }
            Halves::Http3 { upload, .. } => drop(upload.send(piece)),
        }
    }

    /// The next one, interim or final.
    #[track_caller]
    pub fn read_head(&mut self) -> io::Result<ResponseHead> {
        let parts = wait(async {
            io::Result::Ok(match &mut self.halves {
                Halves::Http2 { head, body, .. } => match poll_fn(|cx| head.poll_informational(cx)).await {
                    Some(interim) => interim.map_err(Error::other)?.into_parts().0,
                    None => {
                        let (parts, stream) = head.await.map_err(Error::other)?.into_parts();
                        *body = Some(stream);
                        parts
                    }
                },
                Halves::Http3 { response, .. } => {
                    response.recv_response().await.map_err(Error::other)?.into_parts().0
                }
            })
        })?;
        let mut head = ResponseHead::new(Status(parts.status.as_u16()));
        parts.headers.iter().for_each(|(name, value)| head.headers.append(Name::new(name.as_str()), value));
        Ok(head)
    }

    /// Reads until the body has this many bytes, or has ended.
    #[track_caller]
    pub fn read_body(&mut self, body: &mut Vec<u8>, wanted: usize) -> io::Result<()> {
        while body.len() < wanted
            && let Some(bytes) = wait(self.piece())?
        {
            body.extend_from_slice(&bytes);
        }
        Ok(())
    }

    async fn piece(&mut self) -> io::Result<Option<Bytes>> {
        match &mut self.halves {
            Halves::Http2 { body, .. } => {
                let body = body.as_mut().unwrap();
                if body.is_end_stream() {
                    return Ok(None);
                }
                let piece = body.data().await.transpose().map_err(Error::other)?;
                let _ = body.flow_control().release_capacity(piece.as_ref().map_or(0, Bytes::len));
                Ok(piece)
            }
            Halves::Http3 { response, .. } => {
                let piece = response.recv_data().await.map_err(Error::other)?;
                Ok(piece.map(|mut piece| piece.copy_to_bytes(piece.remaining())))
            }
        }
    }
}
