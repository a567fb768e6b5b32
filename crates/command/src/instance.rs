//! Finds the configuration file that a command is about, and the running server that belongs to it. A server that runs
//! without a file is found through its temporary state directory.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use forecourt_admin::AdminClient;
use forecourt_config::{Plan, Source, Tolerance};
use forecourt_wire::url::Url;

use crate::Failure;
use crate::init::FILE_NAME;
use crate::output::Format;

const PACKAGED_FILE: &str = "/etc/forecourt/forecourt.toml";

/// The options `-c FILE` and `--json`, which most commands have.
#[derive(clap::Args)]
pub struct CommonArgs {
    #[command(flatten)]
    pub config: FileArg,
    #[command(flatten)]
    pub format: Format,
}

/// The `-c FILE` option.
#[derive(clap::Args)]
pub struct FileArg {
    /// The configuration file [default: forecourt.toml]
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    pub file: Option<PathBuf>,
}

impl FileArg {
    /// Reads the configuration file. If there is none here but a packaged one exists, the error suggests that file.
    pub fn read(&self) -> Result<Source, Failure> {
        if self.is_absent() && Path::new(PACKAGED_FILE).exists() {
            return Err(Failure::Usage(no_file_here()));
        }
        Ok(Source::read(self.path())?)
    }

    /// The plan as a start would make it, so that one broken site does not keep a command from working on another.
    pub fn tolerant_plan(&self) -> Result<Plan, Failure> {
        Ok(self.read()?.tolerating(Tolerance::AnySite).plan()?)
    }

    /// The absolute path of the configuration file, whether or not it exists.
    pub fn absolute_path(&self) -> io::Result<PathBuf> {
        std::path::absolute(self.path())
    }

    fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(FILE_NAME))
    }

    /// Whether `-c` was not given and the working directory has no `forecourt.toml`.
    pub fn is_absent(&self) -> bool {
        self.file.is_none() && !Path::new(FILE_NAME).exists()
    }

    /// A client for the server's API. `url` chooses among servers as in [`FileArg::state_dir`].
    pub fn connect(&self, url: Option<&str>) -> Result<AdminClient, Failure> {
        Ok(AdminClient::new(&self.state_dir(url)?))
    }

    /// A client for the keeper's socket.
    pub fn keeper(&self) -> Result<forecourt_keeper::KeeperClient, Failure> {
        Ok(forecourt_keeper::KeeperClient::new(&self.state_dir(None)?))
    }

    /// The state directory that the configuration file names. Without a file, it is the directory of the server that
    /// runs without one. If several do, the port in `url` chooses among them.
    pub fn state_dir(&self, url: Option<&str>) -> Result<PathBuf, Failure> {
        if !self.is_absent() {
            return Ok(self.read()?.state_dir()?);
        }
        let folders = TemporaryState::all().into_iter();
        let mut running: Vec<_> = folders
            .filter_map(|folder| Some((AdminClient::new(&folder).status().ok()?.listen, folder)))
            .collect();
        let authority = url.and_then(|url| Url::parse_typed(url).ok()).map(|url| url.authority);
        if running.len() > 1
            && let Some(port) =
                authority.and_then(|authority| authority.rsplit_once(':')?.1.parse::<u16>().ok())
        {
            running.retain(|(addresses, _)| addresses.iter().any(|address| address.port() == port));
        }
        match (running.pop(), running.is_empty()) {
            (Some((_, folder)), true) => Ok(folder),
            (Some(_), false) => Err(Failure::Usage(
                "several servers are running without a file, so it is not clear which one is meant".into(),
            )),
            (None, _) => Err(Failure::Failed(format!(
                "Forecourt is not running without a file, and {}",
                no_file_here()
            ))),
        }
    }
}

fn no_file_here() -> String {
    let file = if Path::new(PACKAGED_FILE).exists() { PACKAGED_FILE } else { "FILE" };
    format!("there is no {FILE_NAME} here\nname the server's file with `-c {file}`")
}

/// The state directory of a server that runs without a configuration file. Dropping this value removes the directory.
pub struct TemporaryState(pub PathBuf);

impl TemporaryState {
    /// Chooses this process's directory, and removes those that crashed servers have left behind.
    pub fn create() -> Result<Self, Failure> {
        let parent = Self::parent();
        let unusable =
            |error| Failure::Failed(format!("cannot write to the folder {}: {error}", parent.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(&parent).map_err(unusable)?;
        if !is_ours_alone(&parent) {
            return Err(unusable(io::Error::other("it belongs to another user, or is open to others")));
        }
        // Each directory is named after its process ID, so a directory without a process was left by a crash.
        for folder in Self::all() {
            let has_process = folder.file_name().is_some_and(|pid| Path::new("/proc").join(pid).exists());
            if !has_process && File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                drop(Self(folder));
            }
        }
        let state = Self(parent.join(std::process::id().to_string()));
        let _ = fs::remove_dir_all(&state.0);
        Ok(state)
    }

    fn all() -> Vec<PathBuf> {
        let parent = Some(Self::parent()).filter(|parent| is_ours_alone(parent));
        parent.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()).collect()
    }

    fn parent() -> PathBuf {
        std::env::temp_dir().join(format!("forecourt-{}", rustix::process::geteuid().as_raw()))
    }
}

impl Drop for TemporaryState {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn is_ours_alone(folder: &Path) -> bool {
    let is_private = |metadata: fs::Metadata| {
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o077 == 0
    };
    fs::symlink_metadata(folder).is_ok_and(is_private)
}
