//! Translates `rewrite`, `return`, `set` and `if`, which run in the order in which they stand.

use super::Translator;
use super::scope::Scope;
use super::variables::sole_name;
use crate::logic::pcre::{self, Match};
use crate::logic::{Condition, Subject};
use crate::model::{Route, Settings, virtual_host};
use crate::source::{Directive, is_among};

/// The translated rules of one block.
#[derive(Default)]
pub struct RewriteRules<'d> {
    /// Each route, with whether later rules see the path that it produces.
    pub routes: Vec<(Route, bool)>,
    pub if_blocks: Vec<IfBlock<'d>>,
}

/// An `if` with settings of its own.
pub struct IfBlock<'d> {
    pub when: Condition,
    pub directive: &'d Directive,
}

/// The rules of one block, while they are being read.
struct RewriteRun<'r, 'd> {
    rules: RewriteRules<'d>,
    /// The location's handler, if the block is a location. A rewrite with `break` stays with it.
    own: Option<&'r Settings>,
    /// The requests for which a `break` has ended the rules.
    stopped: Condition,
}

impl Translator<'_> {
    /// Translates the rules of a block. `own` is the location's handler, if the block is a location.
    pub fn rules<'d>(
        &self,
        block: &'d [Directive],
        scope: &mut Scope,
        own: Option<&Settings>,
    ) -> RewriteRules<'d> {
        let mut run = RewriteRun { rules: RewriteRules::default(), own, stopped: Condition::NEVER };
        scope.variables.rewind(block);
        for directive in block {
            if directive.name == "set" {
                scope.variables.set(directive, &Condition::always(), self);
                continue;
            }
            if directive.name != "if" {
                self.rule(directive, &Condition::always(), scope, &mut run);
                continue;
            }
            if matches!(directive.children(), [only] if self.mapped(directive, only, scope, &mut run)) {
                continue;
            }
            let (found, mut inner) = (self.condition(directive, scope), scope.clone());
            inner.variables.groups.extend(found.groups);
            for child in directive.children() {
                if child.name == "set" {
                    scope.variables.set(child, &found.condition, self);
                    inner.variables.set(child, &Condition::always(), self);
                } else {
                    self.rule(child, &found.condition, &mut inner, &mut run);
                }
            }
            if directive.children().iter().any(|child| !is_among("set rewrite return break", &child.name)) {
                run.rules.if_blocks.push(IfBlock { when: found.condition, directive });
            }
        }
        run.rules
    }

    /// Translates `if ($new) { return 301 $new; }`, where a map lists the destinations. Returns `false` for any other
    /// `if`.
    fn mapped(&self, test: &Directive, rule: &Directive, scope: &Scope, run: &mut RewriteRun) -> bool {
        let is_tested = |word: &&String| {
            sole_name(word).is_some()
                && test.args.first().is_some_and(|first| first.trim_matches(['(', ')']) == *word)
        };
        let asks_if_set = test.args.len() == 1 || test.arg(1) == "!=" && test.arg(2).is_empty();
        let Some(word) = rule.args.iter().find(is_tested).filter(|_| asks_if_set) else {
            return false;
        };
        let Some(values) = sole_name(word).and_then(|name| self.values(&name, scope, 0)) else {
            return false;
        };
        let mut spared = Condition::NEVER;
        for (when, value) in values {
            if matches!(&*value, "" | "0") {
                spared = spared.or(&when.condition);
                continue;
            }
            let args =
                rule.args.iter().map(|arg| if arg == word { value.clone() } else { arg.clone() }).collect();
            let mut scope = scope.clone();
            scope.variables.groups.extend(when.groups);
            self.rule(&Directive { args, ..rule.clone() }, &when.condition.without(&spared), &mut scope, run);
        }
        true
    }

    fn rule(&self, directive: &Directive, when: &Condition, scope: &mut Scope, run: &mut RewriteRun) {
        let (source, when) = (&directive.source, when.without(&run.stopped));
        let (made, notes) = self.report.comments_on(|| match &*directive.name {
            "return" => Some(match self.answer(directive, scope) {
                Ok(route) => (route, when, false),
                Err(cause) => (self.report.unanswered(source, &cause).into(), when.certain(), false),
            }),
            "rewrite" => {
                let Match { condition, groups } =
                    pcre::matching(Subject::Path, directive.arg(0), false, source, self.report);
                let mut scope = scope.clone();
                scope.variables.groups.extend(groups);
                let route = self.report.or_lost(source, self.rewrite(directive, &scope, run.own));
                route.map(|route| (route, when.and(&condition), directive.arg(2).is_empty()))
            }
            "break" => {
                run.stopped = run.stopped.or(&when);
                None
            }
            _ => None,
        });
        run.rules.routes.extend(Route::for_notes(notes).map(|route| (route, false)));
        if let Some((route, when, goes_on)) = made {
            run.rules.routes.extend(route.within(&when).into_iter().map(|route| (route, goes_on)));
        }
    }

    fn answer(&self, directive: &Directive, scope: &Scope) -> Result<Route, String> {
        let (status, text) = directive
            .arg(0)
            .parse()
            .map_or((302, directive.arg(0)), |status: u16| (status, directive.arg(1)));
        if matches!(status, 301 | 302 | 303 | 307 | 308) {
            return self.new_url(text, false, scope)?.redirect(status);
        }
        if status == 444 {
            self.report.note(&directive.source, "Forecourt answers 403 instead of hanging up");
            return Ok(Settings::status(403).into());
        }
        let body = scope.variables.constant(text).unwrap_or_else(|| {
            self.report.lost(&directive.source, "a fixed response cannot hold variables, so it has no body");
            String::new()
        });
        let mut settings = Settings::respond(status, &body)?;
        let is_type = |header: &&Directive| header.arg(0).eq_ignore_ascii_case("content-type");
        let media_type = scope.all("add_header").iter().find(is_type).map(|header| header.arg(1));
        let media_type = media_type.or(scope.last("default_type").map(|directive| directive.arg(0)));
        if let Some(media_type) = media_type
            .filter(|name| !body.is_empty() && !matches!(*name, "text/plain" | "application/octet-stream"))
        {
            settings.set("content_type", media_type);
        }
        Ok(settings.into())
    }

    fn rewrite(&self, directive: &Directive, scope: &Scope, own: Option<&Settings>) -> Result<Route, String> {
        let (text, flag) = (directive.arg(1), directive.arg(2));
        let proxy = own.filter(|own| own.is_proxy());
        if let Some(path) = virtual_host(text) {
            // Unless the rewrite stays in its location, the prefix is later added to the routes that have a pool.
            return Ok(proxy.cloned().unwrap_or_default().with("site_path", path).into());
        }
        let new_url = self.new_url(text.strip_suffix('?').unwrap_or(text), !text.ends_with('?'), scope)?;
        match (flag, own) {
            ("permanent", _) => new_url.redirect(301),
            _ if flag == "redirect" || new_url.is_absolute() => new_url.redirect(302),
            ("break", Some(own)) if proxy.is_some() => new_url.proxy(own.clone()),
            ("break", Some(own)) => {
                let mut route = new_url.rewrite()?;
                route.make_last();
                route.settings.extend(own);
                route.settings.retain(|key| !matches!(key, "alias" | "respond"));
                Ok(route)
            }
            _ => new_url.rewrite(),
        }
    }
}
