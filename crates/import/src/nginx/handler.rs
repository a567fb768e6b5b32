//! What answers in a location: its rules, and then a pool or its files.

use std::path::Path;

use super::Reader;
use super::known::is_foreign_handler;
use super::location::{Kind, Location, Locations};
use super::rules::Variant;
use crate::logic::precedence::{self, Block};
use crate::logic::{Case, Condition, Pattern, Sign, regex};
use crate::model::{Jump, Piece, Route, Settings};
use crate::source::Directive;

/// nginx sends `/app` on to a proxied `/app/`. Our `path` would cover both.
fn slash_redirect(location: &Location, all: &Locations) -> Option<Block> {
    let Kind::Prefix(prefix) = &location.kind else { return None };
    let bare =
        prefix.strip_suffix('/').filter(|bare| !bare.is_empty() && location.own("proxy_pass").is_some())?;
    let has_own = all
        .ordered
        .iter()
        .any(|other| matches!(&other.kind, Kind::Exact(own) | Kind::Prefix(own) if own == bare));
    let redirect = Jump::new(&[Piece::Text(prefix.clone())], true)
        .and_then(|jump| jump.redirect(301))
        .ok()
        .filter(|_| !has_own)?;
    Some(Block {
        when: Case::path(Pattern::exact(bare)),
        handlers: vec![redirect],
        is_transparent: true,
        ..Block::default()
    })
}

impl Reader<'_> {
    /// The location itself comes last, after the parts of it that differ.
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
        for Variant { when, directive } in rules.variants {
            let inner = Location {
                block: directive.children(),
                scope: self.enter(&scope, directive.children()),
                ..location.clone()
            };
            let is_own = ["proxy_pass", "root"].iter().any(|name| inner.own(name).is_some());
            let route = if is_own { self.content(&inner, all) } else { content.clone() };
            let has_guards = has_guards && inner.own("return").is_none();
            let settings = self.settings(
                &Location { block: if is_own { inner.block } else { location.block }, ..inner },
                all,
                has_guards,
            );
            let own = [&handlers[..], &[route]].concat();
            for when in when.and(&location.when.clone().into()).0 {
                blocks.push(Block {
                    when,
                    handlers: own.clone(),
                    settings: settings.clone(),
                    ..Block::default()
                });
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
            if content.settings.text("pool").is_none() && !matches!(location.kind, Kind::Exact(_)) {
                self.report.note(
                    &internal.origin,
                    "only rewrites lead here. Forecourt does not follow X-Accel-Redirect",
                );
            }
            handlers.extend(Route::each(&Condition::from(Sign::Rewritten).not(), Settings::status(404)));
        }
        handlers
    }

    /// How the location answers, but for its rules and `try_files`.
    fn content(&mut self, location: &Location, all: &Locations) -> Route {
        let refusal = |status| Route::from(Settings::status(status));
        if let Some(foreign) = location.block.iter().find(|directive| is_foreign_handler(&directive.name)) {
            return self.report.unanswered(&foreign.origin, "Forecourt cannot answer this way").into();
        }
        if let Some(pass) = location.own("proxy_pass") {
            let route = self.proxy(pass, location);
            return self
                .report
                .keep(&pass.origin, route.map_err(|cause| format!("{cause}, so it answers 502")))
                .unwrap_or(refusal(502));
        }
        let mut route = match self.files(location) {
            Ok(route) => route,
            Err((directive, cause)) => {
                self.report.lost(&directive.origin, format!("{cause}, so it answers 404"));
                return refusal(404);
            }
        };
        route.settings.set("follow_symlinks", location.scope.on("disable_symlinks").is_none());
        if let Some(pass) = location.own("fastcgi_pass") {
            return self.scripts(pass, location, route).unwrap_or(refusal(502));
        }
        let names = location
            .scope
            .all("index")
            .iter()
            .flat_map(|index| index.words())
            .map(|name| name.trim_start_matches('/'));
        let names: Vec<_> = names
            .filter(|name| !name.is_empty() && !name.contains(['/', '$', ' ']) && !name.starts_with('.'))
            .collect();
        route.settings.set("index", if names.is_empty() { vec!["index.html"] } else { names });
        route.settings.set("fallback", "");
        // Our PHP pool takes the scripts of a whole folder. nginx lets a location for them decide.
        let script = |case: &Case| case.and(&Case::path(Pattern::of(r"/index\.php$")));
        let runner =
            all.taking(&script(&location.when).or_else(|| script(&Case::ALWAYS)).unwrap_or_default());
        let runner = runner
            .filter(|runner| runner.own("fastcgi_pass").is_some() && runner.scope.last("internal").is_none());
        let any_runner = runner.or_else(|| {
            all.ordered.iter().chain(&all.named).find(|other| other.own("fastcgi_pass").is_some())
        });
        let pool = any_runner
            .and_then(|runner| self.pool_of(runner.own("fastcgi_pass")?, &runner.scope, "fastcgi").ok());
        if pool.is_some() {
            route.settings.set("scripts", runner.is_some());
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
        if let Some(prefix) = folder_prefix.filter(|_| !name.contains('$') && !self.folder(&name).is_file()) {
            let route = Route {
                captures: Some(prefix.clone()),
                ..Settings::one("alias", shown(&self.folder(&name))).into()
            };
            return Ok(route);
        }
        // One file, or one that a pattern picks.
        let end = name[..name.find('$').unwrap_or(name.len())].rfind('/');
        let (folder, path) = name.split_at(
            end.filter(|_| alias.name == "alias")
                .ok_or_else(|| fail("a folder's name cannot hold variables".into()))?,
        );
        let mut route = self.jump(path, true, &location.scope).and_then(Jump::rewrite).map_err(fail)?;
        route.make_last();
        route.settings.set("root", shown(&self.folder(&format!("{folder}/"))));
        Ok(route)
    }

    fn scripts(&mut self, pass: &Directive, location: &Location, mut route: Route) -> Option<Route> {
        let pool = self.pool_of(pass, &location.scope, "fastcgi");
        route.settings.set(
            "pool",
            self.report.keep(&pass.origin, pool.map_err(|cause| format!("{cause}, so it answers 502")))?,
        );
        route.settings.set("scripts", true);
        let usual = "SCRIPT_NAME QUERY_STRING REQUEST_* CONTENT_* DOCUMENT_* SERVER_* REMOTE_* PATH_* GATEWAY_INTERFACE HTTPS \
            REDIRECT_STATUS HTTP_PROXY HTTP_HOST HTTP_AUTHORIZATION";
        let mut has_script = location.when.implies(&Case::path(Pattern::of(r"(?i)\.ph[a-z0-9]*(/|$)")))
            || location.kind == Kind::Pattern;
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
                        let mut to_script =
                            Jump::new(&[Piece::Text(found[2].into())], true).and_then(Jump::rewrite).ok()?;
                        to_script.make_last();
                        route.settings.retain(|key| key != "alias");
                        route.settings.extend(&to_script.settings);
                        has_script = true;
                    }
                }
                (name, _) if crate::source::is_among(usual, name) => self.report.needless(&parameter.origin),
                _ => self.report.lost(
                    &parameter.origin,
                    "Forecourt sends PHP only the usual variables. Set it in PHP-FPM's pool",
                ),
            }
        }
        if !has_script {
            self.report.note(
                &pass.origin,
                "Forecourt runs only files whose names end in .php, and serves the others as they are",
            );
        }
        Some(route)
    }
}
