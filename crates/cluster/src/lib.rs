//! What several front servers share through Valkey or Redis: purges, bans, view counts and certificates.
//!
//! Valkey only carries messages. Each front keeps what it needs on its own disk, so Valkey may lose
//! everything at any time. One thread does all the talking to Valkey, and only requests that change something
//! wait for it.
//!
//! A purge goes from [`Cluster::purge`] into the `outbox`, which the `journal` saves to disk. In each
//! `round`, the `follower` appends the outbox to a Valkey stream and applies what the other fronts have
//! appended.

mod bans;
mod certificates;
mod change;
mod cluster;
mod follower;
mod fronts;
mod journal;
mod outbox;
mod pass_key;
mod receipt;
mod round;
mod seal;
mod status;
mod valkey;
mod views;

pub use change::WrittenUrl;
pub use cluster::{Cluster, ClusterSetup};
pub use fronts::FrontState;
pub use receipt::{MissingFront, PurgeReceipt};
pub use status::{ClusterState, ClusterStatus, FrontStatus};
pub use valkey::Valkey;

/// A random ID. It reveals nothing, and nothing depends on its being hard to guess.
fn random_id() -> String {
    let mut bytes = [0; 8];
    // Machines that were cloned may seed a generator alike.
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has random numbers");
    format!("{:016x}", u64::from_le_bytes(bytes))
}
