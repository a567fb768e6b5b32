//! Checks the limit on open files and the use of swap, by reading `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use forecourt_config::Size;
use rustix::process::{Resource, getrlimit};

use super::Installation;
use super::result::{self, CheckResult};

/// A lower limit is too low: a full queue alone is a thousand connections, and each browser keeps one open.
const FEW_FILES: u64 = 4096;
const SWAP_WATCHED_FOR: Duration = Duration::from_secs(1);
const SMALLEST_PAGE: u64 = 4096;
const BUSY_SWAP_BYTES_PER_SECOND: u64 = 1 << 20;
/// Less swapped memory than this is probably what the processes used only while they started.
const MUCH_SWAPPED: u64 = 64 << 20;

/// The use of swap, in bytes.
#[derive(Default)]
struct Swap {
    total: u64,
    used: u64,
    read_per_second: u64,
    /// The swapped and the resident memory of the server and the workers together.
    ours_swapped: u64,
    ours_resident: u64,
}

/// Compares the server's limit on open files with the number that it has open.
pub fn check_files(install: &Installation) -> CheckResult {
    let Some(server) = &install.server else {
        // A server raises its soft limit to the hard limit when it starts.
        return judge_files(getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX), None);
    };
    let Some(limit) = number(&read(&format!("/proc/{}/limits", server.pid)), "Max open files") else {
        return CheckResult::reading("not checked: the server's process cannot be seen from here");
    };
    // Only the server's user and root may list its files. Other users count its connections instead.
    let open = fs::read_dir(format!("/proc/{}/fd", server.pid)).map(|files| files.count() as u64);
    judge_files(limit, Some(open.unwrap_or(server.connections)))
}

fn judge_files(limit: u64, open: Option<u64>) -> CheckResult {
    let figures = match open {
        Some(open) => format!("the server has {open} open, and may have {limit}"),
        None => format!("a server started from here may have {limit} open"),
    };
    let finding = (limit < FEW_FILES || open.is_some_and(|open| open > limit / 5 * 4)).then(|| {
        let wanted = limit.saturating_mul(4).max(65_536);
        let advice = format!(
            "Each connection is an open file, and at the limit visitors are kept waiting. Write `LimitNOFILE={wanted}` \
             in the systemd unit, or raise `nofile` in /etc/security/limits.conf. Then stop Forecourt and start it again."
        );
        result::finding("file-limit", "The limit on open files is too low", &figures, advice)
    });
    CheckResult::reading(figures).with(finding)
}

/// Watches for a second whether the machine reads memory back from swap.
pub fn check_swap(install: &Installation) -> CheckResult {
    let memory = read("/proc/meminfo");
    let total = bytes(&memory, "SwapTotal:");
    if total == 0 {
        return CheckResult::reading("there is none");
    }
    let pages_read = || number(&read("/proc/vmstat"), "pswpin ").unwrap_or(0);
    let (before, start) = (pages_read(), Instant::now());
    std::thread::sleep(SWAP_WATCHED_FOR);
    let pages = pages_read().saturating_sub(before) as f64 / start.elapsed().as_secs_f64();
    let workers = install.keeper.iter().flat_map(|keeper| &keeper.groups).flat_map(|group| &group.workers);
    let pids = workers.map(|worker| worker.pid).chain(install.server.iter().map(|server| server.pid));
    let processes: Vec<_> = pids.map(|pid| read(&format!("/proc/{pid}/status"))).collect();
    let ours = |label| processes.iter().map(|status| bytes(status, label)).sum();
    judge_swap(&Swap {
        total,
        used: total.saturating_sub(bytes(&memory, "SwapFree:")),
        read_per_second: pages as u64 * SMALLEST_PAGE,
        ours_swapped: ours("VmSwap:"),
        ours_resident: ours("VmRSS:"),
    })
}

fn judge_swap(swap: &Swap) -> CheckResult {
    let [total, used, rate, ours] =
        [swap.total, swap.used, swap.read_per_second, swap.ours_swapped].map(|bytes| Size(bytes).rounded());
    let figures =
        format!("{used} of {total} used, {ours} of it by the server and its workers; {rate}/s read back");
    let is_swapping = swap.read_per_second >= BUSY_SWAP_BYTES_PER_SECOND
        || swap.ours_swapped >= MUCH_SWAPPED.max(swap.ours_resident / 2);
    let advice = "A request that needs swapped memory waits for the disk. \
                  Run fewer workers, lower `memory` or the database's buffers, or add memory.";
    CheckResult::reading(&figures)
        .with(is_swapping.then(|| result::finding("swapping", "The machine is swapping", figures, advice)))
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The first number on the line that starts with `label`.
fn number(table: &str, label: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

fn bytes(table: &str, label: &str) -> u64 {
    number(table, label).unwrap_or(0) << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_high_limit_is_too_low_when_it_is_nearly_reached() {
        assert_eq!(
            [None, Some(30_000), Some(60_000)].map(|open| judge_files(65_536, open).kinds()),
            ["", "", "file-limit"]
        );
    }

    #[test]
    fn swap_that_holds_only_what_nobody_needs_is_no_finding() {
        let kinds = |megabytes: u64| {
            let ours_swapped = megabytes << 20;
            let full = Swap { total: 2 << 30, used: 2 << 30, ..Swap::default() };
            judge_swap(&Swap { ours_swapped, ours_resident: 600 << 20, ..full }).kinds()
        };
        assert_eq!([0, 100, 400].map(kinds), ["", "", "swapping"]);
    }
}
