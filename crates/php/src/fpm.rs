//! The hidden command `forecourt php-fpm`, which the keeper runs as a pool's user to start PHP-FPM.
//!
//! It writes a configuration for PHP-FPM, has PHP-FPM test it, and then replaces itself with PHP-FPM.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use forecourt_command::Failure;
use rustix::process::Signal;

use crate::wordpress::scripts;
use crate::{program, sandbox};

/// How long PHP-FPM lets running scripts finish when it stops. By default it would cut them off. The keeper's
/// `stop_timeout` is the real limit.
const GRACEFUL_STOP: &str = "1h";

#[derive(clap::Args)]
pub struct Args {
    socket: PathBuf,
    #[arg(long)]
    children: u32,
    /// Start children on demand, and end those that have been idle for this long
    #[arg(long)]
    idle_seconds: Option<u64>,
    #[arg(long)]
    max_requests: u32,
    #[arg(long)]
    max_seconds: u64,
    #[arg(long)]
    ping: String,
    /// The file names a user, who may then be root
    #[arg(long)]
    user_is_chosen: bool,
    #[arg(long)]
    program: Option<PathBuf>,
    #[arg(long)]
    report_changes: bool,
    #[arg(long, value_name = "NAME=VALUE")]
    ini: Vec<String>,
}

/// Replaces this process with PHP-FPM. Returns only on failure.
pub fn run(args: &Args) -> Result<(), Failure> {
    let Err(message) = exec_fpm(args);
    Err(Failure::Failed(message))
}

fn exec_fpm(args: &Args) -> Result<Infallible, String> {
    let is_root = rustix::process::geteuid().is_root();
    if is_root && !args.user_is_chosen {
        return Err("PHP would run as root: give its pool a `user`, such as \"www-data\"".into());
    }
    let program = args.program.clone().or_else(|| program::find("php-fpm")).ok_or(
        "PHP-FPM is not installed: install the package php-fpm, or name the program in `php.program`",
    )?;
    let run_dir = args.socket.parent().ok_or("the socket has no folder")?;
    sandbox::note_limits(run_dir);
    let reporter = args.report_changes.then(|| write_reporter(run_dir)).transpose()?;
    let file = run_dir.join(std::env::var("FORECOURT_WORKER").unwrap_or_default() + ".conf");
    write(&file, &configuration(args, reporter.as_deref()))?;
    let command = || {
        let mut command = Command::new(&program);
        command.args(["--nodaemonize", "--force-stderr", "--fpm-config"]).arg(&file);
        command.args(is_root.then_some("--allow-to-run-as-root"));
        command.args(args.ini.iter().flat_map(|setting| ["-d".into(), ini_argument(setting, run_dir)]));
        command
    };
    let unusable = |error| format!("cannot run {}: {error}", program.display());
    let check = command().arg("--test").output().map_err(unusable)?;
    let output = String::from_utf8_lossy(&[check.stdout, check.stderr].concat()).into_owned();
    // PHP only warns of these two faults, and would then serve without a setting or an extension.
    if !check.status.success()
        || ["Unable to load dynamic library", "syntax error"].iter().any(|sign| output.contains(sign))
    {
        return Err(format!("PHP-FPM's configuration is faulty: {}", output.trim()));
    }
    // If the keeper dies, the usual SIGKILL would leave PHP-FPM's children behind.
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))
        .map_err(|error| error.to_string())?;
    Err(unusable(command().exec()))
}

/// Writes the PHP that runs before each script, so that WordPress tags its pages and reports its changes.
fn write_reporter(run_dir: &Path) -> Result<PathBuf, String> {
    let script = scripts::for_fpm();
    // The checksum in the name keeps this file apart from that of another release, whose PHP-FPM may still run.
    let path = run_dir.join(format!("wordpress-{:08x}.php", checksum(&script)));
    // The script tells the time of an upgrade by its own age, so a reload leaves it alone.
    if !std::fs::read(&path).is_ok_and(|present| present == script.as_bytes()) {
        write(&path, &script)?;
    }
    Ok(path)
}

fn configuration(args: &Args, reporter: Option<&Path>) -> String {
    let Args { children, max_requests, max_seconds, .. } = args;
    let path = |path: &Path| quoted(&path.to_string_lossy());
    let prepend = reporter.map(|file| format!("php_admin_value[auto_prepend_file] = {}\n", path(file)));
    let manager = match args.idle_seconds {
        Some(seconds) => format!("pm = ondemand\npm.process_idle_timeout = {seconds}s"),
        None => "pm = static".into(),
    };
    format!(
        "[global]\n\
         error_log = /dev/null\n\
         log_level = warning\n\
         process_control_timeout = {GRACEFUL_STOP}\n\
         [forecourt]\n\
         listen = {}\n\
         {manager}\n\
         pm.max_children = {children}\n\
         pm.max_requests = {max_requests}\n\
         request_terminate_timeout = {max_seconds}s\n\
         request_terminate_timeout_track_finished = yes\n\
         ping.path = {}\n\
         clear_env = no\n\
         {}",
        path(&args.socket),
        quoted(&args.ping),
        prepend.unwrap_or_default(),
    )
}

/// A `name=value` setting, quoted for PHP's `-d` option.
fn ini_argument(setting: &str, run_dir: &Path) -> String {
    let is_expression =
        |value: &str| value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_&|~^ ".contains(&byte));
    match setting.split_once('=').unwrap_or((setting, "")) {
        ("error_reporting", value) if is_expression(value) => setting.into(),
        ("open_basedir", value) if !value.is_empty() => {
            format!("open_basedir={}", quoted(&format!("{value}:{}/", run_dir.display())))
        }
        (name, value) => format!("{name}={}", quoted(value)),
    }
}

/// A string literal in the syntax of `php.ini`.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
}

fn checksum(text: &str) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(text.as_bytes());
    sum.sum()
}

/// Replaces a file atomically, since the previous PHP-FPM may be reading it.
fn write(path: &Path, text: &str) -> Result<(), String> {
    forecourt_runtime::atomic_file::replace(path, text.as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
