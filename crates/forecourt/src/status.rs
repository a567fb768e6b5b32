//! `forecourt status`.

use std::cmp::Reverse;
use std::net::SocketAddr;

use forecourt_config::Size;
use forecourt_server::{Report, Requests};

use crate::Failure;
use crate::instance::FileArg;
use crate::output::{self, Format, counted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: FileArg,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let report = args.config.connect(None)?.status()?;
    if args.format.json {
        output::json(&report);
        return Ok(());
    }
    output::line(format_args!(
        "Forecourt {} is running as process {}, for {}.\n",
        report.version,
        report.pid,
        roughly(report.uptime_seconds)
    ));
    rows(&report).into_iter().for_each(|(label, text)| output::line(format_args!("{label:<10} {text}")));
    Ok(())
}

fn rows(report: &Report) -> Vec<(&'static str, String)> {
    let (cache, memory) = (&report.cache, &report.memory);
    let share = |used, limit| format!("{} of {}", Size(used).rounded(), Size(limit).rounded());
    let urls = |scheme, addresses: &[SocketAddr]| {
        addresses.iter().map(|address| format!("{scheme}://{address}")).collect::<Vec<_>>()
    };
    let addresses = [urls("http", &report.listen), urls("https", &report.listen_tls)].concat();
    let mut rows = vec![
        (
            "Listening",
            format!("{}, with {}", addresses.join(" and "), counted(report.connections, "open connection")),
        ),
        ("Requests", requests(&report.requests)),
    ];
    let mut reasons: Vec<_> = report.requests.reasons.iter().collect();
    reasons.sort_by_key(|(_, count)| Reverse(**count));
    if !reasons.is_empty() {
        rows.push((
            "Not hits",
            reasons
                .iter()
                .take(6)
                .map(|(reason, count)| format!("{count} {reason}"))
                .collect::<Vec<_>>()
                .join(", "),
        ));
    }
    rows.extend(memory.resident.map(|resident| ("Memory", share(resident, memory.limit))));
    rows.push((
        "Cache",
        format!("{} in memory, {}", counted(cache.entries, "URL"), share(cache.bytes, cache.max_bytes)),
    ));
    if cache.max_disk_bytes > 0 {
        rows.push((
            "",
            format!(
                "{} on disk, {}",
                counted(cache.disk_entries, "URL"),
                share(cache.disk_bytes, cache.max_disk_bytes)
            ),
        ));
    }
    rows.extend(cache.disk_fault.iter().map(|fault| ("", format!("The disk cannot be written: {fault}"))));
    for (pool, server) in
        report.pools.iter().flat_map(|pool| pool.servers.iter().map(move |server| (pool, server)))
    {
        let state = if server.reachable { "" } else { " (unreachable)" };
        let counts = format!(
            "{} active, {}, {}",
            server.active,
            counted(server.requests, "request"),
            counted(server.failures, "failure")
        );
        rows.push(("Pool", format!("{}: {}{state}, {counts}", pool.name, server.address)));
    }
    for certificate in &report.certificates {
        let expiry = certificate.expires.as_ref().map_or("none yet".into(), |date| format!("until {date}"));
        let error = certificate.error.as_ref().map(|error| format!("; {error}")).unwrap_or_default();
        rows.push((
            "TLS",
            format!("{}: {}, {expiry}{error}", certificate.hosts.join(", "), certificate.source),
        ));
    }
    rows
}

fn requests(requests: &Requests) -> String {
    if requests.total == 0 {
        return "none yet".into();
    }
    let ratio = 100.0 * (requests.hits + requests.stale) as f64 / requests.total as f64;
    let Requests { total, hits, stale, misses, bypassed, local, .. } = requests;
    format!(
        "{total}, {ratio:.1}% from the cache (hits {hits}, stale {stale}, misses {misses}, bypassed {bypassed}, other {local})"
    )
}

fn roughly(seconds: u64) -> String {
    let (length, unit) = [(86_400, "day"), (3600, "hour"), (60, "minute")]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, "second"));
    counted(seconds / length, unit)
}
