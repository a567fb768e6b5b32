//! Frees space in the ledger without widening any purge, by merging many patterns into one with alternatives.
//!
//! The merged pattern takes the sequence number of the newest, so a page that an older one matches may be
//! purged twice.

use super::PurgeRecord;
use crate::purge::{COST_OF_PATTERN_BYTE, PurgeField, PurgePattern, PurgeTarget};

/// The longest pattern that merging makes, in bytes. It bounds the time that compiling takes.
const MAX_LENGTH: usize = 2048;
/// The bytes that merging adds around each alternative.
const WRAPPING: usize = "(?-u:)|".len();

/// Returns records that cover the same responses, oldest first. `capacity` is the ledger's, in bytes.
pub fn merge(records: Vec<PurgeRecord>, capacity: usize) -> Vec<PurgeRecord> {
    // A pattern that keeps growing keeps getting a newer number, so no sweep could retire it. Merging
    // therefore stops at an eighth of the capacity.
    let max_length = MAX_LENGTH.min(capacity / 8 / COST_OF_PATTERN_BYTE);
    let (mut merged, mut groups) = (Vec::new(), Vec::<Vec<PurgeRecord>>::new());
    for record in records {
        if varying(&record).is_none() {
            merged.push(record);
            continue;
        }
        let has_room =
            |group: &[PurgeRecord]| group.iter().map(length).sum::<usize>() + length(&record) <= max_length;
        match groups.iter_mut().find(|group| are_alike(&group[0], &record) && has_room(group)) {
            Some(group) => group.push(record),
            None => groups.push(vec![record]),
        }
    }
    groups.iter().for_each(|group| join(group, &mut merged));
    merged.sort_by_key(|record| record.sequence);
    merged
}

fn patterns(record: &PurgeRecord) -> &[(PurgeField, PurgePattern)] {
    if let PurgeTarget::Patterns(patterns) = &record.purge.selection { patterns } else { &[] }
}

/// The position and text of the pattern in which a plug-in's purges usually differ from each other.
fn varying(record: &PurgeRecord) -> Option<(usize, &str)> {
    let all = patterns(record);
    let find = |wanted| all.iter().position(|(subject, _)| *subject == wanted);
    let at = find(PurgeField::Tag).or(find(PurgeField::Url)).or(all.len().checked_sub(1))?;
    // A line break could end a comment that another alternative began.
    Some((at, all[at].1.as_str())).filter(|(_, text)| !text.contains('\n'))
}

fn length(record: &PurgeRecord) -> usize {
    varying(record).map_or(0, |(_, text)| text.len() + WRAPPING)
}

fn are_alike(one: &PurgeRecord, other: &PurgeRecord) -> bool {
    let position = varying(one).map(|(at, _)| at);
    let mut pairs = patterns(one).iter().zip(patterns(other)).enumerate();
    (&one.purge.host, one.purge.soft) == (&other.purge.host, other.purge.soft)
        && patterns(one).len() == patterns(other).len()
        && pairs
            .all(|(at, (ours, theirs))| ours.0 == theirs.0 && (Some(at) == position || ours.1 == theirs.1))
}

/// Merges a group into one record. Patterns that do not compile together, such as two that use the same group
/// name, are tried in halves.
fn join(group: &[PurgeRecord], merged: &mut Vec<PurgeRecord>) {
    let mut newest = group[group.len() - 1].clone();
    if group.len() == 1 {
        return merged.push(newest);
    }
    let alternatives: Vec<_> =
        group.iter().filter_map(varying).map(|(_, text)| format!("(?-u:{text})")).collect();
    let position = varying(&newest).map(|(at, _)| at);
    match (PurgePattern::try_from(alternatives.join("|")), position, &mut newest.purge.selection) {
        (Ok(pattern), Some(at), PurgeTarget::Patterns(patterns)) => {
            patterns[at].1 = pattern;
            merged.push(newest);
        }
        _ => group.chunks(group.len().div_ceil(2)).for_each(|half| join(half, merged)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Purge;

    fn merged(purges: &[(&str, &str)]) -> Vec<(u64, String)> {
        let record = |(sequence, (host, url)): (u64, &(&str, &str))| {
            let pattern = |text: &str| PurgePattern::try_from(text.to_owned()).unwrap();
            let selection = PurgeTarget::Patterns(vec![
                (PurgeField::Host, pattern(host)),
                (PurgeField::Url, pattern(url)),
            ]);
            let purge = Purge { host: None, selection, soft: false };
            PurgeRecord { sequence, at: Default::default(), purge }
        };
        let records = merge((1..).zip(purges).map(record).collect(), usize::MAX);
        records.iter().map(|record| (record.sequence, patterns(record)[1].1.as_str().to_owned())).collect()
    }

    #[test]
    fn only_patterns_that_differ_in_one_subject_are_merged() {
        let expected = [(2, "y".to_owned()), (3, "(?-u:(?i)x)|(?-u:z$)".to_owned())];
        assert_eq!(merged(&[("a", "(?i)x"), ("b", "y"), ("a", "z$")]), expected);
    }

    #[test]
    fn pattern_that_would_change_its_meaning_stays_alone() {
        for odd in [r"\p{Greek}", "(?x)a # comment", "a\nb"] {
            let expected = [(2, "(?-u:x)|(?-u:y)".to_owned()), (3, odd.to_owned())];
            assert_eq!(merged(&[("a", "x"), ("a", "y"), ("a", odd)]), expected);
        }
    }
}
