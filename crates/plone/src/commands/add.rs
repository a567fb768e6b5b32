//! `forecourt plone add`, which installs an add-on's package.
//!
//! The package goes into a copy of the Python environment. The old one is kept until the workers run from the new one.

use forecourt_command::{Failure, output};
use forecourt_keeper::{ClientError, KeeperClient};
use serde_json::{Value, json};

use super::{Instance, SharedArgs, print_report};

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
    pub(super) shared: SharedArgs,
}

/// Adds the packages, restarts the workers, and installs the add-ons in the sites that `--site` names.
pub fn run(args: &Args) -> Result<(), Failure> {
    if let Some(option) = args.packages.iter().find(|package| package.starts_with('-')) {
        return Err(Failure::Usage(format!("`{option}` is not a package")));
    }
    let instance = args.shared.target.find()?;
    let mut report = json!({});
    if args.rollback {
        report = roll_back(&instance, &args.shared)?;
    } else {
        if !args.commit {
            report = args.shared.with_wait(instance.call("add")).args(&args.packages).report()?;
        }
        report["addons"] = restart_and_commit(&instance, &args.shared)?["addons"].take();
    }
    let profiles = texts(&report["profiles"]);
    let (sites, usual) =
        (&args.shared.target.site, profiles.iter().filter(|profile| profile.ends_with(":default")));
    for (site, profile) in sites.iter().flat_map(|site| usual.clone().map(move |profile| (site, profile))) {
        output::note(format_args!("Installing {profile} in {site}"));
        instance.call("install").option("site", [site]).args([profile]).report()?;
    }
    if args.shared.format.json {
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

/// Ends the open `add`. It is committed if the workers start with it, and rolled back otherwise.
pub(super) fn restart_and_commit(instance: &Instance, shared: &SharedArgs) -> Result<Value, Failure> {
    if let Err(failure) = restart(instance) {
        output::note("Taking the add-on out again");
        roll_back(instance, shared)?;
        return Err(failure);
    }
    shared.with_wait(instance.call("add")).flag("commit", true).report()
}

fn roll_back(instance: &Instance, shared: &SharedArgs) -> Result<Value, Failure> {
    let report = shared.with_wait(instance.call("add")).flag("rollback", true).report()?;
    restart(instance).map(|()| report)
}

/// Restarts the pool's workers. If Forecourt is not running, they get the new environment when it starts.
fn restart(instance: &Instance) -> Result<(), Failure> {
    match KeeperClient::new(&instance.state_dir)
        .restart(Some(instance.pool.clone()), &mut |step| output::note(step))
    {
        Ok(()) | Err(ClientError::NotRunning(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
