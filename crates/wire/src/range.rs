//! Works out which bytes a `Range` field asks for (RFC 9110 §14).

use std::ops::Range;

use crate::syntax;

/// A request for more ranges than this gets the whole body.
pub const MAX_RANGES: usize = 16;

/// What to send for a `Range` request: a 200, a 206 or a 416.
#[derive(Debug, PartialEq, Eq)]
pub enum RangeSelection {
    Whole,
    /// The byte ranges in the order requested. None is empty, and none overlap.
    Parts(Vec<Range<u64>>),
    Unsatisfiable,
}

/// What a `Range` value selects from a body of this length. An invalid value selects the whole body.
pub fn select(value: &[u8], length: u64) -> RangeSelection {
    let Some(parts) = parse(value, length) else { return RangeSelection::Whole };
    let overlap = |a: &Range<u64>, b: &Range<u64>| a.start < b.end && b.start < a.end;
    if length == 0 || parts.iter().enumerate().any(|(at, a)| parts[..at].iter().any(|b| overlap(a, b))) {
        // Overlapping ranges would let a short request cost many times the body.
        RangeSelection::Whole
    } else if parts.is_empty() {
        RangeSelection::Unsatisfiable
    } else {
        RangeSelection::Parts(parts)
    }
}

fn parse(value: &[u8], length: u64) -> Option<Vec<Range<u64>>> {
    let (unit, specs) = syntax::split_once(value, b'=');
    let specs = specs.filter(|_| unit.eq_ignore_ascii_case(b"bytes"))?;
    let mut parts: Vec<_> =
        syntax::list(specs).take(MAX_RANGES + 1).map(|spec| resolve(spec, length)).collect::<Option<_>>()?;
    if parts.is_empty() || parts.len() > MAX_RANGES {
        return None;
    }
    parts.retain(|part| !part.is_empty());
    Some(parts)
}

fn resolve(spec: &[u8], length: u64) -> Option<Range<u64>> {
    match syntax::split_once(spec, b'-') {
        (b"", Some(suffix)) => Some(length.saturating_sub(syntax::number(suffix)?)..length),
        (first, Some(b"")) => Some(syntax::number(first)?..length),
        (first, last) => {
            let (first, last) = (syntax::number(first)?, syntax::number(last?)?);
            (first <= last).then_some(first..length.min(last.saturating_add(1)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(value: &str) -> Vec<(u64, u64)> {
        let RangeSelection::Parts(parts) = select(value.as_bytes(), 100) else { panic!("{value}") };
        parts.into_iter().map(|part| (part.start, part.end)).collect()
    }

    #[test]
    fn ranges_are_clipped_to_the_body() {
        assert_eq!(parts("bytes=0-9"), [(0, 10)]);
        assert_eq!(parts("bytes=90-"), [(90, 100)]);
        assert_eq!(parts("Bytes=-500"), [(0, 100)]);
        assert_eq!(parts("bytes=95-99999999999999999999999"), [(95, 100)]);
        assert_eq!(parts("bytes=50-59, 0-0, 200-"), [(50, 60), (0, 1)]);
    }

    #[test]
    fn nonsense_selects_everything_and_a_range_past_the_end_nothing() {
        let many = format!("bytes={}", (0..17).map(|n| format!("{n}-{n},")).collect::<String>());
        for value in ["lines=1-2", "bytes=", "bytes=5-1", "bytes=a-", "bytes=7", "bytes=0-50,40-", &many] {
            assert_eq!(select(value.as_bytes(), 100), RangeSelection::Whole, "{value}");
        }
        for value in ["bytes=100-", "bytes=-0"] {
            assert_eq!(select(value.as_bytes(), 100), RangeSelection::Unsatisfiable, "{value}");
        }
    }
}
