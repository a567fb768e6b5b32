//! What is wrong with a file, in words for its owner.

use std::fmt::Display;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct TlsProblem {
    /// Nothing can be served with this. Otherwise it can, but visitors will see a warning.
    pub is_fatal: bool,
    file: PathBuf,
    cause: String,
}

impl TlsProblem {
    pub(crate) fn fatal(file: &Path, cause: impl Display) -> Self {
        Self { is_fatal: true, file: file.into(), cause: cause.to_string() }
    }

    pub(crate) fn warning(file: &Path, cause: impl Display) -> Self {
        Self { is_fatal: false, ..Self::fatal(file, cause) }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }
}
