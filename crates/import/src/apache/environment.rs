//! Translates `SetEnv`, `SetEnvIf` and their relatives, as far as their variables are meant for scripts.

use super::Translator;
use super::conf::DirConfig;
use crate::logic::regex;
use crate::model::{Route, Settings};
use crate::source::{Directive, is_among};

/// The variables that work around old clients or tune a connection, and one that scripts get from Forecourt anyway.
const NEEDLESS: &str = "nokeepalive downgrade-1.0 force-response-1.0 redirect-carefully force-no-vary dont-vary \
    gzip-only-text/html ssl-unclean-shutdown ssl-accurate-shutdown proxy-nokeepalive proxy-initial-not-pooled \
    force-proxy-request-1.0 proxy-sendchunk* no-gzip no-brotli http_authorization";

impl Translator<'_, '_> {
    /// Applies `SetEnv` or `UnsetEnv`.
    pub fn set_env(&self, directive: &Directive, settings: &mut Settings) -> Result<(), String> {
        let (name, is_set) = (directive.arg(0), directive.name == "setenv");
        match &*name.to_lowercase() {
            "no-gzip" => settings.set("compress", !is_set),
            "proxy-sendcl" => self
                .report
                .note(&directive.source, "give the pool `spool = true` if it needs an upload's length"),
            lower if is_among(NEEDLESS, lower) => self.report.needless(&directive.source),
            _ if is_set => settings.set_variable(name, Some(directive.arg(1)))?,
            _ => directive.args.iter().try_for_each(|name| settings.set_variable(name, None))?,
        }
        Ok(())
    }

    /// Applies a `SetEnvIf` or a `BrowserMatch`. A variable that another directive reads is that one's condition, and
    /// is not passed on.
    pub fn set_env_if(&self, directive: &Directive, conf: &mut DirConfig) -> Result<(), String> {
        let mut own = Settings::default();
        for assignment in assignments(directive) {
            let (name, value) = assignment.split_once('=').unwrap_or((assignment, "1"));
            match name.trim_start_matches('!') {
                name if is_among(NEEDLESS, &name.to_lowercase()) => self.report.needless(&directive.source),
                name if name != "HTTPS" && self.is_read(name) => {}
                name if assignment.starts_with('!') => own.set_variable(name, None)?,
                _ if regex!(r"\$\d").is_match(value) => {
                    return Err("`script_variables` takes only fixed values".into());
                }
                name => own.set_variable(name, Some(value))?,
            }
        }
        if !own.is_empty() {
            conf.conditional.splice(..0, Route::each(&self.setter_condition(directive), own));
        }
        Ok(())
    }

    /// Whether any directive reads the variable.
    fn is_read(&self, name: &str) -> bool {
        let reading = regex!(r"(?i)env(?:=!?|:|\s+|\(')([\w-]+)|%\{([\w-]+)\}e");
        let reads = |directive: &Directive| {
            let mut names = reading
                .captures_iter(&directive.source.text)
                .filter_map(|found| found.get(1).or(found.get(2)));
            !directive.name.ends_with("setenv") && names.any(|found| found.as_str() == name)
                || (directive.name == "require" && directive.words().contains(&name))
        };
        self.all.iter().chain(self.htaccess.values().flatten()).any(|directive| directive.has(&reads))
    }
}

/// The arguments of a `SetEnvIf` or a similar directive that follow its test, such as `a=1` and `!b`.
pub fn assignments(directive: &Directive) -> impl Iterator<Item = &str> {
    let tests = if is_among("setenvif setenvifnocase", &directive.name) { 2 } else { 1 };
    directive.args.iter().skip(tests).map(String::as_str)
}
