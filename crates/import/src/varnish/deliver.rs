//! Translates the subroutines after `vcl_recv`, which set lifetimes, the cache key, and the headers of responses.

use super::parse::Statement;
use super::stripping::sorts_query;
use super::walk::Step;
use super::{Translator, duration};
use crate::differences::RETRIES;
use crate::logic::{Case, Condition, Fact, Subject, Test, regex};
use crate::model::{Route, Settings, span};
use crate::source::is_among;

const SUBS: &str = "vcl_hash vcl_backend_fetch vcl_backend_response vcl_fetch vcl_deliver vcl_hit vcl_miss vcl_pass vcl_pipe \
    vcl_purge vcl_synth vcl_error vcl_backend_error vcl_init vcl_fini vcl_timeout vcl_discard";
/// The variables of a response that Forecourt has no need of.
const NEEDLESS: &str = "beresp.keep beresp.do_* beresp.saintmode beresp.cacheable beresp.storage*";

const ERROR_PAGES: &str = "errors get Forecourt's own page, or the file in `error_page`";

/// Whether a step keeps its response out of the cache.
fn forbids(step: &Step) -> bool {
    let name = step.assignment().1.replace("obj.", "beresp.");
    matches!(
        (&*name, step.statement.first_value()),
        ("beresp.uncacheable", "true") | ("beresp.cacheable", "false")
    ) || matches!(step.outcome(), Some("pass" | "hit_for_pass"))
}

/// Whether a branch keeps its responses out of the cache, so that a lifetime in it is only that of the decision.
fn is_about_passing(branch: &Statement) -> bool {
    branch.has(&|inner| {
        regex!(r"uncacheable\s*=\s*true|\b(pass|hit_for_pass)\b[^\x22]*$").is_match(&inner.source.text)
            && inner.block.is_none()
    })
}

/// The condition without its test that the origin gave no `Cache-Control`. `None` unless each case has that test.
fn without_lifetime(when: &Condition) -> Option<Condition> {
    let is_silent = |test: &Test| {
        let asks =
            |text: &str| regex!(r#"(?i)^\[Word\("(beresp|obj)\.http\.cache-control"\)\]$"#).is_match(text);
        !test.holds && matches!(&test.fact, Fact::Unknown(text) if asks(text))
    };
    let rest = |case: &Case| {
        let others = case.0.iter().filter(|test| !is_silent(test)).cloned().collect();
        case.0.iter().any(is_silent).then_some(Case(others))
    };
    when.0.iter().map(rest).collect::<Option<_>>().map(Condition).filter(|rest| !rest.is_never())
}

/// Bypass routes for a needless step whose branch also has a condition on the request. A standard check of the response
/// may share its `if` with such a condition.
fn kept_out(sub: &str, step: &Step, when: &Condition) -> Vec<Route> {
    let is_about_request = |case: &&Case| !case.is_always() && !case.has_unknown();
    let cases = when.0.iter().filter(|_| forbids(step) && sub != "vcl_pass").filter(is_about_request);
    Route::bypassing(&Condition(cases.cloned().collect()))
}

/// Whether Forecourt tells copies apart by this fact. Cookies and `Authorization` count, because a request with
/// credentials shares no copy.
fn is_in_our_key(fact: &Fact) -> bool {
    match fact {
        Fact::Text(Subject::Header(name), _) => is_among("Accept-Encoding Cookie Authorization", name),
        Fact::Text(..) | Fact::Https => true,
        _ => false,
    }
}

impl Translator<'_> {
    /// The routes for those subroutines, followed by the defaults of Varnish's built-in VCL.
    pub fn responses(&self) -> Vec<Route> {
        let mut routes = Vec::new();
        for sub in SUBS.split_whitespace() {
            // The second has the requests that have returned if the origin gave no lifetime.
            let (mut returned, mut defaulted) = (Condition::NEVER, Condition::NEVER);
            for step in self.steps(sub) {
                // A lifetime is for good responses anyway.
                let is_good = |fact: &Fact| matches!(fact, Fact::Unknown(text) if regex!(r#"^\[Word\("(beresp|obj)\.status"\), Word\("(==|<)"\), Word\("(200|300|400)"\)\]$"#).is_match(text));
                let cases =
                    step.when.0.iter().filter_map(|case| case.given(|fact| is_good(fact).then_some(true)));
                let when = Condition(cases.collect()).without(&returned);
                if step.outcome().is_some() && !when.0.iter().any(Case::has_unknown) {
                    returned = returned.either(&when);
                }
                if let Some(rest) = without_lifetime(&when) {
                    let rest = rest.without(&defaulted);
                    if step.outcome().is_some() && rest.certain() == rest {
                        defaulted = defaulted.either(&rest);
                    }
                    if let Some(settings) = self.default_lifetime(&step) {
                        self.report_unknown(&rest, &step);
                        routes.splice(..0, Route::each(&rest, settings));
                        continue;
                    }
                }
                match self.report.or_lost(&step.statement.source, self.setting(sub, &step)) {
                    Some(settings) if settings.is_empty() => {
                        routes.splice(..0, kept_out(sub, &step, &when));
                        self.report.needless(&step.statement.source);
                    }
                    Some(_) if when.is_never() && !step.when.is_never() && returned.is_never() => {
                        self.report.note(&step.statement.source, "Forecourt has one lifetime for good responses, and keeps a 404 for at most a minute");
                    }
                    Some(settings) => {
                        self.report_unknown(&when, &step);
                        routes.splice(..0, Route::each(&when, settings));
                    }
                    None => {}
                }
            }
        }
        // The built-in VCL passes every request that still has a cookie. That is kept even where the file skips the
        // built-in VCL, to be safe.
        let default = Settings::one("cache.bypass", false).with("cache.bypass_personal", true);
        routes.push(default.with("cache.default_ttl", "2m").with("cache.grace", "10s").into());
        routes
    }

    /// The settings for a step that applies where the origin gives no `Cache-Control`, if it is about lifetimes.
    fn default_lifetime(&self, step: &Step) -> Option<Settings> {
        let is_passed = step.branches.last().is_some_and(|branch| is_about_passing(branch));
        let time = || duration(step.statement.value()).ok().map(span);
        match &*step.assignment().1.replace("obj.", "beresp.") {
            _ if forbids(step) => Some(Settings::one("cache.default_ttl", "0s")),
            "beresp.ttl" if !is_passed => Some(Settings::one("cache.default_ttl", time()?)),
            "beresp.grace" => Some(Settings::one("cache.grace", time()?)),
            _ => None,
        }
    }

    /// The settings for one step, which are empty if the step is needless.
    fn setting(&self, sub: &str, step: &Step) -> Result<Settings, String> {
        let (statement, (verb, name), none) = (step.statement, step.assignment(), Settings::default());
        let name = name.replace("obj.", "beresp.");
        // Forecourt does not store such responses either, and covers failures by itself.
        let is_standard_check = step.is_within(regex!(r"(?i)\.ttl\s*<=?\s*0|cacheable|obj\.valid|http\.(set-cookie|cache-control|surrogate-control|pragma|vary|authorization)|\.status\s*(>=?|!=|==\s*[345])|is_bgfetch"));
        let time = || duration(statement.value());
        let is_fetch = matches!(sub, "vcl_backend_response" | "vcl_fetch" | "vcl_hit" | "vcl_miss");
        let refuses = matches!(
            (sub, step.outcome()),
            (_, Some("synth" | "error")) | ("vcl_backend_fetch", Some("abandon" | "fail"))
        );
        let is_passed = step.branches.last().is_some_and(|branch| is_about_passing(branch));
        match (sub, verb, &*name) {
            ("vcl_init", ..)
                if verb == "new" && statement.word(3).starts_with("directors.")
                    || regex!(r"\.(add_backend|reconfigure)$").is_match(verb) =>
            {
                Ok(none)
            }
            ("vcl_hash", "hash_data", _)
                if sorts_query(statement.word(2)) && statement.word(4) == "req.url" =>
            {
                Ok(Settings::one("cache.sort_query", true))
            }
            ("vcl_hash", "hash_data" | "set", _) => {
                let ours = "hash_data set req.hash += + ( ) req.url req.http.host server.ip req.http.x-forwarded-proto req.http.accept-encoding req.http.cookie req.http.authorization";
                let is_ours = |word: &str| is_among(ours, &word.to_lowercase());
                // A fixed text tells copies apart by the condition under which it is added.
                let is_marker = statement.tokens.iter().any(|token| token.text().is_some())
                    && step.when.0.iter().any(|case| case.has_fact(|fact| !is_in_our_key(fact)));
                if !is_marker
                    && statement.tokens.iter().all(|token| token.text().is_some() || is_ours(token.word()))
                {
                    return Ok(none);
                }
                self.report.lost(&statement.source, "Forecourt cannot tell copies apart by this, so these requests are not cached. See `key_cookies`, or have the application send `Vary`");
                Ok(Settings::one("cache.bypass", true))
            }
            ("vcl_hit" | "vcl_miss" | "vcl_pass" | "vcl_purge", ..)
                if step.is_within(regex!(r"PURGE|BAN|\.ttl|\.grace|healthy")) || sub == "vcl_purge" =>
            {
                Ok(none)
            }
            ("vcl_synth" | "vcl_error", ..) if step.is_within(regex!(r"\.status")) => Ok(none),
            ("vcl_synth" | "vcl_error" | "vcl_backend_error", ..)
            | (_, "set", "resp.body" | "beresp.body")
                if step.outcome().is_none() =>
            {
                self.report.remark(&statement.source, ERROR_PAGES);
                Ok(none)
            }
            _ if matches!(step.outcome(), Some("retry" | "restart")) => {
                self.report.remark(&statement.source, RETRIES);
                Ok(none)
            }
            ("vcl_synth" | "vcl_error" | "vcl_backend_error" | "vcl_pipe", ..)
                if step.outcome().is_some() =>
            {
                Ok(none)
            }
            _ if is_fetch && forbids(step) => {
                if is_standard_check
                    && step.is_within(regex!(r#"(?i)\.status\s*(!=|(==|>=?)\s*[34])|control\s*!~"#))
                {
                    let reason = "Forecourt goes by the response's own headers here, and may store a redirect, or a 404 for a minute";
                    self.report.note(&statement.source, reason);
                }
                Ok(if is_standard_check { none } else { Settings::one("cache.bypass", true) })
            }
            _ if refuses && !is_standard_check => {
                self.report
                    .closed(&statement.source, "Forecourt refuses a request only before it has a response");
                Ok(Settings::closed())
            }
            _ if step.outcome().is_some() || is_among("std.log std.syslog std.collect", verb) => Ok(none),
            (_, "set", "beresp.ttl")
                if is_passed || (is_standard_check && time().is_ok_and(|time| time.is_zero())) =>
            {
                Ok(none)
            }
            (_, "set", "beresp.ttl") if time()?.is_zero() => Ok(Settings::one("cache.bypass", true)),
            (_, "set", "beresp.ttl") => Ok(Settings::one("cache.ttl", span(time()?))),
            (_, "set", "beresp.grace") => Ok(Settings::one("cache.grace", span(time()?))),
            (_, "set", "beresp.do_esi") | (_, "esi", _)
                if !step.is_within(regex!("(?i)surrogate-control")) =>
            {
                Ok(Settings::one("cache.esi", statement.first_value() != "false"))
            }
            (_, "set", _) if name == "beresp.uncacheable" || is_among(NEEDLESS, &name) => Ok(none),
            (_, "unset", "beresp.http.set-cookie") if is_fetch => {
                Ok(Settings::one("cache.drop_set_cookie", true))
            }
            (_, "set" | "unset", _) if name.contains(".http.") => Ok(self.header(step)?.unwrap_or_default()),
            _ => Err("Forecourt has nothing like it".into()),
        }
    }
}
