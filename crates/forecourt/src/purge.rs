//! `forecourt purge`, which sends one purge to the running server and reports whether every front has applied it.

use clap::ArgGroup;
use forecourt_command::instance::CommonArgs;
use forecourt_command::{Failure, output};
use forecourt_server::{PurgeItem, PurgeRequest, Purged};
use serde_json::json;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// Pages to purge, with all their variants; a bare path is purged on every host
    #[arg(value_name = "URL", group = "what")]
    urls: Vec<String>,
    /// Purge every URL that starts with this
    #[arg(long, value_name = "URL", group = "what")]
    prefix: Vec<String>,
    /// Purge every URL whose path and query match this regular expression
    #[arg(long, value_name = "REGEX", group = "what")]
    pattern: Vec<String>,
    /// Purge every page with this tag
    #[arg(long, group = "what")]
    tag: Vec<String>,
    /// Purge the whole site of this host; beside tags, patterns or paths, purge them on that site only
    #[arg(long, value_name = "HOST", group = "what")]
    site: Option<String>,
    /// Purge everything
    #[arg(long, group = "what", conflicts_with_all = ["urls", "prefix", "pattern", "tag"])]
    all: bool,
    /// Mark the pages stale instead of removing them
    #[arg(long)]
    soft: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let kinds = [
        (&args.urls, PurgeItem::Url as fn(String) -> PurgeItem),
        (&args.prefix, PurgeItem::Prefix),
        (&args.pattern, PurgeItem::Pattern),
        (&args.tag, PurgeItem::Tag),
    ];
    let mut targets: Vec<_> = kinds
        .into_iter()
        .flat_map(|(texts, target)| texts.iter().map(move |text| target(text.trim().to_owned())))
        .collect();
    if targets.is_empty() {
        targets.push(PurgeItem::All);
    }
    let order = PurgeRequest { targets, site: args.site.clone(), soft: args.soft };
    let first_url = args.urls.iter().chain(&args.prefix).chain(&args.site).next();
    let purged = args.common.config.connect(first_url.map(String::as_str))?.purge(&order)?;
    let is_acknowledged = purged.is_acknowledged();
    let outcome = if is_acknowledged { Ok(()) } else { Err(Failure::Reported) };
    if args.common.format.json {
        let mut answer = json!({ "ok": is_acknowledged, "purged": order });
        purged.cluster.inspect(|receipt| answer["cluster"] = json!(receipt));
        if purged.widened {
            answer["widened"] = json!(true);
        }
        output::json(&answer);
        return outcome;
    }
    let verb = if args.soft { "Marked stale" } else { "Purged" };
    let place = args.site.as_ref().map(|site| format!(" on the site of {site}")).unwrap_or_default();
    for target in &order.targets {
        let what = match target {
            PurgeItem::Url(url) => url.clone(),
            PurgeItem::Prefix(prefix) => format!("all that starts with {prefix}"),
            PurgeItem::Pattern(pattern) => format!("all that matches {pattern}"),
            PurgeItem::Tag(tag) => format!("all that is tagged {tag}"),
            PurgeItem::All => "everything".into(),
        };
        output::line(format_args!("{verb}: {what}{place}"));
    }
    purged.cluster.into_iter().for_each(output::line);
    if purged.widened {
        output::line(Purged::WIDENED);
    }
    outcome
}
