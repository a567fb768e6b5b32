//! Translates `try_files` into `fallback` where that says the same, and into conditions on files otherwise.

use std::path::Path;

use super::Translator;
use super::location::{Location, Locations, MatchKind};
use super::scope::Scope;
use crate::logic::indexes::{script_paths, with_path_info};
use crate::logic::precedence::{self, within};
use crate::logic::{Case, Condition, Fact, Pattern, regex};
use crate::model::{NewUrl, Route, Settings};
use crate::source::{Directive, is_among};

/// The longest chain of named locations that lead to each other.
const MAX_DETOURS: usize = 4;

/// The settings by which a visitor can tell which location has answered.
const VISIBLE: &str = "expires cache_control content_type cors response_headers.*";

/// Those settings among the routes, apart from the removal of an origin's headers.
fn visible(routes: &[Route]) -> Vec<(&Case, &String, &toml::Value)> {
    let for_all = routes.iter().filter(|route| !route.when.has_fact(|fact| matches!(fact, Fact::File(..))));
    let mut all: Vec<_> = for_all
        .flat_map(|route| route.settings.0.iter().map(move |(key, value)| (&route.when, key, value)))
        .collect();
    all.retain(|(_, key, value)| is_among(VISIBLE, key) && **value != false.into());
    all.sort_by_key(|(_, key, _)| *key);
    all
}

/// The routes with their visible settings narrowed to a condition.
fn visible_within(condition: &Condition, routes: &[Route]) -> Vec<Route> {
    let part = |route: &Route, is_visible: bool| {
        let mut part = route.clone();
        part.settings.retain(|key| is_among(VISIBLE, key) == is_visible);
        part
    };
    routes
        .iter()
        .flat_map(|route| [part(route, true).within(condition), vec![part(route, false)]].concat())
        .collect()
}

impl Translator<'_> {
    /// The handlers for `try_files`. `own` has the location's settings, and gets those of the named location that it
    /// may end in.
    pub fn try_files(
        &mut self,
        tries: &Directive,
        mut content: Route,
        location: &Location,
        all: &Locations,
        detours: usize,
        own: &mut Vec<Route>,
    ) -> Vec<Route> {
        let (words, scope) = (tries.words(), &location.scope);
        let Some((last, names)) =
            words.split_last().filter(|_| content.answers() && content.settings.refusal().is_none())
        else {
            return vec![content];
        };
        let is_own = |name: &&str| {
            matches!(name.replace("${uri}", "$uri").as_str(), "$uri" | "$uri/" | "$fastcgi_script_name")
        };
        // Without `$uri` in the list, the file that a path names is not served even if it exists.
        let tries_own_file = names.iter().any(|name| is_own(name) && !name.ends_with('/'));
        let is_plain = tries_own_file
            && names.iter().all(is_own)
            && !content.settings.has("origin_path")
            // `fallback` does not stand in for a missing script.
            && (*last == "=404" || !location.when.implies(&script_paths()))
            && content.settings.get("root") != Some(&"".into());
        let named = all.named.iter().find(|other| other.kind == MatchKind::Named((*last).into()));
        let named = named.filter(|_| detours < MAX_DETOURS);
        let detour = named.map(|named| precedence::first_wins(&self.blocks(named, all, detours + 1)));
        let (detour_handlers, settings): (Vec<_>, Vec<_>) =
            detour.into_iter().flatten().partition(|route| route.settings.has_handler());
        // After a rewrite, the settings are those of the new path anyway.
        let is_unlike = detour_handlers.iter().any(Route::answers) && visible(own) != visible(&settings);
        if is_unlike && scope.alias.is_some() {
            self.report
                .note(&tries.source, format!("the headers of this location and of {last} now apply to both"));
        }
        let may_fold = is_plain && (!is_unlike || scope.alias.is_some());
        if may_fold && self.fold_last(last, &detour_handlers, &mut content, all) {
            // The named location's guards then cover the files too.
            own.extend(settings);
            return vec![content];
        }
        let (mut routes, mut missing) = (Vec::new(), Condition::always());
        for name in names {
            let (path, is_folder) = name.strip_suffix('/').map_or((*name, false), |path| (path, true));
            let found = self.path_template(path, scope).and_then(|template| match &scope.alias {
                Some(_) => Err("Forecourt cannot ask for a file under an alias".into()),
                None if is_folder => Ok(Fact::Folder(scope.root(), template)),
                None => Ok(Fact::File(scope.root(), template)),
            });
            let Some(found) = self.report.or_lost(&tries.source, found).map(Condition::from) else {
                continue;
            };
            let rewrite = || self.new_url(name, true, scope)?.rewrite();
            if !is_own(name)
                && let Some(mut route) = self.report.or_lost(&tries.source, rewrite())
            {
                route.make_last();
                route.settings.extend(&content.settings);
                route.settings.retain(|key| key != "origin_path");
                routes.extend(route.within(&missing.and(&found)));
            }
            missing = missing.without(&found);
            if *name == "$fastcgi_script_name" {
                missing = missing.without_case(&with_path_info());
            }
        }
        let ends = match last.strip_prefix('=') {
            _ if scope.alias.is_some() => Vec::new(),
            Some("404") if tries_own_file && content.settings.text("root").is_some() => Vec::new(),
            Some(status) => {
                let response = Settings::respond(status.parse().unwrap_or(0), "");
                Vec::from_iter(self.report.or_lost(&tries.source, response).map(Route::from))
            }
            None if last.starts_with('@') && named.is_none() => vec![Settings::status(500).into()],
            None if last.starts_with('@') => detour_handlers,
            None => Vec::from_iter(
                self.report
                    .or_lost(&tries.source, self.new_url(last, false, scope).and_then(NewUrl::rewrite)),
            ),
        };
        routes.extend(within(&missing, &ends));
        routes.push(content);
        if is_unlike && scope.alias.is_none() {
            *own = visible_within(&missing.not(), own);
        }
        own.extend(within(&missing, &settings));
        routes
    }

    /// Expresses the last argument of `try_files` as `fallback`, or as a pool beside the root. Returns `false` if
    /// neither fits.
    fn fold_last(&self, last: &str, detour: &[Route], content: &mut Route, all: &Locations) -> bool {
        if let [Route { when, settings, .. }] = detour
            && when.is_always()
            && settings.get("root") == Some(&"".into())
            && !settings.has("origin_path")
            && content.settings.text("pool").is_none()
        {
            content.settings.0.extend(settings.0.clone().into_iter().filter(|(key, _)| key != "root"));
            return true;
        }
        let Some(found) = regex!(
            r"^(/[^$?]*[^$?/])(\?\$args|\?\$query_string|\$is_args\$args|\$is_args\$query_string|\?)?$"
        )
        .captures(last) else {
            return last == "=404";
        };
        let (path, prefix) = (&found[1], content.captures.as_ref().and_then(Pattern::as_path));
        let Some(taker) = all.taking(&Case::path(Pattern::exact(path))) else { return false };
        let is_alike = |scope: &Scope| match content.settings.text("root") {
            Some(root) => scope.alias.is_none() && scope.root() == Path::new(root),
            None => scope.alias.is_some(),
        };
        let is_served = ["proxy_pass", "return", "rewrite"].iter().all(|name| taker.own(name).is_none())
            && is_alike(&taker.scope);
        let inner = prefix.map_or(Some(path), |prefix| path.strip_prefix(prefix.trim_end_matches('/')));
        let inner = inner.filter(|inner| is_served && !inner.contains("/."));
        inner.map(|inner| content.settings.set("fallback", inner)).is_some()
    }
}
