//! The control API: JSON over HTTP on a unix socket in `state_dir` and on `[admin] listen`, the client that the commands
//! use, and the dashboard.

mod advice;
mod api;
mod browse;
mod client;
mod control;
mod gate;
mod metrics;
mod pages;
mod reports;
mod steer;
mod web;

pub use advice::{Finding, Findings, PoolWork, SiteCookies, diagnose};
pub use api::{WarmOutcome, Warmed};
pub use client::Client;
pub use control::serve;
pub use forecourt_keeper::ClientError;
pub use reports::History;
pub use steer::{Choice, Steered};
pub use web::serve_web;
