//! Converting between our messages and those of the `http` crate.

use bytes::Bytes;
use forecourt_wire::http1::{self, Error};
use forecourt_wire::{Headers, Method, Name, Request, Status, Version, name, syntax, url};
use http::header::{CONTENT_LENGTH, COOKIE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

/// Fills `request`, whose buffers are reused, and gives the length that it states for its body.
pub fn read_request(
    parts: &http::request::Parts,
    version: Version,
    request: &mut Request,
) -> Result<Option<u64>, Error> {
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    (request.method, request.version) = (Method::new(parts.method.as_str()), version);
    request.target.clear();
    request.target.push_str(target);
    request.headers.clear();
    if target.len() > http1::MAX_TARGET {
        return Err(Error::TargetTooLong);
    }
    if !(target.starts_with('/') || target == "*" && parts.method == http::Method::OPTIONS) {
        return Err(Error::Target);
    }
    if parts.headers.len() > http1::MAX_REQUEST_FIELDS * 4 {
        return Err(Error::TooManyFields);
    }
    let authority = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
    let host = authority
        .or_else(|| parts.headers.get(HOST).map(HeaderValue::as_bytes))
        .filter(|host| url::is_authority(host));
    request.headers.append(name::HOST, host.ok_or(Error::Host)?);
    let (mut cookies, mut count) = (Vec::new(), 1);
    for (name, value) in parts.headers.iter().filter(|(name, _)| *name != HOST) {
        let value = value.as_bytes().trim_ascii();
        if name == COOKIE {
            // Browsers send each cookie as a field of its own, and applications read only one field.
            cookies.extend([if cookies.is_empty() { &b""[..] } else { b"; " }, value].into_iter().flatten());
        } else {
            request.headers.append(Name::new(name.as_str()), value);
            count += 1;
        }
    }
    if !cookies.is_empty() {
        request.headers.append(name::COOKIE, cookies);
    }
    if count > http1::MAX_REQUEST_FIELDS {
        return Err(Error::TooManyFields);
    }
    let mut lengths = request.headers.all(name::CONTENT_LENGTH).map(syntax::number);
    lengths
        .next()
        .map(|length| length.filter(|_| lengths.all(|other| other == length)).ok_or(Error::Length))
        .transpose()
}

/// Makes a response head from header lines in HTTP/1's form. The values share the memory of `lines`.
pub fn response(status: Status, lines: &Bytes, length: Option<u64>) -> http::Response<()> {
    let mut headers = HeaderMap::with_capacity(12);
    for (name, value) in Headers::split_lines(lines) {
        if let (Ok(name), Ok(value)) =
            (HeaderName::from_bytes(name), HeaderValue::from_maybe_shared(lines.slice_ref(value)))
        {
            headers.append(name, value);
        }
    }
    if let Some(length) = length.filter(|_| status.allows_body()) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut response = http::Response::new(());
    *response.status_mut() = StatusCode::from_u16(status.0).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = headers;
    response
}
