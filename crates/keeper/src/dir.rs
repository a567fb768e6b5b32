//! The keeper's part of `state_dir`, and the permissions by which other users may use the rest.
//!
//! The directory stays the keeper's own even where the server runs as another user. That user's group may add to it,
//! and the sticky bit keeps it from replacing the keeper's files. So root never follows a path that the server could
//! redirect.

use std::cell::RefCell;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use forecourt_config::FollowedPath;
use forecourt_control::{ClaimError, ControlError, Lock, Outline, StateDir, create_private_dir};
use forecourt_runtime::{Log, unix};

use crate::{NODES_FOLDER, Result, UnixUser, marker};

/// The file name of the server's API socket in `state_dir`.
pub const CONTROL_SOCKET: &str = "control.sock";
/// The file name of the keeper's command socket in `state_dir`.
pub const KEEPER_SOCKET: &str = "keeper.sock";
const LOCK: &str = "lock";
/// The longest path for `run`: what a socket's address holds, less room for a pool's name and a number.
const MAX_RUN_PATH: usize = 107 - 48;
const WAIT_FOR_LAST_SERVER: Duration = Duration::from_secs(10);

/// The state directory, locked for this keeper.
pub struct KeeperDir {
    path: PathBuf,
    /// The directory for the workers' sockets. It is emptied at every start and stop.
    run: PathBuf,
    lock: RefCell<Arc<Lock>>,
    _presence: Option<UnixDatagram>,
}

impl KeeperDir {
    /// Locks the state directory, and removes the sockets that an earlier keeper left in it.
    pub fn claim(path: &Path) -> Result<Self, ClaimError> {
        let lock = Arc::new(Lock::take(path, LOCK)?).into();
        let mut run = path.join("run");
        if run.as_os_str().len() > MAX_RUN_PATH {
            let mut hasher = DefaultHasher::new();
            path.hash(&mut hasher);
            run = format!("/tmp/forecourt-run-{:016x}", hasher.finish()).into();
        }
        let dir = Self { path: path.into(), run, lock, _presence: marker::announce(path) };
        dir.clean_up();
        Ok(dir)
    }

    /// The keeper's lock, for checking from another thread that it is still in place.
    pub fn lock(&self) -> Arc<Lock> {
        self.lock.borrow().clone()
    }

    /// Takes a new lock after the directory has been deleted or replaced. It makes the directory if need be.
    pub fn lock_again(&self) -> Result<Lock, ClaimError> {
        Lock::take(&self.path, LOCK)
    }

    /// Fails if the keeper is root and another user may write to a directory on the way to `state_dir`. That user
    /// could move the directory aside and leave a symbolic link in its place. Root would then change owners and
    /// permissions wherever the link leads.
    pub fn check_only_root_can_redirect(&self) -> Result<()> {
        const STICKY: u32 = 0o1000;
        let is_open = |about: fs::Metadata| {
            let others_may_write = about.is_dir() && about.mode() & 0o022 != 0 && about.mode() & STICKY == 0;
            about.uid() != 0 || others_may_write
        };
        let open = self.path.ancestors().find(|dir| fs::symlink_metadata(dir).is_ok_and(is_open));
        match open {
            Some(dir) if rustix::process::geteuid().is_root() => Err(ControlError::failed(format!(
                "another user can change {}, so root does not write there unasked\n\
                 stop Forecourt with `kill {}`, and start it again",
                dir.display(),
                std::process::id()
            ))),
            _ => Ok(()),
        }
    }

    /// Replaces the lost lock by one from [`KeeperDir::lock_again`].
    pub fn keep_lock(&self, lock: Lock) {
        self.lock.replace(Arc::new(lock));
    }

    /// Waits a limited time for the server of a killed keeper to end. That server holds its ports until the kernel
    /// has freed its memory.
    pub async fn wait_for_last_server(&self, log: &Log) {
        let (path, flags) = (self.path.join(StateDir::LOCK), libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let Ok(lock) = File::options().read(true).custom_flags(flags).open(path) else { return };
        let is_held = || matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        if is_held() {
            log.info("waiting for the last server to end");
        }
        let start = Instant::now();
        while is_held() && start.elapsed() < WAIT_FOR_LAST_SERVER {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The path of `state_dir`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the directory for logs, and returns the path of the log with this name.
    pub fn log_file(&self, name: &str) -> io::Result<PathBuf> {
        create_own_dir(&self.path.join("logs"), 0o750).map(|()| self.log_path(name))
    }

    /// The path of the log with this name. Unlike [`KeeperDir::log_file`], this does not touch the disk.
    pub fn log_path(&self, name: &str) -> PathBuf {
        self.path.join("logs").join(name).with_added_extension("log")
    }

    /// Binds a unix socket in `state_dir`. Anyone who can reach it may connect, so its owner must check each peer's
    /// credentials.
    pub fn listen(&self, name: &str) -> Result<UnixListener, ClaimError> {
        let path = self.path.join(name);
        let bind = || {
            let _ = fs::remove_file(&path);
            let listener = unix::with_short_address(&path, |address| UnixListener::bind(address))?;
            listener.set_nonblocking(true)?;
            fs::set_permissions(&path, Permissions::from_mode(0o666)).map(|()| listener)
        };
        bind().map_err(|error| ClaimError::StateDir(self.path.clone(), error))
    }

    /// Gives the server's files and its access logs to the server's user, if that is another user than the keeper's.
    pub fn grant_server(&self, outline: &Outline) -> Result<()> {
        let Some(user) = &UnixUser::of_server(outline)? else { return Ok(()) };
        let grant = || {
            self.log_file("")?;
            create_own_dir(&self.run, 0o711)?;
            lchown(&self.path, Some(0), Some(user.group))?;
            fs::set_permissions(&self.path, Permissions::from_mode(0o1771))?;
            StateDir::CONTENTS.iter().try_for_each(|name| chown_tree(&self.path.join(name), user))
        };
        let refused = |path: &Path, error| {
            ControlError::failed(format!("cannot give {} to the user {}: {error}", path.display(), user.name))
        };
        grant().map_err(|error| refused(&self.path, error))?;
        for path in &outline.site_logs {
            // The server reports a log that it cannot open, and knows whether that is a reason to fail.
            let _ = chown_log(path, user);
        }
        let access_log = outline.access_log.as_deref();
        access_log.map_or(Ok(()), |path| chown_log(path, user).map_err(|error| refused(path, error)))
    }

    /// Makes the link's directory and gives it to `user`. The link runs as the server's user.
    pub fn grant_link(&self, user: Option<&UnixUser>) -> io::Result<()> {
        let path = self.path.join(NODES_FOLDER);
        create_private_dir(&path)?;
        user.map_or(Ok(()), |user| chown_tree(&path, user))
    }

    /// Makes the directory for a pool's sockets. Only the pool's workers can write to it, and only they and the
    /// server can enter it.
    pub fn socket_dir(
        &self,
        pool: &str,
        user: Option<&UnixUser>,
        server: Option<&UnixUser>,
    ) -> io::Result<PathBuf> {
        let dir = self.run.join(pool);
        create_own_dir(&self.run, 0o711)?;
        DirBuilder::new().recursive(true).mode(0o710).create(&dir)?;
        if rustix::process::geteuid().is_root() {
            lchown(&dir, Some(user.map_or(0, |user| user.id)), Some(server.map_or(0, |user| user.group)))?;
            fs::set_permissions(&dir, Permissions::from_mode(0o710))?;
        }
        if user.is_some() {
            let mode = fs::metadata(&self.path)?.mode() | 0o011;
            fs::set_permissions(&self.path, Permissions::from_mode(mode))?;
        }
        Ok(dir)
    }

    /// The path for a worker's socket that the keeper binds itself. It cannot clash with a pool's directory, since no
    /// pool's name has a dot.
    pub fn own_socket(&self, serial: u64) -> PathBuf {
        self.run.join(format!("{serial}.sock"))
    }

    /// Removes the keeper's, the server's and the workers' sockets.
    pub fn clean_up(&self) {
        // If our directory is gone, the one in its place may be another keeper's.
        if !self.lock().is_in_place() {
            return;
        }
        for name in [CONTROL_SOCKET, KEEPER_SOCKET] {
            let _ = fs::remove_file(self.path.join(name));
        }
        let _ = fs::remove_dir_all(&self.run);
    }
}

/// Changes the keeper itself to this user, as a worker node does that root has started. A node has no server that
/// could change instead, and its workers run as its keeper's user.
pub fn give_up_root(state_dir: &Path, user: &UnixUser) -> io::Result<()> {
    [LOCK, "logs"].iter().try_for_each(|name| chown_tree(&state_dir.join(name), user))?;
    user.assume()?;
    // That has tied this process to its parent, as a worker is. A keeper outlives whoever started it.
    Ok(rustix::process::set_parent_process_death_signal(None)?)
}

fn create_own_dir(path: &Path, mode: u32) -> io::Result<()> {
    let explain = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    match fs::create_dir(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode)).map_err(explain),
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(explain(error)),
        // Root may have been given a link that a worker made, along with the rest of an earlier keeper's files.
        Err(_) if rustix::process::geteuid().is_root() && !fs::symlink_metadata(path)?.is_dir() => Err(
            explain(io::Error::other("it is not a real folder, and root follows no link here\nremove it")),
        ),
        Err(_) if fs::symlink_metadata(path)?.uid() == rustix::process::geteuid().as_raw() => Ok(()),
        Err(_) => Err(explain(io::Error::other(
            "it belongs to another user\nstart Forecourt as the user who ran it before, or `chown -R` the state folder",
        ))),
    }
}

/// Gives a file or a directory tree to the user. It works from the inside out, so the user cannot change a directory
/// while root is still in it.
fn chown_tree(path: &Path, user: &UnixUser) -> io::Result<()> {
    let Some(metadata) = fs::symlink_metadata(path).ok().filter(|metadata| metadata.uid() != user.id) else {
        return Ok(());
    };
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| chown_tree(&entry?.path(), user))?;
    }
    match lchown(path, Some(user.id), Some(user.group)) {
        // A running server may just have evicted it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Creates a log file if need be, and gives it to the user. A link, or a device such as `/dev/stdout`, is left as it
/// is. So is a log to which another user's link leads, since that user could have root give any file away.
fn chown_log(path: &Path, user: &UnixUser) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(());
    }
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // The server needs a new directory too, to begin a new file after a rotation.
    let Some(dir) = reach_dir(dir, Some(user))? else { return Ok(()) };
    let path = dir.path().join(name);
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().append(true).create(true).mode(0o640).custom_flags(flags).open(path)?;
    if file.metadata()?.nlink() == 1 { fchown(&file, Some(user.id), None) } else { Ok(()) }
}

/// Finds a directory, or makes it for `owner`. It is `None` if a link on the way is not root's.
fn reach_dir(path: &Path, owner: Option<&UnixUser>) -> io::Result<Option<FollowedPath>> {
    let found = match (FollowedPath::new(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            let Some(parent) = reach_dir(parent, None)? else { return Ok(None) };
            let new = parent.path().join(name);
            fs::create_dir(&new)?;
            let made =
                File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(new)?;
            match owner {
                Some(user) => fchown(&made, Some(user.id), Some(user.group))?,
                None => made.set_permissions(Permissions::from_mode(0o755))?,
            }
            FollowedPath::new(path)?
        }
        (found, _) => found?,
    };
    Ok(found.has_only_links_of(0).then_some(found))
}
