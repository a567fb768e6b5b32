//! Running the Python package in `plone/`, which this program carries, on an instance.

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

/// `forecourt plone-launcher`, which turns into Python.
#[derive(clap::Args)]
pub struct Args {
    instance: PathBuf,
    command: String,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

/// One of the launcher's commands, to be run for an operator.
pub struct Call(Command);

/// Returns only if it fails.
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
    // Root would leave files that the workers cannot write, and would run what another user has installed.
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
    // The working folder holds one named `plone`, which must not pass for the package.
    let error = command.env("PYTHONPATH", unpacked).env("PYTHONSAFEPATH", "1").exec();
    Err(Failure::Failed(format!(
        "cannot run {}: {error}\nPlone needs Python 3.10 or later",
        python.display()
    )))
}

/// Each release has a folder of its own, since workers of the last one may still be running.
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
        fs::create_dir_all(folder.join(PACKAGE))?;
        // Another process may be doing the same, or importing.
        for (name, text) in FILES {
            forecourt_runtime::atomic_file::replace(&folder.join(PACKAGE).join(name), text.as_bytes())?;
        }
    }
    Ok(folder)
}

impl Call {
    pub fn new(instance: &Path, name: &str) -> Self {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("forecourt").arg("plone-launcher").arg(instance).args([name, "--"]);
        Self(command)
    }

    /// Where it reports its commits.
    pub fn reporting_to(mut self, state_dir: &Path) -> Self {
        self.0.env("FORECOURT_CONTROL", state_dir.join(forecourt_keeper::CONTROL_SOCKET));
        self
    }

    pub fn reaching(mut self, plone: &Plone) -> Self {
        self.0.envs(plone.variables());
        self
    }

    pub fn words(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.0.args(words.into_iter().map(Into::into));
        self
    }

    /// Once for each value. Joined like this, no value can pass for an option.
    pub fn option(self, name: &str, values: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Self {
        self.words(
            values
                .into_iter()
                .map(|value| OsString::from_iter([format!("--{name}=").as_ref(), value.as_ref()])),
        )
    }

    pub fn flag(self, name: &str, is_set: bool) -> Self {
        self.words(is_set.then(|| format!("--{name}")))
    }

    /// With our own input and output.
    pub fn run(mut self) -> Result<(), Failure> {
        match self.0.status()?.code() {
            Some(0) => Ok(()),
            status => Err(Failure::Passed(status.unwrap_or(1) as u8)),
        }
    }

    /// Its progress goes to our standard error.
    pub fn report(self) -> Result<Value, Failure> {
        let mut child = self.flag("json", true).0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (mut answer, progress) =
            (child.stdout.take().expect("it was piped"), child.stderr.take().expect("it was piped"));
        let reader = std::thread::spawn(move || {
            let mut text = Vec::new();
            answer.read_to_end(&mut text).map(|_| text)
        });
        // From the last line that begins with "error: " on, it is the cause of a failure.
        let mut held = String::new();
        for line in BufReader::new(progress).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            if line.starts_with("error: ") && !held.is_empty() {
                output::note(std::mem::take(&mut held).trim_end());
            }
            if line.starts_with("error: ") || !held.is_empty() {
                held += &format!("{line}\n")
            } else {
                output::note(line)
            }
        }
        let status = child.wait()?;
        let cause = held
            .strip_prefix("error: ")
            .map_or(format!("Plone's launcher ended with {status}"), |cause| cause.trim_end().into());
        match status.code() {
            Some(0) => {
                held.lines().for_each(output::note);
                Ok(serde_json::from_slice(&reader.join().expect("reading does not panic")?)
                    .map_err(io::Error::from)?)
            }
            Some(2) => Err(Failure::Usage(cause)),
            _ => Err(Failure::Failed(cause)),
        }
    }
}
