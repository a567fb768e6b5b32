//! The full path's answers that need no origin: files, redirects and fixed responses.

use bytes::Bytes;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_runtime::Body;
use forecourt_wire::range::{self, RangeSelection};
use forecourt_wire::{
    AcceptEncoding, Coding, Method, Name, ResponseHead, Status, name, preconditions_hold, syntax, url,
};

use super::resolve::Responder;
use super::{Task, assets, esi, listing};
use crate::assets::RewriteKind;
use crate::compress::{self, Compressor};
use crate::files::{FileMatch, StaticFile};
use crate::response::head::Head;
use crate::response::{HttpError, Markup, Response, dated_head, ranges};

/// The signature, version 1 with audio and video, the header's length, and the size of a tag that is not there.
const FLV_HEADER: &[u8] = b"FLV\x01\x05\0\0\0\x09\0\0\0\0";
/// A longer file is sent as it is, unless it has a precompressed sibling.
const MAX_COMPRESSED: u64 = 32 << 20;

/// What has to be done for a request besides sending a file's bytes. The fast path takes a file only if that is nothing.
#[derive(Default, PartialEq)]
pub struct FileWork {
    /// The method is neither GET nor HEAD.
    is_write: bool,
    /// The `assets` settings rewrite or minify the file.
    is_asset: bool,
    /// The file is an ESI template.
    is_template: bool,
    /// The request has `If-Match` or `If-Unmodified-Since`.
    has_precondition: bool,
    /// Flash players seek by asking for a video from this byte on, and expect a header before it all the same.
    flv_start: Option<u64>,
}

#[inline]
pub fn file_work(task: &Task, file: &StaticFile) -> FileWork {
    let (request, headers) = (task.request, &file.head.headers);
    let flv_start = || {
        let start =
            url::split_target(&request.target).1?.split('&').find_map(|pair| pair.strip_prefix("start="))?;
        if headers.media_type() == b"video/x-flv" { syntax::number(start.as_bytes()) } else { None }
    };
    FileWork {
        is_write: !matches!(request.method, Method::Get | Method::Head),
        is_asset: task
            .rules
            .assets
            .as_ref()
            .is_some_and(|assets| RewriteKind::of(headers, &request.target, assets).is_some()),
        is_template: task.rules.cache.esi == Some(true) && esi::is_html(headers),
        has_precondition: request.headers.has_any(&[name::IF_MATCH, name::IF_UNMODIFIED_SINCE]),
        flv_start: flv_start(),
    }
}

pub async fn answer(task: &Task<'_>) -> Response {
    let found = match &task.route.responder {
        Responder::Redirect(status, location) => return Response::redirect(*status, location),
        Responder::Fixed(status, body) if body.is_empty() && status.0 >= 400 => {
            return task.refuse(status.0, Reason::Fixed, "");
        }
        Responder::Fixed(status, body) => {
            let media_type = task.rules.content_type.as_deref().unwrap_or("text/plain; charset=utf-8");
            let mut head = dated_head(*status);
            head.headers.append(name::CONTENT_TYPE, media_type);
            return Response::new(
                head,
                Bytes::from_owner(body.clone()).into(),
                CacheStatus::local(Reason::Fixed),
            );
        }
        Responder::Internal => return task.refuse(404, Reason::Internal, "There is nothing here."),
        Responder::Found(found) => &**found,
        Responder::Pool | Responder::Mount(..) => &FileMatch::Nothing,
    };
    let not_found = || task.refuse(404, Reason::NoFile, "There is nothing here.");
    match found {
        FileMatch::File(file) => send_file(task, file).await,
        FileMatch::Listing(_) if !matches!(task.request.method, Method::Get | Method::Head) => {
            refuse_write(task)
        }
        FileMatch::Listing(folder) => listing::answer(task, folder).await,
        FileMatch::Folder => {
            let (path, query) = url::split_target(&task.request.target);
            let path = url::percent_encode(&url::normalise_path(path.as_bytes()), url::KEPT_IN_PATH);
            let query = query.map(|query| format!("?{query}")).unwrap_or_default();
            if path.ends_with('/') {
                not_found()
            } else {
                Response::redirect(Status(301), &format!("{path}/{query}"))
            }
        }
        FileMatch::Failed(error) => refuse_unreadable(task, error),
        FileMatch::Nothing | FileMatch::Script(_) => not_found(),
    }
}

/// The error page for a file or a folder that cannot be read. The cause is logged.
pub fn refuse_unreadable(task: &Task, error: &std::io::Error) -> Response {
    task.warn(Reason::Unreadable, error);
    let is_forbidden = error.kind() == std::io::ErrorKind::PermissionDenied;
    task.refuse(if is_forbidden { 403 } else { 503 }, Reason::Unreadable, "This file cannot be read.")
}

fn refuse_write(task: &Task) -> Response {
    let error = HttpError::new(405, Reason::Method, "A file can only be read.");
    task.pipeline.refuse(task.request, error.with_header(Name::new("Allow"), "GET, HEAD"))
}

async fn send_file(task: &Task<'_>, file: &StaticFile) -> Response {
    let FileWork { is_write, is_asset, is_template, .. } = file_work(task, file);
    if is_write {
        return refuse_write(task);
    }
    let changed = if is_asset { Box::pin(assets::apply_to_file(task, file)).await } else { None };
    let file = changed.as_ref().unwrap_or(file);
    if is_template {
        return Response {
            markup: Some(Markup::Unread),
            ..respond(Head::of_file(file).build(), file.plain.whole())
        };
    }
    send_as_it_is(task, file).await
}

/// Sends a file that is neither rewritten nor a template: whole, in ranges or as a 304.
pub async fn send_as_it_is(task: &Task<'_>, file: &StaticFile) -> Response {
    let FileWork { has_precondition, flv_start, .. } = file_work(task, file);
    let (head, length) = (Head::of_file(file), file.plain.length());
    if has_precondition && !preconditions_hold(&task.request.headers, &head.build().headers) {
        return task.refuse(412, Reason::Precondition, "The file has changed.");
    }
    let accepted = AcceptEncoding::of(&task.request.headers);
    if head.is_not_modified(task.request) {
        return respond(head.not_modified(file.usual_coding(accepted)).build(), Body::empty());
    }
    if let Some(start) = flv_start.filter(|start| (1..length).contains(start)) {
        let mut head = head.build();
        head.headers.remove(name::ETAG);
        return respond(
            head,
            Body::concat(vec![Bytes::from_static(FLV_HEADER).into(), file.plain.read(start..length)]),
        );
    }
    match ranges::requested(task.request, &head).map(|range| range::select(range, length)) {
        None | Some(RangeSelection::Whole) => {
            let (coding, body) = compress_file(task, file, accepted).await;
            respond(head.whole(coding).build(), body)
        }
        Some(selection) => {
            let mut head = head.build();
            let body = ranges::cut(&mut head, &selection, length, |part| Some(file.plain.read(part)));
            respond(head, body.unwrap_or_else(Body::empty))
        }
    }
}

fn respond(head: ResponseHead, body: Body) -> Response {
    Response::new(head, body, CacheStatus::local(Reason::File))
}

/// The file's body in the best coding that the client accepts.
async fn compress_file(
    task: &Task<'_>,
    file: &StaticFile,
    accepted: AcceptEncoding,
) -> (Option<Coding>, Body) {
    let (shared, plain) = (task.shared(), &file.plain);
    if let Some((coding, sibling)) = file.sibling(accepted) {
        return (Some(coding), sibling.whole());
    }
    if !file.is_compressible || plain.length() > MAX_COMPRESSED {
        return (None, plain.whole());
    }
    if !shared.file_copies.takes(plain) {
        return compress::streaming(accepted, plain.whole(), &shared.budget);
    }
    let Some(coding) = Compressor::choose(accepted, plain.length(), &shared.budget) else {
        return (None, plain.whole());
    };
    match shared.file_copies.get_or_make(plain, coding, &shared.compressor, &shared.budget).await {
        Ok(copy) if (copy.len() as u64) < plain.length() => (Some(coding), Bytes::from_owner(copy).into()),
        _ => (None, plain.whole()),
    }
}
