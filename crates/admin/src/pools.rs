//! The API calls that drain, weight and restart the servers of a pool. The server passes them on to the keeper, which
//! remembers their effect across crashes and upgrades.

use std::collections::BTreeSet;

use forecourt_config::{MAX_WEIGHT, ServerAddress};
use forecourt_keeper::{ClientError, ControlError, KeeperClient, KeeperCommand};
use forecourt_server::{ServerStatus, Shared, StatusReport};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{ApiResult, json, parse};

/// An operator's selection among the servers of the pools.
#[derive(Clone)]
pub struct ServerSelector {
    /// A server's address, or the name of a worker or a node.
    pub server: String,
    /// The pool to look in. `None` selects the server in every pool that has it.
    pub pool: Option<String>,
}

/// The response to `/drain` and `/weight`: the server that was changed, and the pools in which it was.
#[derive(Serialize, Deserialize)]
pub struct ChangedServer {
    pub server: String,
    pub pools: Vec<String>,
}

/// The request body of `/drain`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DrainBody {
    pub server: String,
    pub pool: Option<String>,
    pub drained: bool,
}

/// The request body of `/weight`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WeightBody {
    pub server: String,
    pub pool: Option<String>,
    /// The field is required. `null` restores the configured weight.
    #[serde(deserialize_with = "Option::deserialize")]
    pub weight: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RestartBody {
    pool: Option<String>,
    worker: Option<String>,
}

/// `GET /keeper`: the keeper's status report.
pub(crate) async fn report(shared: &Shared) -> ApiResult {
    Ok(json(&ask(shared, KeeperCommand::Status).await?.0))
}

/// `POST /drain`.
pub(crate) async fn drain(shared: &Shared, body: &[u8]) -> ApiResult {
    let DrainBody { server, pool, drained } = parse(body)?;
    let command = |pool, server, is_drained| KeeperCommand::Drain { pool, server, is_drained };
    mark(shared, ServerSelector { server, pool }, drained, command).await
}

/// `POST /weight`.
pub(crate) async fn set_weight(shared: &Shared, body: &[u8]) -> ApiResult {
    let WeightBody { server, pool, weight } = parse(body)?;
    if weight.is_some_and(|weight| !(1..=MAX_WEIGHT).contains(&weight)) {
        let why = format!("a weight is from 1 to {MAX_WEIGHT}\nto give a server no requests, drain it");
        return Err((400, why));
    }
    let command = |pool, server, is_set| KeeperCommand::Weigh {
        pool,
        server,
        weight: if is_set { weight } else { None },
    };
    mark(shared, ServerSelector { server, pool }, weight.is_some(), command).await
}

/// `POST /restart`. The response comes when the workers have been replaced.
pub(crate) async fn restart(shared: &Shared, body: &[u8]) -> ApiResult {
    let command = match parse(body)? {
        RestartBody { pool, worker: None } => KeeperCommand::Restart { pool },
        RestartBody { pool: Some(pool), worker: Some(worker) } => KeeperCommand::Replace { pool, worker },
        RestartBody { pool: None, .. } => return Err((400, "a `worker` needs its `pool`".into())),
    };
    Ok(json(&json!({ "steps": ask(shared, command).await?.1 })))
}

/// Sets a drain or a weight on the selected servers, or clears it under both their name and their address.
async fn mark(
    shared: &Shared,
    selector: ServerSelector,
    is_set: bool,
    command: impl Fn(String, String, bool) -> KeeperCommand,
) -> ApiResult {
    let report = shared.report();
    let selected: Vec<_> = selector.among(&report).collect();
    let (_, first) = selected.first().ok_or_else(|| (400, selector.unknown(&report)))?;
    for (pool, server) in &selected {
        let label = if is_set { selector.label(server) } else { &server.name };
        ask(shared, command((*pool).into(), label.clone(), is_set)).await?;
        // A setting under the address would override the one under the name, so it is cleared.
        if *label != server.address {
            ask(shared, command((*pool).into(), server.address.clone(), false)).await?;
        }
    }
    let pools = BTreeSet::from_iter(selected.iter().map(|(pool, _)| (*pool).to_owned()));
    let server = if selector.is_node_of(first) { &selector.server } else { selector.label(first) };
    Ok(json(&ChangedServer { server: server.clone(), pools: pools.into_iter().collect() }))
}

async fn ask(shared: &Shared, command: KeeperCommand) -> Result<(Value, Vec<String>), (u16, String)> {
    KeeperClient::new(&shared.plan.state_dir).ask(&command).await.map_err(|error| match error {
        ClientError::Refused(ControlError { message, is_usage: true }) => (400, message),
        error => (503, error.to_string()),
    })
}

impl ServerSelector {
    /// The selected servers in a status report, each with the name of its pool.
    pub fn among<'a>(&self, report: &'a StatusReport) -> impl Iterator<Item = (&'a str, &'a ServerStatus)> {
        let address = self.address();
        members(report).filter(move |(pool, server)| {
            let is_named = server.name == self.server || server.name == address || server.address == address;
            self.pool.as_ref().is_none_or(|wanted| wanted == pool) && (is_named || self.is_node_of(server))
        })
    }

    fn is_node_of(&self, server: &ServerStatus) -> bool {
        !self.server.contains(':') && server.name.split_once('/').is_some_and(|(node, _)| node == self.server)
    }

    fn address(&self) -> String {
        self.server.parse::<ServerAddress>().map_or(self.server.clone(), |address| address.to_string())
    }

    /// The name or the address under which the keeper stores a setting. A worker goes by its name, because its address
    /// changes. A host name stands for all its addresses, so the address is used if the operator has named just that.
    fn label<'a>(&self, server: &'a ServerStatus) -> &'a String {
        let is_outside = server.name.contains(':');
        if is_outside && server.address == self.address() { &server.address } else { &server.name }
    }

    fn unknown(&self, report: &StatusReport) -> String {
        let known: Vec<_> =
            members(report).map(|(pool, server)| format!("{} (in {pool})", server.name)).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        let place =
            self.pool.as_ref().map_or("no pool has the".into(), |pool| format!("the pool `{pool}` has no"));
        format!("{place} server `{}`\nthe servers are: {known}", self.server)
    }
}

fn members(report: &StatusReport) -> impl Iterator<Item = (&str, &ServerStatus)> {
    report.pools.iter().flat_map(|pool| pool.servers.iter().map(|server| (pool.name.as_str(), server)))
}
