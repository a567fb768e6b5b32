//! `forecourt check`, which validates the configuration file and the files that it names, without starting anything.

use std::io::ErrorKind;

use forecourt_command::Failure;
use forecourt_command::instance::FileArg;
use forecourt_command::output::{self, Format, counted};
use forecourt_config::Plan;
use forecourt_keeper::{NetworkDisk, UnixUser, read_env_file};
use forecourt_wire::Clock;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: FileArg,
    /// Print the configuration with its defaults spelled out
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let source = args.config.read()?;
    if source.worker_node()?.is_some() && !args.print {
        args.format
            .print(json!({ "ok": true, "worker_node": true }), "The file is ok: it is a worker node's.");
        return Ok(());
    }
    let plan = source.plan()?;
    let problems = forecourt_server::check_certificates(&plan, Clock::system().now());
    if !problems.is_empty() {
        return Err(Failure::Usage(problems.join("\nerror: ")));
    }
    let mut warnings = forecourt_server::warnings(&plan);
    warnings.extend(check_env_files(&plan)?);
    warnings.extend(missing_on_this_machine(&plan));
    warnings.extend(NetworkDisk::under(&plan.state_dir).map(|disk| disk.to_string()));
    for warning in &warnings {
        output::note(format_args!("warning: {warning}"));
    }
    let (sites, pools) = (plan.sites.iter().len(), plan.pools.len());
    if args.print {
        let file = source.spelled_out()?;
        args.format.print(&file, file.to_string().trim_end());
    } else {
        let result = json!({ "ok": true, "listen": plan.listen, "sites": sites, "pools": pools, "warnings": warnings });
        let text = format!("The file is ok: {} and {}.", counted(sites, "site"), counted(pools, "pool"));
        args.format.print(result, text);
    }
    Ok(())
}

/// What a start would miss here. These are warnings, because a file is often checked on another machine than it runs on.
fn missing_on_this_machine(plan: &Plan) -> Vec<String> {
    let users = plan.pools.iter().filter_map(|pool| {
        let user = pool.group.as_ref()?.launch.user.as_ref()?;
        let warning = format!("the pool `{}` runs as `{user}`, but this machine has no such user", pool.name);
        UnixUser::named(user).is_err().then_some(warning)
    });
    let logs = plan.sites.iter().map(|site| &site.access_log).chain([&plan.access_log]).flatten();
    let logs = logs.filter_map(|log| {
        let path = log.path.display();
        if log.path.is_dir() {
            Some(format!("the access log {path} is a folder: name a file"))
        } else {
            log.path.ends_with("off").then(|| format!("`access_log = \"off\"` writes to the file {path}"))
        }
    });
    let command = plan.alerts.iter().filter_map(|alerts| {
        let program = alerts.command.as_ref()?.first()?;
        let is_missing = program.contains('/') && !alerts.dir.join(program).exists();
        is_missing.then(|| format!("no alert can be sent, since there is no program {program}"))
    });
    users.chain(logs).chain(command).collect()
}

/// Checks each pool's `env_file`, and returns warnings. A file that this user may not read is only a warning, because
/// the keeper may run as root.
fn check_env_files(plan: &Plan) -> Result<Vec<String>, Failure> {
    let mut warnings = Vec::new();
    for launch in plan.pools.iter().filter_map(|pool| Some(&pool.group.as_ref()?.launch)) {
        let Some(path) = &launch.env_file else { continue };
        match read_env_file(path, launch.user.as_deref()) {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => warnings.push(error.to_string()),
            Err(error) => return Err(Failure::Usage(error.to_string())),
        }
    }
    Ok(warnings)
}
