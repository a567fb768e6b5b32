//! Translates Apache's URL mapping, which comes before any section: a path leads to a proxy, a redirect, an alias or
//! the document root.

use std::path::PathBuf;

use super::Translator;
use super::rewrite::Context;
use crate::logic::pcre::{self, Match};
use crate::logic::{Case, Condition, Pattern, Subject, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart};
use crate::report::SourceLine;
use crate::source::{Directive, all_named};

/// Some of a host's requests, and the directory or proxy that they are mapped to.
#[derive(Clone)]
pub struct Mapping {
    pub when: Condition,
    /// The URL path that stands for the directory.
    pub prefix: Option<String>,
    pub target: MappedTo,
    /// The route that answers. For files it has `root`, `alias` or `cgi`.
    pub handler: Route,
    pub source: SourceLine,
}

/// A directory of files, a directory of CGI scripts, or a proxy's URL.
#[derive(Clone)]
pub enum MappedTo {
    Folder(PathBuf),
    Scripts(PathBuf),
    Proxy(String),
}

impl Mapping {
    /// The URL prefix without a slash at its end, or "" if there is none.
    pub fn bare_prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or_default().trim_end_matches('/')
    }
}

impl Translator<'_, '_> {
    /// The mappings to files: the aliases in their order, and then the document root.
    pub fn file_mappings(&self, source: &SourceLine) -> Vec<Mapping> {
        let mut aliases: Vec<_> = all_named(&self.all, "alias aliasmatch scriptalias").collect();
        // A host's own aliases come before the main server's.
        aliases.sort_by_key(|alias| !self.own.contains(&alias.source));
        let mapping = |alias: &Directive| self.report.or_lost(&alias.source, self.alias(alias));
        let mut mappings: Vec<_> = aliases.into_iter().filter_map(mapping).collect();
        let root = self.document_root();
        let handler = Settings::one("root", root.display().to_string()).into();
        mappings.push(Mapping {
            when: Condition::always(),
            prefix: Some("/".into()),
            target: MappedTo::Folder(root),
            handler,
            source: source.clone(),
        });
        mappings
    }

    fn alias(&self, alias: &Directive) -> Result<Mapping, String> {
        let ([path, name], source) =
            (alias.words().try_into().map_err(|_| "it needs a path and a folder")?, alias.source.clone());
        let (folder, is_pattern) = (self.path(name), alias.name == "aliasmatch");
        if !is_pattern && !folder.is_file() {
            let when = Pattern::under(path);
            let (key, target) = match &*alias.name {
                "alias" => ("alias", MappedTo::Folder(folder.clone())),
                _ => ("cgi", MappedTo::Scripts(folder.clone())),
            };
            when.as_path().ok_or("this is not a plain path")?;
            let settings = Settings::one(key, folder.display().to_string());
            let handler = Route { captures: Some(when.clone()), ..settings.into() };
            let when = Case::path(when).into();
            return Ok(Mapping { when, prefix: Some(path.into()), target, handler, source });
        }
        // The alias names one file, or a file that a pattern picks.
        let found = if is_pattern {
            pcre::matching(Subject::Path, path, false, &source, self.report)
        } else {
            Condition::from(Case::path(Pattern::exact(path))).into()
        };
        let (root, rest) =
            name.split_at(name.find('$').or(name.rfind('/')).ok_or("this is not a file's whole name")?);
        let mut handler =
            NewUrl::new(&plain_pieces(&format!("/{}", rest.trim_start_matches('/')), &found), true)?
                .rewrite()?;
        handler.make_last();
        handler.settings.set("root", self.path(root).display().to_string());
        let target = MappedTo::Folder(self.path(root));
        Ok(Mapping { when: found.condition, prefix: None, target, handler, source })
    }

    /// The folders that `XSendFilePath` names, in the host or in one of its sections.
    pub fn sendfile_folders(&self) -> Vec<PathBuf> {
        let inner = self.all.iter().flat_map(Directive::children);
        let paths = self.all.iter().chain(inner).filter(|directive| directive.name == "xsendfilepath");
        paths.map(|directive| self.path(directive.arg(0))).collect()
    }

    /// An internal route for each of those folders, since `X-Sendfile` may name only a file under such a route.
    pub fn sendfile_routes(&self) -> Vec<Route> {
        let route = |(number, folder): (usize, PathBuf)| {
            let prefix = Pattern::under(&format!("/x-sendfile-{number}/"));
            let settings = Settings::one("alias", folder.display().to_string()).with("internal", true);
            Route { captures: Some(prefix.clone()), ..Route::new(Case::path(prefix), settings) }
        };
        (1..).zip(self.sendfile_folders()).map(route).collect()
    }

    /// The file that a URL path of the host is mapped to.
    pub fn file_for(&self, path: &str) -> PathBuf {
        let aliased = self.all.iter().filter(|directive| directive.name == "alias").find_map(|alias| {
            Some(self.path(&format!("{}{}", alias.arg(1), path.strip_prefix(alias.arg(0))?)))
        });
        aliased.unwrap_or_else(|| self.document_root().join(path.trim_start_matches('/')))
    }

    /// The routes for mod_alias's redirects among these directives.
    pub fn redirects(&self, directives: &[Directive]) -> Vec<Route> {
        let each = all_named(directives, "redirect redirectmatch redirectpermanent redirecttemp");
        each.flat_map(|directive| self.noted(directive, || self.redirect(directive))).collect()
    }

    /// The routes that `read` gives, after an empty route with the comments on what it reported.
    pub fn noted(
        &self,
        directive: &Directive,
        read: impl FnOnce() -> Result<Vec<Route>, String>,
    ) -> Vec<Route> {
        let (routes, notes) = self.report.comments_on(|| self.report.or_lost(&directive.source, read()));
        Route::for_notes(notes).into_iter().chain(routes.into_iter().flatten()).collect()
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
                pcre::matching(Subject::Path, path, false, &directive.source, self.report)
            }
            path => {
                Condition::from(path.map_or(Case::ALWAYS, |path| Case::path(Pattern::under(path)))).into()
            }
        };
        if !is_redirect {
            return Ok(Route::each(&found.condition, Settings::respond(status, "")?));
        }
        let fixed = |text: &str| NewUrl::new(&[UrlPart::Text(text.into())], !text.contains('?'));
        let new_url = match path {
            None => self.new_url(to, &Context::server(), None, None)?,
            Some(_) if directive.name == "redirectmatch" => {
                NewUrl::new(&plain_pieces(to, &found), !to.contains('?'))?
            }
            // Nothing follows the name of a file.
            Some(path) if to.contains(['?', '#']) || regex!(r"\.[a-z]{2,5}$").is_match(path) => fixed(to)?,
            Some(path) => NewUrl::moving(path, to)?,
        };
        Ok(new_url.redirect(status)?.within(&found.condition))
    }
}

/// The status for a number, or for a word such as `permanent`.
pub fn status_named(word: &str) -> Option<u16> {
    let named = [("permanent", 301), ("temp", 302), ("seeother", 303), ("gone", 410)];
    let found = named.iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
    found.map(|(_, status)| *status).or(word.parse().ok())
}

/// Splits a destination in which only `$1` and similar groups have a meaning.
pub fn plain_pieces(text: &str, found: &Match) -> Vec<UrlPart> {
    let piece = |part: regex::Match| match (
        part.as_str().strip_prefix('$').filter(|digit| !digit.is_empty()),
        &found.groups,
    ) {
        (Some(digit), Some((subject, pattern))) if pattern.has_group(digit) => {
            UrlPart::Group(subject.clone(), pattern.clone(), digit.into())
        }
        (Some(_), _) => UrlPart::Text(String::new()),
        (None, _) => UrlPart::Text(part.as_str().into()),
    };
    regex!(r"\$\d?|[^$]+").find_iter(text).map(piece).collect()
}
