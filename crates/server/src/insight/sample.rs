//! A sample of the latest requests that reached an origin. The doctor replays the cache's policy over them,
//! to find out whether they could have been hits.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use forecourt_cache::{Reason, policy};
use forecourt_config::{Rules, Site};
use forecourt_runtime::{Body, Piece};
use forecourt_upstream::{OriginResponse, OriginTimes};
use forecourt_wire::cookie::cookies;
use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Method, Name, Request, ResponseHead, Status, Timestamp, name, syntax};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::secrets;

const MAX_SAMPLES: usize = 5000;
/// A request is left out if its target, or the header lines that are kept of it, are longer than this.
const MAX_TEXT: usize = 4096;
const MAX_AGENT: usize = 200;
/// How much of a body is hashed. Longer bodies are compared by this start and their length.
const MAX_HASHED: u64 = 256 << 10;
/// The response headers that decide whether it is stored, besides `Set-Cookie`.
const DECIDING: [Name; 12] = [
    name::AGE,
    name::CACHE_CONTROL,
    name::CDN_CACHE_CONTROL,
    name::CONTENT_TYPE,
    name::DATE,
    name::ETAG,
    name::EXPIRES,
    name::LAST_MODIFIED,
    name::SURROGATE_CONTROL,
    name::VARY,
    Name::new("X-LiteSpeed-Cache-Control"),
    policy::reports::MAX_AGE,
];

/// The sample of one plan. A reload starts a new one, because it may have fixed what the old one shows.
pub struct RequestSample {
    kept: Mutex<SampleRing>,
    /// The random key with which cookies and credentials are hashed, so that their values are not kept.
    salt: std::hash::RandomState,
}

struct SampleRing {
    samples: VecDeque<Arc<SampledRequest>>,
    bytes_left: isize,
}

/// One request in the sample, with its response.
pub struct SampledRequest {
    pub time: Timestamp,
    pub site: usize,
    pub rules: Arc<Rules>,
    pub client: IpAddr,
    /// The number of the latest purge. Two requests with the same number had no purge between them.
    pub purges: u64,
    pub scheme: Scheme,
    /// The path that a rewrite has led to.
    pub rewritten: Option<Box<str>>,
    /// Why the cache did not answer.
    pub because: Reason,
    /// Why the response was not stored, if it was not.
    pub refused: Option<Reason>,
    /// How many requests this one stands for, including itself.
    pub weight: u32,
    pub times: OriginTimes,
    /// The pool's queue was slow, and the request had no evidence of who sent it.
    pub is_crowding: bool,
    /// The body's fingerprint. It is kept only for a complete 200 response to a GET that was looked up in the
    /// cache.
    pub body: Option<Fingerprint>,
    pub(crate) messages: Messages,
}

/// Tells whether two bodies are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    pub hash: u64,
    pub length: u64,
}

/// The parts of a request and its response that the cache's policy reads.
pub(crate) struct Messages {
    method: Method,
    target: Box<str>,
    request: Box<[u8]>,
    status: Status,
    response: Box<[u8]>,
}

/// A sampled request whose body is still arriving. It is added to the sample when it is dropped.
struct PendingSample {
    sample: Arc<RequestSample>,
    sampled: Option<SampledRequest>,
    hasher: Box<Xxh3>,
    seen: u64,
    is_whole: bool,
}

impl RequestSample {
    pub fn new(bytes: usize) -> Arc<Self> {
        let kept = SampleRing { samples: VecDeque::new(), bytes_left: bytes as isize };
        Arc::new(Self { kept: kept.into(), salt: Default::default() })
    }

    /// The sampled requests, oldest first.
    pub fn read(&self) -> Vec<Arc<SampledRequest>> {
        self.kept.lock().samples.iter().cloned().collect()
    }

    pub(crate) fn messages(&self, site: &Site, request: &Request, head: &ResponseHead) -> Option<Messages> {
        let hashed = |value: &[u8]| format!("{:08x}", self.salt.hash_one(value) as u32).into_bytes();
        let (mut asked, mut answered) = (Headers::default(), Headers::default());
        let is_credential = |name| policy::is_credential(name, &site.own_rules().cache);
        asked.append(name::HOST, request.authority());
        for (name, value) in request.headers.iter() {
            if name == name::USER_AGENT {
                asked.append(name, &value[..value.len().min(MAX_AGENT)]);
            } else if name == name::REFERER || name == name::AUTHORIZATION || is_credential(name) {
                asked.append(name, hashed(value));
            }
        }
        for cookie in cookies(&request.headers) {
            asked.append(name::COOKIE, [named(cookie.pair), b"=", &hashed(cookie.pair)].concat());
        }
        for (name, value) in head.headers.iter() {
            if name == name::SET_COOKIE {
                answered.append(name, [named(syntax::split_once(value, b';').0), b"="].concat());
            } else if DECIDING.contains(&name) {
                answered.append(name, value);
            }
        }
        let target = secrets::address(request.target.as_bytes(), Some(&site.secret_query));
        [&target, asked.as_bytes(), answered.as_bytes()].iter().all(|text| text.len() <= MAX_TEXT).then(
            || Messages {
                method: request.method.clone(),
                target: String::from_utf8_lossy(&target).into(),
                request: asked.as_bytes().into(),
                status: head.status,
                response: answered.as_bytes().into(),
            },
        )
    }

    pub(crate) fn add(&self, sampled: SampledRequest) {
        let kept = &mut *self.kept.lock();
        kept.bytes_left -= sampled.footprint();
        kept.samples.push_back(Arc::new(sampled));
        while (kept.bytes_left < 0 || kept.samples.len() > MAX_SAMPLES)
            && let Some(oldest) = kept.samples.pop_front()
        {
            kept.bytes_left += oldest.footprint();
        }
    }

    /// Adds a request once its response's body has passed through and been hashed.
    pub(crate) fn add_with_body(self: &Arc<Self>, sampled: SampledRequest, answer: &mut OriginResponse) {
        let (sample, sampled, hasher) = (self.clone(), Some(sampled), Box::default());
        let mut pending = PendingSample { sample, sampled, hasher, seen: 0, is_whole: false };
        if let Some(bytes) = answer.body.as_bytes() {
            pending.hash(&bytes);
            pending.is_whole = true;
        } else if !answer.body.is_buffered() {
            let (length, mut body) =
                (answer.body.length(), std::mem::replace(&mut answer.body, Body::empty()));
            let pieces = futures_util::stream::poll_fn(move |cx| {
                let next = std::task::ready!(body.try_poll_next_unpin(cx));
                match &next {
                    Some(Ok(Piece::Bytes(bytes))) => pending.hash(bytes),
                    Some(_) => pending.finish(),
                    None => pending.is_whole = true,
                }
                // A reader that knows the length need not ask for the end.
                pending.is_whole |= Some(pending.seen) == length;
                if pending.is_whole {
                    pending.finish();
                }
                next.into()
            });
            answer.body = Body::new(length, pieces);
        }
    }
}

/// The name in a cookie pair. A pair without `=` is all value, and has an empty name.
fn named(pair: &[u8]) -> &[u8] {
    match syntax::split_once(pair, b'=') {
        (name, Some(_)) => name,
        (_, None) => b"",
    }
}

impl PendingSample {
    fn hash(&mut self, bytes: &[u8]) {
        let wanted = MAX_HASHED.saturating_sub(self.seen).min(bytes.len() as u64);
        self.hasher.update(&bytes[..wanted as usize]);
        self.seen += bytes.len() as u64;
    }

    fn finish(&mut self) {
        if let Some(sampled) = self.sampled.take() {
            let body = self.is_whole.then(|| Fingerprint { hash: self.hasher.digest(), length: self.seen });
            self.sample.add(SampledRequest { body, ..sampled });
        }
    }
}

impl Drop for PendingSample {
    fn drop(&mut self) {
        self.finish();
    }
}

impl SampledRequest {
    /// Whether the request bypassed the cache, so that one reason explains both the miss and the refusal to
    /// store.
    pub fn has_bypassed(&self) -> bool {
        self.refused == Some(self.because)
    }

    /// The request, with `Host` and `User-Agent`. The values of cookies, credentials and `Referer` are
    /// replaced by hashes.
    pub fn request(&self) -> Request {
        let Messages { method, target, request, .. } = &self.messages;
        let headers = Headers::from_lines(request);
        Request { method: method.clone(), target: target.to_string(), headers, ..Request::default() }
    }

    /// The response's head, with the fields that decide whether it is stored. Cookies have only their names.
    pub fn response(&self) -> ResponseHead {
        ResponseHead { status: self.messages.status, headers: Headers::from_lines(&self.messages.response) }
    }

    fn footprint(&self) -> isize {
        let Messages { method, target, request, response, .. } = &self.messages;
        (size_of::<Self>()
            + 96
            + method.as_str().len()
            + target.len()
            + request.len()
            + response.len()
            + self.rewritten.as_deref().map_or(0, str::len)) as isize
    }
}
