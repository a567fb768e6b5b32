//! Places the must-use plug-in that reports changes from WP-CLI and system cron, where PHP-FPM's script does not run.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use forecourt_command::Failure;
use forecourt_config::Source;
use forecourt_keeper::CONTROL_SOCKET;

use super::scripts;

const FILE_NAME: &str = "forecourt-cli.php";

/// Writes the plug-in into the WordPress under `root`, for the server that `configuration` describes. It replaces an
/// earlier version of itself, and no other file.
pub fn place(root: &Path, configuration: &Path) -> Result<PathBuf, Failure> {
    let socket = Source::read(configuration)?.state_dir()?.join(CONTROL_SOCKET);
    let content = root.join("wp-content");
    if !content.is_dir() {
        return Err(Failure::Failed(format!("there is no folder {} for the plug-in", content.display())));
    }
    let folder = content.join("mu-plugins");
    let path = folder.join(FILE_NAME);
    // PHP may own these folders, and must not be able to choose where root writes.
    if folder.is_symlink() || path.is_symlink() {
        return Err(Failure::Failed(format!(
            "{} is reached through a link, so it is not written",
            path.display()
        )));
    }
    if path.exists() && !fs::read_to_string(&path).is_ok_and(|text| text.contains(scripts::PLUGIN_NAME)) {
        return Err(Failure::Failed(format!("{} is another plug-in, and is left as it is", path.display())));
    }
    write(&folder, &path, &socket)
        .map_err(|error| Failure::Failed(format!("cannot write {}: {error}", path.display())))?;
    Ok(path)
}

/// Whatever the umask is, PHP's user can read the result.
fn write(folder: &Path, path: &Path, socket: &Path) -> io::Result<()> {
    if !folder.exists() {
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    let script = scripts::for_command_line(&std::path::absolute(socket)?);
    forecourt_runtime::atomic_file::replace(path, script.as_bytes())?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}
