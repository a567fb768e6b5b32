//! Connections between machines: opening them, the messages on them, and the tunnels that carry local connections.

mod conn;
mod handshakes;
mod listen;
mod open;
mod tunnels;

pub use conn::PeerConn;
pub use listen::{OwnedTask, listen_local, listen_on, listen_tcp};
pub use open::{IncomingCall, call, keep_accepting};
pub use tunnels::{TunnelTag, Tunnels, connect_local};
