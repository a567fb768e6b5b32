//! Reports purges that had to be widened to a whole site.

use std::time::Duration;

use forecourt_cache::CacheUsage;
use forecourt_wire::Timestamp;

use super::Finding;

const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// Returns a finding if a purge was widened within the last day.
pub fn check(usage: &CacheUsage, now: Timestamp) -> Option<Finding> {
    let last = usage.last_widened.filter(|last| now.since(*last) < REMEMBERED)?;
    Some(Finding {
        kind: "widened-purges".into(),
        title: "Purges have been widened to a whole site".into(),
        evidence: vec![format!(
            "Times since the server started: {}. The last was at {}, and the log names the site and the cause.",
            usage.purges_widened,
            last.to_iso_date()
        )],
        advice: "Have the application send fewer purges at once, such as one tag or prefix for many pages. \
                 A larger `memory` also gives more of them room."
            .into(),
        ..Finding::default()
    })
}
