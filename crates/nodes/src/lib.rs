//! Workers on other machines.
//!
//! Each machine runs one *link*, a process that does all its talking to the others, over mutual TLS. For each worker
//! or service that is elsewhere, the link offers a local unix socket, so pools and workers need not know of machines.
//! A link has one of three roles.
//!
//! The *first machine* (`first`) has the certificate authority, the application and its database. It is a front too.
//! A *worker node* (`node`) fetches the application, and offers its workers to every front. Its link takes the
//! server's place under an ordinary keeper. A *further front* (`front`) uses the nodes' workers and those of the
//! first machine.

mod files;
mod first;
#[cfg(test)]
mod fixtures;
mod front;
mod machine;
mod membership;
mod net;
mod node;
mod offer;
mod orders;
mod packager;
mod peer_table;
mod protocol;
mod status;
mod store;
mod trust;
mod watch;

pub use files::Tree;
pub use first::{NewInvitation, NodesCommand};
pub use front::run as run_front;
pub use membership::{Joined, check_membership, join};
pub use node::run as run_node;
pub use packager::Packager;
pub use status::{MachineState, MachineStatus, NodesStatus};
pub use trust::{Invitation, MachineRole};

use serde::{Deserialize, Serialize};

/// Why something failed, in words for the operator. It is also sent to other machines.
#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// This machine is no longer a member, so trying again is of no use.
    #[serde(default)]
    pub is_final: bool,
}

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_final: false }
    }

    fn permanent(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_final: true }
    }

    /// Puts what could not be done in front of the message.
    fn within(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

macro_rules! errors_from {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Error {
            fn from(error: $kind) -> Self {
                Self::new(error)
            }
        }
    )*};
}
errors_from!(std::io::Error, serde_json::Error, rustls::Error, rcgen::Error);

impl From<Error> for forecourt_control::ControlError {
    fn from(error: Error) -> Self {
        Self::failed(error)
    }
}

/// The time in seconds since 1970.
fn now() -> u64 {
    forecourt_wire::Clock::system().now().0 / 1000
}

fn date(seconds: u64) -> String {
    forecourt_wire::Timestamp(seconds * 1000).to_iso_date().to_string()
}
