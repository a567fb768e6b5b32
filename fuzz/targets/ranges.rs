//! No `Range` selects a byte that is not there, or one twice.
#![no_main]

use forecourt_wire::range::{self, MAX_RANGES, RangeSelection};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for length in [0, 1, 1000, u64::MAX] {
        let RangeSelection::Parts(mut parts) = range::select(input, length) else { continue };
        assert!((1..=MAX_RANGES).contains(&parts.len()));
        assert!(parts.iter().all(|part| part.start < part.end && part.end <= length));
        parts.sort_by_key(|part| part.start);
        assert!(parts.windows(2).all(|pair| pair[0].end <= pair[1].start));
    }
});
