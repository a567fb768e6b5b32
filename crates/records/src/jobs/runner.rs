//! Tells a job that an earlier server is still running from one that a crash has cut off. Each server that
//! runs jobs locks a file of its own, and the kernel releases that lock when the process ends.
//!
//! Both methods are called within a transaction, so no server sees a file between its creation and its
//! locking.

use std::fs::File;
use std::io;
use std::path::PathBuf;

/// This server's ID as a runner of jobs, and its lock file.
pub struct RunnerLock {
    pub id: i64,
    folder: PathBuf,
    lock: Option<File>,
}

const PREFIX: &str = "runner-";

impl RunnerLock {
    pub fn new(folder: PathBuf) -> Self {
        Self { id: fastrand::i64(1..), folder, lock: None }
    }

    /// Creates and locks this server's file, unless it holds it already.
    pub fn acquire(&mut self) -> io::Result<()> {
        // The file is gone if the state folder has been deleted.
        if self.lock.is_none() || !self.path().exists() {
            self.live_ids()?;
            let file = File::create(self.path())?;
            file.lock()?;
            self.lock = Some(file);
        }
        Ok(())
    }

    /// The IDs of the servers that hold their locks. The files of all others are removed.
    pub fn live_ids(&self) -> io::Result<Vec<i64>> {
        let mut live_ids = Vec::new();
        for entry in std::fs::read_dir(&self.folder)? {
            let entry = entry?;
            let id = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse().ok());
            let Some(id) = id else { continue };
            match File::open(entry.path()).map(|file| file.try_lock()) {
                Ok(Ok(())) => drop(std::fs::remove_file(entry.path())),
                Ok(Err(_)) => live_ids.push(id),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(live_ids)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{PREFIX}{}", self.id))
    }
}

impl Drop for RunnerLock {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = std::fs::remove_file(self.path());
        }
    }
}
