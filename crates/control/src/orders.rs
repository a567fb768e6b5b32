//! The orders that the keeper gives to a server or a link, which replies to each.
//!
//! After an upgrade the server is of a later release than the keeper. So no order changes its meaning, a new field
//! needs a default, and an unknown field is ignored.

use std::path::PathBuf;
use std::time::Duration;

use forecourt_config::{Health, LogLimits, Plan, ServerAddress, Site, Source, WorkerGroup, WorkerNode};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::{ControlError, Lineage, LinkOrder, Listeners, Roster};

/// An order as it is sent. Its reply carries the same `id`.
#[derive(Deserialize, Serialize)]
pub struct OrderCall<T = Order> {
    pub id: u64,
    pub order: T,
    /// The keeper's [`OrderCall::LEVEL`], by which a newer server can tell which settings the keeper would ignore.
    #[serde(default)]
    pub level: u32,
}

impl OrderCall {
    /// The level of this release's keeper. It grows whenever the keeper learns a setting that must not be ignored.
    /// Level 1 has `env_file`, and level 2 has `include`.
    pub const LEVEL: u32 = 2;
}

/// The reply to the [`OrderCall`] with this `id`.
#[derive(Deserialize, Serialize)]
pub struct OrderReply {
    pub id: u64,
    pub outcome: OrderResult,
}

/// The value that an order asked for, or why the order failed.
pub type OrderResult = Result<Value, ControlError>;

/// What the keeper wants a server or a link to do.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Check this configuration, change nothing, and reply with its [`Outline`].
    Outline(Source),
    /// Do every step of starting that can fail and does not disturb a running server.
    Prepare(Preparation),
    /// Lock the state directory, and accept connections.
    Serve(Roster),
    /// Use this configuration from now on.
    Reload(Source),
    /// Send requests to these workers from now on.
    Roster(Roster),
    /// Ask this worker for the pool's pages, and throw the answers away.
    Warm { pool: String, address: ServerAddress },
    /// Reply with the `Load` of each of the pools' servers, by address.
    Load,
    /// Reply with the names of the sites that are broken.
    BrokenSites,
    /// Show that the process is alive, and reply with the `Heartbeats` of its event loops.
    Ping,
    /// `state_dir` has been made again. Lock it again, and take calls on the control socket that comes with this.
    ReclaimState,
    /// Stop accepting, release the state directory, and only finish the open requests.
    Retire,
    /// Finish the open requests, and exit.
    Stop,
    /// An order that only the link to other machines takes.
    Link(LinkOrder),
}

impl Order {
    /// Whether a process may need its main thread for seconds to carry this out, as for a large file or a large cache.
    pub fn occupies_main_thread(&self) -> bool {
        matches!(
            self,
            Self::Outline(_)
                | Self::Prepare(_)
                | Self::Serve(_)
                | Self::Reload(_)
                | Self::Retire
                | Self::Link(LinkOrder::Follow(_))
        )
    }
}

/// What a new server needs to start. The message comes with descriptors, in this order: the plain listeners, those
/// for TLS, those for QUIC, the dashboard's, the relay's, and the control socket.
#[derive(Deserialize, Serialize)]
pub struct Preparation {
    pub source: Source,
    pub lineage: Lineage,
}

/// The part of the configuration that concerns the keeper. The server makes it, since the keeper may be too old to
/// read the file.
#[derive(Clone, Deserialize, Serialize)]
pub struct Outline {
    pub version: String,
    pub state_dir: PathBuf,
    pub access_log: Option<PathBuf>,
    /// The access logs that sites have for themselves.
    #[serde(default)]
    pub site_logs: Vec<PathBuf>,
    /// For each site, the names of its pools, or `None` if it is broken.
    #[serde(default)]
    pub pools_of_sites: Vec<Option<Vec<String>>>,
    #[serde(default)]
    pub has_alerts: bool,
    /// Only the server needs this, for [`Outline::check_level`].
    #[serde(skip)]
    has_included_files: bool,
    pub memory: u64,
    pub stop_timeout: Duration,
    pub fixed: FixedSettings,
    #[serde(rename = "crews", deserialize_with = "groups_of_any_release")]
    pub groups: Vec<WorkerGroup>,
    /// The `NodesPlan`, which the keeper only passes on to the link.
    #[serde(default)]
    pub nodes: Option<Value>,
}

/// The settings that a running server cannot change. If they differ, a reload starts a new server.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct FixedSettings {
    pub listeners: Listeners,
    pub user: Option<String>,
    /// The remaining settings as text, which the keeper only compares.
    others: String,
}

impl Outline {
    /// The outline of a front's plan.
    pub fn of(plan: &Plan) -> Self {
        let cluster = plan.cluster.as_ref().map(|it| format!(" {}", it.fingerprint())).unwrap_or_default();
        let access_log = plan.access_log.as_ref().map(|log| log.path.clone());
        let site_logs = plan.sites.iter().filter_map(|site| Some(site.access_log.as_ref()?.path.clone()));
        let pools_of = |site: &Site| {
            site.fault.is_none().then(|| site.pools().map(|id| plan.pools[id.0].name.clone()).collect())
        };
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            state_dir: plan.state_dir.clone(),
            site_logs: site_logs.filter(|path| Some(path) != access_log.as_ref()).collect(),
            access_log,
            pools_of_sites: plan.sites.iter().map(pools_of).collect(),
            has_alerts: plan.alerts.is_some(),
            has_included_files: plan.source.has_included_files(),
            memory: plan.memory,
            stop_timeout: plan.timeouts.stop,
            fixed: FixedSettings {
                listeners: Listeners::of(plan),
                user: plan.user.clone(),
                others: format!("{} {} {}{cluster}", plan.threads, plan.memory, plan.disk),
            },
            groups: plan.pools.iter().filter_map(|pool| pool.group.clone()).collect(),
            nodes: plan.nodes.as_ref().map(|nodes| json!(nodes)),
        }
    }

    /// Fails if a keeper of this level would ignore a setting.
    pub fn check_level(&self, level: u32) -> Result<(), ControlError> {
        let key = if level < 1 && self.groups.iter().any(|group| group.launch.env_file.is_some()) {
            "env_file"
        } else if level < 2 && self.has_included_files {
            "include"
        } else {
            return Ok(());
        };
        let why = format!("the running keeper is too old for `{key}`\nstop Forecourt, and start it again");
        Err(ControlError::failed(why))
    }

    /// The outline of a worker node, which runs the worker groups that it has fetched.
    pub fn of_worker_node(node: &WorkerNode, groups: Vec<WorkerGroup>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            state_dir: node.state_dir.clone(),
            access_log: None,
            site_logs: Vec::new(),
            pools_of_sites: Vec::new(),
            has_alerts: false,
            has_included_files: false,
            memory: 32 << 20,
            stop_timeout: groups.iter().map(|group| group.drain_timeout).max().unwrap_or_default(),
            fixed: FixedSettings {
                listeners: Listeners::only(node.listen),
                user: None,
                others: format!("{} {:?}", node.first, node.address),
            },
            groups,
            nodes: None,
        }
    }
}

/// Reads worker groups and ignores unknown fields. `probe` and `log` need help with that: they are also tables of the
/// configuration file, where an unknown key is an error.
fn groups_of_any_release<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<WorkerGroup>, D::Error> {
    let tables = [("probe", json!(Health::default())), ("log", json!(LogLimits::default()))];
    let read = |mut group: Value| {
        for (name, known) in &tables {
            if let Some(Value::Object(table)) = group.get_mut(name) {
                table.retain(|key, _| known.get(key).is_some());
            }
        }
        serde_json::from_value(group).map_err(serde::de::Error::custom)
    };
    Vec::deserialize(input)?.into_iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keeper_that_would_not_keep_included_files_is_refused_them() {
        let text = "listen = 80\nsite = [{ hosts = '*', respond = 'hello' }]";
        let plain = Outline::of(&Source::new("a test", "/".as_ref(), text).plan().unwrap());
        assert!(plain.check_level(0).is_ok());
        let split = Outline { has_included_files: true, ..plain };
        assert!(split.check_level(1).unwrap_err().message.contains("too old for `include`"));
        assert!(split.check_level(OrderCall::LEVEL).is_ok());
    }

    #[test]
    fn an_outline_from_a_later_release_may_have_more_fields_anywhere() {
        let text = "listen = '127.0.0.1:0'\n[[site]]\nhosts = '*'\npool = 'app'\n\
                    [pool.app]\ncommand = ['app']\nhealth = { host = 'a.test' }\nlog.keep = 2";
        let outline = Outline::of(&Source::new("a test", "/".as_ref(), text).plan().unwrap());
        let mut later = json!(outline);
        for place in ["", "/fixed", "/crews/0", "/crews/0/launch", "/crews/0/probe", "/crews/0/log"] {
            later.pointer_mut(place).unwrap()["novelty"] = json!(1);
        }
        assert_eq!(serde_json::from_value::<Outline>(later).unwrap().groups, outline.groups);
    }
}
