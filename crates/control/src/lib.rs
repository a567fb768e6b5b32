//! What Forecourt's processes must agree on: the control messages between the keeper, the server and the link to other
//! machines, the listening sockets that they hand to each other, and the layout and lock of the state directory.
//!
//! A keeper outlives upgrades, so these messages pass between releases. They are JSON and may only grow: never rename a
//! field or a variant, and give each new field a default.

mod error;
mod listen;
mod roster;
mod state_dir;

pub use error::{ClaimError, Refusal};
pub use listen::{Listeners, Sockets, raise_file_limit};
pub use roster::{Lineage, Load, Roster, Workers};
pub use state_dir::{Lock, StateDir};
