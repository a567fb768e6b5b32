//! `forecourt minify`: the server's child, which turns its standard input into its standard output.

use std::io::{self, Write};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::Failure;

/// It matters only if the server is no longer there to end us.
const CPU_SECONDS: u64 = 10;

#[derive(clap::Args)]
pub struct Args {
    language: Language,
    /// In bytes
    memory: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Css,
    Js,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    for (resource, limit) in
        [(Resource::Data, args.memory), (Resource::Cpu, CPU_SECONDS), (Resource::Core, 0)]
    {
        // It fails where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let source = io::read_to_string(io::stdin())?;
    let minified = match args.language {
        Language::Css => forecourt_minify::css(&source),
        Language::Js => forecourt_minify::javascript(&source),
    };
    let mut output = io::stdout();
    output.write_all(minified.map_err(Failure::Failed)?.as_bytes())?;
    Ok(output.flush()?)
}
