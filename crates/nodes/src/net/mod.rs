//! Connections between machines.

mod line;
mod listen;
mod lobby;
mod open;
mod tunnels;

pub use line::Line;
pub use listen::{Task, listen_local, listen_on, listen_tcp};
pub use open::{Caller, call, keep_accepting};
pub use tunnels::{Tag, Tunnels, connect_local};
