//! Whether a stored response was fetched under the settings that apply now.
//!
//! Version 0.1 left some settings out of its stamps. So that an upgrade keeps the cache, the first start after it notes
//! those settings for each site, and the old stamps count for as long as they stay as noted.

use std::fs;
use std::io::ErrorKind;

use forecourt_config::Sites;

use crate::policy::Query;
use crate::{Cache, Entry};

impl Cache {
    /// Call it once, before the first lookup. It blocks.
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

    #[inline]
    pub(crate) fn follows_policy(&self, entry: &Entry, query: &Query) -> bool {
        let stamp = &query.policy.stamp;
        entry.stamp() == stamp.current
            || (Some(entry.stamp()) == stamp.legacy
                && self.legacy_sites.get().is_some_and(|sites| sites.contains(&stamp.site_digest)))
    }
}
