//! HTTP/2 and HTTP/3: adapters from the `h2` and `h3` crates to the pipeline.

mod batched;
mod convert;
mod exchange;
mod heads;
mod http2;
mod http3;
mod metered;
mod quic;
mod steering;
mod unfinished;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use forecourt_runtime::{Timer, event_loop};

pub use http2::serve as serve_http2;
pub use http3::{close as close_http3, open as open_http3};

use crate::shared::Shared;
use crate::slot::{ConnectionSlot, LAST_CALL};

const MAX_STREAMS: u32 = 128;
/// Limits against rapid resets. A cancelled request runs on, since others may wait for its fetch, so cancelling must
/// not let a client run ever more requests, or ask at no cost.
const MAX_ACTIVE: u32 = 2 * MAX_STREAMS;
const MAX_RESETS: u32 = 1000;
const RESET_PERIOD_MILLIS: u64 = 10_000;
/// How much of an upload a client may send ahead, on one stream and on all together.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 512 << 10;
/// How often a quiet connection checks whether it should close.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The idle timeout when memory is tight. These connections cost twenty times what an idle HTTP/1 one does, so they are
/// closed first.
const IDLE_WHEN_TIGHT: Duration = Duration::from_secs(3);
const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

/// What the requests of one connection are doing.
struct Streams {
    active: Cell<u32>,
    last_active: Cell<u64>,
    /// The tick at which the current period began, and the resets in it.
    resets: Cell<(u64, u32)>,
    /// A timer that runs while there is no request, so that load shedding can find the connection.
    idle: RefCell<Timer>,
    /// The connection's slot. The reference is weak because a request can outlast its connection.
    slot: Weak<ConnectionSlot>,
}

/// Counts one request as active until it is dropped.
struct ActiveStream(Rc<Streams>);

impl Streams {
    fn new(slot: &Rc<ConnectionSlot>) -> Rc<Self> {
        Rc::new(Self {
            active: 0.into(),
            last_active: event_loop::ticks().into(),
            resets: Cell::default(),
            idle: RefCell::default(),
            slot: Rc::downgrade(slot),
        })
    }

    fn begin(self: &Rc<Self>) -> ActiveStream {
        self.active.update(|count| count + 1);
        ActiveStream(self.clone())
    }

    fn note_activity(&self) {
        self.last_active.set(event_loop::ticks());
        self.idle.borrow_mut().reset();
    }

    /// Ready if the connection is idle and load shedding has chosen to close it.
    fn poll_shed(&self, cx: &mut Context) -> Poll<()> {
        let mut idle = self.idle.borrow_mut();
        if self.active.get() > 0 {
            idle.reset();
            return Poll::Pending;
        }
        idle.poll_client(cx, NEVER).map(drop)
    }

    fn note_reset(&self) {
        let now = event_loop::ticks();
        self.resets.update(
            |(since, count)| if now - since < RESET_PERIOD_MILLIS { (since, count + 1) } else { (now, 1) },
        );
    }

    fn is_abusive(&self) -> bool {
        self.active.get() > MAX_ACTIVE || self.resets.get().1 > MAX_RESETS
    }

    fn has_been_idle_for(&self, timeout: Duration) -> bool {
        self.active.get() == 0
            && Duration::from_millis(event_loop::ticks() - self.last_active.get()) >= timeout
    }

    /// Whether to tell the client to go away.
    fn should_go_away(&self, shared: &Shared) -> bool {
        let idle = shared.plan.timeouts.idle;
        event_loop::is_winding_down()
            || self.has_been_idle_for(if shared.budget.is_tight() { idle.min(IDLE_WHEN_TIGHT) } else { idle })
    }

    /// Whether to stop waiting for the client to close after GOAWAY. `is_sending` means that responses are still
    /// buffered.
    fn is_overdue(&self, shared: &Shared, is_sending: bool) -> bool {
        self.has_been_idle_for(if is_sending { shared.plan.timeouts.send } else { LAST_CALL })
    }
}

impl Drop for ActiveStream {
    fn drop(&mut self) {
        self.0.active.update(|count| count - 1);
        self.0.note_activity();
    }
}
