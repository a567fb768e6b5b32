//! What is wrong with a key or certificate file, in words for the operator.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A problem with one file. It displays as the path and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct TlsProblem {
    /// Nothing can be served with this file. Otherwise it can be served, but visitors will see a warning.
    pub is_fatal: bool,
    file: PathBuf,
    cause: String,
}

impl TlsProblem {
    /// A problem that keeps the file from being used.
    pub(crate) fn fatal(file: &Path, cause: impl Display) -> Self {
        Self { is_fatal: true, file: file.into(), cause: cause.to_string() }
    }

    /// A problem with which the file is still served.
    pub(crate) fn warning(file: &Path, cause: impl Display) -> Self {
        Self { is_fatal: false, ..Self::fatal(file, cause) }
    }
}
