//! Reads configuration files and the files that they include, within limits on size, number and depth.

use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use forecourt_config::{decode_text, read_limited};

use crate::report::{Reporter, SourceLine, printable};

const MAX_FILE: u64 = 16 << 20;
const MAX_TOTAL: usize = 64 << 20;
const MAX_FILES: usize = 20_000;
/// The deepest nesting of blocks, of includes and of brackets.
pub(crate) const MAX_DEPTH: usize = 32;

/// A file that cannot be read, or is not valid in its own language.
#[derive(Debug, PartialEq)]
pub struct Error {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

/// The text of one file that is being imported.
#[derive(Clone)]
pub(crate) struct SourceFile {
    /// The name that reports use.
    pub name: Rc<str>,
    /// The absolute path.
    pub path: PathBuf,
    pub text: String,
}

/// A directive of nginx, Apache or HAProxy, with the block that it opens, if any.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Option<Vec<Directive>>,
    pub source: SourceLine,
}

/// Reads the files of one import, and keeps count of them.
pub(crate) struct Loader<'a> {
    pub report: &'a Reporter,
    /// The real paths of the files that are being included.
    open: Vec<PathBuf>,
    included: Vec<PathBuf>,
    files: usize,
    bytes: usize,
}

impl<'a> Loader<'a> {
    pub fn new(report: &'a Reporter) -> Self {
        Self { report, open: Vec::new(), included: Vec::new(), files: 0, bytes: 0 }
    }

    /// Reads one file. `wanted_by` is the directive that names it, where an error is then reported.
    pub fn read(&mut self, path: &Path, wanted_by: Option<&SourceLine>) -> Result<SourceFile, Error> {
        let name = path.display().to_string();
        let fail = |cause: String| match wanted_by {
            Some(source) => source.error(format!("cannot read {name}: {cause}")),
            None => Error { file: name.clone(), line: None, message: format!("cannot read it: {cause}") },
        };
        let bytes = read_limited(path, MAX_FILE).map_err(|error| fail(error.to_string()))?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes.len());
        if self.files > MAX_FILES || self.bytes > MAX_TOTAL {
            return Err(fail(format!("{MAX_FILES} files or {} MB have been read already", MAX_TOTAL >> 20)));
        }
        Ok(SourceFile { path: absolute(path), name: name.into(), text: decode_text(&bytes) })
    }

    /// Reads an included file and passes it to `read`. Fails if the includes form a cycle or are too deep.
    pub fn include<T>(
        &mut self,
        path: &Path,
        source: &SourceLine,
        read: impl FnOnce(&mut Self, &SourceFile) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let file = self.read(path, Some(source))?;
        if self.open.contains(&real(path)) {
            return Err(source.error(format!("the includes go in a circle, back to {}", file.name)));
        }
        if self.open.len() > MAX_DEPTH {
            return Err(source.error(format!("the includes are more than {MAX_DEPTH} deep")));
        }
        self.within(&file, read)
    }

    /// Calls `read` while the file counts as open, so that a cycle of includes back to it is noticed.
    pub fn within<T>(&mut self, file: &SourceFile, read: impl FnOnce(&mut Self, &SourceFile) -> T) -> T {
        self.open.push(real(&file.path));
        let outcome = read(self, file);
        self.included.extend(self.open.pop());
        outcome
    }

    /// Whether the file has been read already. A file that is both named and included is imported once.
    pub fn has_read(&self, file: &SourceFile) -> bool {
        self.included.contains(&real(&file.path))
    }
}

/// The files that a name with wildcards matches, in order. A name without wildcards gives its file, if that exists.
pub(crate) fn expand(folder: &Path, name: &str) -> Vec<PathBuf> {
    if !has_wildcard(name) {
        return Vec::from_iter(Some(folder.join(name)).filter(|path| path.exists()));
    }
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(name.replace("**", "*"));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // A directory that cannot be listed stays in the result, so that reading it gives an error.
    let found = glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten();
    found.map(|path| path.unwrap_or_else(|error| error.path().into())).collect()
}

/// Whether a file name is a shell pattern.
pub(crate) fn has_wildcard(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

/// Finds the last directive of this name, which is the one that counts.
pub(crate) fn last_named<'d>(block: &'d [Directive], name: &str) -> Option<&'d Directive> {
    block.iter().rfind(|directive| directive.name == name)
}

/// Lists the directives whose names are among `names`, as `is_among` reads them.
pub(crate) fn all_named<'d>(block: &'d [Directive], names: &str) -> impl Iterator<Item = &'d Directive> {
    block.iter().filter(move |directive| is_among(names, &directive.name))
}

/// The absolute path, without a trailing slash.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into()).components().collect()
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

impl SourceFile {
    /// The directory that holds the file.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The directory at which the program's relative paths start: the nearest one that has one of `main_files`, or else
    /// this file's.
    pub fn home(&self, main_files: &[&str]) -> PathBuf {
        let is_home = |folder: &&Path| main_files.iter().any(|name| folder.join(name).is_file());
        self.folder().ancestors().take(3).find(is_home).unwrap_or(self.folder()).into()
    }

    /// Describes a directive on this line of the file.
    pub fn line(&self, line: usize, text: &str) -> SourceLine {
        SourceLine { file: self.name.clone(), line, text: text.into() }
    }

    /// An error on this line of the file.
    pub fn error(&self, line: usize, message: impl Into<String>) -> Error {
        self.line(line, "").error(message)
    }
}

impl SourceLine {
    /// An error on this directive's line.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { file: self.file.to_string(), line: Some(self.line), message: printable(&message.into()) }
    }
}

impl Directive {
    /// Makes up a directive without a block, as if it had been written at `source`.
    pub fn new(name: &str, args: Vec<String>, source: &SourceLine) -> Self {
        Self { name: name.into(), args, block: None, source: source.clone() }
    }

    /// The argument at this index, or an empty string.
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    /// All arguments.
    pub fn words(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    /// The directives in its block.
    pub fn children(&self) -> &[Directive] {
        self.block.as_deref().unwrap_or_default()
    }

    /// Whether `is_wanted` accepts this directive or any directive within it.
    pub fn has(&self, is_wanted: &dyn Fn(&Directive) -> bool) -> bool {
        is_wanted(self) || self.children().iter().any(|child| child.has(is_wanted))
    }
}

/// Whether a list of names separated by spaces has this name. An entry that ends in `*` is a prefix.
pub(crate) fn is_among(names: &str, name: &str) -> bool {
    names
        .split_whitespace()
        .any(|known| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start)))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Error {}
