//! The files that `include` names, which hold further pools, queues and sites.
//!
//! They are read together with the main file and kept in its [`Source`], so a server that restarts after a crash gets
//! them as they were at the last reload. Their tables are merged into the main file's before anything is checked.
//! `layout.rs` tells from a value's position which file it came from.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::de::DeTable;

use crate::file::{File, SiteTable};
use crate::job::JobQueueTable;
use crate::layout::Layout;
use crate::pool::PoolTable;
use crate::problem::Problem;
use crate::schema::keys_of;
use crate::source::MAX_FILE;
use crate::value::{List, Spanned};
use crate::{ConfigError, Profile, Source};

const MAX_DEPTH: usize = 8;
const MAX_FILES: usize = 5000;
const ALLOWED_KEYS: [&str; 4] = ["include", "pool", "queue", "site"];

/// The tables of an included file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct IncludedFile {
    /// This has been followed when the file was read.
    #[serde(rename = "include")]
    _include: List<String>,
    pool: BTreeMap<String, Spanned<PoolTable>>,
    queue: BTreeMap<String, Spanned<JobQueueTable>>,
    site: Vec<Spanned<SiteTable>>,
}

/// Follows `include` from file to file, depth first.
#[derive(Default)]
struct IncludeReader {
    files: Vec<Source>,
    /// The real paths of all files so far, and of those that lead to the one being read.
    seen: HashSet<PathBuf>,
    ancestors: Vec<PathBuf>,
    bytes: usize,
}

impl Source {
    /// Reads the included files, unless they have been read already.
    pub(crate) fn read_included(&mut self) -> Result<(), Box<ConfigError>> {
        if self.included.is_some() {
            return Ok(());
        }
        let own = self.path().canonicalize().unwrap_or_default();
        let mut reader = IncludeReader { bytes: self.text.len(), ..IncludeReader::default() };
        reader.seen.insert(own.clone());
        reader.follow(self, own, self)?;
        // `sites/*.toml` also matches a profile that lies beside the sites.
        let profiles: HashSet<_> =
            reader.files.iter().chain([&*self]).flat_map(Self::named_profile_paths).collect();
        reader.files.retain(|file| !profiles.contains(&file.path()));
        self.included = Some(reader.files);
        Ok(())
    }

    /// The included files, in the order in which their sites follow the main file's.
    pub(crate) fn included(&self) -> &[Self] {
        self.included.as_deref().unwrap_or_default()
    }

    /// Whether the configuration has sites or pools in other files.
    pub fn has_included_files(&self) -> bool {
        !self.included().is_empty()
    }

    /// Adds the tables of the included files to those of the main file.
    pub(crate) fn merge_included(&self, all: &mut File) -> Result<(), Box<ConfigError>> {
        for (source, offset) in self.placed_files().skip(1) {
            let IncludedFile { pool, queue, mut site, .. } = source.parse_at(offset, check_keys)?;
            for name in site.iter_mut().filter_map(|site| site.get_mut().profile.as_mut()) {
                if Profile::is_file(name.get_ref()) {
                    *name.get_mut() = source.profile_path(name.get_ref()).to_string_lossy().into();
                }
            }
            self.merge_named("pool", &mut all.pool, pool)?;
            self.merge_named("queue", &mut all.queue, queue)?;
            all.site.extend(site);
        }
        Ok(())
    }

    fn merge_named<T>(
        &self,
        kind: &str,
        all: &mut BTreeMap<String, Spanned<T>>,
        more: BTreeMap<String, Spanned<T>>,
    ) -> Result<(), Box<ConfigError>> {
        for (name, table) in more {
            if let Some(earlier) = all.get(&name) {
                let other = Layout::of(self).describe(earlier.span().start);
                let problem = Problem::at(table.span(), format!("there is a {kind} named `{name}` already"));
                return Err(self.report(problem.help(format!("the other is at {other}"))));
            }
            all.insert(name, table);
        }
        Ok(())
    }

    /// The entries of this file's own `include`.
    fn include_list(&self) -> Result<Option<Spanned<List<String>>>, Box<ConfigError>> {
        #[derive(Deserialize)]
        struct IncludeOnly {
            include: Option<Spanned<List<String>>>,
        }
        if !self.text.contains("include") {
            return Ok(None);
        }
        let file: IncludeOnly = toml::from_str(&self.text).map_err(|error| self.report_toml(&error))?;
        Ok(file.include)
    }
}

impl IncludeReader {
    /// Reads the files that `parent` includes. `real_path` is its own, and `main` is the main file.
    fn follow(&mut self, parent: &Source, real_path: PathBuf, main: &Source) -> Result<(), Box<ConfigError>> {
        let Some(list) = parent.include_list()? else { return Ok(()) };
        let wrong = |message: String| parent.report(Problem::at(list.span(), message));
        self.ancestors.push(real_path);
        for entry in list.get_ref().iter() {
            for path in files_named_by(entry, &parent.folder).map_err(wrong)? {
                let name = name_in_reports(&path, main);
                let Some(real_path) = self.admit(&path, &name, has_wildcard(entry)).map_err(wrong)? else {
                    continue;
                };
                let file = Source::read_as(name, &path, MAX_FILE)
                    .map_err(|error| if error.line.is_some() { error } else { wrong(error.message) })?;
                self.bytes += file.text.len();
                if self.bytes as u64 > MAX_FILE {
                    let (name, limit) = (&file.name, MAX_FILE >> 20);
                    return Err(wrong(format!("with {name}, all files together are larger than {limit} MB")));
                }
                self.files.push(file.clone());
                self.follow(&file, real_path, main)?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    /// Checks that a file may be read, and returns its real path. `None` if it has been read before.
    fn admit(&mut self, path: &Path, name: &str, is_wildcard: bool) -> Result<Option<PathBuf>, String> {
        let real_path = path.canonicalize().map_err(|error| format!("cannot read {name}: {error}"))?;
        if self.ancestors.contains(&real_path) && !is_wildcard {
            return Err(format!("{name} would include itself"));
        }
        if !self.seen.insert(real_path.clone()) {
            return Ok(None);
        }
        if real_path.is_dir() {
            Err(format!("{name} is a folder: end it with `/*.toml` to include its files"))
        } else if !real_path.is_file() {
            Err(format!("{name} is not an ordinary file"))
        } else if self.ancestors.len() > MAX_DEPTH {
            Err(format!("{name} is too deep: files can include each other to a depth of {MAX_DEPTH}"))
        } else if self.files.len() == MAX_FILES {
            Err(format!("a configuration can include up to {MAX_FILES} files"))
        } else {
            Ok(Some(real_path))
        }
    }
}

fn has_wildcard(entry: &str) -> bool {
    entry.contains(['*', '?', '['])
}

/// The files that one entry of `include` names, in the order of their names. A wildcard may match none. It leaves out
/// hidden files, which editors make for their own use.
fn files_named_by(entry: &str, folder: &Path) -> Result<Vec<PathBuf>, String> {
    if !has_wildcard(entry) {
        return Ok(vec![folder.join(entry).components().collect()]);
    }
    if entry.contains("**") {
        return Err(format!("`{entry}` has `**`: write a `*` for each level, as in \"*/site.toml\""));
    }
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(entry);
    let pattern: PathBuf = pattern.components().collect();
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("`{entry}` is not a valid pattern: {}", error.msg))?;
    // A link to a removed customer's file must not keep the others from starting.
    let is_no_file = |path: &PathBuf| path.is_dir() || path.try_exists().is_ok_and(|exists| !exists);
    let paths = paths.filter(|path| !path.as_ref().is_ok_and(is_no_file));
    // One more than the limit is enough to tell that it has been passed. The main file may be among them.
    let paths: Result<Vec<_>, _> = paths.take(MAX_FILES + 2).collect();
    paths.map_err(|error| format!("cannot read the folder {}: {}", error.path().display(), error.error()))
}

/// An included file's name, written from the same place as the main file's.
fn name_in_reports(path: &Path, main: &Source) -> String {
    let start = Path::new(&main.name).parent().unwrap_or(Path::new(""));
    path.strip_prefix(&main.folder).map_or(path.into(), |inner| start.join(inner)).display().to_string()
}

/// Refuses the keys that concern the whole server.
fn check_keys(file: &DeTable) -> Result<(), Problem> {
    let Some(key) = file.keys().find(|key| !ALLOWED_KEYS.contains(&key.get_ref().as_ref())) else {
        return Ok(());
    };
    if !keys_of::<File>(|_| true).iter().any(|known| known == key.get_ref()) {
        // The parser reports it, with a suggestion.
        return Ok(());
    }
    Err(Problem::at(key.span(), format!("an included file cannot have `{key}` at its top level"))
        .help("it holds pools, queues and sites; settings of the whole server belong in the main file"))
}
