//! Works out which cookies or query parameters make no difference to a page, by comparing the bodies of responses.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use forecourt_server::insight::Fingerprint;

/// Only this many of the most common names are tried.
const MAX_NAMES: usize = 16;

/// One response's body, and the cookies or parameters of its request.
pub struct Observation<'a> {
    pub page: &'a str,
    pub values: Vec<(&'a str, &'a str)>,
    pub body: Fingerprint,
}

/// The set of names whose removal makes the most requests identical, without merging two whose bodies differed.
///
/// Trying each name alone is not enough: beside a parameter that is new in every request, any other looks unused.
pub fn names<'a>(observed: &[Observation<'a>], may_ignore: impl Fn(&str) -> bool) -> BTreeSet<&'a str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    let all = observed.iter().flat_map(|observe| &observe.values).map(|(name, _)| *name);
    all.filter(|name| may_ignore(name)).for_each(|name| *counts.entry(name).or_default() += 1);
    let mut common: Vec<_> = counts.into_iter().collect();
    common.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let (mut unused, mut most) = (BTreeSet::new(), 0);
    let all: BTreeSet<_> = common.into_iter().take(MAX_NAMES).map(|(name, _)| name).collect();
    // Names that always change together can only be ignored together, so the search starts from the full set as well as
    // from the empty one.
    let all_but_one = all.iter().map(|name| &all - &BTreeSet::from([*name]));
    for choice in all_but_one.chain([all.clone()]) {
        if let Some(count) = merged(observed, &choice).filter(|count| *count > most) {
            (unused, most) = (choice, count);
        }
    }
    for name in &all {
        let more = &unused | &BTreeSet::from([*name]);
        if let Some(count) = merged(observed, &more).filter(|count| *count > most) {
            (unused, most) = (more, count);
        }
    }
    for name in unused.clone() {
        unused.remove(name);
        if merged(observed, &unused) != Some(most) {
            unused.insert(name);
        }
    }
    unused
}

/// How many fewer distinct requests there are without the ignored names. `None` if ignoring them merges requests whose
/// bodies differed.
fn merged(observed: &[Observation], ignored: &BTreeSet<&str>) -> Option<usize> {
    let mut groups = HashMap::<_, (HashSet<_>, HashSet<_>)>::new();
    for Observation { page, values, body } in observed {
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

    fn unused(answers: &[(&'static str, u64)]) -> Vec<&'static str> {
        let observe = |(query, hash): &(&'static str, u64)| Observation {
            page: "/",
            values: query.split('&').filter_map(|pair| pair.split_once('=')).collect(),
            body: Fingerprint { hash: *hash, length: 1 },
        };
        names(&answers.iter().map(observe).collect::<Vec<_>>(), |_| true).into_iter().collect()
    }

    #[test]
    fn a_search_term_is_not_idle_although_most_terms_find_nothing() {
        assert_eq!(
            unused(&[("q=a&t=1", 0), ("q=b&t=2", 0), ("q=c&t=3", 0), ("q=d&t=4", 1), ("q=d&t=5", 1)]),
            ["t"]
        );
        assert!(unused(&[("q=a", 0), ("q=b", 0), ("q=c", 1)]).is_empty());
    }

    #[test]
    fn names_that_change_together_are_found_and_one_that_never_changes_is_not() {
        assert_eq!(unused(&[("a=1&b=1&c=0", 0), ("a=2&b=2&c=0", 0)]), ["a", "b"]);
        assert_eq!(unused(&[("a=1&x=1&y=1", 1), ("a=2&x=1&y=1", 1), ("x=2&y=1", 2), ("x=1&y=2", 3)]), ["a"]);
    }

    #[test]
    fn an_edit_between_two_equal_requests_says_nothing() {
        assert_eq!(unused(&[("p=1", 1), ("p=1", 2), ("p=2&a=1", 3), ("p=2&a=2", 3)]), ["a"]);
    }
}
