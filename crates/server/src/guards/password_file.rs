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

const LOOK_EVERY_MILLIS: u64 = 500;
/// Of a name and a password together.
const MAX_CREDENTIALS: usize = 1024;
const MAX_REMEMBERED: usize = 1024;

pub struct PasswordFile {
    path: PathBuf,
    /// With the time of the last look at the file.
    current: Mutex<Option<(u64, Arc<Edition>)>>,
    /// Guessers get one core at most, however many they are.
    turn: Semaphore,
    log: Log,
}

/// The file as it was at one time.
struct Edition {
    version: Option<(u64, u64, i64, i64)>,
    users: Users,
    /// Digests of credentials that were right, because browsers send them with every request.
    verified: Cache<[u8; 32], ()>,
}

impl PasswordFile {
    pub fn new(path: &Path, log: Log) -> Self {
        Self { path: path.into(), current: Mutex::new(None), turn: Semaphore::new(1), log }
    }

    /// The user whose right password the request carries.
    pub async fn user_of(&self, headers: &Headers, now: u64) -> Option<String> {
        let (scheme, encoded) = syntax::split_once(headers.get(name::AUTHORIZATION)?, b' ');
        // The origin might read another of several than we did.
        let is_usable =
            scheme.eq_ignore_ascii_case(b"basic") && headers.all(name::AUTHORIZATION).count() == 1;
        let credentials = BASE64_STANDARD
            .decode(encoded.filter(|_| is_usable)?)
            .ok()
            .filter(|text| text.len() <= MAX_CREDENTIALS)?;
        let colon = credentials.iter().position(|byte| *byte == b':')?;
        let (user, edition) = (String::from_utf8(credentials[..colon].into()).ok()?, self.edition(now));
        let fingerprint: [u8; 32] = digest::digest(&digest::SHA256, &credentials).as_ref().try_into().ok()?;
        let is_remembered = || edition.verified.get(&fingerprint).is_some();
        if is_remembered() {
            return Some(user);
        }
        let _turn = self.turn.acquire().await.ok()?;
        let own = edition.users.hash_of(&user);
        let hash = own.or(edition.users.any_hash())?.clone();
        let is_right = is_remembered()
            || event_loop::off_loop(move || Ok(password::matches(&hash, &credentials[colon + 1..])))
                .await
                .ok()?;
        (is_right && own.is_some()).then(|| edition.verified.insert(fingerprint, ())).map(|()| user)
    }

    fn edition(&self, now: u64) -> Arc<Edition> {
        let mut current = self.current.lock();
        let edition = match current.take() {
            Some((looked, edition)) if now.saturating_sub(looked) < LOOK_EVERY_MILLIS => {
                return current.insert((looked, edition)).1.clone();
            }
            known => known.map(|(_, edition)| edition),
        };
        let metadata = std::fs::metadata(&self.path).ok();
        let version = metadata
            .map(|metadata| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        let edition =
            edition.filter(|edition| edition.version == version).unwrap_or_else(|| self.read(version));
        current.insert((now, edition)).1.clone()
    }

    /// What cannot be read lets nobody in.
    fn read(&self, version: Option<(u64, u64, i64, i64)>) -> Arc<Edition> {
        let unreadable = |error| {
            (
                Users::default(),
                vec![format!("cannot read the password file {}: {error}", self.path.display())],
            )
        };
        let (users, problems) = Users::read(&self.path).unwrap_or_else(unreadable);
        problems.iter().take(10).for_each(|problem| self.log.warn(problem));
        if problems.is_empty() && users.any_hash().is_none() {
            self.log.warn(format_args!(
                "the password file {} has no users, so it lets nobody in",
                self.path.display()
            ));
        }
        Arc::new(Edition { version, users, verified: Cache::new(MAX_REMEMBERED) })
    }
}
