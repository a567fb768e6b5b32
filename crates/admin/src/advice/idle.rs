//! Which cookies or parameters make no difference to a page.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use forecourt_server::insight::Fingerprint;

/// Only so many of the commonest names are tried.
const MAX_NAMES: usize = 16;

/// One answer, and the values that it was made for.
pub struct Trial<'a> {
    pub page: &'a str,
    pub values: Vec<(&'a str, &'a str)>,
    pub body: Fingerprint,
}

/// The names without which the most requests become the same, while no two of those had different bodies.
///
/// It is not enough to try each by itself. Beside a parameter that is new every time, any other looks idle.
pub fn names<'a>(trials: &[Trial<'a>], may_ignore: impl Fn(&str) -> bool) -> BTreeSet<&'a str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    let all = trials.iter().flat_map(|trial| &trial.values).map(|(name, _)| *name);
    all.filter(|name| may_ignore(name)).for_each(|name| *counts.entry(name).or_default() += 1);
    let mut common: Vec<_> = counts.into_iter().collect();
    common.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let (mut idle, mut most) = (BTreeSet::new(), 0);
    let all: BTreeSet<_> = common.into_iter().take(MAX_NAMES).map(|(name, _)| name).collect();
    // Names that always come together are idle only together, so this starts from all of them as well as from none.
    let all_but_one = all.iter().map(|name| &all - &BTreeSet::from([*name]));
    for choice in all_but_one.chain([all.clone()]) {
        if let Some(count) = merged(trials, &choice).filter(|count| *count > most) {
            (idle, most) = (choice, count);
        }
    }
    for name in &all {
        let more = &idle | &BTreeSet::from([*name]);
        if let Some(count) = merged(trials, &more).filter(|count| *count > most) {
            (idle, most) = (more, count);
        }
    }
    for name in idle.clone() {
        idle.remove(name);
        if merged(trials, &idle) != Some(most) {
            idle.insert(name);
        }
    }
    idle
}

/// How many fewer different requests there are without these names. `None` if that mixes up bodies.
fn merged(trials: &[Trial], ignored: &BTreeSet<&str>) -> Option<usize> {
    let mut groups = HashMap::<_, (HashSet<_>, HashSet<_>)>::new();
    for Trial { page, values, body } in trials {
        let rest: Vec<_> = values.iter().filter(|(name, _)| !ignored.contains(name)).collect();
        let (requests, bodies) = groups.entry((page, rest)).or_default();
        requests.insert(values);
        bodies.insert(body);
    }
    let saved = |(requests, bodies): &(HashSet<_>, HashSet<_>)| {
        (requests.len() == 1 || bodies.len() == 1).then_some(requests.len() - 1)
    };
    groups.values().map(saved).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle(answers: &[(&'static str, u64)]) -> Vec<&'static str> {
        let trial = |(query, hash): &(&'static str, u64)| Trial {
            page: "/",
            values: query.split('&').filter_map(|pair| pair.split_once('=')).collect(),
            body: Fingerprint { hash: *hash, length: 1 },
        };
        names(&answers.iter().map(trial).collect::<Vec<_>>(), |_| true).into_iter().collect()
    }

    #[test]
    fn a_search_term_is_not_idle_although_most_terms_find_nothing() {
        assert_eq!(
            idle(&[("q=a&t=1", 0), ("q=b&t=2", 0), ("q=c&t=3", 0), ("q=d&t=4", 1), ("q=d&t=5", 1)]),
            ["t"]
        );
        assert!(idle(&[("q=a", 0), ("q=b", 0), ("q=c", 1)]).is_empty());
    }

    #[test]
    fn names_that_change_together_are_found_and_one_that_never_changes_is_not() {
        assert_eq!(idle(&[("a=1&b=1&c=0", 0), ("a=2&b=2&c=0", 0)]), ["a", "b"]);
        assert_eq!(idle(&[("a=1&x=1&y=1", 1), ("a=2&x=1&y=1", 1), ("x=2&y=1", 2), ("x=1&y=2", 3)]), ["a"]);
    }

    #[test]
    fn an_edit_between_two_equal_requests_says_nothing() {
        assert_eq!(idle(&[("p=1", 1), ("p=1", 2), ("p=2&a=1", 3), ("p=2&a=2", 3)]), ["a"]);
    }
}
