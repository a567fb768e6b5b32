//! Accounting for the memory that a client makes the `h2` crate hold by stopping in the middle of a frame or a head.
//!
//! The crate does not report it, so this follows the frame headers as they arrive (RFC 9113 §4.1).

use forecourt_runtime::{Charge, event_loop};

const PREFACE: usize = 24;
const FRAME_HEAD: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
/// The cost of a partial frame, with the TLS record that may lie behind it.
const FRAME_COST: usize = 32 << 10;
/// The cost of a partial head after decompression. A few bytes can stand for the largest head that is allowed.
const HEAD_COST: usize = 192 << 10;

pub struct PartialFrames {
    head: [u8; FRAME_HEAD],
    /// How much of the next frame's head has arrived.
    filled: usize,
    /// What is still to come of the present frame.
    left: usize,
    /// The last frame was a part of a request's head, but not its end.
    is_in_fields: bool,
    /// The current frame ends a head that began in an earlier frame.
    is_continued: bool,
    charge: Option<Charge>,
}

impl Default for PartialFrames {
    fn default() -> Self {
        let (is_in_fields, is_continued) = (false, false);
        Self { head: [0; _], filled: 0, left: PREFACE, is_in_fields, is_continued, charge: None }
    }
}

impl PartialFrames {
    #[inline]
    pub fn follow(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let skipped = self.left.min(bytes.len());
            let taken = (FRAME_HEAD - self.filled).min(bytes.len() - skipped);
            self.head[self.filled..][..taken].copy_from_slice(&bytes[skipped..][..taken]);
            (self.left, self.filled) = (self.left - skipped, self.filled + taken);
            bytes = &bytes[skipped + taken..];
            if self.filled == FRAME_HEAD {
                let [high, middle, low, kind, flags, ..] = self.head;
                (self.left, self.filled) = (u32::from_be_bytes([0, high, middle, low]) as usize, 0);
                self.is_continued = self.is_in_fields;
                self.is_in_fields = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
            }
        }
    }

    /// Updates the charge when the client has paused. It returns false if there is no memory for a head that the client
    /// has left unfinished.
    #[inline]
    pub fn account(&mut self) -> bool {
        match self.cost() {
            0 => self.charge = None,
            cost => {
                let charge = self.charge.get_or_insert_with(|| event_loop::charge(0));
                charge.set(cost);
                return cost < HEAD_COST || !charge.budget().is_spent();
            }
        }
        true
    }

    fn cost(&self) -> usize {
        match self.left {
            _ if self.is_in_fields => HEAD_COST,
            0 => 0,
            _ if self.is_continued => HEAD_COST,
            _ => FRAME_COST,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_unfinished_costs_however_it_is_cut_up() {
        let frame = |kind, flags| [&[0, 1, 2, kind, flags, 0, 0, 0, 1][..], &[9; 258]].concat();
        let (whole, first, last) =
            (frame(HEADERS, END_HEADERS), frame(HEADERS, 0), frame(CONTINUATION, END_HEADERS));
        let steps: [(&[u8], usize); 6] = [
            (&[0; PREFACE], 0),
            (&whole[..100], FRAME_COST),
            (&whole[100..], 0),
            (&first, HEAD_COST),
            (&last[..100], HEAD_COST),
            (&last[100..], 0),
        ];
        for size in [1, 2, 7, 9, 1000] {
            let mut unfinished = PartialFrames::default();
            for (bytes, cost) in steps {
                bytes.chunks(size).for_each(|chunk| unfinished.follow(chunk));
                assert_eq!(unfinished.cost(), cost, "in pieces of {size}");
            }
        }
    }
}
