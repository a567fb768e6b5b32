//! Counts how often an application has fallen back to its whole site, by the reason that it gave in
//! `Forecourt-Fallback`.

use forecourt_config::Site;
use forecourt_wire::{Timestamp, syntax};
use parking_lot::Mutex;

/// The most counts that are kept apart. Any further reason is counted as [`OTHER`].
const MAX_COUNTS: usize = 100;
const OTHER: &str = "other reasons";
const MAX_EXAMPLE: usize = 200;

/// What was not understood.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FallbackKind {
    /// What a page has read, so it depends on the whole site.
    Page,
    /// What a write has changed, so the whole site was purged.
    Purge,
}

/// How often one reason has been given since the server started.
#[derive(Clone, Debug)]
pub struct FallbackCount {
    pub kind: FallbackKind,
    /// `None` for a purge that names no host.
    pub site: Option<String>,
    pub reason: String,
    pub count: u64,
    pub last: Timestamp,
    /// The path of the last page, or the cause of the last purge, without any query.
    pub example: String,
}

/// The counts of all sites.
#[derive(Default)]
pub struct Fallbacks(Mutex<Vec<FallbackCount>>);

impl FallbackKind {
    /// The word for this kind in the metrics.
    pub fn token(self) -> &'static str {
        match self {
            Self::Page => "page",
            Self::Purge => "purge",
        }
    }
}

impl Fallbacks {
    pub(crate) fn count(
        &self,
        kind: FallbackKind,
        site: Option<&Site>,
        reason: String,
        example: &str,
        now: Timestamp,
    ) {
        let mut counts = self.0.lock();
        let find = |counts: &[FallbackCount], site: Option<&str>, reason: &str| {
            counts
                .iter()
                .position(|own| own.kind == kind && own.site.as_deref() == site && own.reason == reason)
        };
        let site = site.map(Site::name);
        let has_room = counts.len() < MAX_COUNTS || find(&counts, site, &reason).is_some();
        let (site, reason) = if has_room { (site, reason) } else { (None, OTHER.into()) };
        // A query may hold a secret.
        let example = example.split('?').next().unwrap_or_default().as_bytes();
        let example = syntax::printable(&example[..example.len().min(MAX_EXAMPLE)]).into_owned();
        match find(&counts, site, &reason) {
            Some(position) => {
                let own = &mut counts[position];
                (own.count, own.last, own.example) = (own.count + 1, now, example);
            }
            None => counts.push(FallbackCount {
                kind,
                site: site.map(Into::into),
                reason,
                count: 1,
                last: now,
                example,
            }),
        }
    }

    /// All counts, in the order in which their reasons first came.
    pub fn read(&self) -> Vec<FallbackCount> {
        self.0.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_reasons_are_counted_together() {
        let fallbacks = Fallbacks::default();
        for number in (0..3 * MAX_COUNTS).chain([0]) {
            fallbacks.count(FallbackKind::Page, None, number.to_string(), "/a?key=1", Timestamp(1));
        }
        let counts = fallbacks.read();
        assert_eq!((counts.len(), counts[0].count, &*counts[0].example), (MAX_COUNTS + 1, 2, "/a"));
        assert_eq!((&*counts[MAX_COUNTS].reason, counts[MAX_COUNTS].count), (OTHER, 2 * MAX_COUNTS as u64));
    }
}
