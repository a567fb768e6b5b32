//! Reports purges that cover too little or too much: pages that the audit has found changed, an application's fallbacks
//! to its whole site, and purges that had to be widened.

use std::cmp::Reverse;
use std::time::Duration;

use forecourt_cache::CacheUsage;
use forecourt_server::insight::{ChangedPage, FallbackCount, FallbackKind, Upkeep};
use forecourt_wire::Timestamp;

use super::Finding;

const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
const MAX_SHOWN: usize = 5;

/// Returns a finding if a purge was widened within the last day.
pub fn widened(usage: &CacheUsage, now: Timestamp) -> Option<Finding> {
    let last = usage.last_widened.filter(|last| now.since(*last) < REMEMBERED)?;
    Some(Finding {
        kind: "widened-purges".into(),
        title: "Purges have been widened to a whole site".into(),
        evidence: vec![format!(
            "Times since the server started: {}. The last was at {}, and the log names the site and the cause.",
            usage.purges_widened,
            last.to_iso_date()
        )],
        advice: "More purges came at once than there was room for. That does no harm after an import or another change \
                 to many items. If it happens often, raise `memory`, or have a plug-in purge one tag or prefix in the \
                 place of many URLs."
            .into(),
        ..Finding::default()
    })
}

/// Returns a finding for each site on which the audit has found a changed page within the last day.
pub fn changed_pages(upkeep: &Upkeep, now: Timestamp) -> Vec<Finding> {
    let mut pages: Vec<_> =
        upkeep.changed_pages.iter().filter(|page| now.since(page.found) < REMEMBERED).collect();
    pages.sort_by_key(|page| (&page.site, Reverse(page.found)));
    let describe = |ChangedPage { url, found, dependencies, .. }: &ChangedPage| {
        let found = format!("{url} was found changed at {}.", found.to_iso_date());
        if dependencies.is_empty() {
            found
        } else {
            format!("{found} It depended on: {}.", dependencies.join(", "))
        }
    };
    let finding = |pages: &[&ChangedPage]| {
        Finding {
        kind: "changed-without-purge".into(),
        title: "Pages have changed, and nothing purged them".into(),
        site: Some(pages[0].site.clone()),
        evidence: listed(pages.iter().map(|page| describe(page)), "pages"),
        advice: "The audit has replaced these pages, but it sees only a few, so others may be out of date. Such a page \
                 shows something whose changes are not reported, such as a file, another service or the date. Have the \
                 application purge it or send `Forecourt-Max-Age`, or give its route a short `cache.ttl`. If it differs \
                 by a request header, name that in `cache.key_headers`."
            .into(),
        ..Finding::default()
    }
    };
    pages.chunk_by(|a, b| a.site == b.site).map(finding).collect()
}

/// Returns a finding for each site and each kind of fallback that it has had within the last day.
pub fn fallbacks(mut counts: Vec<FallbackCount>, now: Timestamp) -> Vec<Finding> {
    counts.retain(|own| now.since(own.last) < REMEMBERED);
    counts.sort_by_key(|own| (own.site.clone(), Reverse(own.kind), Reverse(own.count)));
    let describe = |FallbackCount { reason, count, last, example, .. }: &FallbackCount| {
        format!(
            "{reason}: {count} since the server started. The last was {example}, at {}.",
            last.to_iso_date()
        )
    };
    let finding = |counts: &[FallbackCount]| {
        let (kind, title, advice) = match counts[0].kind {
            FallbackKind::Purge => (
                "whole-site-purges",
                "Some changes purge the whole site",
                "The application could not tell which pages these changes affect, so all are rendered again. That is \
                 right for a new theme or new settings. If it happens all day, find the add-on that makes these changes.",
            ),
            FallbackKind::Page => (
                "whole-site-pages",
                "Some pages are purged by every change",
                "The application could not tell all that these pages read, so they depend on the whole site. They are \
                 rendered more often than they need to be. If they are popular, find the add-on that reads in this way.",
            ),
        };
        Finding {
            kind: kind.into(),
            title: title.into(),
            site: counts[0].site.clone(),
            evidence: listed(counts.iter().map(describe), "reasons"),
            advice: advice.into(),
            ..Finding::default()
        }
    };
    counts.chunk_by(|a, b| (&a.site, a.kind) == (&b.site, b.kind)).map(finding).collect()
}

/// The first few lines, and how many `things` are left out.
fn listed(lines: impl ExactSizeIterator<Item = String>, things: &str) -> Vec<String> {
    let more = (lines.len() > MAX_SHOWN).then(|| format!("Further {things}: {}.", lines.len() - MAX_SHOWN));
    lines.take(MAX_SHOWN).chain(more).collect()
}
