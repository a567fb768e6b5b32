//! What any response, shared or not, tells about credentials: their names, and that one is no longer valid.

use forecourt_cache::Purge;
use forecourt_config::LoggedIn;
use forecourt_wire::ResponseHead;

use crate::evidence::{LOGIN, Trust};
use crate::pipeline::Task;

/// Records the names in a response's `Forecourt-Login`.
pub fn learn_credentials(task: &Task, response: &ResponseHead) {
    if task.rules.cache.logged_in == LoggedIn::Shared {
        task.shared().cache.learn_credentials(task.site.name(), response.headers.list(LOGIN));
    }
}

/// Ends the request's sessions, if its response is a 401 or changes a credential. It returns the purges that do the same
/// on other fronts, or in the server that has replaced this one.
pub fn end_sessions(task: &Task, response: &ResponseHead) -> Vec<Purge> {
    let (shared, site) = (task.shared(), task.site.name());
    let has_others = shared.cluster.is_some() || shared.successor.get().is_some();
    // Anybody can have a made-up cookie deleted, and must not be able to fill the ledger that way.
    let is_real = |name: &[u8], value: &[u8]| {
        let known = || shared.evidence.sessions.find(site, name, value, shared.clock.now());
        has_others && known().is_some_and(|known| known.trust == Trust::Confirmed)
    };
    shared.cache.end_sessions(site, &task.request.headers, response, is_real)
}
