//! Reading a response that has markers, and making one visitor's response out of it.

use std::sync::Arc;

use bytes::Bytes;
use forecourt_cache::policy::{compression, reports};
use forecourt_cache::{CacheStatus, Reason, Session};
use forecourt_esi::{Deflater, MarkedPage, Marker};
use forecourt_runtime::{Body, Fault, event_loop};
use forecourt_wire::{AcceptEncoding, Coding, Name, ResponseHead, name};

use crate::compress;
use crate::pipeline::{Task, esi};
use crate::response::head::mark_coding;
use crate::response::{Markup, Response};

/// Headers that describe the body with its markers. A validator could also confirm a page with somebody's old values.
const OF_MARKED_BODY: [Name; 8] = [
    name::ACCEPT_RANGES,
    name::CONTENT_ENCODING,
    name::ETAG,
    name::LAST_MODIFIED,
    Name::new("Content-Digest"),
    Name::new("Content-MD5"),
    Name::new("Digest"),
    Name::new("Repr-Digest"),
];

/// Why a response with markers cannot be used.
pub enum Unusable {
    /// It would be the same the next time. The text is for the log.
    Always(&'static str),
    /// Its body broke off, or there was no memory for it.
    Fault(Fault),
}

/// Reads a whole body and cuts it at its markers. Afterwards `head` describes the page, and holds no marker either.
pub async fn read_page(
    task: &Task<'_>,
    head: &mut ResponseHead,
    body: Body,
    markers: Vec<Marker>,
) -> Result<Arc<MarkedPage>, Unusable> {
    let budget = &task.shared().budget;
    let is_gzipped =
        head.headers.joined(name::CONTENT_ENCODING).map(|coding| coding.eq_ignore_ascii_case(b"gzip"));
    if is_gzipped == Some(false) || head.is_event_stream() || matches!(head.status.0, 101 | 206 | 304) {
        return Err(Unusable::Always(
            "it is a part of a page, a stream, or compressed otherwise than with gzip",
        ));
    }
    let holds_marker =
        |text: &[u8]| markers.iter().any(|marker| memchr::memmem::find(text, &marker.text).is_some());
    head.headers.remove_all(&OF_MARKED_BODY);
    head.headers.retain(|name, value| name != reports::DEPENDS || !holds_marker(value));
    if holds_marker(head.headers.as_bytes()) {
        return Err(Unusable::Always("one of its headers holds a marker"));
    }
    let body = if is_gzipped.is_some() { compress::gunzip(body, budget) } else { body };
    let source = esi::read_all(body).await.map_err(Unusable::Fault)?;
    let source: Bytes = source.map_err(|_| Unusable::Always("it is larger than 4 MB"))?;

    let may_compress =
        task.rules.cache.compress && compression::is_compressible(head, Some(source.len() as u64));
    if may_compress {
        compression::add_vary(&mut head.headers);
    }
    let source_charge = budget.charge(source.len());
    let turn = task.shared().compressor.turn().await.map_err(|error| Unusable::Fault(error.into()))?;
    // The texts without markers, and their compressed forms.
    let memory = 2 * source.len() + if may_compress { Deflater::MEMORY } else { 0 };
    let charge = budget.try_charge(memory).ok_or(Unusable::Fault(Fault::OutOfMemory))?;
    let may_have_esi = forecourt_esi::is_requested(&head.headers);
    let cut = move || {
        let _held = (source_charge, turn, charge);
        let mut page = MarkedPage::cut(&source, &markers, may_have_esi);
        if let Ok(page) = &mut page
            && may_compress
            && !page.has_esi()
        {
            page.deflate(&mut Deflater::new(6));
        }
        Ok(page)
    };
    let page = event_loop::off_loop(cut).await.map_err(|error| Unusable::Fault(error.into()))?;
    page.map(Arc::new).map_err(Unusable::Always)
}

/// The coding in which this client gets a page. Only gzip can be joined from parts.
#[inline]
pub fn coding_for(task: &Task, page: &MarkedPage) -> Option<Coding> {
    let is_gzipped = page.is_deflated() && AcceptEncoding::of(&task.request.headers).allows(Coding::Gzip);
    is_gzipped.then_some(Coding::Gzip)
}

/// The page with this session's values, or the reason to pass the request instead. It is always whole, whatever range or
/// conditions the request has.
pub fn fill(
    task: &Task,
    page: &MarkedPage,
    session: &Session,
    mut head: ResponseHead,
    cache_status: CacheStatus,
) -> Result<Response, Reason> {
    let (filled, coding) =
        (page.fill(|name| session.value(name)).ok_or(Reason::Markers)?, coding_for(task, page));
    let charge =
        task.shared().budget.try_charge(filled.capacity(coding.is_some())).ok_or(Reason::Overloaded)?;
    mark_coding(&mut head, coding);
    let body = charge.attach_to(filled.write(coding.is_some())).into();
    Ok(Response {
        markup: page.has_esi().then_some(Markup::Unread),
        ..Response::new(head, body, cache_status)
    })
}
