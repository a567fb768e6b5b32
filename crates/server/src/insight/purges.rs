//! The recent purges as the operator sees them: those of one site or of all, and without secrets.

use forecourt_cache::{Cache, PurgeEvent};
use forecourt_config::{Site, Sites};
use forecourt_wire::url;
use serde::{Deserialize, Serialize};

use super::secrets;

/// One read of the recent purges.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PurgeList {
    /// Oldest first.
    pub purges: Vec<PurgeEvent>,
}

impl PurgeList {
    /// Reads the purges that a URL's query string asks for, with `after` and `site`. An empty value is ignored.
    pub(crate) fn read(cache: &Cache, query: &str, sites: &Sites) -> Result<Self, String> {
        let (mut after, mut wanted) = (0, None);
        for (name, value) in url::from_query(query).filter(|(_, value)| !value.is_empty()) {
            let refusal = |help: &str| format!("`{name}` cannot be `{value}`: {help}");
            match name {
                "after" => after = value.parse().map_err(|_| refusal("give the `id` of a purge"))?,
                "site" => {
                    wanted = Some(site_of(&value, sites).ok_or_else(|| refusal("no site has this host"))?.id)
                }
                _ => return Err(refusal("there is no such filter")),
            }
        }
        let mut purges = cache.recent_purges(after);
        purges.retain_mut(|event| {
            let mut covered: Vec<_> = event.hosts.iter().filter_map(|host| site_of(host, sites)).collect();
            if event.hosts.is_empty() {
                covered.extend(sites.iter());
            }
            remove_secrets(event, &covered);
            wanted.is_none_or(|id| covered.iter().any(|site| site.id == id))
        });
        Ok(Self { purges })
    }
}

fn site_of<'a>(authority: &str, sites: &'a Sites) -> Option<&'a Site> {
    sites.find(url::host_of(authority.to_ascii_lowercase().as_bytes()))
}

/// Removes the query parameters that are secret everywhere, or on any of these sites.
fn remove_secrets(event: &mut PurgeEvent, sites: &[&Site]) {
    let texts = event.urls.iter_mut().chain(&mut event.named).chain([&mut event.cause]);
    for text in texts.filter(|text| text.contains(['?', '@'])) {
        for names in sites.iter().map(|site| Some(&site.secret_query)).chain([None]) {
            *text = String::from_utf8_lossy(&secrets::address(text.as_bytes(), names)).into_owned();
        }
    }
}
