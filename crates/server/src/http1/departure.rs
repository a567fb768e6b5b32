//! Telling whether an HTTP/1 client has left.
//!
//! A client that has closed its connection looks just like one that has only finished sending, and still wants its
//! answer. The first resets the connection when it gets anything. So we send the one byte that we know already.

use std::cell::Cell;
use std::task::Context;

use forecourt_runtime::{Presence, Writer};

/// Every status line begins with it.
const FIRST_BYTE: u8 = b'H';

#[derive(Default)]
pub(super) struct Departure {
    /// The next status line's first byte has been sent.
    is_ahead: Cell<bool>,
}

impl Departure {
    pub fn has_happened(&self, writer: &mut Writer, cx: &mut Context) -> bool {
        let mut presence = writer.socket().presence();
        if presence == Presence::DoneSending && !self.is_ahead.replace(true) {
            writer.buffer().push(FIRST_BYTE);
            // A failure shows as a reset connection.
            let _ = writer.poll_flush(cx);
            presence = writer.socket().presence();
        }
        presence == Presence::Gone
    }

    /// `write` adds a status line, and perhaps more.
    #[inline]
    pub fn begin_head(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        write(out);
        if self.is_ahead.take() {
            out.remove(start);
        }
    }
}
