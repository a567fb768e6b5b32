//! Finding out whether `state_dir` is on a network file system, where SQLite and file locks are not safe.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::marker::real_path;

/// The types of network file systems, as the kernel names them. One that is served through FUSE may have `fuse.`
/// before its name.
const NETWORK_FILE_SYSTEMS: [&str; 27] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "smbfs",
    "9p",
    "afs",
    "ceph",
    "ceph-fuse",
    "coda",
    "lustre",
    "gfs2",
    "ocfs2",
    "gpfs",
    "beegfs",
    "orangefs",
    "pvfs2",
    "vboxsf",
    "glusterfs",
    "sshfs",
    "davfs",
    "s3fs",
    "gcsfuse",
    "rclone",
    "juicefs",
    "mfs",
    "blobfuse2",
];

/// A state directory on a network file system. It displays as a warning for the operator.
pub struct NetworkDisk {
    state_dir: PathBuf,
    file_system: String,
}

impl NetworkDisk {
    /// Why this matters, and what the operator should do.
    pub const ADVICE: &str = "SQLite's write-ahead log and file locks are not safe there, so a crash can lose purges, \
                              jobs and view counts. Set `state_dir` to a folder on a local disk.";

    /// Checks the file system of `state_dir`, which need not exist yet. `None` for a local disk.
    pub fn under(state_dir: &Path) -> Option<Self> {
        let mounts = std::fs::read("/proc/self/mountinfo").ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let file_system = file_system_of(&real_path(state_dir), &mounts)?;
        NETWORK_FILE_SYSTEMS
            .contains(&file_system.trim_start_matches("fuse."))
            .then(|| Self { state_dir: state_dir.into(), file_system })
    }

    /// A sentence that names the directory and its file system.
    pub fn evidence(&self) -> String {
        let Self { state_dir, file_system } = self;
        format!("the state folder {} is on a network file system ({file_system})", state_dir.display())
    }
}

impl fmt::Display for NetworkDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.evidence(), Self::ADVICE)
    }
}

/// The type of the deepest mount above the path. Of several mounts in one place the last counts. See
/// `proc_pid_mountinfo(5)`.
fn file_system_of(path: &Path, mounts: &str) -> Option<String> {
    let above = mounts.lines().filter_map(|line| {
        let mount = procfs::process::MountInfo::from_line(line).ok()?;
        let dir = mount.mount_point.to_str()?.replace("\\040", " ").replace("\\134", "\\");
        path.starts_with(&dir).then_some((dir.len(), mount.fs_type))
    });
    above.max_by_key(|(depth, _)| *depth).map(|(_, file_system)| file_system)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_decides() {
        let mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                      2 1 0:2 / /my\\040sites rw shared:1 - autofs systemd-1 rw\n\
                      3 2 0:3 / /my\\040sites rw shared:2 - nfs4 files:/sites rw\n\
                      4 3 0:4 / /my\\040sites/fast rw - tmpfs tmpfs rw\n";
        let paths = ["/my sites/var", "/my sites/fast/var", "/my sites2/var"];
        assert_eq!(
            paths.map(|path| file_system_of(path.as_ref(), mounts).unwrap()),
            ["nfs4", "tmpfs", "ext4"]
        );
    }
}
