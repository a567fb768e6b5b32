//! Load shedding: when memory or file descriptors run short, the clients that have kept us waiting longest are cut off.
//!
//! Otherwise a few thousand idle connections would get everybody else refused until they time out.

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

/// How long a client must have stalled to be cut off, at [`Headroom::Short`] and at [`Headroom::Critical`].
const STALLED: Duration = Duration::from_secs(1);
const STALLED_WHEN_CRITICAL: Duration = Duration::from_millis(20);
/// The most descriptors that are reserved for origins and files.
const MAX_RESERVE: u64 = 1024;
/// A pause that is long enough for the clients that were cut off to release their resources.
const PAUSE: Duration = Duration::from_millis(2);
/// A new request waits for at most this many pauses. The number of waiting requests is limited too, because their
/// memory is not counted yet.
const MAX_PAUSES: u32 = 50;
const MAX_WAITING: u32 = 128;
const WARN_EVERY_MILLIS: u64 = 5000;

/// Wakes every loop's [`run`] task at once.
static ALARM: Notify = Notify::const_new();

thread_local! {
    static FILE_LIMIT: Cell<u64> = Cell::new(file_limit());
    static WAITING: Cell<u32> = const { Cell::new(0) };
    /// Set when waiting has not helped, so that later requests do not wait in vain.
    static IS_HOPELESS: Cell<bool> = const { Cell::new(false) };
}

/// How much of a resource is left. `Short` means that the reserve, normally the last eighth, is in use. `Critical`
/// means that half of the reserve is gone too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Headroom {
    Ample,
    Short,
    Critical,
}

impl Headroom {
    /// The headroom in memory or in file descriptors, whichever is worse.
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
            |error| if is_out_of_files(&error) { Self::Critical } else { Self::Ample },
            |file| Self::after(&file),
        )
    }

    /// The headroom in descriptors, judged by one that has just been opened. The kernel gives out the lowest free
    /// number.
    #[inline]
    pub fn after(newest: &impl AsRawFd) -> Self {
        let limit = FILE_LIMIT.get();
        Self::of(limit.saturating_sub(newest.as_raw_fd() as u64), (limit / 8).min(MAX_RESERVE))
    }

    fn of(left: u64, reserve: u64) -> Self {
        match left {
            _ if left >= reserve => Self::Ample,
            _ if left >= reserve / 2 => Self::Short,
            _ => Self::Critical,
        }
    }
}

/// Cuts off stalled clients whenever headroom is short. It runs for ever on each loop that has clients.
pub async fn run(log: Log) {
    let mut quiet_until = 0;
    loop {
        // Subscribe before the pause, so that an alarm during it is not lost.
        let alarm = ALARM.notified();
        FILE_LIMIT.set(file_limit());
        let headroom = Headroom::now();
        let cut = match headroom {
            Headroom::Ample => 0,
            Headroom::Short => timer::cut_longest(STALLED),
            Headroom::Critical => timer::cut_longest(STALLED_WHEN_CRITICAL),
        };
        if cut > 0 && event_loop::ticks() >= quiet_until {
            quiet_until = event_loop::ticks() + WARN_EVERY_MILLIS;
            log.warn(format_args!(
                "overloaded: idle and slow clients are being cut off, because {}",
                cause()
            ));
        }
        IS_HOPELESS.set(IS_HOPELESS.get() && headroom == Headroom::Critical);
        if headroom != Headroom::Ample {
            sleep(PAUSE).await;
        }
        if cut == 0 && headroom != Headroom::Critical {
            let _ = timeout(TICK, alarm).await;
        }
    }
}

/// Asks every loop to shed load, and waits briefly for that. Resources may still be short afterwards.
pub async fn relieve() {
    ALARM.notify_waiters();
    if IS_HOPELESS.get() || WAITING.get() >= MAX_WAITING {
        return;
    }
    let _waiter = WaitGuard::new();
    tokio::task::yield_now().await;
    for _ in 0..MAX_PAUSES {
        if Headroom::now() != Headroom::Critical {
            return;
        }
        sleep(PAUSE).await;
    }
    IS_HOPELESS.set(true);
}

/// Charges the loop's budget, after shedding load if the charge does not fit at first.
#[inline]
pub async fn charge(bytes: usize) -> Option<Charge> {
    let attempt = || event_loop::with_budget(|budget| budget.try_charge(bytes));
    if let Some(charge) = attempt() {
        return Some(charge);
    }
    Box::pin(relieve()).await;
    attempt()
}

/// Describes which resource is running short, for the log.
pub fn cause() -> String {
    if Headroom::for_files() > Headroom::in_memory() {
        format!("the limit of {} open files is nearly reached", FILE_LIMIT.get())
    } else {
        "the share of `memory` for requests is nearly used up".into()
    }
}

/// Opens a placeholder descriptor, which can be closed later to free one.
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

struct WaitGuard;

impl WaitGuard {
    fn new() -> Self {
        WAITING.set(WAITING.get() + 1);
        Self
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        WAITING.set(WAITING.get() - 1);
    }
}
