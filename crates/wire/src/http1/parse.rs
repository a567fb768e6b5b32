//! Parses request and response heads. `httparse` checks the syntax, and this module decides on limits and
//! framing.

use std::mem::MaybeUninit;

use super::{
    Error, Framing, MAX_REQUEST_FIELDS, MAX_REQUEST_HEAD, MAX_RESPONSE_FIELDS, MAX_RESPONSE_HEAD, MAX_TARGET,
};
use crate::{Headers, Method, Request, ResponseHead, Status, Version, name, syntax, url};

/// What a head says about its connection: where the head ends, how the body ends, and whether another message
/// may follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParsedHead {
    /// How many bytes of the input the head took.
    pub size: usize,
    pub framing: Framing,
    pub keep_alive: bool,
}

/// Parses a request's head into `request`, whose buffers are reused. Returns `None` if the head is not
/// complete yet.
pub fn parse_request(input: &[u8], request: &mut Request) -> Result<Option<ParsedHead>, Error> {
    let input = &input[..input.len().min(MAX_REQUEST_HEAD)];
    let mut slots = [const { MaybeUninit::uninit() }; MAX_REQUEST_FIELDS];
    let mut raw = httparse::Request::new(&mut []);
    let progress = raw.parse_with_uninit_headers(input, &mut slots);
    if raw.path.is_some_and(|target| target.len() > MAX_TARGET) {
        return Err(Error::TargetTooLong);
    }
    let size = match progress.map_err(|error| request_error(error, input))? {
        httparse::Status::Complete(size) => size,
        httparse::Status::Partial if input.len() < MAX_REQUEST_HEAD => return Ok(None),
        httparse::Status::Partial if raw.method.is_some() && raw.path.is_none() => {
            return Err(Error::TargetTooLong);
        }
        httparse::Status::Partial => return Err(Error::HeadTooLarge),
    };
    request.method = Method::new(raw.method.unwrap_or_default());
    request.version = version(raw.version);
    request.headers.copy_from(&input[..size], raw.headers);
    check_host(request)?;
    set_target(raw.path.unwrap_or_default(), request)?;
    let framing = framing(&request.headers, request.version)?;
    Ok(Some(ParsedHead { size, framing, keep_alive: keep_alive(&request.headers, request.version) }))
}

/// Parses the head of the response to a request with this method. Returns `None` if the head is not complete
/// yet.
pub fn parse_response(input: &[u8], method: &Method) -> Result<Option<(ResponseHead, ParsedHead)>, Error> {
    let input = &input[..input.len().min(MAX_RESPONSE_HEAD)];
    let mut slots = [const { MaybeUninit::uninit() }; MAX_RESPONSE_FIELDS];
    let mut raw = httparse::Response::new(&mut []);
    let progress =
        httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut raw, input, &mut slots);
    let size = match progress.map_err(syntax_error)? {
        httparse::Status::Complete(size) => size,
        httparse::Status::Partial if input.len() < MAX_RESPONSE_HEAD => return Ok(None),
        httparse::Status::Partial => return Err(Error::HeadTooLarge),
    };
    let status = raw.code.filter(|code| *code >= 100).ok_or(Error::StartLine)?;
    let mut head = ResponseHead::new(Status(status));
    head.headers.copy_from(&input[..size], raw.headers);
    let version = version(raw.version);
    let framing = if *method == Method::Head || !head.status.allows_body() {
        Framing::Absent
    } else {
        match framing(&head.headers, version)? {
            Framing::Absent => Framing::UntilClose,
            stated => stated,
        }
    };
    let keep_alive = framing != Framing::UntilClose && keep_alive(&head.headers, version);
    Ok(Some((head, ParsedHead { size, framing, keep_alive })))
}

fn request_error(error: httparse::Error, input: &[u8]) -> Error {
    let line = input.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
    let names_version =
        line.splitn(3, |byte| *byte == b' ').nth(2).is_some_and(|rest| rest.starts_with(b"HTTP/"));
    if error == httparse::Error::Version && names_version { Error::Version } else { syntax_error(error) }
}

pub(crate) fn syntax_error(error: httparse::Error) -> Error {
    match error {
        httparse::Error::HeaderName | httparse::Error::HeaderValue | httparse::Error::NewLine => Error::Field,
        httparse::Error::TooManyHeaders => Error::TooManyFields,
        httparse::Error::Status | httparse::Error::Token | httparse::Error::Version => Error::StartLine,
    }
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::Http10 } else { Version::Http11 }
}

fn check_host(request: &Request) -> Result<(), Error> {
    let mut hosts = request.headers.all(name::HOST);
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if url::is_authority(host) => Ok(()),
        (None, _) if request.version == Version::Http10 => Ok(()),
        _ => Err(Error::Host),
    }
}

fn set_target(target: &str, request: &mut Request) -> Result<(), Error> {
    request.target.clear();
    // An origin might cut a fragment off, and so see another path than our rules did.
    if target.as_bytes().contains(&b'#') {
        return Err(Error::Target);
    }
    if target.starts_with('/') || (target == "*" && request.method.as_str() == "OPTIONS") {
        request.target.push_str(target);
        return Ok(());
    }
    // The host of an absolute target replaces `Host` (RFC 9112 §3.2.2).
    let (_, authority, rest) = url::split_absolute(target).map_err(|_| Error::Target)?;
    request.headers.set(name::HOST, authority);
    request.target.extend([if rest.starts_with('/') { "" } else { "/" }, rest]);
    Ok(())
}

/// Finds a body's framing by RFC 9112 §6.3. Every case that the RFC calls suspect is an error.
#[inline]
fn framing(headers: &Headers, version: Version) -> Result<Framing, Error> {
    if headers.has(name::TRANSFER_ENCODING) {
        let is_chunked = |coding: &&[u8]| coding.eq_ignore_ascii_case(b"chunked");
        let codings: Vec<_> = headers.list(name::TRANSFER_ENCODING).collect();
        let only_last_is_chunked =
            codings.iter().position(is_chunked).map(|at| at + 1) == Some(codings.len());
        return if version == Version::Http10 || headers.has(name::CONTENT_LENGTH) || !only_last_is_chunked {
            Err(Error::AmbiguousFraming)
        } else if codings.len() > 1 {
            Err(Error::TransferCoding)
        } else {
            Ok(Framing::Chunked)
        };
    }
    stated_length(headers)
}

/// What `Content-Length` says, if it is there.
#[inline]
pub(crate) fn stated_length(headers: &Headers) -> Result<Framing, Error> {
    let mut framing = Framing::Absent;
    for value in headers.all(name::CONTENT_LENGTH).flat_map(|line| line.split(|byte| *byte == b',')) {
        let length = syntax::number(value.trim_ascii()).filter(|length| i64::try_from(*length).is_ok());
        let stated = Framing::Length(length.ok_or(Error::Length)?);
        if framing != Framing::Absent && framing != stated {
            return Err(Error::Length);
        }
        framing = stated;
    }
    Ok(framing)
}

#[inline]
fn keep_alive(headers: &Headers, version: Version) -> bool {
    !headers.lists(name::CONNECTION, "close")
        && (version == Version::Http11 || headers.lists(name::CONNECTION, "keep-alive"))
}
