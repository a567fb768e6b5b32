//! `forecourt alerts`, which lists what is wrong now, or tries out the `[alerts]` table.

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_server::Trouble;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Send a test message to the webhook and the command in [alerts]
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let client = args.common.config.connect(None)?;
    if args.test {
        client.test_alerts()?;
        args.common.format.print(json!({ "ok": true }), "The test message has been sent.");
        return Ok(());
    }
    let troubles = client.troubles()?;
    let text = if troubles.is_empty() {
        "Nothing is wrong.".into()
    } else {
        troubles.iter().map(describe).collect::<Vec<_>>().join("\n")
    };
    args.common.format.print(json!({ "troubles": troubles }), text);
    Ok(())
}

/// A trouble's title, with its detail indented below it.
pub fn describe(trouble: &Trouble) -> String {
    trouble.detail.lines().fold(format!("{}.", trouble.title), |text, line| format!("{text}\n    {line}"))
}
