//! The requests that a change would have spared the application, and the finding that they make.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

use forecourt_wire::syntax;

use super::Finding;
use super::case::{Case, seconds};

/// Fewer may be chance.
const LEAST_CASES: usize = 5;
const EXAMPLES: usize = 3;
const MAX_TEXT: usize = 160;

#[derive(Default)]
pub struct Waste<'a> {
    pub cases: Vec<&'a Case<'a>>,
    /// Those that had another body than the copy which would have answered them.
    pub changed: Vec<&'a Case<'a>>,
}

impl<'a> Waste<'a> {
    /// Replays requests through a cache in which each has this key and this lifetime, and keeps the hits.
    pub fn of_repeats<K: Hash + Eq>(requests: impl IntoIterator<Item = (&'a Case<'a>, K, Duration)>) -> Self {
        let (mut stored, mut waste) = (HashMap::new(), Self::default());
        for (case, key, lifetime) in requests.into_iter().filter(|(.., lifetime)| !lifetime.is_zero()) {
            let (time, body) = (case.sighting.time, case.sighting.body);
            match stored.get(&key) {
                Some((expires, first)) if time < *expires => {
                    waste.cases.push(case);
                    waste.changed.extend(Some(case).filter(|_| body.is_none() || body != *first));
                }
                _ => drop(stored.insert(key, (time + lifetime, body))),
            }
        }
        waste
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&Case) -> bool) {
        self.cases.retain(|case| stays(case));
        self.changed.retain(|case| stays(case));
    }

    /// Leaves out every page whose body has been seen to change.
    pub fn without_changing(mut self) -> Self {
        let changing: std::collections::HashSet<_> = self.changed.iter().map(|case| &case.url).collect();
        self.retain(|case| !changing.contains(&case.url));
        self
    }

    pub fn sameness(&self) -> String {
        match self.changed.len() {
            0 => "The bodies were identical.".into(),
            count => format!(
                "{count} of {} bodies differed from the copy that would have been served.",
                self.cases.len()
            ),
        }
    }

    /// With its cost, and the pages that cost most. `None` if there is too little to go by.
    pub fn to_finding(&self, kind: &str, title: String) -> Option<Finding> {
        let mut pages = BTreeMap::<_, (f64, u64)>::new();
        for case in &self.cases {
            let (time, count) = pages.entry(case.page_and_query().0).or_default();
            (*time, *count) = (*time + seconds(case.sighting), *count + u64::from(case.sighting.weight));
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
        (self.cases.len() >= LEAST_CASES).then(|| Finding {
            kind: kind.into(),
            title,
            seconds_lost,
            evidence,
            ..Finding::default()
        })
    }
}

/// A visitor's or an origin's text, fit for a line of a report.
pub fn brief(text: &[u8]) -> String {
    let more = if text.len() > MAX_TEXT { "…" } else { "" };
    format!("{}{more}", syntax::printable(&text[..text.len().min(MAX_TEXT)]))
}

/// As in "`a`, `b` and `c`", after the noun for one or for several.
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
