//! The answers that need no origin: files, redirects and fixed responses.

use bytes::Bytes;
use forecourt_cache::{CacheStatus, Reason};
use forecourt_runtime::Body;
use forecourt_wire::range::{self, Selection};
use forecourt_wire::{
    Accepted, Coding, Headers, Method, Name, ResponseHead, Status, if_range_holds, name, preconditions_hold,
    syntax, url,
};

use super::deliver::{mark_coding, not_modified, partial, unsatisfiable};
use super::esi::is_html;
use super::route::Answerer;
use super::{Markup, Response, Task};
use crate::compress::{self, Compressor};
use crate::files::{Found, StaticFile};

/// The signature, version 1 with audio and video, the header's length, and the size of a tag that is not there.
const FLV_HEADER: &[u8] = b"FLV\x01\x05\0\0\0\x09\0\0\0\0";
/// A longer file is sent as it is, unless it has a precompressed sibling.
const MAX_COMPRESSED: u64 = 32 << 20;

impl Task<'_> {
    pub(super) async fn answer_locally(&self) -> Response {
        let refuse =
            |status, reason, text| self.pipeline.refuse(Some(self.request), Status(status), reason, text);
        let found = match &self.route.answerer {
            Answerer::Redirect(status, location) => return self.pipeline.redirect(*status, location),
            Answerer::Fixed(status, body) if body.is_empty() && status.0 >= 400 => {
                return refuse(status.0, Reason::Fixed, "");
            }
            Answerer::Fixed(status, body) => {
                let media_type = self.rules.content_type.as_deref().unwrap_or("text/plain; charset=utf-8");
                let mut head = self.pipeline.dated_head(*status);
                head.headers.append(name::CONTENT_TYPE, media_type);
                return Response::new(
                    head,
                    Bytes::from_owner(body.clone()).into(),
                    CacheStatus::local(Reason::Fixed),
                );
            }
            Answerer::Found(found) => &**found,
            Answerer::Pool | Answerer::Mount(..) => &Found::Nothing,
        };
        match found {
            Found::File(file) if matches!(self.request.method, Method::Get | Method::Head) => {
                let changed = match self.rules.assets {
                    Some(_) => Box::pin(self.file_with_assets(file)).await,
                    None => None,
                };
                self.send_file(changed.as_ref().unwrap_or(file)).await
            }
            Found::File(_) => {
                let mut response = refuse(405, Reason::Method, "A file can only be read.");
                response.head.headers.append(Name::new("Allow"), "GET, HEAD");
                response
            }
            Found::Folder => {
                let (path, query) = url::split_target(&self.request.target);
                let path = url::percent_encode(&url::normalise_path(path.as_bytes()), url::KEPT_IN_PATH);
                let query = query.map(|query| format!("?{query}")).unwrap_or_default();
                if path.ends_with('/') {
                    refuse(404, Reason::NoFile, "There is nothing here.")
                } else {
                    self.pipeline.redirect(Status(301), &format!("{path}/{query}"))
                }
            }
            Found::Failed(error) => {
                self.pipeline.warn(self.request, Reason::Unreadable, error);
                let is_forbidden = error.kind() == std::io::ErrorKind::PermissionDenied;
                refuse(if is_forbidden { 403 } else { 503 }, Reason::Unreadable, "This file cannot be read.")
            }
            Found::Nothing | Found::Script(_) => refuse(404, Reason::NoFile, "There is nothing here."),
        }
    }

    async fn send_file(&self, file: &StaticFile) -> Response {
        let (request, length) = (&self.request.headers, file.plain.length());
        let mut head = self.pipeline.dated_head(Status::OK);
        let etag = Headers::from_lines(file.etag.as_bytes());
        file.head
            .headers
            .iter()
            .chain(etag.iter())
            .for_each(|(name, value)| head.headers.append(name, value));
        let respond = |head, body| Response::new(head, body, CacheStatus::local(Reason::File));
        if self.rules.cache.esi == Some(true) && is_html(&head.headers) {
            return Response { markup: Some(Markup::Unread), ..respond(head, file.plain.whole()) };
        }
        if !preconditions_hold(request, &head.headers) {
            return self.pipeline.refuse(
                Some(self.request),
                Status(412),
                Reason::Precondition,
                "The file has changed.",
            );
        }
        let accepted = Accepted::of(request);
        if self.has_current_copy(&head) {
            let coding = file.sibling(accepted).map(|(coding, _)| coding);
            mark_coding(&mut head, coding.or(accepted.best(Coding::ALL).filter(|_| file.is_compressible)));
            return respond(not_modified(head), Body::empty());
        }
        if let Some(start) = self.flv_start(&head).filter(|start| (1..length).contains(start)) {
            head.headers.remove(name::ETAG);
            return respond(
                head,
                Body::concat(vec![Bytes::from_static(FLV_HEADER).into(), file.plain.read(start..length)]),
            );
        }
        let range = request
            .get(name::RANGE)
            .filter(|_| self.request.method == Method::Get && if_range_holds(request, &head.headers));
        let body = match range.map_or(Selection::Whole, |range| range::select(range, length)) {
            Selection::Parts(parts) => partial(&mut head, &parts, length, |part| Some(file.plain.read(part)))
                .unwrap_or_else(Body::empty),
            Selection::Unsatisfiable => unsatisfiable(&mut head, length),
            Selection::Whole => {
                head.headers.append(name::ACCEPT_RANGES, "bytes");
                let (coding, body) = self.encode_file(file, accepted).await;
                mark_coding(&mut head, coding);
                body
            }
        };
        respond(head, body)
    }

    async fn encode_file(&self, file: &StaticFile, accepted: Accepted) -> (Option<Coding>, Body) {
        let (shared, plain) = (self.shared(), &file.plain);
        if let Some((coding, sibling)) = file.sibling(accepted) {
            return (Some(coding), sibling.whole());
        }
        if !file.is_compressible || plain.length() > MAX_COMPRESSED {
            return (None, plain.whole());
        }
        if !shared.file_copies.takes(plain) {
            return compress::passing(accepted, plain.whole(), &shared.budget);
        }
        let Some(coding) = Compressor::choose(accepted, plain.length(), &shared.budget) else {
            return (None, plain.whole());
        };
        match shared.file_copies.get_or_make(plain, coding, &shared.compressor, &shared.budget).await {
            Ok(copy) if (copy.len() as u64) < plain.length() => {
                (Some(coding), Bytes::from_owner(copy).into())
            }
            _ => (None, plain.whole()),
        }
    }

    /// Flash players seek by asking for the file from a byte on, and expect it to begin with a header all the same.
    fn flv_start(&self, head: &ResponseHead) -> Option<u64> {
        let query = url::split_target(&self.request.target)
            .1
            .filter(|_| head.headers.media_type() == b"video/x-flv")?;
        syntax::number(query.split('&').find_map(|pair| pair.strip_prefix("start="))?.as_bytes())
    }
}
