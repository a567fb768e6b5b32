//! Sections and `.htaccess` files, in the order in which Apache merges them, and the requests that each is for.

use std::path::{Path, PathBuf};

use super::Reader;
use super::access::methods;
use super::places::{Place, Target};
use crate::logic::pcre::{self, Token};
use crate::logic::{Case, Condition, Pattern, Subject, escape, regex};
use crate::report::Origin;
use crate::source::{Directive, Error, has_wildcard, is_among};

#[derive(Clone)]
pub struct Section {
    /// A lower one is merged earlier.
    rank: (u8, usize),
    pub when: Condition,
    pub directives: Vec<Directive>,
    /// For a plain `Directory` or a `.htaccess` file.
    pub folder: Option<PathBuf>,
    /// Tells sections apart, except that a `Limit` counts as the one that it stands in.
    pub whole: usize,
}

impl Section {
    /// Another in the same place.
    pub fn with(&self, when: Condition, directives: Vec<Directive>) -> Self {
        Self { when, directives, folder: None, ..*self }
    }
}

pub fn is_section(directive: &Directive) -> bool {
    let names = "directory directorymatch files filesmatch location locationmatch proxy proxymatch if elseif else limit limitexcept";
    directive.block.is_some() && is_among(names, &directive.name)
}

/// The argument, and whether it is a regular expression.
fn spelled(section: &Directive) -> (&str, bool) {
    if section.arg(0) == "~" {
        (section.arg(1), true)
    } else {
        (section.arg(0), section.name.ends_with("match"))
    }
}

/// Wildcards do not match a slash.
fn from_wildcards(text: &str) -> String {
    escape(text)
        .replace(r"\*", "[^/]*")
        .replace(r"\?", "[^/]")
        .replace(r"\[", "[")
        .replace(r"\]", "]")
        .replace("[!", "[^")
}

/// From a pattern for a file's name to one for its path.
fn for_last_segment(text: &str) -> String {
    let text = text
        .strip_prefix("^.*")
        .or(text.strip_prefix(".*"))
        .filter(|rest| !rest.starts_with(['?', '+']))
        .unwrap_or(text);
    let spell = |token: &Token| {
        if token.is("^") {
            "/"
        } else if token.is(".") {
            "[^/]"
        } else {
            token.text
        }
        .to_owned()
    };
    let tokens = pcre::tokens(text);
    let spelled: String = tokens.iter().map(spell).collect();
    match tokens.last() {
        _ if pcre::has_branches(text) => format!("(?:{spelled})[^/]*$"),
        Some(last) if last.is("$") => spelled,
        _ => format!("{spelled}[^/]*$"),
    }
}

impl Reader<'_, '_> {
    pub fn sections(&mut self, place: &Place, origin: &Origin) -> Result<Vec<Section>, Error> {
        let mut sections = Vec::new();
        self.collect(
            &self.all,
            &Section {
                rank: (0, 0),
                when: Condition::always(),
                directives: Vec::new(),
                folder: None,
                whole: 0,
            },
            place,
            &mut sections,
        );
        if let Target::Folder(folder) | Target::Scripts(folder) = &place.target {
            for (own, is_readable) in self.htaccess_folders(folder, &sections, origin)? {
                let when = self.under(&own, folder, place);
                let closed = || {
                    vec![Directive {
                        name: "require".into(),
                        args: vec!["all".into(), "denied".into()],
                        block: None,
                        origin: origin.clone(),
                    }]
                };
                let directives = if is_readable { self.htaccess[&own].clone() } else { closed() };
                let section = Section {
                    rank: (1, own.components().count()),
                    when,
                    directives: Vec::new(),
                    folder: Some(own),
                    whole: sections.len(),
                };
                self.collect(&directives, &section, place, &mut sections);
            }
        }
        sections.retain(|section| !section.when.is_never());
        sections.sort_by_key(|section| section.rank);
        Ok(sections)
    }

    /// Adds a section with these directives, and then those that are within it.
    fn collect(&self, directives: &[Directive], own: &Section, place: &Place, sections: &mut Vec<Section>) {
        sections.push(Section { directives: directives.to_vec(), ..own.clone() });
        let mut taken = Condition::NEVER;
        for section in directives.iter().filter(|directive| is_section(directive)) {
            let ((text, is_pattern), origin) = (spelled(section), &section.origin);
            let matching =
                |text: &str| pcre::matching(Subject::Path, text, false, origin, self.report).condition;
            let (inner, mut folder) = (usize::from(own.rank.0 > 0), None);
            let (rank, when) = match (section.name.trim_end_matches("match"), &place.target) {
                ("directory", Target::Folder(root) | Target::Scripts(root)) if is_pattern => {
                    ((2, 0), self.matching_folder(text, root, place, origin))
                }
                ("directory", Target::Folder(root) | Target::Scripts(root)) => {
                    let path = crate::source::absolute(&Path::new("/").join(text));
                    folder = Some(path.clone()).filter(|_| !has_wildcard(text));
                    ((1, path.components().count()), self.under(&path, root, place))
                }
                ("files", Target::Folder(_) | Target::Scripts(_)) if is_pattern => {
                    ((3, inner), matching(&for_last_segment(text)))
                }
                ("files", Target::Folder(_) | Target::Scripts(_)) => {
                    ((3, inner), matching(&format!("/{}$", from_wildcards(text)).replacen("/[^/]*", "", 1)))
                }
                ("location", _) if is_pattern => ((4, 0), matching(text)),
                ("location", _) if has_wildcard(text) => {
                    ((4, 0), matching(&format!("^{}(/|$)", from_wildcards(text.trim_end_matches('/')))))
                }
                ("location", _) => ((4, 0), Case::path(Pattern::under(text)).into()),
                ("proxy", Target::Proxy(url)) => {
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
                            pcre::unknown(origin, self.report, "Forecourt cannot ask about the origin's URL")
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
                    let holds = if name == "else" {
                        Condition::always()
                    } else {
                        self.expression(&section.args.join(" "), origin)
                    };
                    let earlier = if name == "if" { Condition::NEVER } else { taken };
                    taken = earlier.or(&holds);
                    ((5, 0), holds.without(&earlier))
                }
                _ => continue,
            };
            let rank = rank.max((own.rank.0, 0));
            let whole = if section.name.starts_with("limit") { own.whole } else { sections.len() };
            self.collect(
                section.children(),
                &Section { rank, when: own.when.and(&when), directives: Vec::new(), folder, whole },
                place,
                sections,
            );
        }
    }

    /// The requests of a place that lead into a folder, whose name may have wildcards.
    fn under(&self, folder: &Path, root: &Path, place: &Place) -> Condition {
        let names = |path: &Path| {
            path.iter().skip(1).map(|name| from_wildcards(&name.to_string_lossy())).collect::<Vec<_>>()
        };
        let (wanted, own) =
            (names(folder), root.iter().skip(1).map(|name| name.to_string_lossy()).collect::<Vec<_>>());
        if !wanted.iter().zip(&own).all(|(wanted, own)| Pattern::of(&format!("^{wanted}$")).matches(own)) {
            return Condition::NEVER;
        }
        match (wanted.get(own.len()..).unwrap_or_default(), &place.prefix) {
            ([], _) => Condition::always(),
            (rest, Some(prefix)) => Case::path(Pattern::of(&format!(
                "^{}/{}(/|$)",
                escape(prefix.trim_end_matches('/')),
                rest.join("/")
            )))
            .into(),
            (_, None) => pcre::unknown(
                &place.origin,
                self.report,
                format!("Forecourt cannot tell which of its paths lead to {}", folder.display()),
            ),
        }
    }

    /// The pattern is for a file's whole name.
    fn matching_folder(&self, text: &str, root: &Path, place: &Place, origin: &Origin) -> Condition {
        let (root, prefix) = (
            format!("{}/", root.display()),
            format!("{}/", place.prefix.as_deref().unwrap_or_default().trim_end_matches('/')),
        );
        let matching = |text: &str| pcre::matching(Subject::Path, text, false, origin, self.report).condition;
        let (inside, whole) = (Case::path(Pattern::prefix(&root)), matching(text));
        let loose = regex!(r"^\^?/?\.[*+]").replace(text, "");
        let own_part = text
            .trim_start_matches('^')
            .strip_prefix(&root)
            .or(text.trim_start_matches('^').strip_prefix(&escape(&root)));
        match own_part {
            _ if whole.0.iter().any(|case| inside.implies(case)) => Condition::always(),
            _ if !whole.0.iter().any(|case| inside.overlaps(case)) => Condition::NEVER,
            Some(rest) if !pcre::has_branches(text) && place.prefix.is_some() => {
                matching(&format!("^{}{rest}", escape(&prefix)))
            }
            // It could not begin in the root's name and end after it.
            _ if !loose.contains('^')
                && !root.split('/').any(|name| !name.is_empty() && loose.contains(name)) =>
            {
                matching(&loose)
            }
            _ => {
                pcre::unknown(origin, self.report, "Forecourt cannot tell which paths lead to these folders")
            }
        }
    }
}
