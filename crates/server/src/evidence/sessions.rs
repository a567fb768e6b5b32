//! The credentials that are known to be real: those that an application has confirmed as logins, and the cookies that
//! we saw it set. Only a keyed hash of each is kept.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_lc_rs::hmac;
use forecourt_wire::{Name, Timestamp, syntax};
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::{keyed_hash, to_hmac_key};

/// The response header by which an application names the request's credential that belongs to a logged-in user.
pub const LOGIN: Name = Name::new("Forecourt-Login");

/// How many seconds a credential counts for after it was last set or confirmed.
const LIFETIME: u64 = 14 * 86_400;
/// A confirmation is recorded again only after this many seconds, so that the file is seldom written.
const RENEW_AFTER: u64 = 3600;

/// Why a credential is believed, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// The cookie was set in the answer to a GET, so a crawler may have one too.
    Set,
    /// The cookie was set in the answer to a form, as a login's is.
    SetByForm,
    Confirmed,
}

/// What is known about one credential.
#[derive(Clone, Copy)]
pub struct Session {
    pub trust: Trust,
    /// The client in the queue. A cookie that replaces another keeps this.
    pub client: u64,
    /// In seconds since 1970.
    since: u64,
    /// A password could be guessed from its hash, so it is not written to disk.
    is_password: bool,
}

/// A row of the file: the credential's hash, and the first three fields of its [`Session`].
pub type StoredSession = (u64, Trust, u64, u64);

pub struct Sessions {
    key_text: String,
    key: hmac::Key,
    /// One table for each [`Trust`]. An application may set a cookie for each request of a crawl, and those must push
    /// out no login.
    tables: [Cache<u64, Session>; 3],
    has_changed: AtomicBool,
}

impl Sessions {
    pub(super) fn new(key_text: String, stored: Vec<StoredSession>, entries: usize) -> Self {
        let tables = std::array::from_fn(|_| Cache::new(entries));
        let sessions = Self { key: to_hmac_key(&key_text), key_text, tables, has_changed: false.into() };
        for (hash, trust, client, since) in stored {
            sessions.table(trust).insert(hash, Session { trust, client, since, is_password: false });
        }
        sessions
    }

    /// What is known about a site's cookie, or about its `Authorization`.
    pub fn find(&self, site: &str, name: &[u8], value: &[u8], now: Timestamp) -> Option<Session> {
        self.get(self.hash(site, name, value), now)
    }

    /// Whether the site's application has been confirming logins. Its unconfirmed cookies are then no logins.
    pub fn confirms_logins(&self, site: &str, now: Timestamp) -> bool {
        self.find(site, b"", b"", now).is_some()
    }

    /// Records that the application has confirmed a credential.
    pub fn confirm(&self, site: &str, name: &[u8], value: &[u8], now: Timestamp) {
        let is_password = name == b"Authorization" && !syntax::starts_with_ignore_case(value, "Bearer ");
        // The entry without a name stands for the site itself.
        for (hash, is_password) in
            [(self.hash(site, name, value), is_password), (self.hash(site, b"", b""), false)]
        {
            let (known, since) = (self.get(hash, now), now.0 / 1000);
            if known.is_none_or(|known| known.trust != Trust::Confirmed || since >= known.since + RENEW_AFTER)
            {
                let client = known.map_or(hash, |known| known.client);
                self.insert(hash, Session { trust: Trust::Confirmed, client, since, is_password });
            }
        }
    }

    /// Records a cookie that the application is setting. `replaced` is the request's cookie of the same name.
    pub fn note_set(
        &self,
        site: &str,
        (name, value): (&[u8], &[u8]),
        trust: Trust,
        replaced: Option<Session>,
        now: Timestamp,
    ) {
        let hash = self.hash(site, name, value);
        // The new value may be that of a visitor who has logged out, so it needs a confirmation of its own.
        let inherited = replaced.map(|old| Session { trust: old.trust.min(Trust::SetByForm), ..old });
        let earlier = self.get(hash, now).or(inherited);
        let (trust, client) =
            earlier.map_or((trust, hash), |earlier| (trust.max(earlier.trust), earlier.client));
        self.insert(hash, Session { trust, client, since: now.0 / 1000, is_password: false });
    }

    /// Forgets a cookie that the application is deleting, as it does at a logout.
    pub fn forget(&self, site: &str, name: &[u8], value: &[u8]) {
        let hash = self.hash(site, name, value);
        let removed = self.tables.each_ref().map(|table| table.remove(&hash));
        self.has_changed.fetch_or(removed.iter().any(Option::is_some), Relaxed);
    }

    pub(super) fn key(&self) -> &str {
        &self.key_text
    }

    pub(super) fn take_changed(&self) -> bool {
        self.has_changed.swap(false, Relaxed)
    }

    pub(super) fn to_stored(&self) -> Vec<StoredSession> {
        let kept = self.tables.iter().flat_map(Cache::iter).filter(|(_, session)| !session.is_password);
        kept.map(|(hash, Session { trust, client, since, .. })| (hash, trust, client, since)).collect()
    }

    fn hash(&self, site: &str, name: &[u8], value: &[u8]) -> u64 {
        keyed_hash(&self.key, &[site.as_bytes(), name, value])
    }

    fn get(&self, hash: u64, now: Timestamp) -> Option<Session> {
        let current = |table: &Cache<u64, Session>| {
            table.get(&hash).filter(|session| now.0 / 1000 < session.since.saturating_add(LIFETIME))
        };
        self.tables.iter().rev().find_map(current)
    }

    fn insert(&self, hash: u64, session: Session) {
        self.table(session.trust).insert(hash, session);
        self.has_changed.store(true, Relaxed);
    }

    fn table(&self, trust: Trust) -> &Cache<u64, Session> {
        &self.tables[trust as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000);

    #[test]
    fn a_cookie_for_each_request_of_a_crawl_fills_a_bounded_table_and_pushes_out_no_login() {
        let sessions = Sessions::new("key".into(), Vec::new(), 256);
        sessions.note_set("site", (b"id", b"editor"), Trust::SetByForm, None, NOW);
        for number in 0..5000u32 {
            sessions.note_set("site", (b"id", &number.to_be_bytes()), Trust::Set, None, NOW);
        }
        assert!(sessions.to_stored().len() <= 257);
        assert!(sessions.find("site", b"id", b"editor", NOW).is_some());
    }

    #[test]
    fn cookies_from_forms_push_out_no_confirmed_login() {
        let sessions = Sessions::new("key".into(), Vec::new(), 256);
        sessions.confirm("site", b"id", b"editor", NOW);
        for number in 0..5000u32 {
            sessions.note_set("site", (b"id", &number.to_be_bytes()), Trust::SetByForm, None, NOW);
        }
        assert!(sessions.find("site", b"id", b"editor", NOW).is_some());
    }

    #[test]
    fn a_login_counts_on_its_own_site_until_it_expires_and_a_password_is_not_stored() {
        let sessions = Sessions::new("key".into(), Vec::new(), 256);
        let credentials =
            [(&b"id"[..], &b"1"[..]), (b"Authorization", b"Bearer 1"), (b"Authorization", b"Basic 1")];
        credentials.iter().for_each(|(name, value)| sessions.confirm("site", name, value, NOW));
        let restored = Sessions::new("key".into(), sessions.to_stored(), 256);
        let known = |sessions: &Sessions, site, now| {
            credentials.map(|(name, value)| sessions.find(site, name, value, now).is_some())
        };
        assert_eq!(known(&sessions, "site", NOW), [true; 3]);
        assert_eq!(known(&restored, "site", NOW), [true, true, false]);
        assert_eq!(known(&sessions, "other", NOW), [false; 3]);
        assert_eq!(known(&sessions, "site", Timestamp(NOW.0 + LIFETIME * 1000)), [false; 3]);
    }
}
