//! Translates what answers in a location: its rewrite rules, and then a pool or its files.

use std::path::Path;

use super::Translator;
use super::known::is_foreign_handler;
use super::location::{Location, Locations, MatchKind};
use super::rules::IfBlock;
use crate::logic::precedence::{self, Block};
use crate::logic::{Case, Pattern, indexes, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart};
use crate::source::Directive;

/// The redirect that nginx makes from `/app` to a proxied `/app/`. Forecourt's `path` would cover both.
fn slash_redirect(location: &Location, all: &Locations) -> Option<Block> {
    let MatchKind::Prefix(prefix) = &location.kind else { return None };
    let bare =
        prefix.strip_suffix('/').filter(|bare| !bare.is_empty() && location.own("proxy_pass").is_some())?;
    let is_own = |other: &Location| match &other.kind {
        MatchKind::Exact(own) | MatchKind::Prefix(own) => own == bare,
        _ => false,
    };
    let redirect = NewUrl::new(&[UrlPart::Text(prefix.clone())], true).ok()?.redirect(301).ok()?;
    let when = Case::path(Pattern::exact(bare));
    let block = Block { when, handlers: vec![redirect], is_transparent: true, ..Block::default() };
    (!all.ordered.iter().any(is_own)).then_some(block)
}

/// Whether a request for a folder gets its index or its listing. With `try_files` it does only if that names `$uri/`.
fn serves_folders(location: &Location) -> bool {
    let names_folder = |tries: &Directive| tries.args.iter().any(|name| name.ends_with('/'));
    location.own("try_files").is_none_or(names_folder)
}

impl Translator<'_> {
    /// The blocks for a location. Its `if`s with settings of their own come first, and the location itself last.
    /// `detours` counts the named locations that led here.
    pub fn blocks(&mut self, location: &Location, all: &Locations, detours: usize) -> Vec<Block> {
        if location.scope.last("internal").is_some() && self.is_auth_service(location, all) {
            // `forward_auth` asks the service itself, so nothing is left that could lead here.
            let (when, notes) = (location.when.clone(), location.notes.clone());
            let handlers = vec![Settings::status(404).into()];
            return vec![Block { when, handlers, notes, is_transparent: true, ..Block::default() }];
        }
        let waiting = self.report.take_comments();
        let (mut scope, mut blocks) = (location.scope.clone(), Vec::new());
        let content = self.content(location, all);
        blocks.extend(slash_redirect(location, all));
        let mut own = content.settings.clone();
        own.retain(|key| !matches!(key, "origin_path" | "site_path"));
        let rules = self.rules(location.block, &mut scope, Some(&own));
        let in_place = rules.routes.into_iter().flat_map(|(route, goes_on)| {
            route.within(&location.when.clone().into()).into_iter().map(move |route| (route, goes_on))
        });
        let mut handlers = precedence::once_each(in_place.collect());
        handlers.extend(self.pages_with_code(location));
        handlers.extend(self.last_index(location, &content));
        let answer = handlers.iter().find(|route| route.answers() && location.when.implies(&route.when));
        // nginx checks access only after these rules.
        let has_guards =
            answer.is_none_or(|route| route.settings.refusal().is_some() || route.settings.has("pool"));
        let is_answered = answer.is_some();
        for IfBlock { when, directive } in rules.if_blocks {
            let inner = Location {
                block: directive.children(),
                scope: self.enter(&scope, directive.children()),
                ..location.clone()
            };
            let is_own = ["proxy_pass", "fastcgi_pass", "root"].iter().any(|name| inner.own(name).is_some());
            let route = if is_own { self.content(&inner, all) } else { content.clone() };
            let has_guards = has_guards && inner.own("return").is_none();
            let block = if is_own { inner.block } else { location.block };
            let settings = self.settings(&Location { block, ..inner }, &route, all, has_guards);
            let own = [&handlers[..], &[route]].concat();
            for when in when.and(&location.when.clone().into()).0 {
                let handlers = own.clone();
                blocks.push(Block { when, handlers, settings: settings.clone(), ..Block::default() });
            }
        }
        let location = &Location { scope, ..location.clone() };
        let mut settings = self.settings(location, &content, all, has_guards);
        match location.own("try_files") {
            _ if is_answered => {}
            // Forecourt answers a missing script with 404 anyway.
            Some(tries)
                if location.own("fastcgi_pass").is_none() || !matches!(tries.words()[..], [_, "=404"]) =>
            {
                handlers.extend(self.try_files(tries, content, location, all, detours, &mut settings));
            }
            _ => handlers.push(content),
        }
        let notes = [waiting, location.notes.clone(), self.report.take_comments()].concat();
        blocks.push(Block { when: location.when.clone(), handlers, settings, notes, is_transparent: false });
        blocks
    }

    /// The routes for an absolute path at the end of `index`, which answers for a folder that has no index file.
    fn last_index(&self, location: &Location, content: &Route) -> Vec<Route> {
        let Some(index) = location.scope.last("index").filter(|_| serves_folders(location)) else {
            return Vec::new();
        };
        let Some(path) = index.args.last().filter(|path| path.starts_with('/')) else { return Vec::new() };
        if matches!(&location.kind, MatchKind::Exact(own) if !own.ends_with('/')) {
            return Vec::new();
        }
        let rewrite = self.new_url(path, true, &location.scope).and_then(NewUrl::rewrite);
        let rewrite = self.report.or_lost(&index.source, rewrite);
        rewrite.map(|rewrite| indexes::last_resort(content, rewrite)).unwrap_or_default()
    }

    /// The value of `index`, which lacks an absolute path.
    fn index_names<'l>(&self, location: &'l Location) -> Vec<&'l str> {
        let (directives, mut names) = (location.scope.all("index"), Vec::new());
        for index in directives {
            for name in index.words().into_iter().filter(|name| !name.starts_with('/')) {
                match regex!(r"^[^./$ ][^/$ ]*$").is_match(name) {
                    true => names.push(name),
                    false => {
                        self.report.lost(&index.source, format!("`{name}` is not the plain name of a file"))
                    }
                }
            }
        }
        match directives {
            _ if !serves_folders(location) => Vec::new(),
            [] => vec!["index.html"],
            _ => names,
        }
    }

    /// The route that answers for the location, apart from its rewrite rules and `try_files`.
    fn content(&mut self, location: &Location, all: &Locations) -> Route {
        let refusal = |status| Route::from(Settings::status(status));
        if let Some(foreign) = location.block.iter().find(|directive| is_foreign_handler(&directive.name)) {
            return self.report.unanswered(&foreign.source, "Forecourt cannot answer this way").into();
        }
        if let Some(pass) = location.own("proxy_pass") {
            let route = self.proxy(pass, location).map_err(|cause| format!("{cause}, so it answers 502"));
            return self.report.or_lost(&pass.source, route).unwrap_or(refusal(502));
        }
        let mut route = match self.files(location) {
            Ok(route) => route,
            Err((directive, cause)) => {
                self.report.lost(&directive.source, format!("{cause}, so it answers 404"));
                return refusal(404);
            }
        };
        route.settings.set("follow_symlinks", location.scope.on("disable_symlinks").is_none());
        if let Some(pass) = location.own("fastcgi_pass") {
            return self.scripts(pass, location, route).unwrap_or(refusal(502));
        }
        route.settings.set("index", self.index_names(location));
        route.settings.set("listing", location.scope.on("autoindex").is_some() && serves_folders(location));
        route.settings.set("fallback", "");
        // Forecourt's PHP pool runs the scripts of a whole directory. In nginx, a location for those scripts decides.
        let script = |case: &Case| case.and(&Case::path(Pattern::of(r"/index\.php$")));
        let php = all.taking(&script(&location.when).or_else(|| script(&Case::ALWAYS)).unwrap_or_default());
        let php = php.filter(|php| php.own("fastcgi_pass").is_some() && php.scope.last("internal").is_none());
        let any_php = php.or_else(|| {
            all.ordered.iter().chain(&all.named).find(|other| other.own("fastcgi_pass").is_some())
        });
        let pool = any_php.and_then(|php| self.pool_of(php.own("fastcgi_pass")?, &php.scope, "fastcgi").ok());
        if pool.is_some() {
            route.settings.set("scripts", php.is_some());
        }
        route.settings.set("pool", pool.unwrap_or_default());
        route
    }

    fn files<'l>(&self, location: &'l Location) -> Result<Route, (&'l Directive, String)> {
        let shown = |folder: &Path| folder.display().to_string();
        let Some((prefix, alias)) = &location.scope.alias else {
            return Ok(Settings::one("root", shown(&location.scope.root())).into());
        };
        let fail = |cause: String| (alias, cause);
        let name = location.scope.variables.constant(alias.arg(0)).unwrap_or(alias.arg(0).into());
        let folder_prefix =
            prefix.as_ref().map(|prefix| Pattern::under(prefix)).filter(|prefix| prefix.as_path().is_some());
        if let Some(prefix) = folder_prefix
            && !name.contains('$')
            && !self.folder(&name).is_file()
        {
            let settings = Settings::one("alias", shown(&self.folder(&name)));
            return Ok(Route { captures: Some(prefix), ..settings.into() });
        }
        // The alias names one file, or a file that a pattern picks.
        let end = name[..name.find('$').unwrap_or(name.len())].rfind('/');
        let (folder, path) = name.split_at(
            end.filter(|_| alias.name == "alias")
                .ok_or_else(|| fail("a folder's name cannot hold variables".into()))?,
        );
        let mut route = self.new_url(path, true, &location.scope).and_then(NewUrl::rewrite).map_err(fail)?;
        route.make_last();
        route.settings.set("root", shown(&self.folder(&format!("{folder}/"))));
        Ok(route)
    }
}
