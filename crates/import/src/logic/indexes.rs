//! Index files and fallbacks, which nginx and Apache look up like a new request.
//!
//! There the file gets the handler and the settings of its own location. With Forecourt's `index` and `fallback` it
//! gets those of the URL that was asked for. Where the two differ, this module adds a rewrite to the file.

use std::path::PathBuf;

use toml::Value;

use super::precedence::Block;
use super::{Case, Condition, Fact, Pattern, Subject, Test, escape};
use crate::model::{NewUrl, Route, Settings, UrlPart, is_guard};
use crate::source::is_among;

/// The settings that make no difference to a script, and those that make none to a file.
const NOT_FOR_SCRIPTS: &str = "error_page.* charset default_type";
const NOT_FOR_FILES: &str =
    "error_page.* cache.* script_variables.* request_headers.* max_body origin_redirects cookie_*";

/// The files that a handler serves.
struct ServedFolder {
    folder: PathBuf,
    /// The URL prefix, if the folder is an `alias`.
    prefix: Option<Pattern>,
    index: Vec<String>,
}

impl ServedFolder {
    fn of(handler: &Route) -> Option<Self> {
        let settings = &handler.settings;
        let names = settings.get("index").filter(|_| handler.answers())?.as_array()?;
        let index = names.iter().filter_map(Value::as_str).map(str::to_owned).collect();
        match settings.text("alias") {
            Some(alias) => Some(Self { folder: alias.into(), prefix: handler.captures.clone(), index }),
            None => Some(Self { folder: settings.text("root")?.into(), prefix: None, index }),
        }
    }

    /// The template for the request's path with `name` after it, within the folder.
    fn template(&self, name: &str) -> String {
        match (&self.prefix, name) {
            (None, "") => "$path".into(),
            (None, _) => format!("${{path}}{name}"),
            (Some(_), _) => format!("/${{rest}}{name}"),
        }
    }

    fn has_file(&self, name: &str) -> Condition {
        Fact::File(self.folder.clone(), self.template(name)).into()
    }

    fn is_folder(&self) -> Condition {
        Fact::Folder(self.folder.clone(), self.template("")).into()
    }

    /// The requests for a folder that has none of the first `count` index files.
    fn lacks_index(&self, count: usize) -> Condition {
        self.index[..count]
            .iter()
            .fold(ends_in_slash().into(), |left: Condition, name| left.without(&self.has_file(name)))
    }

    fn routes(&self, route: Route, when: &Condition) -> Vec<Route> {
        Route { captures: self.prefix.clone(), ..route }.within(when)
    }
}

/// The paths that name a script, perhaps with more after it.
pub fn script_paths() -> Case {
    Case::path(Pattern::of(r"(?i)\.ph[a-z0-9]*(/|$)"))
}

/// The paths that have more after the name of a script.
pub fn with_path_info() -> Case {
    Case::path(Pattern::of(r"\.php/"))
}

fn ends_in_slash() -> Case {
    Case::path(Pattern::of("/$"))
}

/// The routes that send a folder without an index file to `rewrite`, as an absolute path among the indexes does.
pub fn last_resort(handler: &Route, rewrite: Route) -> Vec<Route> {
    let Some(served) = ServedFolder::of(handler) else { return Vec::new() };
    let mut routes = served.routes(rewrite, &served.lacks_index(served.index.len()).and(&served.is_folder()));
    // Forecourt adds the slash by itself only for a folder that has an index file.
    let with_slash = NewUrl::new(&[UrlPart::Variable("path"), UrlPart::Text("/".into())], true);
    if let Ok(redirect) = with_slash.and_then(|new_url| new_url.redirect(301)) {
        routes.extend(served.routes(redirect, &served.is_folder().without_case(&ends_in_slash())));
    }
    routes
}

/// Adds a rewrite for each index file and fallback that another block would treat differently.
pub fn spell_out(blocks: &mut [Block]) {
    for at in 0..blocks.len() {
        let has_folders = !blocks[at].is_closed() && !blocks[at].when.implies(&script_paths());
        let Some(mut handler) = blocks[at].handlers.last().filter(|_| has_folders).cloned() else {
            continue;
        };
        let Some(served) = ServedFolder::of(&handler) else { continue };
        let lookup = Lookup { blocks, at, handler: &handler };
        let mut rewrites = lookup.index_rewrites(&served);
        if let Some(routes) = lookup.fallback_rewrites(&served) {
            rewrites.extend(routes);
            handler.settings.set("fallback", "");
        }
        let handlers = &mut blocks[at].handlers;
        handlers.splice(handlers.len() - 1.., rewrites.into_iter().chain([handler]));
    }
}

/// One block's handler, among all blocks.
struct Lookup<'a> {
    blocks: &'a [Block],
    at: usize,
    handler: &'a Route,
}

impl Lookup<'_> {
    fn index_rewrites(&self, served: &ServedFolder) -> Vec<Route> {
        let (own, mut routes) = (&self.blocks[self.at].when, Vec::new());
        let runs_scripts = self.handler.settings.get("scripts") == Some(&true.into());
        for (count, name) in served.index.iter().enumerate().filter(|_| own.overlaps(&ends_in_slash())) {
            let Some(target) = index_paths(own, name) else { continue };
            let mut takers = self.takers(&target);
            if takers.any(|taker| {
                self.is_unlike(taker, &target, name, runs_scripts) && !self.is_hidden(taker, name)
            }) {
                let rewrite = Settings::one("rewrite", format!("${{path}}{name}")).into();
                routes.extend(served.routes(rewrite, &served.lacks_index(count).and(&served.has_file(name))));
            }
        }
        routes
    }

    fn fallback_rewrites(&self, served: &ServedFolder) -> Option<Vec<Route>> {
        let prefix = served.prefix.as_ref().and_then(Pattern::as_path).unwrap_or_default();
        let path = format!("{}{}", prefix.trim_end_matches('/'), self.handler.settings.text("fallback")?);
        let target = Case::path(Pattern::exact(&path));
        self.takers(&target).find(|taker| self.is_unlike(taker, &target, &path, true))?;
        let missing = served.has_file("").not();
        let missing = if served.index.is_empty() { missing } else { missing.without(&served.is_folder()) };
        Some(served.routes(Settings::one("rewrite", path).into(), &missing))
    }

    /// The other blocks that may get a request for `target`.
    fn takers<'b>(&'b self, target: &'b Case) -> impl Iterator<Item = &'b Block> {
        let sure = self.blocks.iter().position(|block| target.implies(&block.when));
        let candidates = self.blocks.iter().enumerate().take(sure.map_or(usize::MAX, |sure| sure + 1));
        candidates.filter(|(at, block)| *at != self.at && block.when.overlaps(target)).map(|(_, block)| block)
    }

    /// Whether the folders in which `taker` gets the file `name` belong to an earlier block than ours.
    fn is_hidden(&self, taker: &Block, name: &str) -> bool {
        let of_folder = Case(taker.when.0.iter().filter(|test| !goes_by_name(test, name)).cloned().collect());
        let both = self.blocks[self.at].when.and(&of_folder);
        both.is_none_or(|both| self.blocks[..self.at].iter().any(|earlier| both.implies(&earlier.when)))
    }

    /// Whether `taker` would answer `target`, the file `name`, otherwise than our block does. A refusal does not count,
    /// because guards also cover a file's own name.
    fn is_unlike(&self, taker: &Block, target: &Case, name: &str, runs_scripts: bool) -> bool {
        let asks_file =
            |route: &Route| route.when.has_fact(|fact| matches!(fact, Fact::File(..) | Fact::Folder(..)));
        let applies = |route: &&Route| route.when.overlaps(target) && !asks_file(route);
        let Some(theirs) = taker.handlers.iter().filter(applies).find(|route| route.settings.has_handler())
        else {
            return false;
        };
        if taker.is_closed() || theirs.settings.refusal().is_some() {
            return false;
        }
        let (ours, theirs, is_script) = (&self.handler.settings, &theirs.settings, name.ends_with(".php"));
        let differs = |key: &str| ours.get(key) != theirs.get(key);
        let runs_there = theirs.get("scripts") == Some(&true.into());
        let settings = |block: &Block| -> Vec<(Case, String, Value)> {
            let ignored = if is_script { NOT_FOR_SCRIPTS } else { NOT_FOR_FILES };
            let counts = |key: &str| key == "internal" || !(is_guard(key) || is_among(ignored, key));
            let each = block.settings.iter().filter(applies).flat_map(|route| {
                let pairs = route.settings.0.iter().filter(|(key, _)| counts(key));
                pairs.map(|(key, value)| (route.when.clone(), key.clone(), value.clone())).collect::<Vec<_>>()
            });
            each.collect()
        };
        ["root", "alias", "rewrite"].into_iter().any(differs)
            || (is_script && runs_there && (!runs_scripts || differs("pool")))
            || settings(taker) != settings(&self.blocks[self.at])
    }
}

/// The paths of the index files of this name in the folders that meet a case.
fn index_paths(folders: &Case, name: &str) -> Option<Case> {
    let mut patterns =
        folders.0.iter().filter(|test| test.holds).filter_map(|test| test.pattern_for(&Subject::Path));
    if let Some([only]) = patterns.find_map(Pattern::texts).as_deref() {
        return Some(Case::path(Pattern::exact(&format!("{only}{name}"))));
    }
    let of_folder = Case(folders.0.iter().filter(|test| !goes_by_name(test, name)).cloned().collect());
    of_folder.and(&Case::path(Pattern::of(&format!("/{}$", escape(name)))))
}

/// Whether a test can tell a folder from the file of this name in it.
fn goes_by_name(test: &Test, name: &str) -> bool {
    test.pattern_for(&Subject::Path).is_some_and(|pattern| {
        let last_segment =
            pattern.as_path().map(|path| path.rsplit('/').next().unwrap_or_default().to_owned());
        last_segment.is_none_or(|start| !start.is_empty() && name.starts_with(&start))
    })
}
