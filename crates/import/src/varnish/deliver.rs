//! Translates the subroutines after `vcl_recv`, which set lifetimes, the cache key, and the headers of responses.

use super::parse::VclToken;
use super::walk::Step;
use super::{Translator, duration};
use crate::logic::{Case, Condition, Fact, Subject, regex};
use crate::model::{Route, Settings, is_cache_header, is_forwarding, span};
use crate::source::is_among;

const SUBS: &str = "vcl_hash vcl_backend_fetch vcl_backend_response vcl_fetch vcl_deliver vcl_hit vcl_miss vcl_pass vcl_pipe \
    vcl_purge vcl_synth vcl_error vcl_backend_error vcl_init vcl_fini vcl_timeout vcl_discard";
/// The variables of a response that Forecourt has no need of.
const NEEDLESS: &str = "beresp.keep beresp.do_* beresp.saintmode beresp.cacheable beresp.storage*";

/// Bypass routes for a needless step whose branch also has a condition on the request. A standard check of the response
/// may share its `if` with such a condition.
fn kept_out(sub: &str, step: &Step, when: &Condition) -> Vec<Route> {
    let forbids = step.assignment().1 == "beresp.uncacheable"
        || matches!(step.outcome(), Some("pass" | "hit_for_pass"));
    let is_about_request = |case: &&Case| !case.is_always() && !case.has_unknown();
    let cases = when.0.iter().filter(|_| forbids && sub != "vcl_pass").filter(is_about_request);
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
            let mut returned = Condition::NEVER;
            for step in self.steps(sub) {
                // A lifetime is for good responses anyway.
                let is_good = |fact: &Fact| matches!(fact, Fact::Unknown(text) if regex!(r#"^\[Word\("(beresp|obj)\.status"\), Word\("(==|<)"\), Word\("(200|300|400)"\)\]$"#).is_match(text));
                let cases =
                    step.when.0.iter().filter_map(|case| case.given(|fact| is_good(fact).then_some(true)));
                let when = Condition(cases.collect()).without(&returned);
                if step.outcome().is_some() && !when.0.iter().any(Case::has_unknown) {
                    returned = returned.either(&when);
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

    /// The settings for one step, which are empty if the step is needless.
    fn setting(&self, sub: &str, step: &Step) -> Result<Settings, String> {
        let (statement, (verb, name), none) = (step.statement, step.assignment(), Settings::default());
        let name = name.replace("obj.", "beresp.");
        // Forecourt does not store such responses either, and covers failures by itself.
        let is_standard_check = step.is_within(regex!(r"(?i)\.ttl\s*<=?\s*0|cacheable|obj\.valid|http\.(set-cookie|cache-control|surrogate-control|pragma|vary|authorization)|\.status\s*(>=?|!=|==\s*[345])|is_bgfetch"));
        let time = || duration(statement.value());
        let is_fetch = matches!(sub, "vcl_backend_response" | "vcl_fetch" | "vcl_hit" | "vcl_miss");
        let forbids = name == "beresp.uncacheable"
            || (name == "beresp.cacheable" && statement.first_value() == "false");
        let refuses = matches!(
            (sub, step.outcome()),
            (_, Some("synth" | "error")) | ("vcl_backend_fetch", Some("abandon" | "fail"))
        );
        let is_about_passing = step.branches.last().is_some_and(|branch| {
            branch.has(&|inner| {
                regex!(r"uncacheable|\bpass\b|hit_for_pass").is_match(&inner.source.text)
                    && inner.block.is_none()
            })
        });
        match (sub, verb, &*name) {
            ("vcl_init", ..)
                if verb == "new" && statement.word(3).starts_with("directors.")
                    || regex!(r"\.(add_backend|reconfigure)$").is_match(verb) =>
            {
                Ok(none)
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
            ("vcl_synth" | "vcl_error" | "vcl_backend_error", "synthetic", _)
            | (_, "set", "resp.body" | "beresp.body") => {
                self.report
                    .note(&statement.source, "errors get Forecourt's own page, or the file in `error_page`");
                Ok(none)
            }
            ("vcl_synth" | "vcl_error" | "vcl_backend_error" | "vcl_pipe", ..) => Ok(none),
            _ if is_fetch && (forbids || matches!(step.outcome(), Some("pass" | "hit_for_pass"))) => {
                Ok(if is_standard_check { none } else { Settings::one("cache.bypass", true) })
            }
            _ if refuses && !is_standard_check => {
                self.report
                    .closed(&statement.source, "Forecourt refuses a request only before it has a response");
                Ok(Settings::closed())
            }
            _ if step.outcome().is_some() || is_among("std.log std.syslog std.collect", verb) => Ok(none),
            (_, "set", "beresp.ttl")
                if is_about_passing || (is_standard_check && time().is_ok_and(|time| time.is_zero())) =>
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
            (_, "set", _) if is_among(NEEDLESS, &name) => Ok(none),
            (_, "unset", "beresp.http.set-cookie") if is_fetch => {
                Ok(Settings::one("cache.drop_set_cookie", true))
            }
            (_, "set" | "unset", _) if name.contains(".http.") => {
                let (header, mut settings) =
                    (statement.word(1).splitn(3, '.').last().unwrap_or_default(), none);
                let is_request = name.starts_with("bereq.") || name.starts_with("req.");
                let table = if is_request { "request_headers" } else { "response_headers" };
                match (verb, statement.value()) {
                    _ if is_request && is_forwarding(header) || !is_request && is_cache_header(header) => {}
                    ("set", [VclToken::Text(value)]) => settings.set_header(table, header, Some(value))?,
                    ("set", _) => return Err("a header's value cannot hold variables".into()),
                    _ => settings.set_header(table, header, None)?,
                }
                settings.settle_lifetime();
                Ok(settings)
            }
            _ => Err("Forecourt has nothing like it".into()),
        }
    }
}
