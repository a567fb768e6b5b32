//! Makes sure that requests which the old server refused are still refused.

use super::Site;
use crate::logic::{Case, Condition, Fact, Pattern, Subject, TOO_INTRICATE, escape};
use crate::model::{Route, Settings, is_guard};
use crate::report::Reporter;

/// Resolves the site's unknown conditions on the safe side, and turns its refusals into guards where possible.
pub fn settle(site: &mut Site, report: &Reporter) {
    for route in &mut site.routes {
        let is_intricate =
            |fact: &Fact| matches!(fact, Fact::Unknown(text) if text.starts_with(TOO_INTRICATE));
        if route.when.has_fact(is_intricate) || has_two_roots(&route.when) {
            let reason = "some of its conditions are too intricate. A rule that refuses requests now refuses more of them; any other is left out";
            report.lost(&site.source, reason);
        }
        resolve_unknown(route);
    }
    let mut routes: Vec<Route> = Vec::new();
    for route in &site.routes {
        match as_guards(route, &routes) {
            Some(guards) => routes
                .extend([vec![Route { settings: Settings::default(), ..route.clone() }], guards].concat()),
            None => {
                let guards = index_guards(route, &routes, &site.routes);
                routes.extend([vec![route.clone()], guards].concat());
            }
        }
    }
    site.routes = routes;
}

fn root_of(fact: &Fact) -> Option<&std::path::Path> {
    if let Fact::File(root, _) | Fact::Folder(root, _) = fact { Some(root) } else { None }
}

fn has_two_roots(case: &Case) -> bool {
    let mut roots = case.0.iter().filter_map(|test| root_of(&test.fact));
    roots.next().is_some_and(|first| roots.any(|other| other != first))
}

/// Drops the unknown tests of a route. The route then keeps only the settings that refuse a request or keep it out of
/// the cache.
fn resolve_unknown(route: &mut Route) {
    let is_ambiguous = has_two_roots(&route.when);
    let is_unknown =
        |fact: &Fact| matches!(fact, Fact::Unknown(_)) || (is_ambiguous && root_of(fact).is_some());
    if !route.when.has_fact(is_unknown) {
        return;
    }
    route.when.0.retain(|test| !is_unknown(&test.fact));
    let (refuses, bypasses) =
        (route.settings.refusal().is_some(), route.settings.get("cache.bypass") == Some(&true.into()));
    route.settings.retain(|key| match key {
        "respond" => refuses,
        "cache.bypass" => bypasses,
        _ => is_guard(key) || key.starts_with("cache.bypass_"),
    });
    (route.captures, route.named) = (None, Vec::new());
}

/// The requests of a route that no earlier route answers. Earlier refusals are ignored, because refusing twice does no
/// harm.
fn reach(route: &Route, earlier: &[Route]) -> Condition {
    let takers = earlier.iter().filter(|other| other.answers() && other.settings.refusal().is_none());
    takers.fold(route.when.clone().into(), |reach: Condition, other| reach.without_case(&other.when))
}

/// Whether the case tests only the path, the host, the method, the client and the scheme.
fn suits_guard(case: &Case) -> bool {
    case.0.iter().all(|test| match &test.fact {
        Fact::Text(subject, _) => matches!(subject, Subject::Path | Subject::Host | Subject::Method),
        fact => matches!(fact, Fact::Client(_) | Fact::Https),
    })
}

/// Guards in the place of a route that responds with 403. A guard also covers every spelling of a path, and the real
/// name of a file.
fn as_guards(route: &Route, earlier: &[Route]) -> Option<Vec<Route>> {
    let is_selective =
        route.when.has_fact(|fact| matches!(fact, Fact::Text(Subject::Path, _) | Fact::Client(_)));
    if route.settings != Settings::status(403) || !is_selective || !suits_guard(&route.when) {
        return None;
    }
    let is_preceded_by_rewrite =
        earlier.iter().any(|other| other.settings.has("rewrite") && other.when.overlaps(&route.when));
    let reach = reach(route, earlier);
    (!is_preceded_by_rewrite && reach.0.len() <= 4 && reach.0.iter().all(suits_guard))
        .then(|| Route::refusing(&reach))
}

/// Guards for directories whose index file is refused. The other servers look an index up like any path, and would have
/// refused it there.
fn index_guards(route: &Route, earlier: &[Route], all: &[Route]) -> Vec<Route> {
    let folders = Case::path(Pattern::of("/$"));
    let wanted = route.when.0.iter().filter(|test| test.holds);
    let is_by_name =
        wanted.filter_map(|test| test.pattern_for(&Subject::Path)).any(|pattern| pattern.as_path().is_none());
    if route.settings.refusal().is_none() || !is_by_name || !suits_guard(&route.when) {
        return Vec::new();
    }
    let serving = all.iter().filter(|other| other.when.overlaps(&folders));
    let names = serving.flat_map(|other| {
        let runs_scripts = other.settings.get("scripts") == Some(&true.into());
        let names = other.settings.get("index").and_then(toml::Value::as_array).into_iter().flatten();
        names.filter_map(toml::Value::as_str).filter(move |name| runs_scripts || !name.ends_with(".php"))
    });
    let reaches_into = |pattern: &Pattern, name: &str| {
        let is_part = |word: &String| match word.to_lowercase().rsplit_once('/') {
            Some((_, start)) => !start.is_empty() && name.to_lowercase().starts_with(start),
            None => name.to_lowercase().contains(&word.to_lowercase()),
        };
        pattern.words().is_none_or(|words| words.iter().any(is_part))
    };
    let is_refused = |name: &str| {
        let mut patterns = route.when.0.iter().filter_map(|test| test.pattern_for(&Subject::Path));
        route.when.overlaps(&Case::path(Pattern::of(&format!("/{}$", escape(name)))))
            && patterns.any(|pattern| reaches_into(pattern, name))
    };
    if !names.into_iter().any(is_refused) {
        return Vec::new();
    }
    let asks_for_folder = Case::of(Fact::Text(Subject::Target, Pattern::of(r"^[^?]*/\.{0,2}(\?|$)")));
    let reach = reach(route, earlier);
    let reach = if reach.0.iter().all(suits_guard) { reach } else { route.when.clone().into() };
    let note = "A folder's index file is refused like the file itself.".to_owned();
    let mut guards = Route::refusing(&reach.and(&asks_for_folder.into()));
    guards.first_mut().into_iter().for_each(|guard| guard.notes.push(note.clone()));
    guards
}
