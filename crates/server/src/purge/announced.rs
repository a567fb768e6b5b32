//! Reads the purges that an origin asks for in the headers of a response. They apply only to that origin's
//! site.

use forecourt_cache::policy::{reports, tags};
use forecourt_cache::{Purge, PurgeTarget};
use forecourt_config::Plan;
use forecourt_wire::{Name, ResponseHead, syntax};

use super::{hosts_of_site, on_each, url_selections};

const GROUP_INVALIDATION: Name = Name::new("Cache-Group-Invalidation");
const LITESPEED: [Name; 2] = reports::PURGE_FIELDS;

/// Whether the response asks for a purge. `Cache-Group-Invalidation` counts only in the response to a write
/// (RFC 9875 §3), and LiteSpeed's headers in any response.
#[inline]
pub fn is_announced_in(head: &ResponseHead, is_write: bool) -> bool {
    head.headers.has_any(&LITESPEED) || (is_write && head.headers.has(GROUP_INVALIDATION))
}

/// The purges that a response from this host asks for.
pub fn announced_in(head: &ResponseHead, is_write: bool, host: &str, plan: &Plan) -> Vec<Purge> {
    let groups = head.headers.all(GROUP_INVALIDATION).filter(|_| is_write).flat_map(tags::groups);
    let purge = |selection| Purge { host: Some(host.into()), selection, soft: false };
    let mut purges: Vec<_> = groups.map(|group| purge(PurgeTarget::Tag(group.into()))).collect();
    let (site, hosts) = (plan.sites.find(host.as_bytes()), hosts_of_site(host, plan));
    // A value looks like `public,stale,tag1,tag2;private,tag3`. We store no private pages, so that part is
    // ignored.
    let values = LITESPEED.iter().flat_map(|name| head.headers.all(*name));
    for part in values.flat_map(|value| value.split(|byte| *byte == b';')) {
        let has = |word: &[u8]| syntax::list(part).any(|member| member == word);
        for member in
            syntax::list(part).filter(|member| !has(b"private") && !matches!(*member, b"public" | b"stale"))
        {
            let value = member.strip_prefix(b"tag=").or_else(|| member.strip_prefix(b"url="));
            let selections = match value.unwrap_or(member) {
                b"*" => vec![PurgeTarget::Everything],
                path @ [b'/', ..] => url_selections(site, &String::from_utf8_lossy(path)),
                tag => vec![PurgeTarget::Tag(tag.into())],
            };
            purges.extend(on_each(&hosts, selections, has(b"stale")));
        }
    }
    purges
}
