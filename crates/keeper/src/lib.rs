//! The keeper: the parent process. It owns the listening sockets, starts and watches the server and the workers, and
//! handles no request. So the application outlives a crash of the server, and the sockets outlive both.
//!
//! All of it runs on one event loop. The keeper is not replaced by an upgrade, so it leaves the reading of the file to
//! the server, and knows only an [`Outline`] of it.

mod backoff;
mod change;
mod channel;
mod client;
mod commands;
mod crew;
mod folder;
mod keeper;
mod logs;
mod machine;
mod network_disk;
mod nodes;
mod presence;
mod process;
mod protocol;
mod repair;
mod report;
mod server;
mod systemd;
mod token;
mod waiting;

use serde::{Deserialize, Serialize};

pub use channel::Channel;
pub use client::{Client, ClientError, StateSocket};
pub use commands::{Access, Command};
pub use crew::{State, read_env_file};
pub use folder::CONTROL_SOCKET;
pub use keeper::{Options, run};
pub use machine::Machine;
pub use network_disk::NetworkDisk;
pub use nodes::{Assignment, LinkOrder, NODES_FOLDER, News};
pub use process::{Launcher, User};
pub use protocol::{Answer, Call, Order, Outline, Preparation};
pub use report::{CrewReport, Report, WorkerReport};
pub use systemd::keep_capabilities_from_children;
pub use waiting::Waiting;

/// Why something was not done, in words for the operator.
#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// The file or the command is at fault, and not the circumstances.
    #[serde(default)]
    pub is_usage: bool,
}

impl Refusal {
    pub fn usage(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_usage: true }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_usage: false }
    }

    /// Says first what could not be done.
    fn within(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<Box<forecourt_config::ConfigError>> for Refusal {
    fn from(error: Box<forecourt_config::ConfigError>) -> Self {
        Self::usage(error.to_string().trim_start_matches("error: "))
    }
}

impl From<forecourt_server::StartError> for Refusal {
    fn from(error: forecourt_server::StartError) -> Self {
        use forecourt_server::StartError;
        Self {
            message: error.to_string(),
            is_usage: matches!(error, StartError::Certificate(_) | StartError::Secretless(_)),
        }
    }
}
