//! Understands the purge requests that existing plug-ins send, which were written for Varnish, nginx, Symfony
//! or Fastly.

use forecourt_cache::policy::tags;
use forecourt_cache::{Purge, PurgeField, PurgePattern, PurgeTarget};
use forecourt_config::{Plan, Site};
use forecourt_wire::{Headers, Method, Name, Request, url};

use super::{application, hosts_of_site, on_each, pattern, url_selections};

/// The form in which a request asks for a purge.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Purge,
    Ban,
    /// `PURGEKEYS` and `PURGETAGS`.
    Tags,
    /// `URIBAN`.
    Url,
    /// A GET under the site's `purge_path`.
    ByPath,
    FastlyApi,
}

/// The headers that hold a plain list of tags, and whether each makes the purge soft.
const TAG_LISTS: [(&str, bool); 4] =
    [("xkey-softpurge", true), ("xkey-purge", false), ("xkey", false), ("Surrogate-Key", false)];
const TAG_PATTERNS: [&str; 6] = [
    "X-Magento-Tags-Pattern",
    "X-Cache-Tags-Pattern",
    "X-Cache-Tags",
    "Cache-Tags",
    "Purge-Cache-Tags",
    "Cache-Tag",
];
const CONDITIONS: [(&str, PurgeField); 6] = [
    ("X-Host", PurgeField::Host),
    ("X-Ban-Host", PurgeField::Host),
    ("X-Url", PurgeField::Url),
    ("X-Ban-Url", PurgeField::Url),
    ("X-Purge-Regex", PurgeField::Url),
    ("X-Content-Type", PurgeField::ContentType),
];

/// The request's dialect, if it is a purge.
#[inline]
pub fn recognise(request: &Request, site: Option<&Site>) -> Option<Dialect> {
    match &request.method {
        Method::Get | Method::Head => site?.purge_target(&request.target).map(|_| Dialect::ByPath),
        Method::Post => (request.headers.has(Name::new("Fastly-Key")) && fastly_action(request).is_some())
            .then_some(Dialect::FastlyApi),
        Method::Other(method) => match &**method {
            "PURGE" => Some(Dialect::Purge),
            "BAN" => Some(Dialect::Ban),
            "PURGEKEYS" | "PURGETAGS" => Some(Dialect::Tags),
            "URIBAN" => Some(Dialect::Url),
            _ => None,
        },
    }
}

/// Translates a purge request. The error is a sentence for the client that sent it.
pub fn read(request: &Request, dialect: Dialect, plan: &Plan) -> Result<Vec<Purge>, String> {
    let headers = &request.headers;
    let is_soft = headers.lists(Name::new("Fastly-Soft-Purge"), "1");
    // Tags and bans come with whatever `Host` the cache was reached by, so they apply to every site.
    let anywhere = |selection, soft| Purge { host: None, selection, soft: soft || is_soft };
    let listed = TAG_LISTS.iter().flat_map(|(name, soft)| {
        let tags = headers.all(Name::new(name)).flat_map(tags::split);
        tags.map(|tag| anywhere(PurgeTarget::Tag(tag.into()), *soft))
    });
    let mut purges: Vec<_> = listed.collect();
    purges.extend(by_conditions(headers, dialect)?.into_iter().map(|selection| anywhere(selection, false)));
    if !purges.is_empty() {
        return Ok(purges);
    }
    let host = String::from_utf8_lossy(url::host_of(request.authority())).to_lowercase();
    let site = plan.sites.find(host.as_bytes());
    let (target, mut hosts) = (request.target.as_str(), vec![Some(host.clone())]);
    let selections = match dialect {
        Dialect::Tags => return Err("The request names no tags.".into()),
        Dialect::FastlyApi => match fastly_action(request).unwrap_or_default() {
            "purge_all" => return Ok(vec![anywhere(PurgeTarget::Everything, false)]),
            action => {
                let tag = action.strip_prefix("purge/").ok_or("The request has no Surrogate-Key header.")?;
                let tag = url::percent_decode(tag.as_bytes());
                return Ok(vec![anywhere(PurgeTarget::Tag(tag.into()), false)]);
            }
        },
        Dialect::Ban => vec![pattern::for_urls(target)?],
        Dialect::Purge if headers.lists(Name::new("X-Purge-Method"), "regex") => {
            vec![pattern::for_urls(target)?]
        }
        Dialect::Purge if target == "/purgeall" => {
            hosts = hosts_of_site(&host, plan);
            vec![PurgeTarget::Everything]
        }
        Dialect::Purge => {
            purges = application::behind_prefixes(&host, target, is_soft, plan);
            by_target(site, target)
        }
        Dialect::ByPath => by_target(site, site.and_then(|site| site.purge_target(target)).unwrap_or(target)),
        Dialect::Url => url_selections(site, target),
    };
    // A host that belongs to no site is just the address by which we were reached, so purge every host.
    // Purging too much is better than losing the purge.
    if site.is_none() {
        hosts.fill(None);
    }
    purges.extend(on_each(&hosts, selections, is_soft));
    Ok(purges)
}

/// The media type and the body of the response to a purge.
pub fn receipt(dialect: Dialect, is_done: bool, message: &str) -> (&'static str, String) {
    if dialect == Dialect::FastlyApi && is_done {
        ("application/json", "{\"status\": \"ok\"}\n".into())
    } else {
        ("text/plain; charset=utf-8", format!("{message}\n"))
    }
}

/// W3 Total Cache sends patterns without saying so, and nginx's modules end a prefix with a star. Either
/// could also be a real URL, so both meanings are purged.
fn by_target(site: Option<&Site>, target: &str) -> Vec<PurgeTarget> {
    let wider = if pattern::looks_like_one(target) {
        pattern::for_urls(target).ok()
    } else {
        target.strip_suffix('*').map(PurgeTarget::prefix)
    };
    url_selections(site, target).into_iter().chain(wider).collect()
}

/// What the patterns in a request's headers select. The list is empty if it has no such headers.
fn by_conditions(headers: &Headers, dialect: Dialect) -> Result<Vec<PurgeTarget>, String> {
    let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
    let stated: Vec<_> = CONDITIONS
        .iter()
        .filter_map(|(name, subject)| Some((*subject, text(headers.get(Name::new(name))?))))
        .collect();
    let conditions = stated.iter().filter(|(_, pattern)| !pattern::matches_anything(pattern));
    let conditions =
        conditions.map(|(subject, pattern)| Ok((*subject, PurgePattern::try_from(pattern.clone())?)));
    let conditions: Vec<_> = conditions.collect::<Result<_, String>>()?;
    let all_that_match = |conditions: Vec<_>| {
        if conditions.is_empty() { PurgeTarget::Everything } else { PurgeTarget::Patterns(conditions) }
    };
    let mut selections = Vec::new();
    let mut has_tag_field = false;
    for value in TAG_PATTERNS.iter().flat_map(|name| headers.all(Name::new(name))) {
        let pattern = text(value);
        has_tag_field = true;
        if dialect == Dialect::Tags {
            selections.extend(tags::split(value).map(|tag| PurgeTarget::Tag(tag.into())));
        } else if let Some(tags) =
            pattern::tags_in(&pattern).filter(|_| conditions.is_empty() && pattern != ".")
        {
            selections.extend(tags.into_iter().map(|tag| PurgeTarget::Tag(tag.into())));
        } else if pattern::matches_anything(&pattern) {
            selections.push(all_that_match(conditions.clone()));
        } else {
            let on_tag = (PurgeField::Tag, PurgePattern::try_from(pattern)?);
            selections.push(all_that_match([conditions.clone(), vec![on_tag]].concat()));
        }
    }
    if has_tag_field && selections.is_empty() {
        return Err("The request names no tags.".into());
    }
    // On a PURGE, `X-Host` alone only repeats the host.
    let is_ban = dialect == Dialect::Ban || stated.iter().any(|(subject, _)| *subject != PurgeField::Host);
    if !has_tag_field && !stated.is_empty() && is_ban {
        selections.push(all_that_match(conditions));
    }
    Ok(selections)
}

/// What follows `/service/ID/`, if that is a purge.
fn fastly_action(request: &Request) -> Option<&str> {
    let (_, action) = request.path().strip_prefix("/service/")?.split_once('/')?;
    (matches!(action, "purge" | "purge_all") || action.starts_with("purge/")).then_some(action)
}
