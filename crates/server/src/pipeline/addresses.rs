//! Turns an origin's own addresses in redirects and cookies into the site's, as nginx's `proxy_redirect` and
//! `proxy_cookie_path` do.

use forecourt_config::Endpoint;
use forecourt_wire::url::{self, Scheme, Url};
use forecourt_wire::{Headers, Name, Request, name};

use super::Task;

const REFRESH: Name = Name::new("Refresh");
const WITH_ADDRESSES: [Name; 4] = [name::LOCATION, name::CONTENT_LOCATION, REFRESH, name::SET_COOKIE];

/// The two prefixes, each without a final slash, under which the origin and the visitors know the same tree of paths.
struct Prefixes {
    origin: String,
    public: String,
}

/// Changes the headers of the response to `sent`, which is the request as the origin got it.
#[inline]
pub fn make_public(task: &Task, sent: &Request, response: &mut Headers) {
    if response.has_any(&WITH_ADDRESSES) {
        rewrite(task, sent, response);
    }
}

fn rewrite(task: &Task, sent: &Request, response: &mut Headers) {
    let prefixes = match &task.route.rewritten {
        Some(to) if task.rules.addresses.moves_paths => Prefixes::between(task.request.path(), &to.path),
        _ => None,
    };
    let change = |name: Name, value: &[u8]| {
        if !WITH_ADDRESSES.contains(&name) {
            return None;
        }
        let value = str::from_utf8(value).ok()?;
        if name == name::SET_COOKIE {
            return cookie(task, prefixes.as_ref(), value);
        }
        let start = if name == REFRESH { value.to_ascii_lowercase().find("url=")? + 4 } else { 0 };
        let (before, address) =
            value.split_at(value.len() - value[start..].trim_start_matches(['\'', '"']).len());
        Some(format!("{before}{}", location(task, sent, prefixes.as_ref(), address)?))
    };
    if response.iter().any(|(name, value)| change(name, value).is_some()) {
        let original = std::mem::take(response);
        for (name, value) in original.iter() {
            response.append(name, change(name, value).as_ref().map_or(value, String::as_bytes));
        }
    }
}

/// The address for visitors, if it differs from the one that the origin has written.
fn location(task: &Task, sent: &Request, prefixes: Option<&Prefixes>, address: &str) -> Option<String> {
    let redirects = &task.rules.addresses.redirects;
    let replaced = redirects.replace_start(address);
    if replaced.is_some() || !redirects.is_on() {
        return replaced;
    }
    let moved = |target: &str| prefixes?.to_public(target);
    if address.starts_with('/') && !address.starts_with("//") {
        return moved(address).map(|target| on_this_site(&target));
    }
    let (scheme, rest) = address.split_once("//").filter(|(scheme, _)| !scheme.contains(['/', '?', '#']))?;
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let there = task.url().join(&format!("{scheme}//{authority}"))?;
    let target = if target.starts_with('/') { target.to_owned() } else { format!("/{target}") };
    if names_origin(task, sent, &there) {
        Some(on_this_site(&moved(&target).unwrap_or(target)))
    } else if there.host() == task.url().host() {
        Some(format!("{scheme}//{authority}{}", moved(&target)?))
    } else {
        None
    }
}

/// Browsers take a path that starts with two slashes, or with a slash and a backslash, for another host's.
fn on_this_site(target: &str) -> String {
    format!("/{}", target.trim_start_matches(['/', '\\']))
}

/// Whether a URL names the origin by an address that is only meant for us.
fn names_origin(task: &Task, sent: &Request, there: &Url) -> bool {
    let (here, Some(pool)) = (task.url(), task.pool()) else { return false };
    let port = port_of(there);
    // The origin may well mean one of our sites, as in a redirect to HTTPS or to `www`.
    let is_site = |host: &str| {
        let hosts = task.shared().plan.sites.find(host.as_bytes()).into_iter().flat_map(|site| &site.hosts);
        host == here.host() || hosts.filter(|own| own.as_str() != "*").any(|own| own.covers(host))
    };
    if is_site(there.host()) && [80, 443, port_of(&here)].contains(&port) {
        return false;
    }
    let is_loopback = |host: &str| matches!(host, "localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0");
    let is_server = |endpoint: &str| {
        let Some((host, own_port)) = endpoint.rsplit_once(':') else { return false };
        // Some origins put their own port after the host that they were asked for.
        let is_host = host == there.host()
            || there.host().as_bytes() == url::host_of(sent.authority())
            || (is_loopback(host) && is_loopback(there.host()))
            || pool.plan().tls_name.as_deref() == Some(there.host());
        is_host && own_port.parse() == Ok(port)
    };
    let mut listed = pool.plan().servers.iter().chain(&pool.plan().backups);
    listed.any(|server| matches!(&server.address.endpoint, Endpoint::Tcp(endpoint) if is_server(endpoint)))
        || (pool.plan().has_workers()
            && pool.load().keys().any(|worker| is_server(worker.trim_start_matches("http://"))))
}

fn port_of(url: &Url) -> u16 {
    let stated = url.authority[url.host().len()..].rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    stated.unwrap_or(if url.scheme == Scheme::Https { 443 } else { 80 })
}

/// A `Set-Cookie` line with the site's `Path` and `Domain`, if it needs a change.
fn cookie(task: &Task, prefixes: Option<&Prefixes>, line: &str) -> Option<String> {
    let rules = &task.rules.addresses;
    let (pair, attributes) = line.split_once(';')?;
    // Browsers refuse such a cookie unless its path is `/`.
    let may_move = rules.cookie_paths.is_on() && !pair.trim_start().starts_with("__Host-");
    let change = |attribute: &str| {
        let (key, value) = attribute.split_once('=')?;
        let (is, value) = (|wanted: &str| key.trim().eq_ignore_ascii_case(wanted), value.trim());
        let instead = if is("path") && may_move && value.starts_with('/') {
            rules.cookie_paths.replace_start(value).or_else(|| prefixes?.to_public(value))?
        } else if is("domain") {
            rules.cookie_domains.for_domain(value)?.to_owned()
        } else {
            return None;
        };
        Some(if instead.is_empty() { String::new() } else { format!(";{key}={instead}") })
    };
    let changed =
        attributes.split(';').map(|attribute| change(attribute).unwrap_or_else(|| format!(";{attribute}")));
    let needs_change = attributes.split(';').any(|attribute| change(attribute).is_some());
    needs_change.then(|| format!("{pair}{}", changed.collect::<String>()))
}

impl Prefixes {
    /// What is left of a request's two paths without the segments with which both end. `None` if they are equal.
    fn between(public: &str, origin: &str) -> Option<Self> {
        let public = url::percent_encode(&url::normalise_path(public.as_bytes()), url::KEPT_IN_PATH);
        let (mut public, mut origin) = (public.trim_end_matches('/'), origin.trim_end_matches('/'));
        while let (Some((public_start, ours)), Some((origin_start, theirs))) =
            (public.rsplit_once('/'), origin.rsplit_once('/'))
            && ours == theirs
        {
            (public, origin) = (public_start, origin_start);
        }
        (public != origin).then(|| Self { origin: origin.into(), public: public.into() })
    }

    /// The visitors' form of a path in the origin's tree. An application that knows its public prefix writes that form
    /// itself, and then this is `None`.
    fn to_public(&self, target: &str) -> Option<String> {
        let after = |prefix: &str| {
            target.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
        };
        if self.public.len() > self.origin.len() && after(&self.public).is_some() {
            return None;
        }
        let moved = format!("{}{}", self.public, after(&self.origin)?);
        Some(if moved.starts_with('/') { moved } else { format!("/{moved}") })
    }
}
