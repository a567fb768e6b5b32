//! HTTPS requests to the authority. A connection for each is simple, and cheap at a dozen requests in two months.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forecourt_wire::{Clock, Timestamp};
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, RETRY_AFTER};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::schedule::HOUR;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 256 << 10;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct Http {
    tls: Arc<ClientConfig>,
    /// instant-acme's errors leave out the headers, so `Retry-After` is caught here.
    demanded_wait: Arc<Mutex<Option<Duration>>>,
}

impl Http {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        Self { tls, demanded_wait: Arc::default() }
    }

    /// One that has not been told to wait.
    pub fn for_attempt(&self) -> Self {
        Self::new(self.tls.clone())
    }

    pub fn demanded_wait(&self) -> Option<Duration> {
        *self.demanded_wait.lock()
    }

    async fn send(&self, mut request: Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, AnyError> {
        let url = request.uri().clone();
        let authority = url.authority().filter(|_| url.scheme_str() == Some("https"));
        let authority = authority.ok_or("it is not an https:// URL")?;
        request.headers_mut().insert(HOST, authority.as_str().parse()?);
        *request.uri_mut() = url.path_and_query().map_or("/", |target| target.as_str()).parse()?;

        let host = authority.host().trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, authority.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::try_from(host.to_owned())?;
        let stream = TlsConnector::from(self.tls.clone()).connect(name, socket).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let exchange = async {
            let (parts, body) = sender.send_request(request).await?.into_parts();
            self.check(&parts)?;
            let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
            Ok(BytesResponse { parts, body: Box::new(body) })
        };
        tokio::select! {
            answer = exchange => answer,
            // However the connection ends, the exchange hears of it.
            never = async { drop(connection.await); std::future::pending().await } => never,
        }
    }

    fn check(&self, head: &hyper::http::response::Parts) -> Result<(), AnyError> {
        if head.status.is_success() {
            return Ok(());
        }
        let by_default = (head.status == StatusCode::TOO_MANY_REQUESTS).then_some(HOUR);
        *self.demanded_wait.lock() = head.headers.get(RETRY_AFTER).and_then(retry_after).or(by_default);
        // A problem document explains itself. Of a gateway's error page, the status is all that is worth telling.
        let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        match media_type {
            Some(media_type) if media_type.contains("json") => Ok(()),
            _ => Err(format!("the answer was {}", head.status).into()),
        }
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (http, url) = (self.clone(), request.uri().clone());
        Box::pin(async move {
            let answer = tokio::time::timeout(TIMEOUT, http.send(request)).await;
            let answer = answer.unwrap_or_else(|_| Err("no answer within 30 seconds".into()));
            answer.map_err(|error| Error::Other(format!("{url}: {error}").into()))
        })
    }
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let seconds = value.to_str().ok()?.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| Some(Timestamp::from_http_date(value.as_bytes())?.since(Clock::system().now())))
}
