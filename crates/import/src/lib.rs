//! The configuration of nginx, Apache, HAProxy and Varnish, turned into ours.
//!
//! A reader for each program fills one [`model`] with servers, whose routes already mean what ours mean. [`logic`] is how
//! they get there from "the first location wins" or "the last section wins". [`finish`] folds the servers into sites,
//! and prints them.

mod apache;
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
pub use report::{Finding, Weight};
pub use source::Error;

use model::Model;
use report::Report;
use source::Loader;

#[derive(Default)]
pub struct Options {
    /// Whose files they are, if not as they look.
    pub from: Option<Program>,
    /// Which ports' servers to import, if not the usual ones.
    pub ports: Vec<u16>,
    pub varnish_port: Option<u16>,
}

pub struct Import {
    pub toml: String,
    /// By file and line.
    pub findings: Vec<Finding>,
    /// Why `check` refuses the result on this machine, which may lack the folders and files that it names.
    pub refusal: Option<String>,
}

impl Import {
    /// Whether nothing that changes behaviour was left out.
    pub fn is_whole(&self) -> bool {
        self.findings.iter().all(|finding| finding.weight != Weight::Lost)
    }
}

pub fn import(paths: &[PathBuf], options: &Options) -> Result<Import, Error> {
    let (report, mut model) = (Report::default(), Model::default());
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
