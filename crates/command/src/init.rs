//! Writing the configuration file for a new site, whichever application `forecourt init` has set up.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use forecourt_config::{Listen, Source};

use crate::Failure;

/// The name of the configuration file, unless `-c` gives another.
pub const FILE_NAME: &str = "forecourt.toml";
/// Where a server listens unless `--listen` says otherwise.
pub const DEFAULT_LISTEN: Listen = Listen(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8000));

/// Writes the folder's `forecourt.toml` once it has passed the checks, and never over one that exists.
pub fn write_file(folder: &Path, text: &str) -> Result<PathBuf, Failure> {
    let path = folder.join(FILE_NAME);
    Source::new(FILE_NAME, folder, text).plan()?;
    let failed = |error: std::io::Error| match error.kind() {
        ErrorKind::AlreadyExists => already_there(&path),
        _ => Failure::Failed(format!("cannot write {}: {error}", path.display())),
    };
    let mut file = File::create_new(&path).map_err(failed)?;
    // Half a file would stand in the way of the next try.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(&path))).map_err(failed)?;
    Ok(path)
}

/// The failure for a configuration file that exists already.
pub fn already_there(path: &Path) -> Failure {
    let path = path.display();
    Failure::Failed(format!("{path} exists already, and is left as it is\nmove it away to get a new one"))
}

/// A string as a TOML value, which displays with its quotes and escapes.
pub fn quoted(text: impl ToString) -> toml::Value {
    text.to_string().into()
}
