//! The HTTP/1 codec against its own output, against input in pieces, and against hyper.

use std::cell::RefCell;
use std::convert::Infallible;

use bytes::Bytes;
use forecourt_wire::http1::{self, BodyDecoder, Error, Framing};
use forecourt_wire::{Headers, Method, Request, ResponseHead, Status, url};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// What two readers of a message must agree on.
#[derive(Clone, Debug, PartialEq)]
struct Message {
    start: String,
    own_fields: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

impl Message {
    fn new<'a>(start: String, fields: impl Iterator<Item = (&'a [u8], &'a [u8])>, body: &[u8]) -> Self {
        let mut own_fields: Vec<_> = fields
            .map(|(name, value)| (String::from_utf8_lossy(name).to_lowercase(), value.to_vec()))
            .filter(|(name, _)| name.starts_with("x-"))
            .collect();
        own_fields.sort_by(|a, b| a.0.cmp(&b.0));
        Self { start, own_fields, body: body.to_vec() }
    }

    fn ours(start: String, headers: &Headers, body: &[u8]) -> Self {
        Self::new(start, headers.iter().map(|(name, value)| (name.as_bytes(), value)), body)
    }

    fn hypers(start: String, headers: &hyper::HeaderMap, body: &[u8]) -> Self {
        Self::new(start, headers.iter().map(|(name, value)| (name.as_ref(), value.as_bytes())), body)
    }
}

/// Reads requests as a connection does, from input that arrives in these pieces.
fn read_requests<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Message>, Option<Error>) {
    let (mut messages, mut buffer, mut body) = (Vec::new(), Vec::new(), Vec::new());
    let (mut request, mut current) = (Request::default(), None);
    let outcome = pieces.into_iter().try_for_each(|piece| {
        buffer.extend_from_slice(piece);
        loop {
            if current.is_none() {
                let Some(parsed) = http1::parse_request(&buffer, &mut request)? else { return Ok(()) };
                buffer.drain(..parsed.size);
                current = Some(BodyDecoder::new(parsed.framing));
            }
            if !read_body(current.as_mut().unwrap(), &mut buffer, &mut body)? {
                return Ok(());
            }
            let start = format!("{} {}", request.method.as_str(), request.target);
            messages.push(Message::ours(start, &request.headers, &std::mem::take(&mut body)));
            current = None;
        }
    });
    (messages, outcome.err())
}

fn read_body(decoder: &mut BodyDecoder, buffer: &mut Vec<u8>, body: &mut Vec<u8>) -> Result<bool, Error> {
    while !decoder.is_done() && !buffer.is_empty() {
        let decoded = decoder.decode(buffer)?;
        body.extend_from_slice(&buffer[decoded.content]);
        buffer.drain(..decoded.consumed);
    }
    Ok(decoder.is_done())
}

fn read_response<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Message, Error> {
    let (mut buffer, mut body, mut current) = (Vec::new(), Vec::new(), None);
    for piece in pieces {
        buffer.extend_from_slice(piece);
        if current.is_none()
            && let Some((head, parsed)) = http1::parse_response(&buffer, &Method::Get)?
        {
            buffer.drain(..parsed.size);
            current = Some((head, BodyDecoder::new(parsed.framing)));
        }
        if let Some((_, decoder)) = &mut current {
            read_body(decoder, &mut buffer, &mut body)?;
        }
    }
    let (head, mut decoder) = current.ok_or(Error::Truncated)?;
    decoder.close()?;
    Ok(Message::ours(head.status.to_string(), &head.headers, &body))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn hyper_reads_requests(input: &[u8]) -> Vec<Message> {
    let messages = RefCell::new(Vec::new());
    let service = hyper::service::service_fn(|request: hyper::Request<hyper::body::Incoming>| async {
        let (head, body) = request.into_parts();
        if let Ok(body) = body.collect().await {
            let start = format!("{} {}", head.method, head.uri);
            messages.borrow_mut().push(Message::hypers(start, &head.headers, &body.to_bytes()));
        }
        Ok::<_, Infallible>(hyper::Response::new(Empty::<Bytes>::new()))
    });
    block_on(async {
        let (mut client, server) = tokio::io::duplex(1 << 20);
        client.write_all(input).await.unwrap();
        client.shutdown().await.unwrap();
        let mut builder = hyper::server::conn::http1::Builder::new();
        // Whether the connection ends in an error shows in the messages that were read.
        let _ = builder.half_close(true).serve_connection(TokioIo::new(server), service).await;
    });
    messages.into_inner()
}

fn hyper_reads_response(input: &[u8]) -> Option<Message> {
    block_on(async {
        let (client, mut server) = tokio::io::duplex(1 << 20);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(client)).await.unwrap();
        let answer = async {
            server.read_u8().await.unwrap();
            server.write_all(input).await.unwrap();
            server.shutdown().await.unwrap();
        };
        let ask = async move {
            let request = hyper::Request::new(Empty::<Bytes>::new());
            let (head, body) = sender.send_request(request).await.ok()?.into_parts();
            Some(Message::hypers(
                head.status.as_str().into(),
                &head.headers,
                &body.collect().await.ok()?.to_bytes(),
            ))
        };
        tokio::join!(ask, answer, connection).0
    })
}

fn fields() -> impl Strategy<Value = Headers> {
    prop::collection::vec(("[xX]-[a-cA-C]{1,2}", "([!-~]([ -~]{0,12}[!-~])?)?"), 0..4)
        .prop_map(|fields| fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect())
}

/// A body's content, and its framed form.
fn body() -> impl Strategy<Value = (Vec<u8>, Framing, Vec<u8>)> {
    let chunks = prop::collection::vec(prop::collection::vec(any::<u8>(), 1..40), 0..4);
    (chunks, any::<bool>(), any::<bool>()).prop_map(|(chunks, chunked, trailer)| {
        let content = chunks.concat();
        if !chunked {
            return (content.clone(), Framing::Length(content.len() as u64), content);
        }
        let mut framed = Vec::new();
        for chunk in chunks {
            http1::write_chunk_size(&mut framed, chunk.len() as u64);
            framed.extend(chunk.iter().chain(b"\r\n"));
        }
        framed.extend(if trailer { b"0 ;a=\"b\"\r\nSum: 1\r\n\r\n" } else { http1::LAST_CHUNK });
        (content, Framing::Chunked, framed)
    })
}

fn request() -> impl Strategy<Value = (Message, Vec<u8>)> {
    ("GET|POST|M-SEARCH", "/[a-z/%.]{0,9}(\\?[a-z=&]{1,9})?", fields(), body()).prop_map(
        |(method, target, mut headers, (content, framing, framed))| {
            headers.append(forecourt_wire::name::HOST, "a.test");
            let message = Message::ours(format!("{method} {target}"), &headers, &content);
            let request = Request { method: Method::new(&method), target, headers, ..Request::default() };
            let mut bytes = Vec::new();
            http1::write_request(&mut bytes, &request, framing);
            (message, [bytes, framed].concat())
        },
    )
}

fn pipeline() -> impl Strategy<Value = (Vec<Message>, Vec<u8>)> {
    prop::collection::vec(request(), 1..4).prop_map(|requests| {
        let (messages, bytes): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        (messages, bytes.concat())
    })
}

fn response() -> impl Strategy<Value = (Message, Vec<u8>)> {
    (305..1000u16, fields(), body(), any::<bool>()).prop_map(
        |(status, headers, (content, framing, framed), close)| {
            let message = Message::ours(status.to_string(), &headers, &content);
            let (framing, framed) = if close { (Framing::UntilClose, content) } else { (framing, framed) };
            let mut bytes = Vec::new();
            http1::write_response(&mut bytes, &ResponseHead { status: Status(status), headers }, framing);
            (message, [bytes, framed].concat())
        },
    )
}

/// Valid input with up to three places overwritten by the things that make framing doubtful.
fn damaged(input: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let damage = prop::sample::select(vec![
        "",
        "\r",
        "\n",
        "\r\n",
        " ",
        "\t",
        ":",
        ";",
        ",",
        "0",
        "9",
        "f",
        "+",
        "-",
        "\0",
        "\r\nContent-Length: 3",
        "\r\nTransfer-Encoding: chunked",
        "\r\nTransfer-Encoding: x",
    ]);
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..2usize, damage), 1..4);
    (input, edits).prop_map(|(mut bytes, edits)| {
        for (place, removed, damage) in edits {
            let at = place.index(bytes.len());
            bytes.splice(at..at + removed, damage.bytes());
        }
        bytes
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(9112), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn requests_read_the_same_when_split_at_every_byte((messages, bytes) in pipeline()) {
        for at in 0..=bytes.len() {
            prop_assert_eq!(read_requests([&bytes[..at], &bytes[at..]]), (messages.clone(), None));
        }
        prop_assert_eq!(read_requests(bytes.chunks(1)), (messages, None));
    }

    #[test]
    fn responses_read_the_same_when_split_at_every_byte((message, bytes) in response()) {
        for at in 0..=bytes.len() {
            prop_assert_eq!(read_response([&bytes[..at], &bytes[at..]]), Ok(message.clone()));
        }
        prop_assert_eq!(read_response(bytes.chunks(1)), Ok(message));
    }

    #[test]
    fn a_request_cut_short_is_never_taken_for_whole((_, bytes) in request()) {
        for at in 0..bytes.len() {
            prop_assert_eq!(read_requests([&bytes[..at]]), (vec![], None));
        }
    }

    #[test]
    fn hyper_reads_what_we_write((requests, bytes) in pipeline(), (response, answer) in response()) {
        prop_assert_eq!(hyper_reads_requests(&bytes), requests);
        prop_assert_eq!(hyper_reads_response(&answer), Some(response));
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn damaged_requests_are_refused_or_read_as_hyper_reads_them(bytes in damaged(pipeline().prop_map(|p| p.1))) {
        let (ours, hypers) = (read_requests([&bytes[..]]).0, hyper_reads_requests(&bytes));
        prop_assert_eq!(&read_requests(bytes.chunks(1)).0, &ours);
        prop_assert_eq!(ours.get(..hypers.len()).unwrap_or(&ours), hypers.get(..ours.len()).unwrap_or(&hypers));
    }

    #[test]
    fn damaged_responses_are_refused_or_read_as_hyper_reads_them(bytes in damaged(response().prop_map(|r| r.1))) {
        if let (Ok(ours), Some(hypers)) = (read_response([&bytes[..]]), hyper_reads_response(&bytes)) {
            prop_assert_eq!(ours, hypers);
        }
    }

    #[test]
    fn a_normalised_path_has_no_way_up(path in "(/|\\.|%2[eEfF]|%25|%|a){0,12}") {
        let path = format!("/{path}");
        let normal = String::from_utf8_lossy(&url::normalise_path(path.as_bytes())).into_owned();
        prop_assert!(normal.starts_with('/') && !normal.contains("//"), "{}", normal);
        prop_assert!(normal.split('/').all(|segment| segment != "." && segment != ".."), "{}", normal);
    }
}

#[test]
fn doubtful_requests_are_refused() {
    let chunked = |body: &str| format!("Transfer-Encoding: chunked\r\n\r\n{body}");
    for (rest, expected) in [
        ("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n".into(), Error::AmbiguousFraming),
        ("Transfer-Encoding: chunked, chunked\r\n\r\n".into(), Error::AmbiguousFraming),
        ("Transfer-Encoding: chunked, gzip\r\n\r\n".into(), Error::AmbiguousFraming),
        ("Transfer-Encoding:\r\n\r\n".into(), Error::AmbiguousFraming),
        ("Transfer-Encoding: gzip, chunked\r\n\r\n".into(), Error::TransferCoding),
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\n".into(), Error::Length),
        ("Content-Length: +1\r\n\r\n".into(), Error::Length),
        ("Content-Length:\r\n\r\n".into(), Error::Length),
        ("Content-Length: 18446744073709551616\r\n\r\n".into(), Error::Length),
        ("Content-Length : 1\r\n\r\n".into(), Error::Field),
        ("A: 1\r\n folded\r\n\r\n".into(), Error::Field),
        ("A: 1\rB: 2\r\n\r\n".into(), Error::Field),
        ("Host: b\r\n\r\n".into(), Error::Host),
        (chunked("1\nx\r\n0\r\n\r\n"), Error::Chunk),
        (chunked("1\r\nxy\r\n0\r\n\r\n"), Error::Chunk),
        (chunked("1;a\nb\r\nx\r\n0\r\n\r\n"), Error::Chunk),
        (chunked("0x1\r\nx\r\n0\r\n\r\n"), Error::Chunk),
        (chunked("10000000000000001\r\nx\r\n0\r\n\r\n"), Error::Chunk),
        (chunked(&format!("1;{}", "a".repeat(http1::MAX_CHUNK_METADATA))), Error::Chunk),
        ("A: 1\r\n".repeat(http1::MAX_REQUEST_FIELDS), Error::TooManyFields),
        (format!("A: {}", "a".repeat(http1::MAX_REQUEST_HEAD)), Error::HeadTooLarge),
    ] {
        let request = format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}");
        assert_eq!(read_requests([request.as_bytes()]), (vec![], Some(expected)), "{request:.200}");
    }
}

#[test]
fn bad_first_lines_are_told_apart() {
    let long = |size| format!("GET /{} HTTP/1.1", "a".repeat(size));
    for (line, expected) in [
        ("GET / HTTP/2.0".into(), Error::Version),
        ("GET /a b HTTP/1.1".into(), Error::StartLine),
        ("GET a HTTP/1.1".into(), Error::Target),
        ("GET /a#b HTTP/1.1".into(), Error::Target),
        (long(http1::MAX_TARGET), Error::TargetTooLong),
        (long(http1::MAX_REQUEST_HEAD), Error::TargetTooLong),
    ] {
        let request = format!("{line}\r\nHost: a\r\n\r\n");
        assert_eq!(read_requests([request.as_bytes()]).1, Some(expected), "{line:.50}");
    }
}
