//! The short cut: a fresh, whole response that is ready as it is. It allocates nothing and takes no exclusive lock.

use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_cache::{CacheStatus, Content, Entry};
use forecourt_wire::{Accepted, Coding, Name, Request, Status, name, syntax};

use super::{Pipeline, Visit};
use crate::compress::Compressor;

/// A request with any of these needs more than the stored bytes.
const NEEDS_THOUGHT: [Name; 5] =
    [name::RANGE, name::IF_NONE_MATCH, name::IF_MODIFIED_SINCE, name::UPGRADE, name::EXPECT];

pub struct Hit {
    entry: Arc<Entry>,
    coding: Option<Coding>,
    age: u64,
    ttl: i64,
}

impl Pipeline {
    /// For a request without a body.
    #[inline]
    pub(crate) fn hit(&self, request: &Request, visit: &Visit) -> Option<Hit> {
        let shared = &*self.shared;
        let site = self.site(request)?;
        if request.headers.has_any(&NEEDS_THOUGHT) || site.purge_target(&request.target).is_some() {
            return None;
        }
        let rules = site.rules(&request.target);
        let query = Query::new(request, visit.scheme, &rules.cache, || visit.may_purge(&shared.plan)).ok()?;
        let now = shared.clock.now();
        let entry = shared.cache.hit(&query, now)?;
        let lifetime = entry.lifetime();
        if entry.is_encoded() || (entry.status().is_redirect() && !rules.cache.ignore_query.is_empty()) {
            return None;
        }
        let mut coding = None;
        if entry.is_compressible() && request.headers.has(name::ACCEPT_ENCODING) {
            coding =
                Compressor::choose(Accepted::of(&request.headers), entry.content().length()?, &shared.budget);
            if let Some(wanted) = coding {
                coding = entry.copy(wanted)?.and(coding);
            }
        }
        Some(Hit { entry, coding, age: lifetime.age(now), ttl: lifetime.ttl(now) })
    }
}

impl Hit {
    #[inline]
    pub fn status(&self) -> Status {
        self.entry.status()
    }

    #[inline]
    pub fn cache_status(&self) -> CacheStatus {
        CacheStatus::hit(self.ttl, None)
    }

    #[inline]
    pub fn content(&self) -> &Content {
        self.coding.and_then(|coding| self.entry.copy(coding)?).unwrap_or(self.entry.content())
    }

    /// Every header line but those of framing and of the connection.
    #[inline]
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        let [fields, etag] = self.entry.fields();
        out.extend_from_slice(fields);
        match self.coding {
            Some(coding) => {
                if let (_, Some(tag)) = syntax::split_once(etag, b':') {
                    let tag = tag.split(|byte| *byte == b'\r').next().unwrap_or(tag);
                    [b"ETag: W/", tag.strip_prefix(b"W/").unwrap_or(tag), b"\r\n"]
                        .iter()
                        .for_each(|part| out.extend_from_slice(part));
                }
                ["Content-Encoding: ", coding.as_str(), "\r\n"]
                    .iter()
                    .for_each(|part| out.extend_from_slice(part.as_bytes()));
            }
            None => {
                out.extend_from_slice(etag);
                if self.status() == Status::OK {
                    out.extend_from_slice(b"Accept-Ranges: bytes\r\n");
                }
            }
        }
        out.extend_from_slice(b"Age: ");
        syntax::push_number(out, self.age);
        out.extend_from_slice(b"\r\nCache-Status: ");
        self.cache_status().write(out);
        out.extend_from_slice(b"\r\n");
    }
}
