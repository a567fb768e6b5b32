//! Translates the pattern of a `RewriteRule` and its `RewriteCond`s into one condition.

use super::Translator;
use super::expression::operand;
use super::rewrite::{Context, Groups, flags};
use crate::logic::indexes::with_path_info;
use crate::logic::pcre::{self, Match, Operand};
use crate::logic::{Condition, Fact, Subject, escape, regex};
use crate::source::Directive;

impl Translator<'_, '_> {
    /// The condition under which a rule applies, with the groups of its pattern and of its last `RewriteCond`.
    pub fn test(
        &self,
        rule: &Directive,
        ignores_case: bool,
        conditions: &[&Directive],
        context: &Context,
    ) -> (Condition, [Groups; 2]) {
        let (text, is_negated) =
            rule.arg(0).strip_prefix('!').map_or((rule.arg(0), false), |text| (text, true));
        let text = context.for_whole_path(text);
        let found = pcre::matching(Subject::Path, &text, ignores_case, &rule.source, self.report);
        let own = found.groups.filter(|_| !is_negated);
        let (mut when, mut any, mut groups) =
            (found.condition.negated_if(is_negated), Condition::NEVER, None);
        let mut grouped = 0;
        for (at, condition) in conditions.iter().enumerate() {
            let found = self.condition(condition, context, &own);
            let own_groups = found.groups.filter(|(_, pattern)| pattern.has_group("1"));
            grouped += usize::from(own_groups.is_some());
            // If several `[OR]` alternatives have groups, it is unknown whose are meant.
            groups = own_groups.or(groups).filter(|_| grouped < 2);
            any = any.either(&found.condition);
            if flags(condition.arg(2)).iter().all(|(name, _)| name != "or") || at + 1 == conditions.len() {
                (when, grouped) = (when.and(&std::mem::take(&mut any)), 0);
            }
        }
        (when, [own, groups])
    }

    fn condition(&self, condition: &Directive, context: &Context, rule: &Groups) -> Match {
        let (subject, source) = (condition.arg(0), &condition.source);
        let (text, is_negated) =
            condition.arg(1).strip_prefix('!').map_or((condition.arg(1), false), |text| (text, true));
        let ignores_case = flags(condition.arg(2)).iter().any(|(name, _)| name == "nc");
        let unknown = |cause: String| Match::from(pcre::unknown(source, self.report, cause));
        let variable = regex!(r"^%\{([^}]+)\}$").captures(subject);
        let name = variable.map(|found| found[1].to_uppercase()).unwrap_or_default();
        let pattern = text
            .strip_prefix('=')
            .map_or(text.into(), |value| format!("^{}$", escape(value.trim_matches('"'))));
        let matching =
            |operand: Operand, text: &str| operand.matching(text, ignores_case, source, self.report);
        let found = match (&*name, operand(&name)) {
            _ if subject.eq_ignore_ascii_case("expr") => self.expression(text, source).into(),
            _ if matches!(text, "-l" | "-L" | "-h") => {
                self.report.note(source, "a link counts as the file or folder that it leads to");
                Condition::NEVER.into()
            }
            _ if matches!(text, "-f" | "-s" | "-F" | "-d") => {
                self.existence(subject, text == "-d", context, rule).map_or_else(unknown, Match::from)
            }
            _ if regex!(r"^([<>]|-[a-zA-Z]$|-(eq|ne|[gl][te])\d)").is_match(text) => {
                unknown("Forecourt has no such comparison".into())
            }
            (_, Some(operand)) => matching(operand, &pattern),
            ("ENV:REDIRECT_STATUS", _) => {
                let [later, first] =
                    ["200", ""].map(|value| matching(Operand::Constant(value.into()), &pattern).condition);
                later.and(&Fact::Rewritten.into()).or(&first.without(&Fact::Rewritten.into())).into()
            }
            ("REQUEST_FILENAME" | "SCRIPT_FILENAME", _)
                if !pattern.starts_with('^') || regex!(r"^\^\(?\.[*+]").is_match(&pattern) =>
            {
                Match { groups: None, ..matching(Operand::Text(Subject::Path), &pattern) }
            }
            ("THE_REQUEST", _) => for_target(&pattern).map_or_else(
                || unknown("Forecourt cannot ask this of the request line".into()),
                |text| matching(Operand::Text(Subject::Target), &text),
            ),
            _ if subject == "$1"
                && rule.as_ref().is_some_and(|(_, pattern)| {
                    regex!(r"^(\(\?i\))?\^[^(]*\(\.[*+]\)\$?$").is_match(pattern.as_str())
                }) =>
            {
                matching(Operand::Text(Subject::Path), &context.for_whole_path(&pattern)).condition.into()
            }
            _ => match name.strip_prefix("ENV:") {
                Some(_) if matches!(&*pattern, "." | "^1$" | "1" | ".+") => {
                    self.variable(&subject[6..subject.len() - 1], source).into()
                }
                _ => unknown(format!("Forecourt has nothing like `{subject}`")),
            },
        };
        if is_negated { found.condition.not().into() } else { found }
    }

    fn existence(
        &self,
        name: &str,
        is_folder: bool,
        context: &Context,
        rule: &Groups,
    ) -> Result<Condition, String> {
        let own = regex!(r"(?i)^%\{(REQUEST|SCRIPT)_FILENAME\}").find(name).map(|found| &name[found.end()..]);
        let (root, path) = match (own, name.strip_prefix("%{DOCUMENT_ROOT}")) {
            // Before a request has been mapped to a file, this variable holds only the URL path.
            (Some(_), _) if context.prefix.is_none() => return Ok(Condition::NEVER),
            (Some(rest), _) => (
                context.root.clone().ok_or("Forecourt cannot ask for a file under this alias")?,
                format!("%{{REQUEST_URI}}{rest}"),
            ),
            (_, Some(path)) => (
                self.document_root(),
                path.replace("_FILENAME}", "_URI}").replace("{SCRIPT_URI", "{REQUEST_URI"),
            ),
            _ => {
                let end = name[..name.find(['$', '%']).unwrap_or(name.len())]
                    .rfind('/')
                    .filter(|_| name.starts_with('/'));
                let (folder, path) = name.split_at(end.ok_or("Forecourt cannot tell which folder is meant")?);
                (self.path(&format!("{folder}/")), path.into())
            }
        };
        let path = path.replace("/%{REQUEST_URI}", "%{REQUEST_URI}");
        let route = self.new_url(&path, &Context::server(), rule.as_ref(), None)?.rewrite()?;
        let path = route.file_template().ok_or(format!("Forecourt cannot ask for the file `{name}`"))?.into();
        let exists =
            Condition::from(if is_folder { Fact::Folder(root, path) } else { Fact::File(root, path) });
        // For `/a.php/more` the variable names the script, since Apache has taken the rest off.
        Ok(if own == Some("") && !is_folder { exists.or(&with_path_info().into()) } else { exists })
    }
}

/// Turns a typical pattern for the request line into one for its target.
fn for_target(text: &str) -> Option<String> {
    let start = regex!(r"^(\^(\[A-Z\](\{[\d,]+\}|\+)|GET|\(GET\|HEAD\)|\.\*))?(\\s|\\? )[*+]?");
    let end = regex!(r"((\\s|\\? )[*+]?(HTTP.*)?|\[\\s\?\]|\[\?\\s\]|\[\? \])$");
    let rest = start.replace(text, "^");
    let rest =
        end.replace(&rest, |found: &regex::Captures| if found[0].starts_with('[') { "([?]|$)" } else { "$" });
    let asks_more = regex!(r"HTTP|^\^[^/(.]|POST").is_match(&rest)
        || rest.replace(r"[^\s", "").replace(r"[^\ ", "").contains(r"\s");
    (!asks_more).then(|| rest.into())
}
