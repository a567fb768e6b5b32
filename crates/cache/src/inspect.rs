//! Reports what a lookup would find without changing anything, for `forecourt explain`.

use std::sync::Arc;

use forecourt_runtime::ThreadPool;

use crate::disk::READ_TIMEOUT;
use crate::policy::Query;
use crate::{Cache, Entry, Reason};

/// What the cache holds for one request.
pub struct Inspection {
    /// The stored response that the request could use, whether fresh or stale.
    pub entry: Option<Arc<Entry>>,
    /// Why the request would not be a plain hit.
    pub reason: Option<Reason>,
    /// All variants of the URL, including those for other visitors.
    pub copies: Vec<Arc<Entry>>,
    pub is_only_on_disk: bool,
}

impl Cache {
    /// Looks a request up. Unlike [`Cache::lookup`], this does not count as a use, starts no fetch, and loads
    /// nothing into memory.
    pub async fn inspect(self: &Arc<Self>, query: &Query<'_>) -> Inspection {
        let (cache, key, in_memory) =
            (self.clone(), query.key.clone().into_owned(), self.memory.peek(query.key.hash()));
        let is_only_on_disk = in_memory.is_none();
        let variants = match in_memory {
            None => {
                let load = move || Ok(cache.load(&key));
                ThreadPool::Reading.run_unless_stalled(READ_TIMEOUT, load).await.unwrap_or_default()
            }
            found => found,
        };
        let (copies, now) =
            (variants.map(|all| all.entries().to_vec()).unwrap_or_default(), self.clock.now());
        let entry = copies.iter().find(|entry| self.may_use(entry, query) && entry.is_still_for(query, now));
        let reason = match entry.map(|entry| entry.lifetime()).filter(|life| !query.rejects(life, now)) {
            _ if entry.is_some_and(|entry| self.may_be_purged(entry, now)) => Some(Reason::CutOff),
            Some(lifetime) if lifetime.is_fresh(now) => None,
            Some(lifetime) if lifetime.is_in_grace(now) => Some(Reason::Grace),
            Some(lifetime) if query.accepts_stale(&lifetime, now) => Some(Reason::StaleAccepted),
            _ => Some(self.why_not(entry, &copies, query, now)),
        };
        Inspection { entry: entry.cloned(), reason, is_only_on_disk, copies }
    }
}
