//! Translates a location's settings other than its handler, such as its headers and error pages.

use super::Translator;
use super::location::{Location, Locations};
use super::scope::{Scope, duration};
use super::variables::sole_name;
use crate::logic::{Case, Pattern, regex};
use crate::model::{Route, Settings, is_cache_header, is_forwarding, size, span};
use crate::source::Directive;

const YEAR: u64 = 365 * 86_400;

impl Translator<'_> {
    /// The routes for a location's settings, and for its guards if `has_guards` is set.
    pub fn settings(&self, location: &Location, all: &Locations, has_guards: bool) -> Vec<Route> {
        let scope = &location.scope;
        let mut routes = self.response_settings(scope, all);
        if has_guards {
            routes.extend(self.access(location));
        }
        let mut own = Settings::default();
        if let Some(limit) = scope.last("client_max_body_size") {
            let bytes = limit.arg(0).parse::<forecourt_config::Size>();
            if let Some(bytes) = self.report.or_lost(&limit.source, bytes) {
                own.set("max_body", size(if bytes.0 == 0 { 1 << 40 } else { bytes.0 }));
            }
        }
        for header in scope.all("proxy_set_header").iter().filter(|_| location.own("proxy_pass").is_some()) {
            self.report.or_lost(&header.source, self.request_header(header, scope, &mut own));
        }
        // A script may be reached by way of any location.
        let php = all.ordered.iter().find(|other| other.own("fastcgi_pass").is_some());
        let (module, passing) = match location.own("proxy_pass") {
            Some(_) => ("proxy", Some(location)),
            None => ("fastcgi", Some(location).filter(|own| own.own("fastcgi_pass").is_some()).or(php)),
        };
        if let Some(passing) = passing {
            let variables = scope.variables.or(&passing.scope.variables);
            let mut scope = passing.scope.clone();
            scope.variables = variables;
            for hidden in scope.all(&format!("{module}_hide_header")) {
                let name = hidden.arg(0).to_lowercase();
                let mut keys = routes.iter().flat_map(|route| route.settings.keys());
                if !is_cache_header(hidden.arg(0)) && !keys.any(|key| key.to_lowercase().ends_with(&name)) {
                    self.report
                        .or_lost(&hidden.source, own.set_header("response_headers", hidden.arg(0), None));
                }
            }
            routes.extend(self.cache(module, &scope));
        }
        routes.push(own.into());
        routes
    }

    /// The routes for those settings that also apply to a `return`.
    pub fn response_settings(&self, scope: &Scope, all: &Locations) -> Vec<Route> {
        let mut own = Settings::default();
        if let Some(expires) = scope.on("expires") {
            let time = match expires.arg(0) {
                "max" => Ok(std::time::Duration::from_secs(10 * YEAR)),
                time if time == "epoch" || time.starts_with('-') => Ok(std::time::Duration::ZERO),
                time => duration(time.trim_start_matches('+')),
            };
            if let Some(time) = self.report.or_lost(&expires.source, time) {
                own.set("expires", span(time));
            }
        }
        for directive in
            ["add_header", "more_set_headers", "more_clear_headers"].iter().flat_map(|name| scope.all(name))
        {
            let pairs = match &*directive.name {
                "add_header" => vec![(directive.arg(0), directive.arg(1))],
                _ => directive.args.iter().map(|line| line.split_once(':').unwrap_or((line, ""))).collect(),
            };
            for (name, value) in pairs {
                let outcome = match scope.variables.constant(value.trim()) {
                    _ if is_cache_header(name) || value.contains("$upstream_cache_status") => {
                        self.report.needless(&directive.source);
                        Ok(())
                    }
                    _ if name.starts_with('-') => {
                        Err("Forecourt sets headers whatever the status and the type".into())
                    }
                    Some(value) if directive.name == "add_header" => {
                        own.add_header("response_headers", name, &value)
                    }
                    Some(value) => own.set_header("response_headers", name, Some(&value)),
                    None => Err("a header's value cannot hold variables".into()),
                };
                self.report.or_lost(&directive.source, outcome);
            }
        }
        own.settle_lifetime();
        for page in scope.all("error_page") {
            self.report.or_lost(&page.source, self.error_page(page, all, &mut own));
        }
        vec![own.into()]
    }

    fn error_page(
        &self,
        directive: &Directive,
        all: &Locations,
        settings: &mut Settings,
    ) -> Result<(), String> {
        let words = directive.words();
        let (path, statuses) = words.split_last().ok_or("it names no page")?;
        let taker = all.taking(&Case::path(Pattern::exact(path))).filter(|taker| {
            ["proxy_pass", "fastcgi_pass", "return"].iter().all(|name| taker.own(name).is_none())
        });
        let is_plain = regex!(r"^/[^$?]+$").is_match(path)
            && statuses.iter().all(|status| regex!(r"^[45]\d\d$").is_match(status));
        let taker = taker.filter(|_| is_plain);
        let scope = &taker.ok_or("an error page can only be a file, under the same status")?.scope;
        let file = match &scope.alias {
            Some((prefix, alias)) => {
                let rest = prefix.as_ref().and_then(|prefix| path.strip_prefix(prefix));
                self.folder(&format!("{}{}", alias.arg(0), rest.unwrap_or_default()))
            }
            None => scope.root().join(&path[1..]),
        };
        if !file.is_file() && file.parent().is_some_and(std::path::Path::is_dir) {
            let reason = format!("there is no {}, so the page is Forecourt's own", file.display());
            self.report.note(&directive.source, reason);
            return Ok(());
        }
        statuses
            .iter()
            .for_each(|status| settings.set(&format!("error_page.{status}"), file.display().to_string()));
        Ok(())
    }

    fn request_header(
        &self,
        header: &Directive,
        scope: &Scope,
        settings: &mut Settings,
    ) -> Result<(), String> {
        let (name, value) = (header.arg(0), header.arg(1));
        let is_passed_on = sole_name(value)
            .is_some_and(|variable| variable == format!("http_{}", name.to_lowercase().replace('-', "_")));
        let is_own_host = name.eq_ignore_ascii_case("host")
            && regex!(r"^\$(host|http_host|server_name)(:(\$server_port|\d+))?$").is_match(value);
        let is_stated_scheme = name.eq_ignore_ascii_case("x-forwarded-proto") && value == "https";
        match scope.variables.constant(value) {
            _ if (is_forwarding(name) && !is_stated_scheme) || is_passed_on || is_own_host => {
                self.report.needless(&header.source)
            }
            Some(value) => settings.set_header("request_headers", name, Some(&value))?,
            None if value == "$proxy_host" => {
                return Err("write the server's name for `Host` into `request_headers`".into());
            }
            None => {
                // The application trusts this header, so a visitor must not be able to set it.
                settings.set_header("request_headers", name, None)?;
                return Err("a header's value cannot hold variables, so the header is removed".into());
            }
        }
        Ok(())
    }
}
