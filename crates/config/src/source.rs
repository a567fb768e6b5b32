//! The text of a configuration, and the entry points that parse and check it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use toml_parser::lexer::TokenKind;

use crate::cache::CacheTable;
use crate::file::File;
use crate::layout::Layout;
use crate::problem::Problem;
use crate::rules::MAX_BODY;
use crate::table::Setting;
use crate::value::{Spanned, unplaced};
use crate::{ConfigError, Plan, Tolerance, WorkerNode, check, flatten, profile, text};

pub(crate) const MAX_FILE: u64 = 16 << 20;

/// The text of a configuration, with its name and directory. It is passed between processes as JSON.
#[derive(Clone, Default, serde::Deserialize, serde::Serialize)]
pub struct Source {
    /// The name that error reports use.
    pub(crate) name: String,
    /// The directory at which relative paths start.
    pub(crate) folder: PathBuf,
    pub(crate) text: String,
    /// Whether the program generated the text, so that its line numbers mean nothing to the operator.
    #[serde(default)]
    pub(crate) is_made_up: bool,
    /// The profile files that the sites name. The key is that name, or the absolute path for a site in an included file.
    #[serde(default)]
    pub(crate) profiles: BTreeMap<String, Source>,
    /// All files that it includes, at any depth. `None` until they have been read.
    #[serde(default)]
    pub(crate) included: Option<Vec<Source>>,
    #[serde(default)]
    pub(crate) tolerance: Tolerance,
    /// What stands in for a missing top-level `user`.
    #[serde(default)]
    pub default_user: Option<String>,
}

/// Shows only the name, because the text may hold secrets.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Source {
    /// A source with this text, whose relative paths start at `folder`.
    pub fn new(name: &str, folder: &Path, text: &str) -> Self {
        Self { name: name.into(), folder: folder.into(), text: text::tidy(text), ..Self::default() }
            .with_other_files()
    }

    /// A file that cannot be read is reported by [`Self::plan`], so that commands can still find the running server.
    fn with_other_files(mut self) -> Self {
        let _ = self.read_other_files();
        self
    }

    fn read_other_files(&mut self) -> Result<(), Box<ConfigError>> {
        self.read_included()?;
        self.read_profiles()
    }

    /// The file's absolute path.
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(Path::new(&self.name).file_name().unwrap_or_default())
    }

    /// A source for generated settings that are in no file. Their paths start at the working directory.
    pub fn made_up(name: &str, table: &toml::Table) -> Self {
        Self { is_made_up: true, ..Self::new(name, Path::new(""), &table.to_string()) }
    }

    /// Reads a file of at most 16 MB, in UTF-8 or UTF-16 and with any line ends, and the files that it includes or
    /// names as profiles.
    pub fn read(path: &Path) -> Result<Self, Box<ConfigError>> {
        Self::read_text(path, MAX_FILE).map(Self::with_other_files)
    }

    /// Reads one file of up to `limit` bytes.
    pub(crate) fn read_text(path: &Path, limit: u64) -> Result<Self, Box<ConfigError>> {
        Self::read_as(path.display().to_string(), path, limit)
    }

    /// The same for a file that reports call `name`.
    pub(crate) fn read_as(name: String, path: &Path, limit: u64) -> Result<Self, Box<ConfigError>> {
        let unreadable = |error: std::io::Error| {
            let is_missing = error.kind() == ErrorKind::NotFound && limit == MAX_FILE;
            let help = is_missing.then_some("name another file with `-c FILE`");
            ConfigError::unreadable(name.clone(), format!("cannot read {name}: {error}"), help)
        };
        let bytes = text::read_limited(path, limit).map_err(unreadable)?;
        let path = std::path::absolute(path).map_err(unreadable)?;
        let (text, had_errors) = text::decode(&bytes);
        let source = Self { name, folder: path.parent().unwrap_or(&path).into(), text, ..Self::default() };
        // Zero bytes are valid UTF-8, but are the sign of UTF-16 without its byte-order mark.
        if had_errors || source.text.contains('\0') {
            source.check_undecoded_bytes()?;
        }
        Ok(source)
    }

    /// Parses and checks the text. This also reads the files that it names, such as error pages and secrets.
    pub fn plan(&self) -> Result<Plan, Box<ConfigError>> {
        let mut source = self.clone();
        let file = source.parse()?;
        let mut plan = check::plan(&file, &Layout::of(&source)).map_err(|problem| source.report(problem))?;
        plan.private_paths.extend(source.profiles.values().chain(source.included()).map(Self::path));
        plan.private_paths.extend(Path::new(&self.name).file_name().map(|name| self.folder.join(name)));
        if let Some(nodes) = &mut plan.nodes {
            nodes.private_paths.clone_from(&plan.private_paths);
        }
        Ok(Plan { source, ..plan })
    }

    /// The settings of a machine that only runs workers, or `None` if this is a front's file.
    pub fn worker_node(&self) -> Result<Option<WorkerNode>, Box<ConfigError>> {
        if !self.is_worker_node() {
            return Ok(None);
        }
        let file = toml::from_str(&self.text).map_err(|error| self.report_toml(&error))?;
        check::nodes::worker_node(&file, &self.folder).map(Some).map_err(|problem| self.report(problem))
    }

    /// Checks the text, whether it is a front's file or a worker node's.
    pub fn check(&self) -> Result<(), Box<ConfigError>> {
        self.worker_node()?.map_or_else(|| self.plan().map(drop), |_| Ok(()))
    }

    fn is_worker_node(&self) -> bool {
        self.text.contains("worker_node")
            && self.text.parse::<toml::Table>().is_ok_and(|file| file.contains_key("worker_node"))
    }

    /// Reads only `state_dir`, so that a running server can be found while the rest of its file has errors.
    pub fn state_dir(&self) -> Result<PathBuf, Box<ConfigError>> {
        #[derive(serde::Deserialize)]
        struct StateDirOnly {
            state_dir: Option<PathBuf>,
        }
        let outline: StateDirOnly = toml::from_str(&self.text).map_err(|error| self.report_toml(&error))?;
        Ok(self.folder.join(outline.state_dir.unwrap_or_else(|| File::default().state_dir)))
    }

    /// The same configuration as one file, with every default and profile written out.
    pub fn spelled_out(&self) -> Result<toml::Table, Box<ConfigError>> {
        let mut source = self.clone();
        let mut file = source.parse()?;
        for site in file.site.iter_mut().map(Spanned::get_mut) {
            site.cache.fill_from(&CacheTable::defaults());
            site.compress.get_or_insert(true);
            site.max_body.get_or_insert(MAX_BODY);
        }
        Ok(flatten::to_table(&file, &Layout::of(&source)))
    }

    fn parse(&mut self) -> Result<File, Box<ConfigError>> {
        if self.is_worker_node() {
            let problem = Problem::at(0..0, "this is the file of a worker node, which has no sites");
            return Err(self.report(problem.help("do this on the first machine")));
        }
        let mut file: File = toml::from_str(&self.text).map_err(|error| self.report_toml(&error))?;
        file.user = file.user.or(self.default_user.clone().map(unplaced));
        // A keeper of an earlier release sends the configuration without its other files.
        self.read_other_files()?;
        self.merge_included(&mut file)?;
        profile::spell_out(&mut file, &self.parse_profiles()?).map_err(|problem| self.report(problem))?;
        Ok(file)
    }

    /// Refuses bytes of another encoding, whose meaning would have to be guessed. In a comment they do no harm.
    fn check_undecoded_bytes(&self) -> Result<(), Box<ConfigError>> {
        let tokens = toml_parser::Source::new(&self.text).lex();
        for token in tokens.filter(|token| token.kind() != TokenKind::Comment) {
            let (start, end) = (token.span().start(), token.span().end());
            if self.text[start..end].contains([char::REPLACEMENT_CHARACTER, '\0']) {
                let problem = Problem::at(start..end, "this text is not UTF-8");
                return Err(self.report(problem.help("save the file as UTF-8")));
            }
        }
        Ok(())
    }

    pub(crate) fn report_toml(&self, error: &toml::de::Error) -> Box<ConfigError> {
        self.report(Problem::from_toml(error, &self.text, 0))
    }

    /// Turns a problem into an error that shows its line, in this file, an included one or a profile.
    pub(crate) fn report(&self, problem: Problem) -> Box<ConfigError> {
        let others = self.placed_files().skip(1).chain(self.placed_profiles());
        if let Some((file, offset)) = others.take_while(|(_, offset)| *offset <= problem.start()).last() {
            return file.report(problem.relative_to(offset));
        }
        let error = problem.into_error(&self.name, &self.text);
        if self.is_made_up {
            return ConfigError::unreadable(error.file, error.message, error.help.as_deref());
        }
        error
    }
}
