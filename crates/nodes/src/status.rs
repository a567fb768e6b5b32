//! What `status` and the dashboard are told.

use serde::{Deserialize, Serialize};

use crate::MachineRole;

#[derive(Debug, Deserialize, Serialize)]
pub struct NodesStatus {
    /// This machine.
    pub own: MachineStatus,
    /// The others that it knows of, by name.
    pub machines: Vec<MachineStatus>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct MachineStatus {
    pub name: String,
    pub role: MachineRole,
    pub state: MachineState,
    /// What is wrong, if anything is.
    pub error: Option<String>,
    pub address: Option<String>,
    /// Those that it offers to the fronts.
    pub workers: Option<usize>,
    pub version: Option<String>,
    /// The end of its certificate, in seconds since 1970.
    pub expires: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Up,
    /// It has no worker to offer yet.
    Starting,
    /// It is fetching or starting a release.
    Updating,
    /// It runs an earlier release, since a `restart` has failed before its turn, or is still on its way there.
    Behind,
    /// The current release does not start there.
    Failed,
    /// It calls the first machine, but cannot be called.
    Unreachable,
    Away,
}

impl MachineStatus {
    pub(crate) fn new(name: &str, role: MachineRole, state: MachineState) -> Self {
        let (error, address, workers, version, expires) = Default::default();
        Self { name: name.into(), role, state, error, address, workers, version, expires }
    }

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
