//! The stored account, certificates and failures of one ACME authority. Each authority has a directory of its own, so
//! that certificates from a staging authority are not served after the switch to the real one.

use forecourt_runtime::event_loop::off_loop;
use forecourt_wire::Timestamp;
use instant_acme::{AccountCredentials, Key};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::failure::OrderFailure;
use crate::dir::CertDir;
use crate::identity::Identity;
use crate::schedule::Backoff;
use crate::{TlsProblem, names};

/// The most characters of a host name in a file name, which must also have room for endings.
const MAX_STEM: usize = 200;

/// The files of one authority.
pub(super) struct AcmeStore {
    dir: CertDir,
    prefix: String,
}

/// A certificate as it is stored. The key and its chain share a file, so that a crash cannot leave the one without
/// the other.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Issued {
    pub obtained: Timestamp,
    pub chain: String,
    pub key: String,
}

/// The ACME account as it is stored, with the email address that the authority has.
#[derive(Serialize, Deserialize)]
pub(super) struct Registration {
    pub email: Option<String>,
    pub credentials: AccountCredentials,
}

impl Issued {
    /// Parses the chain and the key, and checks that the certificate covers the name.
    pub fn identity(&self, name: &str) -> Result<Identity, String> {
        match Identity::parse(self.chain.as_bytes(), self.key.as_bytes()) {
            Ok(identity) if identity.covers(name) => Ok(identity),
            Ok(_) => Err(format!("the certificate does not cover {name}")),
            Err(why) => Err(why.to_string()),
        }
    }
}

impl AcmeStore {
    /// The store for the authority with this directory URL.
    pub fn new(dir: CertDir, directory: &str) -> Self {
        let hash = xxh3_64(directory.as_bytes()) as u32;
        Self { dir, prefix: format!("acme/{}-{hash:08x}", stem(&names::host_of(directory))) }
    }

    /// Loads a name's certificate, if there is a usable one. It blocks.
    pub fn certificate(&self, name: &str) -> Result<Option<(Identity, Issued)>, TlsProblem> {
        let check = |issued: Issued| Ok((issued.identity(name)?, issued));
        self.dir.load(&self.certificate_file(name), check)
    }

    /// Replaces a name's stored certificate.
    pub async fn save_certificate(&self, name: &str, issued: Issued) -> Result<(), OrderFailure> {
        self.save(self.certificate_file(name), issued).await
    }

    /// Loads the failures of a name, or without a name those of the whole account. It blocks.
    pub fn backoff(&self, name: Option<&str>) -> Result<Backoff, TlsProblem> {
        Ok(self.dir.load(&self.backoff_file(name), Ok)?.unwrap_or_default())
    }

    /// Stores the failures of a name, or without a name those of the whole account.
    pub async fn save_backoff(&self, name: Option<&str>, backoff: Backoff) -> Result<(), OrderFailure> {
        self.save(self.backoff_file(name), backoff).await
    }

    /// Loads the account, if there is a usable one.
    pub async fn account(&self) -> Result<Option<Registration>, OrderFailure> {
        let check = |account: Registration| {
            Key::from_pkcs8_der(account.credentials.private_key().clone_key())
                .map_err(|why| why.to_string())?;
            Ok(account)
        };
        let file = self.account_file();
        self.with_dir(move |dir| dir.load(&file, check)).await
    }

    /// Replaces the stored account.
    pub async fn save_account(&self, account: Registration) -> Result<(), OrderFailure> {
        self.save(self.account_file(), account).await
    }

    /// Renames the file of an account that the authority has dropped, so that a new one is registered.
    pub async fn set_account_aside(&self) -> Result<(), OrderFailure> {
        let file = self.account_file();
        self.with_dir(move |dir| dir.set_aside(&file, "the authority has dropped this account")).await
    }

    /// The name under which the fronts share a record of this kind about a host name.
    pub fn shared_name(&self, kind: &str, name: &str) -> String {
        format!("{}/{kind}/{}", self.prefix, stem(name))
    }

    fn certificate_file(&self, name: &str) -> String {
        format!("{}/issued/{}.json", self.prefix, stem(name))
    }

    /// `account` cannot be a public name, which has a dot.
    fn backoff_file(&self, name: Option<&str>) -> String {
        format!("{}/retry/{}.json", self.prefix, stem(name.unwrap_or("account")))
    }

    fn account_file(&self) -> String {
        format!("{}/account.json", self.prefix)
    }

    async fn save(&self, file: String, content: impl Serialize + Send + 'static) -> Result<(), OrderFailure> {
        self.with_dir(move |dir| dir.save(&file, &content)).await
    }

    async fn with_dir<T: Send + 'static>(
        &self,
        work: impl FnOnce(&CertDir) -> Result<T, TlsProblem> + Send + 'static,
    ) -> Result<T, OrderFailure> {
        let dir = self.dir.clone();
        Ok(off_loop(move || Ok(work(&dir))).await.map_err(OrderFailure::new)??)
    }
}

/// A file name for a host name. It is the name itself wherever that is plain enough.
fn stem(name: &str) -> String {
    let name = name.replacen('*', "wildcard_", 1);
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-._".contains(*letter);
    let plain: String = name.chars().filter(is_plain).take(MAX_STEM).collect();
    if plain == name { plain } else { format!("{plain}-{:016x}", xxh3_64(name.as_bytes())) }
}

#[cfg(test)]
mod tests {
    use forecourt_runtime::{Log, event_loop};
    use forecourt_wire::Clock;

    use super::*;

    /// See `fixtures/README.md`. It is a copy, since a file that is not understood gets renamed.
    #[test]
    fn the_account_of_an_earlier_release_is_found() {
        let (copy, name) = (tempfile::tempdir().unwrap(), "acme/127.0.0.1-91031dea/account.json");
        let dir = CertDir::new(copy.path(), Log::new(std::io::stderr()).unwrap());
        let stored = std::fs::read(format!("../../fixtures/0.1/server/state/certificates/{name}"));
        dir.write(name, &stored.unwrap()).unwrap();
        let store = AcmeStore::new(dir, "https://127.0.0.1:14000/dir");
        let account = event_loop::run(Clock::system(), store.account()).unwrap().ok().flatten();
        assert_eq!(account.unwrap().email.as_deref(), Some("nobody@example.test"));
    }
}
