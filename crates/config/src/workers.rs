//! The description of the workers that the keeper runs for a pool.
//!
//! A server sends these types to the keeper as JSON, and after an upgrade the two may be of different releases. So a
//! field keeps its name, a new field needs a default, and an unknown field is ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::table;
use crate::{Health, Names, Protocol, ServerAddress, Size};

/// The placeholders that the keeper replaces in a worker's command, directory and environment.
pub mod placeholder {
    /// The TCP port on which the worker is to listen.
    pub const PORT: &str = "{port}";
    /// The path of the Unix socket on which the worker is to listen.
    pub const SOCKET: &str = "{socket}";
    /// The descriptor of an inherited socket.
    pub const FD: &str = "{fd}";
    /// The worker's number, from 1.
    pub const WORKER: &str = "{worker}";
    /// As a command's first word, the Forecourt program itself.
    pub const FORECOURT: &str = "{forecourt}";
}

/// The variables of the keeper's environment that every worker gets. They describe the machine, and hold no secret of
/// an application's.
const BASIC_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LANGUAGE LC_* TZ TZDIR TMPDIR LD_LIBRARY_PATH \
                               SSL_CERT_FILE SSL_CERT_DIR PYTHONPATH VIRTUAL_ENV PHPRC PHP_INI_SCAN_DIR \
                               http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY";

/// The workers of one pool: how to start, probe, replace and stop them.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct WorkerGroup {
    /// The pool's name.
    pub name: String,
    pub launch: Launch,
    /// The number of workers. With `None`, the keeper works it out from the cores and the memory.
    pub workers: Option<u32>,
    /// The bytes that one worker is expected to take.
    pub worker_memory: u64,
    /// The groups that must be ready before this one starts, and that stop after it.
    pub after: Vec<String>,
    /// The health check that a worker must pass to count as ready.
    pub probe: Health,
    /// Whether the server goes on with that check once the worker is ready.
    pub is_probed: bool,
    /// The path at which a worker reports, as JSON, what it is doing.
    pub details_path: Option<String>,
    /// For a program that takes no requests, the address on which it accepts connections once it is ready.
    pub ready: Option<ServerAddress>,
    pub start_timeout: Duration,
    pub drain_timeout: Duration,
    pub stop_timeout: Duration,
    pub stop_signal: StopSignal,
    pub max_memory: Option<u64>,
    pub max_requests: Option<u64>,
    pub log: LogLimits,
    /// Whether root refuses to run the workers unless the file names a user.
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
    /// Patterns for the keeper's variables that a worker gets besides the basic ones. With `None` it gets all of them.
    #[serde(default)]
    pub inherit_env: Option<Vec<String>>,
    pub user: Option<String>,
    pub speaks: WorkerProtocol,
    /// Whether the command is run once, and forks each worker when it is asked to.
    pub preload: bool,
}

/// The protocol in which workers take requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkerProtocol {
    #[default]
    Http,
    FastCgi,
    /// The program takes no requests from Forecourt.
    Other,
}

/// The signal that asks a worker to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(extend("enum" = ["TERM", "INT", "QUIT", "HUP", "SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP"]))]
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

table! {
    /// The limits of the log file that holds the workers' output.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[serde(expecting = "a table such as { size = \"10MB\", keep = 5 }")]
    pub struct LogLimits {
        /// The size at which the file is rotated.
        pub size: Size = Size(10 << 20),
        /// How many full files are kept, besides the one being written.
        pub keep: u8 = 5,
    }
}

impl WorkerGroup {
    /// A group with the default settings.
    pub fn of(name: String, launch: Launch) -> Self {
        Self {
            name,
            workers: (launch.speaks == WorkerProtocol::Other).then_some(1),
            launch,
            worker_memory: 256 << 20,
            after: Vec::new(),
            // Any response but a server error shows that the application has loaded.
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

    /// Whether the command or a variable's value has this placeholder.
    pub fn mentions(&self, placeholder: &str) -> bool {
        self.command.iter().chain(self.env.values()).any(|text| text.contains(placeholder))
    }
}

impl WorkerProtocol {
    /// The protocol as a pool knows it, or `None` for a program that takes no requests.
    pub fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Http => Some(Protocol::Http),
            Self::FastCgi => Some(Protocol::FastCgi),
            Self::Other => None,
        }
    }
}
