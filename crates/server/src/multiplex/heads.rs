//! A cache of the heads of popular hits, in the form that the `h2` crate takes. Copying a head costs far less than
//! building it.
//!
//! The key is a head's whole text, so a response can never get another response's head.

use std::cell::RefCell;
use std::hash::BuildHasher;

use bytes::Bytes;
use forecourt_wire::Status;

use super::convert;
use crate::pipeline::Hit;

/// With the longest lines, these take about 150 kB on each loop.
const SLOTS: usize = 48;
const MAX_LINES: usize = 1024;

thread_local! {
    static HEADS: RefCell<Heads> = RefCell::default();
}

#[derive(Default)]
struct Heads {
    lines: Vec<u8>,
    slots: Vec<HeadSlot>,
    hasher: foldhash::fast::RandomState,
}

#[derive(Default)]
struct HeadSlot {
    /// The hash of the latest head for this slot. A head is kept only when it comes twice in a row, so rare pages pay
    /// nothing.
    hash: u64,
    kept: Option<(HeadText, http::Response<()>)>,
}

/// The status, the length and the lines.
type HeadText = (u16, u64, Bytes);

/// Returns the response head for a hit.
pub fn of(hit: &Hit) -> http::Response<()> {
    HEADS.with_borrow_mut(|heads| heads.get(hit.status(), hit.length, |lines| hit.write_fields(lines)))
}

impl Heads {
    fn get(&mut self, status: Status, length: u64, write: impl FnOnce(&mut Vec<u8>)) -> http::Response<()> {
        self.lines.clear();
        write(&mut self.lines);
        if self.lines.len() > MAX_LINES {
            return convert::response(status, &std::mem::take(&mut self.lines).into(), Some(length));
        }
        let text = (status.0, length, &self.lines[..]);
        let hash = self.hasher.hash_one(text);
        self.slots.resize_with(SLOTS, HeadSlot::default);
        let slot = &mut self.slots[hash as usize % SLOTS];
        if let Some(((status, length, lines), head)) = &slot.kept
            && text == (*status, *length, &lines[..])
        {
            return head.clone();
        }
        let lines = Bytes::copy_from_slice(&self.lines);
        let head = convert::response(status, &lines, Some(length));
        if std::mem::replace(&mut slot.hash, hash) == hash {
            slot.kept = Some(((status.0, length, lines), head.clone()));
        }
        head
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_response_gets_its_own_head_however_many_share_a_slot() {
        let (mut heads, mut random) = (Heads::default(), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let (status, length, age) = (Status(200 + random.u16(..2)), random.u64(..4), random.u8(..20));
            let tag = "x".repeat(if age == 0 { MAX_LINES } else { 1 });
            let head = heads
                .get(status, length, |lines| lines.extend(format!("Age: {age}\r\nETag: {tag}\r\n").bytes()));
            let fields: Vec<_> = head.headers().values().map(|value| value.to_str().unwrap()).collect();
            assert_eq!(fields, [age.to_string(), tag, length.to_string()]);
            assert_eq!(head.status(), status.0);
        }
        assert!(heads.slots.iter().any(|slot| slot.kept.is_some()));
    }
}
