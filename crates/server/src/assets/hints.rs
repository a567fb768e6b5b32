//! The Early Hints of pages, which outlast their stored copies: it is after a purge that they are of use.

use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_runtime::{Budget, Charge};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

/// The policy's stamp, and the page's URL.
type Key = (u32, String);
type Value = Arc<(String, Charge)>;

pub struct EarlyHints {
    pages: Cache<Key, Value, BySize, foldhash::quality::RandomState>,
    budget: Budget,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Value> for BySize {
    fn weight(&self, key: &Key, value: &Value) -> u64 {
        footprint(key, &value.0) as u64
    }
}

impl EarlyHints {
    pub fn new(budget: &Budget) -> Self {
        let capacity = budget.limit() as u64 / 16;
        let options =
            OptionsBuilder::new().weight_capacity(capacity).shards(1).build().expect("the capacity is set");
        let pages = Cache::with_options(options, BySize, Default::default(), DefaultLifecycle::default());
        Self { pages, budget: budget.clone() }
    }

    /// The value of `Link`.
    pub fn get(&self, query: &Query) -> Option<String> {
        self.pages.get(&key(query)).map(|value| value.0.clone())
    }

    /// With no links, it forgets the page.
    pub fn set(&self, query: &Query, links: String) {
        let key = key(query);
        match self.budget.try_charge_extra(footprint(&key, &links)).filter(|_| !links.is_empty()) {
            Some(charge) => self.pages.insert(key, Arc::new((links, charge))),
            None => drop(self.pages.remove(&key)),
        }
    }
}

fn key(query: &Query) -> Key {
    let url = query.key.parts();
    (query.policy.stamp.current, [url.scheme().as_str(), " ", url.authority(), url.target()].concat())
}

fn footprint(key: &Key, links: &str) -> usize {
    key.1.len() + links.len() + 200
}
