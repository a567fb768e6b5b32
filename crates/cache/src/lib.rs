//! The HTTP cache: what may be stored, the stores in memory and on disk, fetches in flight, and purges.
//!
//! A request becomes a [`policy::Query`]. [`Cache::hit`] answers it if a fresh response is in memory.
//! Otherwise [`Cache::lookup`] gives a stored [`Entry`], another request's fetch to wait for, or a
//! [`FetchPermit`]. The holder of a permit asks the origin, and can store the response only with the
//! [`policy::Shareable`] that [`policy::admit`] returns. This crate never talks to an origin itself.

pub mod policy;

mod audit;
mod browse;
mod clock_steps;
mod content;
mod cookies;
mod copies;
mod disk;
mod entry;
mod fill;
mod flight;
mod history;
mod hit_for_miss;
mod inspect;
mod key;
mod large;
mod ledger;
mod logged_in;
mod lookup;
mod memory;
mod permit;
mod purge;
mod reason;
mod refill;
mod stamps;
mod store;
mod threads;
mod trust;

pub use browse::{Cursor, Tier, UrlListing};
pub use content::{Content, OpenBody};
pub use cookies::OriginCookies;
pub use disk::{DemandPoints, LargeBody, close_idle_files};
pub use entry::{Entry, Variant};
pub use history::{PurgeCause, PurgeEvent};
pub use inspect::Inspection;
pub use key::{Key, KeyRef, parameters_named};
pub use logged_in::{CopyFor, Grant, Login, Session, SessionFetch};
pub use lookup::{Lookup, LookupMode, Miss, WaitOutcome};
pub use permit::FetchPermit;
pub use purge::{Purge, PurgeField, PurgePattern, PurgeTarget};
pub use reason::{CacheStatus, Forward, Handling, Reason, ServedFrom};
pub use refill::{MAX_REFILLS, PurgedPage};
pub use store::{Cache, CacheUsage, Limits, NotDurable, PurgeScope};
pub use threads::CacheThreads;
pub use trust::LeaseStart;
