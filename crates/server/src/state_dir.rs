//! The folder that holds a server's state. One server at a time owns it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::StartError;

pub struct StateDir {
    path: PathBuf,
    /// The kernel gives it up when the process ends, however it ends.
    _lock: File,
}

impl StateDir {
    pub fn claim(path: &Path) -> Result<Self, StartError> {
        let unwritable = |error: io::Error| StartError::StateDir(path.into(), error);
        let private = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        private(path).map_err(unwritable)?;
        let lock_path = path.join("lock");
        let mut lock =
            File::options().write(true).create(true).truncate(false).open(&lock_path).map_err(unwritable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(unwritable(error)),
            Err(TryLockError::WouldBlock) => {
                let owner = std::fs::read_to_string(lock_path).ok().and_then(|text| text.trim().parse().ok());
                return Err(StartError::AlreadyRunning(path.into(), owner));
            }
        }
        // Neither is worth refusing to start for, on a disk that is merely full.
        let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        let state_dir = Self { path: path.into(), _lock: lock };
        let _ = private(&state_dir.cache());
        Ok(state_dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn certificates(&self) -> PathBuf {
        self.path.join("certificates")
    }

    pub fn cache(&self) -> PathBuf {
        self.path.join("cache")
    }
}
