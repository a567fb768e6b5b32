//! The one judgement of what is wrong now. The alerts, the API and `forecourt status` all use it.
//!
//! A server that has just taken over has not yet seen a pool fail, or work. So besides its troubles, a judgement lists
//! what it cannot tell. An alert that is open stays open until that is known.

mod certificates;
mod disks;
mod pools;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use certificates::CertificateTrouble;

use crate::shared::Shared;
use crate::trouble::{Trouble, TroubleId, TroubleKind};

/// How long an overload lasts after the last request that was refused, in milliseconds.
const REFUSAL_HOLD: u64 = 5000;
/// How long a new server needs to notice an overload that goes on, in milliseconds.
const TIME_TO_NOTICE: u64 = 10_000;

/// What is wrong at one moment. Whatever is in none of these lists is well.
#[derive(Default)]
pub struct Assessment {
    pub troubles: Vec<Trouble>,
    pub unknown: BTreeSet<TroubleId>,
    /// The kinds of which nothing is known, whatever their subject.
    pub unknown_kinds: BTreeSet<TroubleKind>,
}

impl Assessment {
    /// Whether this judgement can tell if there is such a trouble.
    pub fn knows(&self, id: &TroubleId) -> bool {
        !self.unknown.contains(id) && !self.unknown_kinds.contains(&id.0)
    }

    fn add(&mut self, kind: TroubleKind, subject: &str, title: String, detail: impl AsRef<str>) {
        self.troubles.push(Trouble::new(kind, subject, title, detail));
    }

    fn cannot_tell(&mut self, kind: TroubleKind, subject: &str) {
        self.unknown.insert(Trouble::new(kind, subject, "", "").id());
    }
}

/// The present troubles, with their beginnings where those are known.
pub async fn current(shared: &Arc<Shared>) -> Vec<Trouble> {
    let mut troubles = assess(shared).await.troubles;
    let beginnings = shared.trouble_state.beginnings.lock();
    troubles.iter_mut().for_each(|trouble| trouble.since = beginnings.get(&trouble.id()).copied());
    troubles
}

/// Judges the sites, pools, certificates, backups and disks.
pub async fn assess(shared: &Arc<Shared>) -> Assessment {
    let mut found = Assessment::default();
    for site in shared.plan.sites.iter() {
        if let Some(cause) = &site.fault {
            let title = format!("The site {} is broken, and answers with 503", site.name());
            found.add(TroubleKind::BrokenSite, site.name(), title, cause);
        }
    }
    disks::assess(shared, &mut found).await;
    let (now, uptime) = (shared.clock.ticks(), shared.clock.ticks() - shared.started);
    pools::assess(shared, uptime, &mut found);
    certificates::assess(shared, &mut found);
    if shared.trouble_state.last_refusal().is_some_and(|last| now < last + REFUSAL_HOLD) {
        let detail = "Requests are refused for lack of `memory` or of open files. The log says which.";
        // No pool with workers can have this name.
        found.add(TroubleKind::Overload, "the server", "The server is overloaded".into(), detail);
    }
    if uptime < TIME_TO_NOTICE {
        found.unknown_kinds.insert(TroubleKind::Overload);
    }
    found.troubles.sort_by_key(Trouble::id);
    found.troubles.dedup_by_key(|trouble| trouble.id());
    found
}
