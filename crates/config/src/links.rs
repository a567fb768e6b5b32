//! Following a path through symbolic links that other users may have made.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// What a path has led to. It is held by a descriptor, so a link that is changed afterwards cannot redirect it.
pub struct FollowedPath {
    pub target: File,
    /// The owner of each link on the way.
    link_owners: Vec<u32>,
}

impl FollowedPath {
    /// Follows a path one name at a time. This does not open the target for reading.
    pub fn new(path: &Path) -> io::Result<Self> {
        let start = if path.is_absolute() { "/" } else { "." };
        let target = rustix::fs::open(start, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into();
        let mut followed = Self { target, link_owners: Vec::new() };
        followed.follow(path).map(|()| followed)
    }

    /// Whether every link on the way belongs to root, or to this user.
    pub fn has_only_links_of(&self, user: u32) -> bool {
        self.link_owners.iter().all(|owner| [0, user].contains(owner))
    }

    /// A path that leads to the target for as long as this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.target.as_raw_fd()).into()
    }

    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for name in path {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let next = File::from(rustix::fs::openat(&self.target, name, flags, Mode::empty())?);
            let about = next.metadata()?;
            if !about.is_symlink() {
                self.target = next;
            } else if self.link_owners.len() == MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            } else {
                self.link_owners.push(about.uid());
                let text = rustix::fs::readlinkat(&next, "", Vec::new())?.into_bytes();
                self.follow(Path::new(&OsString::from_vec(text)))?;
            }
        }
        Ok(())
    }
}
