//! The scripted origin.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use forecourt_wire::http1::{self, BodyDecoder, Framing};
use forecourt_wire::{Method, Name, Request, ResponseHead, Status};

use super::PATIENCE;
use super::link::Link;

pub struct Origin {
    address: SocketAddr,
    exchanges: Mutex<Receiver<Exchange>>,
    state: Arc<State>,
}

struct State {
    exchanges: Sender<Exchange>,
    requests: AtomicUsize,
    is_over: AtomicBool,
}

/// A request that has reached the origin. Dropping it hangs up.
pub struct Exchange {
    pub request: Request,
    pub framing: Framing,
    /// Connections are numbered from zero.
    pub connection: usize,
    pub link: Link,
    decoder: BodyDecoder,
    body: Vec<u8>,
    state: std::sync::Weak<State>,
}

#[derive(Clone)]
pub struct Answer {
    pub head: ResponseHead,
    pub body: Vec<u8>,
}

/// With no headers at all.
pub fn answer(status: u16, body: impl AsRef<[u8]>) -> Answer {
    Answer { head: ResponseHead::new(Status(status)), body: body.as_ref().to_vec() }
}

/// A 200 that is fresh for a minute.
pub fn ok(body: impl AsRef<[u8]>) -> Answer {
    answer(200, body).cache_control("max-age=60")
}

pub fn redirect(to: &str) -> Answer {
    answer(302, "").header("Location", to)
}

impl Answer {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head.headers.append(Name::new(name), value);
        self
    }

    pub fn cache_control(mut self, value: &str) -> Self {
        self.head.headers.set(Name::new("Cache-Control"), value);
        self
    }
}

impl Origin {
    pub fn start() -> Self {
        let (listener, (sender, receiver)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let state = Arc::new(State { exchanges: sender, requests: 0.into(), is_over: false.into() });
        let address = listener.local_addr().unwrap();
        let origin = Self { address, exchanges: Mutex::new(receiver), state: state.clone() };
        std::thread::spawn(move || {
            let streams = listener.incoming().flatten().take_while(|_| !state.is_over.load(SeqCst));
            streams
                .enumerate()
                .for_each(|(number, stream)| await_request(Link::new(stream), number, state.clone()));
        });
        origin
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    #[track_caller]
    pub fn next(&self) -> Exchange {
        self.exchanges.lock().unwrap().recv_timeout(PATIENCE).expect("no request reaches the origin")
    }

    pub fn try_next(&self) -> Option<Exchange> {
        self.exchanges.lock().unwrap().try_recv().ok()
    }

    /// The next request, which must have this method and target.
    #[track_caller]
    pub fn expect(&self, line: &str) -> Exchange {
        let exchange = self.next();
        assert_eq!(format!("{} {}", exchange.request.method.as_str(), exchange.request.target), line);
        exchange
    }

    pub fn requests_seen(&self) -> usize {
        self.state.requests.load(SeqCst)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.state.is_over.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn await_request(mut link: Link, connection: usize, state: Arc<State>) {
    std::thread::spawn(move || {
        let mut request = Request::default();
        link.stream.set_read_timeout(None).unwrap();
        let parsed = loop {
            match http1::parse_request(&link.unread, &mut request)
                .expect("the proxy sent a malformed request")
            {
                Some(parsed) => break parsed,
                None if link.fill().unwrap_or(false) => {}
                None => return,
            }
        };
        link.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        link.unread.drain(..parsed.size);
        state.requests.fetch_add(1, SeqCst);
        let (framing, decoder) = (parsed.framing, BodyDecoder::new(parsed.framing));
        let exchange = Exchange {
            request,
            framing,
            connection,
            link,
            decoder,
            body: Vec::new(),
            state: Arc::downgrade(&state),
        };
        let _ = state.exchanges.send(exchange);
    });
}

impl Exchange {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.request.headers.get_str(Name::new(name))
    }

    /// The request's body so far, once it has this many bytes or has ended. An error if it broke off.
    #[track_caller]
    pub fn read_body(&mut self, wanted: usize) -> std::io::Result<&[u8]> {
        self.link.read_body(&mut self.decoder, &mut self.body, wanted).map(|()| &self.body[..])
    }

    /// Reads the rest of the request, answers, and keeps the connection open.
    #[track_caller]
    pub fn reply(mut self, answer: Answer) {
        self.read_body(usize::MAX).unwrap();
        let (mut bytes, has_body) = (Vec::new(), answer.head.status.allows_body());
        let framing = if has_body { Framing::Length(answer.body.len() as u64) } else { Framing::Absent };
        http1::write_response(&mut bytes, &answer.head, framing);
        if has_body && self.request.method != Method::Head {
            bytes.extend_from_slice(&answer.body);
        }
        // The proxy may have no use for the body, and hang up.
        if self.link.write(&bytes).is_ok() {
            self.finish();
        }
    }

    /// Sends the answer's head alone. The body is the test's to [`Exchange::write`].
    #[track_caller]
    pub fn begin(&mut self, answer: Answer, framing: Framing) {
        let mut bytes = Vec::new();
        http1::write_response(&mut bytes, &answer.head, framing);
        self.write(bytes);
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.link.write(bytes.as_ref()).unwrap();
    }

    /// The response is complete, and the connection waits for another request.
    pub fn finish(self) {
        if let Some(state) = self.state.upgrade() {
            await_request(self.link, self.connection, state);
        }
    }
}
