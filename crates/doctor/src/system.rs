//! What the kernel tells of open files and of swap.

use std::fs;
use std::time::{Duration, Instant};

use forecourt_config::Size;
use rustix::process::{Resource, getrlimit};

use super::Subject;
use super::verdict::{self, Verdict};

/// A full queue alone is a thousand connections, and each visitor's browser keeps one open.
const FEW_FILES: u64 = 4096;
const SWAP_WATCHED_FOR: Duration = Duration::from_secs(1);
const SMALLEST_PAGE: u64 = 4096;
const BUSY_SWAP_BYTES_PER_SECOND: u64 = 1 << 20;
/// Less is what a process used only while it started.
const MUCH_SWAPPED: u64 = 64 << 20;

/// In bytes.
#[derive(Default)]
struct Swap {
    total: u64,
    used: u64,
    read_per_second: u64,
    /// Of the server and the workers.
    ours_swapped: u64,
    ours_resident: u64,
}

pub fn check_files(subject: &Subject) -> Verdict {
    let Some(server) = &subject.server else {
        // A server raises its limit as far as it may.
        return judge_files(getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX), None);
    };
    let Some(limit) = number(&read(&format!("/proc/{}/limits", server.pid)), "Max open files") else {
        return Verdict::reading("not checked: the server's process cannot be seen from here");
    };
    // Only its own user and root may list them.
    let open = fs::read_dir(format!("/proc/{}/fd", server.pid)).map(|files| files.count() as u64);
    judge_files(limit, Some(open.unwrap_or(server.connections)))
}

fn judge_files(limit: u64, open: Option<u64>) -> Verdict {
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
        verdict::finding("file-limit", "The limit on open files is too low", &figures, advice)
    });
    Verdict::reading(figures).with(finding)
}

pub fn check_swap(subject: &Subject) -> Verdict {
    let memory = read("/proc/meminfo");
    let total = bytes(&memory, "SwapTotal:");
    if total == 0 {
        return Verdict::reading("there is none");
    }
    let pages_read = || number(&read("/proc/vmstat"), "pswpin ").unwrap_or(0);
    let (before, start) = (pages_read(), Instant::now());
    std::thread::sleep(SWAP_WATCHED_FOR);
    let pages = pages_read().saturating_sub(before) as f64 / start.elapsed().as_secs_f64();
    let workers = subject.keeper.iter().flat_map(|keeper| &keeper.groups).flat_map(|crew| &crew.workers);
    let pids = workers.map(|worker| worker.pid).chain(subject.server.iter().map(|server| server.pid));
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

fn judge_swap(swap: &Swap) -> Verdict {
    let [total, used, rate, ours] =
        [swap.total, swap.used, swap.read_per_second, swap.ours_swapped].map(|bytes| Size(bytes).rounded());
    let figures =
        format!("{used} of {total} used, {ours} of it by the server and its workers; {rate}/s read back");
    let is_swapping = swap.read_per_second >= BUSY_SWAP_BYTES_PER_SECOND
        || swap.ours_swapped >= MUCH_SWAPPED.max(swap.ours_resident / 2);
    let advice = "A request that needs swapped memory waits for the disk. \
                  Run fewer workers, lower `memory` or the database's buffers, or add memory.";
    Verdict::reading(&figures)
        .with(is_swapping.then(|| verdict::finding("swapping", "The machine is swapping", figures, advice)))
}

pub fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The first on the line that starts with `label`.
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
            judge_swap(&Swap {
                total: 2 << 30,
                used: 2 << 30,
                ours_swapped,
                ours_resident: 600 << 20,
                ..Swap::default()
            })
            .kinds()
        };
        assert_eq!([0, 100, 400].map(kinds), ["", "", "swapping"]);
    }
}
