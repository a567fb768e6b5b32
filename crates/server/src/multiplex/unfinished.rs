//! What a client makes the `h2` crate hold by stopping in the middle of a frame or a head. The crate does not tell, so
//! this follows the frames' own heads as they arrive (RFC 9113 §4.1).

use forecourt_runtime::{Charge, event_loop};

const PREFACE: usize = 24;
const FRAME_HEAD: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
/// The frame so far, and the TLS record that may lie behind it.
const FRAME_COST: usize = 32 << 10;
/// The fields so far, unpacked. A few bytes can stand for the largest head that is allowed.
const HEAD_COST: usize = 192 << 10;

pub struct Unfinished {
    head: [u8; FRAME_HEAD],
    /// How much of the next frame's head has arrived.
    filled: usize,
    /// What is still to come of the present frame.
    left: usize,
    /// The last frame was a part of a request's head, but not its end.
    is_in_fields: bool,
    /// The present one ends a head that began in another.
    is_continued: bool,
    charge: Option<Charge>,
}

impl Default for Unfinished {
    fn default() -> Self {
        Self {
            head: [0; _],
            filled: 0,
            left: PREFACE,
            is_in_fields: false,
            is_continued: false,
            charge: None,
        }
    }
}

impl Unfinished {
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

    /// For when the client has stopped sending. False if there is no room for a head that it has left unfinished.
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
            let mut unfinished = Unfinished::default();
            for (bytes, cost) in steps {
                bytes.chunks(size).for_each(|chunk| unfinished.follow(chunk));
                assert_eq!(unfinished.cost(), cost, "in pieces of {size}");
            }
        }
    }
}
