//! Making room. When memory or descriptors run short, the clients that have kept us waiting longest give way.
//!
//! Otherwise a few thousand connections that do nothing would have everybody else refused until they time out.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::event_loop::{self, TICK};
use crate::{Charge, Log, timer};

/// How long a client must have kept us waiting, when the last eighth is reached and when half of that is gone too.
const STALLED: Duration = Duration::from_secs(1);
const STALLED_WHEN_DIRE: Duration = Duration::from_millis(20);
/// The most descriptors that are kept for origins and files.
const MAX_RESERVE: u64 = 1024;
/// Long enough for those who were cut off to let go of what they hold.
const PAUSE: Duration = Duration::from_millis(2);
/// A newcomer waits for this many pauses, and only so many newcomers do: their memory is not counted yet.
const MAX_PAUSES: u32 = 50;
const MAX_WAITING: u32 = 128;
const COMPLAIN_EVERY_MILLIS: u64 = 5000;

/// It has every loop look at once.
static ALARM: Notify = Notify::const_new();

thread_local! {
    static FILE_LIMIT: Cell<u64> = Cell::new(file_limit());
    static WAITING: Cell<u32> = const { Cell::new(0) };
    /// Waiting has not helped, so others are spared it.
    static IS_HOPELESS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Ample,
    Short,
    Dire,
}

impl Room {
    pub fn now() -> Self {
        Self::in_memory().max(Self::for_files())
    }

    #[inline]
    pub fn in_memory() -> Self {
        let (limit, used) = event_loop::with_budget(|budget| (budget.limit() as u64, budget.used() as u64));
        Self::of(limit.saturating_sub(used), limit / 8)
    }

    pub fn for_files() -> Self {
        spare_file().map_or_else(
            |error| if is_out_of_files(&error) { Self::Dire } else { Self::Ample },
            |file| Self::after(&file),
        )
    }

    /// What a descriptor that has just been opened tells. The kernel gives out the lowest number that is free.
    #[inline]
    pub fn after(newest: &impl AsRawFd) -> Self {
        let limit = FILE_LIMIT.get();
        Self::of(limit.saturating_sub(newest.as_raw_fd() as u64), (limit / 8).min(MAX_RESERVE))
    }

    fn of(left: u64, reserve: u64) -> Self {
        match left {
            _ if left >= reserve => Self::Ample,
            _ if left >= reserve / 2 => Self::Short,
            _ => Self::Dire,
        }
    }
}

/// Runs on each loop that has clients.
pub async fn keep(log: Log) {
    let mut quiet_until = 0;
    loop {
        // It hears from here on, so an alarm during the pause is not lost.
        let alarm = ALARM.notified();
        FILE_LIMIT.set(file_limit());
        let room = Room::now();
        let cut = match room {
            Room::Ample => 0,
            Room::Short => timer::cut_longest(STALLED),
            Room::Dire => timer::cut_longest(STALLED_WHEN_DIRE),
        };
        if cut > 0 && event_loop::ticks() >= quiet_until {
            quiet_until = event_loop::ticks() + COMPLAIN_EVERY_MILLIS;
            log.warn(format_args!(
                "overloaded: idle and slow clients are being cut off, because {}",
                cause()
            ));
        }
        IS_HOPELESS.set(IS_HOPELESS.get() && room == Room::Dire);
        if room != Room::Ample {
            sleep(PAUSE).await;
        }
        if cut == 0 && room != Room::Dire {
            let _ = timeout(TICK, alarm).await;
        }
    }
}

/// Has the loops make room, and waits a moment for that. It may not be enough.
pub async fn make() {
    ALARM.notify_waiters();
    if IS_HOPELESS.get() || WAITING.get() >= MAX_WAITING {
        return;
    }
    let _waiter = Waiter::new();
    tokio::task::yield_now().await;
    for _ in 0..MAX_PAUSES {
        if Room::now() != Room::Dire {
            return;
        }
        sleep(PAUSE).await;
    }
    IS_HOPELESS.set(true);
}

/// Charges the loop's budget, after making room if it has to.
#[inline]
pub async fn charge(bytes: usize) -> Option<Charge> {
    let attempt = || event_loop::with_budget(|budget| budget.try_charge(bytes));
    if let Some(charge) = attempt() {
        return Some(charge);
    }
    Box::pin(make()).await;
    attempt()
}

/// What is running short, for the log.
pub fn cause() -> String {
    if Room::for_files() > Room::in_memory() {
        format!("the limit of {} open files is nearly reached", FILE_LIMIT.get())
    } else {
        "the share of `memory` for requests is nearly used up".into()
    }
}

/// A descriptor that is good for nothing but holding a place.
pub fn spare_file() -> io::Result<OwnedFd> {
    io::stderr().as_fd().try_clone_to_owned()
}

pub fn is_out_of_files(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// How many descriptors the process may have open.
pub fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

struct Waiter;

impl Waiter {
    fn new() -> Self {
        WAITING.set(WAITING.get() + 1);
        Self
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        WAITING.set(WAITING.get() - 1);
    }
}
