//! Finds out whether PHP may set the setgid bit, which systemd's `RestrictSUIDSGID` forbids.
//!
//! That cannot be seen from outside the service. So the process that is about to become PHP-FPM tries it, and leaves a
//! file for the doctor if it is refused.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const MARKER: &str = "setgid-refused";

/// Tries to set the bit in the pool's directory. The file stays only if that is refused.
pub(crate) fn note_limits(run_dir: &Path) {
    let (trial, marker) = (run_dir.join(format!("trial-{}", std::process::id())), run_dir.join(MARKER));
    let outcome = fs::write(&trial, "").map(|()| fs::set_permissions(&trial, Permissions::from_mode(0o2600)));
    // PHP starts whatever becomes of this.
    let _ = match outcome {
        Ok(Err(error)) if error.kind() == ErrorKind::PermissionDenied => fs::rename(trial, marker),
        _ => fs::remove_file(trial),
    };
}

/// Whether the PHP-FPM whose socket lies in this directory may not set the setgid bit.
pub fn is_setgid_refused(run_dir: &Path) -> bool {
    run_dir.join(MARKER).exists()
}
