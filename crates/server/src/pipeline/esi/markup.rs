//! Deciding which responses are ESI templates, and parsing them.

use std::sync::Arc;

use bytes::Bytes;
use forecourt_cache::{CacheStatus, Content, Entry, Reason, ServedFrom};
use forecourt_esi::{Deflater, EsiTemplate};
use forecourt_runtime::{Body, Fault, event_loop};
use forecourt_wire::{Headers, Name, Request, ResponseHead, Status, name, syntax};

use super::MAX_SOURCE;
use crate::compress;
use crate::pipeline::{Pipeline, Task, deliver, origin};
use crate::response::{Markup, Response};

/// A source that is longer than this is parsed off the event loop.
const QUICK: usize = 16 << 10;
/// A source that is shorter than this is not worth setting up a compressor for.
const WORTH_DEFLATING: usize = 256;

/// The result of reading a body as a template.
pub(super) enum TemplateRead {
    Whole(EsiTemplate),
    /// The body is too large, and is returned as it came.
    TooLarge(Body),
}

/// How a body is to be read.
#[derive(Clone, Copy)]
pub(super) struct ReadOptions {
    pub has_markup: bool,
    pub is_gzipped: bool,
    /// The compression level, if the template's text is to be compressed.
    pub deflate: Option<u32>,
}

pub fn is_html(headers: &Headers) -> bool {
    ["text/html", "application/xhtml+xml"]
        .iter()
        .any(|html| headers.media_type().eq_ignore_ascii_case(html.as_bytes()))
}

/// Edits a response's `Surrogate-Control` so that it alone says whether the response is a template. A mounted site's
/// response never is one, because it could include our visitors' private pages.
#[inline]
pub fn mark_template(task: &Task, head: &mut ResponseHead, is_mounted: bool) {
    let (setting, headers) = (task.rules.cache.esi, &mut head.headers);
    if setting.is_none() && !headers.has(name::SURROGATE_CONTROL) {
        return;
    }
    let is_readable = !headers.has(name::CONTENT_ENCODING) || headers.lists(name::CONTENT_ENCODING, "gzip");
    if is_mounted || setting == Some(false) || !is_readable || head.is_event_stream() {
        return withdraw_request(&mut head.headers);
    }
    let headers = &mut head.headers;
    // A download may be a visitor's upload.
    let is_download = headers
        .get(const { Name::new("Content-Disposition") })
        .is_some_and(|value| !syntax::starts_with_ignore_case(value, "inline"));
    if setting == Some(true)
        && is_html(headers)
        && !is_download
        && head.status != Status::NOT_MODIFIED
        && !forecourt_esi::is_requested(headers)
    {
        headers.append(name::SURROGATE_CONTROL, forecourt_esi::CONTENT_ESI);
    }
}

/// Answers with the parsed template of a stored page or of any fragment. It returns the body as `Err` if the entry is
/// to be sent as it is after all.
pub async fn deliver_parsed(
    task: &Task<'_>,
    entry: &Arc<Entry>,
    body: Body,
    cache_status: CacheStatus,
) -> Result<Response, Body> {
    let mut unparsed = None;
    let template = match entry.template() {
        Some(template) => template.clone(),
        None => match Box::pin(parse_once(task, entry, body, &mut unparsed)).await {
            Ok(Some(template)) => template,
            Ok(None) => return Err(unparsed.unwrap_or_else(Body::empty)),
            Err(fault) => return Ok(broken_off(task, &fault, cache_status)),
        },
    };
    let head =
        if task.client.is_fragment { fragment_head(entry) } else { deliver::with_item(entry.head(), entry) };
    Ok(Response {
        markup: Some(Markup::Parsed(template)),
        ..Response::new(head, Body::empty(), cache_status)
    })
}

/// Parses an entry's template, unless another request has done so. If it returns `None`, the body is left in
/// `unparsed`.
async fn parse_once(
    task: &Task<'_>,
    entry: &Arc<Entry>,
    mut body: Body,
    unparsed: &mut Option<Body>,
) -> Result<Option<Arc<EsiTemplate>>, Fault> {
    let (cache, mut entry) = (&task.shared().cache, entry.clone());
    // Each request that waits for the lock holds a copy of the source.
    let mut held = event_loop::charge(0);
    if let Content::Filling(fill) = entry.content() {
        body = match read_all(body).await? {
            Ok(bytes) => {
                held.set(bytes.len());
                bytes.into()
            }
            Err(whole) => return Ok(give_up(task, &entry, whole, unparsed)),
        };
        entry =
            fill.completion().await.and_then(|content| cache.stored_entry(&entry, &content)).unwrap_or(entry);
    }
    let _turn = entry.template_lock().await;
    if let Some(template) = entry.template() {
        return Ok(Some(template.clone()));
    }
    let original = entry.content().read(None);
    // The request that held the lock before found no markup, or too much to read.
    if !entry.is_template() && !task.client.is_fragment {
        *unparsed = Some(original.unwrap_or(body));
        return Ok(None);
    }
    let options = ReadOptions {
        has_markup: entry.is_template(),
        is_gzipped: entry.head().headers.has(name::CONTENT_ENCODING),
        deflate: task.rules.cache.compress.then_some(6),
    };
    match read_template(task.pipeline, task.request, body, options).await? {
        // Prefer the stored body, because a slow client would hold our copy, which no budget counts.
        TemplateRead::TooLarge(copy) => Ok(give_up(task, &entry, original.unwrap_or(copy), unparsed)),
        TemplateRead::Whole(template)
            if !template.has_markup && !task.client.is_fragment && original.is_some() =>
        {
            entry.mark_not_template();
            *unparsed = original;
            Ok(None)
        }
        TemplateRead::Whole(template) => Ok(Some(cache.keep_template(&entry, template))),
    }
}

fn give_up(task: &Task, entry: &Entry, whole: Body, unparsed: &mut Option<Body>) -> Option<Arc<EsiTemplate>> {
    if entry.is_template() {
        warn_too_large(task.pipeline, task.request);
    }
    entry.mark_not_template();
    *unparsed = Some(whole);
    None
}

fn broken_off(task: &Task, fault: &Fault, cache_status: CacheStatus) -> Response {
    let forward = match cache_status.source {
        ServedFrom::Forwarded(forward) => forward,
        ServedFrom::Hit | ServedFrom::Local => forecourt_cache::Forward::because(Reason::Damaged),
    };
    let is_ours = matches!(fault, Fault::OutOfMemory);
    origin::failure(task, forward, if is_ours { Reason::Overloaded } else { Reason::OriginGarbled })
}

pub async fn read_template(
    pipeline: &Pipeline,
    request: &Request,
    body: Body,
    options: ReadOptions,
) -> Result<TemplateRead, Fault> {
    let budget = &pipeline.shared.budget;
    let mut source = match read_all(body).await? {
        Ok(source) => source,
        Err(whole) => return Ok(TemplateRead::TooLarge(whole)),
    };
    if options.is_gzipped {
        match read_all(compress::gunzip(source.clone().into(), budget)).await? {
            Ok(plain) => source = plain,
            Err(_) => return Ok(TemplateRead::TooLarge(source.into())),
        }
    }
    let (is_quick, level) =
        (source.len() <= QUICK, options.deflate.filter(|_| source.len() >= WORTH_DEFLATING));
    let deflating = level.and_then(|level| Some((level, budget.try_charge_extra(Deflater::MEMORY)?)));
    let work = move || {
        let mut template =
            if options.has_markup { EsiTemplate::parse(source) } else { EsiTemplate::literal(source) };
        if let Some((level, _charge)) = deflating {
            template.deflate(&mut Deflater::new(level));
        }
        Ok(template)
    };
    let template = if is_quick { work() } else { event_loop::off_loop(work).await }?;
    template.problem.inspect(|problem| pipeline.warn(request, Reason::Fragment, problem));
    Ok(TemplateRead::Whole(template))
}

pub fn warn_too_large(pipeline: &Pipeline, request: &Request) {
    let cause = format_args!("it is larger than {} MB, so its ESI is left as it is", MAX_SOURCE >> 20);
    pipeline.warn(request, Reason::Fragment, cause);
}

/// Makes a fragment's head. A page takes no headers from its fragments, not even `Vary`, so a variant is marked as
/// private to keep it from other visitors.
fn fragment_head(entry: &Entry) -> ResponseHead {
    let mut head = ResponseHead::new(entry.status());
    if entry.is_variant() {
        head.headers.append(name::CACHE_CONTROL, "private");
    }
    head
}

/// Reads a whole body into memory, or returns the body intact if it is too large.
pub async fn read_all(mut body: Body) -> Result<Result<Bytes, Body>, Fault> {
    if body.length().is_some_and(|length| length > MAX_SOURCE as u64) {
        return Ok(Err(body));
    }
    if let Some(bytes) = body.as_bytes() {
        return Ok(Ok(bytes));
    }
    let (mut all, mut charge) = (Vec::new(), event_loop::charge(0));
    while let Some(bytes) = body.bytes().await? {
        all.extend_from_slice(&bytes);
        charge.set(all.capacity());
        if charge.budget().is_spent() {
            return Err(Fault::OutOfMemory);
        }
        if all.len() > MAX_SOURCE {
            return Ok(Err(Body::concat(vec![charge.attach_to(all).into(), body])));
        }
    }
    Ok(Ok(all.into_boxed_slice().into()))
}

fn withdraw_request(headers: &mut Headers) {
    if forecourt_esi::is_requested(headers) {
        let others: Vec<_> = headers
            .list(name::SURROGATE_CONTROL)
            .filter(|member| !forecourt_esi::is_esi_directive(member))
            .collect();
        let others = others.join(&b", "[..]);
        headers.set(name::SURROGATE_CONTROL, others);
    }
}
