//! Merges a chain of proxies on one machine into one hop, by following their ports.

use super::sites::{default_of, for_host, named};
use crate::Program;
use crate::logic::{Case, Condition, Fact, Pattern, Subject, Test, precedence, regex};
use crate::model::{FORMER_HOST, Listen, Model, Pool, Route, Settings, Vhost, is_handler, output_of};
use crate::report::Reporter;

const MAX_HOPS: usize = 8;
const VARNISH_PORT: u16 = 6081;

/// The ports of this machine that a server passes requests to.
pub fn targets(server: &Vhost, model: &Model) -> Vec<u16> {
    server.routes.iter().filter_map(|route| port_of(model.pool(route.settings.text("pool")?)?)).collect()
}

fn port_of(pool: &Pool) -> Option<u16> {
    let [only] = &pool.members[..] else { return None };
    only.host_and_port().filter(|_| only.is_local() && !pool.is_fastcgi()).map(|(_, port)| port)
}

fn listening_on(port: u16, model: &Model) -> Vec<&Vhost> {
    let listens = |server: &&Vhost| server.listens.iter().any(|listen| listen.address.port() == port);
    model.servers.iter().filter(listens).collect()
}

/// Gives Varnish a port, which VCL does not name. If the other files send requests to exactly one port on which nothing
/// listens, that is Varnish's.
pub fn place_varnish(model: &mut Model, report: &Reporter) {
    let Some(at) = model.servers.iter().position(|server| server.program == Program::Varnish) else { return };
    let varnish = &model.servers[at];
    let mut behind = targets(varnish, model);
    for _ in 0..MAX_HOPS {
        let servers = behind.iter().flat_map(|port| listening_on(*port, model));
        let further: Vec<_> = servers.flat_map(|server| targets(server, model)).collect();
        behind.extend(further);
        behind.sort_unstable();
        behind.dedup();
    }
    let mut open: Vec<u16> = model.servers.iter().flat_map(|server| targets(server, model)).collect();
    open.retain(|port| !behind.contains(port) && listening_on(*port, model).is_empty());
    open.sort_unstable();
    open.dedup();
    let port = model.varnish_port.unwrap_or_else(|| {
        let port = match open[..] {
            [only] => only,
            [] if model.servers.len() > 1 && listening_on(80, model).is_empty() => 80,
            _ if open.contains(&80) && !open.contains(&VARNISH_PORT) => 80,
            _ => VARNISH_PORT,
        };
        report.note(&varnish.source, format!("Varnish is taken to listen on port {port}. If it does not, name its service file too, or say --varnish-port"));
        port
    });
    model.servers[at].listens = vec![Listen::everywhere(port)];
}

/// Works out a server's routes for one host. A pool that is another imported server is replaced by that server's
/// routes.
pub struct Folding<'a> {
    model: &'a Model,
    report: &'a Reporter,
    /// Every server that has been visited.
    pub passed: Vec<&'a Vhost>,
}

impl<'a> Folding<'a> {
    pub fn new(model: &'a Model, report: &'a Reporter) -> Self {
        Self { model, report, passed: Vec::new() }
    }

    /// The routes of `server` for this host. `hops` is the number of proxies before it.
    pub fn routes(&mut self, server: &'a Vhost, host: &str, hops: usize) -> Vec<Route> {
        let mut routes = self.fold(server, host, hops);
        routes.iter_mut().for_each(|route| drop(route.settings.remove(FORMER_HOST)));
        routes
    }

    fn fold(&mut self, server: &'a Vhost, host: &str, hops: usize) -> Vec<Route> {
        self.passed.push(server);
        let routes = for_host(&server.routes, host);
        if routes.iter().all(|route| self.next_hop(route).is_empty()) {
            return routes;
        }
        // The outer server's settings take precedence over the inner server's.
        let (handlers, mut folded): (Vec<_>, Vec<_>) =
            routes.into_iter().partition(|route| route.settings.has_handler());
        for (at, route) in handlers.iter().enumerate() {
            let candidates = self.next_hop(route);
            let taker = |host: &str| named(&candidates, host).or(default_of(&candidates, None));
            let (asked, others) = hosts_sent(route, &folded, host);
            let source_for = |host: &str| taker(host).map(|inner| &inner.source);
            if others.iter().any(|other| source_for(other) != source_for(&asked)) {
                let cause = "a condition decides its `Host`, and so the server behind it. It answers 502";
                self.report.lost(&server.source, cause);
                folded.push(Route::new(route.when.clone(), Settings::status(502)));
                continue;
            }
            match taker(&asked) {
                Some(inner) if hops < MAX_HOPS => {
                    let inner_routes = self.routes(inner, &asked, hops + 1);
                    let inner_routes = self.seen_from_outside(inner, inner_routes, route);
                    folded.extend(splice(route, &handlers[..at], inner_routes));
                }
                Some(_) => {
                    self.report.lost(&server.source, "the proxies lead in a circle");
                    folded.push(Route::new(route.when.clone(), Settings::status(508)));
                }
                None => folded.push(route.clone()),
            }
        }
        folded
    }

    fn next_hop(&self, route: &Route) -> Vec<&'a Vhost> {
        let pool =
            route.settings.text("pool").filter(|_| route.answers()).and_then(|name| self.model.pool(name));
        pool.and_then(port_of).map(|port| listening_on(port, self.model)).unwrap_or_default()
    }

    /// Adapts the inner server's routes to the visitor's request. That server saw the outer one's address, and perhaps
    /// another path.
    fn seen_from_outside(&self, inner: &Vhost, mut routes: Vec<Route>, outer: &Route) -> Vec<Route> {
        if inner.trusts.is_empty() {
            for route in routes.iter_mut().filter(|route| route.when.is_always()) {
                let list = route.settings.get("allow").and_then(toml::Value::as_array).into_iter().flatten();
                let lets_proxy_in =
                    list.filter_map(toml::Value::as_str).any(|network| network.starts_with("127."));
                route.settings.retain(|key| key != "allow" || !lets_proxy_in);
            }
            let asks_address = |route: &Route| {
                route.when.has_fact(|fact| matches!(fact, Fact::Client(_)))
                    || route.settings.has("deny")
                    || (route.settings.has("allow") && !route.settings.is_closed())
            };
            if routes.iter().any(asks_address) {
                self.report
                    .note(&inner.source, "its rules on addresses saw the proxy's, and now see the visitor's");
            }
        }
        let is_virtual = outer.settings.has("site_path");
        let asked = outer.settings.text("origin_path").map(output_of);
        let Some(asked) = asked.or(is_virtual.then(|| Pattern::prefix("/VirtualHostBase/"))) else {
            return routes;
        };
        let lost = || {
            self.report.lost(&inner.source, "some of its rules are about a path that the proxy before it has changed. Those that refuse requests now refuse them all; the others are left out")
        };
        let carry = |mut route: Route| {
            let mut tests = Vec::new();
            for test in route.when.0 {
                let pattern = test.pattern_for(&Subject::Path).or(test.pattern_for(&Subject::Target));
                match pattern.filter(|pattern| {
                    !is_virtual || pattern.as_str().trim_start_matches("(?i)").starts_with('^')
                }) {
                    None => tests.push(test),
                    Some(pattern) if !asked.intersects(true, pattern, test.holds, true) => return None,
                    Some(pattern) if !asked.intersects(true, pattern, !test.holds, true) => {}
                    Some(pattern) => {
                        lost();
                        tests.push(Test::of(Fact::Unknown(pattern.as_str().into())));
                    }
                }
            }
            route.when = Case(tests);
            let uses_path =
                ["origin_path", "alias", "cgi", "rewrite"].iter().any(|key| route.settings.has(key));
            if uses_path || route.captures.is_some() || route.settings.text("root").is_some() {
                lost();
                route = Route::new(route.when, Settings::status(501));
            }
            Some(route)
        };
        routes.into_iter().filter_map(carry).collect()
    }
}

/// The `Host` that a handler's requests are sent on with, and the others that only some of them may get instead.
fn hosts_sent(handler: &Route, settings: &[Route], visitors: &str) -> (String, Vec<String>) {
    let bare = |host: &str| regex!(r":\d+$").replace(host, "").to_lowercase();
    let setters = || {
        settings.iter().filter_map(|route| Some((&route.when, route.settings.text("request_headers.Host")?)))
    };
    let for_all = setters().find(|(when, _)| handler.when.implies(when)).map(|(_, host)| host);
    match handler.settings.text(FORMER_HOST) {
        Some(former) => (bare(for_all.unwrap_or(former)), Vec::new()),
        None => {
            let for_some = setters().take_while(|(when, _)| !handler.when.implies(when));
            let for_some =
                for_some.filter(|(when, _)| handler.when.overlaps(when)).map(|(_, host)| bare(host));
            (bare(for_all.unwrap_or(visitors)), for_some.collect())
        }
    }
}

/// Puts the inner server's routes in the place of the outer server's handler. `earlier` are the outer handlers before
/// this one, whose requests never reached the inner server.
fn splice(outer: &Route, earlier: &[Route], inner: Vec<Route>) -> Vec<Route> {
    let mut spliced =
        vec![Route { when: outer.when.clone(), notes: outer.notes.clone(), ..Route::default() }];
    let (mut here, mut carried) = (Condition::from(outer.when.clone()), outer.settings.clone());
    carried.remove("pool");
    let has_only_pools = inner.iter().all(|route| !route.settings.has_handler() || route.settings.is_proxy());
    if let Some(root) = outer.settings.text("root")
        && !has_only_pools
    {
        let exists = Condition::from(Fact::File(root.into(), "$path".into()));
        spliced.extend(Route::each(&here.and(&exists), carried.clone().with("pool", "")));
        here = here.without(&exists);
        carried.retain(|key| {
            !is_handler(key) && !matches!(key, "index" | "listing" | "fallback" | "follow_symlinks")
        });
    }
    let reach = |is_other: &dyn Fn(&Route) -> bool| {
        let others = earlier.iter().filter(|route| is_other(route));
        others.fold(here.clone(), |reach, route| reach.without_case(&route.when))
    };
    let serves =
        |route: &Route| route.answers() && !route.settings.has("redirect") && !route.settings.has("respond");
    let (for_all, for_cache) =
        (reach(&serves), reach(&|route| route.answers() && route.settings.text("pool").is_some()));
    for mut route in inner {
        if route.settings.is_proxy() {
            route.settings.extend(&carried);
            route.captures = route.captures.or(outer.captures.clone());
            route.named.extend(outer.named.clone());
        }
        let region = match &route.settings {
            settings if settings.has_handler() => &here,
            settings if settings.keys().all(|key| key.starts_with("cache.")) => &for_cache,
            _ => &for_all,
        };
        spliced.extend(precedence::within(region, &[route]));
    }
    spliced
}
