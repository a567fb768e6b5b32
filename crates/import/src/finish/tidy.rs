//! Removes the settings that a person would not have written, without changing any meaning. The translators write every
//! setting into every route.

use toml::Value;

use super::Site;
use crate::model::{Model, Route, Settings, adds_up, is_guard, is_handler};

/// Removes what is unreachable, repeated, inherited or the default, and merges routes that match the same requests.
pub fn tidy(site: &mut Site, model: &Model) {
    drop_unused(site, model);
    let routes = &mut site.routes;
    for at in 0..routes.len() {
        let (earlier, rest) = routes.split_at_mut(at);
        drop_unreachable(&mut rest[0], earlier);
    }
    for at in 0..routes.len() {
        let mut route = std::mem::take(&mut routes[at]);
        drop_repeated_guards(&mut route, routes);
        drop_inherited(&mut route, &routes[at + 1..]);
        routes[at] = route;
    }
    let mut kept: Vec<Route> = Vec::new();
    let mut notes = Vec::new();
    for mut route in std::mem::take(routes) {
        notes.append(&mut route.notes);
        if route.when.is_always() && is_for_site(&route, &site.settings) {
            site.settings.extend(&route.settings);
            site.notes.append(&mut notes);
        } else if !route.settings.is_empty() {
            route.notes = std::mem::take(&mut notes);
            add(&mut kept, route);
        }
    }
    site.routes = kept;
    site.notes.extend(notes);
    drop_carried(site);
    drop_defaults(site, model);
}

/// Removes the settings for scripts and origins from a site that has none.
fn drop_unused(site: &mut Site, model: &Model) {
    let has_cgi = site.routes.iter().any(|route| route.settings.has("cgi"));
    let pools: Vec<_> =
        site.routes.iter().filter_map(|route| model.pool(route.settings.text("pool")?)).collect();
    let has_scripts = has_cgi || pools.iter().any(|pool| pool.is_fastcgi());
    let has_only_files = !has_cgi && pools.is_empty();
    for settings in site.routes.iter_mut().map(|route| &mut route.settings) {
        settings.retain(|key| has_scripts || !key.starts_with("script_variables."));
        // A file has no lifetime of its own, so the two keys mean the same.
        if has_only_files && let Some(time) = settings.remove("default_expires") {
            settings.set("expires", time);
        }
    }
}

/// Removes from each rewrite the settings that the site has too, unless a route at its destination sets them.
fn drop_carried(site: &mut Site) {
    for at in 0..site.routes.len() {
        let Some(output) = site.routes[at].output() else { continue };
        let own = site.routes[at].settings.clone();
        let is_said = |key: &str| {
            let mut others = site.routes.iter().enumerate().filter(|(index, _)| *index != at);
            own.get(key) == site.settings.get(key).or(default_of(key).as_ref())
                && !others.any(|(_, other)| decides(other, key) && other.when.overlaps(&output))
        };
        let mut kept = own.clone();
        kept.retain(|key| !is_said(key));
        site.routes[at].settings = kept;
    }
}

/// Whether the key is a handler, or has no meaning without one.
fn is_of_handler(key: &str) -> bool {
    is_handler(key) || key == "origin_path"
}

/// Whether a route has a say in a key. An `alias` takes the place of `root`.
fn decides(route: &Route, key: &str) -> bool {
    route.settings.has(key) || (key == "root" && route.settings.has("alias"))
}

fn drop_unreachable(route: &mut Route, earlier: &[Route]) {
    for other in
        earlier.iter().filter(|other| !other.settings.has("rewrite") && route.when.implies(&other.when))
    {
        if other.answers() && route.settings.has_handler() {
            // The route's other keys only said how it answers.
            route.settings.retain(is_guard);
        }
        if !route.settings.has("rewrite") {
            route.settings.retain(|key| adds_up(key) || is_of_handler(key) || !other.settings.has(key));
        }
    }
}

fn drop_repeated_guards(route: &mut Route, others: &[Route]) {
    if !route.settings.keys().any(adds_up) {
        return;
    }
    for other in others.iter().filter(|other| route.when.implies(&other.when)) {
        let own = route.settings.clone();
        route.settings.retain(|key| {
            !adds_up(key) || (own.get(key) != other.settings.get(key) && !other.settings.is_closed())
        });
    }
}

/// Removes the settings that the route would get from later routes anyway.
fn drop_inherited(route: &mut Route, later: &[Route]) {
    if route.settings.is_empty() || route.settings.has("rewrite") {
        return;
    }
    let later: Vec<&Route> = later.iter().filter(|other| other.when.overlaps(&route.when)).collect();
    // Whether all later routes that might supply the setting agree, up to the first that is sure to match.
    let agree = |has_say: &dyn Fn(&Route) -> bool, is_same: &dyn Fn(&Route) -> bool, otherwise: bool| {
        let mut others = later.iter().filter(|other| has_say(other));
        others
            .find(|other| !is_same(other) || route.when.implies(&other.when))
            .map_or(otherwise, |other| is_same(other))
    };
    let handler = |route: &Route| {
        let mut settings = route.settings.clone();
        settings.retain(is_of_handler);
        (settings, route.captures.clone(), route.named.clone())
    };
    let is_repeated =
        agree(&|other| other.settings.has_handler(), &|other| handler(other) == handler(route), false);
    let is_inherited = |key: &str| {
        let own = route.settings.get(key);
        let has_say = |other: &Route| decides(other, key) && !other.settings.has("rewrite");
        agree(&has_say, &|other| other.settings.get(key) == own, own == default_of(key).as_ref())
    };
    // One key must stay, to say that this route answers.
    let main_key = if route.settings.has("alias") {
        "alias"
    } else if route.settings.is_proxy() || route.settings.has("origin_path") {
        "pool"
    } else {
        "root"
    };
    let is_needless = |key: &str| match key {
        _ if is_of_handler(key) && is_repeated => true,
        "pool" | "root" => key != main_key && !route.when.is_always() && is_inherited(key),
        _ => !is_of_handler(key) && !adds_up(key) && is_inherited(key),
    };
    let mut settings = route.settings.clone();
    settings.retain(|key| !is_needless(key));
    if !settings.has_handler() {
        (route.captures, route.named) = (None, Vec::new());
    }
    route.settings = settings;
}

fn default_of(key: &str) -> Option<Value> {
    match key {
        "pool" | "root" => Some("".into()),
        "scripts" | "compress" => Some(true.into()),
        "follow_symlinks" | "listing" | "cache.bypass" | "cache.bypass_personal" => Some(false.into()),
        _ => None,
    }
}

fn is_for_site(route: &Route, site: &Settings) -> bool {
    let is_for_routes =
        |key: &str| matches!(key, "rewrite" | "alias" | "cgi" | "origin_path" | "internal") || site.has(key);
    route.captures.is_none() && route.named.is_empty() && !route.settings.keys().any(is_for_routes)
}

/// Appends a route, or merges it into an earlier one for the same requests if no route between the two competes with
/// it.
fn add(routes: &mut Vec<Route>, mut route: Route) {
    let competes = |other: &Route| {
        (route.settings.has_handler() && other.settings.has_handler())
            || route.settings.keys().any(|key| other.settings.has(key))
    };
    let is_twin = |other: &Route| {
        other.when.implies(&route.when) && route.when.implies(&other.when) && !other.settings.has("rewrite")
    };
    let is_related = |other: &Route| other.when.overlaps(&route.when) && (competes(other) || is_twin(other));
    match routes.iter_mut().rfind(|other| is_related(other)) {
        Some(twin) if !competes(twin) && !route.settings.has("rewrite") => {
            twin.settings.extend(&route.settings);
            twin.captures = twin.captures.take().or(route.captures);
            twin.named.append(&mut route.named);
            twin.notes.append(&mut route.notes);
        }
        _ => routes.push(route),
    }
}

fn drop_defaults(site: &mut Site, model: &Model) {
    let is_php = |settings: &Settings| {
        settings.text("pool").and_then(|name| model.pool(name)).is_some_and(|pool| pool.is_fastcgi())
    };
    let runs_php = is_php(&site.settings) || site.routes.iter().any(|route| is_php(&route.settings));
    let default_fallback =
        if is_php(&site.settings) { Some("/index.php") } else { (!runs_php).then_some("") };
    let has_own_fallback = site.settings.get("fallback").is_some_and(|own| own.as_str() != default_fallback);
    let keeps_none = site.routes.iter().any(|route| {
        route.settings.text("fallback").is_some() && route.settings.text("fallback") != default_fallback
    });
    let has_prefix = site.settings.has("profile")
        || site.routes.iter().any(|route| route.settings.get("origin_prefix").is_some_and(Value::is_table));
    site.settings.0.retain(|key, value| match key.as_str() {
        "pool" | "root" => value.as_str() != Some(""),
        "fallback" => has_own_fallback,
        "site_path" => value.as_str() != Some("/Plone"),
        "origin_prefix" => value.as_str() != Some("") || !has_prefix,
        _ => true,
    });
    if default_fallback == Some("") && !has_own_fallback && !keeps_none {
        site.routes.iter_mut().for_each(|route| drop(route.settings.remove("fallback")));
    }
    site.routes.retain(|route| !route.settings.is_empty());
}
