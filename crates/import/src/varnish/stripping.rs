//! Translates what `vcl_recv` removes from a URL and from the cookies.

use super::Translator;
use super::parse::VclToken;
use super::receive::RecvState;
use super::walk::Step;
use crate::logic::{Case, Condition, Fact, Subject, regex};
use crate::model::{Route, Settings, cookie_names, virtual_host};

const ONLY_BY_NAME: &str = "Forecourt can only ignore cookies by name";

impl Translator<'_> {
    /// Translates `set req.url`.
    pub fn url(&self, step: &Step, when: &Condition, seen: &mut RecvState) -> Result<(), String> {
        let (source, value) = (&step.statement.source, step.statement.value());
        let texts: Vec<_> = value.iter().filter_map(VclToken::text).collect();
        let joined: String = value
            .iter()
            .map(|token| token.text().unwrap_or(if token.word() == "+" { "" } else { "$" }))
            .collect();
        let route = match (virtual_host(&joined), value.first().map_or("", VclToken::word), &texts[..]) {
            (Some(path), ..) => Settings::one("site_path", path).into(),
            (_, function, []) if sorts_query(function) => {
                self.report_unknown(when, step);
                // A query of one parameter is sorted already, so a test for several changes nothing.
                let has_several = |fact: &Fact| matches!(fact, Fact::Text(Subject::Target, pattern) if regex!(r"^[\\?&.*]+$").is_match(pattern.as_str()));
                let when = widened(&step.when, has_several);
                seen.settings.splice(..0, Route::each(&when, Settings::one("cache.sort_query", true)));
                return Ok(());
            }
            (
                _,
                "regsub" | "regsuball",
                [
                    r"\?$" | r"\?&" | r"\#.*$" | "#.*$" | "#.*" | r"(\?&?)$" | "[?&]+$" | "[?|&]+$"
                    | r"(\?|&)$",
                    _,
                ],
            ) => {
                self.report.needless(source);
                return Ok(());
            }
            (_, "regsub" | "regsuball", [pattern, "" | "?" | r"\1"])
                if pattern.contains('=') || pattern.starts_with(r"\?.*") =>
            {
                let names =
                    regex!(r"^(\(\\\?\|&\)|\(&\|\\\?\)|\(?\[[?&\\|]+\]\)?|\\\?|&)(.*?)=").captures(pattern);
                let names = names.and_then(|found| cookie_names(&format!("(^|;){}=", &found[2])));
                let names = names
                    .or(pattern.starts_with(r"\?.*").then(|| vec!["*".into()]))
                    .ok_or("Forecourt cannot tell which parameters this removes")?;
                // Testing for a parameter before removing it changes nothing, so that test is dropped.
                let when = widened(&step.when, |fact| matches!(fact, Fact::Text(Subject::Target, _)));
                add_names(&mut seen.settings, "cache.ignore_query", &names, &when);
                return Ok(());
            }
            _ => {
                let (new_url, own) = self.new_url(value, step)?;
                self.report.note(source, "the other rules see the path as the visitor sent it");
                Route {
                    when: own.0.into_iter().next().unwrap_or_default(),
                    ..new_url.proxy(Settings::default())?
                }
            }
        };
        self.report_unknown(when, step);
        seen.paths.splice(..0, route.within(when));
        Ok(())
    }

    /// Translates `set req.http.cookie` and `unset req.http.cookie`.
    pub fn cookies(&self, step: &Step, seen: &mut RecvState) -> Result<(), String> {
        let source = &step.statement.source;
        let texts: Vec<_> = step.statement.value().iter().filter_map(VclToken::text).collect();
        let cookie_patterns =
            || step.when.0.iter().flat_map(|case| &case.0).filter(|test| asks_cookie(&test.fact));
        let when = widened(&step.when, asks_cookie);
        match texts[..] {
            [] if step.statement.word(0) == "set" => return Err(ONLY_BY_NAME.into()),
            // This removes the empty header that is left once all cookies have been removed.
            [] if step.is_within(regex!(r#"(?i)cookie\s*(==\s*""|~\s*"\^(\\s| |\[[^\]]*\])?\*?\$")"#)) => {
                self.report.needless(source)
            }
            [] => {
                self.report_unknown(&when, step);
                let mut settings = Settings::one("cache.ignore_cookies", vec!["*"]);
                for test in cookie_patterns() {
                    let pattern =
                        test.pattern_for(&Subject::header("cookie")).map(|pattern| pattern.as_str());
                    match (test.holds, pattern.and_then(cookie_names)) {
                        (true, _) if pattern == Some("") => {}
                        (false, Some(names)) => {
                            names.into_iter().for_each(|name| settings.push("cache.bypass_cookies", name))
                        }
                        _ => return Err(ONLY_BY_NAME.into()),
                    }
                }
                seen.settings.splice(..0, Route::each(&when, settings));
            }
            // In this idiom, the cookies to keep are marked with a space, and all others are removed.
            [kept, r"; \1="] => {
                let names = cookie_names(&format!("(^|;){}", kept.trim_start_matches(';')))
                    .ok_or("Forecourt cannot tell which cookies this keeps")?;
                add_names(&mut seen.settings, "cache.ignore_cookies", &["*".into()], &when);
                add_names(&mut seen.settings, "cache.bypass_cookies", &names, &when);
            }
            [";"] => self.report.needless(source),
            [tidying, _] if !tidying.replace(r"\s", "").contains(char::is_alphabetic) => {
                self.report.needless(source)
            }
            [removed, "" | r"\1" | ";"] => {
                let name = regex!(r"^(?:\((?:\?:)?(?:\^\|;|;\|\^)[^()]*\)(?:\\s\*| \*)?)?(.+?)=")
                    .captures(&removed.replace("[^=]", r"\w"))
                    .and_then(|found| cookie_names(&format!("(^|;){}=", &found[1])));
                let names = name.ok_or("Forecourt cannot tell which cookies this removes")?;
                add_names(&mut seen.settings, "cache.ignore_cookies", &names, &when);
            }
            _ => return Err(ONLY_BY_NAME.into()),
        }
        Ok(())
    }
}

/// Whether this function of a module sorts a URL's parameters.
pub fn sorts_query(function: &str) -> bool {
    matches!(function, "std.querysort" | "querystring.sort" | "boltsort.sort")
}

fn asks_cookie(fact: &Fact) -> bool {
    matches!(fact, Fact::Text(Subject::Header(name), _) if name == "Cookie")
}

/// The condition without the tests of one kind.
fn widened(when: &Condition, is_dropped: impl Fn(&Fact) -> bool) -> Condition {
    let wider = |case: &Case| {
        Condition::from(Case(case.0.iter().filter(|test| !is_dropped(&test.fact)).cloned().collect()))
    };
    when.0.iter().fold(Condition::NEVER, |all, case| all.or(&wider(case)))
}

/// Adds names to a list for the requests that meet a condition. The first route's list wins, so each list also gets the
/// names of the lists that it hides.
fn add_names(routes: &mut Vec<Route>, key: &str, names: &[String], when: &Condition) {
    for case in &when.0 {
        let wider = routes.iter().position(|route| route.settings.has(key) && case.implies(&route.when));
        if wider.is_none_or(|at| routes[at].when != *case) {
            let known = wider.and_then(|at| routes[at].settings.get(key).cloned());
            let settings = Settings::one(key, known.unwrap_or(Vec::<String>::new().into()));
            routes.insert(wider.unwrap_or(routes.len()), Route::new(case.clone(), settings));
        }
        for route in routes.iter_mut().filter(|route| route.when.implies(case)) {
            let list = route.settings.get(key).and_then(toml::Value::as_array);
            if list.is_some_and(|list| !list.contains(&"*".into())) {
                names.iter().for_each(|name| route.settings.push(key, name.as_str()));
            }
        }
    }
}
