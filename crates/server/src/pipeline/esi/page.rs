//! Turning a template into a response, which sends its parts in order as they become ready.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use forecourt_cache::policy::compression;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_esi::{EsiTemplate, GzipWriter};
use forecourt_runtime::{Body, Charge, Fault, Piece};
use forecourt_wire::url::Url;
use forecourt_wire::{AcceptEncoding, Coding, Headers, Method, Name, ResponseHead, name};
use futures_util::Stream;

use super::fragment::{Assembly, IncludeChain, Missing, PagePart};
use super::markup::{ReadOptions, TemplateRead, read_template, warn_too_large};
use crate::client::ClientInfo;
use crate::error_log;
use crate::pipeline::Task;
use crate::response::head::mark_coding;
use crate::response::{Markup, Response};

/// The head waits this long for the fragments. Most failures show by then, and can still be answered with an error page.
const WAIT_FOR_ALL: Duration = Duration::from_millis(20);
/// About how much is sent in one piece.
const BATCH: usize = 128 << 10;

/// Headers that are removed because they describe the template, whereas the page changes whenever a fragment does.
const OF_TEMPLATE: [Name; 12] = [
    name::ACCEPT_RANGES,
    name::AGE,
    name::CACHE_CONTROL,
    name::CDN_CACHE_CONTROL,
    name::CONTENT_ENCODING,
    name::ETAG,
    name::EXPIRES,
    name::LAST_MODIFIED,
    Name::new("Content-Digest"),
    Name::new("Content-MD5"),
    Name::new("Digest"),
    Name::new("Repr-Digest"),
];

struct PageStream {
    assembly: Rc<Assembly>,
    rest: VecDeque<PagePart>,
    gzip: Option<GzipWriter>,
    is_over: bool,
    _charge: Charge,
}

/// Turns a response that is an ESI template into the page for this visitor.
pub async fn assemble(task: &Task<'_>, response: Response) -> Response {
    let Task { pipeline, request, client, .. } = *task;
    let Response { mut head, body, cache_status, markup, .. } = response;
    let may_compress = task.rules.cache.compress && !head.headers.lists(name::CACHE_CONTROL, "no-transform");
    let is_gzipped = may_compress && AcceptEncoding::of(&request.headers).allows(Coding::Gzip);
    let mut charge = pipeline.shared.budget.charge(0);
    let template = match markup {
        Some(Markup::Parsed(template)) => template,
        _ if request.method == Method::Head => Arc::default(),
        _ => {
            let has_coding = head.headers.has(name::CONTENT_ENCODING);
            let options =
                ReadOptions { has_markup: true, is_gzipped: has_coding, deflate: is_gzipped.then_some(2) };
            match Box::pin(read_template(pipeline, request, body, options)).await {
                Ok(TemplateRead::Whole(template)) => {
                    charge.set(template.footprint());
                    Arc::new(template)
                }
                Ok(TemplateRead::TooLarge(body)) => {
                    warn_too_large(pipeline, request);
                    return Response::new(head, body, cache_status);
                }
                Err(fault) => {
                    error_log::warn_broken_off(&pipeline.shared.log, request, &fault);
                    return error_page(task, cache_status);
                }
            }
        }
    };
    let mut headers = request.headers.clone();
    if let Some(password) = task.proof.hidden_password() {
        headers.set(name::AUTHORIZATION, password);
    }
    let assembly = Assembly::new(task, headers, is_gzipped);
    let mut page = PageStream {
        assembly,
        rest: VecDeque::new(),
        gzip: is_gzipped.then(GzipWriter::default),
        is_over: false,
        _charge: charge,
    };
    let has_includes = template.has_markup || request.method == Method::Head;
    let is_known = request.method != Method::Head && page.begin(&template, client).await;
    if page.rest.iter().any(|outcome| matches!(outcome, PagePart::Ready(Err(Missing)))) {
        return error_page(task, cache_status);
    }
    if has_includes {
        set_cache_control(&mut head, !is_known || page.assembly.is_personal.get());
    } else {
        head.headers.remove(name::CONTENT_ENCODING);
    }
    if may_compress {
        compression::add_vary(&mut head.headers);
    }
    mark_coding(&mut head, is_gzipped.then_some(Coding::Gzip));
    Response::new(head, page.into_body(is_known), cache_status)
}

fn error_page(task: &Task, cache_status: CacheStatus) -> Response {
    let text = "A part of this page cannot be had just now. Please try again in a moment.";
    let refusal = task.refuse(502, Reason::Fragment, text);
    Response {
        cache_status: CacheStatus { reason: Some(Reason::Fragment), ttl: None, ..cache_status },
        ..refusal
    }
}

/// Replaces the template's caching headers. No downstream cache knows when a fragment changes, or whom it was made for.
fn set_cache_control(head: &mut ResponseHead, is_personal: bool) {
    let says = |headers: &Headers, directive| headers.lists(name::CACHE_CONTROL, directive);
    let (is_private, is_secret) =
        (is_personal || says(&head.headers, "private"), says(&head.headers, "no-store"));
    head.headers.remove_all(&OF_TEMPLATE);
    let value = match (is_private, is_secret) {
        (_, true) => "private, no-store",
        (true, false) => "private, no-cache",
        (false, false) => "no-cache",
    };
    head.headers.append(name::CACHE_CONTROL, value);
}

impl PageStream {
    /// Starts the includes and waits briefly for them. It returns whether every part is ready.
    async fn begin(&mut self, template: &EsiTemplate, client: &ClientInfo) -> bool {
        let request = &self.assembly.request;
        let authority = String::from_utf8_lossy(request.authority()).to_lowercase();
        let url = Url { scheme: client.scheme, authority, target: request.target.clone() };
        self.rest = self.assembly.begin(template, &Rc::new(IncludeChain { url, outer: None })).await.into();
        let is_all_known =
            |rest: &VecDeque<PagePart>| rest.iter().all(|outcome| matches!(outcome, PagePart::Ready(_)));
        if !is_all_known(&self.rest) {
            let all = poll_fn(|cx| {
                self.rest.iter_mut().for_each(|outcome| _ = outcome.poll(cx));
                if is_all_known(&self.rest) { Poll::Ready(()) } else { Poll::Pending }
            });
            let _ = tokio::time::timeout(WAIT_FOR_ALL, all).await;
        }
        is_all_known(&self.rest)
    }

    /// Makes the page's body, which has a length if the page is complete and not large.
    fn into_body(mut self, is_known: bool) -> Body {
        if !is_known || self.known_length() > BATCH {
            return Body::new(None, self);
        }
        let mut output = Vec::with_capacity(if self.gzip.is_some() {
            self.known_length() / 3
        } else {
            self.known_length()
        });
        self.write_known(&mut output);
        self.finish(&mut output);
        Bytes::from(output).into()
    }

    fn known_length(&self) -> usize {
        let texts = self
            .rest
            .iter()
            .filter_map(|outcome| if let PagePart::Ready(Ok(texts)) = outcome { Some(texts) } else { None });
        texts.flatten().map(|text| text.plain.len()).sum()
    }

    /// Moves about one batch of the parts that are ready to `output`.
    fn write_known(&mut self, output: &mut Vec<u8>) {
        while let Some(PagePart::Ready(Ok(texts))) = self.rest.front_mut() {
            if texts.is_empty() {
                self.rest.pop_front();
            } else if output.len() > 2 * BATCH {
                return;
            } else if let Some(gzip) = &mut self.gzip {
                gzip.write(&texts.remove(0), output);
            } else {
                output.extend_from_slice(&texts.remove(0).plain);
            }
        }
    }

    fn finish(&mut self, output: &mut Vec<u8>) {
        self.is_over = true;
        self.gzip.take().into_iter().for_each(|gzip| gzip.finish(output));
    }
}

impl Stream for PageStream {
    type Item = Result<Piece, Fault>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let mut output = Vec::new();
        while output.is_empty() && !self.is_over {
            match self.rest.front_mut() {
                None => self.finish(&mut output),
                Some(PagePart::Ready(Err(Missing))) => {
                    self.is_over = true;
                    return Poll::Ready(Some(Err(std::io::Error::other("a fragment is missing").into())));
                }
                Some(outcome) => {
                    ready!(outcome.poll(cx));
                    self.write_known(&mut output);
                }
            }
        }
        let charge = self.assembly.pipeline.shared.budget.charge(output.capacity());
        Poll::Ready((!output.is_empty()).then(|| Ok(Piece::Bytes(charge.attach_to(output)))))
    }
}

impl Drop for PageStream {
    fn drop(&mut self) {
        self.assembly.is_abandoned.set(true);
    }
}
