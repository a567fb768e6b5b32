//! What is kept about one authority. Each has a folder of its own, so that certificates from a staging directory are
//! not served after the switch to the real one.

use forecourt_runtime::event_loop::off_loop;
use forecourt_wire::Timestamp;
use instant_acme::{AccountCredentials, Key};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::failure::Failure;
use crate::folder::Folder;
use crate::identity::Identity;
use crate::schedule::Backoff;
use crate::{Problem, names};

/// A host name can be nearly as long as a file name, which must also have room for endings.
const MAX_STEM: usize = 200;

pub(super) struct Records {
    folder: Folder,
    prefix: String,
}

/// The key and its chain share a file, so that a crash cannot leave the one without the other.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Issued {
    pub obtained: Timestamp,
    pub chain: String,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Registration {
    pub email: Option<String>,
    pub credentials: AccountCredentials,
}

impl Issued {
    pub fn identity(&self, name: &str) -> Result<Identity, String> {
        match Identity::parse(self.chain.as_bytes(), self.key.as_bytes()) {
            Ok(identity) if identity.covers(name) => Ok(identity),
            Ok(_) => Err(format!("the certificate does not cover {name}")),
            Err(why) => Err(why.to_string()),
        }
    }
}

impl Records {
    pub fn new(folder: Folder, directory: &str) -> Self {
        let hash = xxh3_64(directory.as_bytes()) as u32;
        Self { folder, prefix: format!("acme/{}-{hash:08x}", stem(&names::host_of(directory))) }
    }

    /// Blocks.
    pub fn certificate(&self, name: &str) -> Result<Option<(Identity, Issued)>, Problem> {
        let check = |issued: Issued| Ok((issued.identity(name)?, issued));
        self.folder.load(&self.certificate_file(name), check)
    }

    pub async fn save_certificate(&self, name: &str, issued: Issued) -> Result<(), Failure> {
        self.save(self.certificate_file(name), issued).await
    }

    /// That of a name, or else of the whole account. Blocks.
    pub fn backoff(&self, name: Option<&str>) -> Result<Backoff, Problem> {
        Ok(self.folder.load(&self.backoff_file(name), Ok)?.unwrap_or_default())
    }

    pub async fn save_backoff(&self, name: Option<&str>, backoff: Backoff) -> Result<(), Failure> {
        self.save(self.backoff_file(name), backoff).await
    }

    pub async fn account(&self) -> Result<Option<Registration>, Failure> {
        let check = |account: Registration| {
            Key::from_pkcs8_der(account.credentials.private_key().clone_key())
                .map_err(|why| why.to_string())?;
            Ok(account)
        };
        let file = self.account_file();
        self.with_folder(move |folder| folder.load(&file, check)).await
    }

    pub async fn save_account(&self, account: Registration) -> Result<(), Failure> {
        self.save(self.account_file(), account).await
    }

    pub async fn set_account_aside(&self) -> Result<(), Failure> {
        let file = self.account_file();
        self.with_folder(move |folder| folder.set_aside(&file, "the authority has dropped this account"))
            .await
    }

    /// What a record about a name is called among the fronts.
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

    async fn save(&self, file: String, content: impl Serialize + Send + 'static) -> Result<(), Failure> {
        self.with_folder(move |folder| folder.save(&file, &content)).await
    }

    async fn with_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Failure> {
        let folder = self.folder.clone();
        Ok(off_loop(move || Ok(work(&folder))).await.map_err(Failure::new)??)
    }
}

/// The name itself wherever that makes a plain file name.
fn stem(name: &str) -> String {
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
        let folder = Folder::new(copy.path(), Log::new(std::io::stderr()).unwrap());
        let stored = std::fs::read(format!("../../fixtures/0.1/server/state/certificates/{name}"));
        folder.write(name, &stored.unwrap()).unwrap();
        let records = Records::new(folder, "https://127.0.0.1:14000/dir");
        let account = event_loop::run(Clock::system(), records.account()).unwrap().ok().flatten();
        assert_eq!(account.unwrap().email.as_deref(), Some("nobody@example.test"));
    }
}
