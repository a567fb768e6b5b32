//! The rows of `forecourt status` about Valkey and the other fronts.

use forecourt_command::output::{counted, roughly};
use forecourt_server::cluster::{ClusterState, ClusterStatus, FrontState, FrontStatus};

use super::StatusRow;

/// The state of this front's connection, any warnings, and a row for each other front.
pub fn rows(cluster: &ClusterStatus) -> Vec<StatusRow> {
    let ClusterStatus { name, url, lease_seconds, .. } = cluster;
    let state = match cluster.state {
        ClusterState::InStep => format!("in step through {url}"),
        ClusterState::CatchingUp => format!("catching up through {url}"),
        ClusterState::CutOff => {
            format!("cut off from {url}: {}", cluster.error.as_deref().unwrap_or_default())
        }
    };
    let mut notes = Vec::new();
    if cluster.state == ClusterState::CutOff {
        let waiting = match cluster.outbox_overflowed {
            true => "so many wait that they have become a purge of everything".into(),
            false => format!("{} waiting", cluster.outbox),
        };
        notes.push(format!("Purges apply here, and are sent when it is back: {waiting}"));
    }
    if !cluster.uses_cache {
        notes.push(format!(
            "Other fronts' purges may be missing, so a copy is used for {lease_seconds} s only"
        ));
    }
    if cluster.distrusted > 0 {
        let times = counted(cluster.distrusted, "time");
        notes
            .push(format!("The cache was dropped {times}, because purges may have been missed: see the log"));
    }
    notes.extend(cluster.views_error.iter().map(|error| format!("View counts are not exchanged: {error}")));
    let is_known = cluster.state != ClusterState::CutOff;
    let others =
        cluster.fronts.iter().filter(|front| !front.is_self).map(|it| ("Front", front(it, is_known)));
    let notes = notes.into_iter().map(|note| ("", note));
    [("Cluster", format!("{name}, {state}"))].into_iter().chain(notes).chain(others).collect()
}

fn front(front: &FrontStatus, is_known: bool) -> String {
    let silence = roughly(front.seen_seconds as u64);
    let state = match front.state {
        _ if !is_known => return format!("{}: not known from here", front.name),
        FrontState::Live => format!("live, version {}", front.version),
        FrontState::Away => format!("away, last heard from {silence} ago"),
        FrontState::Stopped => format!("stopped {silence} ago"),
    };
    let behind = match front.behind {
        0 => String::new(),
        count => format!("; {} behind", counted(count, "purge")),
    };
    let secret = if front.has_same_secret { "" } else { "; its `secret_file` differs" };
    format!("{}: {state}{behind}{secret}", front.name)
}
