//! Translates `vcl_recv`, which decides a request's backend, whether it is refused, and whether the cache may answer
//! it.

use super::Translator;
use super::parse::VclToken;
use super::walk::Step;
use crate::logic::{Case, Condition, Fact, Pattern, Subject};
use crate::model::{Route, Settings, is_forwarding, span};
use crate::source::is_among;

/// The headers in which VCL commonly hands a redirect's destination to `vcl_synth`.
const LOCATION_HEADERS: &str =
    "req.http.location req.http.x-redir req.http.x-redir-url req.http.x-redirect req.http.x-location";
/// The variables of a request that Forecourt has no need of.
const NEEDLESS: &str =
    "req.grace req.http.grace req.http.x-varnish* req.http.cache-control req.http.pragma req.esi req.hash_*";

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
    let purging = Case::of(Fact::Text(Subject::Method, Pattern::of("(?i)PURGE|BAN|REFRESH")));
    !step.when.is_never() && step.when.0.iter().all(|case| case.implies(&purging))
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
            if is_purge(&step) {
                self.purge(&step);
            } else {
                self.report.or_lost(&step.statement.source, self.step(&step, &mut seen));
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
        self.report.needless(&step.statement.source);
    }

    fn step(&mut self, step: &Step, seen: &mut RecvState) -> Result<(), String> {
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
                let route = self
                    .answer(step, seen.location.as_deref())
                    .unwrap_or_else(|cause| self.report.unanswered(&statement.source, &cause).into());
                seen.answers.extend(route.within(&when));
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
            (_, "set", "req.grace") if step.when.is_always() => {
                let grace = span(super::duration(statement.value())?);
                seen.settings.insert(0, Settings::one("cache.grace", grace).into());
            }
            (_, "set", _) if is_among(LOCATION_HEADERS, &name) => {
                seen.location = Some(statement.value().to_vec());
            }
            (_, "set", "req.http.host")
                if statement.source.text.to_lowercase().matches("req.http.host").count() > 1 =>
            {
                needless()
            }
            (_, "set" | "unset", _) if is_among(NEEDLESS, &name) => needless(),
            (_, "set" | "unset", _) if name.starts_with("req.http.") => {
                let (header, mut settings) = (&statement.word(1)["req.http.".len()..], Settings::default());
                if is_forwarding(header) {
                    needless();
                    return Ok(());
                }
                self.report_unknown(&when, step);
                let value =
                    if let [VclToken::Text(value)] = statement.value() { Some(value.as_str()) } else { None };
                settings.set_header("request_headers", header, value)?;
                seen.settings.splice(..0, Route::each(&when, settings));
                // The application trusts this header, so a visitor must not be able to set it.
                if verb == "set" && value.is_none() {
                    return Err("a header's value cannot hold variables, so the header is removed".into());
                }
            }
            _ if is_among("std.log std.syslog std.collect", statement.word(0)) => needless(),
            _ => return Err("Forecourt has nothing like it".into()),
        }
        Ok(())
    }
}
