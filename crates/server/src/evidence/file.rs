//! `evidence.json` in `state_dir`, which carries sessions and passes through a restart or an upgrade.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use forecourt_runtime::{Log, atomic_file};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::sessions::StoredSession;

const FORMAT: u32 = 1;

/// The content of the file, besides its format.
#[derive(Serialize, Deserialize)]
pub struct StoredEvidence {
    pub pass_key: String,
    pub session_key: String,
    pub sessions: Vec<StoredSession>,
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    format: u32,
    evidence: StoredEvidence,
}

/// All that is known to be in a file of any format.
#[derive(Deserialize)]
struct Version {
    format: u32,
}

pub struct EvidenceFile {
    /// `None` if the file is not ours to write. The lock is held while it is written.
    writable: Mutex<Option<Writable>>,
    log: Log,
}

struct Writable {
    path: PathBuf,
    is_failing: bool,
}

impl EvidenceFile {
    /// Reads the file, if there is one that this version understands.
    pub fn open(path: PathBuf, log: Log) -> (Self, Option<StoredEvidence>) {
        let (shown, bytes) = (path.display(), fs::read(&path));
        let version = bytes.as_ref().ok().and_then(|bytes| serde_json::from_slice(bytes).ok());
        if let Some(Version { format }) = version
            && format != FORMAT
        {
            log.warn(format_args!(
                "{shown} is in format {format}, and this version reads format {FORMAT}: it is left as it is, and \
                 sessions and passes are known in memory only"
            ));
            return (Self { writable: Mutex::new(None), log }, None);
        }
        let stored = match bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(Versioned { evidence, .. }) => Some(evidence),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => {
                log.warn(format_args!("cannot read {shown}, so sessions are learned anew: {error}"));
                None
            }
        };
        (Self { writable: Mutex::new(Some(Writable { path, is_failing: false })), log }, stored)
    }

    /// Writes `content` if it has changed, or if the last write failed.
    pub fn save(&self, has_changed: impl FnOnce() -> bool, content: impl FnOnce() -> StoredEvidence) {
        let Some(Writable { path, is_failing }) = &mut *self.writable.lock() else { return };
        if !has_changed() && !*is_failing {
            return;
        }
        let text = serde_json::to_vec(&Versioned { format: FORMAT, evidence: content() });
        let outcome =
            text.map_err(io::Error::from).and_then(|text| atomic_file::replace_private(path, &text));
        let was_failing = std::mem::replace(is_failing, outcome.is_err());
        if !was_failing && let Err(error) = outcome {
            self.log.warn(format_args!("cannot keep sessions and passes in {}: {error}", path.display()));
        }
    }

    pub fn close(&self) {
        *self.writable.lock() = None;
    }
}
