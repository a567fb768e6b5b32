//! Translates `vcl_recv`, which decides a request's backend, whether it is refused, and whether the cache may answer
//! it.

use super::Translator;
use super::parse::VclToken;
use super::walk::Step;
use crate::differences::PURGES;
use crate::logic::{Case, Condition, Fact, Pattern, Subject, regex};
use crate::model::{Route, Settings, span};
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
}

fn is_purge(step: &Step) -> bool {
    let purging = Case::of(Fact::Text(Subject::Method, Pattern::of("(?i)PURGE|BAN|REFRESH")));
    !step.when.is_never() && step.when.0.iter().all(|case| case.implies(&purging))
}

/// Whether the case tests a header that Forecourt deals with by itself, without being told to pass the request.
fn is_about_protocol(case: &Case) -> bool {
    let is_such = |fact: &Fact| matches!(fact, Fact::Text(Subject::Header(name), _) if is_among("Upgrade Expect If-None-Match", name));
    case.0.iter().any(|test| test.holds && is_such(&test.fact))
}

impl<'a> Translator<'a> {
    /// The routes for `vcl_recv`.
    pub fn receive(&mut self) -> Vec<Route> {
        let mut seen = RecvState::default();
        let steps = self.steps("vcl_recv");
        for (at, step) in steps.iter().enumerate() {
            let waiting = self.report.take_comments();
            if is_purge(step) {
                self.purge(step);
            } else {
                self.report.or_lost(&step.statement.source, self.step(step, &steps[..at], &mut seen));
            }
            seen.answers.extend(Route::for_notes(self.report.take_comments()));
            self.report.restore(waiting);
        }
        let is_needed = !seen.backends.iter().any(|route| route.when.is_always());
        let default = self.default_backend().filter(|_| is_needed).map(str::to_owned);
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
        let pairs = step.branches.iter().flat_map(|branch| branch.tokens.windows(2));
        let names = pairs.filter(|pair| pair[0].word().ends_with('~'));
        for (members, is_whole) in
            names.filter_map(|pair| self.known_members(pair[1].word())).collect::<Vec<_>>()
        {
            self.model.purge_from.extend(members);
            if !is_whole {
                let reason = "`purge_from` takes only addresses, so the names in this ACL may not purge";
                self.report.lost(&step.branches[step.branches.len() - 1].source, reason);
            }
        }
        self.report.remark(&step.statement.source, PURGES);
    }

    fn step(&mut self, step: &Step<'a>, earlier: &[Step], seen: &mut RecvState) -> Result<(), String> {
        let (statement, when) = (step.statement, step.when.without(&seen.returned));
        let needless = || self.report.needless(&statement.source);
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
                if !is_about_odd_methods {
                    seen.returned = seen.returned.either(&step.when);
                }
            }
            (Some("hash" | "lookup"), ..) => {
                (seen.looked_up, seen.returned) =
                    (seen.looked_up.either(&step.when), seen.returned.either(&step.when));
            }
            (Some("synth" | "error"), ..) => {
                self.report_unknown(&when, step);
                seen.answers.extend(self.answers(step, &when, earlier));
            }
            (Some("vcl" | "fail"), ..) | (_, "call", _) => {
                self.report.closed(&statement.source, "Forecourt cannot follow this");
                seen.answers.extend(Route::refusing(&when));
            }
            (_, "set", "req.backend_hint" | "req.backend") => {
                self.report_unknown(&when, step);
                let key: String = statement.value().iter().map(VclToken::word).collect();
                let pool = self.pool(statement.first_value().trim_end_matches(".backend"), &key);
                let pool = self.report.or_lost(&statement.source, pool);
                let settings = pool.map_or(Settings::status(503), |pool| Settings::proxy(&pool));
                seen.backends.splice(..0, Route::each(&when, settings));
            }
            (_, "set", "req.url") => self.url(step, &when, seen)?,
            (_, "set" | "unset", "req.http.cookie") => self.cookies(step, seen)?,
            (_, "set", "req.grace") => {
                let grace = span(super::duration(statement.value())?);
                seen.settings.splice(..0, Route::each(&when, Settings::one("cache.grace", grace)));
            }
            (_, "set", "req.esi") if statement.first_value() == "false" => {
                seen.settings.splice(..0, Route::each(&when, Settings::one("cache.esi", false)));
            }
            (_, "set", "req.esi" | "req.hash_ignore_busy") | (_, "set" | "unset", "req.http.grace") => {
                needless()
            }
            (_, "set", "req.hash_always_miss") => self
                .report
                .remark(&statement.source, "`cache.obey_requests` says who can ask for a fresh copy"),
            (_, "set", "req.http.host") if statement.constant().is_none() => {
                let tidies = regex!(
                    r#"(?i)=\s*(std\.tolower\(req\.http\.host\)|regsub\(req\.http\.host,\s*":[^"]*",\s*""\))"#
                );
                if !tidies.is_match(&statement.source.text) {
                    return Err("the rules and the origin get the host that the visitor named".into());
                }
                needless()
            }
            (_, "set", _)
                if name.strip_prefix("req.http.").is_some_and(|header| self.is_destination(header)) => {}
            // Forecourt knows the scheme without asking for a port.
            (_, "set", "req.http.x-forwarded-proto") if step.is_within(regex!(r"\.port|is_ssl")) => {
                needless()
            }
            (_, "set" | "unset", _) if name.starts_with("req.http.") => {
                if let Some(settings) = self.header(step)? {
                    self.report_unknown(&when, step);
                    seen.settings.splice(..0, Route::each(&when, settings));
                }
            }
            _ if is_among("std.log std.syslog std.collect", statement.word(0)) => needless(),
            _ => return Err("Forecourt has nothing like it".into()),
        }
        Ok(())
    }
}
