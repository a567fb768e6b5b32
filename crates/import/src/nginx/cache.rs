//! Translates `proxy_cache` and `fastcgi_cache`.

use super::Translator;
use super::scope::{Scope, duration};
use crate::logic::{Condition, regex};
use crate::model::{Route, Settings, span};
use crate::source::is_among;

impl Translator<'_> {
    /// The routes for a location's cache settings. `module` is `proxy` or `fastcgi`.
    pub fn cache(&self, module: &str, scope: &Scope) -> Vec<Route> {
        let all = |name: &str| scope.all(&format!("{module}_{name}"));
        if scope.on(&format!("{module}_cache")).is_none() {
            return Vec::new();
        }
        let in_our_key = regex!(
            r"\$\{?(scheme|request_method|host|http_host|proxy_host|server_name|server_port|request_uri|uri|is_args|args|query_string)\b\}?"
        );
        let mut own = Settings::one("cache.bypass", false);
        for key in all("cache_key") {
            let rest = in_our_key.replace_all(key.arg(0), "");
            if regex!(r"\$(cookie_\w+)?").find_iter(&rest).any(|variable| variable.len() == 1) {
                self.report
                    .lost(&key.source, "Forecourt cannot tell copies apart by this, so nothing is cached");
                return Vec::new();
            }
            regex!(r"\$cookie_(\w+)")
                .captures_iter(&rest)
                .for_each(|found| own.push("cache.bypass_cookies", &found[1]));
        }
        let ignores = |name: &str| {
            let mut headers = all("ignore_headers").iter().flat_map(|list| &list.args);
            headers.any(|header| header.eq_ignore_ascii_case(name))
        };
        for valid in all("cache_valid") {
            let Some((time, statuses)) = valid.args.split_last() else { continue };
            if !statuses.is_empty() && !statuses.iter().any(|status| status == "200" || status == "any") {
                self.report.note(
                    &valid.source,
                    "Forecourt has one lifetime for good responses, and keeps a 404 for at most a minute",
                );
            } else if let Some(time) = self.report.or_lost(&valid.source, duration(time))
                && !own.has("cache.ttl")
                && !own.has("cache.default_ttl")
            {
                own.set(if ignores("cache-control") { "cache.ttl" } else { "cache.default_ttl" }, span(time));
            }
        }
        for list in all("ignore_headers").iter().filter(|_| ignores("cache-control") || ignores("set-cookie"))
        {
            self.report.note(&list.source, "what says `private` or `no-store`, or sets a cookie, is still not stored. See `ignore_private` and `drop_set_cookie`");
        }
        if all("cache_use_stale").iter().any(|cases| cases.words().contains(&"updating")) {
            own.set("cache.grace", "1m");
        }
        let mut bypassed = Condition::NEVER;
        for directive in all("cache_bypass").iter().chain(all("no_cache")) {
            let text = directive.args.join(" ");
            if text.contains("$http_pragma") || text.contains("$http_cache_control") {
                self.report
                    .remark(&directive.source, "`cache.obey_requests` says who can ask for a fresh copy");
            }
            let values = regex!(r"\$\{?\w+\}?").find_iter(&text).map(|found| found.as_str());
            for value in
                values.filter(|value| !is_among("$http_upgrade $http_pragma $http_cache_control", value))
            {
                bypassed = bypassed.or(&self.truth(value, scope, &directive.source));
            }
            bypassed = bypassed.or(&Condition::constant(directive.args.iter().any(|value| value == "1")));
        }
        [Route::bypassing(&bypassed), vec![own.into()]].concat()
    }
}
