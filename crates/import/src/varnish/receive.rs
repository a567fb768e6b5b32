//! Translates `vcl_recv`, which decides a request's backend, whether it is refused, and whether the cache may answer
//! it.

use super::Translator;
use super::parse::VclToken;
use super::walk::Step;
use crate::logic::{Case, Condition, Fact, Pattern, Subject};
use crate::model::{Route, Settings, is_forwarding, span};
use crate::source::is_among;

/// What the steps of `vcl_recv` have done so far.
#[derive(Default)]
pub struct RecvState {
    /// Refusals, redirects and fixed responses, in their order.
    answers: Vec<Route>,
    /// The routes that choose a backend. A later assignment wins, so this list and the next two are in reverse order.
    backends: Vec<Route>,
    pub paths: Vec<Route>,
    pub settings: Vec<Route>,
    /// The requests that have left by `pass` or `hash`. `looked_up` has those that went to the cache.
    returned: Condition,
    looked_up: Condition,
    passed: Condition,
    /// The value that has been put into a request header for a redirect to use.
    location: Option<Vec<VclToken>>,
}

fn is_purge(step: &Step) -> bool {
    let is_purge = |case: &Case| {
        case.implies(&Case(vec![crate::logic::Test::of(Fact::Text(
            Subject::Method,
            Pattern::of("(?i)PURGE|BAN|REFRESH"),
        ))]))
    };
    !step.when.is_never() && step.when.0.iter().all(is_purge)
}

/// Whether the case tests a header that Forecourt deals with by itself, without being told to pass the request.
fn is_about_protocol(case: &Case) -> bool {
    let is_such = |fact: &Fact| matches!(fact, Fact::Text(Subject::Header(name), _) if is_among("Upgrade Expect If-None-Match", name));
    case.0.iter().any(|test| test.holds && is_such(&test.fact))
}

impl Translator<'_> {
    /// The routes for `vcl_recv`.
    pub fn receive(&mut self) -> Vec<Route> {
        let mut seen = RecvState::default();
        for step in self.steps("vcl_recv") {
            let waiting = self.report.take_comments();
            let outcome = if is_purge(&step) {
                self.purge(&step);
                Ok(())
            } else {
                self.step(&step, &mut seen)
            };
            self.report.or_lost(&step.statement.source, outcome);
            let notes = self.report.take_comments();
            seen.answers.extend((!notes.is_empty()).then(|| Route { notes, ..Route::default() }));
            self.report.restore(waiting);
        }
        let default = self
            .default_backend()
            .map(str::to_owned)
            .filter(|_| !seen.backends.iter().any(|route| route.when.is_always()));
        let default = default.and_then(|name| {
            self.pool(&name, "").inspect_err(|cause| self.report.lost(&self.top[0].source, cause)).ok()
        });
        seen.backends.push(default.map_or(Settings::status(503), |pool| Settings::proxy(&pool)).into());
        let mut backends = Vec::new();
        for backend in &seen.backends {
            for path in seen.paths.iter().filter(|_| backend.settings.has("pool")) {
                let mut both = path.clone();
                both.settings.extend(&backend.settings);
                backends.extend(both.within(&backend.when.clone().into()));
            }
            backends.push(backend.clone());
        }
        [seen.answers, backends, Route::bypassing(&seen.passed), seen.settings].concat()
    }

    /// Takes only the ACL from a step for purging, because Forecourt understands the usual purge requests by itself.
    fn purge(&mut self, step: &Step) {
        let names = step
            .branches
            .iter()
            .flat_map(|branch| branch.tokens.windows(2))
            .filter(|pair| pair[0].word().ends_with('~'));
        for (members, is_whole) in
            names.filter_map(|pair| self.known_members(pair[1].word())).collect::<Vec<_>>()
        {
            self.model.purge_from.extend(members);
            if !is_whole {
                self.report.lost(
                    &step.branches[step.branches.len() - 1].source,
                    "`purge_from` takes only addresses, so the names in this ACL may not purge",
                );
            }
        }
        self.report.needless(&step.statement.source);
    }

    fn step(&mut self, step: &Step, seen: &mut RecvState) -> Result<(), String> {
        let (statement, when) = (step.statement, step.when.without(&seen.returned));
        let needless = || {
            self.report.needless(&statement.source);
            Ok(())
        };
        let (verb, name) = step.assignment();
        match (step.outcome(), verb, &*name) {
            _ if when.is_never() => needless(),
            (Some("pass" | "pipe"), ..) if step.when.0.iter().all(is_about_protocol) => needless(),
            (Some(outcome @ ("pass" | "pipe")), ..) => {
                // Of the earlier returns, only those to the cache matter to another `pass`.
                let mut passed = step.when.without(&seen.looked_up);
                passed.0.retain(|case| !is_about_protocol(case));
                self.report_unknown(&passed, step);
                seen.passed = seen.passed.or(&passed);
                let is_about_odd_methods = outcome == "pipe"
                    && step.when.0.iter().all(|case| {
                        !case.is_always()
                            && !case.has_fact(|fact| !matches!(fact, Fact::Text(Subject::Method, _)))
                    });
                seen.returned = if is_about_odd_methods {
                    seen.returned.clone()
                } else {
                    seen.returned.either(&step.when)
                };
                Ok(())
            }
            (Some("hash" | "lookup"), ..) => {
                (seen.looked_up, seen.returned) =
                    (seen.looked_up.either(&step.when), seen.returned.either(&step.when));
                Ok(())
            }
            (Some("synth" | "error"), ..) => {
                self.report_unknown(&when, step);
                let route = self
                    .answer(step, seen.location.as_deref())
                    .unwrap_or_else(|cause| self.report.unanswered(&statement.source, &cause).into());
                seen.answers.extend(route.within(&when));
                Ok(())
            }
            (Some("vcl" | "fail"), ..) | (_, "call", _) => {
                self.report.closed(&statement.source, "Forecourt cannot follow this");
                seen.answers.extend(Route::refusing(&when));
                Ok(())
            }
            (_, "set", "req.backend_hint" | "req.backend") => {
                self.report_unknown(&when, step);
                let key: String = statement.value().iter().map(VclToken::word).collect();
                let pool = self.pool(statement.first_value().trim_end_matches(".backend"), &key);
                let settings = self
                    .report
                    .or_lost(&statement.source, pool)
                    .map_or(Settings::status(503), |pool| Settings::proxy(&pool));
                seen.backends.splice(..0, Route::each(&when, settings));
                Ok(())
            }
            (_, "set", "req.url") => self.url(step, &when, seen),
            (_, "set" | "unset", "req.http.cookie") => self.cookies(step, seen),
            (_, "set", "req.grace") if step.when.is_always() => {
                let grace = span(super::duration(statement.value())?);
                seen.settings.insert(0, Settings::one("cache.grace", grace).into());
                Ok(())
            }
            (
                _,
                "set",
                "req.http.location"
                | "req.http.x-redir"
                | "req.http.x-redir-url"
                | "req.http.x-redirect"
                | "req.http.x-location",
            ) => {
                seen.location = Some(statement.value().to_vec());
                Ok(())
            }
            (_, "set", "req.http.host")
                if statement.source.text.to_lowercase().matches("req.http.host").count() > 1 =>
            {
                needless()
            }
            (_, "set" | "unset", _)
                if is_among(
                    "req.grace req.http.grace req.http.x-varnish* req.http.cache-control req.http.pragma req.esi req.hash_*",
                    &name,
                ) =>
            {
                needless()
            }
            (_, "set" | "unset", _) if name.starts_with("req.http.") => {
                let (header, mut settings) = (&statement.word(1)["req.http.".len()..], Settings::default());
                if is_forwarding(header) {
                    return needless();
                }
                self.report_unknown(&when, step);
                let value =
                    if let [VclToken::Text(value)] = statement.value() { Some(value.as_str()) } else { None };
                settings.set_header("request_headers", header, value)?;
                seen.settings.splice(..0, Route::each(&when, settings));
                // The application trusts this header, so a visitor must not be able to set it.
                if verb == "set" && value.is_none() {
                    Err("a header's value cannot hold variables, so the header is removed".into())
                } else {
                    Ok(())
                }
            }
            _ if is_among("std.log std.syslog std.collect", statement.word(0)) => needless(),
            _ => Err("Forecourt has nothing like it".into()),
        }
    }
}
