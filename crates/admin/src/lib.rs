//! The control API: JSON over HTTP on a unix socket in `state_dir`, and the client that the commands use.

mod advice;
mod api;
mod client;
mod control;
mod metrics;
mod reports;

pub use advice::{Finding, Findings, PoolWork, diagnose};
pub use api::{WarmOutcome, Warmed};
pub use client::{Client, ClientError};
pub use control::serve;
pub use reports::History;
