//! Remembers each page's 103 Early Hints. They are kept apart from the cache, because they are most useful
//! after a purge, while the page is being fetched again.

use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_runtime::{Budget, Charge};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

/// The policy's stamp, and the page's URL.
type HintsKey = (u32, String);
type Value = Arc<(String, Charge)>;

/// The hints of recent pages, within a sixteenth of the memory budget.
pub struct EarlyHints {
    pages: Cache<HintsKey, Value, HintsWeight, foldhash::quality::RandomState>,
    budget: Budget,
}

#[derive(Clone)]
struct HintsWeight;

impl Weighter<HintsKey, Value> for HintsWeight {
    fn weight(&self, key: &HintsKey, value: &Value) -> u64 {
        footprint(key, &value.0) as u64
    }
}

impl EarlyHints {
    pub fn new(budget: &Budget) -> Self {
        let capacity = budget.limit() as u64 / 16;
        let options =
            OptionsBuilder::new().weight_capacity(capacity).shards(1).build().expect("the capacity is set");
        let pages =
            Cache::with_options(options, HintsWeight, Default::default(), DefaultLifecycle::default());
        Self { pages, budget: budget.clone() }
    }

    /// The value of `Link` for this page, if it has hints.
    pub fn get(&self, query: &Query) -> Option<String> {
        self.pages.get(&key(query)).map(|value| value.0.clone())
    }

    /// Stores a page's hints. Empty `links` remove them.
    pub fn set(&self, query: &Query, links: String) {
        let key = key(query);
        match self.budget.try_charge_extra(footprint(&key, &links)).filter(|_| !links.is_empty()) {
            Some(charge) => self.pages.insert(key, Arc::new((links, charge))),
            None => drop(self.pages.remove(&key)),
        }
    }
}

fn key(query: &Query) -> HintsKey {
    let url = query.key.parts();
    (query.policy.stamp.current, [url.scheme().as_str(), " ", url.authority(), url.target()].concat())
}

fn footprint(key: &HintsKey, links: &str) -> usize {
    key.1.len() + links.len() + 200
}
