//! The keeper: the parent process. It owns the listening sockets, starts and watches the server and the workers, and
//! handles no request. So the application outlives a crash of the server, and the sockets outlive both.
//!
//! All of it runs on one event loop. The keeper is not replaced by an upgrade, so it leaves the reading of the file to
//! the server, and knows only an [`Outline`] of it.

mod backoff;
mod change;
mod channel;
mod client;
mod commands;
mod crew;
mod folder;
mod keeper;
mod logs;
mod machine;
mod network_disk;
mod nodes;
mod presence;
mod process;
mod protocol;
mod repair;
mod report;
mod server;
mod systemd;
mod token;
mod waiting;

pub use channel::Channel;
pub use client::{Client, ClientError, StateSocket};
pub use commands::{Access, Command};
pub use crew::{State, read_env_file};
pub use folder::CONTROL_SOCKET;
pub use forecourt_control::Refusal;
pub use keeper::{Options, run};
pub use machine::Machine;
pub use network_disk::NetworkDisk;
pub use nodes::{Assignment, LinkOrder, NODES_FOLDER, News};
pub use process::{Launcher, User};
pub use protocol::{Answer, Call, Order, Outline, Preparation};
pub use report::{CrewReport, Report, WorkerReport};
pub use systemd::keep_capabilities_from_children;
pub use waiting::Waiting;
