//! What Forecourt's processes must agree on: the control messages between the keeper, the server and the link to other
//! machines, the listening sockets that they hand to each other, and the layout and lock of the state directory.
//!
//! A keeper outlives upgrades, so these messages pass between releases. They are JSON and may only grow: never rename a
//! field or a variant, and give each new field a default.

mod channel;
mod error;
pub mod json_lines;
mod link;
mod listen;
mod orders;
mod roster;
mod state_dir;

pub use channel::{Channel, MAX_DESCRIPTORS};
pub use error::{ClaimError, ControlError};
pub use link::{Assignment, LinkOrder, WorkerNews};
pub use listen::{Listeners, Sockets, raise_file_limit};
pub use orders::{Order, OrderCall, OrderReply, OrderResult, Outline, Preparation};
pub use roster::{Lineage, Load, Roster, Workers};
pub use state_dir::{Lock, StateDir, create_private_dir};

/// Returns random bytes that are fit for a secret.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}
