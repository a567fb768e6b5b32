//! Builds the destination of a redirect, a rewrite or `origin_path`.

use forecourt_config::UrlTemplate;

use super::{Route, Settings, table};
use crate::logic::{Fact, Pattern, Subject, Test, pcre, regex};

/// One part of a destination.
#[derive(Clone)]
pub enum UrlPart {
    Text(String),
    /// One of Forecourt's variables, such as `path`.
    Variable(&'static str),
    /// The number or the name of a group in the pattern for some part of the request.
    Group(Subject, Pattern, String),
    /// The request's own query.
    Query,
}

/// A destination in Forecourt's syntax, with the patterns whose groups it uses.
#[derive(Clone, Default)]
pub struct NewUrl {
    /// The template, without the trailing `?` that drops the query.
    pub text: String,
    pub keeps_query: bool,
    route: Route,
}

/// The path of a site within Zope, if this is a VirtualHostMonster's prefix for a whole host.
pub fn virtual_host(destination: &str) -> Option<String> {
    let found = regex!(r"/VirtualHostBase/[^/]+/[^/]+(/[^$%]*?)?/VirtualHostRoot").captures(destination)?;
    (!destination.contains("/_vh_")).then(|| found.get(1).map_or("/", |path| path.as_str()).into())
}

impl NewUrl {
    /// Joins the parts. `keeps_query` says whether the request's query is kept when no part stands for it.
    pub fn new(pieces: &[UrlPart], keeps_query: bool) -> Result<Self, String> {
        let mut new_url = Self { keeps_query, ..Self::default() };
        for piece in pieces {
            match piece {
                UrlPart::Text(text) => new_url.text += &text.replace('$', "$$"),
                UrlPart::Variable(name) => new_url.add_variable(name),
                UrlPart::Group(subject, pattern, group) => new_url.add_group(subject, pattern, group)?,
                UrlPart::Query if new_url.text.ends_with('=') => {
                    return Err("the query cannot become a parameter's value".into());
                }
                UrlPart::Query => new_url.keeps_query = true,
            }
        }
        let text = regex!(r"\$\$|\$\{(\w+)\}(\w)?").replace_all(&new_url.text, |found: &regex::Captures| {
            let is_bare = |name: &str| {
                (name.len() == 1 && name.starts_with(|letter: char| letter.is_ascii_digit()))
                    || (found.get(2).is_none()
                        && matches!(name, "path" | "host" | "domain" | "scheme" | "rest"))
            };
            match found.get(1).map(|name| name.as_str()) {
                Some(name) if is_bare(name) => {
                    format!("${name}{}", found.get(2).map_or("", |next| next.as_str()))
                }
                _ => found[0].into(),
            }
        });
        new_url.text = text.replace("?&", "?").replace("&&", "&").trim_end_matches(['?', '&']).into();
        Ok(new_url)
    }

    /// The destination that replaces `prefix` by `start`, and keeps the rest of the path.
    pub fn moving(prefix: &str, start: &str) -> Result<Self, String> {
        let whole = Pattern::prefix(prefix);
        let rest = match whole.as_path() {
            _ if prefix == "/" && start.ends_with('/') => {
                let start = UrlPart::Text(start[..start.len() - 1].into());
                return Self::new(&[start, UrlPart::Variable("path")], true);
            }
            Some(_) if prefix.ends_with('/') && start.ends_with('/') => UrlPart::Variable("rest"),
            _ => UrlPart::Group(Subject::Path, Pattern::new(&format!("{whole}(.*)"))?, "1".into()),
        };
        let mut new_url = Self::new(&[UrlPart::Text(start.into()), rest], true)?;
        new_url.route.captures.get_or_insert(whole);
        Ok(new_url)
    }

    /// Whether the destination has a scheme and a host.
    pub fn is_absolute(&self) -> bool {
        regex!(r"^(https?|\$scheme)://").is_match(&self.text)
    }

    /// Whether the destination is always the request's own path and query.
    pub fn changes_nothing(&self) -> bool {
        self.text == "$path" && self.keeps_query
    }

    /// A route that redirects to the destination.
    pub fn redirect(mut self, status: u16) -> Result<Route, String> {
        if !matches!(status, 301 | 302 | 303 | 307 | 308) {
            return Err(format!("Forecourt does not redirect with the status {status}"));
        }
        // In Forecourt, a destination that is only a host keeps the path.
        if let Some(found) = regex!(r"^([^/]+://(?:[^/$?#]|\$host|\$domain)+)(.*)$").captures(&self.text) {
            self.text = match &found[2] {
                "$path" | "/$path" => found[1].into(),
                rest if rest.starts_with('/') || rest.starts_with("$path") => found[0].into(),
                rest => format!("{}/{rest}", &found[1]),
            };
        }
        let to = self.checked()?;
        let value = match status {
            301 => to.into(),
            _ => table([("to", to.into()), ("status", i64::from(status).into())]),
        };
        Ok(Route { settings: Settings::one("redirect", value), ..self.route })
    }

    /// A route that rewrites to the destination.
    pub fn rewrite(self) -> Result<Route, String> {
        Ok(Route { settings: Settings::one("rewrite", self.inner()?), ..self.route })
    }

    /// A route that requests the destination from the pool in `settings`.
    pub fn proxy(self, settings: Settings) -> Result<Route, String> {
        if self.changes_nothing() {
            return Ok(settings.into());
        }
        Ok(Route { settings: settings.with("origin_path", self.inner()?), ..self.route })
    }

    /// The template for use within the site, where it must be a path and cannot use the query's groups.
    fn inner(&self) -> Result<String, String> {
        if self.route.named.iter().any(|test| test.pattern_for(&Subject::Query).is_some()) {
            return Err("only a redirect can use a part of the query".into());
        }
        if self.is_absolute() || self.text.contains('#') {
            return Err(format!("`{}` is not a path", self.text));
        }
        self.checked()
    }

    fn checked(&self) -> Result<String, String> {
        let (address, fragment) = self.text.split_at(self.text.find('#').unwrap_or(self.text.len()));
        let text = format!("{address}{}{fragment}", if self.keeps_query { "" } else { "?" });
        text.parse::<UrlTemplate>().map(|_| text).map_err(|message| message.replace('\n', ": "))
    }

    fn add_variable(&mut self, name: &str) {
        self.text += &format!("${{{name}}}");
    }

    fn add_group(&mut self, subject: &Subject, pattern: &Pattern, group: &str) -> Result<(), String> {
        if !pattern.has_group(group) {
            return Err(format!("`{pattern}` has no group {group}"));
        }
        let plain = pattern.as_str().trim_start_matches("(?i)");
        match subject {
            Subject::Path if group == "1" && regex!(r"^\^?\(/?\.[*+]\)\$?$").is_match(plain) => {
                self.add_variable("path")
            }
            Subject::Path
                if group == "1"
                    && regex!(r"^\^?/\??\(\.\*\)\$?$").is_match(plain)
                    && self.text.ends_with('/')
                    && !self.text.contains('?') =>
            {
                self.text.pop();
                self.add_variable("path");
            }
            Subject::Path if self.route.captures.as_ref().is_some_and(|other| other != pattern) => {
                return Err("a destination can use the groups of only one pattern for the path".into());
            }
            Subject::Path => {
                self.route.captures = Some(pattern.clone());
                self.add_variable(group);
            }
            Subject::Host
                if regex!(r"^\^(www\\\.|\(\?:www\\\.\)\??)\((\?P?<\w+>)?\.[*+]\)\$?$").is_match(plain) =>
            {
                self.add_variable("domain")
            }
            Subject::Host if group == "2" && regex!(r"^\^\(www\\\.\)\??\(\.[*+]\)\$?$").is_match(plain) => {
                self.add_variable("domain")
            }
            Subject::Host | Subject::Query => {
                let known = self.route.named.iter().position(|test| test.pattern_for(subject).is_some());
                let earlier = known.map(|at| self.route.named.remove(at));
                let mut pattern =
                    earlier.as_ref().and_then(|test| test.pattern_for(subject)).unwrap_or(pattern).clone();
                let mut name = group.to_owned();
                if let Ok(number) = group.parse() {
                    name = format!("{}{number}", if *subject == Subject::Host { "host" } else { "query" });
                    if !pattern.has_group(&name) {
                        pattern = pcre::with_name(&pattern, number, &name)
                            .ok_or(format!("group {group} cannot be used"))?;
                    }
                }
                self.route.named.push(Test::of(Fact::Text(subject.clone(), pattern)));
                self.add_variable(&name);
            }
            _ => return Err("a destination can use groups only from the path, the host and the query".into()),
        }
        Ok(())
    }
}
