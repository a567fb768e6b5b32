//! The hook for an application that needs more on a node than a copy of its directory.
//!
//! Plone is the one such application. Its crate implements [`Packager`], and the program hands that to the link.

use std::io;
use std::path::{Path, PathBuf};

use forecourt_config::{Endpoint, PoolExport};
use serde_json::Value;

use crate::Tree;

/// Decides what a node gets of an application, and makes the copy runnable there. All methods may block.
pub trait Packager: Sync {
    /// On the first machine: a description of the interpreter that the application needs, and the files to copy.
    fn describe(&self, export: &PoolExport) -> io::Result<(Value, Vec<Tree>)>;
    /// On the first machine: the servers that the workers reach through tunnels, by the name of their socket on a node.
    fn services(&self, export: &PoolExport) -> Vec<(String, Endpoint)>;
    /// On a node, before the copy: an installed interpreter that fits the description.
    fn find_interpreter(&self, wanted: Value) -> io::Result<PathBuf>;
    /// On a node, after the copy: whatever else makes `dir` runnable with that interpreter.
    fn install(&self, dir: &Path, interpreter: &Path) -> io::Result<()>;
}
