//! Translates settings whose values hold a variable with a few known values, such as one that a `map` defines.

use super::Translator;
use super::scope::Scope;
use super::variables::{name_in, variable};
use crate::logic::{Condition, Fact};
use crate::model::{Route, Settings};

/// The most values of one variable, and the most combinations of all, that are spelled out.
const MAX_VALUES: usize = 16;
const MAX_COMBINATIONS: usize = 32;

impl Translator<'_> {
    /// Calls `read` once for each combination of values that the variables in `texts` can have. What all results have
    /// in common becomes one route, and the rest becomes routes with conditions.
    pub fn per_value(&self, scope: &Scope, texts: &[&str], read: impl Fn(&Scope) -> Settings) -> Vec<Route> {
        let text = scope.variables.resolved(&texts.join(" "));
        let mut names: Vec<_> =
            variable().captures_iter(&text).map(|found| name_in(&found).to_lowercase()).collect();
        names.sort();
        names.dedup();
        let mut variants = vec![(Condition::always(), scope.clone())];
        for name in names {
            let Some(values) = self.distinct_values(&name, scope) else { continue };
            if variants.len() * values.len() > MAX_COMBINATIONS {
                continue;
            }
            let mut split = Vec::new();
            for (outer, scope) in &variants {
                for (when, value) in &values {
                    let mut scope = scope.clone();
                    scope.variables.bind(&name, value);
                    split.push((outer.and(when), scope));
                }
            }
            variants = split;
        }
        variants.retain(|(when, _)| !when.is_never());
        let results: Vec<_> = variants.iter().map(|(when, scope)| (when, read(scope))).collect();
        let mut common = results.first().map(|(_, first)| first.clone()).unwrap_or_default();
        common.0.retain(|key, value| results.iter().all(|(_, other)| other.get(key) == Some(value)));
        let mut routes = Vec::new();
        for (when, mut own) in results {
            own.retain(|key| !common.has(key));
            if !own.is_empty() {
                routes.extend(Route::each(when, own));
            }
        }
        routes.push(common.into());
        routes
    }

    /// A variable's values, each with the requests that have it. `None` if there are many, or if some are not known.
    fn distinct_values(&self, name: &str, scope: &Scope) -> Option<Vec<(Condition, String)>> {
        let over_https = |with: &str, without: &str| {
            let https = Condition::from(Fact::Https);
            Some(vec![(https.not(), without.into()), (https, with.into())])
        };
        let assignments = match name {
            "scheme" => return over_https("https", "http"),
            "https" => return over_https("on", ""),
            _ => self.values(name, scope, 0)?,
        };
        let mut values: Vec<(Condition, String)> = Vec::new();
        let each = assignments.into_iter().map(|(found, value)| (found.condition, value));
        for (when, value) in each.chain([(Condition::always(), String::new())]) {
            let others = values.iter().filter(|(_, other)| *other != value);
            let when = others.fold(when, |left, (taken, _)| left.without(taken));
            let is_last = when.is_always();
            match values.iter_mut().find(|(_, known)| *known == value) {
                Some((known, _)) => *known = known.either(&when),
                None => values.push((when, value)),
            }
            if values.len() > MAX_VALUES {
                return None;
            }
            if is_last {
                break;
            }
        }
        values.iter().all(|(when, _)| when.certain() == *when).then_some(values)
    }
}
