//! What is known about who sends a request: logins and cookies, passes, and search engines. It decides only a request's
//! place in its pool's queue, and never what the request may see.
//!
//! `pipeline/standing.rs` puts these parts together for one request. A hit uses none of them.

mod budgets;
mod challenged;
mod engines;
mod file;
mod pass;
pub mod purpose;
mod sessions;
pub mod work;

use std::net::IpAddr;
use std::path::PathBuf;

use aws_lc_rs::hmac;
use forecourt_runtime::Log;
use forecourt_wire::syntax;

pub use budgets::Budgets;
pub use challenged::RecentChallenges;
pub use engines::SearchEngines;
pub use pass::{Pass, PassKeys};
pub use sessions::{LOGIN, Sessions, Trust};

use file::{EvidenceFile, StoredEvidence};

/// Each table has one entry for this many bytes of `memory`, so that together they take less than 1% of it.
const MEMORY_PER_ENTRY: u64 = 64 << 10;

/// All evidence. It outlasts reloads, and the sessions and the key for passes outlast the process too.
pub struct Evidence {
    pub sessions: Sessions,
    pub passes: PassKeys,
    pub budgets: Budgets,
    pub challenged: RecentChallenges,
    pub engines: SearchEngines,
    file: EvidenceFile,
}

impl Evidence {
    /// Starts from what an earlier server has left in the file at `path`.
    pub fn open(path: PathBuf, memory: u64, log: Log) -> Self {
        let entries = (memory / MEMORY_PER_ENTRY).min(65_536) as usize;
        let (file, stored) = EvidenceFile::open(path, log);
        let StoredEvidence { pass_key, session_key, sessions } = stored.unwrap_or_else(|| StoredEvidence {
            pass_key: random_key(),
            session_key: random_key(),
            sessions: Vec::new(),
        });
        Self {
            sessions: Sessions::new(session_key, sessions, entries),
            passes: PassKeys::new(pass_key),
            budgets: Budgets::new(entries),
            challenged: RecentChallenges::new(4 * entries),
            engines: SearchEngines::new(entries / 4),
            file,
        }
    }

    /// Writes the file if anything has changed. This call blocks.
    pub fn save(&self) {
        // Both flags must be cleared, so `|` is used and not `||`.
        let has_changed = || self.sessions.take_changed() | self.passes.take_changed();
        self.file.save(has_changed, || StoredEvidence {
            pass_key: self.passes.key(),
            session_key: self.sessions.key().into(),
            sessions: self.sessions.to_stored(),
        });
    }

    /// Writes the file for the last time, before another server takes it over.
    pub fn close(&self) {
        self.save();
        self.file.close();
    }
}

fn random_key() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random numbers");
    syntax::hex(&bytes)
}

fn to_hmac_key(text: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())
}

/// The first 64 bits of an HMAC over these parts, of which only the last may hold a line feed.
fn keyed_hash(key: &hmac::Key, parts: &[&[u8]]) -> u64 {
    let tag = hmac::sign(key, &parts.join(&b'\n'));
    u64::from_be_bytes(*tag.as_ref().first_chunk().expect("SHA-256 gives 32 bytes"))
}

/// What tells one client's address from another's. For IPv6 that is the /64.
fn network_bytes(address: IpAddr) -> [u8; 16] {
    crate::client::network_of(address).to_be_bytes()
}
