//! From "one location wins" to our routes, of which all that match count.

use std::collections::BTreeSet;

use super::{Case, Condition, Sign, Test};
use crate::model::{Route, Settings, adds_up};

/// A location with all that it inherits. Of several in a list, a request gets the first that it matches, and only that.
#[derive(Clone, Default)]
pub struct Block {
    pub when: Case,
    /// What answers. Their conditions hold within the block's, and together they must cover it.
    pub handlers: Vec<Route>,
    /// Guards and other settings.
    pub settings: Vec<Route>,
    pub notes: Vec<String>,
    /// It only redirects, so the settings of later blocks do it no harm.
    pub is_transparent: bool,
}

impl Block {
    /// Nothing else that it says matters then.
    pub fn is_closed(&self) -> bool {
        self.settings.iter().any(|route| route.when.is_always() && route.settings.is_closed())
    }

    /// Only the routes with this key, and only that of their keys.
    fn share(&self, key: &str) -> Vec<Route> {
        let only = |route: &Route| {
            Some(Route::new(route.when.clone(), Settings::one(key, route.settings.get(key)?.clone())))
        };
        self.settings.iter().filter_map(only).collect()
    }
}

/// A block's handlers need only come before those of later ones. But its guards would add up with theirs, and its other
/// settings would fill their gaps, so those get the earlier blocks as exceptions.
pub fn first_wins(blocks: &[Block]) -> Vec<Route> {
    let keys: BTreeSet<&str> =
        blocks.iter().flat_map(|block| &block.settings).flat_map(|route| route.settings.keys()).collect();
    let shares: Vec<(&str, Vec<Vec<Route>>)> =
        keys.into_iter().map(|key| (key, blocks.iter().map(|block| block.share(key)).collect())).collect();
    let mut routes = Vec::new();
    for (at, block) in blocks.iter().enumerate() {
        if !block.notes.is_empty() {
            routes.push(Route {
                notes: block.notes.clone(),
                ..Route::new(block.when.clone(), Settings::default())
            });
        }
        if !block.is_closed() {
            routes.extend(within(&block.when.clone().into(), &block.handlers));
        }
        for (key, shares) in shares
            .iter()
            .filter(|(key, shares)| !shares[at].is_empty() && (!block.is_closed() || *key == "allow"))
        {
            routes.extend(within(&reach(blocks, shares, at, key), &shares[at]));
        }
    }
    routes
}

/// Where a block's share of one key may apply.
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

pub fn within(condition: &Condition, routes: &[Route]) -> Vec<Route> {
    routes.iter().flat_map(|route| route.within(condition)).collect()
}

pub const DOUBTFUL: &str =
    "some of its rewrites build on each other, and would go in a circle. They now end after one step";

/// For rules that run through once, and again only if their outcome leads back to them.
pub fn once_each(rules: Vec<(Route, bool)>) -> Vec<Route> {
    let settle = |(mut rule, goes_on): (Route, bool)| {
        let asks_file =
            rule.when.asks(|sign| matches!(sign, Sign::File(..) | Sign::Folder(..) | Sign::Rewritten));
        let is_fixed = rule
            .settings
            .destination("rewrite")
            .is_some_and(|to| !to.split('?').next().unwrap_or(to).contains('$'));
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

/// For rules that their server runs through once, while we match routes anew after each rewrite. Each comes with whether
/// those after it see what it makes of a path. Also gives the places of the rules for which we cannot tell.
pub fn single_pass(rules: Vec<(Route, bool)>, later: &[Route]) -> (Vec<Route>, Vec<usize>) {
    let outputs: Vec<_> = rules
        .iter()
        .enumerate()
        .filter_map(|(at, (rule, goes_on))| Some((at, rule.output()?, *goes_on)))
        .collect();
    let later: Vec<Case> = later.iter().filter_map(Route::output).collect();
    let (mut routes, mut doubtful) = (Vec::new(), Vec::new());
    for (at, (mut rule, _)) in rules.into_iter().enumerate() {
        let follows_path = rule.when.asks_path() || rule.captures.is_some() || rule.output().is_some();
        let reaching = || outputs.iter().filter(|(_, output, _)| output.overlaps(&rule.when));
        let is_fed = reaching().any(|(from, _, goes_on)| *from < at && *goes_on);
        let is_revisited = reaching().any(|(from, _, goes_on)| *from >= at || !goes_on)
            || later.iter().any(|output| output.overlaps(&rule.when));
        if follows_path && is_revisited && is_fed {
            doubtful.push(at);
            rule.make_last();
        } else if follows_path && is_revisited {
            rule.when.0.push(Test { sign: Sign::Rewritten, shows: false });
        }
        routes.push(rule);
    }
    (routes, doubtful)
}
