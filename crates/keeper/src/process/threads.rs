//! What the kernel says a process's threads are doing. It tells a thread that hangs from one that is held up by the
//! machine.

use std::collections::BTreeMap;
use std::time::Duration;

use procfs::process::{Process, Task};

/// The threads of one process, by thread ID. The main thread has the process's own ID.
pub type ThreadStates = BTreeMap<u32, ThreadState>;

/// What the kernel reports of one thread.
#[derive(Clone, Copy)]
pub struct ThreadState {
    pub activity: Activity,
    /// The processor time that the thread has had so far.
    pub cpu_time: Duration,
}

/// What a thread is doing at the moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// The thread has a processor, or waits for one.
    Running,
    /// The thread waits for a lock, a socket or a timer.
    Sleeping,
    WaitingForDisk,
    /// SIGSTOP or a similar signal has stopped the thread.
    Stopped,
    /// A debugger holds the thread.
    Traced,
}

/// Reads the state of a process's threads. The result is empty if the process has ended.
pub fn threads_of(pid: u32) -> ThreadStates {
    let tasks = Process::new(pid as i32).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    tasks.filter_map(|task| Some((task.tid as u32, read(&task)?))).collect()
}

/// Whether a signal such as SIGSTOP has stopped the process.
pub fn is_stopped(pid: u32) -> bool {
    state_of(pid) == Some('T')
}

/// The process's state, as the letter that `ps` shows. `None` if there is no such process.
pub fn state_of(pid: u32) -> Option<char> {
    Some(Process::new(pid as i32).ok()?.stat().ok()?.state)
}

fn read(task: &Task) -> Option<ThreadState> {
    let stat = task.stat().ok()?;
    let wchan = || std::fs::read_to_string(format!("/proc/{}/task/{}/wchan", task.pid, task.tid));
    let activity = match stat.state {
        'R' => Activity::Running,
        'D' => Activity::WaitingForDisk,
        'T' => Activity::Stopped,
        't' => Activity::Traced,
        // A wait for a FUSE file system looks like any other sleep, except for the kernel function that it is in.
        _ if wchan().is_ok_and(|name| name.starts_with("request_wait_answer")) => Activity::WaitingForDisk,
        _ => Activity::Sleeping,
    };
    // `schedstat` counts nanoseconds, but not every kernel has it.
    let cpu_time = match task.schedstat().map_or(0, |stat| stat.sum_exec_runtime) {
        0 => Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second()),
        nanoseconds => Duration::from_nanos(nanoseconds),
    };
    Some(ThreadState { activity, cpu_time })
}
