//! Runs one active health check against a server, on a connection of its own.

use std::net::SocketAddr;

use forecourt_config::{Endpoint, Health, Protocol, ServerAddress, Span};
use forecourt_runtime::{BodyLimits, Fault, Reader, Writer};
use forecourt_wire::cgi::{self, CgiVariables};
use forecourt_wire::fastcgi::{self, RecordDecoder, RecordEvent};
use forecourt_wire::http1::{self, Framing};
use forecourt_wire::{Method, Request, Status, name, url};

use crate::connections::{self, OriginTls};

/// How much of the response is read. An application logs an error if we hang up before it has finished.
const MAX_BODY: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeFailure {
    #[error("cannot connect: {0}")]
    Unreachable(Fault),
    #[error("no connection within {0}")]
    NoConnection(Span),
    #[error("no answer within {0}")]
    NoAnswer(Span),
    #[error("cannot read the answer: {0}")]
    Garbled(#[from] Fault),
    #[error("{0} answered {1}{2}")]
    Status(String, Status, String),
}

/// Runs one health check, in HTTP or FastCGI. The error says what was wrong.
pub async fn probe(address: &ServerAddress, health: &Health, tls: Option<&OriginTls>) -> Result<(), String> {
    run(address, &[], health, tls).await.map(drop).map_err(|failure| failure.to_string())
}

/// Runs one health check over HTTP, and returns the response's body if it passes.
pub async fn read_page(address: &ServerAddress, health: &Health) -> Option<Vec<u8>> {
    run(address, &[], health, None).await.ok()
}

pub(crate) async fn run(
    address: &ServerAddress,
    routes: &[SocketAddr],
    health: &Health,
    tls: Option<&OriginTls>,
) -> Result<Vec<u8>, ProbeFailure> {
    let timeout = health.timeout.0;
    let connected = tokio::time::timeout(timeout, connections::open(address, routes, tls)).await;
    let reader = connected
        .map_err(|_| ProbeFailure::NoConnection(health.timeout))?
        .map_err(ProbeFailure::Unreachable)?;
    let (request, mut writer) = (request(address, health), Writer::new(reader.socket().clone(), timeout));
    let exchange = async {
        if address.protocol == Protocol::FastCgi {
            fastcgi::write_request(writer.buffer(), &variables(&request));
            fastcgi::write_body_end(writer.buffer());
            writer.flush().await?;
            Ok((read_fastcgi(reader).await?, Vec::new()))
        } else {
            http1::write_request(writer.buffer(), &request, Framing::Absent);
            writer.flush().await?;
            read_http(reader, BodyLimits { size: MAX_BODY as u64, timeout }).await
        }
    };
    let (status, body) = tokio::time::timeout(timeout, exchange)
        .await
        .map_err(|_| ProbeFailure::NoAnswer(health.timeout))??;
    if status.0 < health.fails_from {
        return Ok(body);
    }
    // Quote the body if it is one short line of text, which probably gives the reason.
    let line = str::from_utf8(body.trim_ascii()).ok().filter(|text| {
        (1..=200).contains(&text.len()) && !text.contains(|letter: char| letter == '<' || letter.is_control())
    });
    Err(ProbeFailure::Status(
        health.path.clone(),
        status,
        line.map(|line| format!(": {line}")).unwrap_or_default(),
    ))
}

fn request(address: &ServerAddress, health: &Health) -> Request {
    let own_host = match &address.endpoint {
        Endpoint::Tcp(authority) => authority,
        Endpoint::Unix(_) => "localhost",
    };
    let mut request = Request::new(Method::Get, health.host.as_deref().unwrap_or(own_host), &health.path);
    request
        .headers
        .append(name::USER_AGENT, concat!("Forecourt/", env!("CARGO_PKG_VERSION"), " (health check)"));
    request.headers.append(name::ACCEPT, "*/*");
    request.headers.append(name::CONNECTION, "close");
    request
}

/// The variables for a FastCGI check. The path can be PHP-FPM's `ping.path`, or the full path of a script.
fn variables(request: &Request) -> CgiVariables {
    let ((path, query), mut variables) = (url::split_target(&request.target), CgiVariables::default());
    for (name, value) in [
        ("GATEWAY_INTERFACE", "CGI/1.1"),
        ("SERVER_PROTOCOL", "HTTP/1.1"),
        ("SERVER_PORT", "80"),
        ("REQUEST_METHOD", "GET"),
        ("REQUEST_URI", &request.target),
        ("QUERY_STRING", query.unwrap_or_default()),
        ("SCRIPT_NAME", path),
        ("SCRIPT_FILENAME", path),
        ("REMOTE_ADDR", "127.0.0.1"),
        ("REDIRECT_STATUS", "200"),
    ] {
        variables.add(name, value);
    }
    variables.add("SERVER_NAME", url::host_of(request.authority()));
    variables.add_headers(&request.headers);
    variables
}

async fn read_http(mut reader: Reader, limits: BodyLimits) -> Result<(Status, Vec<u8>), Fault> {
    let (head, parsed) = loop {
        let Some((head, parsed)) = http1::parse_response(reader.unread(), &Method::Get)? else {
            read_more(&mut reader).await?;
            continue;
        };
        reader.consume(parsed.size);
        if !head.status.is_interim() {
            break (head, parsed);
        }
    };
    if head.is_event_stream() {
        return Ok((head.status, Vec::new()));
    }
    match async { reader.into_body(parsed.framing, limits, drop)?.collect(MAX_BODY).await }.await {
        Err(Fault::TooLarge) => Ok((head.status, Vec::new())),
        body => Ok((head.status, body?)),
    }
}

async fn read_fastcgi(mut reader: Reader) -> Result<Status, Fault> {
    let (mut decoder, mut output) = (RecordDecoder::default(), Vec::new());
    while output.len() < MAX_BODY {
        let (event, used) = decoder.decode(reader.unread()).map_err(std::io::Error::other)?;
        match event {
            RecordEvent::Stdout(range) => output.extend_from_slice(&reader.take(range)),
            RecordEvent::Stderr(range) => reader.consume(range.end),
            RecordEvent::End => break,
            RecordEvent::NeedMore => {
                reader.consume(used);
                read_more(&mut reader).await?;
            }
        }
    }
    Ok(cgi::parse_head(&output)?.ok_or(http1::Error::Truncated)?.head.status)
}

async fn read_more(reader: &mut Reader) -> Result<(), Fault> {
    if reader.fill().await? == 0 { Err(http1::Error::Truncated.into()) } else { Ok(()) }
}
