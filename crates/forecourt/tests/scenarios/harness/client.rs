//! The visitor's side, and what a test can say about a response.

use std::net::{SocketAddr, TcpStream};

use forecourt_wire::http1::{self, BodyDecoder, Framing};
use forecourt_wire::{Method, Name, Request, ResponseHead, name};

use super::HOST;
use super::link::Link;
use super::session::Stream;

#[derive(Clone)]
pub struct Ask {
    pub request: Request,
    pub body: Option<Vec<u8>>,
}

pub fn ask(method: &str, target: &str) -> Ask {
    Ask { request: Request::new(Method::new(method), HOST, target), body: None }
}

pub fn get(target: &str) -> Ask {
    ask("GET", target)
}

impl From<&str> for Ask {
    fn from(target: &str) -> Self {
        get(target)
    }
}

impl Ask {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.request.headers.append(Name::new(name), value);
        self
    }

    pub fn cookie(self, cookies: &str) -> Self {
        self.header("Cookie", cookies)
    }

    /// A miss is answered with a 504, and does not reach the origin.
    pub fn only_if_cached(self) -> Self {
        self.header("Cache-Control", "only-if-cached")
    }

    /// As a background job.
    pub fn later(self) -> Self {
        self.header("Prefer", "respond-async")
    }

    pub fn host(mut self, host: &str) -> Self {
        self.request.headers.set(name::HOST, host);
        self
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: Some(body.as_ref().to_vec()), ..self }
    }
}

/// An HTTP/1 connection, for tests that care about its bytes.
pub struct Connection {
    pub link: Link,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        Self { link: Link::new(TcpStream::connect(address).unwrap()) }
    }

    pub fn send(mut self, request: impl Into<Ask>) -> Pending {
        let (Ask { request, body }, mut bytes) = (request.into(), Vec::new());
        let framing = body.as_ref().map_or(Framing::Absent, |body| Framing::Length(body.len() as u64));
        http1::write_request(&mut bytes, &request, framing);
        self.write([bytes, body.unwrap_or_default()].concat());
        Pending {
            source: Source::Http1(self, request.method, BodyDecoder::new(Framing::Absent)),
            started: None,
        }
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.link.write(bytes.as_ref()).unwrap();
    }

    /// The next response, interim or final, to a request that was not a HEAD.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        let (mut reply, mut decoder) = self.read_head(&Method::Get);
        self.link.read_body(&mut decoder, &mut reply.body, usize::MAX).expect("the body broke off");
        reply
    }

    #[track_caller]
    fn read_head(&mut self, method: &Method) -> (Reply, BodyDecoder) {
        loop {
            if let Some((head, parsed)) = http1::parse_response(&self.link.unread, method).unwrap() {
                self.link.unread.drain(..parsed.size);
                return (Reply { head, body: Vec::new() }, BodyDecoder::new(parsed.framing));
            }
            assert!(self.link.fill().unwrap(), "the server closed the connection without a response");
        }
    }
}

/// A request that has been sent.
pub struct Pending {
    source: Source,
    started: Option<Reply>,
}

enum Source {
    Http1(Connection, Method, BodyDecoder),
    Stream(Stream),
}

impl Pending {
    pub(super) fn on_stream(stream: Stream) -> Self {
        Self { source: Source::Stream(stream), started: None }
    }

    /// Sends one frame of a body that [`super::Session::begin`] has left open.
    pub fn write(&mut self, bytes: impl Into<Vec<u8>>) {
        self.stream().upload(Some(bytes.into().into()));
    }

    pub fn end(&mut self) {
        self.stream().upload(None);
    }

    fn stream(&mut self) -> &mut Stream {
        let Source::Stream(stream) = &mut self.source else { panic!("write to the connection instead") };
        stream
    }

    /// The next response, interim or final, without its body. An error if the stream was reset.
    #[track_caller]
    pub fn next_head(&mut self) -> std::io::Result<&Reply> {
        let reply = match &mut self.source {
            Source::Http1(connection, method, decoder) => {
                let reply;
                (reply, *decoder) = connection.read_head(method);
                reply
            }
            Source::Stream(stream) => Reply { head: stream.read_head()?, body: Vec::new() },
        };
        Ok(self.started.insert(reply))
    }

    /// The final response so far, once its body has this many bytes or has ended.
    #[track_caller]
    pub fn read(&mut self, wanted: usize) -> &Reply {
        self.try_read(wanted).expect("the body broke off")
    }

    #[track_caller]
    pub fn reply(mut self) -> Reply {
        self.read(usize::MAX);
        self.started.unwrap()
    }

    /// The client can tell that the response is not whole.
    #[track_caller]
    pub fn assert_broken(mut self) {
        assert!(self.try_read(usize::MAX).is_err(), "the response looks whole");
    }

    #[track_caller]
    fn try_read(&mut self, wanted: usize) -> std::io::Result<&Reply> {
        while self.started.as_ref().is_none_or(|reply| reply.head.status.is_interim()) {
            self.next_head()?;
        }
        let reply = self.started.as_mut().unwrap();
        match &mut self.source {
            Source::Http1(connection, _, decoder) => {
                connection.link.read_body(decoder, &mut reply.body, wanted)?
            }
            Source::Stream(stream) => stream.read_body(&mut reply.body, wanted)?,
        }
        Ok(reply)
    }
}

#[derive(Debug)]
pub struct Reply {
    pub head: ResponseHead,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get_str(Name::new(name))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// For a job that has been accepted: the request that waits for its result.
    #[track_caller]
    pub fn job(&self) -> Ask {
        get(self.assert_status(202).header("Location").unwrap()).header("Prefer", "wait=60")
    }

    /// Our own, which is the last.
    pub fn cache_status(&self) -> &str {
        str::from_utf8(self.head.headers.all(name::CACHE_STATUS).last().expect("there is no Cache-Status"))
            .unwrap()
    }

    #[track_caller]
    pub fn assert_status(&self, status: u16) -> &Self {
        assert_eq!(self.head.status.0, status, "{:?}\n{:.300}", self.head, self.text());
        self
    }

    #[track_caller]
    pub fn assert_body(&self, body: impl AsRef<[u8]>) -> &Self {
        let expected = String::from_utf8_lossy(body.as_ref());
        assert!(
            self.body == body.as_ref(),
            "expected {expected:.100?}, got {:.100?}\n{:?}",
            self.text(),
            self.head
        );
        self
    }

    #[track_caller]
    pub fn assert_header(&self, name: &str, value: &str) -> &Self {
        assert_eq!(self.header(name), Some(value), "{name} in {:?}", self.head);
        self
    }

    #[track_caller]
    pub fn assert_no_header(&self, name: &str) -> &Self {
        assert_eq!(self.header(name), None, "{name}");
        self
    }

    /// A fresh one.
    #[track_caller]
    pub fn assert_hit(&self) -> &Self {
        let status = self.cache_status();
        assert!(status.starts_with("forecourt; hit; ttl=") && !status.contains("detail="), "{status}");
        self
    }

    /// The `detail` of `Cache-Status`.
    #[track_caller]
    pub fn assert_reason(&self, reason: &str) -> &Self {
        assert!(self.cache_status().ends_with(&format!("; detail={reason}")), "{}", self.cache_status());
        self
    }
}
