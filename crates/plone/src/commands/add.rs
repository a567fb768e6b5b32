//! `forecourt plone add`. The package goes into a copy of the environment, and the old one is kept until the workers run
//! from the new.

use forecourt_command::{Failure, output};
use forecourt_keeper::{ClientError, KeeperClient};
use serde_json::{Value, json};

use super::{Common, Found, print_report};

#[derive(clap::Args)]
#[group(id = "add")]
pub struct Args {
    /// As pip takes it
    #[arg(value_name = "PACKAGE", required_unless_present_any = ["commit", "rollback"])]
    packages: Vec<String>,
    /// Finish an add that was interrupted
    #[arg(long, conflicts_with_all = ["packages", "rollback"])]
    commit: bool,
    /// Undo an add that was interrupted
    #[arg(long, conflicts_with = "packages")]
    rollback: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if let Some(option) = args.packages.iter().find(|package| package.starts_with('-')) {
        return Err(Failure::Usage(format!("`{option}` is not a package")));
    }
    let found = args.common.place.find()?;
    let mut report = json!({});
    if args.rollback {
        report = roll_back(&found, &args.common)?;
    } else {
        if !args.commit {
            report = args.common.waiting(found.call("add")).words(&args.packages).report()?;
        }
        report["addons"] = put_to_use(&found, &args.common)?["addons"].take();
    }
    let profiles = texts(&report["profiles"]);
    let (sites, usual) =
        (&args.common.place.site, profiles.iter().filter(|profile| profile.ends_with(":default")));
    for (site, profile) in sites.iter().flat_map(|site| usual.clone().map(move |profile| (site, profile))) {
        output::note(format_args!("Installing {profile} in {site}"));
        found.call("install").option("site", [site]).words([profile]).report()?;
    }
    if args.common.format.json {
        print_report(report);
        return Ok(());
    }
    let addons = Some(texts(&report["addons"]).join(", ")).filter(|names| !names.is_empty());
    output::line(format_args!("The add-ons are now: {}.", addons.as_deref().unwrap_or("none")));
    for profile in profiles.iter().filter(|profile| sites.is_empty() && profile.ends_with(":default")) {
        output::line(format_args!(
            "Install it in a site with `forecourt plone install {profile}`, or in Site Setup."
        ));
    }
    Ok(())
}

/// Ends the open `add`: it stays if the workers start with it.
pub(super) fn put_to_use(found: &Found, common: &Common) -> Result<Value, Failure> {
    if let Err(failure) = restart(found) {
        output::note("Taking the add-on out again");
        roll_back(found, common)?;
        return Err(failure);
    }
    common.waiting(found.call("add")).flag("commit", true).report()
}

fn roll_back(found: &Found, common: &Common) -> Result<Value, Failure> {
    let report = common.waiting(found.call("add")).flag("rollback", true).report()?;
    restart(found).map(|()| report)
}

/// Workers that are not running get the environment when they start.
fn restart(found: &Found) -> Result<(), Failure> {
    match KeeperClient::new(&found.state_dir)
        .restart(Some(found.pool.clone()), &mut |step| output::note(step))
    {
        Ok(()) | Err(ClientError::NotRunning(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
