//! Gives an origin its own `ETag` back in the conditions of a write.
//!
//! We weaken a tag when we compress its response, and a weak tag never satisfies `If-Match` (RFC 9110 §13.1.1). So the
//! `W/` is taken off again on the way in. Some origins issue weak tags themselves and compare them as text, as OData
//! services do. We remember the tags that came weak, and leave those as they are.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use forecourt_wire::{Headers, Name, name};
use xxhash_rust::xxh3::xxh3_64;

const SLOTS: usize = 16 << 10;
/// WebDAV's conditions, which have each tag in square brackets (RFC 4918 §10.4).
const IF: Name = Name::new("If");

/// Fingerprints of the weak tags that origins have sent lately. A newer one takes the slot of an older one.
pub struct WeakTags(Box<[AtomicU32]>);

impl Default for WeakTags {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| AtomicU32::new(0)).collect())
    }
}

impl WeakTags {
    /// Remembers the tag of an origin's response, if it is weak.
    #[inline]
    pub fn note(&self, response: &Headers) {
        if let Some(tag) = response.get(name::ETAG).filter(|tag| tag.starts_with(b"W/")) {
            let (slot, fingerprint) = self.slot_of(tag);
            slot.store(fingerprint, Relaxed);
        }
    }

    /// Makes those tags in a request's `If-Match` and `If` strong again that we may have weakened.
    #[inline]
    pub fn restore(&self, request: &mut Headers) {
        for name in [name::IF_MATCH, IF] {
            if let Some(value) = request.joined(name) {
                request.set(name, self.restored(&value));
            }
        }
    }

    fn restored(&self, mut rest: &[u8]) -> Vec<u8> {
        let mut value = Vec::with_capacity(rest.len());
        while let Some(open) = memchr::memchr(b'"', rest)
            && let Some(length) = memchr::memchr(b'"', &rest[open + 1..])
        {
            let (piece, after) = rest.split_at(open + length + 2);
            match piece[..open].strip_suffix(b"W/") {
                Some(before) if !self.came_weak(&piece[before.len()..]) => {
                    value.extend([before, &piece[open..]].concat())
                }
                _ => value.extend_from_slice(piece),
            }
            rest = after;
        }
        value.extend_from_slice(rest);
        value
    }

    fn came_weak(&self, tag: &[u8]) -> bool {
        let (slot, fingerprint) = self.slot_of(tag);
        slot.load(Relaxed) == fingerprint
    }

    fn slot_of(&self, tag: &[u8]) -> (&AtomicU32, u32) {
        let hash = xxh3_64(tag);
        (&self.0[hash as usize % SLOTS], (hash >> 32) as u32 | 1)
    }
}
