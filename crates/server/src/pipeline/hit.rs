//! The short cut: a fresh, whole response or a file, ready as it is. It allocates nothing and takes no exclusive lock.

use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_cache::{CacheStatus, Content, Entry, OpenBody, Reason};
use forecourt_config::{Handler, Rules, Site};
use forecourt_wire::{Accepted, Coding, Method, Name, Request, Status, name, syntax};

use super::esi::is_html;
use super::route::refusal_of_script;
use super::trim::Trimmings;
use super::{Pipeline, Visit};
use crate::assets::Kind;
use crate::compress::Compressor;
use crate::files::{Found, StaticFile};

/// A request with any of these needs more than the stored bytes.
const NEEDS_THOUGHT: [Name; 7] = [
    name::RANGE,
    name::IF_NONE_MATCH,
    name::IF_MODIFIED_SINCE,
    name::IF_MATCH,
    name::IF_UNMODIFIED_SINCE,
    name::UPGRADE,
    name::EXPECT,
];

pub struct Hit<'a> {
    pub status: Status,
    pub cache_status: CacheStatus,
    pub body: OpenBody<'a>,
    pub site: &'a Site,
    /// The header lines but `ETag`, and that one.
    fields: [&'a [u8]; 2],
    coding: Option<Coding>,
    /// A stored response has an age, and a file the present date.
    age: Option<u64>,
    pipeline: &'a Pipeline,
    trimmings: Trimmings<'a>,
}

/// What a hit is made for.
#[derive(Clone, Copy)]
struct Asked<'a> {
    request: &'a Request,
    visit: &'a Visit,
    site: &'a Site,
    rules: &'a Rules,
}

impl Pipeline {
    /// For a request without a body. Gives a hit to `send`, which may still decline it.
    #[inline]
    pub(crate) fn hit<T>(
        &self,
        request: &Request,
        visit: &Visit,
        send: impl FnOnce(Hit) -> Option<T>,
    ) -> Option<T> {
        let site = self.site(request)?;
        if !matches!(request.method, Method::Get | Method::Head)
            || self.shared.successor.get().is_some()
            || request.headers.has_any(&NEEDS_THOUGHT)
            || request.target.starts_with(super::https::ACME_PATH)
            || site.purge_target(&request.target).is_some()
            || site.views_api.as_ref().is_some_and(|api| api.is_at(request.path()))
            || self.job_secret(request).is_some()
            || self.wants_https(site, request, visit)
        {
            return None;
        }
        let sought = visit.seeking(request);
        let routed = site.route(&sought).ok()?;
        let asked = Asked { request, visit, site, rules: &routed.rules };
        if !asked.rules.guards.is_empty() || !matches!(asked.rules.handler, Handler::Serve) {
            return None;
        }
        let Some(found) = self.file_or_pool(&routed, &request.method) else {
            return self.stored_hit(asked, send);
        };
        let is_guarded = |name| site.guards_of(name, &sought, routed.rewritten.is_some()).next().is_some();
        if found.names().any(|name| name != &*routed.path && is_guarded(name)) {
            return None;
        }
        match &*found {
            Found::File(file) if asked.rules.cache.esi == Some(true) && is_html(&file.head.headers) => None,
            Found::File(file) => self.file_hit(asked, file, send),
            Found::Script(_) if refusal_of_script(site, &found, &sought, &routed).is_none() => {
                self.stored_hit(asked, send)
            }
            _ => None,
        }
    }

    #[inline]
    fn stored_hit<T>(&self, asked: Asked, send: impl FnOnce(Hit) -> Option<T>) -> Option<T> {
        let (Asked { request, visit, site, rules }, shared) = (asked, &*self.shared);
        let query = Query::new(request, visit.scheme, &rules.cache, || visit.may_purge(&shared.plan)).ok()?;
        let now = shared.clock.now();
        let entry = shared.cache.hit(&query, now)?;
        let (lifetime, status) = (entry.lifetime(), entry.status());
        if entry.is_encoded()
            || entry.is_template()
            || entry.is_personal()
            || (status.is_redirect() && !rules.cache.ignore_query.is_empty())
        {
            return None;
        }
        let (coding, content) = self.stored_form(&entry, request)?;
        send(Hit {
            site,
            status,
            cache_status: CacheStatus::hit(lifetime.ttl(now), None),
            body: content.open_nonblocking().ok()?,
            fields: entry.fields(),
            coding,
            age: Some(lifetime.age(now)),
            pipeline: self,
            trimmings: Trimmings::new(site, rules, visit, status).for_asset(
                &request.target,
                status,
                entry.fields()[0],
                true,
                false,
            ),
        })
        .inspect(|_| self.count_view(site, rules, request, status, entry.counted_item()))
    }

    /// `None` if the client should get a copy that is not made yet.
    #[inline]
    fn stored_form<'a>(&self, entry: &'a Entry, request: &Request) -> Option<(Option<Coding>, &'a Content)> {
        let plain = entry.content();
        let accepted =
            if entry.is_compressible() { Accepted::of(&request.headers) } else { Accepted::default() };
        let Some(coding) = Compressor::choose(accepted, plain.length()?, &self.shared.budget) else {
            return Some((None, plain));
        };
        Some(entry.compressed(coding)?.map_or((None, plain), |copy| (Some(coding), copy)))
    }

    #[inline]
    fn file_hit<T>(&self, asked: Asked, file: &StaticFile, send: impl FnOnce(Hit) -> Option<T>) -> Option<T> {
        if asked.request.target.as_bytes().contains(&b'?') && asked.request.target.contains("start=") {
            return None;
        }
        if let Some(assets) = &asked.rules.assets
            && Kind::of(&file.head.headers, &asked.request.target, assets).is_some()
        {
            return None;
        }
        let (accepted, plain) = (Accepted::of(&asked.request.headers), &file.plain);
        let wanted = Compressor::choose(accepted, plain.length(), &self.shared.budget)
            .filter(|_| file.is_compressible);
        let copy: Arc<[u8]>;
        let (coding, body) = match (file.sibling(accepted), wanted) {
            (Some((coding, sibling)), _) => (Some(coding), sibling.opened()),
            (None, Some(coding)) => {
                copy = self.shared.file_copies.get(plain, coding)?;
                if (copy.len() as u64) < plain.length() {
                    (Some(coding), OpenBody::Memory(&copy))
                } else {
                    (None, plain.opened())
                }
            }
            (None, None) => (None, plain.opened()),
        };
        send(Hit {
            site: asked.site,
            status: Status::OK,
            cache_status: CacheStatus::local(Reason::File),
            body,
            fields: [file.head.headers.as_bytes(), file.etag.as_bytes()],
            coding,
            age: None,
            pipeline: self,
            trimmings: Trimmings::new(asked.site, asked.rules, asked.visit, Status::OK).for_asset(
                &asked.request.target,
                Status::OK,
                file.head.headers.as_bytes(),
                true,
                false,
            ),
        })
        .inspect(|_| self.count_view(asked.site, asked.rules, asked.request, Status::OK, None))
    }
}

impl Hit<'_> {
    /// Every header line but those of framing and of the connection.
    #[inline]
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        let (start, [fields, etag]) = (out.len(), self.fields);
        let write =
            |out: &mut Vec<u8>, parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
        out.extend_from_slice(fields);
        match self.coding {
            Some(coding) => {
                if let (_, Some(tag)) = syntax::split_once(etag, b':') {
                    let tag = tag.split(|byte| *byte == b'\r').next().unwrap_or(tag);
                    write(out, &[b"ETag: W/", tag.strip_prefix(b"W/").unwrap_or(tag), b"\r\n"]);
                }
                write(out, &[b"Content-Encoding: ", coding.as_str().as_bytes(), b"\r\n"]);
            }
            None if self.status == Status::OK => write(out, &[etag, b"Accept-Ranges: bytes\r\n"]),
            None => write(out, &[etag]),
        }
        match self.age {
            Some(age) => write(out, &[b"Age: ", itoa::Buffer::new().format(age).as_bytes(), b"\r\n"]),
            None => self.pipeline.with_date(|date| write(out, &[b"Date: ", date.as_bytes(), b"\r\n"])),
        }
        self.trimmings.apply_to_lines(out, start);
        self.cache_status.write_line(out);
    }
}
