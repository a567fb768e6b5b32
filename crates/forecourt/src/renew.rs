//! `forecourt renew`, which has the running server order certificates now, and waits for the outcome.

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_config::HostPattern;
use forecourt_server::{Renewal, RenewalOutcome};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Order this host's certificate, even if it is not due [default: all that are missing or due]
    host: Option<HostPattern>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let host = args.host.as_ref().map(ToString::to_string);
    let certificates = args.common.config.connect(None)?.renew(host)?.certificates;
    let is_ok = certificates.iter().all(|renewal| renewal.outcome != RenewalOutcome::Failed);
    let lines: Vec<_> = certificates.iter().map(describe).collect();
    args.common.format.print(json!({ "ok": is_ok, "certificates": certificates }), lines.join("\n"));
    if is_ok { Ok(()) } else { Err(Failure::Reported) }
}

fn describe(Renewal { host, outcome, expires, error }: &Renewal) -> String {
    let expires = expires.as_deref().unwrap_or_default();
    match outcome {
        RenewalOutcome::Renewed => format!("{host} has a new certificate, valid until {expires}."),
        RenewalOutcome::NotDue => {
            format!("{host} is valid until {expires}, and is not due. Name it to renew it anyway.")
        }
        // The authority writes most of the cause, and must not write to the terminal itself.
        RenewalOutcome::Failed => {
            format!(
                "{host} got no new certificate: {}",
                error.as_deref().unwrap_or_default().replace(char::is_control, " ")
            )
        }
    }
}
