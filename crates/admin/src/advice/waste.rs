//! Collects the misses that a change would have avoided, and turns them into a finding.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

use forecourt_wire::syntax;

use super::Finding;
use super::miss::{SampledMiss, seconds};

/// Fewer misses than this may be chance, and make no finding.
const MIN_MISSES: usize = 5;
const EXAMPLES: usize = 3;
const MAX_TEXT: usize = 160;

/// The misses that a change of settings would have turned into hits.
#[derive(Default)]
pub struct Waste<'a> {
    pub misses: Vec<&'a SampledMiss<'a>>,
    /// The misses whose body differed from the cached copy that would have answered them.
    pub changed: Vec<&'a SampledMiss<'a>>,
}

impl<'a> Waste<'a> {
    /// Replays requests through a simulated cache, each with the given key and lifetime, and collects the hits.
    pub fn of_repeats<K: Hash + Eq>(
        requests: impl IntoIterator<Item = (&'a SampledMiss<'a>, K, Duration)>,
    ) -> Self {
        let (mut stored, mut waste) = (HashMap::new(), Self::default());
        for (miss, key, lifetime) in requests.into_iter().filter(|(.., lifetime)| !lifetime.is_zero()) {
            let (time, body) = (miss.sampled.time, miss.sampled.body);
            match stored.get(&key) {
                Some((expires, first)) if time < *expires => {
                    waste.misses.push(miss);
                    waste.changed.extend((body.is_none() || body != *first).then_some(miss));
                }
                _ => drop(stored.insert(key, (time + lifetime, body))),
            }
        }
        waste
    }

    /// Keeps only the misses for which `stays` is true.
    pub fn retain(&mut self, mut stays: impl FnMut(&SampledMiss) -> bool) {
        self.misses.retain(|miss| stays(miss));
        self.changed.retain(|miss| stays(miss));
    }

    /// Leaves out every page whose body has been seen to change.
    pub fn without_changing(mut self) -> Self {
        let changing: std::collections::HashSet<_> = self.changed.iter().map(|miss| &miss.url).collect();
        self.retain(|miss| !changing.contains(&miss.url));
        self
    }

    /// A sentence of evidence on whether the cached copies would have been right.
    pub fn sameness(&self) -> String {
        match self.changed.len() {
            0 => "The bodies were identical.".into(),
            count => format!(
                "{count} of {} bodies differed from the copy that would have been served.",
                self.misses.len()
            ),
        }
    }

    /// A finding with the time lost and the costliest pages. `None` if there are too few misses to judge by.
    pub fn to_finding(&self, kind: &str, title: String) -> Option<Finding> {
        let mut pages = BTreeMap::<_, (f64, u64)>::new();
        for miss in &self.misses {
            let (time, count) = pages.entry(miss.page_and_query().0).or_default();
            (*time, *count) = (*time + seconds(miss.sampled), *count + u64::from(miss.sampled.weight));
        }
        let mut pages: Vec<_> = pages.into_iter().collect();
        pages.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        let (seconds_lost, requests) =
            pages.iter().fold((0.0, 0), |sum, (_, own)| (sum.0 + own.0, sum.1 + own.1));
        let mut evidence = vec![format!("{requests} requests need not have reached the application.")];
        let example = |(page, (time, count)): &(&str, (f64, u64))| {
            format!("{count} for {}, in {time:.1} s", brief(page.as_bytes()))
        };
        evidence.extend(pages.iter().take(EXAMPLES).map(example));
        let finding = Finding { kind: kind.into(), title, seconds_lost, evidence, ..Finding::default() };
        (self.misses.len() >= MIN_MISSES).then_some(finding)
    }
}

/// A visitor's or an origin's text, shortened and safe to print in a report.
pub fn brief(text: &[u8]) -> String {
    let more = if text.len() > MAX_TEXT { "…" } else { "" };
    format!("{}{more}", syntax::printable(&text[..text.len().min(MAX_TEXT)]))
}

/// A noun in the singular or the plural, followed by names, as in "cookies `a`, `b` and `c`".
pub fn named(noun: &str, names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().take(5).map(|name| format!("`{}`", brief(name.as_bytes()))).collect();
    match &quoted[..] {
        [] => format!("{noun}s"),
        [only] => format!("{noun} {only}"),
        _ if names.len() > quoted.len() => {
            format!("{noun}s {} and {} more", quoted.join(", "), names.len() - quoted.len())
        }
        [most @ .., last] => format!("{noun}s {} and {last}", most.join(", ")),
    }
}
