//! The cache: what may be stored, the stores in memory and on disk, fetches in flight, and purges.

pub mod policy;

mod browse;
mod clock_steps;
mod content;
mod cookies;
mod copies;
mod disk;
mod entry;
mod fill;
mod flight;
mod inspect;
mod key;
mod ledger;
mod lookup;
mod memory;
mod permit;
mod purge;
mod reason;
mod room;
mod stamps;
mod store;
mod trust;
mod uncacheable;
mod upkeep;

pub use browse::{Cursor, Tier, UrlListing};
pub use content::{Content, OpenBody};
pub use cookies::OriginCookies;
pub use disk::{DemandPoints, LargeBody, close_idle_files};
pub use entry::Entry;
pub use inspect::Inspection;
pub use key::{Key, KeyRef, parameters_named};
pub use lookup::{Lookup, LookupMode, Miss, WaitOutcome};
pub use permit::FetchPermit;
pub use purge::{Purge, PurgeField, PurgePattern, PurgeTarget};
pub use reason::{CacheStatus, Forward, Handling, Reason, ServedFrom};
pub use store::{Cache, CacheUsage, Limits, NotDurable, PurgeScope};
pub use trust::LeaseStart;
pub use upkeep::CacheThreads;
