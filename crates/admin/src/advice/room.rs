//! Pages that were pushed out of the cache before they were asked for again.

use std::collections::HashMap;

use forecourt_cache::{CacheUsage, Reason};
use forecourt_config::{Plan, Size};

use super::Finding;
use super::case::Case;
use super::waste::Waste;

const LEAST_DISK: u64 = 2 << 30;

pub fn check(cases: &[Case], plan: &Plan, usage: &CacheUsage) -> Option<Finding> {
    // A purged page is missing too, so a cache with room to spare is not to blame.
    let (used, limit) = if plan.disk == 0 {
        (usage.bytes, usage.max_bytes)
    } else {
        (usage.disk_bytes, usage.max_disk_bytes)
    };
    if used < limit / 3 * 2 {
        return None;
    }
    let stored = || cases.iter().filter(|case| case.is_stored());
    let mut waste =
        Waste::of_repeats(stored().map(|case| (case, &case.url, case.lifetime))).without_changing();
    waste.retain(|case| case.sighting.because == Reason::NotCached);
    let lengths: HashMap<_, _> =
        stored().filter_map(|case| Some((&case.url, case.sighting.body?.length))).collect();
    let wanted: u64 = lengths.values().sum();
    let mut finding =
        waste.to_finding("cache-size", "The cache is too small for what visitors ask for".into())?;
    let (tier, limit) =
        (if plan.disk == 0 { "memory, and none on disk" } else { "disk" }, Size(limit).rounded());
    finding.evidence.push("Each had been stored, and was still fresh when it was pushed out.".into());
    finding.evidence.push(format!(
        "These requests alone were for {}. The cache has {limit} of {tier}.",
        Size(wanted).rounded()
    ));
    let disk = Size((2 * (plan.disk + wanted)).next_power_of_two().max(LEAST_DISK));
    Some(Finding {
        advice: "Give it more of the disk, if that has room. This takes `forecourt stop` and `start`.".into(),
        toml: Some(format!("disk = \"{disk}\"\n")),
        place: Some("at the top of the file, in the place of any `disk` there".into()),
        ..finding
    })
}
