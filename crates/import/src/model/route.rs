//! The routes of the model, each of which is some settings and the requests that they apply to.

use super::{Settings, table};
use crate::logic::{Case, Condition, Fact, Pattern, Subject, Test, escape, networks, regex};

/// Settings for the requests that match one [`Case`].
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub when: Case,
    /// The path pattern whose groups the route uses, or the prefix for its `$rest` or `alias`. `when` implies it.
    pub captures: Option<Pattern>,
    /// Tests of the host or the query whose groups the route uses. `when` implies them.
    pub named: Vec<Test>,
    pub settings: Settings,
    /// Comments to print above the route.
    pub notes: Vec<String>,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        (&self.when, &self.captures, &self.named, &self.settings)
            == (&other.when, &other.captures, &other.named, &other.settings)
    }
}

impl From<Settings> for Route {
    fn from(settings: Settings) -> Self {
        Self::new(Case::ALWAYS, settings)
    }
}

impl Route {
    /// Makes a route that only carries these comments, if there are any.
    pub fn for_notes(notes: Vec<String>) -> Option<Self> {
        (!notes.is_empty()).then(|| Self { notes, ..Self::default() })
    }

    /// The path that this route rewrites to, if a condition can ask for a file there: it has no groups and no query.
    pub fn file_template(&self) -> Option<&str> {
        let path = self.settings.destination("rewrite")?;
        (self.captures.is_none() && self.named.is_empty() && !path.contains('?')).then_some(path)
    }

    pub fn new(when: Case, settings: Settings) -> Self {
        Self { when, settings, ..Self::default() }
    }

    /// The route narrowed to a condition, as one copy for each of the condition's cases.
    pub fn within(&self, condition: &Condition) -> Vec<Self> {
        let cases = condition.0.iter().filter_map(|case| case.and(&self.when));
        let copy = |(at, when)| Self {
            when,
            notes: if at == 0 { self.notes.clone() } else { Vec::new() },
            ..self.clone()
        };
        cases.enumerate().map(copy).collect()
    }

    /// Routes that give these settings to the requests that meet a condition.
    pub fn each(condition: &Condition, settings: Settings) -> Vec<Self> {
        Self::from(settings).within(condition)
    }

    /// The `allow` and `deny` routes that refuse the requests that meet a condition.
    pub fn refusing(condition: &Condition) -> Vec<Self> {
        let guard = |case: &Case| {
            let (clients, others): (Vec<_>, _) =
                case.0.iter().cloned().partition(|test| matches!(test.fact, Fact::Client(_)));
            let listed = |holds: bool| -> Vec<_> {
                let lists = clients.iter().filter_map(|test| match &test.fact {
                    Fact::Client(list) if test.holds == holds => Some(list),
                    _ => None,
                });
                lists.flatten().copied().collect()
            };
            let (key, list) = match (listed(true), listed(false)) {
                (refused, spared) if refused.is_empty() => ("allow", spared),
                (refused, spared) => ("deny", networks::without(&refused, &spared)),
            };
            Self::new(Case(others), Settings::one(key, list.iter().map(networks::show).collect::<Vec<_>>()))
        };
        condition.0.iter().map(guard).collect()
    }

    /// The routes that keep matching requests out of the cache. The `bypass_` lists are preferred to conditions,
    /// because they need no `Vary`.
    pub fn bypassing(condition: &Condition) -> Vec<Self> {
        let is_read = Case::of(Fact::Text(Subject::Method, Pattern::of("^(GET|HEAD)$")));
        let method = |name| Case::of(Fact::Text(Subject::Method, Pattern::exact(name)));
        let (mut listed, mut routes) = (Settings::default(), Vec::new());
        let may_read = |case: &&Case| ["GET", "HEAD"].iter().any(|name| case.overlaps(&method(name)));
        for case in condition.0.iter().filter(may_read) {
            let mut case = case.clone();
            case.0.retain(|test| !is_read.implies(&Case(vec![test.clone()])));
            let names = case.0.iter().enumerate().find_map(|(at, test)| Some((at, bypass_list(test)?)));
            let Some((at, (key, names))) = names else {
                routes.push(Self::new(case, Settings::one("cache.bypass", true)));
                continue;
            };
            case.0.remove(at);
            let mut own = Settings::default();
            let settings = if case.is_always() { &mut listed } else { &mut own };
            names.into_iter().for_each(|name| settings.push(key, name));
            routes.push(Self::new(case, own));
        }
        routes.push(listed.into());
        routes.retain(|route| !route.settings.is_empty());
        routes
    }

    /// Whether the route decides what answers. A rewrite does not, because it may be skipped.
    pub fn answers(&self) -> bool {
        self.settings.has_handler() && !self.settings.has("rewrite")
    }

    /// The paths that the route's rewrite can produce.
    pub fn output(&self) -> Option<Case> {
        self.settings.destination("rewrite").map(|template| Case::path(output_of(template)))
    }

    /// Marks the route's rewrite as the last one.
    pub fn make_last(&mut self) {
        if let Some(to) = self.settings.destination("rewrite").map(str::to_owned) {
            self.settings.set("rewrite", table([("to", to.into()), ("last", true.into())]));
        }
    }
}

/// The `bypass_` key and the names that cover at least the requests that pass a test.
fn bypass_list(test: &Test) -> Option<(&'static str, Vec<String>)> {
    let (Fact::Text(subject, pattern), true) = (&test.fact, test.holds) else { return None };
    let is_any = matches!(pattern.as_str(), "" | "." | ".+");
    match subject {
        Subject::Header(name) if name == "Cookie" && is_any => {
            Some(("cache.bypass_cookies", vec!["*".into()]))
        }
        Subject::Header(name) if name == "Cookie" => {
            Some(("cache.bypass_cookies", cookie_names(pattern.as_str())?))
        }
        Subject::Header(name) if is_any && !super::is_forwarding(name) => {
            Some(("cache.bypass_headers", vec![name.clone()]))
        }
        Subject::Cookie(name) => Some(("cache.bypass_cookies", vec![name.clone()])),
        Subject::Parameter(name) => Some(("cache.bypass_query", vec![name.clone()])),
        _ => None,
    }
}

/// Names with `*` that cover the cookies which a pattern for the whole `Cookie` header looks for.
pub fn cookie_names(pattern: &str) -> Option<Vec<String>> {
    let start = regex!(r"\((\?:)?(\^\|;|;\|\^)[^()]*\)(\s\*| \*)?");
    let any_text = regex!(r"(\[[^\]]+\]|\\[wd]|\.)([*+]|\{[\d,]+\})|\[[^\]]+\]");
    let plain = pattern.trim_start_matches("(?i)");
    let plain = any_text.replace_all(&start.replace_all(plain, "@"), "%").into_owned();
    let plain = regex!(r"(^|[^\\])\.").replace_all(&plain, "$1%");
    let name = |word: String| {
        let (name, ends) = word.split_once('=').map_or((&*word, false), |(name, _)| (name, true));
        let (name, starts) = name.strip_prefix('@').map_or((name, false), |name| (name, true));
        let glob = format!("{}{name}{}", if starts { "" } else { "%" }, if ends { "" } else { "%" });
        regex!(r"^[\w%.-]*[\w][\w%.-]*$")
            .is_match(&glob)
            .then(|| regex!("%+").replace_all(&glob, "*").into_owned())
    };
    let mut names = Pattern::new(&plain).ok()?.words()?.into_iter().map(name).collect::<Option<Vec<_>>>()?;
    names.dedup();
    Some(names)
}

/// A pattern for all the paths that a template can produce.
pub fn output_of(template: &str) -> Pattern {
    let path = template.split('?').next().unwrap_or(template);
    let parts: Vec<_> = regex!(r"\$(\{\w+\}|\d|\w+)").split(path).map(escape).collect();
    Pattern::of(&format!("^{}$", parts.join(".*")))
}
