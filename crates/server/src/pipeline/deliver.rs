//! Making the response to one request out of a stored one: a 304, some ranges, or all of it in some coding.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::policy::{compression, tags};
use forecourt_cache::{CacheStatus, Content, Entry, Reason, ServedFrom};
use forecourt_runtime::{Body, Fault};
use forecourt_wire::range::{self, Selection};
use forecourt_wire::{
    Accepted, Coding, Method, Name, ResponseHead, Status, if_range_holds, is_not_modified, name, syntax,
};

use super::{Response, Task};
use crate::compress::{self, Compressor};

/// Most pages arrive in one go. Waiting this long for the end lets all their waiters share one compressed copy.
const WAIT_TO_COMPRESS: Duration = Duration::from_millis(30);
/// Without its length, a body has no ranges.
const WAIT_FOR_LENGTH: Duration = Duration::from_secs(1);
/// A range that starts further than this beyond what has arrived is asked of the origin instead.
const MAX_SEEK: u64 = 8 << 20;
/// The first visitor waits while a body up to this length is compressed.
const MAX_AWAITED_COPY: u64 = 2 << 20;
/// A longer body is sent as it is.
const MAX_COMPRESSED: u64 = 128 << 20;
/// A socket takes this much at once.
const LIGHT: u64 = 16 << 10;

impl Task<'_> {
    /// `None` if the entry's body can no longer be read.
    pub(super) async fn deliver(
        &self,
        entry: Arc<Entry>,
        source: ServedFrom,
        reason: Option<Reason>,
    ) -> Option<Response> {
        // All who waited for one fetch come here at once, and were let in before they needed buffers or a decoder.
        let is_light = !entry.is_encoded() && entry.content().length().is_some_and(|length| length <= LIGHT);
        let lacks_room = || !is_light && self.shared().budget.is_spent();
        let refusal = || Some(self.pipeline.refuse_for(Some(self.request), &Fault::OutOfMemory));
        if lacks_room() {
            return refusal();
        }
        // A body that is arriving is kept only for those who read it, so this comes before any waiting.
        let mut whole = entry.content().read(None)?;
        if source == ServedFrom::Hit {
            self.shared().cache.count_demand(&entry, |length| self.interest_in(length));
        }
        let (lifetime, now) = (entry.lifetime(), self.shared().clock.now());
        let cache_status = CacheStatus { source, ttl: Some(lifetime.ttl(now)), reason };
        if entry.is_template() || self.visit.is_fragment {
            match self.deliver_parsed(&entry, whole, cache_status).await {
                Ok(response) => return Some(response),
                // They may have waited once more, for whoever read it.
                Err(_) if lacks_room() => return refusal(),
                Err(body) => whole = body,
            }
        }
        let mut head = counted_head(&entry);
        let is_first_hand = matches!(source, ServedFrom::Forwarded(forward) if forward.stored);
        if !is_first_hand || lifetime.age(now) > 0 {
            head.headers.append(name::AGE, lifetime.age(now).to_string());
        }
        let accepted =
            if entry.is_compressible() { Accepted::of(&self.request.headers) } else { Accepted::default() };
        if self.has_current_copy(&head) {
            mark_coding(&mut head, accepted.best(Coding::ALL));
            return Some(Response::new(not_modified(head), Body::empty(), cache_status));
        }
        let wants_range =
            self.request.method == Method::Get && head.status == Status::OK && !entry.is_encoded();
        let range = self
            .request
            .headers
            .get(name::RANGE)
            .filter(|_| wants_range && if_range_holds(&self.request.headers, &head.headers));
        let entry = match (range, accepted.best(Coding::ALL)) {
            (Some(_), _) if entry.content().length().is_none() => {
                self.completed(entry, WAIT_FOR_LENGTH).await
            }
            (None, Some(_)) => self.completed(entry, WAIT_TO_COMPRESS).await,
            _ => entry,
        };
        let selection =
            range.zip(entry.content().length()).map(|(range, length)| (range::select(range, length), length));
        let body = match selection {
            Some((Selection::Parts(parts), _)) if is_far_ahead(&entry, &parts) => {
                drop(whole);
                return Some(Box::pin(self.pass(None, Reason::Seek)).await);
            }
            Some((Selection::Parts(parts), length)) if can_be_read(&entry, &parts) => {
                partial(&mut head, &parts, length, |part| entry.content().read(Some(part)))?
            }
            Some((Selection::Unsatisfiable, length)) => unsatisfiable(&mut head, length),
            _ if entry.is_encoded() => self.decode_if_needed(&mut head, whole),
            _ => {
                let (coding, body) = self.encode(&entry, accepted, whole).await;
                mark_coding(&mut head, coding);
                if coding.is_none() && head.status == Status::OK {
                    head.headers.append(name::ACCEPT_RANGES, "bytes");
                }
                body
            }
        };
        Some(Response::new(head, body, cache_status))
    }

    pub(super) fn has_current_copy(&self, head: &ResponseHead) -> bool {
        head.status.is_success() && is_not_modified(&self.request.headers, &head.headers)
    }

    /// The origin's own 206 or 304 must agree with the 200 that we would compress, since clients merge their headers.
    pub(super) fn match_compressed_form(&self, head: &mut ResponseHead) {
        let is_weakened = |tag: &[u8]| {
            self.request.headers.list(name::IF_NONE_MATCH).any(|held| held.strip_prefix(b"W/") == Some(tag))
        };
        if head.status == Status::NOT_MODIFIED && head.headers.get(name::ETAG).is_some_and(is_weakened) {
            weaken_tag(head);
            compression::add_vary(&mut head.headers);
        } else if head.status == Status::PARTIAL_CONTENT && compression::is_text(&head.headers) {
            compression::add_vary(&mut head.headers);
        }
    }

    /// The stored entry, if the body of this one arrives in time. Otherwise this one.
    async fn completed(&self, entry: Arc<Entry>, patience: Duration) -> Arc<Entry> {
        let Content::Filling(fill) = entry.content() else { return entry };
        let content = tokio::time::timeout(patience, fill.completion()).await.ok().flatten();
        content.and_then(|content| self.shared().cache.stored_entry(&entry, &content)).unwrap_or(entry)
    }

    async fn encode(&self, entry: &Arc<Entry>, accepted: Accepted, whole: Body) -> (Option<Coding>, Body) {
        let shared = self.shared();
        let length = entry.content().length();
        if !entry.is_compressible() || length.is_some_and(|length| length > MAX_COMPRESSED) {
            return (None, whole);
        }
        let Some(length) = length.filter(|_| !matches!(entry.content(), Content::Filling(_))) else {
            return compress::passing(accepted, whole, &shared.budget);
        };
        let Some(coding) = Compressor::choose(accepted, length, &shared.budget) else { return (None, whole) };
        let copy = {
            let (shared, entry) = (shared.clone(), entry.clone());
            async move {
                shared
                    .cache
                    .compressed(&entry, coding, shared.compressor.prepare(coding, length, &shared.budget))
                    .await
            }
        };
        if length > MAX_AWAITED_COPY && entry.compressed(coding).is_none() {
            if let Some(charge) = shared.budget.try_charge_extra(size_of_val(&copy)) {
                tokio::task::spawn_local(async move { drop((copy.await, charge)) });
            }
            return compress::passing(accepted, whole, &shared.budget);
        }
        let Ok(Some(copy)) = copy.await else { return (None, whole) };
        if copy.prepare().await.is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            return (None, whole);
        }
        let Some(body) = copy.read(None) else {
            // The copy's file has vanished, and an entry gets its copies only once.
            shared.cache.discard(entry);
            return (None, whole);
        };
        (Some(coding), body)
    }
}

pub(super) fn mark_coding(head: &mut ResponseHead, coding: Option<Coding>) {
    let Some(coding) = coding else { return };
    head.headers.remove(name::ACCEPT_RANGES);
    head.headers.set(name::CONTENT_ENCODING, coding.as_str());
    weaken_tag(head);
}

/// The bytes differ from the origin's, so its tag may claim no more than the same meaning.
fn weaken_tag(head: &mut ResponseHead) {
    if let Some(tag) = head.headers.get(name::ETAG).filter(|tag| !tag.starts_with(b"W/")) {
        let weak = [b"W/", tag].concat();
        head.headers.set(name::ETAG, weak);
    }
}

/// A 304 describes no content of its own (RFC 9110 §15.4.5).
pub(super) fn not_modified(mut head: ResponseHead) -> ResponseHead {
    head.status = Status::NOT_MODIFIED;
    head.headers.remove_all(&[
        name::CONTENT_TYPE,
        name::CONTENT_ENCODING,
        name::CONTENT_RANGE,
        Name::new("Content-Language"),
    ]);
    head
}

fn is_far_ahead(entry: &Entry, parts: &[Range<u64>]) -> bool {
    let Content::Filling(fill) = entry.content() else { return false };
    parts[0].start > fill.progress() + MAX_SEEK && entry.origin_serves_ranges()
}

/// A body that is arriving may find no room, and then passes only once. A part would wait for ever for a later one to
/// be read.
fn can_be_read(entry: &Entry, parts: &[Range<u64>]) -> bool {
    !matches!(entry.content(), Content::Filling(_)) || parts.is_sorted_by_key(|part| part.start)
}

pub(super) fn partial(
    head: &mut ResponseHead,
    parts: &[Range<u64>],
    length: u64,
    read: impl Fn(Range<u64>) -> Option<Body>,
) -> Option<Body> {
    let content_range = |part: &Range<u64>| format!("bytes {}-{}/{length}", part.start, part.end - 1);
    head.status = Status::PARTIAL_CONTENT;
    head.headers.retain(|name, _| !["Content-MD5", "Content-Digest"].map(Name::new).contains(&name));
    head.headers.append(name::ACCEPT_RANGES, "bytes");
    if let [part] = parts {
        head.headers.set(name::CONTENT_RANGE, content_range(part));
        return read(part.clone());
    }
    let boundary = format!("{:032x}", fastrand::u128(..));
    let content_type = head
        .headers
        .get_str(name::CONTENT_TYPE)
        .map(|value| format!("Content-Type: {value}\r\n"))
        .unwrap_or_default();
    head.headers.set(name::CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"));
    let mut bodies = Vec::new();
    for part in parts {
        bodies.push(
            format!("\r\n--{boundary}\r\n{content_type}Content-Range: {}\r\n\r\n", content_range(part))
                .into(),
        );
        bodies.push(read(part.clone())?);
    }
    bodies.push(format!("\r\n--{boundary}--\r\n").into());
    Some(Body::concat(bodies))
}

/// It keeps nothing that could make another cache store it in the page's place.
pub(super) fn unsatisfiable(head: &mut ResponseHead, length: u64) -> Body {
    head.status = Status(416);
    head.headers.retain(|name, _| {
        name == name::DATE || syntax::starts_with_ignore_case(name.as_bytes(), "Access-Control-")
    });
    head.headers.append(name::CONTENT_RANGE, format!("bytes */{length}"));
    Body::empty()
}

/// With the name of its item, which stays until the view is counted.
pub(super) fn counted_head(entry: &Entry) -> ResponseHead {
    let mut head = entry.head();
    entry.counted_item().into_iter().for_each(|item| head.headers.append(tags::COUNT, item));
    head
}
