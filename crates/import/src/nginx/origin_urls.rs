//! Translates `proxy_redirect`, `proxy_cookie_path` and `proxy_cookie_domain`, which change the addresses in an
//! origin's response.

use super::Translator;
use super::scope::Scope;
use crate::logic::regex;
use crate::model::{Route, Settings};
use crate::source::Directive;

const KEYS: [(&str, &str); 3] = [
    ("proxy_redirect", "origin_redirects"),
    ("proxy_cookie_path", "cookie_paths"),
    ("proxy_cookie_domain", "cookie_domains"),
];

impl Translator<'_> {
    /// The routes for those directives, in a location with `proxy_pass`.
    pub fn origin_urls(&self, scope: &Scope) -> Vec<Route> {
        let directives = KEYS.iter().flat_map(|(name, _)| scope.all(name));
        let texts: Vec<_> = directives.map(|directive| directive.arg(1)).collect();
        self.per_value(scope, &texts, |scope| self.replacements(scope))
    }

    fn replacements(&self, scope: &Scope) -> Settings {
        let mut settings = Settings::default();
        for (name, key) in KEYS {
            for directive in scope.all(name) {
                match directive.words()[..] {
                    ["off"] if key != "cookie_domains" => settings.set(key, false),
                    ["off" | "default"] => self.report.needless(&directive.source),
                    _ => {
                        if let Some((old, new)) =
                            self.report.or_lost(&directive.source, replacement(directive, scope))
                        {
                            settings.add_entry(key, &old, &new);
                        }
                    }
                }
            }
        }
        settings
    }
}

/// The text that a directive looks for, and the text that it puts in its place.
fn replacement(directive: &Directive, scope: &Scope) -> Result<(String, String), String> {
    let new = scope.variables.resolved(directive.arg(1));
    let new = match &*directive.name {
        // A cookie without a domain is for the host that the visitor named.
        "proxy_cookie_domain" if matches!(&*new, "$host" | "$http_host") => String::new(),
        "proxy_redirect" => regex!(r"^https?://\$(http_)?host(:\$server_port)?/").replace(&new, "/").into(),
        _ => new,
    };
    let old =
        scope.variables.constant(directive.arg(0)).filter(|old| !old.starts_with('~') && !old.is_empty());
    let old = old.filter(|_| directive.args.len() == 2 && !new.contains(['$', ';']));
    Ok((old.ok_or("Forecourt replaces only one fixed text by another here")?, new))
}
