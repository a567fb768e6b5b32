//! The server: listeners, one event loop for each core, and the pipeline that every request goes through.

mod access_log;
mod compress;
mod establish;
mod files;
mod guards;
mod http1;
mod listen;
mod memory;
mod multiplex;
mod pipeline;
mod purge;
mod server;
mod state_dir;
mod stats;
mod tls;
mod worker;

pub use guards::signed::sign;
pub use pipeline::{Pipeline, Response};
pub use purge::{Order, OrderError, Target};
pub use server::{Server, Shared, StartError};
pub use state_dir::StateDir;
pub use stats::{MemoryReport, Report, Requests};
pub use tls::check_certificates;
