//! What the server keeps that nobody could make again: background jobs, and view counts.
//!
//! Each change is a transaction that relies on nothing but the file. So a server that has retired can still add the
//! counts and results of what it finishes, beside the one that has taken over.

pub mod jobs;
pub mod views;

mod database;

pub use database::{Database, DatabaseFault, DatabaseFormat, Error};
