//! The token that API calls over TCP must show. Only the keeper can read its file, and a server learns it from the
//! roster.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use forecourt_control::ControlError;

use crate::Result;
use crate::keeper::Keeper;

const FILE: &str = "admin-token";
const DIGITS: usize = 64;

impl Keeper {
    /// Makes sure that there is a token. The last run's token is kept, so that browsers and scripts stay logged in.
    pub fn provide_token(&self) {
        if self.token.borrow().is_some() {
            return;
        }
        let stored = read(&self.token_path());
        self.token.replace(Some(stored.clone().unwrap_or_else(fresh)));
        if stored.is_none() {
            self.save_token();
        }
    }

    /// Replaces the token. If the new one cannot be written, the old one stays valid.
    pub fn renew_token(&self) -> Result<()> {
        let (path, token) = (self.token_path(), fresh());
        write(&path, &token)
            .map_err(|error| ControlError::failed(format!("cannot write {}: {error}", path.display())))?;
        self.token.replace(Some(token));
        self.log.info("the dashboard has a new token");
        Ok(())
    }

    /// Writes the token to its file. A failure is only logged, since a full disk is no reason not to start.
    pub fn save_token(&self) {
        let path = self.token_path();
        if let Some(Err(error)) = self.token.borrow().as_ref().map(|token| write(&path, token)) {
            let path = path.display();
            self.log.warn(format_args!("the token lasts only for this run: cannot write {path}: {error}"));
        }
    }

    fn token_path(&self) -> PathBuf {
        self.dir.path().join(FILE)
    }
}

fn fresh() -> String {
    forecourt_wire::syntax::hex(&forecourt_control::random_bytes::<{ DIGITS / 2 }>())
}

/// Reads a stored token. The server's user can add files to the directory, so a file that another user could have
/// written or read is ignored.
fn read(path: &Path) -> Option<String> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let (metadata, mut text) = (file.metadata().ok()?, String::new());
    let is_ours = metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o077 == 0;
    file.take(2 * DIGITS as u64).read_to_string(&mut text).ok()?;
    let token = text.trim();
    (is_ours && token.len() == DIGITS && token.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| token.into())
}

fn write(path: &Path, token: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    writeln!(file, "{token}")?;
    file.sync_all()
}
