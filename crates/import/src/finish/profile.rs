//! Recognises an application that has a profile, and decides what is cached.

use std::path::Path;

use super::Site;
use crate::model::{Model, Route, Settings, table};
use crate::report::Reporter;

/// Gives the site a profile if it is Plone, or a WordPress that had a cache. A site that had no cache gets none.
pub fn choose(site: &mut Site, model: &Model, report: &Reporter) {
    move_prefixes_to_pools(site, report);
    let main = site.routes.iter().find(|route| route.answers() && route.when.is_always());
    let main = main.map(|route| route.settings.clone());
    let main =
        main.filter(|main| main.text("pool").is_some() && !main.has("origin_path")).unwrap_or_default();
    let had_cache = site.routes.iter().any(|route| route.settings.get("cache.bypass") == Some(&false.into()));
    let is_wordpress = is_wordpress(site, &main, model);
    // Plone needs its profile for virtual hosting too.
    let profile = if main.has("site_path") {
        Some("plone")
    } else {
        (is_wordpress && had_cache).then_some("wordpress")
    };
    for route in site.routes.iter_mut().filter(|route| route.settings.text("pool").is_some()) {
        let is_other = match profile {
            Some("plone") => !route.settings.has("site_path"),
            _ => is_wordpress && route.settings.get("pool") != main.get("pool"),
        };
        // A profile overrules its own application about what is private, and must not do that to another application.
        if is_other {
            route.settings.set("cache.bypass", true);
        }
        if profile == Some("plone") && is_other {
            route.settings.set("origin_prefix", "");
        }
    }
    if profile != Some("plone") {
        spell_out_prefixes(&mut site.routes);
    }
    // A request that bypassed any cache of a chain still bypasses the cache.
    let bypasses = |route: &Route| {
        !route.settings.has_handler() && route.settings.get("cache.bypass") == Some(&true.into())
    };
    let bypass = |route: &Route| Route::new(route.when.clone(), Settings::one("cache.bypass", true));
    let first: Vec<_> = site.routes.iter().filter(|route| bypasses(route)).map(bypass).collect();
    site.routes.splice(..0, first.into_iter().filter(|_| had_cache));
    if let Some(profile) = profile {
        site.settings.set("profile", profile);
    }
    if let Some(profile) = profile
        && had_cache
    {
        let name = if profile == "plone" { "Plone" } else { "WordPress" };
        let reason = format!("this is taken for {name}, whose profile caches pages for anonymous visitors");
        report.note(&site.source, reason);
    } else if site.routes.iter().any(|route| route.settings.text("pool").is_some()) {
        let offer = match profile {
            Some(_) => "Without `bypass`, the profile caches pages for anonymous visitors.",
            None if is_wordpress => {
                "This looks like WordPress. To cache its pages for anonymous visitors,\nreplace the line with `bypass` by this one:\nprofile = \"wordpress\""
            }
            None => "Without `bypass`, Forecourt caches what the application allows.",
        };
        let notes = Vec::from_iter((!had_cache).then(|| format!("Nothing was cached here before. {offer}")));
        if profile.is_some() || is_wordpress {
            // The routes of other applications keep a `bypass` of their own, for when this one is deleted.
            site.settings.set("cache.bypass", true);
            site.notes.extend(notes);
        } else {
            site.routes.push(Route { notes, ..Settings::one("cache.bypass", true).into() });
        }
    }
}

/// Whether the site's main pool runs WordPress. A mention of `wp-admin` is no proof, because many sites name it only to
/// refuse it, and the profile would share another application's personal pages.
fn is_wordpress(site: &Site, main: &Settings, model: &Model) -> bool {
    let Some(pool) = main.text("pool").and_then(|name| model.pool(name)) else { return false };
    let has = |name: &str| main.text("root").is_some_and(|root| Path::new(root).join(name).exists());
    if pool.is_fastcgi() && has("index.php") {
        return has("wp-includes") || has("wp-load.php") || has("wp-blog-header.php");
    }
    let is_only_pool =
        site.routes.iter().filter_map(|route| route.settings.text("pool")).all(|name| name == pool.name);
    site.mentions_wordpress && is_only_pool
}

/// Moves each VirtualHostMonster prefix to the routes with pools, because a rewrite may add it before a pool is chosen.
fn move_prefixes_to_pools(site: &mut Site, report: &Reporter) {
    let loose = site.routes.iter_mut().filter(|route| !route.settings.has_handler());
    let prefixes: Vec<_> =
        loose.filter_map(|route| Some((route.when.clone(), route.settings.remove("site_path")?))).collect();
    for route in site.routes.iter_mut().filter(|route| route.settings.text("pool").is_some()) {
        match prefixes.iter().find(|(when, _)| when.overlaps(&route.when)) {
            Some((when, path)) if route.when.implies(when) => route.settings.set("site_path", path.clone()),
            Some(_) => report.lost(
                &site.source,
                "a VirtualHostMonster rewrite covers only a part of a location. Set `origin_prefix` for that",
            ),
            None => {}
        }
    }
}

/// Writes `origin_prefix` out for a Zope that serves only a part of a site, and so gets no profile.
fn spell_out_prefixes(routes: &mut [Route]) {
    if routes.iter().all(|route| !route.settings.has("site_path")) {
        return;
    }
    for settings in
        routes.iter_mut().map(|route| &mut route.settings).filter(|settings| settings.text("pool").is_some())
    {
        let prefix = settings.remove("site_path").map_or("".into(), |path| {
            let path = path.as_str().unwrap_or_default().trim_end_matches('/');
            let reserved = vec!["VirtualHostBase", "VirtualHostRoot", "_vh_*"];
            table([
                ("path", format!("/VirtualHostBase/$scheme/$host:$port{path}/VirtualHostRoot").into()),
                ("reserved", reserved.into()),
            ])
        });
        settings.set("origin_prefix", prefix);
    }
}
