//! Basic authentication (RFC 7617) against a password file that may change while we run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use forecourt_config::Users;
use forecourt_runtime::{Log, event_loop};
use forecourt_wire::{Headers, name, syntax};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use super::password;

const CHECK_EVERY_MILLIS: u64 = 500;
/// The longest name and password together, in bytes.
const MAX_CREDENTIALS: usize = 1024;
const MAX_REMEMBERED: usize = 1024;

/// An htpasswd file, which is read again when it changes.
pub struct PasswordFile {
    path: PathBuf,
    /// The file's content, and the tick at which it was last checked for changes.
    current: Mutex<Option<(u64, Arc<Snapshot>)>>,
    /// Allows one hash at a time, so that password guessers get one core at most.
    turn: Semaphore,
    log: Log,
}

/// The file as it was at one time.
struct Snapshot {
    version: Option<(u64, u64, i64, i64)>,
    users: Users,
    /// Digests of credentials that were right, because browsers send them with every request.
    verified: Cache<[u8; 32], ()>,
}

impl PasswordFile {
    pub fn new(path: &Path, log: Log) -> Self {
        Self { path: path.into(), current: Mutex::new(None), turn: Semaphore::new(1), log }
    }

    /// Returns the request's user, if the request has that user's correct password.
    pub async fn user_of(&self, headers: &Headers, now: u64) -> Option<String> {
        let (scheme, encoded) = syntax::split_once(headers.get(name::AUTHORIZATION)?, b' ');
        // Refuse several `Authorization` fields, because the origin might read a different one than we did.
        let is_usable =
            scheme.eq_ignore_ascii_case(b"basic") && headers.all(name::AUTHORIZATION).count() == 1;
        let credentials = BASE64_STANDARD
            .decode(encoded.filter(|_| is_usable)?)
            .ok()
            .filter(|text| text.len() <= MAX_CREDENTIALS)?;
        let colon = credentials.iter().position(|byte| *byte == b':')?;
        let (user, snapshot) = (String::from_utf8(credentials[..colon].into()).ok()?, self.snapshot(now));
        let fingerprint: [u8; 32] = digest::digest(&digest::SHA256, &credentials).as_ref().try_into().ok()?;
        let is_remembered = || snapshot.verified.get(&fingerprint).is_some();
        if is_remembered() {
            return Some(user);
        }
        let _turn = self.turn.acquire().await.ok()?;
        let own = snapshot.users.hash_of(&user);
        let hash = own.or(snapshot.users.any_hash())?.clone();
        let is_right = is_remembered()
            || event_loop::off_loop(move || Ok(password::matches(&hash, &credentials[colon + 1..])))
                .await
                .ok()?;
        (is_right && own.is_some()).then(|| snapshot.verified.insert(fingerprint, ())).map(|()| user)
    }

    fn snapshot(&self, now: u64) -> Arc<Snapshot> {
        let mut current = self.current.lock();
        let snapshot = match current.take() {
            Some((looked, snapshot)) if now.saturating_sub(looked) < CHECK_EVERY_MILLIS => {
                return current.insert((looked, snapshot)).1.clone();
            }
            known => known.map(|(_, snapshot)| snapshot),
        };
        let metadata = std::fs::metadata(&self.path).ok();
        let version = metadata
            .map(|metadata| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        let snapshot =
            snapshot.filter(|snapshot| snapshot.version == version).unwrap_or_else(|| self.read(version));
        current.insert((now, snapshot)).1.clone()
    }

    /// Reads the file. A file or a line that cannot be read lets nobody in.
    fn read(&self, version: Option<(u64, u64, i64, i64)>) -> Arc<Snapshot> {
        let problem = |error| format!("cannot read the password file {}: {error}", self.path.display());
        let unreadable = |error| (Users::default(), vec![problem(error)]);
        let (users, problems) = Users::read(&self.path).unwrap_or_else(unreadable);
        problems.iter().take(10).for_each(|problem| self.log.warn(problem));
        if problems.is_empty() && users.any_hash().is_none() {
            self.log.warn(format_args!(
                "the password file {} has no users, so it lets nobody in",
                self.path.display()
            ));
        }
        Arc::new(Snapshot { version, users, verified: Cache::new(MAX_REMEMBERED) })
    }
}
