//! Translates what answers in a location: its rewrite rules, and then a pool or its files.

use std::path::Path;

use super::Translator;
use super::known::is_foreign_handler;
use super::location::{Location, Locations, MatchKind};
use super::rules::IfBlock;
use crate::logic::precedence::{self, Block};
use crate::logic::{Case, Condition, Fact, Pattern, regex};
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

impl Translator<'_> {
    /// The blocks for a location. Its `if`s with settings of their own come first, and the location itself last.
    /// `detours` counts the named locations that led here.
    pub fn blocks(&mut self, location: &Location, all: &Locations, detours: usize) -> Vec<Block> {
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
        let mut handlers = self.internal(location, &content);
        handlers.extend(precedence::once_each(in_place.collect()));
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
            let is_own = ["proxy_pass", "root"].iter().any(|name| inner.own(name).is_some());
            let route = if is_own { self.content(&inner, all) } else { content.clone() };
            let has_guards = has_guards && inner.own("return").is_none();
            let block = if is_own { inner.block } else { location.block };
            let settings = self.settings(&Location { block, ..inner }, all, has_guards);
            let own = [&handlers[..], &[route]].concat();
            for when in when.and(&location.when.clone().into()).0 {
                let handlers = own.clone();
                blocks.push(Block { when, handlers, settings: settings.clone(), ..Block::default() });
            }
        }
        let location = &Location { scope, ..location.clone() };
        let mut settings = self.settings(location, all, has_guards);
        match location.own("try_files") {
            _ if is_answered => {}
            Some(tries) if location.own("fastcgi_pass").is_none() || tries.args.len() > 2 => {
                let (routes, more) = self.try_files(tries, content, location, all, detours);
                handlers.extend(routes);
                settings.extend(more);
            }
            _ => handlers.push(content),
        }
        let notes = [waiting, location.notes.clone(), self.report.take_comments()].concat();
        blocks.push(Block { when: location.when.clone(), handlers, settings, notes, is_transparent: false });
        blocks
    }

    fn internal(&self, location: &Location, content: &Route) -> Vec<Route> {
        let mut handlers = Vec::new();
        if let Some(internal) = location.scope.last("internal") {
            if content.settings.text("pool").is_none() && !matches!(location.kind, MatchKind::Exact(_)) {
                let reason = "only rewrites lead here. Forecourt does not follow X-Accel-Redirect";
                self.report.note(&internal.source, reason);
            }
            handlers.extend(Route::each(&Condition::from(Fact::Rewritten).not(), Settings::status(404)));
        }
        handlers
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
        let names = location.scope.all("index").iter().flat_map(|index| index.words());
        let names: Vec<_> = names
            .map(|name| name.trim_start_matches('/'))
            .filter(|name| !name.is_empty() && !name.contains(['/', '$', ' ']) && !name.starts_with('.'))
            .collect();
        route.settings.set("index", if names.is_empty() { vec!["index.html"] } else { names });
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

    fn scripts(&mut self, pass: &Directive, location: &Location, mut route: Route) -> Option<Route> {
        let pool = self.pool_of(pass, &location.scope, "fastcgi");
        let pool = pool.map_err(|cause| format!("{cause}, so it answers 502"));
        route.settings.set("pool", self.report.or_lost(&pass.source, pool)?);
        route.settings.set("scripts", true);
        let known = "SCRIPT_NAME QUERY_STRING REQUEST_* CONTENT_* DOCUMENT_* SERVER_* REMOTE_* PATH_* GATEWAY_INTERFACE HTTPS \
            REDIRECT_STATUS HTTP_PROXY HTTP_HOST HTTP_AUTHORIZATION";
        let mut has_script = location.when.implies(&Case::path(Pattern::of(r"(?i)\.ph[a-z0-9]*(/|$)")))
            || location.kind == MatchKind::Pattern;
        for parameter in location.scope.all("fastcgi_param") {
            let value = parameter
                .arg(1)
                .replace("$realpath_root", "$document_root")
                .replace("$request_filename", "$document_root$fastcgi_script_name");
            let split =
                regex!(r"^(\$document_root|/[^$]*?)/?(\$fastcgi_script_name|/[^$/]+\.php)$").captures(&value);
            match (parameter.arg(0), split) {
                ("SCRIPT_FILENAME", Some(found)) => {
                    if &found[1] != "$document_root" {
                        route.settings.retain(|key| key != "alias");
                        route.settings.set("root", self.folder(&found[1]).display().to_string());
                    }
                    if found[2].starts_with('/') {
                        let mut to_script = NewUrl::new(&[UrlPart::Text(found[2].into())], true)
                            .and_then(NewUrl::rewrite)
                            .ok()?;
                        to_script.make_last();
                        route.settings.retain(|key| key != "alias");
                        route.settings.extend(&to_script.settings);
                        has_script = true;
                    }
                }
                (name, _) if crate::source::is_among(known, name) => self.report.needless(&parameter.source),
                _ => self.report.lost(
                    &parameter.source,
                    "Forecourt sends PHP only the usual variables. Set it in PHP-FPM's pool",
                ),
            }
        }
        if !has_script {
            self.report.note(
                &pass.source,
                "Forecourt runs only files whose names end in .php, and serves the others as they are",
            );
        }
        Some(route)
    }
}
