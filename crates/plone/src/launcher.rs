//! Runs the launcher on a Plone instance. The launcher is the Python package `plone/forecourt_plone`, which this
//! program embeds and unpacks into the instance.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use forecourt_command::{Failure, output};
use forecourt_config::Plone;
use forecourt_keeper::UnixUser;
use rustix::process::{Signal, geteuid};
use serde_json::Value;

const PACKAGE: &str = "forecourt_plone";
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/launcher.rs"));

/// The arguments of the hidden command `forecourt plone-launcher`.
#[derive(clap::Args)]
pub struct Args {
    instance: PathBuf,
    command: String,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

/// A launcher command that is being put together, to run in a child process.
pub struct LauncherCall(Command);

/// Replaces this process with the launcher, run by the instance's Python and as its owner. Returns only on failure.
pub fn exec(args: &Args) -> Result<Infallible, Failure> {
    let instance = &args.instance;
    let manifest = fs::read(instance.join("instance.json")).ok();
    if manifest.is_none() && args.command != "init" {
        return Err(Failure::Failed(format!(
            "there is no Plone in {}, or it cannot be read\n`forecourt init plone DIR` makes one in DIR/plone",
            instance.display()
        )));
    }
    let manifest: Value = manifest.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
    let own =
        manifest["python"].as_str().map(|python| instance.join(python)).filter(|python| python.exists());
    let python = own.unwrap_or_else(|| "python3".into());
    let mut command = Command::new(&python);
    // As root, it would leave files that the workers cannot write, and run code that another user has installed.
    let owner = fs::metadata(instance)?.uid();
    if geteuid().is_root() && owner != 0 {
        let user = UnixUser::named(&owner.to_string())?;
        user.assume()?;
        command.env("HOME", user.home);
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    let unpacked = unpack(instance)
        .map_err(|error| Failure::Failed(format!("cannot write to {}: {error}", instance.display())))?;
    command.args(["-m", PACKAGE, &args.command, "--dir"]).arg(instance).args(&args.options);
    // The working directory may hold a directory named `plone`, which must not be imported as that package.
    let error = command.env("PYTHONPATH", unpacked).env("PYTHONSAFEPATH", "1").exec();
    Err(Failure::Failed(format!(
        "cannot run {}: {error}\nPlone needs Python 3.10 or later",
        python.display()
    )))
}

/// Writes the launcher into the instance, and returns its directory. Each release has its own, since workers of the
/// previous release may still be running.
fn unpack(instance: &Path) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    let folder = instance.join(format!("launcher/{:016x}", hasher.finish()));
    let is_whole = || {
        FILES.iter().all(|(name, text)| {
            fs::read(folder.join(PACKAGE).join(name)).is_ok_and(|own| own == text.as_bytes())
        })
    };
    if !is_whole() {
        // Another process may be unpacking or importing the same files, so each is replaced atomically.
        for (name, text) in FILES {
            let path = folder.join(PACKAGE).join(name);
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            forecourt_runtime::atomic_file::replace(&path, text.as_bytes())?;
        }
    }
    Ok(folder)
}

impl LauncherCall {
    /// Starts a call of the launcher's command `name`.
    pub fn new(instance: &Path, name: &str) -> Self {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("forecourt").arg("plone-launcher").arg(instance).args([name, "--"]);
        Self(command)
    }

    /// Tells the launcher which server gets the purges for its commits.
    pub fn reporting_to(mut self, state_dir: &Path) -> Self {
        self.0.env("FORECOURT_CONTROL", state_dir.join(forecourt_keeper::CONTROL_SOCKET));
        self
    }

    /// Passes on the pool's settings for PostgreSQL and memcached.
    pub fn with_databases(mut self, plone: &Plone) -> Self {
        self.0.envs(plone.variables());
        self
    }

    /// Adds arguments as they are.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.0.args(args.into_iter().map(Into::into));
        self
    }

    /// Adds `--name=value` for each value. In this form, no value can be mistaken for an option.
    pub fn option(self, name: &str, values: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Self {
        let start = format!("--{name}=");
        self.args(values.into_iter().map(|value| OsString::from_iter([start.as_ref(), value.as_ref()])))
    }

    /// Adds `--name` if `is_set`.
    pub fn flag(self, name: &str, is_set: bool) -> Self {
        self.args(is_set.then(|| format!("--{name}")))
    }

    /// Runs the call with this process's standard input and output.
    pub fn run(mut self) -> Result<(), Failure> {
        match self.0.status()?.code() {
            Some(0) => Ok(()),
            status => Err(Failure::Passed(status.unwrap_or(1) as u8)),
        }
    }

    /// Runs the call and returns its JSON report. Its progress goes to this process's standard error.
    pub fn report(self) -> Result<Value, Failure> {
        let mut child = self.flag("json", true).0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (mut answer, progress) =
            (child.stdout.take().expect("it was piped"), child.stderr.take().expect("it was piped"));
        let reader = std::thread::spawn(move || {
            let mut text = Vec::new();
            answer.read_to_end(&mut text).map(|_| text)
        });
        // The output from the last line that begins with "error: " onwards is the cause of a failure.
        let mut cause_lines = String::new();
        for line in BufReader::new(progress).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            if line.starts_with("error: ") && !cause_lines.is_empty() {
                output::note(std::mem::take(&mut cause_lines).trim_end());
            }
            if line.starts_with("error: ") || !cause_lines.is_empty() {
                cause_lines += &format!("{line}\n")
            } else {
                output::note(line)
            }
        }
        let status = child.wait()?;
        let cause = cause_lines
            .strip_prefix("error: ")
            .map_or(format!("Plone's launcher ended with {status}"), |cause| cause.trim_end().into());
        match status.code() {
            Some(0) => {
                cause_lines.lines().for_each(output::note);
                Ok(serde_json::from_slice(&reader.join().expect("reading does not panic")?)
                    .map_err(io::Error::from)?)
            }
            Some(2) => Err(Failure::Usage(cause)),
            _ => Err(Failure::Failed(cause)),
        }
    }
}
