//! `forecourt invite`, `join` and `revoke`, which add machines to a cluster and remove them.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_command::output::{self, Format, counted};
use forecourt_config::{FrontRole, Listen, NODES_PORT, Source, Span, WorkerNode, machine_address};
use forecourt_keeper::{KeeperClient, NODES_FOLDER};
use forecourt_nodes::{Invitation, MachineRole, MachineState, NewInvitation, NodesCommand, NodesStatus};
use serde_json::json;

use crate::{run, start};

/// How long a starting node may be neither up nor updating before it is stopped.
const MAX_UNREADY: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct InviteArgs {
    /// Invite a further front, instead of a worker node
    #[arg(long)]
    front: bool,
    /// The machine's name; a member that has it is replaced [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// How long the invitation can be used
    #[arg(long = "for", value_name = "TIME", default_value = "1h")]
    lasts: Span,
    /// Where the other machine reaches this one [default: `listen` in [nodes]]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// What `forecourt invite` has printed, or `-` to read it from the standard input
    invitation: String,
    /// Where fronts connect to a worker node [default: [::]:7700]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// Where fronts reach it [default: the address that it calls the first machine from]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// For each pool [default: one for each core, as far as memory allows]
    #[arg(long, value_name = "N")]
    workers: Option<u32>,
    /// For the application and all else that can be fetched again, perhaps on a RAM disk [default: var]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Run in the foreground
    #[arg(long, conflicts_with = "json")]
    foreground: bool,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// The machine, as `status` shows it
    name: String,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn invite(args: &InviteArgs) -> Result<(), Failure> {
    let role = if args.front { MachineRole::Front } else { MachineRole::Worker };
    let (name, address) = (args.name.clone(), args.address.clone());
    let command = NodesCommand::Invite { role, name, lasts: args.lasts.0, address };
    let answer = args.common.config.keeper()?.ask_link(json!(command))?;
    let NewInvitation { invitation, first, expires } =
        serde_json::from_value(answer).map_err(std::io::Error::from)?;
    if args.common.format.json {
        output::json(&json!({ "ok": true, "invitation": invitation, "first": first, "expires": expires }));
        return Ok(());
    }
    if args.front {
        output::note(format_args!(
            "Copy this file to the other front. In its [nodes], put `first = \"{first}\"` in the place of `listen`."
        ));
    }
    output::note(format_args!("Run this on the other machine. It works once, within {}.", args.lasts));
    output::line(format_args!("forecourt join {invitation}"));
    Ok(())
}

pub fn revoke(args: &RevokeArgs) -> Result<(), Failure> {
    args.common.config.keeper()?.ask_link(json!(NodesCommand::Revoke { name: args.name.clone() }))?;
    args.common.format.print(json!({ "ok": true, "revoked": args.name }), format!("Revoked {}.", args.name));
    Ok(())
}

pub fn join(args: &JoinArgs) -> Result<(), Failure> {
    let mut text = args.invitation.clone();
    if text == "-" {
        text.clear();
        std::io::stdin().take(4096).read_to_string(&mut text)?;
    }
    let word = text.trim().trim_start_matches("forecourt join");
    let invitation: Invitation = word.parse().map_err(|why: &str| Failure::Usage(why.into()))?;
    let path = args.common.config.absolute_path()?;
    let (source, new_file) = match invitation.role {
        MachineRole::Worker => {
            args.node_file(&path, &invitation).map(|(source, text)| (source, Some(text)))?
        }
        _ => (args.front_file(&invitation)?, None),
    };
    let state_dir = source.state_dir()?;
    let folder = source.worker_node()?.map_or(state_dir.join(NODES_FOLDER), |node| node.folder);
    if KeeperClient::new(&state_dir).status().is_ok() {
        return Err(Failure::Failed(format!("Forecourt is running from {}\nstop it first", path.display())));
    }
    let joined = forecourt_nodes::join(&invitation, &folder)
        .map_err(|error| Failure::Failed(format!("cannot join: {error}")))?;
    new_file.map(|text| fs::write(&path, text)).transpose()?;
    let verb = if joined.is_new { "has joined" } else { "is in" };
    output::note(format_args!("This machine {verb} the cluster as {}.", joined.name));
    if invitation.role == MachineRole::Worker && rustix::process::geteuid().is_root() {
        output::note("warning: its workers run as root, like this command");
    }
    if args.foreground {
        run::with_file(&args.common.config, false, |_| {})
    } else {
        start::in_background(&args.common)
    }
}

impl JoinArgs {
    /// The configuration of a worker node, and its text. The settings of an existing file stay unless an option changes
    /// them.
    fn node_file(&self, path: &Path, invitation: &Invitation) -> Result<(Source, String), Failure> {
        let mut file = toml::toml! { worker_node = {} };
        if path.exists() {
            let why =
                format!("{} is not a worker node's file\nname a new one with `-c FILE`", path.display());
            self.common.config.read()?.worker_node()?.ok_or(Failure::Usage(why))?;
            file = forecourt_config::decode_text(&fs::read(path)?).parse().map_err(std::io::Error::other)?;
        }
        if let Some(folder) = &self.state_dir {
            let folder = std::path::absolute(folder)?.to_string_lossy().into_owned();
            file.insert("state_dir".into(), folder.into());
        }
        let port = self.listen.map_or(NODES_PORT, |listen| listen.0.port());
        let address = self.address.as_ref().map(|host| machine_address(host, port));
        let address = address.transpose().map_err(Failure::Usage)?;
        let settings: [(&str, Option<toml::Value>); 4] = [
            ("first", Some(invitation.first.clone().into())),
            ("listen", self.listen.map(|listen| listen.to_string().into())),
            ("address", address.map(Into::into)),
            ("workers", self.workers.map(Into::into)),
        ];
        let table = file["worker_node"].as_table_mut().expect("the file has been checked");
        table.extend(settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        let text = format!("# This machine runs workers for the fronts of a cluster.\n{file}");
        Ok((Source::new(&path.to_string_lossy(), path.parent().unwrap_or(path), &text), text))
    }

    fn front_file(&self, invitation: &Invitation) -> Result<Source, Failure> {
        let has_address = self.listen.is_some() || self.address.is_some();
        if has_address || self.workers.is_some() || self.state_dir.is_some() {
            let why = "this invitation is for a front, which takes its settings from its file";
            return Err(Failure::Usage(why.into()));
        }
        let unfit = || {
            Failure::Usage(format!(
                "this invitation is for a front, which needs a copy of the first machine's file\n\
                 in its [nodes], put `first = \"{}\"` in the place of `listen`",
                invitation.first
            ))
        };
        let source =
            if self.common.config.is_absent() { return Err(unfit()) } else { self.common.config.read()? };
        let is_front = source.worker_node()?.is_none()
            && source.plan()?.nodes.is_some_and(|nodes| matches!(nodes.part, FrontRole::Front { .. }));
        if is_front { Ok(source) } else { Err(unfit()) }
    }
}

/// Fails if this node is no longer a member. With `must_reach` it also fails if the first machine does not answer.
pub fn check_membership(node: &WorkerNode, must_reach: bool) -> Result<(), Failure> {
    match forecourt_nodes::check_membership(&node.folder, &node.first, MachineRole::Worker) {
        Err(error) if error.is_final || must_reach => Err(Failure::Failed(error.to_string())),
        _ => Ok(()),
    }
}

/// Waits until the first machine uses this node's workers. If that does not happen, the node is stopped.
pub fn await_pool(node: &WorkerNode, pid: u32, format: &Format) -> Result<(), Failure> {
    let (keeper, mut last_progress, mut has_told) =
        (KeeperClient::new(&node.state_dir), Instant::now(), false);
    let own = loop {
        let status =
            keeper.status()?.nodes.and_then(|status| serde_json::from_value::<NodesStatus>(status).ok());
        match status.map(|status| status.own) {
            Some(own) if own.state == MachineState::Up => break own,
            Some(own) if own.state == MachineState::Updating => {
                last_progress = Instant::now();
                (!std::mem::replace(&mut has_told, true))
                    .then(|| output::note("Fetching the application, and starting its workers"));
            }
            own if last_progress.elapsed() > MAX_UNREADY
                || own.as_ref().is_some_and(|own| own.state == MachineState::Failed) =>
            {
                keeper.stop()?;
                let cause =
                    own.and_then(|own| own.error).unwrap_or("no worker passes its health check".into());
                let message = format!("{cause}\nwhen that is mended, `forecourt start` tries again");
                return Err(Failure::Failed(message));
            }
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(200));
    };
    let (log, workers) = (node.state_dir.join("logs/forecourt.log"), own.workers.unwrap_or(0));
    let (name, count) = (own.name, counted(workers, "worker"));
    let text =
        format!("{name} is in the pool with {count}, as process {pid}.\nIts log is {}.", log.display());
    format.print(json!({ "ok": true, "pid": pid, "name": name, "workers": workers, "log": log }), text);
    Ok(())
}
