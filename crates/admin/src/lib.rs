//! The control API: JSON over HTTP on a unix socket in `state_dir`, and the client that the commands use.

mod api;
mod client;
mod control;

pub use api::{WarmOutcome, Warmed};
pub use client::{Client, ClientError};
pub use control::serve;
