//! Divides the `memory` setting into shares, and keeps the allocator from holding more than it needs. The
//! shares are fixed, so that no kind of load can starve another.

use forecourt_cache::Limits;
use forecourt_config::Plan;
use forecourt_runtime::{Budget, event_loop};

/// The program's code and data, SQLite's page caches, and the threads that are not event loops. An idle server is
/// measured at 17 to 19 MB.
const BASE: u64 = 20 << 20;
/// The code of TLS, HTTP/2 and HTTP/3, which is loaded only when it runs, and the cache of TLS sessions.
const TLS: u64 = 4 << 20;
/// A loop's stack, its buffers, and its helper threads.
const PER_THREAD: u64 = 512 << 10;
/// The outbox, messages and view counts on their way, and two threads.
const CLUSTER: u64 = 4 << 20;

/// How many bytes each part of the server may use.
pub struct MemoryShares {
    /// Connections, requests in progress, buffers and compressors.
    pub work: usize,
    /// The most that WebSockets and event streams may borrow from the stored responses.
    pub streams: usize,
    /// Compressed copies of files.
    pub file_copies: u64,
    /// The live log, and the doctor's sample of the requests that reached an origin.
    pub live_log: usize,
    pub sample: usize,
    pub cache: Limits,
}

impl MemoryShares {
    /// Divides the plan's `memory`.
    pub fn of(plan: &Plan) -> Self {
        let rest = divided(plan);
        let percent = |share: u64| rest / 100 * share;
        // The last 5% is for what the allocator loses between blocks.
        let cache = Limits {
            entries: percent(55),
            // The entries lend what sessions really take, so a site without them loses nothing.
            sessions: percent(4),
            ledger: percent(4).min(64 << 20) as usize,
            write_queue: percent(6).min(64 << 20) as usize,
            disk: plan.disk,
        };
        let records = percent(1).min(4 << 20) as usize;
        let (live_log, sample) = (records / 4, records / 4 * 3);
        let quarter = percent(25) as usize;
        Self { work: quarter, streams: quarter, file_copies: percent(4), live_log, sample, cache }
    }
}

/// What the server needs before it stores or serves anything.
fn fixed(plan: &Plan) -> u64 {
    let cluster = if plan.cluster.is_some() { CLUSTER } else { 0 };
    let tls = if plan.listen_tls.is_empty() { 0 } else { TLS };
    BASE + tls + cluster + plan.sites.footprint() as u64 + PER_THREAD * plan.threads as u64
}

/// What is divided into shares. It is never less than a quarter of `memory`, so that the server works at any setting.
fn divided(plan: &Plan) -> u64 {
    plan.memory.saturating_sub(fixed(plan)).max(plan.memory / 4)
}

/// The smallest `memory` that the server can keep to with this plan's threads and sites. At that setting, a
/// quarter is left to divide.
pub fn floor(plan: &Plan) -> u64 {
    (fixed(plan) * 4 / 3).next_multiple_of(1 << 20)
}

/// The process's resident memory in bytes, if `/proc` is available.
pub fn resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?;
    Some(kilobytes.parse::<u64>().ok()? << 10)
}

/// Returns freed memory to the system after each burst of load. Large blocks do not fit the holes that a
/// burst leaves, and would add to the total.
pub async fn keep_tidy(budget: Budget) {
    let mut highest = 0;
    loop {
        tokio::time::sleep(event_loop::TICK).await;
        let used = budget.used();
        highest = used.max(highest);
        if highest - used > budget.limit() / 3 {
            highest = used;
            let _ = tokio::task::spawn_blocking(give_back).await;
        }
    }
}

/// Limits glibc's allocator. By default it gives every helper thread a heap of its own, and lets each keep
/// twice the largest block that was ever freed.
#[allow(unsafe_code)]
pub fn restrain_allocator(plan: &Plan) {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, plan.threads as i32 + 1),
        // The compressors of passing bodies stay below this, so they are not mapped anew each time.
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 1 << 20),
    ] {
        // SAFETY: it takes no pointer, and locks what it changes.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Returns freed memory to the system, which the allocator would otherwise keep.
#[allow(unsafe_code)]
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
