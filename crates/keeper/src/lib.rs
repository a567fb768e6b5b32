//! The keeper: the parent process. It owns the listening sockets, starts and watches the server and the workers, and
//! handles no request. So the application outlives a crash of the server, and the sockets outlive both.
//!
//! All of it runs on one event loop. The keeper is not replaced by an upgrade, so it leaves the reading of the file to
//! the server, and knows only an [`Outline`](forecourt_control::Outline) of it.

mod backoff;
mod capacity;
mod change;
mod client;
mod commands;
mod dir;
mod group;
mod keeper;
mod logs;
mod marker;
mod network_disk;
mod nodes;
mod process;
mod repair;
mod reply_reader;
mod report;
mod server;
mod systemd;
mod token;

pub use capacity::Capacity;
pub use client::{ClientError, KeeperClient, StateSocket};
pub use commands::{DashboardAccess, KeeperCommand};
pub use dir::{CONTROL_SOCKET, give_up_root};
pub use forecourt_control::ControlError;
pub use group::{WorkerState, read_env_file};
pub use keeper::{KeeperOptions, run};
pub use network_disk::NetworkDisk;
pub use nodes::NODES_FOLDER;
pub use process::{Launcher, UnixUser};
pub use reply_reader::ReplyReader;
pub use report::{GroupReport, KeeperReport, WorkerReport};
pub use systemd::keep_capabilities_from_children;

type Result<T, E = ControlError> = std::result::Result<T, E>;
