//! The errors that one process reports to another, and in the end to the operator.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Why a process could not take a listening address or the state directory.
#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, String),
    #[error("cannot write to the state folder {}: {error}\nchoose another with `state_dir`", .0.display(), error = .1)]
    StateDir(PathBuf, io::Error),
    #[error(
        "the state folder {} is in use: Forecourt is already running{process}\nstop that one, or give this one its own `state_dir`",
        .0.display(),
        process = .1.map(|pid| format!(" as process {pid}")).unwrap_or_default()
    )]
    AlreadyRunning(PathBuf, Option<u32>),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Why an order or a command failed, in words for the operator.
#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct ControlError {
    pub message: String,
    /// The configuration file or the command is at fault, and not the circumstances.
    #[serde(default)]
    pub is_usage: bool,
}

impl ControlError {
    /// An error that the operator must fix in the configuration file or the command.
    pub fn usage(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_usage: true }
    }

    /// An error that is caused by the circumstances.
    pub fn failed(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_usage: false }
    }

    /// Puts what could not be done in front of the message.
    pub fn within(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

macro_rules! failures_from {
    ($($kind:ty),*) => {$(
        impl From<$kind> for ControlError {
            fn from(error: $kind) -> Self {
                Self::failed(error)
            }
        }
    )*};
}
failures_from!(io::Error, serde_json::Error, ClaimError);

impl From<Box<forecourt_config::ConfigError>> for ControlError {
    fn from(error: Box<forecourt_config::ConfigError>) -> Self {
        Self::usage(error.to_string().trim_start_matches("error: "))
    }
}
