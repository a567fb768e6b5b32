//! Translates a location's settings other than its handler, such as its headers and error pages.

use std::time::Duration;

use super::Translator;
use super::forward_auth::answer_header;
use super::location::{Location, Locations, MatchKind};
use super::scope::{Scope, duration, is_usual_table};
use super::variables::sole_name;
use crate::logic::{Case, Pattern, regex};
use crate::model::{
    Route, Settings, by_extension, only_for_files, own_request_header, own_response_header, size, span,
    type_routes,
};
use crate::source::Directive;

const YEAR: u64 = 365 * 86_400;

/// One header that a directive sets, adds or clears. The value is `None` for a removal.
struct HeaderRule<'d> {
    directive: &'d Directive,
    name: &'d str,
    value: Option<&'d str>,
}

impl Translator<'_> {
    /// The routes for a location's settings, and for its guards if `has_guards` is set. `content` is its handler.
    pub fn settings(
        &self,
        location: &Location,
        content: &Route,
        all: &Locations,
        has_guards: bool,
    ) -> Vec<Route> {
        let scope = &location.scope;
        let mut routes = self.response_settings(scope, all);
        let has_origin = ["proxy_pass", "fastcgi_pass"].iter().any(|name| location.own(name).is_some());
        let is_lifetime = |header: &&Directive| header.arg(0).eq_ignore_ascii_case("cache-control");
        if let Some(header) = scope.all("add_header").iter().find(is_lifetime).filter(|_| has_origin) {
            self.report.note(
                &header.source,
                "this now replaces the application's own `Cache-Control`, instead of adding to it",
            );
        }
        if has_guards {
            routes.extend(self.access(location, all));
        }
        let mut own = self.plain_settings(location);
        if location.own("proxy_pass").is_some() {
            routes.extend(self.origin_urls(scope));
            if !self.is_auth_service(location, all) {
                routes.extend(self.request_headers(scope));
            }
        } else if location.own("fastcgi_pass").is_none() {
            routes.extend(media_types(location, content));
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
            self.hide_headers(module, &scope, &routes, &mut own);
            routes.extend(self.cache(module, &scope));
            if module == "fastcgi" {
                routes.extend(self.script_variables(&scope));
            }
        }
        routes.push(own.into());
        routes
    }

    /// The settings that one directive each stands for.
    fn plain_settings(&self, location: &Location) -> Settings {
        let (scope, mut own) = (&location.scope, Settings::default());
        if let Some(limit) = scope.last("client_max_body_size") {
            let bytes = limit.arg(0).parse::<forecourt_config::Size>();
            if let Some(bytes) = self.report.or_lost(&limit.source, bytes) {
                own.set("max_body", size(if bytes.0 == 0 { 1 << 40 } else { bytes.0 }));
            }
        }
        // Only `try_files` and `error_page` lead to a named location anyway.
        if scope.last("internal").is_some() && !matches!(location.kind, MatchKind::Named(_)) {
            own.set("internal", true);
        }
        if scope.last("gzip").is_some() && scope.on("gzip").is_none() {
            own.set("compress", false);
        }
        if let Some(default) =
            scope.last("default_type").filter(|default| default.arg(0) != "application/octet-stream")
        {
            own.set("default_type", default.arg(0));
        }
        if let Some(charset) = scope.on("charset") {
            let name = scope
                .variables
                .constant(charset.arg(0))
                .ok_or("a character set cannot hold variables".into());
            self.report.or_lost(&charset.source, name).into_iter().for_each(|name| own.set("charset", name));
            if location.own("proxy_pass").is_some() {
                self.report
                    .remark(&charset.source, "`charset` is for files. An application has to declare its own");
            }
        }
        own
    }

    /// Removes the headers that `proxy_hide_header` or `fastcgi_hide_header` names, unless `routes` set them anyway.
    fn hide_headers(&self, module: &str, scope: &Scope, routes: &[Route], own: &mut Settings) {
        for hidden in scope.all(&format!("{module}_hide_header")) {
            let name = hidden.arg(0).to_lowercase();
            let mut keys = routes.iter().flat_map(|route| route.settings.keys());
            let mut passed = scope.all(&format!("{module}_pass_header")).iter();
            if let Some(verdict) = own_response_header(&name, None) {
                self.report.weighed(&hidden.source, verdict);
            } else if !keys.any(|key| {
                key.to_lowercase().ends_with(&name) || (key == "cors" && name.ends_with("-allow-origin"))
            }) && !passed.any(|pass| pass.arg(0).eq_ignore_ascii_case(&name))
            {
                self.report.or_lost(&hidden.source, own.set_header("response_headers", hidden.arg(0), None));
            }
        }
    }

    /// The routes for those settings that also apply to a `return`.
    pub fn response_settings(&self, scope: &Scope, all: &Locations) -> Vec<Route> {
        let (rules, expires) = (self.header_rules(scope), scope.on("expires"));
        let values = rules.iter().filter_map(|rule| rule.value);
        let texts: Vec<_> = values.chain(expires.map(|expires| expires.arg(0))).collect();
        let mut routes = self.per_value(scope, &texts, |scope| {
            let mut own = Settings::default();
            if let Some(expires) = expires {
                let time =
                    self.report.or_lost(&expires.source, lifetime(&scope.variables.resolved(expires.arg(0))));
                time.flatten().into_iter().for_each(|time| own.set("expires", span(time)));
            }
            for rule in &rules {
                self.report.or_lost(&rule.directive.source, response_header(rule, scope, &mut own));
            }
            own.settle_lifetime();
            own
        });
        let mut pages = Settings::default();
        for page in scope.all("error_page").iter().filter(|page| !self.is_sign_in(page)) {
            self.report.or_lost(&page.source, self.error_page(page, all, &mut pages));
        }
        routes.push(pages.into());
        routes
    }

    /// The rules for response headers that are to be carried over. The others are reported.
    fn header_rules<'s>(&self, scope: &'s Scope) -> Vec<HeaderRule<'s>> {
        let mut rules = Vec::new();
        for directive in
            ["add_header", "more_set_headers", "more_clear_headers"].iter().flat_map(|name| scope.all(name))
        {
            let pairs = match &*directive.name {
                "add_header" => vec![(directive.arg(0), directive.arg(1))],
                _ => directive.args.iter().map(|line| line.split_once(':').unwrap_or((line, ""))).collect(),
            };
            for (name, value) in pairs {
                let value =
                    Some(value.trim()).filter(|value| !value.is_empty() || directive.name == "add_header");
                let from_auth = value.and_then(|value| answer_header(value, scope));
                match own_response_header(name, value) {
                    Some(verdict) => self.report.weighed(&directive.source, verdict),
                    // `forward_auth` passes the service's cookies on by itself.
                    None if from_auth.as_deref() == Some("Set-Cookie") => {
                        self.report.needless(&directive.source)
                    }
                    None => rules.push(HeaderRule { directive, name, value }),
                }
            }
        }
        rules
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

    /// The routes for `proxy_set_header`.
    fn request_headers(&self, scope: &Scope) -> Vec<Route> {
        if let Some(switch) = scope.last("proxy_pass_request_body").filter(|switch| switch.arg(0) == "off") {
            self.report.unknown(&switch.source);
        }
        let mut headers = Vec::new();
        for header in scope.all("proxy_set_header") {
            let (name, value) = (header.arg(0), scope.variables.resolved(header.arg(1)));
            let as_variable = format!("http_{}", name.to_lowercase().replace('-', "_"));
            let is_own_host = name.eq_ignore_ascii_case("host")
                && regex!(r"^\$(host|http_host|server_name)(:(\$server_port|\d+))?$").is_match(&value);
            match own_request_header(name, Some(&value)) {
                Some(verdict) => self.report.weighed(&header.source, verdict),
                None if is_own_host && value.starts_with("$server_name") && self.server_names.len() > 1 => {
                    self.report.remark(
                        &header.source,
                        "the application now gets the name that the visitor asked for",
                    )
                }
                None if is_own_host || sole_name(&value) == Some(as_variable) => {
                    self.report.needless(&header.source)
                }
                None if self.is_from_auth(header, scope) => {}
                None => headers.push(header),
            }
        }
        let values: Vec<_> = headers.iter().map(|header| header.arg(1)).collect();
        self.per_value(scope, &values, |scope| {
            let mut own = Settings::default();
            for header in &headers {
                self.report.or_lost(&header.source, request_header(header, scope, &mut own));
            }
            own
        })
    }
}

fn request_header(header: &Directive, scope: &Scope, settings: &mut Settings) -> Result<(), String> {
    let (name, value) = (header.arg(0), header.arg(1));
    match scope.variables.constant(value) {
        Some(value) => settings.set_header("request_headers", name, Some(&value)),
        None if name.eq_ignore_ascii_case("host") => {
            Err("write the server's name for `Host` into `request_headers`".into())
        }
        // Where no service is asked, the variable is empty.
        None if answer_header(value, scope).is_some() => settings.set_header("request_headers", name, None),
        None => {
            // The application trusts this header, so a visitor must not be able to set it.
            settings.set_header("request_headers", name, None)?;
            Err("a header's value cannot hold variables, so the header is removed".into())
        }
    }
}

fn response_header(rule: &HeaderRule, scope: &Scope, own: &mut Settings) -> Result<(), String> {
    let HeaderRule { directive, name, value } = *rule;
    let value = value.unwrap_or_default();
    match scope.variables.constant(value) {
        _ if name.starts_with('-') => Err("Forecourt sets headers whatever the status and the type".into()),
        Some(value) if directive.name == "add_header" => own.add_header("response_headers", name, &value),
        Some(value) => own.set_header("response_headers", name, Some(&value)),
        None if name.eq_ignore_ascii_case("access-control-allow-origin")
            && sole_name(&scope.variables.resolved(value)).as_deref() == Some("http_origin") =>
        {
            own.reflect_origin();
            Ok(())
        }
        None => Err("a header's value cannot hold variables".into()),
    }
}

/// Parses the argument of `expires`. `None` if it gives no lifetime.
fn lifetime(text: &str) -> Result<Option<Duration>, String> {
    Ok(Some(match text {
        "off" | "" => return Ok(None),
        "max" => Duration::from_secs(10 * YEAR),
        _ if text == "epoch" || text.starts_with('-') => Duration::ZERO,
        _ => duration(text.trim_start_matches('+'))?,
    }))
}

/// The routes for the `types` that add to nginx's usual table, or take its place in a location.
fn media_types(location: &Location, content: &Route) -> Vec<Route> {
    let tables = location.scope.all("types");
    let rows = tables.iter().filter(|table| !is_usual_table(table)).flat_map(Directive::children);
    let pairs = || rows.clone().flat_map(|row| row.args.iter().map(|extension| (&**extension, &*row.name)));
    if location.own("types").is_none() || tables.iter().any(is_usual_table) {
        return only_for_files(type_routes(pairs()), &content.settings);
    }
    let default = location.scope.last("default_type").map_or("text/plain", |default| default.arg(0));
    let routes = [by_extension("content_type", pairs()), vec![Settings::one("content_type", default).into()]];
    only_for_files(routes.concat(), &content.settings)
}
