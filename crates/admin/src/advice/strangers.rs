//! Finds pages that are not cached because the origin refused them when Forecourt asked as a stranger, that is, without
//! the visitor's address and headers.

use std::collections::BTreeSet;
use std::sync::Arc;

use forecourt_cache::Reason;
use forecourt_config::Site;
use forecourt_server::insight::SampledRequest;
use forecourt_wire::syntax;

use super::Finding;
use super::miss::seconds;

const MAX_SHOWN: usize = 5;

/// Returns a finding if the stranger was refused any page of this site.
pub fn check(site: &Site, samples: &[Arc<SampledRequest>]) -> Option<Finding> {
    let refused = || {
        samples.iter().filter(|seen| seen.site == site.id && seen.refused == Some(Reason::StrangerRefused))
    };
    refused().next()?;
    // Only paths are shown, because a query string may contain a secret.
    let paths: BTreeSet<_> =
        refused().map(|seen| syntax::printable(seen.request().path().as_bytes()).into_owned()).collect();
    let shown = paths.into_iter().take(MAX_SHOWN);
    Some(Finding {
        kind: "stranger-refused".into(),
        title: "Pages are not cached, because a stranger is turned away from them".into(),
        site: Some(site.name().into()),
        seconds_lost: refused().map(|seen| seconds(seen)).sum(),
        evidence: shown.map(|path| format!("A stranger did not get the page at {path}.")).collect(),
        advice: "The application tells visitors apart by their address or by a header, as a plug-in for a site password \
                 or for maintenance does. If that is intended, nothing needs fixing. If a firewall has blocked our \
                 stranger, lift its block on 192.0.2.1, but give that address no special rights."
            .into(),
        ..Finding::default()
    })
}
