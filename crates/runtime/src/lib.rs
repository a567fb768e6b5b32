//! The I/O layer under the other crates: the event loop, its timers and buffers, sockets, and streamed bodies.
//!
//! Most types here belong to the loop that made them, and cannot be sent to another thread.

pub mod atomic_file;
pub mod event_loop;
pub mod heartbeat;
pub mod http_client;
pub mod load_shedding;
pub mod unix;

mod body;
mod budget;
mod buffers;
mod inbound;
mod kill_guard;
mod log;
mod min_rate;
mod read_ahead;
mod reader;
mod socket;
mod spool;
mod spool_file;
mod stat_throttle;
mod thread_pool;
mod timer;
mod writer;

pub use body::{Body, FileSlice, Piece};
pub use budget::{Budget, Charge};
pub use inbound::BodyLimits;
pub use kill_guard::KillGuard;
pub use log::Log;
pub use reader::Reader;
pub use socket::{PeerState, Socket, server_name};
pub use spool::Spooler;
pub use spool_file::SpoolFile;
pub use stat_throttle::StatThrottle;
pub use thread_pool::ThreadPool;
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
    /// The memory budget is spent, or the client was cut off to [shed load](load_shedding).
    #[error("the memory for buffers is used up")]
    OutOfMemory,
}

impl Fault {
    /// Whether the process or the system has run out of file descriptors.
    pub fn is_out_of_files(&self) -> bool {
        matches!(self, Self::Io(error) if load_shedding::is_out_of_files(error))
    }
}
