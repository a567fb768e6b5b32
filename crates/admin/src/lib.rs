//! The control API and the dashboard.
//!
//! The API is JSON over HTTP. It is served on a unix socket in `state_dir` (`control`), and over TCP on `[admin]
//! listen` (`web`, guarded by `auth`). Both pass requests to `api`. [`AdminClient`] is the commands' side of the
//! socket, and `advice` turns recent traffic into the doctor's findings.

mod advice;
mod api;
mod auth;
mod bans;
mod browse;
mod client;
mod control;
mod dashboard;
mod metrics;
mod pools;
mod renew;
mod reports;
mod web;

pub use advice::{Finding, Findings, PoolWork, SiteCookies, diagnose};
pub use api::{WarmOutcome, Warmed};
pub use bans::{Ban, BanList, Banned, Unbanned};
pub use client::AdminClient;
pub use control::serve;
pub use forecourt_keeper::ClientError;
pub use pools::{ChangedServer, ServerSelector};
pub use renew::Renewals;
pub use reports::HistoryReport;
pub use web::serve_web;
