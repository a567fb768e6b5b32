//! Finds pages that were evicted from the cache while they were still fresh and wanted.

use std::collections::HashMap;

use forecourt_cache::{CacheUsage, Reason};
use forecourt_config::{Plan, Size};

use super::Finding;
use super::miss::SampledMiss;
use super::waste::Waste;

const MIN_DISK: u64 = 2 << 30;

/// Returns a finding if the cache is nearly full and evictions have caused misses.
pub fn check(misses: &[SampledMiss], plan: &Plan, usage: &CacheUsage) -> Option<Finding> {
    // A purged page causes the same kind of miss, so the size is blamed only when the cache is two thirds full.
    let (used, limit) = if plan.disk == 0 {
        (usage.bytes, usage.max_bytes)
    } else {
        (usage.disk_bytes, usage.max_disk_bytes)
    };
    if used < limit / 3 * 2 {
        return None;
    }
    let stored = || misses.iter().filter(|miss| miss.is_stored());
    // For the same reason, two misses count as a repeat only if no purge came between them.
    let replay = stored().map(|miss| (miss, (&miss.url, miss.sampled.purges), miss.lifetime));
    let mut waste = Waste::of_repeats(replay).without_changing();
    waste.retain(|miss| miss.sampled.because == Reason::NotCached);
    let lengths: HashMap<_, _> =
        stored().filter_map(|miss| Some((&miss.url, miss.sampled.body?.length))).collect();
    let wanted: u64 = lengths.values().sum();
    let mut finding =
        waste.to_finding("cache-size", "The cache is too small for what visitors ask for".into())?;
    let (tier, limit) =
        (if plan.disk == 0 { "memory, and none on disk" } else { "disk" }, Size(limit).rounded());
    finding.evidence.push("Each had been stored, and was still fresh when it was pushed out.".into());
    let size = Size(wanted).rounded();
    finding.evidence.push(format!("These requests alone were for {size}. The cache has {limit} of {tier}."));
    let disk = Size((2 * (plan.disk + wanted)).next_power_of_two().max(MIN_DISK));
    Some(Finding {
        advice: "Give it more of the disk, if that has room. This takes `forecourt stop` and `start`.".into(),
        toml: Some(format!("disk = \"{disk}\"\n")),
        place: Some("at the top of the file, in the place of any `disk` there".into()),
        ..finding
    })
}
