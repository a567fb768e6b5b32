//! Checks that a stored response was fetched under the cache settings that apply now. Each entry carries a
//! stamp, which is a hash of those settings.
//!
//! Version 0.1 left some settings out of its stamps. So that an upgrade keeps the cache, the first start
//! after it records those settings for each site. The old stamps stay valid for as long as the settings are
//! as recorded.

use std::fs;
use std::io::ErrorKind;

use forecourt_config::Sites;

use crate::policy::Query;
use crate::{Cache, Entry};

impl Cache {
    /// Reads or creates the record of the settings that version 0.1 left out. Call this once, before the
    /// first lookup. It blocks.
    pub fn accept_legacy_stamps(&self, sites: &Sites) {
        let Some(path) = self.disk.as_ref().map(|disk| disk.legacy_settings_file()) else { return };
        let digests = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let digests = sites.iter().map(|site| site.own_rules().cache.stamp.site_digest);
                let text: String = digests.map(|digest| format!("{digest}\n")).collect();
                // On a full disk, the next start tries again.
                if fs::write(&path, &text).is_err() {
                    let _ = fs::remove_file(path);
                }
                text
            }
            text => text.unwrap_or_default(),
        };
        self.legacy_sites.get_or_init(|| digests.lines().filter_map(|line| line.parse().ok()).collect());
    }

    /// Whether the entry was stored under the settings that apply to this request.
    #[inline]
    pub fn follows_policy(&self, entry: &Entry, query: &Query) -> bool {
        let stamp = &query.policy.stamp;
        entry.stamp() == stamp.current
            || (Some(entry.stamp()) == stamp.legacy
                && self.legacy_sites.get().is_some_and(|sites| sites.contains(&stamp.site_digest)))
    }
}
