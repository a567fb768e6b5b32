//! The API calls that ban and unban addresses, and list the bans.

use std::time::Duration;

use forecourt_config::Network;
use forecourt_runtime::event_loop::off_loop;
use forecourt_server::Shared;
use forecourt_server::bans::{BanError, BanRecord, BanTerm, Bans, IpNet, canonical};
use forecourt_wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{ApiResult, json, parse};

/// How many networks a line of the log, or an answer about wider bans, names.
const MAX_NAMED: usize = 10;

/// The request body of `/ban`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BanBody {
    pub networks: Vec<Network>,
    pub seconds: Option<u64>,
}

/// The request body of `/unban`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UnbanBody {
    pub networks: Vec<Network>,
}

/// One ban in force. The times are in seconds since 1970.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Ban {
    pub network: String,
    pub since: u64,
    /// `None` for a ban without an end.
    pub until: Option<u64>,
}

/// The response to `/bans`.
#[derive(Serialize, Deserialize)]
pub struct BanList {
    pub bans: Vec<Ban>,
}

/// The response to `/ban`.
#[derive(Serialize, Deserialize)]
pub struct Banned {
    pub until: Option<u64>,
}

/// The response to `/unban`.
#[derive(Serialize, Deserialize)]
pub struct Unbanned {
    /// How many of the networks had a ban of their own.
    pub lifted: usize,
    /// The first few wider bans that still cover some of the networks.
    pub still_covered_by: Vec<Ban>,
}

impl From<BanRecord> for Ban {
    fn from((network, term): BanRecord) -> Self {
        Self { network: name_of(network), since: term.changed.0 / 1000, until: end_in_seconds(term.until) }
    }
}

pub(crate) async fn list(shared: &Shared) -> ApiResult {
    let text = with_bans(shared, |bans| {
        let list = BanList { bans: bans.list().into_iter().map(Ban::from).collect() };
        Ok(serde_json::to_string(&list).expect("our answers are plain data"))
    });
    Ok(text.await?.into())
}

pub(crate) async fn ban(shared: &Shared, body: &[u8]) -> ApiResult {
    let BanBody { networks, seconds } = parse(body)?;
    if seconds == Some(0) {
        return Err((400, "a ban must last a second at least".into()));
    }
    let (networks, names) = read(networks)?;
    let until = with_bans(shared, move |bans| bans.ban(&networks, seconds.map(Duration::from_secs))).await?;
    let end = end_in_seconds(until).map(|_| format!(" until {}", until.to_iso_date()));
    shared.log.info(format_args!("banned {names}{}", end.unwrap_or_default()));
    Ok(json(&Banned { until: end_in_seconds(until) }))
}

pub(crate) async fn unban(shared: &Shared, body: &[u8]) -> ApiResult {
    let (networks, names) = read(parse::<UnbanBody>(body)?.networks)?;
    let unbanned = with_bans(shared, move |bans| {
        let (lifted, mut still_covered_by) = (bans.unban(&networks)?, Vec::new());
        for wider in networks.iter().filter_map(|network| bans.covering(*network)).map(Ban::from) {
            if still_covered_by.len() < MAX_NAMED && !still_covered_by.contains(&wider) {
                still_covered_by.push(wider);
            }
        }
        Ok(Unbanned { lifted, still_covered_by })
    });
    let unbanned = unbanned.await?;
    if unbanned.lifted > 0 {
        shared.log.info(format_args!("unbanned {names}"));
    }
    Ok(json(&unbanned))
}

/// Returns the networks of a call, and how the log names them.
fn read(networks: Vec<Network>) -> Result<(Vec<IpNet>, String), (u16, String)> {
    let networks: Vec<_> = networks.into_iter().map(|network| canonical(network.0)).collect();
    let names = match networks.len() {
        0 => return Err((400, "`networks` is empty".into())),
        1..=MAX_NAMED => networks.iter().copied().map(name_of).collect::<Vec<_>>().join(", "),
        count => format!("{count} addresses and networks"),
    };
    Ok((networks, names))
}

/// Runs work that waits for the disk on another thread.
async fn with_bans<T: Send + 'static>(
    shared: &Shared,
    work: impl FnOnce(&Bans) -> Result<T, BanError> + Send + 'static,
) -> Result<T, (u16, String)> {
    let bans = shared.bans.clone();
    let outcome = off_loop(move || Ok(work(&bans))).await.map_err(|error| (503, error.to_string()))?;
    outcome.map_err(|error| (503, error.to_string()))
}

/// A single address is shown without a prefix length.
fn name_of(network: IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() {
        network.addr().to_string()
    } else {
        network.to_string()
    }
}

fn end_in_seconds(until: Timestamp) -> Option<u64> {
    (until < BanTerm::FOR_EVER).then_some(until.0 / 1000)
}
