//! Responses that are not stored: sending a request past the cache, and handing an origin's response to its one client.

use forecourt_cache::policy::{compression, tags};
use forecourt_cache::{CacheStatus, Forward, Reason};
use forecourt_runtime::Body;
use forecourt_upstream::{Error, OriginResponse};
use forecourt_wire::{AcceptEncoding, Coding, Method, Name, ResponseHead, Status, name};

use super::{Task, hand_over, learn, origin, pooling, record, standing};
use crate::compress;
use crate::response::head::{Head, add_weak_etag, mark_coding, mark_not_modified};
use crate::response::{Markup, Response};

/// Sends the client's request to the origin as it is, and gives the response. `reason` is why the cache is left out.
pub async fn pass(task: &Task<'_>, body: Option<Body>, reason: Reason) -> Response {
    let forward = Forward::because(reason);
    match origin::ask(task, &mut task.request.clone(), body, None).await {
        Ok(answer) if is_part_of_template(task, &answer) => Box::pin(pass_without_range(task, reason)).await,
        Ok(mut answer) => {
            record::sample(task, &mut answer, reason, Some(reason));
            let forward = Forward { status: Some(answer.head.status), ..forward };
            to_client(task, answer, CacheStatus::forwarded(forward, reason), false)
        }
        Err(Error::Upload(fault)) => task.refuse_for(&fault),
        Err(error) => origin::failure(task, forward, origin::reason_for(&error)),
    }
}

/// Whether the origin has sent a range of an ESI template. That is not the same range of the page, and it may show what
/// the markup hides.
#[inline]
pub fn is_part_of_template(task: &Task, answer: &OriginResponse) -> bool {
    answer.head.status == Status::PARTIAL_CONTENT
        && asks_for_range(task)
        && forecourt_esi::is_requested(&answer.head.headers)
}

/// Like [`pass`], but asks for the whole response.
pub async fn pass_without_range(task: &Task<'_>, reason: Reason) -> Response {
    let mut request = task.request.clone();
    request.headers.remove_all(&[name::RANGE, name::IF_RANGE]);
    Box::pin(pass(&Task { request: &request, ..*task }, None, reason)).await
}

/// Whether the client wants a part of this whole response, and the origin could give just that part.
pub fn wants_range_of(task: &Task, answer: &OriginResponse) -> bool {
    asks_for_range(task)
        && answer.head.status == Status::OK
        && !forecourt_esi::is_requested(&answer.head.headers)
        && answer.head.headers.lists(name::ACCEPT_RANGES, "bytes")
}

/// Makes the client's response out of the origin's. With `asked_for_whole`, the origin has not seen the client's
/// conditions and codings, so they are applied here.
pub fn to_client(
    task: &Task,
    mut answer: OriginResponse,
    cache_status: CacheStatus,
    asked_for_whole: bool,
) -> Response {
    handle_cookies(task, &mut answer);
    let OriginResponse { mut head, mut body, tunnel, .. } = answer;
    if hand_over::is_for_us(task, &head.headers) {
        remove_cache_fields(&mut head);
        return Response::new(head, Body::empty(), cache_status);
    }
    // The origin asks us to pass each piece on as it comes, which a compressor would at least make dearer.
    let is_unbuffered = head.headers.lists(const { Name::new("X-Accel-Buffering") }, "no");
    let has_markup = forecourt_esi::is_requested(&head.headers) && head.status.allows_body();
    if !is_unbuffered && !has_markup {
        body = pooling::read_ahead(task, &head, body);
    }
    remove_cache_fields(&mut head);
    if has_markup || task.client.is_fragment {
        return Response {
            markup: has_markup.then_some(Markup::Unread),
            ..Response::new(head, body, cache_status)
        };
    }
    if task.rules.cache.compress && !is_unbuffered && compression::is_compressible(&head, body.length()) {
        compression::add_vary(&mut head.headers);
        let coding;
        (coding, body) =
            compress::streaming(AcceptEncoding::of(&task.request.headers), body, &task.shared().budget);
        mark_coding(&mut head, coding);
    } else if asked_for_whole {
        body = decode_if_needed(task, &mut head, body);
    } else if task.rules.cache.compress {
        match_compressed_form(task, &mut head);
    }
    if asked_for_whole && Head::of(&head).is_not_modified(task.request) {
        mark_not_modified(&mut head);
        return Response::new(head, Body::empty(), cache_status);
    }
    let tunnel = tunnel.and_then(|origin| Some((origin, task.pool()?.plan().stream_timeout)));
    Response { tunnel, ..Response::new(head, body, cache_status) }
}

/// Learns the cookies that a response gives to its client, and adds the pool's sticky cookie.
#[inline]
pub fn handle_cookies(task: &Task, answer: &mut OriginResponse) {
    learn::cookies(task, &answer.head.headers);
    if answer.head.headers.has(name::SET_COOKIE) {
        standing::learn_sessions(task, &answer.head);
    }
    pooling::set_sticky_cookie(task, answer);
}

/// Removes the headers that are meant only for the cache. The name of the item stays until the view is counted.
#[inline]
pub fn remove_cache_fields(head: &mut ResponseHead) {
    head.headers.retain(|name, _| !tags::is_for_cache(name) || name == tags::COUNT);
}

/// Unpacks text that the origin sent as gzip, if this client does not accept gzip.
pub fn decode_if_needed(task: &Task, head: &mut ResponseHead, body: Body) -> Body {
    if !compression::is_gzipped_text(head) || AcceptEncoding::of(&task.request.headers).allows(Coding::Gzip) {
        return body;
    }
    mark_coding(head, Some(Coding::Gzip));
    head.headers.remove(name::CONTENT_ENCODING);
    compress::gunzip(body, &task.shared().budget)
}

/// The origin's own 206 or 304 must agree with the 200 that we would compress, since clients merge their headers.
fn match_compressed_form(task: &Task, head: &mut ResponseHead) {
    let is_held_weakened = |etag: &[u8]| {
        task.request.headers.list(name::IF_NONE_MATCH).any(|held| held.strip_prefix(b"W/") == Some(etag))
    };
    if head.status == Status::NOT_MODIFIED
        && let Some(etag) =
            head.headers.get(name::ETAG).filter(|etag| is_held_weakened(etag)).map(<[u8]>::to_vec)
    {
        head.headers.remove(name::ETAG);
        add_weak_etag(&mut head.headers, &etag);
        compression::add_vary(&mut head.headers);
    } else if head.status == Status::PARTIAL_CONTENT && compression::is_text(&head.headers) {
        compression::add_vary(&mut head.headers);
    }
}

#[inline]
fn asks_for_range(task: &Task) -> bool {
    task.request.method == Method::Get && task.request.headers.has(name::RANGE)
}
