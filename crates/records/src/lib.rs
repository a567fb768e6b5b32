//! The data that the server cannot recreate, kept in SQLite: background jobs, view counts, and bans.
//!
//! Each change is a transaction that depends only on the file. So after an upgrade the old server can still
//! add the counts and results of the requests that it finishes, while the new one uses the same files.

pub mod bans;
pub mod jobs;
pub mod views;

mod database;

pub use database::{Database, DatabaseFault, DatabaseFormat, Error};
