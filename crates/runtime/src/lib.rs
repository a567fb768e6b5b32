//! What every part that does I/O stands on: the event loop, its timers and buffers, sockets, and streamed bodies.
//!
//! Most types here belong to the loop that made them, and cannot be sent to another thread.

pub mod atomic_file;
pub mod event_loop;
pub mod heartbeat;
pub mod http_client;
pub mod room;
pub mod unix;

mod ahead;
mod body;
mod budget;
mod inbound;
mod lane;
mod log;
mod pace;
mod reader;
mod recheck;
mod socket;
mod spare;
mod spool;
mod spool_file;
mod tether;
mod timer;
mod writer;

pub use body::{Body, FileSlice, Piece};
pub use budget::{Budget, Charge};
pub use inbound::BodyLimits;
pub use lane::Lane;
pub use log::Log;
pub use reader::Reader;
pub use recheck::Recheck;
pub use socket::{Presence, Socket, server_name};
pub use spool::Spooler;
pub use spool_file::SpoolFile;
pub use tether::Tether;
pub use timer::{Timer, within, within_for_client};
pub use writer::{SendError, Writer};

/// Why a message could not be read or written to its end.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Protocol(#[from] forecourt_wire::http1::Error),
    #[error("nothing moved for too long")]
    TimedOut,
    #[error("the body is larger than its limit")]
    TooLarge,
    /// Also for a client that is cut off to [make room](room).
    #[error("the memory for buffers is used up")]
    OutOfMemory,
}

impl Fault {
    pub fn is_out_of_files(&self) -> bool {
        matches!(self, Self::Io(error) if room::is_out_of_files(error))
    }
}
