//! The workers that the keeper runs for a pool.
//!
//! A server tells the keeper these as JSON, and after an upgrade the two may be of different releases. So a new field
//! needs a default, and an unknown one is ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Health, Names, Protocol, ServerAddress, Size};

/// In a command, a folder or a variable's value, each of these stands for something that differs between workers.
pub mod placeholder {
    pub const PORT: &str = "{port}";
    pub const SOCKET: &str = "{socket}";
    /// The descriptor of an inherited socket.
    pub const FD: &str = "{fd}";
    /// The worker's number, from 1.
    pub const WORKER: &str = "{worker}";
    /// As a command's first word: this program itself.
    pub const FORECOURT: &str = "{forecourt}";
}

/// The variables of the keeper's environment that every worker gets. They describe the machine, and hold no secret of
/// an application's.
const BASIC_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LANGUAGE LC_* TZ TZDIR TMPDIR LD_LIBRARY_PATH \
                               SSL_CERT_FILE SSL_CERT_DIR PYTHONPATH VIRTUAL_ENV PHPRC PHP_INI_SCAN_DIR \
                               http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct WorkerGroup {
    pub name: String,
    pub launch: Launch,
    /// `None` follows the cores and the memory.
    pub workers: Option<u32>,
    /// What one worker is expected to take.
    pub worker_memory: u64,
    /// The crews that must be ready before it starts, and that stop after it.
    pub after: Vec<String>,
    /// What a worker must answer to count as ready.
    pub probe: Health,
    /// The server goes on with that probe once the worker is ready.
    pub is_probed: bool,
    /// Where a worker tells, as JSON, what it is doing.
    pub details_path: Option<String>,
    /// For a program that takes no requests: where it accepts connections once it is ready.
    pub ready: Option<ServerAddress>,
    pub start_timeout: Duration,
    pub drain_timeout: Duration,
    pub stop_timeout: Duration,
    pub stop_signal: StopSignal,
    pub max_memory: Option<u64>,
    pub max_requests: Option<u64>,
    pub log: LogLimits,
    /// Root does not run it, unless the file names a user.
    #[serde(default)]
    pub needs_user: bool,
}

/// What a worker is started with. When any of it changes, the workers are replaced.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    /// A file with further variables, which the keeper reads.
    #[serde(default)]
    pub env_file: Option<PathBuf>,
    /// Patterns for the names of the keeper's variables that it gets besides the basic ones. `None` for all of them.
    #[serde(default)]
    pub inherit_env: Option<Vec<String>>,
    pub user: Option<String>,
    pub speaks: WorkerProtocol,
    /// The command is run once, and forks each worker when it is asked to.
    pub preload: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerProtocol {
    #[default]
    Http,
    FastCgi,
    /// It takes no requests from us.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StopSignal {
    #[default]
    #[serde(alias = "SIGTERM")]
    Term,
    #[serde(alias = "SIGINT")]
    Int,
    #[serde(alias = "SIGQUIT")]
    Quit,
    #[serde(alias = "SIGHUP")]
    Hup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table such as { size = \"10MB\", keep = 5 }")]
pub struct LogLimits {
    pub size: Size,
    /// Full files, besides the one being written.
    pub keep: u8,
}

impl WorkerGroup {
    /// With the usual settings.
    pub fn of(name: String, launch: Launch) -> Self {
        Self {
            name,
            workers: (launch.speaks == WorkerProtocol::Other).then_some(1),
            launch,
            worker_memory: 256 << 20,
            after: Vec::new(),
            // Whatever an application answers to a stranger, short of its own failure, shows that it has loaded.
            probe: Health { fails_from: 500, ..Health::default() },
            is_probed: false,
            details_path: None,
            ready: None,
            start_timeout: Duration::from_secs(120),
            drain_timeout: Duration::from_secs(60),
            stop_timeout: Duration::from_secs(10),
            stop_signal: StopSignal::default(),
            max_memory: None,
            max_requests: None,
            log: LogLimits::default(),
            needs_user: false,
        }
    }
}

impl Launch {
    /// Whether the workers get the keeper's variable of this name.
    pub fn inherits(&self, name: &[u8]) -> bool {
        let Some(own) = &self.inherit_env else { return true };
        let patterns: Vec<_> = BASIC_VARIABLES.split(' ').chain(own.iter().map(String::as_str)).collect();
        Names::of(&patterns).contains(name)
    }

    pub fn mentions(&self, placeholder: &str) -> bool {
        self.command.iter().chain(self.env.values()).any(|text| text.contains(placeholder))
    }
}

impl WorkerProtocol {
    pub fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Http => Some(Protocol::Http),
            Self::FastCgi => Some(Protocol::FastCgi),
            Self::Other => None,
        }
    }
}

impl Default for LogLimits {
    fn default() -> Self {
        Self { size: Size(10 << 20), keep: 5 }
    }
}
