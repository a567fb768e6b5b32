//! Telling a job that an earlier server is still running from one that a crash has cut off. Each server that runs jobs
//! locks a file of its own, and the kernel lets go of that when the process ends.
//!
//! Both calls are made within a transaction, so no file is looked at between being made and being locked.

use std::fs::File;
use std::io;
use std::path::PathBuf;

pub struct Runner {
    pub id: i64,
    folder: PathBuf,
    lock: Option<File>,
}

const PREFIX: &str = "runner-";

impl Runner {
    pub fn new(folder: PathBuf) -> Self {
        Self { id: fastrand::i64(1..), folder, lock: None }
    }

    pub fn sign_in(&mut self) -> io::Result<()> {
        // The file is gone if the state folder has been deleted.
        if self.lock.is_none() || !self.path().exists() {
            self.living()?;
            let file = File::create(self.path())?;
            file.lock()?;
            self.lock = Some(file);
        }
        Ok(())
    }

    /// It removes the files of the others.
    pub fn living(&self) -> io::Result<Vec<i64>> {
        let mut living = Vec::new();
        for entry in std::fs::read_dir(&self.folder)? {
            let entry = entry?;
            let id = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse().ok());
            let Some(id) = id else { continue };
            match File::open(entry.path()).map(|file| file.try_lock()) {
                Ok(Ok(())) => drop(std::fs::remove_file(entry.path())),
                Ok(Err(_)) => living.push(id),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(living)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{PREFIX}{}", self.id))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = std::fs::remove_file(self.path());
        }
    }
}
