//! Puts a server's locations into one order, so that the first match is the location that nginx would choose.

use super::Translator;
use super::rules::RewriteRules;
use super::scope::Scope;
use crate::logic::precedence::{self, Block};
use crate::logic::{Case, Condition, Pattern, Subject, indexes, pcre};
use crate::model::Route;
use crate::source::{Directive, all_named, last_named};

/// A `location` block, with what it inherits and the requests that it matches.
#[derive(Clone)]
pub struct Location<'d> {
    pub when: Case,
    pub block: &'d [Directive],
    pub scope: Scope,
    pub kind: MatchKind,
    pub notes: Vec<String>,
}

/// How a location matches: by `=`, by a prefix, by a regular expression, or by its `@` name.
#[derive(Clone, PartialEq)]
pub enum MatchKind {
    Exact(String),
    Prefix(String),
    Pattern,
    Named(String),
}

/// A server's locations. A request gets the first in `ordered` that it matches, and never a named one.
pub struct Locations<'d> {
    pub ordered: Vec<Location<'d>>,
    pub named: Vec<Location<'d>>,
}

impl Location<'_> {
    /// The last directive of this name in the location's own block.
    pub fn own(&self, name: &str) -> Option<&Directive> {
        last_named(self.block, name)
    }
}

impl<'d> Locations<'d> {
    /// The first location that is sure to match all such requests.
    pub fn taking(&self, case: &Case) -> Option<&Location<'d>> {
        self.ordered.iter().find(|location| case.implies(&location.when))
    }
}

impl Translator<'_> {
    /// The routes for a `server` block.
    pub fn routes(&mut self, block: &[Directive], mut scope: Scope) -> Vec<Route> {
        let RewriteRules { routes: rules, if_blocks } = self.rules(block, &mut scope, None);
        if_blocks.iter().for_each(|if_block| self.report.unknown(&if_block.directive.source));
        let (mut sure, mut by_prefix) = self.order(block, &Case::ALWAYS, &scope, true);
        let is_named =
            |directive: &&Directive| directive.name == "location" && directive.arg(0).starts_with('@');
        let named = block.iter().filter(is_named).map(|directive| {
            self.location(directive, MatchKind::Named(directive.arg(0).into()), &scope, None)
        });
        let named = named.collect();
        let own: Vec<_> = all_named(block, "try_files proxy_pass fastcgi_pass").cloned().collect();
        sure.append(&mut by_prefix);
        if !sure.iter().any(|location| location.when.is_always()) {
            let kind = MatchKind::Prefix("/".into());
            sure.push(Location { when: Case::ALWAYS, block: &own, scope, kind, notes: Vec::new() });
        }
        self.assemble(rules, &Locations { ordered: sure, named })
    }

    fn assemble(&mut self, rules: Vec<(Route, bool)>, locations: &Locations) -> Vec<Route> {
        let ends_all = rules.iter().any(|(rule, _)| rule.when.is_always() && rule.answers());
        let mut blocks: Vec<Block> = Vec::new();
        for location in locations.ordered.iter().filter(|_| !ends_all) {
            blocks.extend(self.blocks(location, locations, 0));
        }
        indexes::spell_out(&mut blocks);
        let routes = precedence::first_wins(&blocks);
        let (mut rules, cyclic) = precedence::single_pass(rules, &routes);
        if !cyclic.is_empty() {
            self.report.lost(&self.server_source, precedence::REWRITE_CYCLE);
        }
        if let Some(last) = locations.ordered.last()
            && ends_all
        {
            rules.extend(self.response_settings(&last.scope, locations));
        }
        [rules, routes].concat()
    }

    /// The locations within a block, in two lists: those that end the search, and those that a pattern further out can
    /// still override.
    fn order<'d>(
        &self,
        block: &'d [Directive],
        within: &Case,
        scope: &Scope,
        is_top: bool,
    ) -> (Vec<Location<'d>>, Vec<Location<'d>>) {
        let mut own: Vec<_> = all_named(block, "location").map(|line| (spelled(line), line)).collect();
        own.retain(|((_, text), _)| !text.starts_with('@'));
        own.sort_by_key(|((modifier, text), _)| match *modifier {
            "=" => (0, 0),
            "" | "^~" => (1, usize::MAX - text.len()),
            _ => (2, 0),
        });
        let (mut sure, mut by_prefix) = (Vec::new(), Vec::new());
        // nginx looks for nested locations only in the longest matching prefix.
        let (mut longer, mut shielded) = (Vec::<Case>::new(), Vec::<Case>::new());
        for ((modifier, text), directive) in own {
            let (found, notes) = self.report.comments_on(|| match modifier {
                "=" => Condition::from(Case::path(Pattern::exact(text))).into(),
                "" | "^~" => Condition::from(Case::path(Pattern::prefix(text))).into(),
                _ => pcre::matching(Subject::Path, text, modifier == "~*", &directive.source, self.report),
            });
            let kind = match modifier {
                "=" => MatchKind::Exact(text.into()),
                "" | "^~" => MatchKind::Prefix(text.into()),
                _ => MatchKind::Pattern,
            };
            let mut location = self.location(directive, kind, scope, found.groups);
            location.notes.splice(..0, notes);
            for when in found.condition.and(&within.clone().into()).0 {
                let (inner_sure, mut inner) = self.order(location.block, &when, &location.scope, false);
                inner.push(Location { when: when.clone(), ..location.clone() });
                match modifier {
                    "=" => sure.extend(inner),
                    "^~" if is_top => sure.extend(apart_from([inner_sure, inner].concat(), &longer)),
                    "" | "^~" => {
                        sure.extend(apart_from(inner_sure, &longer));
                        by_prefix.extend(inner);
                        shielded.extend((modifier == "^~").then(|| when.clone()));
                        longer.push(when);
                    }
                    _ => sure.extend(apart_from([inner_sure, inner].concat(), &shielded)),
                }
                location.notes.clear();
            }
        }
        (sure, by_prefix)
    }

    fn location<'d>(
        &self,
        directive: &'d Directive,
        kind: MatchKind,
        outer: &Scope,
        groups: Option<(Subject, Pattern)>,
    ) -> Location<'d> {
        let block = directive.children();
        let (mut scope, notes) = self.report.comments_on(|| {
            for log in all_named(block, "access_log") {
                self.report.remark(&log.source, "a site's `access_log` has all of its requests, these too");
            }
            self.enter(outer, block)
        });
        scope.variables.groups.extend(groups);
        let has_alias = block.iter().any(|directive| directive.name == "alias");
        if let (Some((prefix, alias)), MatchKind::Prefix(own), true) = (&mut scope.alias, &kind, has_alias) {
            *prefix = Some(own.clone());
            // An alias that ends in its location's prefix is equivalent to a `root`.
            if let Some(root) =
                alias.arg(0).strip_suffix(own).filter(|root| !root.contains('$') && own.starts_with('/'))
            {
                (scope.root, scope.alias) = (Some(self.folder(&format!("{root}/"))), None);
            }
        }
        Location { when: Case::ALWAYS, block, scope, kind, notes }
    }
}

fn apart_from<'d>(locations: Vec<Location<'d>>, others: &[Case]) -> Vec<Location<'d>> {
    let apart = |location: Location<'d>| {
        let rest = others.iter().fold(location.when.clone().into(), Condition::without_case);
        rest.0.into_iter().map(move |when| Location { when, ..location.clone() })
    };
    locations.into_iter().flat_map(apart).collect()
}

/// A location's modifier, and its path or pattern. They may be written as one word.
fn spelled(directive: &Directive) -> (&str, &str) {
    if let [modifier, text] = directive.words()[..] {
        return (modifier, text);
    }
    let text = directive.arg(0);
    let split = |modifier| Some((modifier, text.strip_prefix(modifier)?));
    ["=", "~*", "~", "^~"].into_iter().find_map(split).unwrap_or(("", text))
}
