//! Translates the rules of mod_rewrite into redirects, rewrites, refusals and proxies.

use std::path::PathBuf;

use super::Translator;
use super::mappings::status_named;
use super::proxy::split;
use crate::logic::indexes::with_path_info;
use crate::logic::{Case, Condition, Fact, Pattern, Subject, escape, pcre, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart, virtual_host};
use crate::source::{Directive, is_among, last_named};

/// Where rules stand: in the virtual host itself, or in a directory.
pub struct Context {
    /// For a directory's rules, its URL path with a trailing slash. Their patterns do not see this prefix.
    pub prefix: Option<String>,
    /// The path that a relative destination starts from.
    pub base: String,
    /// The directory that `/` stands for, if the rules' own directory is reached that way.
    pub root: Option<PathBuf>,
}

/// One translated `RewriteRule`.
pub struct Rule {
    pub route: Route,
    /// Whether later rules see the path that this one produces.
    pub goes_on: bool,
    /// The URL to which the rule proxies, if it does.
    pub url: Option<String>,
}

/// The pattern whose groups `$1` or `%1` refer to, and what it is matched against.
pub type Groups = Option<(Subject, Pattern)>;

impl Context {
    /// The context of rules in the virtual host itself.
    pub fn server() -> Self {
        Self { prefix: None, base: "/".into(), root: None }
    }

    /// Turns a pattern for what follows the directory's path into one for the whole path.
    pub fn for_whole_path(&self, text: &str) -> String {
        let Some(prefix) = self.prefix.as_deref().map(escape) else { return text.into() };
        let tokens = pcre::tokens(text);
        let anchors = tokens.iter().filter(|token| token.is("^")).count();
        match text.strip_prefix('^') {
            Some(rest) if anchors == 1 && !pcre::has_branches(text) => {
                format!("^{prefix}{}", rest.strip_prefix("/?").unwrap_or(rest))
            }
            _ if anchors > 0 => tokens
                .iter()
                .map(|token| if token.is("^") { format!("^{prefix}") } else { token.text.into() })
                .collect(),
            _ if pcre::has_branches(text) => format!("^{prefix}.*?(?:{text})"),
            _ if regex!(r"^(\(?\.[*+]|\.\??$)").is_match(text) => format!("^{prefix}{text}"),
            // Such a pattern cannot begin at the first slash, so it may as well see it.
            _ if prefix == "/" && regex!(r"^\(?(\\\.|\w)[^?*|]*(\|\w[^?*|]*)*$").is_match(text) => {
                text.into()
            }
            _ => format!("^{prefix}.*?{text}"),
        }
    }
}

/// Parses a rule's flags into their short names in lower case, with their values.
pub fn flags(text: &str) -> Vec<(String, &str)> {
    let names = "last:l redirect:r forbidden:f gone:g proxy:p passthrough:pt qsappend:qsa qsdiscard:qsd nocase:nc noescape:ne skip:s env:e ornext:or chain:c type:t";
    let flag = |text| {
        let (name, value) = str::split_once(text, '=').unwrap_or((text, ""));
        let name = name.trim().to_lowercase();
        let short = names.split(' ').find_map(|pair| pair.strip_prefix(&format!("{name}:")));
        (short.map_or(name, str::to_owned), value)
    };
    text.strip_prefix('[')
        .map(|text| text.trim_end_matches(']').split(',').map(flag).collect())
        .unwrap_or_default()
}

/// The status with which a rule with these flags refuses a request.
pub fn refusal(flags: &[(String, &str)]) -> Option<u16> {
    flags.iter().find_map(|(name, value)| match &**name {
        "f" => Some(403),
        "g" => Some(410),
        "r" => status_named(value).filter(|status| !(300..400).contains(status)),
        _ => None,
    })
}

/// What `RewriteEngine` says, if it is there.
pub fn is_on(directives: &[Directive]) -> Option<bool> {
    last_named(directives, "rewriteengine").map(|engine| engine.arg(0).eq_ignore_ascii_case("on"))
}

/// Whether `RewriteOptions` names this.
pub fn has_option(directives: &[Directive], option: &str) -> bool {
    let lines = directives.iter().filter(|directive| directive.name == "rewriteoptions");
    lines.flat_map(|line| &line.args).any(|word| word.eq_ignore_ascii_case(option))
}

impl Translator<'_, '_> {
    /// Translates the `RewriteRule`s among these directives, with their `RewriteCond`s.
    pub fn rules(&mut self, directives: &[Directive], context: &Context) -> Vec<Rule> {
        let (mut rules, mut conditions) = (Vec::new(), Vec::new());
        // `skipping` has the requests that skip rules, each with the number of rules still to skip.
        let (mut skipping, mut chained) = (Vec::<(Condition, usize)>::new(), Condition::always());
        for directive in directives {
            if directive.name == "rewritecond" {
                conditions.push(directive);
            }
            if directive.name != "rewriterule" {
                continue;
            }
            let (flags, waiting) = (flags(directive.arg(2)), self.report.take_comments());
            let flag = |wanted: &str| flags.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
            let own_conditions = std::mem::take(&mut conditions);
            let does_nothing =
                directive.arg(1) == "-" && flags.iter().all(|(name, _)| is_among("e nc ne ns qsa", name));
            if does_nothing {
                self.report_variables(directive, &flags);
            } else {
                let (when, groups) = self.test(directive, flag("nc").is_some(), &own_conditions, context);
                let when =
                    skipping.iter().fold(when.and(&chained), |when, (skipped, _)| when.without(skipped));
                chained = if flag("c").is_some() { when.clone() } else { Condition::always() };
                let media_type = flag("t").map(|name| Settings::one("content_type", name));
                let mut made = self.action(directive, &flags, context, &groups);
                match (media_type, &mut made) {
                    (Some(settings), Ok(Some((route, _)))) if route.settings.has("rewrite") => {
                        route.settings.extend(&settings)
                    }
                    (Some(settings), Ok(None)) => {
                        let rule = |route| Rule { route, goes_on: false, url: None };
                        rules.extend(Route::each(&when, settings).into_iter().map(rule));
                    }
                    _ => {}
                }
                let is_last = ["l", "end", "pt"].iter().any(|name| flag(name).is_some());
                let (made, when) = match made {
                    Err(cause) if flag("r").is_some() || flag("p").is_some() => (
                        Ok(Some((self.report.unanswered(&directive.source, &cause).into(), None))),
                        when.certain(),
                    ),
                    made => (made, when),
                };
                match self.report.or_lost(&directive.source, made) {
                    Some(Some((route, url))) => {
                        let rule = |route| Rule { route, goes_on: !is_last, url: url.clone() };
                        rules.extend(route.within(&when).into_iter().map(rule));
                    }
                    Some(None) if is_last => skipping.push((when, usize::MAX)),
                    Some(None) => {
                        let count = flag("s").and_then(|count| count.parse::<usize>().ok());
                        skipping.extend(count.map(|count| (when, count.saturating_add(1))));
                    }
                    None => {}
                }
            }
            skipping.iter_mut().for_each(|(_, count)| *count -= 1);
            skipping.retain(|(_, count)| *count > 0);
            let notes = Route::for_notes(self.report.take_comments());
            rules.extend(notes.map(|route| Rule { route, goes_on: false, url: None }));
            self.report.restore(waiting);
        }
        rules
    }

    fn report_variables(&self, rule: &Directive, flags: &[(String, &str)]) {
        for (_, value) in flags.iter().filter(|(name, _)| name == "e") {
            let usual =
                "http_authorization* remote_user* no-gzip* no-brotli* dont-vary* base:* protossl* proto:*";
            match is_among(usual, &value.to_lowercase()) {
                true => self.report.needless(&rule.source),
                false => self
                    .report
                    .lost(&rule.source, "a rule sets no variables. Give its route `script_variables`"),
            }
        }
    }

    /// The route for what a rule does, and its URL if it proxies. `None` if the rule leaves the request as it is.
    fn action(
        &mut self,
        rule: &Directive,
        flags: &[(String, &str)],
        context: &Context,
        [own, other]: &[Groups; 2],
    ) -> Result<Option<(Route, Option<String>)>, String> {
        let flag = |wanted: &str| flags.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        let (text, status) = (rule.arg(1), flag("r").map(|value| status_named(value).unwrap_or(302)));
        self.report_variables(rule, flags);
        if let Some(status) = refusal(flags) {
            return Ok(Some((Settings::respond(status, "")?.into(), None)));
        }
        let known =
            "l end r p pt qsa qsd qsl nc ne ns s e c t b bnp bctls bne dpi unsafeallow3f unsafeprefixstat";
        if let Some((name, _)) = flags.iter().find(|(name, _)| !is_among(known, name)) {
            self.report
                .lost(&rule.source, format!("Forecourt has nothing like the flag `{}`", name.to_uppercase()));
        }
        if text == "-" {
            return Ok(None);
        }
        let keeps_query = flag("qsd").is_none() && (flag("qsa").is_some() || !text.contains('?'));
        let new_url = |reader: &Self, text: &str, context| {
            reader.new_url(text, context, own.as_ref(), other.as_ref()).map(|mut new_url| {
                new_url.keeps_query = keeps_query || (new_url.keeps_query && text.contains('?'));
                new_url
            })
        };
        if flag("p").is_some() && split(text).is_some() {
            let (settings, rest) = self.upstream(text, rule)?;
            let route = match virtual_host(text) {
                Some(_) => settings.into(),
                None => new_url(self, &rest, &Context::server())?.proxy(settings)?,
            };
            return Ok(Some((route, Some(text.into()))));
        }
        let new_url = new_url(self, text, context)?;
        let mut route = match status {
            _ if flag("p").is_some() && new_url.is_absolute() => {
                return Err("the server is not a fixed one".into());
            }
            Some(status) => new_url.redirect(status)?,
            None if new_url.is_absolute() => new_url.redirect(302)?,
            // Outside a folder's rules, Apache looks whether the first segment exists in the file system.
            None if context.prefix.is_none()
                && flag("pt").is_none()
                && regex!("^/(home|mnt|opt|srv|usr|var)/").is_match(text) =>
            {
                return Err("the destination is a file's path, and ours are URL paths: use `alias`".into());
            }
            None if new_url.changes_nothing() => return Ok(None),
            None => new_url.rewrite()?,
        };
        if flag("end").is_some() {
            route.make_last();
        }
        Ok(Some((route, None)))
    }

    /// Translates a rule's destination. `own` has the groups for `$1`, and `other` those for `%1`.
    pub fn new_url(
        &self,
        text: &str,
        context: &Context,
        own: Option<&(Subject, Pattern)>,
        other: Option<&(Subject, Pattern)>,
    ) -> Result<NewUrl, String> {
        let is_relative =
            !regex!(r"^(/|\w+://|%\{(REQUEST_(URI|SCHEME|FILENAME)|ENV:BASE)\}|%\d|http%)").is_match(text);
        let starts_at_slash = regex!(r"^\$\d").is_match(text) && context.prefix.is_none();
        let mut pieces =
            Vec::from_iter((is_relative && !starts_at_slash).then(|| UrlPart::Text(context.base.clone())));
        let text = text
            .replace("http%{ENV:protossl}", "%{REQUEST_SCHEME}")
            .replace("%{ENV:PROTO}", "%{REQUEST_SCHEME}");
        for part in
            regex!(r"(?s)\\.|[$%]\d|[$%]\{[^}]*\}|[^\\$%]+|.").find_iter(&text).map(|part| part.as_str())
        {
            let group = |groups: Option<&(Subject, Pattern)>| match groups
                .filter(|(_, pattern)| pattern.has_group(&part[1..]))
            {
                _ if part == "$0" && context.prefix.is_some() => {
                    Err("a destination cannot hold `$0`".to_owned())
                }
                // What a pattern for the request line captures in the path, it also captures in the path alone.
                Some((Subject::Target, pattern)) if !pattern.as_str().contains(r"\?") => {
                    Ok(UrlPart::Group(Subject::Path, pattern.clone(), part[1..].into()))
                }
                Some((subject, pattern)) => {
                    Ok(UrlPart::Group(subject.clone(), pattern.clone(), part[1..].into()))
                }
                None if part.starts_with('$') => Ok(UrlPart::Text(String::new())),
                None => Err(format!("Forecourt cannot tell what `{part}` stands for")),
            };
            pieces.push(match (part.as_bytes(), &*part.to_uppercase()) {
                ([b'\\', _, ..], _) => UrlPart::Text(part[1..].into()),
                ([b'$', b'0'..=b'9'], _) => group(own)?,
                ([b'%', b'0'..=b'9'], _) => group(other)?,
                (_, "%{REQUEST_URI}") => UrlPart::Variable("path"),
                (_, "%{REQUEST_FILENAME}") if context.root.is_some() => UrlPart::Variable("path"),
                (_, "%{HTTP_HOST}" | "%{SERVER_NAME}" | "%{HTTP:HOST}") => UrlPart::Variable("host"),
                (_, "%{REQUEST_SCHEME}") => UrlPart::Variable("scheme"),
                (_, "%{SERVER_PORT}") => UrlPart::Text(self.port.to_string()),
                (_, "%{QUERY_STRING}") => UrlPart::Query,
                (_, "%{ENV:BASE}") => UrlPart::Text(context.base.trim_end_matches('/').into()),
                ([b'$' | b'%', b'{', ..], _) => return Err(format!("a destination cannot hold `{part}`")),
                _ => UrlPart::Text(part.into()),
            });
        }
        NewUrl::new(&pieces, !text.contains('?'))
    }
}

/// The script or page of a last rule that takes every path which names no file.
pub fn front_controller(rule: &Route, prefix: &str) -> Option<String> {
    let target = rule.settings.destination("rewrite");
    let target =
        target.filter(|to| !to.contains(['$', '?', '%']) && !to.contains("/.") && !to.ends_with('/'))?;
    let is_other = Case::path(Pattern::of(&format!("^{}.", escape(prefix))))
        .with(crate::logic::Test::of(Fact::Text(Subject::Path, Pattern::exact(target))).negated())?;
    let is_own = |fact: &Fact| matches!(fact, Fact::File(_, path) | Fact::Folder(_, path) if path == "$path");
    let rest = rule
        .when
        .given(|fact| (is_own(fact) || with_path_info().has_fact(|own| own == fact)).then_some(false))?;
    // A rule that takes folders too is more than a fallback, and so is one that sets a type.
    let asks_both = rule.when.0.iter().filter(|test| is_own(&test.fact)).count() == 2;
    (asks_both && !rule.settings.has("content_type") && is_other.implies(&rest)).then(|| target.into())
}
