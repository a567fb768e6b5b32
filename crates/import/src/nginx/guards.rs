//! Translates nginx's access rules and rate limits into guards.

use super::Translator;
use super::location::{Location, Locations};
use super::scope::Scope;
use crate::logic::{Condition, Pattern, Subject, escape, networks, precedence, regex};
use crate::model::{Route, Settings, table};
use crate::source::{Directive, is_among, last_named};

impl Translator<'_> {
    /// The guards of a location.
    pub fn access(&self, location: &Location, all: &Locations) -> Vec<Route> {
        let scope = &location.scope;
        let mut routes = self.guards(scope, all);
        for limit in scope.all("limit_req") {
            routes.extend(self.report.or_lost(&limit.source, self.rate(limit)));
        }
        if let Some(limit) = location.own("limit_except") {
            routes.extend(self.limit_except(limit, scope, all));
        }
        routes
    }

    fn limit_except(&self, limit: &Directive, scope: &Scope, all: &Locations) -> Vec<Route> {
        if let Some(pass) = last_named(limit.children(), "proxy_pass") {
            self.report.lost(
                &pass.source,
                "these methods go where the others do. Give them a route with `unless.method`",
            );
        }
        let methods: Vec<_> = limit.args.iter().map(|name| escape(&name.to_uppercase())).collect();
        let spared = Condition::text(Subject::Method, Pattern::of(&format!("^({})$", methods.join("|"))));
        // The location's own guards apply anyway. Its scope is inherited only for its password file.
        let outer = if scope.on("auth_basic_user_file").is_some() { scope } else { &Scope::default() };
        precedence::within(&spared.not(), &self.guards(&self.enter(outer, limit.children()), all))
    }

    fn guards(&self, scope: &Scope, all: &Locations) -> Vec<Route> {
        if let Some(foreign) = scope.foreign_guards().next() {
            self.report.closed(&foreign.source, "Forecourt cannot check this");
            return vec![Settings::closed().into()];
        }
        let entry = |rule: &Directive| match (rule.name == "allow", rule.arg(0), networks::parse(rule.arg(0)))
        {
            (allows, "all", _) => (allows, None),
            (allows, _, Some(networks)) => (allows, Some(networks)),
            (allows, text, None) => {
                if text != "unix:" {
                    self.report.closed(&rule.source, "this is not an address");
                }
                (allows, (allows || text == "unix:").then(Vec::new))
            }
        };
        let entries: Vec<_> = scope.all("allow").iter().map(entry).collect();
        let refused = networks::refused_by_first_match(&entries);
        let (Ok(password), Ok(service)) = (self.password(scope), self.service(scope, all)) else {
            return vec![Settings::closed().into()];
        };
        let checks: Vec<Route> = password.into_iter().chain(service).map(Route::from).collect();
        let Some(satisfy) =
            scope.last("satisfy").filter(|satisfy| satisfy.arg(0) == "any" && !checks.is_empty())
        else {
            return [Route::refusing(&refused), checks].concat();
        };
        if checks.len() > 1 {
            self.report
                .lost(&satisfy.source, "guards add up, so both the password and the service are asked");
        }
        // With `satisfy any`, an address that matches no entry still needs the password.
        let outsiders = networks::refused_by_first_match(&[&entries[..], &[(false, None)]].concat());
        precedence::within(&outsiders, &checks)
    }

    /// The guard for `auth_basic`, if that is on. Fails, after reporting why, if it cannot be translated.
    fn password(&self, scope: &Scope) -> Result<Option<Settings>, ()> {
        let Some((realm, users)) = scope.on("auth_basic").zip(scope.last("auth_basic_user_file")) else {
            return Ok(None);
        };
        if realm.arg(0).contains('$') {
            self.report
                .lost(&realm.source, "a variable cannot turn the password off, so it is always asked for");
        }
        let file = scope.variables.constant(users.arg(0));
        let file = file.ok_or_else(|| {
            self.report.closed(&users.source, "a password file's name cannot hold variables")
        })?;
        Ok(Some(Settings::auth(&self.home.join(file), realm.arg(0))))
    }

    /// The same for `auth_request`.
    fn service(&self, scope: &Scope, all: &Locations) -> Result<Option<Settings>, ()> {
        let Some(request) = scope.on("auth_request") else { return Ok(None) };
        self.forward_auth(request, scope, all)
            .map(Some)
            .map_err(|cause| self.report.closed(&request.source, cause))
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
                .lost(&zone.source, "Forecourt counts requests by the client's address, and by nothing else");
        }
        let rate = option(zone, "rate=")
            .filter(|rate| regex!(r"^[1-9]\d{0,5}r/[sm]$").is_match(rate))
            .ok_or("its zone has no rate")?;
        let burst = option(limit, "burst=")
            .and_then(|burst| burst.parse::<u16>().ok())
            .map_or(1, |burst| i64::from(burst) + 1);
        if burst > 1 && !limit.words().contains(&"nodelay") {
            self.report
                .remark(&limit.source, "the requests of a burst are passed on at once, and not slowed down");
        }
        let limit = rate.replace("r/s", "/s").replace("r/m", "/min");
        Ok(Settings::one("rate", table([("limit", limit.into()), ("burst", burst.into())])).into())
    }
}
