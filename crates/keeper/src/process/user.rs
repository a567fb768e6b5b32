//! The users that the keeper's children run as: looking them up, and changing to them.

use std::ffi::CString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use forecourt_control::ControlError;
use rustix::process::{Signal, geteuid};
use uzers::os::unix::UserExt;

use crate::Result;

/// An account of this machine, with its primary group.
#[derive(Clone, Debug)]
pub struct UnixUser {
    pub name: String,
    pub id: u32,
    pub group: u32,
    pub home: PathBuf,
}

impl UnixUser {
    /// Looks a user up by name or by number.
    pub fn named(name: &str) -> Result<Self> {
        let user = uzers::get_user_by_name(name).or_else(|| uzers::get_user_by_uid(name.parse().ok()?));
        let user = user.ok_or_else(|| ControlError::usage(format!("this machine has no user `{name}`")))?;
        let name = user.name().to_string_lossy().into();
        Ok(Self { name, id: user.uid(), group: user.primary_group_id(), home: user.home_dir().into() })
    }

    /// The user that a process must change to. `None` if there is no name, or if the process already runs as that
    /// user.
    pub fn other(name: Option<&str>) -> Result<Option<Self>> {
        match name.map(Self::named).transpose()?.filter(|user| user.id != geteuid().as_raw()) {
            Some(user) if !geteuid().is_root() => Err(ControlError::failed(format!(
                "only root can run something as the user `{}`\nstart Forecourt as root, or leave `user` out",
                user.name
            ))),
            user => Ok(user),
        }
    }

    /// The user that this outline's server changes to, if any.
    pub(crate) fn of_server(outline: &forecourt_control::Outline) -> Result<Option<Self>> {
        Self::other(outline.fixed.user.as_deref())
    }

    /// Whether the permission bits of this file, and of the folders above it, let the user read it. ACLs are not looked at.
    pub fn can_read(&self, path: &Path) -> bool {
        const READ: u32 = 0o4;
        const ENTER: u32 = 0o1;
        let groups = uzers::get_user_groups(&self.name, self.group).unwrap_or_default();
        let may = |path: &Path, bit: u32| {
            let Ok(about) = path.metadata() else { return false };
            let is_member =
                about.gid() == self.group || groups.iter().any(|group| group.gid() == about.gid());
            let shift = match (about.uid() == self.id, is_member) {
                (true, _) => 6,
                (false, true) => 3,
                (false, false) => 0,
            };
            self.id == 0 || (about.mode() >> shift) & bit != 0
        };
        let Ok(path) = path.canonicalize() else { return false };
        may(&path, READ) && path.ancestors().skip(1).all(|dir| may(dir, ENTER))
    }

    /// Changes this process to the user and the user's groups, irreversibly.
    #[allow(unsafe_code)]
    pub fn assume(&self) -> io::Result<()> {
        let name = CString::new(&*self.name)?;
        // SAFETY: the one pointer is to a string that ends in NUL and outlives the call. Unlike the bare system calls,
        // these change every thread.
        let is_done = unsafe {
            libc::initgroups(name.as_ptr(), self.group) == 0
                && libc::setgid(self.group) == 0
                && libc::setuid(self.id) == 0
        };
        if !is_done {
            let error = io::Error::last_os_error();
            return Err(io::Error::other(format!("cannot become the user `{}`: {error}", self.name)));
        }
        // Changing the user has cleared the parent-death signal.
        Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
    }
}
