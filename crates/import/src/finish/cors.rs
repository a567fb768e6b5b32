//! Turns rules that repeat a request's `Origin` in `Access-Control-Allow-Origin` into `cors`.
//!
//! A rule with a fixed origin needs no such step, since `response_headers` says the same.

use std::time::Duration;

use toml::Value;

use super::Site;
use crate::logic::{Case, Fact, Pattern, Subject, Test, regex};
use crate::model::{Route, Settings, span};
use crate::report::Reporter;

/// The end of each header's name after `Access-Control-`, and its key in `cors`.
const HEADERS: [(&str, &str); 5] = [
    ("allow-methods", "methods"),
    ("allow-headers", "headers"),
    ("expose-headers", "expose"),
    ("allow-credentials", "credentials"),
    ("max-age", "max_age"),
];

/// Fills in the `cors` of each route that [`Settings::reflect_origin`] has marked.
pub fn settle(site: &mut Site, report: &Reporter) {
    let (before, mut settled) = (site.routes.clone(), Vec::<Route>::new());
    for (at, route) in before.iter().enumerate().filter(|(_, route)| route.settings.has("cors")) {
        site.routes[at].settings.remove("cors");
        let place = without_exchange(&route.when);
        let is_beside = |other: &Route| {
            let wanted = without_exchange(&other.when).0.into_iter().filter(|test| test.holds);
            place.implies(&Case(wanted.collect())) && place.overlaps(&other.when)
        };
        let mut cors = toml::Table::new();
        for (ending, key) in HEADERS {
            let text = before.iter().filter(|other| is_beside(other)).find_map(|other| header(other, ending));
            cors.extend(text.and_then(|text| value_of(key, &text)).map(|value| (key.into(), value)));
        }
        let asked = route.when.0.iter().filter(|test| test.holds).find_map(origin_pattern);
        let is_narrowed = route.when.0.iter().any(|test| !test.holds && origin_pattern(test).is_some());
        let (origins, when) = match asked.and_then(origins_in) {
            Some(origins) if !is_narrowed => (origins, without_origin(&route.when)),
            Some(origins) => (origins, route.when.clone()),
            // Without credentials, a browser makes no difference between its own origin and `*`.
            None if !cors.contains_key("credentials") => (vec!["*".into()], route.when.clone()),
            None => {
                let reason = "it lets origins that cannot be listed read with a visitor's credentials. Name them in `cors`";
                report.lost(&site.source, reason);
                continue;
            }
        };
        report.note(
            &site.source,
            "Forecourt answers preflight requests by itself where `cors` is set. Check its origins",
        );
        cors.insert("origins".into(), origins.into());
        // `cors` writes the headers that went only to these origins, and their condition would split the cache.
        for other in site.routes.iter_mut().filter(|other| asked.is_some() && other.when == route.when) {
            other.settings.retain(|key| HEADERS.iter().all(|(ending, _)| !is_header(key, ending)));
        }
        // The first route's `cors` wins, so it needs the origins of all routes for the same requests.
        match settled.iter_mut().find(|other| other.when == when) {
            Some(twin) => add_origins(twin, &cors),
            None => settled.push(Route::new(when, Settings::one("cors", cors))),
        }
    }
    site.routes.extend(settled);
}

fn add_origins(route: &mut Route, more: &toml::Table) {
    let known = route.settings.0.get_mut("cors").and_then(|cors| cors.get_mut("origins")?.as_array_mut());
    let Some(known) = known else { return };
    for origin in more["origins"].as_array().into_iter().flatten() {
        if !known.contains(origin) {
            known.push(origin.clone());
        }
    }
}

fn origin_pattern(test: &Test) -> Option<&Pattern> {
    test.pattern_for(&Subject::header("origin"))
}

fn without_origin(when: &Case) -> Case {
    Case(when.0.iter().filter(|test| origin_pattern(test).is_none()).cloned().collect())
}

/// The case without its tests of the origin and the method, which only tell the steps of one exchange apart.
fn without_exchange(when: &Case) -> Case {
    let mut rest = without_origin(when);
    rest.0.retain(|test| !matches!(test.fact, Fact::Text(Subject::Method, _)));
    rest
}

fn is_header(key: &str, ending: &str) -> bool {
    key.eq_ignore_ascii_case(&format!("response_headers.access-control-{ending}"))
}

/// The value that a route gives to the header whose name has this ending.
fn header(route: &Route, ending: &str) -> Option<String> {
    let (_, value) = route.settings.0.iter().find(|(key, _)| is_header(key, ending))?;
    match value {
        Value::Array(lines) => Some(lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")),
        other => other.as_str().map(str::to_owned),
    }
}

fn value_of(key: &str, text: &str) -> Option<Value> {
    match key {
        "credentials" => (text == "true").then_some(true.into()),
        "max_age" => text.parse().ok().map(|seconds| span(Duration::from_secs(seconds))),
        _ => Some(text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect::<Vec<_>>().into()),
    }
}

/// The origins that a pattern stands for, if it only lists them and their subdomains.
fn origins_in(pattern: &Pattern) -> Option<Vec<String>> {
    let text = pattern.as_str().replace("(?i)", "");
    // An `@` stands for any subdomain while the alternatives are spelled out.
    let text = regex!(r"(\.|\\w|\[[^\]]+\])[*+]\\\.").replace_all(&text, r"@\.").replace(r"@\.)*", r"@\.)?");
    let text = regex!(r"\((\?:)?:(\\d|\[0-9\])[^()]*\)\?").replace_all(&text, "");
    let text = text.replace(r"\.", ".").replace('.', r"\.");
    let mut origins = Vec::new();
    for word in Pattern::new(&text).ok()?.words()? {
        let found = regex!(r"^(https?://)?(@?\.)?([a-z0-9][a-z0-9.-]*(:\d+)?)$").captures(&word)?;
        let wildcard = if found.get(2).is_some() { "*." } else { "" };
        let origin =
            format!("{}{wildcard}{}", found.get(1).map_or("https://", |scheme| scheme.as_str()), &found[3]);
        if !origins.contains(&origin) {
            origins.push(origin);
        }
    }
    Some(origins)
}
