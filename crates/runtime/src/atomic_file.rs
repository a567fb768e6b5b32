//! Replacing a file in one step, so that a reader or a crash finds the old content or the new, and never a mixture.
//!
//! The content goes to a draft beside the file, which is then renamed. Each draft has a name of its own, because two
//! processes may write the same file during a reload or an upgrade. Both functions block.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::{Builder, NamedTempFile};

/// Replaces a file that can be made again. It gets the usual permissions and is not synced.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    Ok(draft(path, content, 0o666)?.persist(path).map(drop)?)
}

/// Replaces a file that only its owner may read. The content is synced before the rename, but the directory is not.
pub fn replace_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = draft(path, content, 0o600)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

fn draft(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    // `tempfile_in` would put the draft's random name into each error message.
    let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
    let draft = Builder::new().prefix(".draft-").make_in(path.parent().unwrap_or(path), create)?;
    draft.as_file().write_all(content).map(|()| draft)
}
