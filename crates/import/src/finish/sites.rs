//! Follows each host name through the servers, and makes one site of the names that end up with the same routes.

use super::Site;
use super::chain::Folding;
use super::front::{Frontend, is_public};
use crate::logic::{Case, Condition, Fact, Pattern, Subject, precedence, regex};
use crate::model::{Model, Route, Vhost};
use crate::report::Reporter;

/// The sites for all host names that the servers know, and for `*`.
pub fn gather(model: &Model, front: &Frontend, report: &Reporter) -> Vec<Site> {
    let with = |is_tls| -> Vec<&Vhost> {
        let listens = |server: &&Vhost| server.listens.iter().any(|listen| listen.is_tls == is_tls);
        front.servers.iter().filter(listens).collect()
    };
    let (plain, secure) = (with(false), with(true));
    let (mut sites, mut reached) = (Vec::<Site>::new(), Vec::new());
    for host in hosts(model, front) {
        let pair = match [named(&plain, &host), named(&secure, &host)] {
            [None, None] => default_pair(&plain, &secure),
            pair => pair,
        };
        let mut folding = Folding::new(model, report);
        let mut sides = pair.map(|server| server.map(|server| (server, folding.routes(server, &host, 0))));
        // A certificate is valid only for its own names, so other hosts need no second copy of its site.
        if let [Some((_, plain)), Some((server, secure))] = &sides
            && host == "*"
            && !server.names.is_empty()
            && plain != secure
            && only_redirects(&given(plain, |fact| (*fact == Fact::Https).then_some(false))).is_none()
        {
            sides[1] = None;
        }
        let Some(mut site) = join(sides, &host, (front, !plain.is_empty()), report) else { continue };
        for server in folding.passed {
            site.mentions_wordpress |= server.mentions_wordpress;
            if let Some(log) = server.access_log.as_deref().filter(|_| !site.settings.has("access_log")) {
                site.settings.set("access_log", log);
            }
            if !reached.contains(&&server.source) {
                reached.push(&server.source);
                site.notes.extend(server.notes.clone());
            }
        }
        site.notes.extend(report.take_comments());
        let is_same = |other: &&mut Site| (&other.settings, &other.routes) == (&site.settings, &site.routes);
        match sites.iter_mut().find(is_same) {
            Some(same) => {
                same.hosts.push(host);
                same.notes.extend(site.notes);
            }
            None => sites.push(Site { hosts: vec![host], ..site }),
        }
    }
    for server in front.servers.iter().filter(|server| !reached.contains(&&server.source)) {
        report
            .lost(&server.source, "it has no name of its own, and Forecourt tells sites apart by name alone");
    }
    sites
}

/// The servers' names, the names that conditions list, and `*`.
fn hosts(model: &Model, front: &Frontend) -> Vec<String> {
    let is_behind = |server: &&Vhost| {
        let inner: Vec<_> =
            model.servers.iter().flat_map(|outer| super::chain::targets(outer, model)).collect();
        server.listens.iter().any(|listen| inner.contains(&listen.address.port()))
    };
    let others =
        model.servers.iter().filter(|server| front.servers.iter().all(|own| own.source != server.source));
    let servers: Vec<&Vhost> = front.servers.iter().chain(others.filter(is_behind)).collect();
    let tests = servers.iter().flat_map(|server| &server.routes).flat_map(|route| &route.when.0);
    let spelled_out = tests.filter_map(|test| names_in(test.pattern_for(&Subject::Host)?)).flatten();
    let mut hosts: Vec<String> = Vec::new();
    for host in servers.iter().flat_map(|server| server.names.clone()).chain(spelled_out) {
        if host != "*" && !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts.push("*".into());
    hosts
}

fn names_in(pattern: &Pattern) -> Option<Vec<String>> {
    let is_plain = |name: &String| regex!(r"^[a-z0-9_-]+(\.[a-z0-9_-]+)*$").is_match(name);
    pattern.texts().filter(|names| names.iter().all(is_plain))
}

/// The server for a host: by its exact name, or else by the longest wildcard. A server on a public address is
/// preferred.
pub fn named<'a>(servers: &[&'a Vhost], host: &str) -> Option<&'a Vhost> {
    let fit = |name: &String| match name.strip_prefix('*') {
        _ if name == host => Some(usize::MAX),
        Some(domain) => host.ends_with(domain).then_some(domain.len()),
        None => None,
    };
    let fitting =
        servers.iter().rev().filter_map(|server| Some((server.names.iter().filter_map(fit).max()?, *server)));
    fitting.max_by_key(|(fit, server)| (*fit, server.listens.iter().any(is_public))).map(|(_, server)| server)
}

/// The server that gets requests for unknown hosts, over HTTPS, over HTTP, or with `None` over either.
pub fn default_of<'a>(servers: &[&'a Vhost], is_tls: Option<bool>) -> Option<&'a Vhost> {
    let rank = |server: &&&Vhost| {
        let listens =
            || server.listens.iter().filter(|listen| is_tls.is_none_or(|is_tls| listen.is_tls == is_tls));
        (listens().any(is_public), listens().any(|listen| listen.is_default))
    };
    servers.iter().rev().max_by_key(rank).copied()
}

fn default_pair<'a>(plain: &[&'a Vhost], secure: &[&'a Vhost]) -> [Option<&'a Vhost>; 2] {
    let [first, second] = [default_of(plain, Some(false)), default_of(secure, Some(true))];
    let Some(first) = first else { return [None, second] };
    let twin = first.names.first().and_then(|name| named(secure, name));
    let is_for_all = |server: &&Vhost| server.names.is_empty() || only_redirects(&first.routes).is_some();
    [Some(first), second.filter(|server| server.names.is_empty()).or(twin).or(second.filter(is_for_all))]
}

/// The routes with their conditions on the host decided. Each name that such a condition lists has a site of its own.
pub fn for_host(routes: &[Route], host: &str) -> Vec<Route> {
    let holds = |fact: &Fact| match fact {
        Fact::Text(Subject::Host, pattern) if !host.starts_with('*') => Some(pattern.matches(host)),
        Fact::Text(Subject::Host, pattern) => names_in(pattern).map(|_| false),
        _ => None,
    };
    given(routes, holds)
}

fn given(routes: &[Route], holds: impl Fn(&Fact) -> Option<bool>) -> Vec<Route> {
    let narrowed = |route: &Route| Some(Route { when: route.when.given(&holds)?, ..route.clone() });
    routes.iter().filter_map(narrowed).collect()
}

type Side<'a> = Option<(&'a Vhost, Vec<Route>)>;

/// Makes one site of the routes that a host gets over HTTP and over HTTPS.
fn join(
    [plain, secure]: [Side; 2],
    host: &str,
    (front, has_plain): (&Frontend, bool),
    report: &Reporter,
) -> Option<Site> {
    let over = |routes: &[Route], is_https| given(routes, |fact| (*fact == Fact::Https).then_some(is_https));
    let mut site = Site::default();
    let main = secure.as_ref().or(plain.as_ref())?.0;
    let is_own = |target: &str| {
        target.starts_with('$') || target == host || main.names.iter().any(|name| name == target)
    };
    let mut redirects = false;
    site.routes = match (&plain, &secure) {
        (Some((server, plain)), Some((_, secure))) => {
            let (outside, inside) = (over(plain, false), over(secure, true));
            if let Some(target) = only_redirects(&outside).filter(|target| is_own(target)) {
                if !matches!(target, "$host")
                    && target != host
                    && host != "*"
                    && only_redirects(&inside) != Some(target)
                {
                    report.note(
                        &server.source,
                        format!("HTTP now leads to HTTPS under the same name, not always to {target}"),
                    );
                }
                redirects = true;
                inside
            } else if plain == secure {
                secure.clone()
            } else {
                let https = Condition::from(Fact::Https);
                let is_setting = |route: &Route| !route.settings.has_handler();
                let mut shared = inside.clone();
                shared.retain(|route| is_setting(route) && outside.contains(route));
                let own = |routes: &[Route]| {
                    routes.iter().filter(|route| !shared.contains(route)).cloned().collect::<Vec<_>>()
                };
                let (handlers, settings): (Vec<_>, Vec<_>) =
                    own(&inside).into_iter().partition(|route| !is_setting(route));
                let for_http = precedence::within(&https.not(), &own(&outside));
                [for_http, handlers, precedence::within(&https, &settings), shared].concat()
            }
        }
        (None, Some((_, secure))) => {
            redirects = has_plain;
            over(secure, true)
        }
        (plain, _) => plain.as_ref()?.1.clone(),
    };
    let asks_scheme = site.routes.iter().any(|route| route.when.has_fact(|fact| *fact == Fact::Https));
    if asks_scheme && !front.has_tls() && main.trusts.is_empty() {
        report.note(&main.source, "it asks whether a request came over HTTPS, and nothing here listens for that. Add `listen_tls`, or list the proxy that does in `trusted_proxies`");
    }
    let is_upgrade = |route: &Route| {
        let rest = route.when.given(|fact| (*fact == Fact::Https || is_for_acme(fact)).then_some(false));
        route.when.has_fact(|fact| *fact == Fact::Https)
            && rest == Some(Case::ALWAYS)
            && https_target(route).is_some_and(is_own)
    };
    if site.routes.iter().any(is_upgrade) {
        (site.routes, redirects) = (over(&site.routes, true), true);
    }
    if front.has_tls() {
        site.settings.set("tls", main.tls.clone().unwrap_or("local".into()));
    }
    let certificate = main.tls.as_ref().and_then(|tls| tls.get("cert")?.as_str());
    if let Some(file) =
        certificate.filter(|file| regex!(r"/(letsencrypt|dehydrated|\.?acme\.sh|\.?lego)/").is_match(file))
    {
        report.note(&main.source, format!("{file} is renewed by certbot or a similar program, which stops working if it relies on the old server. Delete the `tls` line, and Forecourt gets and renews its own certificates by ACME"));
    }
    if let Some(log) = &main.access_log {
        site.settings.set("access_log", log.as_str());
    }
    if let Some((server, _)) = &plain
        && main.access_log.is_some()
        && server.access_log.is_some()
        && server.access_log != main.access_log
    {
        report.note(&server.source, "a site has one access log, so requests over HTTP go to that of HTTPS");
    }
    if redirects || (front.has_tls() && has_plain) {
        site.settings.set("redirect_https", redirects);
    }
    Some(Site { source: main.source.clone(), ..site })
}

fn is_for_acme(fact: &Fact) -> bool {
    matches!(fact, Fact::Text(Subject::Path | Subject::Target, pattern) if pattern.as_str().contains("well-known"))
}

/// The host to which a route sends every path, over HTTPS.
fn https_target(route: &Route) -> Option<&str> {
    let host = route.settings.destination("redirect")?.strip_prefix("https://")?;
    (!host.contains(['/', '?', ':'])).then_some(host)
}

/// The host to which these routes redirect every request, over HTTPS. An exception for ACME is ignored, because
/// certificate authorities follow the redirect.
fn only_redirects(routes: &[Route]) -> Option<&str> {
    let is_exception = |route: &&Route| route.when.0.iter().any(|test| test.holds && is_for_acme(&test.fact));
    let first =
        routes.iter().filter(|route| route.settings.has_handler()).find(|route| !is_exception(route))?;
    https_target(first).filter(|_| first.when.0.iter().all(|test| is_for_acme(&test.fact)))
}
