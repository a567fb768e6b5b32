//! The rows of `forecourt status` about the pools. They combine the server's view of each origin server with the
//! keeper's view of each worker.

use forecourt_command::output::{counted, roughly};
use forecourt_config::Size;
use forecourt_keeper::{GroupReport, WorkerReport, WorkerState};
use forecourt_server::{PoolStatus, ServerStatus};

use super::StatusRow;

/// A heading for each pool, followed by its workers and its other servers.
pub fn rows(pools: &[PoolStatus], groups: &[GroupReport]) -> Vec<StatusRow> {
    let mut names: Vec<_> = pools.iter().map(|pool| &pool.name).collect();
    names.extend(
        groups.iter().map(|group| &group.pool).filter(|name| pools.iter().all(|pool| pool.name != **name)),
    );
    let one = |name: &String| {
        let (pool, group) =
            (pools.iter().find(|pool| pool.name == *name), groups.iter().find(|group| group.pool == *name));
        let members =
            members(pool.map_or(&[], |pool| &pool.servers), group.map_or(&[], |group| &group.workers));
        let failure = group.and_then(|group| group.failure.as_deref()).unwrap_or_default();
        let failure = failure.lines().map(str::to_owned);
        let conflicts = group.iter().flat_map(|group| forecourt_plone::status::conflicts(&group.workers));
        let lines = members.into_iter().chain(conflicts).chain(failure).map(|line| ("", format!("  {line}")));
        [("Pool", heading(name, pool, group))].into_iter().chain(lines).collect::<Vec<_>>()
    };
    names.into_iter().flat_map(one).collect()
}

fn heading(name: &str, pool: Option<&PoolStatus>, group: Option<&GroupReport>) -> String {
    let mut parts = Vec::new();
    if let Some(group) = group {
        let ready = group.workers.iter().filter(|worker| worker.state == WorkerState::Ready).count();
        parts.push(format!("{ready} of {} ready", counted(group.wanted, "worker")));
        parts.extend((group.crashes > 0).then(|| format!("{} crashed", group.crashes)));
    }
    if let Some(pool) = pool {
        parts.extend(group.is_none().then(|| counted(pool.servers.len(), "server")));
        parts.extend(pool.demand.overloaded.then(|| "overloaded".into()));
        parts.extend((pool.queued > 0).then(|| format!("{} waiting", pool.queued)));
        parts.extend((pool.refusals.total() > 0).then(|| format!("{} refused", pool.refusals.total())));
    }
    parts.extend(group.map(|group| format!("output in {}", group.log.display())));
    format!("{name}: {}", parts.join(", "))
}

fn members(servers: &[ServerStatus], workers: &[WorkerReport]) -> Vec<String> {
    let is_at =
        |worker: &WorkerReport, server: &ServerStatus| worker.address.as_ref() == Some(&server.address);
    let own = workers.iter().flat_map(|worker| {
        let server = servers.iter().find(|server| is_at(worker, server));
        let state = match server {
            Some(server) if worker.state == WorkerState::Ready => state(server),
            _ => worker.state.to_string(),
        };
        let memory = worker.memory.map(|bytes| format!(", {}", Size(bytes).rounded())).unwrap_or_default();
        let counts =
            server.map(|server| format!(", {}", counts(server, worker.requests))).unwrap_or_default();
        let uptime = roughly(worker.uptime_seconds);
        let line = format!("{}: {state}, process {} for {uptime}{memory}{counts}", worker.name, worker.pid);
        let details = forecourt_plone::status::lines(worker).into_iter().map(|line| format!("  {line}"));
        [line].into_iter().chain(details)
    });
    let outside = servers.iter().filter(|server| !workers.iter().any(|worker| is_at(worker, server)));
    let outside = outside
        .map(|server| format!("{}: {}, {}", server.name, state(server), counts(server, server.requests)));
    own.chain(outside).collect()
}

fn state(server: &ServerStatus) -> String {
    server.error.as_ref().map_or(server.state.clone(), |error| format!("{} ({error})", server.state))
}

fn counts(server: &ServerStatus, requests: u64) -> String {
    let weight = (server.weight != server.usual_weight)
        .then(|| format!(", weight {} in the place of {}", server.weight, server.usual_weight));
    let failures = counted(server.failures, "failure");
    format!(
        "{} active, {}, {failures}{}",
        server.active,
        counted(requests, "request"),
        weight.unwrap_or_default()
    )
}
