//! Files, the files that they include, and the directives in them.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use forecourt_config::decode_text;

use crate::report::{Origin, Report, printable};

const MAX_FILE: u64 = 16 << 20;
const MAX_TOTAL: usize = 64 << 20;
const MAX_FILES: usize = 20_000;
/// Of blocks, of includes, and of brackets.
pub(crate) const MAX_DEPTH: usize = 32;

/// A file that cannot be read, or is not valid in its own language.
#[derive(Debug, PartialEq)]
pub struct Error {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Clone)]
pub(crate) struct File {
    /// What reports call it.
    pub name: Rc<str>,
    /// Absolute.
    pub path: PathBuf,
    pub text: String,
}

/// One of nginx, Apache or HAProxy.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Option<Vec<Directive>>,
    pub origin: Origin,
}

pub(crate) struct Loader<'a> {
    pub report: &'a Report,
    /// The real paths of the files that are being included.
    open: Vec<PathBuf>,
    included: Vec<PathBuf>,
    files: usize,
    bytes: usize,
}

impl<'a> Loader<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self { report, open: Vec::new(), included: Vec::new(), files: 0, bytes: 0 }
    }

    pub fn read(&mut self, path: &Path, wanted_by: Option<&Origin>) -> Result<File, Error> {
        let name = path.display().to_string();
        let fail = |cause: String| match wanted_by {
            Some(origin) => origin.error(format!("cannot read {name}: {cause}")),
            None => Error { file: name.clone(), line: None, message: format!("cannot read it: {cause}") },
        };
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| fail(error.to_string()))?;
        if bytes.len() as u64 > MAX_FILE {
            return Err(fail(format!("it is larger than {} MB", MAX_FILE >> 20)));
        }
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes.len());
        if self.files > MAX_FILES || self.bytes > MAX_TOTAL {
            return Err(fail(format!("{MAX_FILES} files or {} MB have been read already", MAX_TOTAL >> 20)));
        }
        Ok(File { path: absolute(path), name: name.into(), text: decode_text(&bytes) })
    }

    /// Lets `read` have a file, unless that is what has led to it.
    pub fn include<T>(
        &mut self,
        path: &Path,
        origin: &Origin,
        read: impl FnOnce(&mut Self, &File) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let file = self.read(path, Some(origin))?;
        if self.open.contains(&real(path)) {
            return Err(origin.error(format!("the includes go in a circle, back to {}", file.name)));
        }
        if self.open.len() > MAX_DEPTH {
            return Err(origin.error(format!("the includes are more than {MAX_DEPTH} deep")));
        }
        self.within(&file, read)
    }

    pub fn within<T>(&mut self, file: &File, read: impl FnOnce(&mut Self, &File) -> T) -> T {
        self.open.push(real(&file.path));
        let outcome = read(self, file);
        self.included.extend(self.open.pop());
        outcome
    }

    /// A file that is both named and included counts once.
    pub fn has_read(&self, file: &File) -> bool {
        self.included.contains(&real(&file.path))
    }
}

/// The files that a name with wildcards stands for, in order. Without wildcards, the file if it exists.
pub(crate) fn expand(folder: &Path, name: &str) -> Vec<PathBuf> {
    if !has_wildcard(name) {
        return Vec::from_iter(Some(folder.join(name)).filter(|path| path.exists()));
    }
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(name.replace("**", "*"));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    // A folder that cannot be listed stays in, so that reading it fails aloud.
    let found = glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten();
    found.map(|path| path.unwrap_or_else(|error| error.path().into())).collect()
}

pub(crate) fn has_wildcard(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

/// Without a slash at its end.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into()).components().collect()
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

impl File {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Where the program's own relative paths start: the nearest folder that has its main file, or else this file's.
    pub fn home(&self, main_files: &[&str]) -> PathBuf {
        let is_home = |folder: &&Path| main_files.iter().any(|name| folder.join(name).is_file());
        self.folder().ancestors().take(3).find(is_home).unwrap_or(self.folder()).into()
    }

    pub fn origin(&self, line: usize, text: &str) -> Origin {
        Origin { file: self.name.clone(), line, text: text.into() }
    }

    pub fn error(&self, line: usize, message: impl Into<String>) -> Error {
        self.origin(line, "").error(message)
    }
}

impl Origin {
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { file: self.file.to_string(), line: Some(self.line), message: printable(&message.into()) }
    }
}

impl Directive {
    /// Empty if there is none.
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    pub fn words(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    pub fn children(&self) -> &[Directive] {
        self.block.as_deref().unwrap_or_default()
    }

    /// Whether it, or one within it, is of this kind.
    pub fn has(&self, is_wanted: &dyn Fn(&Directive) -> bool) -> bool {
        is_wanted(self) || self.children().iter().any(|child| child.has(is_wanted))
    }
}

/// Whether a name is among some that are set apart by spaces. One that ends in `*` stands for all that start so.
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
