//! Finding a server, or a link to other machines, that hangs.
//!
//! Twice a second the keeper pings the process, whose main thread answers with a counter for each event loop. A loop is
//! silent if its counter stands still, and the main thread is silent if no answer comes. Silence alone proves nothing,
//! because a new process would wait for the same disk or processor. So the kernel is asked what a silent thread is
//! doing, and only the time that the machine does not explain counts as hanging.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Weak;
use std::time::Duration;

use forecourt_config::Span;
use forecourt_control::Order;
use forecourt_runtime::Log;
use forecourt_runtime::heartbeat::Heartbeats;

use super::ServerProcess;
use crate::process::stopwatch::{self, HANG_LIMIT};
use crate::process::threads::{Activity, ThreadStates, threads_of};

/// A command stops waiting for a server that has hung for this long.
const REPORT_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Watchdog {
    heartbeats: Heartbeats,
    /// The threads that are silent, by thread ID.
    silences: BTreeMap<u32, Silence>,
    /// The threads' states at the last tick. Empty if no thread was silent then.
    threads: ThreadStates,
}

#[derive(Clone, Copy, Debug, Default)]
struct Silence {
    length: Duration,
    /// The part of `length` for which the machine is not to blame.
    hung_for: Duration,
    cause: HangCause,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum HangCause {
    Stopped,
    Spinning,
    #[default]
    Blocked,
    Disk,
    NoProcessor,
}

/// Watches the process for as long as it runs, and kills it if it hangs.
pub async fn watch(process: Weak<ServerProcess>, log: Log) -> Option<()> {
    let (mut watchdog, mut has_warned) = (Watchdog::default(), false);
    let mut ping = process.upgrade()?.post(Order::Ping, Vec::new());
    let mut was_occupied = true;
    loop {
        let interval = stopwatch::tick().await;
        let process = process.upgrade().filter(|process| !process.child.has_ended())?;
        let (name, pid) = (process.name, process.child.id());
        let silent = match ping.try_recv() {
            Ok(answer) => {
                (ping, was_occupied) = (process.post(Order::Ping, Vec::new()), process.is_occupied());
                // An older release refuses the order, which shows just as well that its main thread is alive.
                let heartbeats = answer.ok().and_then(|answer| serde_json::from_value(answer).ok());
                watchdog.silent_loops(heartbeats.unwrap_or_default(), pid)
            }
            // The ping waits behind an order that takes long, and that has a timeout of its own.
            Err(_) if was_occupied && process.is_occupied() && !process.child.is_stopped() => Vec::new(),
            Err(_) => watchdog.silences.keys().copied().filter(|id| *id != pid).chain([pid]).collect(),
        };
        let threads = if silent.is_empty() { ThreadStates::new() } else { threads_of(pid) };
        watchdog.note(&silent, threads, interval);

        if let Some(silence) = watchdog.silences.values().find(|silence| silence.hung_for >= HANG_LIMIT) {
            log.warn(format_args!("{name} (process {pid}) does not answer, and is killed: {silence}"));
            process.kill_as_hung();
            return Some(());
        }
        let held_up = watchdog.silences.values().find(|silence| silence.length >= 2 * HANG_LIMIT);
        if !has_warned && let Some(silence) = held_up {
            log.warn(format_args!(
                "{name} (process {pid}) is slow to answer, and is left running: {silence}"
            ));
        }
        has_warned = held_up.is_some();
        process.set_trouble(watchdog.silences.get(&pid).and_then(|silence| silence.for_commands(name, pid)));
    }
}

impl Watchdog {
    /// The threads whose heartbeat has not moved. The main thread has just answered, so it is not among them.
    fn silent_loops(&mut self, heartbeats: Heartbeats, main_thread: u32) -> Vec<u32> {
        let before = std::mem::replace(&mut self.heartbeats, heartbeats);
        let unchanged = self.heartbeats.iter().filter(|(id, count)| before.get(id) == Some(count));
        unchanged.map(|(id, _)| *id).filter(|id| *id != main_thread).collect()
    }

    /// Adds one tick to the silences of these threads, and forgets those of the others.
    fn note(&mut self, silent: &[u32], threads: ThreadStates, interval: Duration) {
        self.silences.retain(|id, _| silent.contains(id));
        for id in silent {
            let (cause, hung_for) = judge(*id, &self.threads, &threads, interval);
            let silence = self.silences.entry(*id).or_default();
            silence.length += interval;
            silence.hung_for += hung_for;
            silence.cause = cause;
        }
        self.threads = threads;
    }
}

/// Why a thread was silent between two looks, and how much of that interval counts as hanging.
fn judge(id: u32, before: &ThreadStates, now: &ThreadStates, interval: Duration) -> (HangCause, Duration) {
    let cpu_time_of = |id| Some(now.get(id)?.cpu_time.saturating_sub(before.get(id)?.cpu_time));
    let is_doing =
        |threads: &ThreadStates, id, activity| threads.get(id).is_some_and(|it| it.activity == activity);
    let is_starved = |id| {
        is_doing(before, id, Activity::Running)
            && is_doing(now, id, Activity::Running)
            && cpu_time_of(id) == Some(Duration::ZERO)
    };
    match now.get(&id).map_or(Activity::Sleeping, |thread| thread.activity) {
        Activity::Stopped | Activity::Traced => (HangCause::Stopped, interval),
        Activity::WaitingForDisk => (HangCause::Disk, Duration::ZERO),
        Activity::Running => match cpu_time_of(&id).unwrap_or_default() {
            Duration::ZERO => (HangCause::NoProcessor, Duration::ZERO),
            used => (HangCause::Spinning, used),
        },
        // The thread may wait for a lock whose holder is held up by the machine.
        Activity::Sleeping if now.keys().any(|id| is_doing(now, id, Activity::WaitingForDisk)) => {
            (HangCause::Disk, Duration::ZERO)
        }
        Activity::Sleeping if now.keys().any(is_starved) => (HangCause::NoProcessor, Duration::ZERO),
        Activity::Sleeping => (HangCause::Blocked, interval),
    }
}

impl Silence {
    /// What to tell a command that waits for this thread, if it should give up.
    fn for_commands(&self, name: &str, pid: u32) -> Option<String> {
        let trouble = format!("{name} (process {pid}) does not answer: {self}");
        if self.hung_for >= REPORT_AFTER {
            let limit = Span(HANG_LIMIT);
            Some(format!("{trouble}\nit is replaced once it has hung for {limit}: try again then"))
        } else {
            (self.length >= HANG_LIMIT).then_some(trouble)
        }
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.cause {
            HangCause::Stopped => "it has been stopped by a signal or a debugger",
            HangCause::Spinning => "an event loop has been busy with one task",
            HangCause::Blocked => "an event loop has been blocked",
            HangCause::Disk => "it has been waiting for a disk",
            HangCause::NoProcessor => "it has been waiting for a processor",
        };
        write!(f, "{what} for {}", Span::seconds(self.length.as_secs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::threads::ThreadState;
    use Activity::{Running, Sleeping, WaitingForDisk};

    /// For how many seconds the first thread has hung after a silent minute. Each thread comes with the milliseconds
    /// of processor time that it gets in a second.
    fn hung_seconds(threads: &[(Activity, u64)]) -> u64 {
        let mut watchdog = Watchdog::default();
        for second in 0..=60 {
            let thread = |&(activity, millis): &(_, u64)| ThreadState {
                activity,
                cpu_time: Duration::from_millis(millis * second),
            };
            watchdog.note(&[0], (0..).zip(threads.iter().map(thread)).collect(), Duration::from_secs(1));
        }
        watchdog.silences[&0].hung_for.as_secs()
    }

    #[test]
    fn on_a_busy_machine_only_the_processor_time_that_a_loop_got_counts_against_it() {
        assert_eq!([1000, 50, 0].map(|millis| hung_seconds(&[(Running, millis)])), [60, 3, 0]);
    }

    #[test]
    fn a_blocked_loop_hangs_unless_the_machine_holds_up_a_thread_that_it_may_be_waiting_for() {
        let others = [(Sleeping, 0), (Running, 900), (Running, 0), (WaitingForDisk, 0)];
        assert_eq!(others.map(|other| hung_seconds(&[(Sleeping, 0), other])), [61, 61, 1, 0]);
    }
}
