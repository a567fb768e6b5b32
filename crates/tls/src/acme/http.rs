//! HTTPS requests to the authority. A connection for each is simple, and cheap at a few requests a day.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forecourt_runtime::http_client::{self, FetchError};
use forecourt_wire::{Clock, Method, Name, Request, ResponseHead, Timestamp, name};
use http::StatusCode;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;

use crate::schedule::HOUR;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 256 << 10;
/// RFC 8555 §6.1 demands one in every request.
const USER_AGENT: &str = concat!("forecourt/", env!("CARGO_PKG_VERSION"));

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

    /// Gets a document that needs no account, and returns it with its `Retry-After`.
    pub async fn get_json<T: DeserializeOwned>(&self, url: &str) -> Result<(T, Option<Duration>), String> {
        let request = http::Request::get(url).header(http::header::USER_AGENT, USER_AGENT);
        let request = request.body(BodyWrapper::default()).map_err(|error| format!("{url}: {error}"))?;
        let BytesResponse { parts, mut body } =
            self.request(request).await.map_err(|error| error.to_string())?;
        if !parts.status.is_success() {
            return Err(format!("{url}: the answer was {}", parts.status));
        }
        let body = body.into_bytes().await.map_err(|error| format!("{url}: {error}"))?;
        let document = serde_json::from_slice(&body)
            .map_err(|error| format!("{url}: the answer is not ACME: {error}"))?;
        let wait =
            parts.headers.get(http::header::RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
        Ok((document, wait))
    }

    async fn send(&self, request: http::Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, AnyError> {
        let (parts, body) = request.into_parts();
        let url = &parts.uri;
        let authority = url.authority().filter(|_| url.scheme_str() == Some("https"));
        let authority = authority.ok_or("it is not an https:// URL")?;
        let target = url.path_and_query().map_or("/", |target| target.as_str());
        let mut request = Request::new(Method::new(parts.method.as_str()), authority.as_str(), target);
        for (name, value) in &parts.headers {
            request.headers.append(Name::new(name.as_str()), value);
        }

        let host = authority.host().trim_matches(['[', ']']);
        let tls = (self.tls.clone().into(), ServerName::try_from(host.to_owned())?);
        let stream = match http_client::connect((host, authority.port_u16().unwrap_or(443)), Some(tls)).await
        {
            Err(FetchError::Connect(error) | FetchError::Handshake(error)) => return Err(error.into()),
            stream => stream?,
        };
        let body = body.collect().await?.to_bytes();
        let (head, body) = http_client::fetch(stream, &request, &body, MAX_ANSWER).await?;
        self.check(&head)?;
        let mut response = http::Response::builder().status(head.status.0);
        for (name, value) in head.headers.iter() {
            response = response.header(name.as_bytes(), value);
        }
        Ok(response.body(BodyWrapper::from(body))?.into())
    }

    fn check(&self, head: &ResponseHead) -> Result<(), AnyError> {
        if head.status.is_success() {
            return Ok(());
        }
        let by_default = (head.status.0 == 429).then_some(HOUR);
        *self.demanded_wait.lock() =
            head.headers.get_str(name::RETRY_AFTER).and_then(retry_after).or(by_default);
        // A problem document explains itself. Of a gateway's error page, the status is all that is worth telling.
        match head.headers.get_str(name::CONTENT_TYPE) {
            Some(media_type) if media_type.contains("json") => Ok(()),
            _ => Err(format!("the answer was {}", StatusCode::from_u16(head.status.0)?).into()),
        }
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (http, url) = (self.clone(), request.uri().clone());
        Box::pin(async move {
            let answer = tokio::time::timeout(TIMEOUT, http.send(request)).await;
            let answer = answer.unwrap_or_else(|_| Err("no answer within 30 seconds".into()));
            answer.map_err(|error| Error::Other(format!("{url}: {error}").into()))
        })
    }
}

fn retry_after(value: &str) -> Option<Duration> {
    let seconds = value.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| Some(Timestamp::from_http_date(value.as_bytes())?.since(Clock::system().now())))
}
