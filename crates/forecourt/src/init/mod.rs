//! `forecourt init`: setting an application up, and writing the file that serves it.

mod plone;
mod wordpress;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use forecourt_config::Source;

use crate::Failure;
use crate::output::Format;

const FILE_NAME: &str = "forecourt.toml";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    application: Application,
}

#[derive(clap::Subcommand)]
enum Application {
    /// Install Plone, and create a site or take one over
    Plone(plone::Args),
    /// Adopt a WordPress folder and its database
    Wordpress(wordpress::Args),
}

impl Args {
    pub fn format(&self) -> &Format {
        match &self.application {
            Application::Plone(args) => &args.format,
            Application::Wordpress(args) => &args.format,
        }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    match &args.application {
        Application::Plone(args) => plone::run(args),
        Application::Wordpress(args) => wordpress::run(args),
    }
}

/// Writes the folder's `forecourt.toml` once it has passed the checks, and never over one that exists.
fn write_file(folder: &Path, text: &str) -> Result<PathBuf, Failure> {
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

fn already_there(path: &Path) -> Failure {
    Failure::Failed(format!(
        "{} exists already, and is left as it is\nmove it away to get a new one",
        path.display()
    ))
}

/// As a TOML value.
fn quoted(text: impl ToString) -> toml::Value {
    text.to_string().into()
}
