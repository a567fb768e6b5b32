//! A location's guards, headers and cache.

use super::Reader;
use super::location::{Location, Locations};
use super::scope::{Scope, duration};
use super::variables::sole_name;
use crate::logic::{Case, Condition, Pattern, Subject, networks, regex};
use crate::model::{Route, Settings, is_forwarding, is_ours, size, span, table};
use crate::source::{Directive, is_among};

const YEAR: u64 = 365 * 86_400;

impl Reader<'_> {
    pub fn settings(&self, location: &Location, all: &Locations, has_guards: bool) -> Vec<Route> {
        let scope = &location.scope;
        let mut routes = self.response_settings(scope, all);
        if has_guards {
            routes.extend(self.guards(scope));
            routes.extend(
                scope
                    .all("limit_req")
                    .iter()
                    .filter_map(|limit| self.report.keep(&limit.origin, self.rate(limit))),
            );
        }
        if let Some(limit) = location.own("limit_except").filter(|_| has_guards) {
            let spared = Condition::text(
                Subject::Method,
                Pattern::of(&format!(
                    "^({})$",
                    limit
                        .args
                        .iter()
                        .map(|name| crate::logic::escape(&name.to_uppercase()))
                        .collect::<Vec<_>>()
                        .join("|")
                )),
            );
            let guards = self.guards(&self.enter(&Scope::default(), limit.children()));
            let guards = if scope.on("auth_basic_user_file").is_some() {
                self.guards(&self.enter(scope, limit.children()))
            } else {
                guards
            };
            routes.extend(crate::logic::precedence::within(&spared.not(), &guards));
        }
        let mut own = Settings::default();
        if let Some(limit) = scope.last("client_max_body_size") {
            let bytes = limit.arg(0).parse::<forecourt_config::Size>();
            let bytes =
                self.report.keep(&limit.origin, bytes).map(|size| if size.0 == 0 { 1 << 40 } else { size.0 });
            bytes.into_iter().for_each(|bytes| own.set("max_body", size(bytes)));
        }
        for header in scope.all("proxy_set_header").iter().filter(|_| location.own("proxy_pass").is_some()) {
            self.report.keep(&header.origin, self.request_header(header, scope, &mut own));
        }
        // A script may be reached by way of any location.
        let php = all.ordered.iter().find(|other| other.own("fastcgi_pass").is_some());
        let (module, source) = match location.own("proxy_pass") {
            Some(_) => ("proxy", Some(location)),
            None => ("fastcgi", Some(location).filter(|own| own.own("fastcgi_pass").is_some()).or(php)),
        };
        if let Some(source) = source {
            let variables = scope.variables.or(&source.scope.variables);
            let mut scope = source.scope.clone();
            scope.variables = variables;
            for hidden in
                scope.all(&format!("{module}_hide_header")).iter().filter(|hidden| !is_ours(hidden.arg(0)))
            {
                if !routes.iter().any(|route| {
                    route
                        .settings
                        .keys()
                        .any(|key| key.to_lowercase().ends_with(&hidden.arg(0).to_lowercase()))
                }) {
                    self.report.keep(&hidden.origin, own.set_header("response_headers", hidden.arg(0), None));
                }
            }
            routes.extend(self.cache(module, &scope));
        }
        routes.push(own.into());
        routes
    }

    /// Those that a `return` gets too.
    pub fn response_settings(&self, scope: &Scope, all: &Locations) -> Vec<Route> {
        let mut own = Settings::default();
        if let Some(expires) = scope.on("expires") {
            let time = match expires.arg(0) {
                "max" => Ok(std::time::Duration::from_secs(10 * YEAR)),
                time if time == "epoch" || time.starts_with('-') => Ok(std::time::Duration::ZERO),
                time => duration(time.trim_start_matches('+')),
            };
            self.report
                .keep(&expires.origin, time)
                .into_iter()
                .for_each(|time| own.set("expires", span(time)));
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
                    _ if is_ours(name) || value.contains("$upstream_cache_status") => {
                        self.report.needless(&directive.origin);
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
                self.report.keep(&directive.origin, outcome);
            }
        }
        own.settle_lifetime();
        for page in scope.all("error_page") {
            self.report.keep(&page.origin, self.error_page(page, all, &mut own));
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
        let scope = &taker
            .filter(|_| is_plain)
            .ok_or("an error page can only be a file, under the same status")?
            .scope;
        let file = match &scope.alias {
            Some((prefix, alias)) => self.folder(&format!(
                "{}{}",
                alias.arg(0),
                prefix.as_ref().and_then(|prefix| path.strip_prefix(prefix)).unwrap_or_default()
            )),
            None => scope.root().join(&path[1..]),
        };
        if !file.is_file() && file.parent().is_some_and(std::path::Path::is_dir) {
            self.report.note(
                &directive.origin,
                format!("there is no {}, so the page is Forecourt's own", file.display()),
            );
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
                self.report.needless(&header.origin)
            }
            Some(value) => settings.set_header("request_headers", name, Some(&value))?,
            None if value == "$proxy_host" => {
                return Err("write the server's name for `Host` into `request_headers`".into());
            }
            None => {
                // The application believes it, so a visitor must not get to write it.
                settings.set_header("request_headers", name, None)?;
                return Err("a header's value cannot hold variables, so the header is removed".into());
            }
        }
        Ok(())
    }

    fn guards(&self, scope: &Scope) -> Vec<Route> {
        if let Some(foreign) = scope.foreign_guards().next() {
            self.report.closed(&foreign.origin, "Forecourt cannot check this");
            return vec![Settings::closed().into()];
        }
        let entry = |rule: &Directive| match (rule.name == "allow", rule.arg(0), networks::parse(rule.arg(0)))
        {
            (allows, "all", _) => (allows, None),
            (allows, _, Some(networks)) => (allows, Some(networks)),
            (allows, text, None) => {
                if text != "unix:" {
                    self.report.closed(&rule.origin, "this is not an address");
                }
                (allows, (allows || text == "unix:").then(Vec::new))
            }
        };
        let entries: Vec<_> = scope.all("allow").iter().map(entry).collect();
        let refused = networks::refused_by_first_match(&entries);
        let Some((realm, users)) = scope.on("auth_basic").zip(scope.last("auth_basic_user_file")) else {
            return Route::refusing(&refused);
        };
        if realm.arg(0).contains('$') {
            self.report
                .lost(&realm.origin, "a variable cannot turn the password off, so it is always asked for");
        }
        let Some(file) = scope.variables.constant(users.arg(0)) else {
            self.report.closed(&users.origin, "a password file's name cannot hold variables");
            return vec![Settings::closed().into()];
        };
        let auth = Settings::auth(&self.home.join(file), realm.arg(0));
        if scope.last("satisfy").is_some_and(|satisfy| satisfy.arg(0) == "any") {
            // An address that no entry has is not let in by that.
            return Route::each(
                &networks::refused_by_first_match(&[&entries[..], &[(false, None)]].concat()),
                auth,
            );
        }
        [Route::refusing(&refused), vec![auth.into()]].concat()
    }

    fn rate(&self, limit: &Directive) -> Result<Route, String> {
        let option = |directive: &Directive, name: &str| {
            directive.args.iter().find_map(|arg| arg.strip_prefix(name)).map(str::to_owned)
        };
        let zone = option(limit, "zone=")
            .and_then(|name| self.find("limit_req_zone", &name))
            .ok_or("its zone is not in these files")?;
        if !is_among("$binary_remote_addr $remote_addr", zone.arg(0)) {
            self.report
                .lost(&zone.origin, "Forecourt counts requests by the client's address, and by nothing else");
        }
        let rate = option(zone, "rate=")
            .filter(|rate| regex!(r"^[1-9]\d{0,5}r/[sm]$").is_match(rate))
            .ok_or("its zone has no rate")?;
        let burst = option(limit, "burst=")
            .and_then(|burst| burst.parse::<u16>().ok())
            .map_or(1, |burst| i64::from(burst) + 1);
        Ok(Settings::one(
            "rate",
            table([
                ("limit", rate.replace("r/s", "/s").replace("r/m", "/min").into()),
                ("burst", burst.into()),
            ]),
        )
        .into())
    }

    fn cache(&self, module: &str, scope: &Scope) -> Vec<Route> {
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
                    .lost(&key.origin, "Forecourt cannot tell copies apart by this, so nothing is cached");
                return Vec::new();
            }
            regex!(r"\$cookie_(\w+)")
                .captures_iter(&rest)
                .for_each(|found| own.push("cache.bypass_cookies", &found[1]));
        }
        let ignores = |name: &str| {
            all("ignore_headers")
                .iter()
                .flat_map(|list| &list.args)
                .any(|header| header.eq_ignore_ascii_case(name))
        };
        for valid in all("cache_valid") {
            let Some((time, statuses)) = valid.args.split_last() else { continue };
            if !statuses.is_empty() && !statuses.iter().any(|status| status == "200" || status == "any") {
                self.report.note(
                    &valid.origin,
                    "Forecourt has one lifetime for good responses, and keeps a 404 for at most a minute",
                );
            } else if let Some(time) = self
                .report
                .keep(&valid.origin, duration(time))
                .filter(|_| !own.has("cache.ttl") && !own.has("cache.default_ttl"))
            {
                own.set(if ignores("cache-control") { "cache.ttl" } else { "cache.default_ttl" }, span(time));
            }
        }
        for list in all("ignore_headers").iter().filter(|_| ignores("cache-control") || ignores("set-cookie"))
        {
            self.report.note(&list.origin, "what says `private` or `no-store`, or sets a cookie, is still not stored. See `ignore_private` and `drop_set_cookie`");
        }
        if all("cache_use_stale").iter().any(|cases| cases.words().contains(&"updating")) {
            own.set("cache.grace", "1m");
        }
        let mut bypassed = Condition::NEVER;
        for directive in all("cache_bypass").iter().chain(all("no_cache")) {
            let values = regex!(r"\$\{?\w+\}?")
                .find_iter(&directive.args.join(" "))
                .map(|found| found.as_str().to_owned())
                .collect::<Vec<_>>();
            for value in values
                .iter()
                .filter(|value| !is_among("$http_upgrade $http_pragma $http_cache_control", value))
            {
                bypassed = bypassed.or(&self.truth(value, scope, &directive.origin));
            }
            bypassed = bypassed.or(&Condition::constant(directive.args.iter().any(|value| value == "1")));
        }
        [Route::bypassing(&bypassed), vec![own.into()]].concat()
    }
}
