//! Workers on other machines: a front's `[nodes]`, a pool's `nodes`, and the file of a worker node.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use toml::Spanned;

use crate::file::unplaced;
use crate::value::List;
use crate::{Listen, Span, WorkerGroup};

pub const NODES_PORT: u16 = 7700;

/// What a front's link to the other machines is to do. It passes through the keeper as JSON.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct NodesPlan {
    pub part: FrontRole,
    /// After this much silence, a machine counts as gone.
    pub timeout: Duration,
    pub renew_every: Duration,
    /// Those that have workers on nodes.
    pub pools: Vec<String>,
    /// On the first machine, what nodes get of each of them.
    pub exports: Vec<PoolExport>,
    /// What no node gets.
    pub private_paths: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum FrontRole {
    First {
        listen: SocketAddr,
    },
    /// A further front, with the `host:port` of the first machine.
    Front {
        first: String,
    },
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct PoolExport {
    #[serde(rename = "crew")]
    pub group: WorkerGroup,
    /// The application's folder, or a Plone's instance.
    pub root: PathBuf,
    pub is_plone: bool,
    /// Within `root`. None is all of it.
    pub files: Vec<PathBuf>,
    /// Addresses of the first machine that the workers also find on their own.
    pub services: Vec<SocketAddr>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct PoolNodes {
    /// The first machine's workers get requests only while no node's worker is up.
    pub own_are_backups: bool,
    pub(crate) files: List<PathBuf>,
    pub(crate) services: List<Listen>,
}

/// `true`, `false`, or a table.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum NodesSetting {
    Off(bool),
    On(PoolNodes),
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table that starts with [nodes]")]
pub(crate) struct NodesTable {
    pub listen: Option<Listen>,
    pub first: Option<Spanned<String>>,
    pub timeout: Spanned<Span>,
    pub renew_every: Spanned<Span>,
}

/// The whole file of a machine that only runs workers. `forecourt join` writes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeFile {
    pub state_dir: Option<PathBuf>,
    pub worker_node: NodeTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that starts with [worker_node]")]
pub(crate) struct NodeTable {
    pub first: Spanned<String>,
    pub listen: Option<Listen>,
    pub address: Option<Spanned<String>>,
    pub workers: Option<Spanned<u32>>,
}

#[derive(Clone, Debug)]
pub struct WorkerNode {
    /// The file's, which also holds the node's key.
    pub folder: PathBuf,
    pub state_dir: PathBuf,
    /// As `host:port`.
    pub first: String,
    pub listen: SocketAddr,
    /// Where fronts reach it, if not where its own connections come from.
    pub address: Option<String>,
    /// For each pool.
    pub workers: Option<u32>,
}

impl Default for NodesTable {
    fn default() -> Self {
        let [timeout, renew_every] = [3, 86_400].map(|seconds| unplaced(Span::seconds(seconds)));
        Self { listen: None, first: None, timeout, renew_every }
    }
}

impl<'de> Deserialize<'de> for NodesSetting {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct FlagOrTable;

        impl<'de> de::Visitor<'de> for FlagOrTable {
            type Value = NodesSetting;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, or a table such as { own_are_backups = true }")
            }

            fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Self::Value, E> {
                Ok(if is_on { NodesSetting::On(PoolNodes::default()) } else { NodesSetting::Off(false) })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                PoolNodes::deserialize(de::value::MapAccessDeserializer::new(table)).map(NodesSetting::On)
            }
        }

        input.deserialize_any(FlagOrTable)
    }
}

/// A machine's address as `host:port`. The port may be left out.
pub fn machine_address(text: &str, usual_port: u16) -> Result<String, String> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
    let whole = if has_port { text.trim().to_owned() } else { format!("{}:{usual_port}", text.trim()) };
    match format!("http://{whole}").parse().map(|server: crate::ServerAddress| server.endpoint) {
        Ok(crate::Endpoint::Tcp(address)) if !whole.contains('/') => Ok(address),
        _ => Err(format!("`{text}` is not a machine's address, such as \"10.0.0.1:{usual_port}\"")),
    }
}
