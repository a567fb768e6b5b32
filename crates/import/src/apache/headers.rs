//! Translates `Header`, `RequestHeader`, and the directives that change the addresses in an origin's response.

use super::Translator;
use super::conf::DirConfig;
use crate::logic::{Condition, regex};
use crate::model::{Route, Settings, own_request_header, own_response_header};
use crate::source::{Directive, is_among};

impl Translator<'_, '_> {
    /// Applies a `Header` or a `RequestHeader`.
    pub fn header(&self, directive: &Directive, conf: &mut DirConfig) -> Result<(), String> {
        let (is_request, source) = (directive.name == "requestheader", &directive.source);
        let mut words = directive.words();
        words.retain(|word| !is_among("always onsuccess early", &word.to_lowercase()));
        // A value may be an expression too.
        let before_condition =
            if words.first().is_some_and(|action| action.eq_ignore_ascii_case("unset")) { 2 } else { 3 };
        let has_condition = words.len() > before_condition;
        let condition = words.pop_if(|last| has_condition && regex!(r"(?i)^(env|expr)=").is_match(last));
        let (action, name, value) = match words[..] {
            [action, name] if action.eq_ignore_ascii_case("unset") => (action.to_lowercase(), name, None),
            [action, name, value] if is_among("set setifempty add append merge", &action.to_lowercase()) => (
                action.to_lowercase(),
                name,
                Some(value.strip_prefix("expr=").unwrap_or(value).trim_matches('"')),
            ),
            _ => return Err("Forecourt can only set a header to a text, or remove it".into()),
        };
        let verdict =
            if is_request { own_request_header(name, value) } else { own_response_header(name, value) };
        if let Some(verdict) = verdict {
            self.report.weighed(source, verdict);
            return Ok(());
        }
        if action == "setifempty" {
            self.report.note(source, "the header is now set even where there is one already");
        }
        let mut when = match condition.and_then(|last| last.split_once('=')) {
            Some((kind, text)) if kind.eq_ignore_ascii_case("expr") => {
                self.expression(text.trim_matches('"'), source)
            }
            Some((_, name)) => {
                self.variable(name.trim_start_matches('!'), source).negated_if(name.starts_with('!'))
            }
            None => Condition::always(),
        };
        let reflected = value.filter(|_| name.eq_ignore_ascii_case("access-control-allow-origin"));
        let reflected = reflected.and_then(|value| self.origin_in(value, directive));
        if let Some(is_set) = &reflected {
            when = when.and(is_set);
        }
        let (table, mut own) =
            (if is_request { "request_headers" } else { "response_headers" }, Settings::default());
        let is_plain = when.is_always();
        let settings = if is_plain { &mut conf.settings } else { &mut own };
        let outcome = match (&*action, value.map(|value| value.replace("%%", "%"))) {
            _ if reflected.is_some() => {
                settings.reflect_origin();
                Ok(())
            }
            _ if value.is_some_and(|value| value.replace("%%", "").contains('%')) => {
                // The application trusts this header, so a visitor must not be able to set it.
                let _ = is_request && settings.set_header(table, name, None).is_ok();
                Err("a header's value cannot hold variables".into())
            }
            ("add" | "append" | "merge", Some(value)) => settings.add_header(table, name, &value),
            (_, value) => settings.set_header(table, name, value.as_deref()),
        };
        if is_plain && !is_request && name.eq_ignore_ascii_case("cache-control") {
            conf.replaces_lifetime |= !is_among("add append merge", &action);
        }
        own.settle_lifetime();
        conf.conditional
            .splice(..0, Route::each(&when, own).into_iter().filter(|route| !route.settings.is_empty()));
        outcome
    }

    /// The condition under which a header's value is the request's `Origin`. `None` if it is something else.
    fn origin_in(&self, value: &str, directive: &Directive) -> Option<Condition> {
        if regex!(r"(?i)^%\{((http|req):origin\}|http_origin\}e?)$").is_match(value) {
            return Some(Condition::always());
        }
        let name = value.strip_prefix("%{")?.strip_suffix("}e")?;
        self.holds_origin(name, &directive.source).then(|| self.variable(name, &directive.source))
    }

    /// Applies `ProxyPassReverse`, or one of its two relatives for cookies.
    pub fn reverse(&self, directive: &Directive, settings: &mut Settings) -> Result<(), String> {
        // Within a `Location`, the path may be left out.
        let around = self
            .all
            .iter()
            .find(|section| section.name == "location" && section.children().contains(directive));
        let (first, second) = match (&directive.words()[..], around) {
            ([url], Some(section)) => (section.arg(0), *url),
            ([first, second], _) => (*first, *second),
            _ => return Err("Forecourt replaces only one fixed text by another here".into()),
        };
        let is_undone = |pass: &Directive| {
            let words = pass.words();
            pass.name == "proxypass" && (words.starts_with(&[first, second]) || words.starts_with(&[second]))
        };
        match &*directive.name {
            "proxypassreversecookiepath" => settings.add_entry("cookie_paths", first, second),
            "proxypassreversecookiedomain" => settings.add_entry("cookie_domains", first, second),
            // Forecourt undoes what its own proxying did without being told.
            _ if self.all.iter().any(|other| other.has(&is_undone)) || is_among("ws* balancer:*", second) => {
                self.report.needless(&directive.source)
            }
            _ => settings.add_entry("origin_redirects", second, first),
        }
        Ok(())
    }
}
