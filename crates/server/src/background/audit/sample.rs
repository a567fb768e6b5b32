//! Chooses the pages to audit: at random, and the more likely the more often they are served.

use std::sync::{Arc, Weak};
use std::time::Duration;

use forecourt_cache::Entry;
use forecourt_cache::policy::reports;
use forecourt_config::{Rules, Sites};
use forecourt_runtime::event_loop;
use forecourt_wire::url;

use crate::assets::MAX_LENGTH;
use crate::pipeline::stranger;
use crate::shared::Shared;

/// How many pages one pass over the cache chooses.
const PAGES: usize = 8;
/// A younger page has had little time to go wrong.
const MIN_AGE: Duration = Duration::from_secs(60);
/// How many bytes of a changed page's URL are kept for the doctor.
pub const MAX_URL: usize = 300;

/// Draws some pages. In a new round, those that have been audited before can be drawn again.
pub async fn draw(shared: &Arc<Shared>, is_new_round: bool) -> Vec<Weak<Entry>> {
    if !shared.plan.sites.iter().any(|site| site.has_audit) {
        return Vec::new();
    }
    let shared = shared.clone();
    let scan = move || {
        if is_new_round {
            shared.cache.forget_audits();
        }
        // Weighted reservoir sampling (Efraimidis and Spirakis): each page draws a lot, and the highest lots win.
        let mut winners: Vec<(f64, Weak<Entry>)> = Vec::new();
        shared.cache.for_each_auditable(MIN_AGE, |entry| {
            let lot = fastrand::f64().ln() / f64::from(entry.uses().max(1));
            let rank = winners.partition_point(|(other, _)| *other >= lot);
            if rank < PAGES && is_eligible(entry, &shared.plan.sites) {
                winners.insert(rank, (lot, Arc::downgrade(entry)));
                winners.truncate(PAGES);
            }
        });
        Ok(winners.into_iter().map(|(_, entry)| entry).collect())
    };
    event_loop::off_loop(scan).await.unwrap_or_default()
}

/// Whether pages are audited under these rules. Behind a login, the origin may expect a user, and the audit has none.
pub fn is_audited_under(rules: &Rules) -> bool {
    rules.cache.audit == Some(true) && !rules.guards.iter().any(|guard| guard.authenticates())
}

fn is_eligible(entry: &Entry, sites: &Sites) -> bool {
    let key = entry.key();
    let host = url::host_of(key.authority().as_bytes());
    // A link with a query may confirm or cancel something. An application that tracks its reads would have said so.
    let is_plain_read = key.path() == key.target() || entry.field(reports::DEPENDS).is_some();
    is_plain_read
        && sites
            .find(host)
            .is_some_and(|site| site.has_audit && is_audited_under(&site.rules(host, key.target())))
        && entry.content().length().is_some_and(|length| length <= MAX_LENGTH as u64)
        && stranger::is_comparable(&entry.head())
}
