//! Detecting whether an HTTP/1 client has closed its connection.
//!
//! A client that has closed looks just like one that has only finished sending and still wants its response. But a
//! closed socket answers any data with a reset. So we send the one byte of the response that is already known.

use std::cell::Cell;
use std::task::Context;

use forecourt_runtime::{PeerState, Writer};

/// The first byte of every status line.
const FIRST_BYTE: u8 = b'H';

#[derive(Default)]
pub(super) struct CloseProbe {
    /// The next status line's first byte has been sent.
    is_ahead: Cell<bool>,
}

impl CloseProbe {
    pub fn has_client_left(&self, writer: &mut Writer, cx: &mut Context) -> bool {
        let mut peer_state = writer.socket().peer_state();
        if peer_state == PeerState::DoneSending && !self.is_ahead.replace(true) {
            writer.buffer().push(FIRST_BYTE);
            // A failure shows as a reset connection.
            let _ = writer.poll_flush(cx);
            peer_state = writer.socket().peer_state();
        }
        peer_state == PeerState::Gone
    }

    /// Calls `write` to add a status line and perhaps more, and drops its first byte if that has been sent already.
    #[inline]
    pub fn begin_head(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        write(out);
        if self.is_ahead.take() {
            out.remove(start);
        }
    }
}
