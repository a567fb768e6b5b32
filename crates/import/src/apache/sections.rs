//! Collects sections and `.htaccess` files in the order in which Apache merges them, with the requests that each
//! applies to.

use std::path::{Path, PathBuf};

use super::Translator;
use super::access::methods;
use super::mappings::{MappedTo, Mapping};
use crate::logic::pcre::{self, PcreToken};
use crate::logic::{Case, Condition, Fact, Pattern, Subject, escape, regex};
use crate::report::SourceLine;
use crate::source::{Directive, Error, all_named, has_wildcard, is_among};

/// A section or a `.htaccess` file, and the requests that it applies to.
#[derive(Clone)]
pub struct Section {
    /// The position in the order of merging, lowest first.
    rank: (u8, usize),
    pub when: Condition,
    pub directives: Vec<Directive>,
    /// The directory of a plain `Directory` section or of a `.htaccess` file.
    pub folder: Option<PathBuf>,
    /// The section's number. A `Limit` has the number of the section that it stands in.
    pub whole: usize,
}

impl Section {
    /// Another section at the same position in the order of merging.
    pub fn with(&self, when: Condition, directives: Vec<Directive>) -> Self {
        Self { when, directives, folder: None, ..*self }
    }
}

/// Whether the directive opens a section that applies to some requests.
pub fn is_section(directive: &Directive) -> bool {
    let names = "directory directorymatch files filesmatch location locationmatch proxy proxymatch if elseif else limit limitexcept";
    directive.block.is_some() && is_among(names, &directive.name)
}

/// The section's argument, and whether it is a regular expression.
fn spelled(section: &Directive) -> (&str, bool) {
    if section.arg(0) == "~" {
        (section.arg(1), true)
    } else {
        (section.arg(0), section.name.ends_with("match"))
    }
}

/// Turns a shell pattern into a regular expression. Wildcards do not match a slash.
fn from_wildcards(text: &str) -> String {
    escape(text)
        .replace(r"\*", "[^/]*")
        .replace(r"\?", "[^/]")
        .replace(r"\[", "[")
        .replace(r"\]", "]")
        .replace("[!", "[^")
}

/// Turns a pattern for a file's name into one for its path.
fn for_last_segment(text: &str) -> String {
    let rest = text.strip_prefix("^.*").or(text.strip_prefix(".*"));
    let text = rest.filter(|rest| !rest.starts_with(['?', '+'])).unwrap_or(text);
    let spell = |token: &PcreToken| match token.text {
        _ if token.is("^") => "/".to_owned(),
        _ if token.is(".") => "[^/]".to_owned(),
        text => text.to_owned(),
    };
    let tokens = pcre::tokens(text);
    let spelled: String = tokens.iter().map(spell).collect();
    match tokens.last() {
        _ if pcre::has_branches(text) => format!("(?:{spelled})[^/]*$"),
        Some(last) if last.is("$") => spelled,
        _ => format!("{spelled}[^/]*$"),
    }
}

/// Widens the condition of a `Files` section for scripts to paths such as `/a.php/more`, whose file is the script too.
/// Guards and handlers need no such step, because Forecourt applies them to the script's own name.
fn covering_path_info(when: Condition, section: &Directive) -> Condition {
    let has_settings =
        all_named(section.children(), "expires* header requestheader setenv*").next().is_some();
    let widened = |fact: &Fact| {
        let Fact::Text(Subject::Path, pattern) = fact else { return None };
        let start = pattern.as_str().strip_suffix('$').filter(|start| start.to_lowercase().contains("ph"))?;
        let path = |text: &str| Some(Condition::from(Case::path(Pattern::new(text).ok()?)));
        let own = Case::path(pattern.clone());
        match own.implies(&Case::path(Pattern::of(r"(?i)\.ph[a-z0-9]*$"))) {
            true => path(&format!("{start}(/|$)")),
            false => Some(path(&format!("{start}/"))?.and(&path(r"\.php/")?).or(&own.into())),
        }
    };
    if has_settings { when.replacing(widened) } else { when }
}

impl Translator<'_, '_> {
    /// The sections that apply to a mapping's requests, in the order of merging. The first is the virtual host itself.
    pub fn sections(&mut self, mapping: &Mapping, source: &SourceLine) -> Result<Vec<Section>, Error> {
        let mut sections = Vec::new();
        let when = Condition::always();
        let top = Section { rank: (0, 0), when, directives: Vec::new(), folder: None, whole: 0 };
        self.collect(&self.all, &top, mapping, &mut sections);
        if let MappedTo::Folder(folder) | MappedTo::Scripts(folder) = &mapping.target {
            for (own, is_readable) in self.htaccess_folders(folder, &sections, source)? {
                let when = self.under(&own, folder, mapping);
                let closed = || vec![Directive::new("require", vec!["all".into(), "denied".into()], source)];
                let directives = if is_readable { self.htaccess[&own].clone() } else { closed() };
                let rank = (1, own.components().count());
                let whole = sections.len();
                let section = Section { rank, when, directives: Vec::new(), folder: Some(own), whole };
                self.collect(&directives, &section, mapping, &mut sections);
            }
        }
        sections.retain(|section| !section.when.is_never());
        sections.sort_by_key(|section| section.rank);
        Ok(sections)
    }

    /// Adds a section with these directives, and then the sections within it.
    fn collect(
        &self,
        directives: &[Directive],
        own: &Section,
        mapping: &Mapping,
        sections: &mut Vec<Section>,
    ) {
        sections.push(Section { directives: directives.to_vec(), ..own.clone() });
        let mut taken = Condition::NEVER;
        for section in directives.iter().filter(|directive| is_section(directive)) {
            let ((text, is_pattern), source) = (spelled(section), &section.source);
            let matching =
                |text: &str| pcre::matching(Subject::Path, text, false, source, self.report).condition;
            let (inner, mut folder) = (usize::from(own.rank.0 > 0), None);
            let (rank, when) = match (section.name.trim_end_matches("match"), &mapping.target) {
                ("directory", MappedTo::Folder(root) | MappedTo::Scripts(root)) if is_pattern => {
                    ((2, 0), self.matching_folder(text, root, mapping, source))
                }
                ("directory", MappedTo::Folder(root) | MappedTo::Scripts(root)) => {
                    let path = crate::source::absolute(&Path::new("/").join(text));
                    folder = Some(path.clone()).filter(|_| !has_wildcard(text));
                    ((1, path.components().count()), self.under(&path, root, mapping))
                }
                ("files", MappedTo::Folder(_) | MappedTo::Scripts(_)) if is_pattern => {
                    ((3, inner), covering_path_info(matching(&for_last_segment(text)), section))
                }
                ("files", MappedTo::Folder(_) | MappedTo::Scripts(_)) => {
                    let pattern = format!("/{}$", from_wildcards(text)).replacen("/[^/]*", "", 1);
                    ((3, inner), covering_path_info(matching(&pattern), section))
                }
                ("location", _) if is_pattern => ((4, 0), matching(text)),
                ("location", _) if has_wildcard(text) => {
                    ((4, 0), matching(&format!("^{}(/|$)", from_wildcards(text.trim_end_matches('/')))))
                }
                ("location", _) => ((4, 0), Case::path(Pattern::under(text)).into()),
                ("proxy", MappedTo::Proxy(url)) => {
                    let start = text.trim_end_matches(['*', '/']);
                    let when = match start {
                        _ if !is_pattern && url.starts_with(start) => Condition::always(),
                        _ if !is_pattern
                            && !has_wildcard(start)
                            && !start.starts_with(url.trim_end_matches('/')) =>
                        {
                            Condition::NEVER
                        }
                        _ => {
                            pcre::unknown(source, self.report, "Forecourt cannot ask about the origin's URL")
                        }
                    };
                    ((1, 0), when)
                }
                ("limit" | "limitexcept", _) => (
                    own.rank,
                    Condition::text(Subject::Method, methods(&section.words()))
                        .negated_if(section.name != "limit"),
                ),
                (name @ ("if" | "elseif" | "else"), _) => {
                    let holds = match name {
                        "else" => Condition::always(),
                        _ => self.expression(&section.args.join(" "), source),
                    };
                    let earlier = if name == "if" { Condition::NEVER } else { taken };
                    taken = earlier.or(&holds);
                    ((5, 0), holds.without(&earlier))
                }
                _ => continue,
            };
            let rank = rank.max((own.rank.0, 0));
            let whole = if section.name.starts_with("limit") { own.whole } else { sections.len() };
            let nested = Section { rank, when: own.when.and(&when), directives: Vec::new(), folder, whole };
            self.collect(section.children(), &nested, mapping, sections);
        }
    }

    /// The requests of a mapping that lead into a directory, whose name may have wildcards.
    fn under(&self, folder: &Path, root: &Path, mapping: &Mapping) -> Condition {
        let names = |path: &Path| {
            path.iter().skip(1).map(|name| from_wildcards(&name.to_string_lossy())).collect::<Vec<_>>()
        };
        let (wanted, own) =
            (names(folder), root.iter().skip(1).map(|name| name.to_string_lossy()).collect::<Vec<_>>());
        if !wanted.iter().zip(&own).all(|(wanted, own)| Pattern::of(&format!("^{wanted}$")).matches(own)) {
            return Condition::NEVER;
        }
        match (wanted.get(own.len()..).unwrap_or_default(), &mapping.prefix) {
            ([], _) => Condition::always(),
            (rest, Some(_)) => {
                let pattern = format!("^{}/{}(/|$)", escape(mapping.bare_prefix()), rest.join("/"));
                Case::path(Pattern::of(&pattern)).into()
            }
            (_, None) => {
                let cause = format!("Forecourt cannot tell which of its paths lead to {}", folder.display());
                pcre::unknown(&mapping.source, self.report, cause)
            }
        }
    }

    /// The requests of a mapping for which a `DirectoryMatch` pattern matches the file's whole path.
    fn matching_folder(&self, text: &str, root: &Path, mapping: &Mapping, source: &SourceLine) -> Condition {
        let root = format!("{}/", root.display());
        let prefix = format!("{}/", mapping.bare_prefix());
        let matching = |text: &str| pcre::matching(Subject::Path, text, false, source, self.report).condition;
        let (inside, whole) = (Case::path(Pattern::prefix(&root)), matching(text));
        let loose = regex!(r"^\^?/?\.[*+]").replace(text, "");
        let bare = text.trim_start_matches('^');
        let own_part = bare.strip_prefix(&root).or(bare.strip_prefix(&escape(&root)));
        match own_part {
            _ if whole.0.iter().any(|case| inside.implies(case)) => Condition::always(),
            _ if !whole.0.iter().any(|case| inside.overlaps(case)) => Condition::NEVER,
            Some(rest) if !pcre::has_branches(text) && mapping.prefix.is_some() => {
                matching(&format!("^{}{rest}", escape(&prefix)))
            }
            // A match cannot begin in the root's path and end after it, so the URL path alone decides.
            _ if !loose.contains('^')
                && !root.split('/').any(|name| !name.is_empty() && loose.contains(name)) =>
            {
                matching(&loose)
            }
            _ => {
                pcre::unknown(source, self.report, "Forecourt cannot tell which paths lead to these folders")
            }
        }
    }
}
