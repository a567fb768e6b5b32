//! Translates the other programs' order of evaluation, such as "one location wins", into routes, of which all that
//! match apply.

use std::collections::BTreeSet;

use super::{Case, Condition, Fact, Test};
use crate::model::{Route, Settings, adds_up};

/// A location with everything that it inherits. In a list of blocks, a request gets only the first that it matches.
#[derive(Clone, Default)]
pub struct Block {
    pub when: Case,
    /// The routes that answer. Their conditions apply within the block's, and together they must cover it.
    pub handlers: Vec<Route>,
    /// Guards and other settings.
    pub settings: Vec<Route>,
    pub notes: Vec<String>,
    /// Whether the block only redirects, so that the settings of later blocks do it no harm.
    pub is_transparent: bool,
}

impl Block {
    /// Whether the block refuses everybody, so that its other settings do not matter.
    pub fn is_closed(&self) -> bool {
        self.settings.iter().any(|route| route.when.is_always() && route.settings.is_closed())
    }

    /// The block's routes that have this key, each with only that key.
    fn share(&self, key: &str) -> Vec<Route> {
        let only = |route: &Route| {
            Some(Route::new(route.when.clone(), Settings::one(key, route.settings.get(key)?.clone())))
        };
        self.settings.iter().filter_map(only).collect()
    }
}

/// Routes under which each request gets only its first matching block.
///
/// A block's handlers need only come before those of later blocks. But the guards of later blocks would add to its own,
/// and their other settings would fill its gaps, so those get the earlier blocks as exceptions.
pub fn first_wins(blocks: &[Block]) -> Vec<Route> {
    let keys: BTreeSet<&str> =
        blocks.iter().flat_map(|block| &block.settings).flat_map(|route| route.settings.keys()).collect();
    let shares: Vec<(&str, Vec<Vec<Route>>)> =
        keys.into_iter().map(|key| (key, blocks.iter().map(|block| block.share(key)).collect())).collect();
    let mut routes = Vec::new();
    for (at, block) in blocks.iter().enumerate() {
        if !block.notes.is_empty() {
            routes.push(Route { when: block.when.clone(), notes: block.notes.clone(), ..Route::default() });
        }
        if !block.is_closed() {
            routes.extend(within(&block.when.clone().into(), &block.handlers));
        }
        for (key, shares) in &shares {
            if !shares[at].is_empty() && (!block.is_closed() || *key == "allow") {
                routes.extend(within(&reach(blocks, shares, at, key), &shares[at]));
            }
        }
    }
    routes
}

/// The requests to which the block at index `at` may apply its routes for one key.
fn reach(blocks: &[Block], shares: &[Vec<Route>], at: usize, key: &str) -> Condition {
    let is_unharmed = |earlier: usize| {
        blocks[earlier].is_closed()
            || blocks[earlier].is_transparent
            || shares[at].iter().all(|route| shares[earlier].contains(route))
            || (!adds_up(key) && shares[earlier].iter().any(|route| route.when.is_always()))
    };
    let mut reach = Condition::from(blocks[at].when.clone());
    for earlier in
        (0..at).filter(|earlier| blocks[*earlier].when.overlaps(&blocks[at].when) && !is_unharmed(*earlier))
    {
        let Some(common) = blocks[at].when.and(&blocks[earlier].when) else { continue };
        if !(0..earlier).any(|first| common.implies(&blocks[first].when) && is_unharmed(first)) {
            reach = reach.without_case(&blocks[earlier].when);
        }
    }
    reach
}

/// The routes narrowed to a condition.
pub fn within(condition: &Condition, routes: &[Route]) -> Vec<Route> {
    routes.iter().flat_map(|route| route.within(condition)).collect()
}

/// What the report says when [`single_pass`] finds rewrites that would loop.
pub const REWRITE_CYCLE: &str =
    "some of its rewrites build on each other, and would go in a circle. They now end after one step";

/// Routes for rewrite rules that run once, and again only if their result leads back to them. Each rule comes with
/// whether later rules see the path that it produces.
pub fn once_each(rules: Vec<(Route, bool)>) -> Vec<Route> {
    let settle = |(mut rule, goes_on): (Route, bool)| {
        let asks_file =
            rule.when.has_fact(|fact| matches!(fact, Fact::File(..) | Fact::Folder(..) | Fact::Rewritten));
        let target = rule.settings.destination("rewrite");
        let is_fixed = target.is_some_and(|to| !to.split('?').next().unwrap_or(to).contains('$'));
        if (goes_on || is_fixed)
            && !asks_file
            && rule.output().is_some_and(|output| output.implies(&rule.when))
        {
            rule.make_last();
        }
        rule
    };
    rules.into_iter().map(settle).collect()
}

/// Routes for rewrite rules that their server runs through once, whereas Forecourt matches routes again after each
/// rewrite.
///
/// Each rule comes with whether later rules see the path that it produces. This also returns the indexes of the rules
/// that might loop, which are made the last rewrite.
pub fn single_pass(rules: Vec<(Route, bool)>, later: &[Route]) -> (Vec<Route>, Vec<usize>) {
    let numbered = rules.iter().enumerate();
    let outputs: Vec<_> =
        numbered.filter_map(|(at, (rule, goes_on))| Some((at, rule.output()?, *goes_on))).collect();
    let later: Vec<Case> = later.iter().filter_map(Route::output).collect();
    let (mut routes, mut cyclic) = (Vec::new(), Vec::new());
    for (at, (mut rule, _)) in rules.into_iter().enumerate() {
        let follows_path = rule.when.tests_path() || rule.captures.is_some() || rule.output().is_some();
        let reaching = || outputs.iter().filter(|(_, output, _)| output.overlaps(&rule.when));
        let is_fed = reaching().any(|(from, _, goes_on)| *from < at && *goes_on);
        let is_revisited = reaching().any(|(from, _, goes_on)| *from >= at || !goes_on)
            || later.iter().any(|output| output.overlaps(&rule.when));
        if follows_path && is_revisited && is_fed {
            cyclic.push(at);
            rule.make_last();
        } else if follows_path && is_revisited {
            rule.when.0.push(Test { fact: Fact::Rewritten, holds: false });
        }
        routes.push(rule);
    }
    (routes, cyclic)
}
