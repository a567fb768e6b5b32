//! mod_rewrite.

use std::path::PathBuf;

use super::Reader;
use super::places::status_named;
use super::proxy::split;
use crate::logic::{Case, Condition, Pattern, Sign, Subject, escape, pcre, regex};
use crate::model::{Jump, Piece, Route, Settings, virtual_host};
use crate::source::{Directive, is_among};

/// Where rules stand.
pub struct Context {
    /// For a folder's rules: its path, with a slash at the end, which their patterns do not see.
    pub prefix: Option<String>,
    /// What a relative destination starts from.
    pub base: String,
    /// The folder that `/` stands for, if the rules' own folder is known by it.
    pub root: Option<PathBuf>,
}

pub struct Rule {
    pub route: Route,
    /// Those after it see the path that it makes.
    pub goes_on: bool,
    /// For one that proxies.
    pub url: Option<String>,
}

pub type Groups = Option<(Subject, Pattern)>;

impl Context {
    pub fn server() -> Self {
        Self { prefix: None, base: "/".into(), root: None }
    }

    /// From a pattern for what follows the folder's path to one for the whole path.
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

/// In lower case, by their short names, with their values.
pub fn flags(text: &str) -> Vec<(String, &str)> {
    let names = "last:l redirect:r forbidden:f gone:g proxy:p passthrough:pt qsappend:qsa qsdiscard:qsd nocase:nc noescape:ne skip:s env:e ornext:or chain:c type:t";
    let flag = |text| {
        let (name, value) = str::split_once(text, '=').unwrap_or((text, ""));
        let name = name.trim().to_lowercase();
        (
            names
                .split(' ')
                .find_map(|pair| pair.strip_prefix(&format!("{name}:")))
                .map_or(name.clone(), str::to_owned),
            value,
        )
    };
    text.strip_prefix('[')
        .map(|text| text.trim_end_matches(']').split(',').map(flag).collect())
        .unwrap_or_default()
}

/// The status with which a rule with these flags turns a request away.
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
    directives
        .iter()
        .rfind(|directive| directive.name == "rewriteengine")
        .map(|engine| engine.arg(0).eq_ignore_ascii_case("on"))
}

/// Whether `RewriteOptions` names this.
pub fn has_option(directives: &[Directive], option: &str) -> bool {
    let lines = directives.iter().filter(|directive| directive.name == "rewriteoptions");
    lines.flat_map(|line| &line.args).any(|word| word.eq_ignore_ascii_case(option))
}

impl Reader<'_, '_> {
    pub fn rules(&mut self, directives: &[Directive], context: &Context) -> Vec<Rule> {
        let (mut rules, mut conditions) = (Vec::new(), Vec::new());
        // The requests that leave the run, and for how many more rules.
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
                let made = self.action(directive, &flags, context, &groups);
                let is_last = ["l", "end", "pt"].iter().any(|name| flag(name).is_some());
                let (made, when) = match made {
                    Err(cause) if flag("r").is_some() || flag("p").is_some() => (
                        Ok(Some((self.report.unanswered(&directive.origin, &cause).into(), None))),
                        when.certain(),
                    ),
                    made => (made, when),
                };
                match self.report.keep(&directive.origin, made) {
                    Some(Some((route, url))) => {
                        rules.extend(route.within(&when).into_iter().map(|route| Rule {
                            route,
                            goes_on: !is_last,
                            url: url.clone(),
                        }));
                    }
                    Some(None) if is_last => skipping.push((when, usize::MAX)),
                    Some(None) => skipping.extend(
                        flag("s")
                            .and_then(|count| count.parse::<usize>().ok())
                            .map(|count| (when, count.saturating_add(1))),
                    ),
                    None => {}
                }
            }
            skipping.iter_mut().for_each(|(_, count)| *count -= 1);
            skipping.retain(|(_, count)| *count > 0);
            let notes = self.report.take_comments();
            if !notes.is_empty() {
                rules.push(Rule { route: Route { notes, ..Route::default() }, goes_on: false, url: None });
            }
            self.report.restore(waiting);
        }
        rules
    }

    fn report_variables(&self, rule: &Directive, flags: &[(String, &str)]) {
        for (_, value) in flags.iter().filter(|(name, _)| name == "e") {
            match is_among(
                "http_authorization* remote_user* no-gzip* no-brotli* dont-vary* base:* protossl* proto:*",
                &value.to_lowercase(),
            ) {
                true => self.report.needless(&rule.origin),
                false => self.report.lost(&rule.origin, "Forecourt sets no variables"),
            }
        }
    }

    /// `None` if it leaves the request as it is.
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
        let usual =
            "l end r p pt qsa qsd qsl nc ne ns s e c b bnp bctls bne dpi unsafeallow3f unsafeprefixstat";
        if let Some((name, _)) = flags.iter().find(|(name, _)| !is_among(usual, name)) {
            self.report
                .lost(&rule.origin, format!("Forecourt has nothing like the flag `{}`", name.to_uppercase()));
        }
        if text == "-" {
            return Ok(None);
        }
        let keeps_query = flag("qsd").is_none() && (flag("qsa").is_some() || !text.contains('?'));
        let jump = |reader: &Self, text: &str, context| {
            reader.jump(text, context, own.as_ref(), other.as_ref()).map(|mut jump| {
                jump.keeps_query = keeps_query || (jump.keeps_query && text.contains('?'));
                jump
            })
        };
        if flag("p").is_some() && split(text).is_some() {
            let (settings, rest) = self.upstream(text, rule)?;
            let route = if virtual_host(text).is_some() {
                settings.into()
            } else {
                jump(self, &rest, &Context::server())?.proxy(settings)?
            };
            return Ok(Some((route, Some(text.into()))));
        }
        let jump = jump(self, text, context)?;
        let mut route = match status {
            _ if flag("p").is_some() && jump.is_absolute() => {
                return Err("the server is not a fixed one".into());
            }
            Some(status) => jump.redirect(status)?,
            None if jump.is_absolute() => jump.redirect(302)?,
            // Outside a folder's rules, Apache looks whether the first segment exists in the file system.
            None if context.prefix.is_none()
                && flag("pt").is_none()
                && regex!("^/(home|mnt|opt|srv|usr|var)/").is_match(text) =>
            {
                return Err("the destination is a file's path, and ours are URL paths: use `alias`".into());
            }
            None if jump.changes_nothing() => return Ok(None),
            None => jump.rewrite()?,
        };
        if flag("end").is_some() {
            route.make_last();
        }
        Ok(Some((route, None)))
    }

    pub fn jump(
        &self,
        text: &str,
        context: &Context,
        own: Option<&(Subject, Pattern)>,
        other: Option<&(Subject, Pattern)>,
    ) -> Result<Jump, String> {
        let is_relative =
            !regex!(r"^(/|\w+://|%\{(REQUEST_(URI|SCHEME|FILENAME)|ENV:BASE)\}|%\d|http%)").is_match(text);
        let starts_at_slash = regex!(r"^\$\d").is_match(text) && context.prefix.is_none();
        let mut pieces =
            Vec::from_iter((is_relative && !starts_at_slash).then(|| Piece::Text(context.base.clone())));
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
                // What the request line's pattern finds in the path, it finds in ours.
                Some((Subject::Target, pattern)) if !pattern.as_str().contains(r"\?") => {
                    Ok(Piece::Group(Subject::Path, pattern.clone(), part[1..].into()))
                }
                Some((subject, pattern)) => {
                    Ok(Piece::Group(subject.clone(), pattern.clone(), part[1..].into()))
                }
                None if part.starts_with('$') => Ok(Piece::Text(String::new())),
                None => Err(format!("Forecourt cannot tell what `{part}` stands for")),
            };
            pieces.push(match (part.as_bytes(), &*part.to_uppercase()) {
                ([b'\\', _, ..], _) => Piece::Text(part[1..].into()),
                ([b'$', b'0'..=b'9'], _) => group(own)?,
                ([b'%', b'0'..=b'9'], _) => group(other)?,
                (_, "%{REQUEST_URI}") => Piece::Variable("path"),
                (_, "%{REQUEST_FILENAME}") if context.root.is_some() => Piece::Variable("path"),
                (_, "%{HTTP_HOST}" | "%{SERVER_NAME}" | "%{HTTP:HOST}") => Piece::Variable("host"),
                (_, "%{REQUEST_SCHEME}") => Piece::Variable("scheme"),
                (_, "%{SERVER_PORT}") => Piece::Text(self.port.to_string()),
                (_, "%{QUERY_STRING}") => Piece::Query,
                (_, "%{ENV:BASE}") => Piece::Text(context.base.trim_end_matches('/').into()),
                ([b'$' | b'%', b'{', ..], _) => return Err(format!("a destination cannot hold `{part}`")),
                _ => Piece::Text(part.into()),
            });
        }
        Jump::new(&pieces, !text.contains('?'))
    }
}

/// The script or the page of a last rule that takes every path that names no file.
pub fn front_controller(rule: &Route, prefix: &str) -> Option<String> {
    let target = rule
        .settings
        .destination("rewrite")
        .filter(|to| !to.contains(['$', '?', '%']) && !to.contains("/.") && !to.ends_with('/'))?;
    let is_other = Case::path(Pattern::of(&format!("^{}.", escape(prefix))))
        .with(crate::logic::Test::of(Sign::Text(Subject::Path, Pattern::exact(target))).negated())?;
    let is_own = |sign: &Sign| matches!(sign, Sign::File(_, path) | Sign::Folder(_, path) if path == "$path");
    let rest = rule.when.given(|sign| is_own(sign).then_some(false))?;
    let asks_file = rule.when.asks(|sign| is_own(sign) && matches!(sign, Sign::File(..)));
    (asks_file && is_other.implies(&rest)).then(|| target.into())
}
