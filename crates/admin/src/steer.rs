//! The calls that the server passes on to the keeper, which remembers them through crashes and upgrades.

use std::collections::BTreeSet;

use forecourt_config::{MAX_WEIGHT, ServerAddress};
use forecourt_keeper::{ClientError, ControlError, KeeperClient, KeeperCommand};
use forecourt_server::{Report, ServerStatus, Shared};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Outcome, json, parse};

/// The members of pools that an operator means.
#[derive(Clone)]
pub struct Choice {
    /// A server's address, or the name of a worker or a node.
    pub server: String,
    /// `None` is every pool that has it.
    pub pool: Option<String>,
}

/// Whom a call has changed.
#[derive(Serialize, Deserialize)]
pub struct Steered {
    pub server: String,
    pub pools: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Drain {
    pub server: String,
    pub pool: Option<String>,
    pub drained: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Weight {
    pub server: String,
    pub pool: Option<String>,
    /// It must be there, even as `null`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub weight: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Restart {
    pool: Option<String>,
    worker: Option<String>,
}

pub(crate) async fn report(shared: &Shared) -> Outcome {
    Ok(json(&ask(shared, KeeperCommand::Status).await?.0))
}

pub(crate) async fn drain(shared: &Shared, body: &[u8]) -> Outcome {
    let Drain { server, pool, drained } = parse(body)?;
    let command = |pool, server, is_drained| KeeperCommand::Drain { pool, server, is_drained };
    mark(shared, Choice { server, pool }, drained, command).await
}

pub(crate) async fn weigh(shared: &Shared, body: &[u8]) -> Outcome {
    let Weight { server, pool, weight } = parse(body)?;
    if weight.is_some_and(|weight| !(1..=MAX_WEIGHT).contains(&weight)) {
        return Err((
            400,
            format!("a weight is from 1 to {MAX_WEIGHT}\nto give a server no requests, drain it"),
        ));
    }
    let command =
        |pool, server, is_set| KeeperCommand::Weigh { pool, server, weight: weight.filter(|_| is_set) };
    mark(shared, Choice { server, pool }, weight.is_some(), command).await
}

pub(crate) async fn restart(shared: &Shared, body: &[u8]) -> Outcome {
    let command = match parse(body)? {
        Restart { pool, worker: None } => KeeperCommand::Restart { pool },
        Restart { pool: Some(pool), worker: Some(worker) } => KeeperCommand::Replace { pool, worker },
        Restart { pool: None, .. } => return Err((400, "a `worker` needs its `pool`".into())),
    };
    Ok(json(&json!({ "steps": ask(shared, command).await?.1 })))
}

/// Sets a mark on the chosen members, or takes it away under both of their labels.
async fn mark(
    shared: &Shared,
    choice: Choice,
    is_set: bool,
    command: impl Fn(String, String, bool) -> KeeperCommand,
) -> Outcome {
    let report = shared.report();
    let meant: Vec<_> = choice.among(&report).collect();
    let (_, first) = meant.first().ok_or_else(|| (400, choice.unknown(&report)))?;
    for (pool, server) in &meant {
        let label = if is_set { choice.label(server) } else { &server.name };
        ask(shared, command((*pool).into(), label.clone(), is_set)).await?;
        // A mark on an address would outrank the one on its name.
        if *label != server.address {
            ask(shared, command((*pool).into(), server.address.clone(), false)).await?;
        }
    }
    let pools = BTreeSet::from_iter(meant.iter().map(|(pool, _)| (*pool).to_owned()));
    let server = if choice.is_node_of(first) { &choice.server } else { choice.label(first) };
    Ok(json(&Steered { server: server.clone(), pools: pools.into_iter().collect() }))
}

async fn ask(shared: &Shared, command: KeeperCommand) -> Result<(Value, Vec<String>), (u16, String)> {
    KeeperClient::new(&shared.plan.state_dir).ask(&command).await.map_err(|error| match error {
        ClientError::Refused(ControlError { message, is_usage: true }) => (400, message),
        error => (503, error.to_string()),
    })
}

impl Choice {
    /// With their pools.
    pub fn among<'a>(&self, report: &'a Report) -> impl Iterator<Item = (&'a str, &'a ServerStatus)> {
        let address = self.address();
        members(report).filter(move |(pool, server)| {
            self.pool.as_ref().is_none_or(|wanted| wanted == pool)
                && (server.name == self.server
                    || server.name == address
                    || server.address == address
                    || self.is_node_of(server))
        })
    }

    fn is_node_of(&self, server: &ServerStatus) -> bool {
        !self.server.contains(':') && server.name.split_once('/').is_some_and(|(node, _)| node == self.server)
    }

    fn address(&self) -> String {
        self.server.parse::<ServerAddress>().map_or(self.server.clone(), |address| address.to_string())
    }

    /// A worker's name outlasts its address. But a host name stands for all its addresses, and one may be meant.
    fn label<'a>(&self, server: &'a ServerStatus) -> &'a String {
        let is_outside = server.name.contains(':');
        if is_outside && server.address == self.address() { &server.address } else { &server.name }
    }

    fn unknown(&self, report: &Report) -> String {
        let known: Vec<_> =
            members(report).map(|(pool, server)| format!("{} (in {pool})", server.name)).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        let place =
            self.pool.as_ref().map_or("no pool has the".into(), |pool| format!("the pool `{pool}` has no"));
        format!("{place} server `{}`\nthe servers are: {known}", self.server)
    }
}

fn members(report: &Report) -> impl Iterator<Item = (&str, &ServerStatus)> {
    report.pools.iter().flat_map(|pool| pool.servers.iter().map(|server| (pool.name.as_str(), server)))
}
