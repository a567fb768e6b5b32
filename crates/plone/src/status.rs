//! The lines of `forecourt status` that come from a Plone worker's own report: its threads, and its write conflicts.

use std::collections::BTreeMap;

use forecourt_command::output::counted;
use forecourt_keeper::WorkerReport;
use forecourt_wire::syntax::printable;
use serde::Deserialize;

const MAX_CONFLICTS: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    state: String,
    outages: Vec<String>,
    threads: Vec<Thread>,
    /// The write conflicts at each path.
    conflicts: BTreeMap<String, Conflicts>,
}

#[derive(Deserialize)]
struct Thread {
    request: Option<String>,
    seconds: Option<f64>,
    /// The stack, which is reported only for a thread that is stuck.
    stack: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conflicts {
    conflicts: u64,
    retries: u64,
    failed: u64,
}

fn details_of(worker: &WorkerReport) -> Details {
    worker.details.clone().and_then(|details| serde_json::from_value(details).ok()).unwrap_or_default()
}

/// Describes a worker's database outages, and what each of its threads is doing.
pub fn lines(worker: &WorkerReport) -> Vec<String> {
    let details = details_of(worker);
    let mut lines = Vec::from_iter((details.state == "database-down").then(|| "its database is down".into()));
    lines.extend(details.outages.iter().map(|cause| format!("  {cause}")));
    for (number, thread) in (1..).zip(details.threads) {
        let (seconds, stuck) =
            (thread.seconds.unwrap_or(0.0), if thread.stack.is_some() { ", stuck in:" } else { "" });
        let doing =
            thread.request.map_or("idle".into(), |request| format!("{request} for {seconds:.1} s{stuck}"));
        lines.push(format!("thread {number}: {doing}"));
        lines.extend(
            thread.stack.iter().flatten().flat_map(|frame| frame.lines()).map(|line| format!("  {line}")),
        );
    }
    // These lines hold paths that visitors chose, so control characters must not reach the terminal.
    lines.iter().map(|line| printable(line.as_bytes()).into_owned()).collect()
}

/// Describes the paths with the most write conflicts, summed over all workers.
pub fn conflicts(workers: &[WorkerReport]) -> Vec<String> {
    let mut sums = BTreeMap::<String, Conflicts>::new();
    for (path, own) in workers.iter().flat_map(|worker| details_of(worker).conflicts) {
        let sum = sums.entry(path).or_default();
        sum.conflicts += own.conflicts;
        sum.retries += own.retries;
        sum.failed += own.failed;
    }
    let mut worst: Vec<_> = sums.into_iter().collect();
    worst.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.conflicts));
    let line = |(path, sum): &(String, Conflicts)| {
        let count = counted(sum.conflicts, "conflict");
        format!("{count} at {}: {} retried, {} failed", printable(path.as_bytes()), sum.retries, sum.failed)
    };
    worst.iter().take(MAX_CONFLICTS).map(line).collect()
}
