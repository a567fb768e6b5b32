//! A local certificate authority, for names that no public authority will sign.
//!
//! Only its root is kept on disk. The certificates that it issues are made anew at each start.

use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::{Clock, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use crate::dir::CertDir;
use crate::identity::{Identity, new_key};
use crate::schedule::{DAY, HOUR};
use crate::slot::{CertSlot, Issuer};
use crate::{TlsProblem, names, pem};

const RECORD: &str = "local-ca.json";
/// The copy of the root certificate that users add to their trust store.
const ROOT: &str = "local-ca.pem";
const ROOT_LIFETIME: Duration = DAY.saturating_mul(3650);
const LIFETIME: Duration = DAY.saturating_mul(90);
const RENEW_AFTER: Duration = DAY.saturating_mul(60);

/// The local authority.
pub(crate) struct LocalCa {
    dir: CertDir,
    /// The root, which is loaded or made when the first certificate is needed.
    root: Option<LocalRoot>,
    /// Set after a failure, which would otherwise be logged at every check.
    retry_at: Timestamp,
}

struct LocalRoot {
    signer: rcgen::Issuer<'static, KeyPair>,
    certificate: String,
    until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct StoredRoot {
    name: String,
    certificate: String,
    key: String,
}

impl LocalCa {
    /// An authority that keeps its root in `dir`. It does not touch the disk yet.
    pub fn new(dir: CertDir) -> Self {
        Self { dir, root: None, retry_at: Timestamp::default() }
    }

    /// Makes a key and a certificate for these hosts. It blocks.
    pub fn issue(&mut self, hosts: &[String], now: Timestamp) -> Result<Identity, TlsProblem> {
        let root = match self.root.take() {
            Some(root) if root.lasts(now) => root,
            _ => self.open_root(now)?,
        };
        self.root.insert(root).sign(hosts, now).map_err(|error| {
            let cause = format!("cannot issue a certificate for {}: {error}", hosts.join(", "));
            TlsProblem::fatal(&self.dir.path(RECORD), cause)
        })
    }

    /// Renews the slot's certificate if it is a local one and is due. It blocks.
    pub fn renew_if_due(&mut self, slot: &CertSlot, now: Timestamp, log: &Log) {
        let Issuer::Local { obtained, awaits_acme } = slot.issuer() else { return };
        let clock_was_set_back = obtained.since(now) > HOUR;
        // A pause lasts an hour, so one that ends later began before the clock was set back.
        let is_paused = now < self.retry_at && self.retry_at <= now + HOUR;
        if is_paused || (now.since(obtained) < RENEW_AFTER && !clock_was_set_back) {
            return;
        }
        let problem = self.issue(&slot.hosts, now).map(|identity| slot.renew_local(identity, now)).err();
        if let Some(problem) = &problem {
            log.warn(format_args!("{problem}; trying again in an hour"));
            self.retry_at = now + HOUR;
        }
        if !awaits_acme {
            slot.set_error(problem.as_ref().map(TlsProblem::to_string));
        }
    }

    fn open_root(&self, now: Timestamp) -> Result<LocalRoot, TlsProblem> {
        let root = match self.dir.load(RECORD, LocalRoot::from_record)? {
            Some(root) if root.lasts(now) => root,
            Some(_) => {
                self.dir.set_aside(RECORD, &format!("it expires soon, so trust the new {ROOT}"))?;
                self.make_root(now)?
            }
            None => self.make_root(now)?,
        };
        if !pem::read(&self.dir.path(ROOT)).is_ok_and(|copy| copy == root.certificate.as_bytes()) {
            self.dir.write(ROOT, root.certificate.as_bytes())?;
        }
        Ok(root)
    }

    fn make_root(&self, now: Timestamp) -> Result<LocalRoot, TlsProblem> {
        let failed =
            |cause| TlsProblem::fatal(&self.dir.path(RECORD), format_args!("cannot be made: {cause}"));
        let record = StoredRoot::new(now).map_err(|error| failed(error.to_string()))?;
        self.dir.save(RECORD, &record)?;
        LocalRoot::from_record(record).map_err(failed)
    }
}

impl StoredRoot {
    fn new(now: Timestamp) -> Result<Self, rcgen::Error> {
        // Trust stores confuse two roots of one name, and a user may run several servers.
        let name = format!("Forecourt local authority {:08x}", fastrand::u32(..));
        let key = new_key()?;
        let mut params = root_params(&name);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + span(now).1 + ROOT_LIFETIME;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), name })
    }
}

impl LocalRoot {
    fn from_record(StoredRoot { name, certificate, key }: StoredRoot) -> Result<Self, String> {
        let identity =
            Identity::parse(certificate.as_bytes(), key.as_bytes()).map_err(|why| why.to_string())?;
        let key = KeyPair::from_pem(&key).map_err(|error| error.to_string())?;
        let signer = rcgen::Issuer::new(root_params(&name), key);
        Ok(Self { signer, certificate, until: identity.validity.until })
    }

    fn lasts(&self, now: Timestamp) -> bool {
        now + LIFETIME < self.until
    }

    fn sign(&self, hosts: &[String], now: Timestamp) -> Result<Identity, Box<dyn std::error::Error>> {
        let mut params =
            CertificateParams::new(hosts.iter().flat_map(|host| subjects(host)).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, "Forecourt local certificate");
        let (earliest, latest) = span(now);
        // A day early, for visitors whose clocks are behind.
        params.not_before = rcgen::date_time_ymd(1970, 1, 1) + earliest - DAY;
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + latest + LIFETIME;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.signer)?;
        Ok(Identity::new(&[certificate.into()], key.into())?)
    }
}

fn root_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn subjects(host: &str) -> Vec<String> {
    match names::address(host) {
        Some(address) => vec![address.to_string()],
        None if host == "*" => ["localhost", "127.0.0.1", "::1"].map(String::from).into(),
        None => vec![host.into()],
    }
}

/// The earlier and the later of `now` and the system's time, since 1970. Clients go by the system's, also when ours
/// is a fake, so a certificate's dates take in both.
fn span(now: Timestamp) -> (Duration, Duration) {
    let system = Clock::system().now();
    (Duration::from_millis(now.min(system).0), Duration::from_millis(now.max(system).0))
}
