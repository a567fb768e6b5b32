//! Translates `fastcgi_pass` and `fastcgi_param`: which script runs, and which variables it gets.

use super::Translator;
use super::location::{Location, MatchKind};
use super::scope::Scope;
use crate::differences::CLIENT_ADDRESS;
use crate::logic::indexes::script_paths;
use crate::logic::{Case, Condition, Pattern, Subject, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart};
use crate::source::{Directive, is_among};

/// The variables that Forecourt sends by itself, each with the values that mean the same in nginx.
const USUAL: [(&str, &str); 24] = [
    ("QUERY_STRING", "$query_string $args"),
    ("REQUEST_METHOD", "$request_method"),
    ("REQUEST_SCHEME", "$scheme"),
    ("REQUEST_URI", "$request_uri"),
    ("CONTENT_TYPE", "$content_type"),
    ("CONTENT_LENGTH", "$content_length"),
    ("SCRIPT_NAME", "$fastcgi_script_name"),
    ("DOCUMENT_URI", "$document_uri $uri"),
    ("DOCUMENT_ROOT", "$document_root $realpath_root"),
    ("PATH_INFO", "$fastcgi_path_info"),
    ("PATH_TRANSLATED", "$document_root$fastcgi_path_info $document_root$fastcgi_script_name"),
    ("HTTPS", "$https"),
    ("GATEWAY_INTERFACE", "CGI/1.1"),
    ("REDIRECT_STATUS", "200"),
    ("REMOTE_ADDR", "$remote_addr"),
    ("REMOTE_PORT", "$remote_port"),
    ("REMOTE_USER", "$remote_user"),
    ("SERVER_ADDR", "$server_addr"),
    ("SERVER_NAME", "$server_name $host $http_host"),
    ("SERVER_PORT", "$server_port"),
    ("SERVER_PROTOCOL", "$server_protocol"),
    ("SERVER_SOFTWARE", "nginx*"),
    ("HTTP_HOST", "$host $http_host"),
    ("HTTP_X_REQUEST_ID", "$request_id"),
];

impl Translator<'_> {
    /// The route for a `fastcgi_pass`. `route` has the location's files.
    pub fn scripts(&mut self, pass: &Directive, location: &Location, mut route: Route) -> Option<Route> {
        let pool = self.pool_of(pass, &location.scope, "fastcgi");
        let pool = pool.map_err(|cause| format!("{cause}, so it answers 502"));
        route.settings.set("pool", self.report.or_lost(&pass.source, pool)?);
        route.settings.set("scripts", true);
        if let Some(index) = location.scope.last("fastcgi_index").filter(|index| index.arg(0) != "index.php")
        {
            route.settings.set("index", vec![index.arg(0)]);
        }
        let is_script = |parameter: &&Directive| parameter.arg(0) == "SCRIPT_FILENAME";
        if let Some(parameter) = location.scope.all("fastcgi_param").iter().rfind(is_script) {
            let outcome = self.choose_script(parameter, &location.scope, &mut route);
            self.report.or_lost(&parameter.source, outcome);
        }
        let has_script = location.when.implies(&script_paths()) || route.settings.has("rewrite");
        if !has_script && location.kind != MatchKind::Pattern {
            let reason =
                "Forecourt runs only files whose names end in .php, and serves the others as they are";
            self.report.note(&pass.source, reason);
        }
        Some(route)
    }

    /// A 501 for the HTML files that a location ran as PHP, since they would otherwise be sent with their code.
    pub fn pages_with_code(&self, location: &Location) -> Vec<Route> {
        let mut patterns = location.when.0.iter().filter(|test| test.holds);
        let names_html = patterns.any(|test| {
            let pattern = test.pattern_for(&Subject::Path);
            pattern.is_some_and(|pattern| regex!(r"\bs?html?\b").is_match(pattern.as_str()))
        });
        let Some(pass) = location.own("fastcgi_pass").filter(|_| names_html) else { return Vec::new() };
        let refusal = self.report.unanswered(&pass.source, "Forecourt cannot run an HTML file as PHP");
        Route::each(&Condition::from(Case::path(Pattern::of(r"(?i)\.s?html?$"))), refusal)
    }

    /// Applies `SCRIPT_FILENAME`, which may name another root, or one script for all requests.
    fn choose_script(&self, parameter: &Directive, scope: &Scope, route: &mut Route) -> Result<(), String> {
        let value = scope
            .variables
            .resolved(parameter.arg(1))
            .replace("$realpath_root", "$document_root")
            .replace("$request_filename", "$document_root$fastcgi_script_name");
        let found = regex!(r"^(?:\$document_root|(/[^$]*?))/?(?:\$fastcgi_script_name|(/[^$/]+\.php))$")
            .captures(&value)
            .ok_or("Forecourt runs the script that the path names under the root")?;
        if let Some(root) = found.get(1) {
            route.settings.remove("alias");
            route.settings.set("root", self.folder(root.as_str()).display().to_string());
        }
        if let Some(script) = found.get(2) {
            let mut to_script = NewUrl::new(&[UrlPart::Text(script.as_str().into())], true)?.rewrite()?;
            to_script.make_last();
            if let Some(alias) = route.settings.remove("alias") {
                route.settings.set("root", alias);
            }
            route.settings.extend(&to_script.settings);
        }
        Ok(())
    }

    /// The `script_variables` for the parameters that Forecourt does not send by itself.
    pub fn script_variables(&self, scope: &Scope) -> Vec<Route> {
        let (all, mut own) = (scope.all("fastcgi_param"), Vec::new());
        for (at, parameter) in all.iter().enumerate() {
            let (name, value) = (parameter.arg(0), scope.variables.resolved(parameter.arg(1)));
            let is_usual = USUAL.iter().any(|(known, values)| *known == name && is_among(values, &value))
                || (name.starts_with("HTTP_") && value.eq_ignore_ascii_case(&format!("${name}")))
                || (name == "HTTP_PROXY" && value.is_empty());
            // Of two parameters of one name, PHP takes the last.
            let is_replaced = all[at + 1..].iter().any(|later| later.arg(0) == name);
            if value == "$server_name" && !is_replaced && self.server_names.len() > 1 {
                self.report
                    .remark(&parameter.source, "this variable now has the name that the visitor asked for");
            } else if is_usual || is_replaced {
                self.report.needless(&parameter.source);
            } else if name != "SCRIPT_FILENAME" && !self.is_from_auth(parameter, scope) {
                own.push(parameter);
            }
        }
        let values: Vec<_> = own.iter().map(|parameter| parameter.arg(1)).collect();
        self.per_value(scope, &values, |scope| {
            let mut settings = Settings::default();
            for parameter in &own {
                self.report.or_lost(&parameter.source, set_variable(parameter, scope, &mut settings));
            }
            settings
        })
    }
}

fn set_variable(parameter: &Directive, scope: &Scope, settings: &mut Settings) -> Result<(), String> {
    let name = parameter.arg(0);
    match scope.variables.constant(parameter.arg(1)) {
        Some(value) if value.is_empty() && parameter.arg(2) == "if_not_empty" => {
            settings.set_variable(name, None)
        }
        Some(value) => settings.set_variable(name, Some(&value)),
        None if name == "REMOTE_ADDR" => Err(format!("{CLIENT_ADDRESS}. List your proxy or CDN there")),
        // The application trusts this variable, so a visitor must not be able to set it by a header.
        None if name.starts_with("HTTP_") && name != "HTTP_HOST" => {
            settings.set_variable(name, None)?;
            Err("`script_variables` takes only fixed values, so the variable is removed".into())
        }
        None => Err("`script_variables` takes only fixed values".into()),
    }
}
