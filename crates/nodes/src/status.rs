//! The state of the cluster's machines, for `forecourt status` and the dashboard.

use serde::{Deserialize, Serialize};

use crate::MachineRole;

/// The cluster as one machine sees it.
#[derive(Debug, Deserialize, Serialize)]
pub struct NodesStatus {
    /// This machine.
    pub own: MachineStatus,
    /// The other machines that this one knows of, in the order of their names.
    pub machines: Vec<MachineStatus>,
}

/// The state of one machine. A field is `None` if the reporting machine does not know it.
#[derive(Debug, Deserialize, Serialize)]
pub struct MachineStatus {
    pub name: String,
    pub role: MachineRole,
    pub state: MachineState,
    /// What is wrong, if anything is.
    pub error: Option<String>,
    pub address: Option<String>,
    /// How many workers the machine offers to the fronts.
    pub workers: Option<usize>,
    pub version: Option<String>,
    /// When the machine's certificate expires, in seconds since 1970.
    pub expires: Option<u64>,
}

/// Whether a machine is doing its work, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Up,
    /// The machine has no worker to offer yet.
    Starting,
    /// The machine is fetching or starting a release.
    Updating,
    /// The machine runs an earlier release, because a `restart` has not reached it yet or has failed before its turn.
    Behind,
    /// The current release does not start there.
    Failed,
    /// The machine calls the first machine, but cannot be called.
    Unreachable,
    /// The machine is not connected.
    Away,
}

impl MachineStatus {
    /// A status without any of the optional details.
    pub(crate) fn new(name: &str, role: MachineRole, state: MachineState) -> Self {
        let (error, address, workers, version, expires) = Default::default();
        Self { name: name.into(), role, state, error, address, workers, version, expires }
    }

    /// This machine's status, with its version and the end of its certificate.
    pub(crate) fn of_this(machine: &crate::machine::Machine, state: MachineState) -> Self {
        let credentials = machine.credentials();
        Self {
            version: Some(env!("CARGO_PKG_VERSION").into()),
            expires: Some(credentials.expires),
            ..Self::new(&credentials.identity.name, credentials.peer.role, state)
        }
    }
}

impl std::fmt::Display for MachineState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
