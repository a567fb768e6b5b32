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

pub use browse::{Cursor, Page, Tier};
pub use content::{Content, Opened};
pub use cookies::OriginCookies;
pub use disk::{Interest, LargeBody, close_idle_files};
pub use entry::Entry;
pub use inspect::Inspection;
pub use key::{Key, KeyRef, parameters_named};
pub use lookup::{Lookup, Miss, Role, Waited};
pub use permit::FetchPermit;
pub use purge::{Pattern, Purge, Selection, Subject};
pub use reason::{CacheStatus, Forward, Kind, Reason, Source};
pub use store::{Cache, Limits, NotDurable, Reach, Usage};
pub use trust::Moment;
pub use upkeep::Upkeep;
