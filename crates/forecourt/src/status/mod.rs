//! `forecourt status`, which prints the keeper's report and the server's as one table, or as one JSON object.

mod cluster;
mod nodes;
mod pools;

use std::cmp::Reverse;

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::{self, counted, roughly};
use forecourt_config::Size;
use forecourt_keeper::ClientError;
use forecourt_server::{QueueStatus, RequestCounts, StatusReport};
use serde_json::json;

/// One row of the table: a label, which may be empty, and its text.
type StatusRow = (&'static str, String);

pub fn run(args: &CommonArgs) -> Result<(), Failure> {
    let keeper = args.config.keeper()?.status()?;
    let is_worker_node = keeper.nodes.as_ref().is_some_and(|nodes| nodes["own"]["role"] == "worker");
    let has_server = keeper.server_pid.is_some() && !is_worker_node;
    let client = args.config.connect(None)?;
    // What the keeper knows is worth showing even if the server hangs.
    let (report, trouble) = match has_server.then(|| client.status()).transpose() {
        Err(ClientError::NoAnswer(trouble)) => (None, Some(trouble)),
        report => (report?, None),
    };
    // A server of an earlier release does not have this call.
    let troubles = report.as_ref().and_then(|_| client.troubles().ok()).unwrap_or_default();
    if args.format.json {
        let mut all = report.as_ref().map_or(json!({}), |report| json!(report));
        json!(keeper).as_object().into_iter().flatten().for_each(|(key, value)| all[key] = value.clone());
        if let Some(trouble) = &trouble {
            all["server_error"] = json!(trouble);
        }
        all["troubles"] = json!(troubles);
        output::json(&all);
    } else {
        let version = report.as_ref().map_or(env!("CARGO_PKG_VERSION"), |report| &report.version);
        let (pid, uptime) = (keeper.pid, roughly(keeper.uptime_seconds));
        output::line(format_args!("Forecourt {version} is running as process {pid}, for {uptime}.\n"));
        let pools = pools::rows(report.as_ref().map_or(&[], |report| &report.pools), &keeper.groups);
        let dashboard =
            keeper.admin.map(|address| ("Dashboard", format!("on {address}: see `forecourt dashboard`")));
        let rows = [
            Vec::from_iter((!is_worker_node).then(|| server(&keeper, report.as_ref()))),
            troubles.iter().map(|it| ("Trouble", format!("{}: see `forecourt alerts`", it.title))).collect(),
            Vec::from_iter(dashboard),
            report.as_ref().map(rows).unwrap_or_default(),
            nodes::rows(&keeper),
            pools,
        ];
        rows.concat().into_iter().for_each(|(label, text)| output::line(format_args!("{label:<10} {text}")));
    }
    if let Some(trouble) = trouble {
        output::note(format_args!("error: {trouble}"));
        return Err(Failure::Reported);
    }
    keeper.server_pid.map(drop).ok_or(Failure::Reported)
}

/// The listeners as URLs, as in `http://[::]:80 and https://[::]:443`.
pub fn urls(report: &StatusReport) -> String {
    let schemes = [("http", &report.listen), ("https", &report.listen_tls)].into_iter();
    let urls = schemes
        .flat_map(|(scheme, addresses)| addresses.iter().map(move |address| format!("{scheme}://{address}")));
    urls.collect::<Vec<_>>().join(" and ")
}

fn server(keeper: &forecourt_keeper::KeeperReport, report: Option<&StatusReport>) -> StatusRow {
    let mut text = match (report, keeper.server_pid) {
        (Some(report), _) => format!("process {}, for {}", report.pid, roughly(report.uptime_seconds)),
        (None, Some(pid)) => format!("process {pid}, which does not answer"),
        (None, None) => "not running, and being started again: see the log".into(),
    };
    if keeper.server_crashes > 0 {
        text += &format!("; it has been started again {}", counted(keeper.server_crashes, "time"));
    }
    if !keeper.retiring_pids.is_empty() {
        text += &format!("; {} still finishing", counted(keeper.retiring_pids.len(), "earlier one"));
    }
    ("Server", text)
}

fn rows(report: &StatusReport) -> Vec<StatusRow> {
    let (cache, memory) = (&report.cache, &report.memory);
    let share = |used, limit| format!("{} of {}", Size(used).rounded(), Size(limit).rounded());
    let mut rows = vec![
        ("Listening", format!("{}, with {}", urls(report), counted(report.connections, "open connection"))),
        ("Requests", requests(&report.requests)),
    ];
    let mut reasons: Vec<_> =
        report.requests.reasons.iter().filter(|(reason, _)| **reason != "new-session").collect();
    reasons.sort_by_key(|(_, count)| Reverse(**count));
    if !reasons.is_empty() {
        let top: Vec<_> = reasons.iter().take(6).map(|(reason, count)| format!("{count} {reason}")).collect();
        rows.push(("Not hits", top.join(", ")));
    }
    rows.extend(memory.resident.map(|resident| ("Memory", share(resident, memory.limit))));
    if memory.floor > memory.limit {
        let floor = Size(memory.floor);
        let text =
            format!("`memory` is too small: with these threads and sites the server may use up to {floor}");
        rows.push(("", text));
    }
    if memory.streams > 0 {
        let used = share(memory.streams, memory.max_streams);
        rows.push(("", format!("{used} for WebSockets and event streams")));
    }
    let used = share(cache.bytes, cache.max_bytes);
    rows.push(("Cache", format!("{} in memory, {used}", counted(cache.entries, "URL"))));
    if cache.max_disk_bytes > 0 {
        let used = share(cache.disk_bytes, cache.max_disk_bytes);
        rows.push(("", format!("{} on disk, {used}", counted(cache.disk_entries, "URL"))));
    }
    rows.extend(cache.disk_fault.iter().map(|fault| ("", format!("The disk cannot be written: {fault}"))));
    rows.extend(report.cluster.iter().flat_map(cluster::rows));
    rows.extend(report.queues.iter().map(queue));
    for certificate in &report.certificates {
        let expiry = certificate.expires.as_ref().map_or("none yet".into(), |date| format!("until {date}"));
        let error = certificate.error.as_ref().map(|error| format!("; {error}")).unwrap_or_default();
        let hosts = certificate.hosts.join(", ");
        rows.push(("TLS", format!("{hosts}: {}, {expiry}{error}", certificate.source)));
    }
    rows
}

fn queue(queue: &QueueStatus) -> StatusRow {
    let QueueStatus { name, queued, running, done, failed, paused_seconds } = queue;
    let pause = match paused_seconds {
        0 => String::new(),
        seconds => format!("; paused by the origin for another {}", roughly(*seconds)),
    };
    ("Jobs", format!("{name}: {running} running, {queued} queued, {done} done, {failed} failed{pause}"))
}

fn requests(requests: &RequestCounts) -> String {
    if requests.total == 0 {
        return "none yet".into();
    }
    let ratio = 100.0 * (requests.hits + requests.stale) as f64 / requests.total as f64;
    let RequestCounts { total, hits, stale, misses, bypassed, local, .. } = requests;
    format!(
        "{total}, {ratio:.1}% from the cache (hits {hits}, stale {stale}, misses {misses}, bypassed {bypassed}, other {local})"
    )
}
