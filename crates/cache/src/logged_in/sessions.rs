//! The table of sessions: which class and which values each login stands for.
//!
//! A session is found by a keyed hash of the host, the settings and all of the request's credentials, so the table holds
//! no credential. Like an entry, it carries the number of the last purge before it was asked for, and is tested against
//! the newer ones before each use.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use forecourt_config::CachePolicy;
use forecourt_wire::cookie::cookies;
use forecourt_wire::{Headers, Timestamp};
use parking_lot::Mutex;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};
use slab::Slab;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Login;
use crate::Cache;
use crate::clock_steps::is_in_future;
use crate::content::allocation;
use crate::policy::sharing::SessionFacts;
use crate::policy::tags;

/// The bytes that the table spends on each session, including a share of the keys that it remembers after eviction.
const TABLE_COST: usize = 128;

pub(super) struct SessionTable {
    table: quick_cache::sync::Cache<u128, Arc<Session>, ByWeight, foldhash::quality::RandomState>,
    /// The secret key of the hash, which is SipHash. It ends with the process.
    secret: RandomState,
    /// For each request that may be answered with a session, the number of the last purge before it was sent.
    fetches: Mutex<Slab<u64>>,
}

/// What the application has said about one login. It has no `Debug`, since it holds a visitor's values.
pub struct Session {
    pub(super) facts: SessionFacts,
    authority: Box<str>,
    /// A hash of the request's values for the further cookies on which the class depends.
    cookie_hash: u64,
    asked: Timestamp,
    /// The sequence number up to which purges are known not to cover the session.
    checked: AtomicU64,
}

/// The right to record the session that one response describes. It must be taken before the request is sent, so that a
/// purge or a logout during the request ends that session too.
pub struct SessionFetch<'a> {
    cache: &'a Cache,
    site: &'a str,
    login: &'a Login,
    key: u128,
    began: u64,
    asked: Timestamp,
    slot: usize,
}

#[derive(Clone)]
struct ByWeight;

impl SessionTable {
    pub fn new(capacity: u64) -> Self {
        let shards = (capacity >> 20).clamp(1, 16) as usize;
        let options = OptionsBuilder::new().weight_capacity(capacity).shards(shards).build();
        let options = options.expect("the capacity is set");
        let table = quick_cache::sync::Cache::with_options(
            options,
            ByWeight,
            Default::default(),
            DefaultLifecycle::default(),
        );
        Self { table, secret: RandomState::new(), fetches: Mutex::default() }
    }
}

impl Session {
    /// The ID of the visitor's class.
    pub fn class(&self) -> &str {
        &self.facts.class
    }

    /// The application's description of the class, safe to print.
    pub fn about(&self) -> &str {
        &self.facts.about
    }

    /// When the application must be asked again.
    pub fn expires(&self) -> Timestamp {
        self.asked + self.facts.max_age
    }

    /// Whether both are sessions of one person in one class.
    pub fn is_like(&self, other: &Self) -> bool {
        self.facts.class == other.facts.class && self.facts.person == other.facts.person
    }

    /// The bytes that stand in this visitor's page for the marker of this name.
    #[inline]
    pub fn value(&self, name: &[u8]) -> Option<&[u8]> {
        self.facts.values.iter().find(|(own, _)| **own == *name).map(|(_, value)| &**value)
    }

    pub(super) fn depends_on_cookie(&self, name: &[u8]) -> bool {
        self.facts.cookies.iter().any(|own| **own == *name)
    }

    #[inline]
    fn hash_cookies(&self, request: &Headers) -> u64 {
        if self.facts.cookies.is_empty() {
            return 0;
        }
        let named = cookies(request).filter(|cookie| self.depends_on_cookie(cookie.name));
        named.fold(0, |hash, cookie| xxh3_64_with_seed(cookie.pair, hash))
    }
}

impl Weighter<u128, Arc<Session>> for ByWeight {
    fn weight(&self, _: &u128, session: &Arc<Session>) -> u64 {
        let SessionFacts { class, person, about, cookies, tags, values, max_age: _ } = &session.facts;
        let fixed = [class.len(), person.len(), about.len(), tags.len(), session.authority.len()];
        let lists = [16 + size_of::<Session>(), 16 * cookies.capacity(), 32 * values.capacity()];
        let blocks = (fixed.into_iter().chain(lists))
            .chain(cookies.iter().map(|name| name.len()))
            .chain(values.iter().flat_map(|(name, value)| [name.len(), value.len()]));
        (TABLE_COST + blocks.map(|size| allocation(size).max(32)).sum::<usize>()) as u64
    }
}

impl Cache {
    /// The session of a login, if it is known, has not ended, and no purge can have gone unnoticed. `request` and
    /// `policy` must be those from which the login was made.
    #[inline]
    pub fn session(&self, login: &Login, request: &Headers, policy: &CachePolicy) -> Option<Arc<Session>> {
        let now = self.clock.now();
        if !self.is_trusted_at(now) || is_in_future(self.latest.get(), now) {
            return None;
        }
        let session = self.logged_in.sessions.table.get(&self.session_key(login, request, policy))?;
        let holds = self.is_alive(&session, now) && session.hash_cookies(request) == session.cookie_hash;
        holds.then_some(session)
    }

    /// Whether a session has expired, or a purge since it was asked for has ended it.
    pub fn has_ended(&self, session: &Session) -> bool {
        !self.is_alive(session, self.clock.now())
    }

    /// Prepares to ask the application about a login.
    pub fn begin_session_fetch<'a>(
        &'a self,
        (site, login): (&'a str, &'a Login),
        request: &Headers,
        policy: &CachePolicy,
    ) -> SessionFetch<'a> {
        self.watch_clock();
        let (key, asked) = (self.session_key(login, request, policy), self.clock.now());
        let mut fetches = self.logged_in.sessions.fetches.lock();
        let began = self.ledger.sequence();
        SessionFetch { cache: self, site, login, key, began, asked, slot: fetches.insert(began) }
    }

    /// The number of sessions in the table, and the bytes that they take.
    pub fn session_usage(&self) -> (u64, u64) {
        let table = &self.logged_in.sessions.table;
        (table.len() as u64, table.weight())
    }

    /// The number of the last purge before the oldest [`SessionFetch`] began.
    pub(crate) fn oldest_session_fetch(&self) -> Option<u64> {
        self.logged_in.sessions.fetches.lock().iter().map(|(_, began)| *began).min()
    }

    /// Tests every session against the ledger, and removes those that have ended.
    pub(crate) fn sweep_sessions(&self) {
        let (table, now) = (&self.logged_in.sessions.table, self.clock.now());
        for (key, session) in table.iter() {
            if !self.is_alive(&session, now) {
                table.remove(&key);
            }
        }
    }

    pub(crate) fn clear_sessions(&self) {
        self.logged_in.sessions.table.clear();
    }

    #[inline]
    fn is_alive(&self, session: &Session, now: Timestamp) -> bool {
        now < session.expires()
            && !is_in_future(session.asked, now)
            && self
                .ledger
                .spares_session(&session.checked, &session.authority, || tags::split(&session.facts.tags))
    }

    /// The policy stamp is in the key because a site's routes may lead to several applications, each with its own classes.
    #[inline]
    fn session_key(&self, login: &Login, request: &Headers, policy: &CachePolicy) -> u128 {
        let mut low = self.logged_in.sessions.secret.build_hasher();
        (login.query.key().parts().authority(), policy.stamp.current, login.names.count()).hash(&mut low);
        for credential in login.names.in_request(request) {
            let logouts = self.logged_in.logouts.get(credential.slot());
            (credential.is_cookie, credential.name, credential.value, logouts).hash(&mut low);
        }
        let mut high = low.clone();
        high.write_u8(1);
        u128::from(high.finish()) << 64 | u128::from(low.finish())
    }
}

impl SessionFetch<'_> {
    /// Makes the session that the response describes. `sent` is the request as the origin got it.
    pub fn describe(&self, facts: SessionFacts, sent: &Headers) -> Arc<Session> {
        let authority = self.login.query.key().parts().authority().into();
        let mut session =
            Session { facts, authority, cookie_hash: 0, asked: self.asked, checked: self.began.into() };
        session.cookie_hash = session.hash_cookies(sent);
        Arc::new(session)
    }

    /// Keeps a session for later requests, unless it has ended already. With `None`, the known one is forgotten.
    pub fn record(self, session: Option<&Arc<Session>>) {
        let (cache, table) = (self.cache, &self.cache.logged_in.sessions.table);
        // If the response has named a further credential, the login may rest on one that is not in the key.
        let names = cache.logged_in.credentials.of(self.site);
        let has_all_credentials = names.is_some_and(|names| Arc::ptr_eq(&names, &self.login.names));
        match session {
            Some(session) if has_all_credentials && cache.is_alive(session, cache.clock.now()) => {
                table.insert(self.key, session.clone());
            }
            _ => drop(table.remove(&self.key)),
        }
    }
}

impl Drop for SessionFetch<'_> {
    fn drop(&mut self) {
        self.cache.logged_in.sessions.fetches.lock().remove(self.slot);
    }
}
