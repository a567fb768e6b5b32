//! `forecourt explain`, which asks the running server what it would do with a request, and prints each step.

use forecourt_command::instance::CommonArgs;
use forecourt_command::{Failure, output};
use forecourt_server::Explanation;

#[derive(clap::Args)]
pub struct Args {
    /// As a visitor would ask for it; a bare path is on the first site
    url: String,
    /// A header of the request, as in 'Cookie: lang=de'
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let header = |line: &String| line.split_once(':').map(|(name, value)| (name.trim().into(), value.into()));
    let headers = args.headers.iter().map(header).collect::<Option<_>>();
    let headers =
        headers.ok_or_else(|| Failure::Usage("a header has no colon\nwrite -H 'Name: value'".into()))?;
    let explanation = args.common.config.connect(Some(&args.url))?.explain(&args.url, headers)?;
    if args.common.format.json {
        output::json(&explanation);
    } else {
        print(&explanation);
    }
    Ok(())
}

fn print(Explanation { url, verdict, reason, steps, .. }: &Explanation) {
    let token = reason.as_ref().map(|token| format!(" ({token})")).unwrap_or_default();
    output::line(format_args!("{url}\n{verdict}{token}\n"));
    let mut last_topic = "";
    for step in steps {
        let topic =
            if std::mem::replace(&mut last_topic, &step.topic) == step.topic { "" } else { &step.topic };
        let (first, rest) = topic.split_at(topic.len().min(1));
        output::line(format_args!("{:<9} {}", first.to_uppercase() + rest, step.text));
        step.causes.iter().for_each(|cause| output::line(format_args!("{:<11} {cause}", "")));
    }
}
