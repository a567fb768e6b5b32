//! Translates the configuration of nginx, Apache, HAProxy and Varnish into a `forecourt.toml`.
//!
//! A translator for each program adds servers to one [`model`], with routes that already have Forecourt's meaning. The
//! translators use [`logic`] to get there from rules such as "the first location wins" or "the last section wins".
//! [`finish`] then merges the servers into sites and prints them.
//!
//! Whatever changes behaviour is carried over or reported, and only what is known to be harmless is called needless.
//! An import fails closed: where a rule cannot be translated, the requests that it might have refused are refused.

mod apache;
mod differences;
mod finish;
mod haproxy;
mod logic;
mod model;
mod nginx;
mod program;
mod report;
mod source;
mod varnish;

use std::path::{Path, PathBuf};

use forecourt_config::Source;

pub use program::Program;
pub use report::{ImportFinding, Severity};
pub use source::Error;

use model::Model;
use report::Reporter;
use source::Loader;

/// What the operator can say about an import.
#[derive(Default)]
pub struct Options {
    /// The program that the files belong to. With `None`, it is guessed from each file.
    pub from: Option<Program>,
    /// The ports whose servers are imported. If there are none, the public HTTP and HTTPS ports are chosen.
    pub ports: Vec<u16>,
    /// The port on which Varnish listens, which VCL does not say.
    pub varnish_port: Option<u16>,
}

/// The result of an import.
pub struct Import {
    /// The text of the new configuration file.
    pub toml: String,
    /// What was left out or changed, sorted by file and line.
    pub findings: Vec<ImportFinding>,
    /// Why `check` refuses the result on this machine, which may lack the directories and files that it names.
    pub refusal: Option<String>,
}

impl Import {
    /// Whether nothing that changes behaviour was left out.
    pub fn is_whole(&self) -> bool {
        self.findings.iter().all(|finding| finding.weight != Severity::Lost)
    }
}

/// Translates these files and all that they include. Files of several programs are merged into one configuration.
pub fn import(paths: &[PathBuf], options: &Options) -> Result<Import, Error> {
    let (report, mut model) = (Reporter::default(), Model::default());
    let mut loader = Loader::new(&report);
    let mut files = Vec::new();
    for path in paths {
        let file = loader.read(path, None)?;
        if file.text.trim().is_empty() {
            return Err(file.error(1, "the file is empty"));
        }
        match varnish::port_in_service(&file.text) {
            Some(port) => model.varnish_port = Some(port),
            None => files.push((options.from.map_or_else(|| Program::of(&file), Ok)?, file)),
        }
    }
    model.varnish_port = options.varnish_port.or(model.varnish_port);
    let mut programs: Vec<Program> = Vec::new();
    for (program, _) in &files {
        if programs.contains(program) {
            continue;
        }
        programs.push(*program);
        let own: Vec<_> = files.iter().filter(|(other, _)| other == program).map(|(_, file)| file).collect();
        let read = match program {
            Program::Nginx => nginx::read,
            Program::Apache => apache::read,
            Program::Haproxy => haproxy::read,
            Program::Varnish => varnish::read,
        };
        read(&own, &mut loader, &mut model)?;
        model.notes.extend(report.take_comments());
    }
    let names: Vec<_> = files.iter().map(|(_, file)| &*file.name).collect();
    let toml = finish::finish(model, &names, &options.ports, &report);
    let refusal = Source::new("the result", Path::new("."), &toml).plan().err();
    let refusal = refusal.map(|error| match error.line {
        Some(line) => format!("line {line}: {}", error.message),
        None => error.message,
    });
    Ok(Import { toml, findings: report.into_findings(), refusal })
}
