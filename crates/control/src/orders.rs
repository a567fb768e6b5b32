//! What the keeper tells a server, which answers each call.
//!
//! After an upgrade the server is of a later release than the keeper. So no order changes its meaning, a new field
//! needs a default, and an unknown one is ignored.

use std::path::PathBuf;
use std::time::Duration;

use forecourt_config::{Health, LogLimits, Plan, ServerAddress, Source, WorkerGroup, WorkerNode};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::{ControlError, Lineage, LinkOrder, Listeners, Roster};

#[derive(Deserialize, Serialize)]
pub struct OrderCall<T = Order> {
    pub id: u64,
    pub order: T,
    /// The keeper's [`OrderCall::LEVEL`], by which a newer server can tell which settings the keeper would ignore.
    #[serde(default)]
    pub level: u32,
}

impl OrderCall {
    /// It grows whenever the keeper learns a setting that must not be ignored. Level 1 has `env_file`.
    pub const LEVEL: u32 = 1;
}

#[derive(Deserialize, Serialize)]
pub struct OrderReply {
    pub id: u64,
    pub outcome: OrderResult,
}

/// The value that an order asked for, or why the order failed.
pub type OrderResult = Result<Value, ControlError>;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Check this file, change nothing, and give its [`Outline`].
    Outline(Source),
    /// Do all that can fail and does not disturb a running server.
    Prepare(Preparation),
    /// Take the state, and accept connections.
    Serve(Roster),
    /// Follow this file from now on.
    Reload(Source),
    Roster(Roster),
    /// Ask this worker for the pool's pages, and throw the answers away.
    Warm {
        pool: String,
        address: ServerAddress,
    },
    /// Tell what each of the pools' servers is busy with.
    Load,
    /// Show that the process is alive, and give the `Heartbeats` of its event loops.
    Ping,
    /// `state_dir` has been made again. Lock it again, and take calls on the control socket that comes with this.
    ReclaimState,
    /// Stop accepting, give up the state, and only finish what is open.
    Retire,
    Stop,
    /// Not for a server, but for the link to other machines.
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

/// It comes with descriptors: the plain listeners, those for TLS, those for QUIC, the dashboard's, the relay's, and the
/// control socket.
#[derive(Deserialize, Serialize)]
pub struct Preparation {
    pub source: Source,
    pub lineage: Lineage,
}

/// As much of the configuration as concerns the keeper.
#[derive(Clone, Deserialize, Serialize)]
pub struct Outline {
    pub version: String,
    pub state_dir: PathBuf,
    pub access_log: Option<PathBuf>,
    pub memory: u64,
    pub stop_timeout: Duration,
    pub fixed: FixedSettings,
    #[serde(rename = "crews", deserialize_with = "groups_of_any_release")]
    pub groups: Vec<WorkerGroup>,
    /// The keeper only passes it on to the link.
    #[serde(default)]
    pub nodes: Option<Value>,
}

/// What a running server cannot change.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct FixedSettings {
    pub listeners: Listeners,
    pub user: Option<String>,
    /// The keeper only compares it.
    others: String,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        let cluster = plan.cluster.as_ref().map(|it| format!(" {}", it.fingerprint())).unwrap_or_default();
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            state_dir: plan.state_dir.clone(),
            access_log: plan.access_log.clone(),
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
        if level < 1 && self.groups.iter().any(|group| group.launch.env_file.is_some()) {
            return Err(ControlError::failed(
                "the running keeper is too old for `env_file`\nstop Forecourt, and start it again",
            ));
        }
        Ok(())
    }

    pub fn of_worker_node(node: &WorkerNode, groups: Vec<WorkerGroup>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            state_dir: node.state_dir.clone(),
            access_log: None,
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

/// Two parts of a crew are also tables of the file, where a key that we do not know is an error.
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
