//! Sharing pages among logged-in visitors who have the same rights (`cache.logged_in`).
//!
//! A request that is personal only by its credentials is a [`Login`]. The application says which [`Session`] a login
//! stands for, and only a session can make the [`crate::policy::Query`] for a copy of its class, or for its own. Such
//! copies are ordinary entries under keys of their own, so purges and fetches in flight need nothing new. They stay in
//! memory, as sessions do.

mod copies;
mod credentials;
mod generations;
mod sessions;

pub use copies::{CopyFor, Grant};
pub use credentials::Login;
pub use sessions::{Session, SessionFetch};

pub(crate) use credentials::{CredentialNames, LOGOUT_TAG};

use credentials::SiteCredentials;
use generations::Generations;
use sessions::SessionTable;

/// All that the cache knows about logged-in visitors, besides their copies.
pub(crate) struct LoggedIn {
    credentials: SiteCredentials,
    sessions: SessionTable,
    /// Advances for a credential when a response ends its sessions.
    logouts: Generations,
    /// Advances for a URL when it is written to. That outdates its copies for every class, whose keys are not known.
    pub writes: Generations,
}

impl LoggedIn {
    /// `capacity` is the most bytes that sessions may take.
    pub fn new(capacity: u64) -> Self {
        Self {
            credentials: SiteCredentials::default(),
            sessions: SessionTable::new(capacity),
            logouts: Generations::new(credentials::LOGOUT_SLOTS),
            writes: Generations::new(16 << 10),
        }
    }
}
