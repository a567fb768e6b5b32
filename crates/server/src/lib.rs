//! The server: listeners, one event loop for each core, and the pipeline that every request goes through.

mod accept;
mod access_log;
mod assets;
mod compress;
mod establish;
mod files;
mod guards;
mod http1;
pub mod insight;
mod listen;
mod memory;
mod multiplex;
mod pipeline;
mod purge;
mod roster;
mod server;
mod shared;
mod state_dir;
mod stats;
mod tls;
mod worker;

pub use assets::minify_with;
pub use forecourt_records::jobs::QueueStatus;
pub use forecourt_records::views;
pub use forecourt_upstream::{CurrentRequest, Load, PoolStatus, ServerStatus};
pub use guards::signed::sign;
pub use listen::{Listeners, Sockets};
pub use pipeline::{Explanation, Pipeline, Response};
pub use purge::{Order, OrderError, Target};
pub use roster::{Lineage, Roster, Workers};
pub use server::{Editions, Prepared, Server, StartError};
pub use shared::{Lasting, Shared};
pub use state_dir::{Lock, StateDir};
pub use stats::{MemoryReport, Report, Requests};
pub use tls::check_certificates;
