//! Where a host's paths lead before any section is looked at: to a proxy, a redirect, an alias or the document root.

use std::path::PathBuf;

use super::Reader;
use super::rewrite::Context;
use crate::logic::pcre::{self, Match};
use crate::logic::{Case, Condition, Pattern, Subject, regex};
use crate::model::{Jump, Piece, Route, Settings};
use crate::report::Origin;
use crate::source::Directive;

#[derive(Clone)]
pub struct Place {
    pub when: Condition,
    /// The path that stands for the folder.
    pub prefix: Option<String>,
    pub target: Target,
    /// For files: its `root`, `alias` or `cgi`.
    pub handler: Route,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Target {
    Folder(PathBuf),
    Scripts(PathBuf),
    Proxy(String),
}

impl Reader<'_, '_> {
    /// The aliases in their order, and then the document root.
    pub fn file_places(&self, origin: &Origin) -> Vec<Place> {
        let aliases = self
            .all
            .iter()
            .filter(|directive| matches!(&*directive.name, "alias" | "aliasmatch" | "scriptalias"));
        let mut aliases: Vec<_> = aliases.collect();
        // A host's own come before the main server's.
        aliases.sort_by_key(|alias| !self.own.contains(&alias.origin));
        let mut places: Vec<_> = aliases
            .into_iter()
            .filter_map(|alias| self.report.keep(&alias.origin, self.alias(alias)))
            .collect();
        let root = self.document_root();
        let handler = Settings::one("root", root.display().to_string()).into();
        places.push(Place {
            when: Condition::always(),
            prefix: Some("/".into()),
            target: Target::Folder(root),
            handler,
            origin: origin.clone(),
        });
        places
    }

    fn alias(&self, alias: &Directive) -> Result<Place, String> {
        let ([path, name], origin) =
            (alias.words().try_into().map_err(|_| "it needs a path and a folder")?, alias.origin.clone());
        let (folder, is_pattern) = (self.path(name), alias.name == "aliasmatch");
        if !is_pattern && !folder.is_file() {
            let when = Pattern::under(path);
            let (key, target) = if alias.name == "alias" {
                ("alias", Target::Folder(folder.clone()))
            } else {
                ("cgi", Target::Scripts(folder.clone()))
            };
            when.as_path().ok_or("this is not a plain path")?;
            let handler = Route {
                captures: Some(when.clone()),
                ..Settings::one(key, folder.display().to_string()).into()
            };
            return Ok(Place {
                when: Case::path(when).into(),
                prefix: Some(path.into()),
                target,
                handler,
                origin,
            });
        }
        // One file, or one that a pattern picks.
        let found = if is_pattern {
            pcre::matching(Subject::Path, path, false, &origin, self.report)
        } else {
            Condition::from(Case::path(Pattern::exact(path))).into()
        };
        let (root, rest) =
            name.split_at(name.find('$').or(name.rfind('/')).ok_or("this is not a file's whole name")?);
        let mut handler =
            Jump::new(&plain_pieces(&format!("/{}", rest.trim_start_matches('/')), &found), true)?
                .rewrite()?;
        handler.make_last();
        handler.settings.set("root", self.path(root).display().to_string());
        Ok(Place {
            when: found.condition,
            prefix: None,
            target: Target::Folder(self.path(root)),
            handler,
            origin,
        })
    }

    /// The file that a path of the host names.
    pub fn file_for(&self, path: &str) -> PathBuf {
        let aliased = self.all.iter().filter(|directive| directive.name == "alias").find_map(|alias| {
            Some(self.path(&format!("{}{}", alias.arg(1), path.strip_prefix(alias.arg(0))?)))
        });
        aliased.unwrap_or_else(|| self.document_root().join(path.trim_start_matches('/')))
    }

    /// Those of mod_alias.
    pub fn redirects(&self, directives: &[Directive]) -> Vec<Route> {
        let each = directives
            .iter()
            .filter(|directive| regex!(r"^redirect(match|permanent|temp)?$").is_match(&directive.name));
        each.flat_map(|directive| self.noted(directive, || self.redirect(directive))).collect()
    }

    /// The routes, with the comments on what was reported meanwhile.
    pub fn noted(
        &self,
        directive: &Directive,
        read: impl FnOnce() -> Result<Vec<Route>, String>,
    ) -> Vec<Route> {
        let (routes, notes) = self.report.comments_on(|| self.report.keep(&directive.origin, read()));
        Some(Route { notes, ..Route::default() })
            .filter(|route| !route.notes.is_empty())
            .into_iter()
            .chain(routes.into_iter().flatten())
            .collect()
    }

    fn redirect(&self, directive: &Directive) -> Result<Vec<Route>, String> {
        let mut words = directive.words();
        let named = words.first().and_then(|word| status_named(word));
        let status = named
            .inspect(|_| _ = words.remove(0))
            .unwrap_or(if directive.name == "redirectpermanent" { 301 } else { 302 });
        let is_redirect = (300..400).contains(&status);
        // Within a section the path may be left out.
        let (path, to) = match words[..] {
            [path, to] if is_redirect => (Some(path), to),
            [to] if is_redirect => (None, to),
            [path] => (Some(path), ""),
            [] if !is_redirect => (None, ""),
            _ => return Err("it needs a path and a destination".into()),
        };
        let found = match path {
            Some(path) if directive.name == "redirectmatch" => {
                pcre::matching(Subject::Path, path, false, &directive.origin, self.report)
            }
            path => {
                Condition::from(path.map_or(Case::ALWAYS, |path| Case::path(Pattern::under(path)))).into()
            }
        };
        if !is_redirect {
            return Ok(Route::each(&found.condition, Settings::respond(status, "")?));
        }
        let fixed = |text: &str| Jump::new(&[Piece::Text(text.into())], !text.contains('?'));
        let jump = match path {
            None => self.jump(to, &Context::server(), None, None)?,
            Some(_) if directive.name == "redirectmatch" => {
                Jump::new(&plain_pieces(to, &found), !to.contains('?'))?
            }
            // Nothing follows the name of a file.
            Some(path) if to.contains(['?', '#']) || regex!(r"\.[a-z]{2,5}$").is_match(path) => fixed(to)?,
            Some(path) => Jump::moving(path, to)?,
        };
        Ok(jump.redirect(status)?.within(&found.condition))
    }
}

pub fn status_named(word: &str) -> Option<u16> {
    let named = [("permanent", 301), ("temp", 302), ("seeother", 303), ("gone", 410)];
    named
        .iter()
        .find(|(name, _)| word.eq_ignore_ascii_case(name))
        .map(|(_, status)| *status)
        .or(word.parse().ok())
}

/// Where only `$1` and its like have a meaning.
pub fn plain_pieces(text: &str, found: &Match) -> Vec<Piece> {
    let piece = |part: regex::Match| match (
        part.as_str().strip_prefix('$').filter(|digit| !digit.is_empty()),
        &found.groups,
    ) {
        (Some(digit), Some((subject, pattern))) if pattern.has_group(digit) => {
            Piece::Group(subject.clone(), pattern.clone(), digit.into())
        }
        (Some(_), _) => Piece::Text(String::new()),
        (None, _) => Piece::Text(part.as_str().into()),
    };
    regex!(r"\$\d?|[^$]+").find_iter(text).map(piece).collect()
}
