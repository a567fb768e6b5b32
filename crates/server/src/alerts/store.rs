//! Keeps the ledger of alerts in `state_dir/alerts/ledger.json`, in format 1.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use forecourt_runtime::{Log, ThreadPool, atomic_file};
use serde_json::{Value, json};

use super::ledger::Ledger;

const FORMAT: u64 = 1;
const MAX_FILE: u64 = 16 << 20;
/// The file is padded with this many spaces. On a full disk, which is one of the troubles, it can then be written over.
const SPARE_BYTES: usize = 32 << 10;
/// A disk that hangs must not hold up the alerts for longer than this.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The ledger's file, locked for this server.
pub struct LedgerStore {
    /// `None` if the file is in another format, and so is left as it is.
    path: Option<PathBuf>,
    saved: Option<Ledger>,
    is_failing: bool,
    log: Log,
    _lock: Option<File>,
}

impl LedgerStore {
    /// Locks the directory and reads the ledger. Returns `None` while another server has the lock. A disk that fails
    /// gives an empty ledger, since alerts are needed most at such times.
    pub async fn open(dir: PathBuf, log: &Log) -> Option<(Self, Ledger)> {
        let path = dir.join("ledger.json");
        let opening = ThreadPool::General.run_unless_stalled(TIMEOUT, {
            let path = path.clone();
            move || Ok((lock(&dir), forecourt_config::read_limited(&path, MAX_FILE).unwrap_or_default()))
        });
        let (lock, bytes) = match opening.await {
            Ok((Err(TryLockError::WouldBlock), _)) => return None,
            Ok((lock, bytes)) => (lock.ok(), bytes),
            Err(_) => (None, Vec::new()),
        };
        let mut stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let is_foreign = stored["format"].as_u64().is_some_and(|format| format != FORMAT);
        if is_foreign {
            log.warn(format_args!("{} is in another format, so alerts may be sent twice", path.display()));
            stored = Value::Null;
        }
        let ledger = serde_json::from_value(stored["ledger"].clone()).unwrap_or_default();
        let path = (!is_foreign).then_some(path);
        Some((Self { path, saved: None, is_failing: false, log: log.clone(), _lock: lock }, ledger))
    }

    /// Writes the ledger, if it has changed.
    pub async fn save(&mut self, ledger: &Ledger) {
        let Some(path) = self.path.clone().filter(|_| self.saved.as_ref() != Some(ledger)) else { return };
        let text = json!({ "format": FORMAT, "ledger": ledger }).to_string();
        let outcome = ThreadPool::General.run_unless_stalled(TIMEOUT, move || write(&path, text)).await;
        match &outcome {
            Ok(()) => self.saved = Some(ledger.clone()),
            Err(_) if self.is_failing => {}
            Err(error) => self.log.warn(format_args!("the next server may send alerts again: {error}")),
        }
        self.is_failing = outcome.is_err();
    }
}

fn lock(dir: &Path) -> Result<File, TryLockError> {
    let lock = forecourt_control::create_private_dir(dir).and_then(|()| File::open(dir));
    let lock = lock.map_err(TryLockError::Error)?;
    lock.try_lock().map(|()| lock)
}

fn write(path: &Path, text: String) -> io::Result<()> {
    let padded = |length: usize| text.clone() + &" ".repeat(length.saturating_sub(text.len()));
    // The state directory may have been deleted and made again. That itself is the keeper's to make.
    let _ = path.parent().map(std::fs::create_dir);
    match atomic_file::replace_private(path, padded(text.len() + SPARE_BYTES).as_bytes()) {
        Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            let mut file = File::options().write(true).open(path)?;
            file.write_all(padded(file.metadata()?.len() as usize).as_bytes())
        }
        outcome => outcome,
    }
}
