//! Certificates in the user's own files: checked, and picked up again when they change.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forecourt_runtime::Log;
use forecourt_wire::Timestamp;

use crate::identity::{Identity, Unusable};
use crate::slot::{CertSlot, Issuer};
use crate::{CertificateStatus, TlsProblem, pem};

/// Everything that is wrong with serving `hosts` from these files.
pub fn check_files(cert: &Path, key: &Path, hosts: &[String], now: Timestamp) -> Vec<TlsProblem> {
    match load(cert, key) {
        Ok(identity) => warnings(&identity, cert, hosts, now),
        Err(problem) => vec![problem],
    }
}

/// What a server would report of these files.
pub fn status_of_files(cert: &Path, key: &Path, hosts: Vec<String>, now: Timestamp) -> CertificateStatus {
    let until = load(cert, key).ok().map(|identity| identity.validity.until);
    let error = check_files(cert, key, &hosts, now).first().map(TlsProblem::to_string);
    CertificateStatus::new(hosts, "files", until, error)
}

/// One site's certificate file and key file, watched for changes.
pub(crate) struct FileWatch {
    slot: Arc<CertSlot>,
    cert: PathBuf,
    key: PathBuf,
    /// The files' versions at the last check.
    seen: FileVersions,
    /// The files' versions at the last attempt to load them.
    tried: FileVersions,
    /// Why the files as they are now are not the ones being served.
    refusal: Option<TlsProblem>,
    warnings: Vec<TlsProblem>,
}

/// The versions of the certificate and the key. `None` for a file that cannot be reached.
type FileVersions = [Option<PemVersion>; 2];

#[derive(Clone, Copy, PartialEq)]
struct PemVersion {
    file: (u64, u64),
    length: u64,
    /// The inode's change time, which no tool can set back, and which also moves when permissions are fixed.
    changed: (i64, i64),
}

impl FileWatch {
    /// Loads the files into a new slot. It blocks.
    pub fn open(hosts: Vec<String>, cert: PathBuf, key: PathBuf) -> Result<Self, TlsProblem> {
        // The versions are read first, so that a change during the loading counts as one after it.
        let seen = versions(&cert, &key);
        let slot = CertSlot::new(hosts, load(&cert, &key)?, Issuer::Files);
        Ok(Self { slot, cert, key, seen, tried: seen, refusal: None, warnings: Vec::new() })
    }

    /// The slot that serves these files.
    pub fn slot(&self) -> &Arc<CertSlot> {
        &self.slot
    }

    /// Loads the files again if they have changed, and logs each new problem once. It blocks.
    pub fn refresh(&mut self, now: Timestamp, log: &Log) {
        let current = versions(&self.cert, &self.key);
        // The two files are written one after the other, so wait until they have been still between two looks.
        if current == self.seen && current != self.tried {
            self.tried = current;
            self.reload(log);
        }
        self.seen = current;

        let warnings = warnings(&self.slot.identity(), &self.cert, &self.slot.hosts, now);
        warnings.iter().filter(|warning| !self.warnings.contains(warning)).for_each(|new| log.warn(new));
        self.warnings = warnings;
        self.slot.set_error(self.refusal.as_ref().or(self.warnings.first()).map(TlsProblem::to_string));
    }

    fn reload(&mut self, log: &Log) {
        match load(&self.cert, &self.key) {
            Ok(identity) => {
                let until = identity.validity.until.to_iso_date();
                self.slot.serve(identity, Issuer::Files);
                self.refusal = None;
                let cert = self.cert.display();
                log.info(format_args!("{cert}: loaded the certificate, valid until {until}"));
            }
            Err(problem) if self.refusal.as_ref() == Some(&problem) => {}
            Err(problem) => {
                log.warn(format_args!("{problem}; the previous certificate stays in use"));
                self.refusal = Some(problem);
            }
        }
    }
}

/// Reads the files' versions. It follows symbolic links, which is how certbot and Kubernetes switch files.
fn versions(cert: &Path, key: &Path) -> FileVersions {
    [cert, key].map(|path| {
        let about = fs::metadata(path).ok()?;
        let changed = (about.ctime(), about.ctime_nsec());
        Some(PemVersion { file: (about.dev(), about.ino()), length: about.len(), changed })
    })
}

/// Reads a key or certificate file. The error names the file.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, TlsProblem> {
    pem::read(path).map_err(|error| TlsProblem::fatal(path, format_args!("cannot be read: {error}")))
}

fn load(cert: &Path, key: &Path) -> Result<Identity, TlsProblem> {
    Identity::parse(&read(cert)?, &read(key)?).map_err(|why| match why {
        Unusable::Chain(_) => TlsProblem::fatal(cert, why),
        Unusable::Key(_) => TlsProblem::fatal(key, why),
        Unusable::Mismatch => TlsProblem::fatal(cert, format_args!("{why} in {}", key.display())),
    })
}

fn warnings(identity: &Identity, cert: &Path, hosts: &[String], now: Timestamp) -> Vec<TlsProblem> {
    let mut causes = Vec::new();
    let validity = identity.validity;
    if now > validity.until {
        causes.push(format!("the certificate expired on {}", validity.until.to_iso_date()));
    } else if now < validity.from {
        causes.push(format!("the certificate is not valid before {}", validity.from.to_iso_date()));
    }
    // No certificate covers every name, so `*` asks for none in particular.
    let missing: Vec<&str> =
        hosts.iter().map(String::as_str).filter(|host| *host != "*" && !identity.covers(host)).collect();
    if !missing.is_empty() {
        let has = match identity.subjects().join(", ") {
            none if none.is_empty() => "it has no subjectAltName, and browsers ignore the common name".into(),
            subjects => format!("it is for {subjects}"),
        };
        causes.push(format!("the certificate does not cover {}; {has}", missing.join(", ")));
    }
    causes.into_iter().map(|cause| TlsProblem::warning(cert, cause)).collect()
}
