//! What the kernel says a process's threads are doing. It tells a thread that hangs from one that is held up by the
//! machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// The unit of the times in `/proc/PID/stat`, on every architecture that we build for.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// By thread ID. The main thread has the process's own ID.
pub type ThreadStates = BTreeMap<u32, ThreadState>;

#[derive(Clone, Copy)]
pub struct ThreadState {
    pub activity: Activity,
    /// The processor time that it has had so far.
    pub cpu_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// It has a processor, or waits for one.
    Running,
    /// It waits for a lock, a socket or a timer.
    Sleeping,
    WaitingForDisk,
    /// By SIGSTOP or a similar signal.
    Stopped,
    /// A debugger holds it.
    Traced,
}

/// Empty if the process has ended.
pub fn threads_of(pid: u32) -> ThreadStates {
    let dirs = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    dirs.filter_map(|dir| Some((dir.file_name().to_str()?.parse().ok()?, read(&dir.path())?))).collect()
}

pub fn is_stopped(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    fields(&stat).first() == Some(&"T")
}

fn read(dir: &Path) -> Option<ThreadState> {
    let file = |name| fs::read_to_string(dir.join(name)).unwrap_or_default();
    let stat = file("stat");
    let stat = fields(&stat);
    let activity = match *stat.first()? {
        "R" => Activity::Running,
        "D" => Activity::WaitingForDisk,
        "T" => Activity::Stopped,
        "t" => Activity::Traced,
        // A wait for a FUSE file system looks like any other sleep, except for the kernel function that it is in.
        _ if file("wchan").starts_with("request_wait_answer") => Activity::WaitingForDisk,
        _ => Activity::Sleeping,
    };
    let ticks: u32 = stat.get(11..13)?.iter().filter_map(|ticks| ticks.parse::<u32>().ok()).sum();
    // This one counts nanoseconds, but not every kernel has it.
    let nanoseconds = file("schedstat").split(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0);
    let cpu_time = if nanoseconds > 0 { Duration::from_nanos(nanoseconds) } else { CLOCK_TICK * ticks };
    Some(ThreadState { activity, cpu_time })
}

/// The fields from the state on. The program's name comes before them, and may hold any character.
fn fields(stat: &str) -> Vec<&str> {
    stat.rsplit_once(')').map_or("", |(_, rest)| rest).split_whitespace().collect()
}
