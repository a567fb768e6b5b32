//! `forecourt minify`, a child process of the server. It minifies its standard input to its standard output, within
//! limits on memory and CPU time.

use std::io::{self, Write};

use forecourt_command::Failure;
use rustix::process::{Resource, Rlimit, setrlimit};

/// The limit on CPU time. It matters only if the server is no longer there to kill this process.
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
        // This fails only if the limit is lower already.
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
