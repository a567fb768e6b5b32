//! From the ways in which a purge can be asked for, to entries for the ledger.

mod announced;
mod dialects;
mod inner;
mod order;
mod pattern;

use forecourt_cache::{Key, PurgeTarget};
use forecourt_config::{Plan, Site};
use forecourt_wire::url::Scheme;

pub use announced::{announced_in, is_announced_in};
pub use dialects::{Dialect, read, receipt, recognise};
pub use inner::after_write;
pub use order::{PurgeItem, PurgeRequest, PurgeRequestError};

/// A URL as it is stored, which is without the parameters that its site ignores. With `purge_queries`, a bare path
/// also stands for itself with any query.
fn url_selections(site: Option<&Site>, target: &str) -> Vec<PurgeTarget> {
    let Some(site) = site else { return vec![PurgeTarget::url(target)] };
    let key = Key::new(Scheme::Http, b"", target, &site.rules(b"", target).cache.ignore_query);
    let target = key.parts().target();
    let queries =
        (site.purge_queries && !target.contains('?')).then(|| PurgeTarget::prefix(&format!("{target}?")));
    [PurgeTarget::url(target)].into_iter().chain(queries).collect()
}

/// A host, and the other names of its site. A site that takes every other host does not stand for them all.
fn hosts_of_site(host: &str, plan: &Plan) -> Vec<String> {
    let names =
        plan.sites.find(host.as_bytes()).into_iter().flat_map(|site| &site.hosts).map(|name| name.as_str());
    names.filter(|name| *name != "*" && *name != host).chain([host]).map(str::to_owned).collect()
}
