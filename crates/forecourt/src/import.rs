//! `forecourt import`. The converted configuration goes to standard output, and the notes on it to standard error.

use std::path::PathBuf;

use forecourt_command::Failure;
use forecourt_command::output::{self, Format, counted};
use forecourt_import::{Import, ImportFinding, Options, Program, Severity};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Files of nginx, Apache, HAProxy or Varnish. Those of a chain are folded into one
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Whose files they are, if that cannot be told: nginx, apache, haproxy or varnish
    #[arg(long, value_name = "PROGRAM")]
    from: Option<Program>,
    /// Import the servers on this port, instead of those on 80 and 443. It can be repeated
    #[arg(long)]
    port: Vec<u16>,
    /// Where Varnish listens, which its VCL does not say
    #[arg(long, value_name = "PORT")]
    varnish_port: Option<u16>,
    /// Also list the directives that Forecourt has no need of
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let options = Options { from: args.from, ports: args.port.clone(), varnish_port: args.varnish_port };
    let import =
        forecourt_import::import(&args.files, &options).map_err(|error| Failure::Usage(error.to_string()))?;
    if args.format.json {
        let Import { toml, findings, refusal } = &import;
        output::json(
            &json!({ "ok": import.is_whole(), "toml": toml, "findings": findings, "check": refusal }),
        );
    } else {
        output::line(import.toml.trim_end());
        report(&import, args.verbose);
    }
    if import.is_whole() { Ok(()) } else { Err(Failure::Reported) }
}

fn report(import: &Import, is_verbose: bool) {
    let is_shown = |finding: &&ImportFinding| is_verbose || finding.weight != Severity::Needless;
    import.findings.iter().filter(is_shown).for_each(output::note);
    let count = |weight| import.findings.iter().filter(|finding| finding.weight == weight).count();
    output::note(format_args!(
        "{} left out, {}, and {} that Forecourt has no need of.",
        counted(count(Severity::Lost), "thing"),
        counted(count(Severity::Note), "note"),
        counted(count(Severity::Needless), "directive"),
    ));
    if let Some(refusal) = &import.refusal {
        output::note(format_args!("The result does not pass `check` on this machine yet: {refusal}"));
    }
}
