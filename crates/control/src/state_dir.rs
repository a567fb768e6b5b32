//! The layout of `state_dir`, and the lock by which one server at a time owns it.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::ClaimError;

/// How long to wait for a lock. A process that has been killed takes a moment to release it.
const WAIT_FOR_OWNER: Duration = Duration::from_secs(1);

const ALERTS: &str = "alerts";
const CACHE: &str = "cache";
const CERTIFICATES: &str = "certificates";
const BANS: &str = "bans";
const JOBS: &str = "jobs";
const VIEWS: &str = "views";
const CLUSTER: &str = "cluster";

/// The state directory, locked for this server.
pub struct StateDir {
    path: PathBuf,
    lock: Lock,
}

/// An exclusive lock on a file. The kernel releases it when the process ends, however it ends.
pub struct Lock {
    file: File,
    path: PathBuf,
}

impl StateDir {
    /// The name of the server's lock file.
    pub const LOCK: &str = "server.lock";
    /// The names that a server keeps in the state directory, and so must be able to write.
    pub const CONTENTS: [&str; 8] = [Self::LOCK, ALERTS, BANS, CACHE, CERTIFICATES, JOBS, VIEWS, CLUSTER];

    /// Locks the state directory, and makes it if need be. It fails if another server has the lock.
    pub fn claim(path: &Path) -> Result<Self, ClaimError> {
        let state_dir = Self { path: path.into(), lock: Lock::take(path, Self::LOCK)? };
        state_dir.protect_cache();
        Ok(state_dir)
    }

    /// Locks the state directory again, after it has been deleted and made again.
    pub fn reclaim(&mut self) -> Result<(), ClaimError> {
        if !self.lock.is_in_place() {
            self.lock = Lock::take(&self.path, Self::LOCK)?;
        }
        self.protect_cache();
        Ok(())
    }

    /// Workers of other users can enter the state folder, and must not get into the cache.
    fn protect_cache(&self) {
        let cache = self.cache();
        // A failure is ignored, since a full disk is no reason not to start.
        let _ = create_private_dir(&cache)
            .and_then(|()| std::fs::set_permissions(cache, Permissions::from_mode(0o700)));
    }

    /// The directory for certificates. It is needed before the lock is taken.
    pub fn certificates(state_dir: &Path) -> PathBuf {
        state_dir.join(CERTIFICATES)
    }

    /// The directory that remembers which alerts have been sent. It has a lock of its own.
    pub fn alerts(state_dir: &Path) -> PathBuf {
        state_dir.join(ALERTS)
    }

    /// The directory of the disk cache.
    pub fn cache(&self) -> PathBuf {
        self.path.join(CACHE)
    }

    /// The directory of the banned addresses.
    pub fn bans(&self) -> PathBuf {
        self.path.join(BANS)
    }

    /// The directory of the background jobs.
    pub fn jobs(&self) -> PathBuf {
        self.path.join(JOBS)
    }

    /// The directory of the view counts.
    pub fn views(&self) -> PathBuf {
        self.path.join(VIEWS)
    }

    /// The directory of this front's outbox and position in the cluster.
    pub fn cluster(&self) -> PathBuf {
        self.path.join(CLUSTER)
    }
}

impl Lock {
    /// Locks the file `name` in `dir`, and writes the process ID into it. It makes the directory if need be.
    pub fn take(dir: &Path, name: &str) -> Result<Self, ClaimError> {
        let unwritable = |error: io::Error| ClaimError::StateDir(dir.into(), error);
        create_private_dir(dir).map_err(unwritable)?;
        let (path, start) = (dir.join(name), Instant::now());
        let mut options = File::options();
        options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let mut file = options.open(&path).map_err(unwritable)?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(unwritable(error)),
                Err(_) if start.elapsed() < WAIT_FOR_OWNER => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::WouldBlock) => {
                    let owner = std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok());
                    return Err(ClaimError::AlreadyRunning(dir.into(), owner));
                }
            }
        }
        let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
        Ok(Self { file, path })
    }

    /// Whether the locked file still has its name. Once it has been deleted, moved or replaced, the lock keeps nobody
    /// out.
    pub fn is_in_place(&self) -> bool {
        match (std::fs::metadata(&self.path), self.file.metadata()) {
            (Ok(named), Ok(held)) => (named.dev(), named.ino()) == (held.dev(), held.ino()),
            (Err(error), _) => {
                !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            }
            (Ok(_), Err(_)) => false,
        }
    }
}

/// Makes a directory and its missing parents, with access for their owner only.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}
