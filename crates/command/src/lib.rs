//! What all commands share, whichever crate holds them: printing, the exit status of a failure, and finding the
//! configuration file and its running server.

pub mod init;
pub mod instance;
pub mod output;

mod failure;

pub use failure::Failure;
