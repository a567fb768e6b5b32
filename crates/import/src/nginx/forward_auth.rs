//! Translates `auth_request` into `forward_auth`, together with the location, the variables and the `error_page` that
//! belong to it.

use super::Translator;
use super::location::{Location, Locations, MatchKind};
use super::scope::Scope;
use super::upstream::split;
use super::variables::sole_name;
use crate::logic::{Case, Pattern, regex};
use crate::model::{Settings, header_name, own_request_header};
use crate::source::{Directive, all_named, is_among};

/// The headers in which Forecourt describes the request to the service, and those that only help to sign in.
const DESCRIBING: &str = "host x-original-* x-forwarded-* x-real-ip x-scheme x-auth-request-redirect";

/// The paths that `auth_request` names in a server, whose own scope is `scope`.
pub fn paths(block: &Directive, scope: &Scope) -> Vec<String> {
    let inner = block.children().iter().flat_map(|child| paths(child, &Scope::default()));
    let own = all_named(block.children(), "auth_request").chain(scope.all("auth_request"));
    own.map(|request| request.arg(0).to_owned()).filter(|path| path != "off").chain(inner).collect()
}

/// The header of the service's answer that `auth_request_set` puts into the variable which `text` consists of.
pub fn answer_header(text: &str, scope: &Scope) -> Option<String> {
    let name = sole_name(text)?;
    let mut setters = scope.all("auth_request_set").iter();
    let value = sole_name(setters.rfind(|set| sole_name(set.arg(0)).as_ref() == Some(&name))?.arg(1))?;
    Some(header_name(&value.strip_prefix("upstream_http_")?.replace('_', "-")))
}

/// The request header that a `proxy_set_header` or a `fastcgi_param` fills.
fn filled_header(directive: &Directive) -> Option<String> {
    match &*directive.name {
        "fastcgi_param" => {
            Some(header_name(&directive.arg(0).strip_prefix("HTTP_")?.replace('_', "-").to_lowercase()))
        }
        _ => Some(directive.arg(0).into()),
    }
}

impl Translator<'_> {
    /// Whether `auth_request` asks this location.
    pub fn is_auth_service(&self, location: &Location, all: &Locations) -> bool {
        let taker = |path: &String| all.taking(&Case::path(Pattern::exact(path)));
        let mut takers = self.auth_paths.iter().filter_map(taker);
        matches!(location.kind, MatchKind::Exact(_) | MatchKind::Prefix(_))
            && takers.any(|taker| taker.kind == location.kind)
    }

    /// Whether a `proxy_set_header` or a `fastcgi_param` passes on a header of the service, as `forward_auth` does.
    pub fn is_from_auth(&self, directive: &Directive, scope: &Scope) -> bool {
        scope.on("auth_request").is_some()
            && filled_header(directive).is_some()
            && answer_header(directive.arg(1), scope).is_some()
    }

    /// Whether an `error_page` sends those whom `auth_request` has refused to a page for signing in.
    pub fn is_sign_in(&self, page: &Directive) -> bool {
        !self.auth_paths.is_empty() && page.arg(0) == "401" && page.args.len() <= 3 && {
            page.arg(1).starts_with('=') || (page.args.len() == 2 && page.arg(1).starts_with(['h', '@', '$']))
        }
    }

    /// The guard for an `auth_request`.
    pub fn forward_auth(
        &self,
        request: &Directive,
        scope: &Scope,
        all: &Locations,
    ) -> Result<Settings, String> {
        let service = all.taking(&Case::path(Pattern::exact(request.arg(0))));
        let service =
            service.filter(|service| all_named(service.block, "if rewrite return").next().is_none());
        let (service, pass) = service
            .and_then(|service| Some((service, service.own("proxy_pass")?)))
            .ok_or("`forward_auth` can ask only a location that does nothing but `proxy_pass`")?;
        // A header of the location's own may tell the service what to demand, such as a role.
        for header in all_named(service.block, "proxy_set_header") {
            let (name, value) = (header.arg(0).to_lowercase(), header.arg(1));
            let is_passed_on = value.eq_ignore_ascii_case(&format!("$http_{}", name.replace('-', "_")));
            let is_sent = is_among(DESCRIBING, &name) && value.contains('$');
            if !is_sent
                && !is_passed_on
                && !value.is_empty()
                && own_request_header(&name, Some(value)).is_none()
            {
                return Err(format!("`forward_auth` cannot send the service `{}`", header.arg(0)));
            }
            self.report.needless(&header.source);
        }
        let mut guard = toml::Table::new();
        guard.insert("url".into(), self.service_url(request.arg(0), pass, service)?.into());
        let fillers = scope.all("proxy_set_header").iter().chain(scope.all("fastcgi_param"));
        let pair = |filler: &Directive| Some((filled_header(filler)?, answer_header(filler.arg(1), scope)?));
        let pairs: Vec<_> = fillers.filter_map(pair).collect();
        let headers = match pairs.iter().all(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs)) {
            true => pairs.into_iter().map(|(name, _)| name).collect::<Vec<_>>().into(),
            false => {
                toml::Value::Table(pairs.into_iter().map(|(ours, theirs)| (ours, theirs.into())).collect())
            }
        };
        guard.insert("headers".into(), headers);
        if let Some(page) = scope.all("error_page").iter().find(|page| self.is_sign_in(page)) {
            let url = self.report.or_lost(&page.source, sign_in(page, scope, all));
            guard.extend(url.map(|url| ("sign_in".into(), url.into())));
        }
        if let Some(root) = service.scope.last("proxy_ssl_trusted_certificate") {
            guard.insert("ca".into(), self.home.join(root.arg(0)).display().to_string().into());
        }
        Ok(Settings::one("forward_auth", guard))
    }

    /// The URL that nginx asks for when `auth_request` names `path`.
    fn service_url(&self, path: &str, pass: &Directive, service: &Location) -> Result<String, String> {
        let text = service.scope.variables.resolved(pass.arg(0));
        let fixed = split(&text).filter(|_| !text.contains('$'));
        let (scheme, mut server, rest) = fixed.ok_or("`forward_auth` takes only a fixed URL")?;
        if let Some(upstream) = self.find("upstream", server) {
            let mut members = all_named(upstream.children(), "server");
            server = members.next().ok_or("its upstream has no server")?.arg(0);
            members.for_each(|other| {
                self.report.note(&other.source, "`forward_auth` asks only the first server")
            });
        }
        if server.starts_with("unix:") {
            return Err("`forward_auth` cannot ask a Unix socket".into());
        }
        if scheme == "https" && service.scope.on("proxy_ssl_verify").is_none() {
            self.report.note(
                &pass.source,
                "`forward_auth` verifies the service's certificate. Give it a `ca` if that is your own",
            );
        }
        let path = match &service.kind {
            _ if rest.is_empty() => path.into(),
            MatchKind::Prefix(prefix) if !pass.arg(0).contains('$') => {
                format!("{rest}{}", path.strip_prefix(prefix.as_str()).unwrap_or_default())
            }
            _ => rest.to_owned(),
        };
        Ok(format!("{scheme}://{server}{path}"))
    }
}

/// The value of `sign_in`.
fn sign_in(page: &Directive, scope: &Scope, all: &Locations) -> Result<String, String> {
    let mut text = page.args.last().map_or("", String::as_str);
    if let Some(named) = all.named.iter().find(|named| named.kind == MatchKind::Named(text.into())) {
        let redirect = named.own("return").filter(|answer| answer.arg(0).starts_with('3'));
        text = redirect.ok_or("`sign_in` can only redirect")?.arg(1);
    }
    if answer_header(text, scope).is_some_and(|name| name == "Location") {
        return Ok("$location".into());
    }
    let whole_url = regex!(r"((\$scheme|https?)://\$(http_)?host)?\$request_uri");
    let text = whole_url.replace_all(&scope.variables.resolved(text), "$$url").into_owned();
    let mut text = regex!(r"^(\$scheme|https?)://\$(http_)?host/").replace(&text, "/").into_owned();
    if text.replace("$url", "").contains('$') || !regex!("^(/|https?://)").is_match(&text) {
        return Err("`sign_in` takes only a fixed URL, with `$url` for the visitor's".into());
    }
    // nginx told oauth2-proxy in a header where to lead the visitor back to.
    if regex!(r"/oauth2/(start|sign_in)$").is_match(&text) {
        text += "?rd=$url";
    }
    Ok(text)
}
