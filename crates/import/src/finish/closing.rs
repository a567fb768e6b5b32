//! Making sure that what was closed stays closed.

use super::Site;
use crate::logic::{Case, Condition, Pattern, Sign, Subject, TOO_INTRICATE, Test, escape};
use crate::model::{Route, Settings, is_guard};
use crate::report::Report;

pub fn settle(site: &mut Site, report: &Report) {
    for route in &mut site.routes {
        let is_intricate =
            |sign: &Sign| matches!(sign, Sign::Unknown(text) if text.starts_with(TOO_INTRICATE));
        if route.when.asks(is_intricate) || has_two_roots(&route.when) {
            let reason = "some of its conditions are too intricate. A rule that refuses requests now refuses more of them; any other is left out";
            report.lost(&site.origin, reason);
        }
        settle_doubt(route);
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

fn root_of(sign: &Sign) -> Option<&std::path::Path> {
    if let Sign::File(root, _) | Sign::Folder(root, _) = sign { Some(root) } else { None }
}

fn has_two_roots(case: &Case) -> bool {
    let mut roots = case.0.iter().filter_map(|test| root_of(&test.sign));
    roots.next().is_some_and(|first| roots.any(|other| other != first))
}

/// Where we cannot tell whether a route is meant, it keeps what refuses a request or keeps it from the cache.
fn settle_doubt(route: &mut Route) {
    let doubts_files = has_two_roots(&route.when);
    let is_doubtful =
        |sign: &Sign| matches!(sign, Sign::Unknown(_)) || (doubts_files && root_of(sign).is_some());
    if !route.when.asks(is_doubtful) {
        return;
    }
    route.when.0.retain(|test| !is_doubtful(&test.sign));
    let (refuses, bypasses) =
        (route.settings.refusal().is_some(), route.settings.get("cache.bypass") == Some(&true.into()));
    route.settings.retain(|key| match key {
        "respond" => refuses,
        "cache.bypass" => bypasses,
        _ => is_guard(key) || key.starts_with("cache.bypass_"),
    });
    (route.captures, route.named) = (None, Vec::new());
}

/// The requests of a route that no earlier one takes. Refusals may as well be refused twice.
fn reach(route: &Route, earlier: &[Route]) -> Condition {
    let takers = earlier.iter().filter(|other| other.answers() && other.settings.refusal().is_none());
    takers.fold(route.when.clone().into(), |reach: Condition, other| reach.without_case(&other.when))
}

fn is_about_place(case: &Case) -> bool {
    !case.asks(|sign| {
        !matches!(
            sign,
            Sign::Text(Subject::Path | Subject::Host | Subject::Method, _) | Sign::Client(_) | Sign::Https
        )
    })
}

/// A guard is a better 403 than `respond`: it covers every spelling of a path, and the real name of a file.
fn as_guards(route: &Route, earlier: &[Route]) -> Option<Vec<Route>> {
    let is_selective = route.when.asks(|sign| matches!(sign, Sign::Text(Subject::Path, _) | Sign::Client(_)));
    if route.settings != Settings::status(403) || !is_selective || !is_about_place(&route.when) {
        return None;
    }
    let is_preceded_by_rewrite =
        earlier.iter().any(|other| other.settings.has("rewrite") && other.when.overlaps(&route.when));
    let reach = reach(route, earlier);
    (!is_preceded_by_rewrite && reach.0.len() <= 4 && reach.0.iter().all(is_about_place))
        .then(|| Route::refusing(&reach))
}

/// The other servers look a folder's index up like any path, and would have refused it there.
fn index_guards(route: &Route, earlier: &[Route], all: &[Route]) -> Vec<Route> {
    let folders = Case::path(Pattern::of("/$"));
    let is_by_name = route
        .when
        .0
        .iter()
        .filter(|test| test.shows)
        .filter_map(|test| test.pattern_for(&Subject::Path))
        .any(|pattern| pattern.as_path().is_none());
    if route.settings.refusal().is_none() || !is_by_name || !is_about_place(&route.when) {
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
    let asks_for_folder =
        Case(vec![Test::of(Sign::Text(Subject::Target, Pattern::of(r"^[^?]*/\.{0,2}(\?|$)")))]);
    let reach = reach(route, earlier);
    let reach = if reach.0.iter().all(is_about_place) { reach } else { route.when.clone().into() };
    let note = "A folder's index file is refused like the file itself.".to_owned();
    let mut guards = Route::refusing(&reach.and(&asks_for_folder.into()));
    guards.first_mut().into_iter().for_each(|guard| guard.notes.push(note.clone()));
    guards
}
