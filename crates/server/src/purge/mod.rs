//! Translates every way of asking for a purge into the cache's [`Purge`] values: plug-ins' requests, origins'
//! response headers, writes to an application, and the control API.

mod announced;
mod api;
mod application;
mod dialects;
mod pattern;

use forecourt_cache::{Key, Purge, PurgeTarget};
use forecourt_config::{Plan, Site};
use forecourt_wire::url::Scheme;

pub use announced::{announced_in, is_announced_in};
pub use api::{PurgeItem, PurgeRequest, PurgeRequestError};
pub use application::after_write;
pub use dialects::{Dialect, read, receipt, recognise};

/// The targets that purge one URL. It is stored without the parameters that its site ignores, so they are
/// removed. With `purge_queries`, a bare path also covers that path with any query.
fn url_selections(site: Option<&Site>, target: &str) -> Vec<PurgeTarget> {
    let Some(site) = site else { return vec![PurgeTarget::url(target)] };
    let key = Key::under(&site.rules(b"", target).cache, Scheme::Http, b"", target);
    let target = key.parts().target();
    let queries =
        (site.purge_queries && !target.contains('?')).then(|| PurgeTarget::prefix(&format!("{target}?")));
    [PurgeTarget::url(target)].into_iter().chain(queries).collect()
}

/// A host, and the other names of its site. A site's `*` is left out, so that the purge does not cover every
/// host.
fn hosts_of_site(host: &str, plan: &Plan) -> Vec<Option<String>> {
    let names =
        plan.sites.find(host.as_bytes()).into_iter().flat_map(|site| &site.hosts).map(|name| name.as_str());
    names.filter(|name| *name != "*" && *name != host).chain([host]).map(|name| Some(name.into())).collect()
}

/// One purge for each target on each host.
fn on_each(hosts: &[Option<String>], selections: Vec<PurgeTarget>, soft: bool) -> Vec<Purge> {
    let purges = |selection: PurgeTarget| {
        hosts.iter().map(move |host| Purge { host: host.clone(), selection: selection.clone(), soft })
    };
    selections.into_iter().flat_map(purges).collect()
}
