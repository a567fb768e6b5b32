//! The HTTPS settings: a site's `tls` and `hsts` keys, and the `[acme]` table.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de};

use crate::Secret;
use crate::table::table;
use crate::value::{List, Span, Spanned, main_keys, unplaced, written_as};

/// Where a site's certificate comes from.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certificate {
    /// ACME for public names, and the local authority for the others.
    #[default]
    Auto,
    /// The local authority, for every name.
    Local,
    /// A certificate and a key that the operator provides.
    #[serde(untagged)]
    Files(CertificateFiles),
}

/// A certificate and its key, in PEM files.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CertificateFiles {
    /// The file with the certificate and its chain.
    pub cert: PathBuf,
    /// The file with the private key.
    pub key: PathBuf,
}

table! {
    /// The certificate authority from which certificates are ordered.
    #[derive(Clone)]
    #[serde(expecting = "a table that starts with [acme]")]
    pub struct AcmeTable {
        /// An address for the authority's notices.
        pub email: Option<String>,
        /// The URL of the authority's ACME directory.
        pub directory: String = "https://acme-v02.api.letsencrypt.org/directory".into(),
        /// A file with a further root, for the directory's own certificate.
        pub ca: Option<PathBuf>,
        /// For wildcard hosts: the command that publishes and removes a TXT record, as a list of words. It is given
        /// `present` or `cleanup`, the record's name, and its value.
        pub dns_command: Option<Spanned<List<String>>>,
        /// How long to wait after `dns_command` has published a record, so that all name servers have it.
        pub dns_wait: Spanned<Span> = unplaced(Span(Duration::from_secs(30))),
        /// The credentials of your account with an authority that asks for external account binding (EAB).
        pub external_account: Option<ExternalAccountTable>,
    }
}

/// The credentials that an authority has given you for external account binding.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalAccountTable {
    /// The key's ID, which some authorities call "EAB KID".
    pub key_id: Spanned<String>,
    /// A file with the HMAC key in Base64, as the authority shows it.
    pub secret_file: Spanned<PathBuf>,
}

/// The checked `[acme]` table.
#[derive(Clone, Debug)]
pub struct AcmeSettings {
    pub email: Option<String>,
    pub directory: String,
    pub ca: Option<PathBuf>,
    /// The program and its first arguments. It is empty if there is no `dns_command`.
    pub dns_command: Vec<String>,
    pub dns_wait: Duration,
    /// The directory of the configuration file, in which `dns_command` runs.
    pub folder: PathBuf,
    /// The ID and the decoded key for external account binding.
    pub external_account: Option<(String, Secret)>,
}

/// The parts of the `Strict-Transport-Security` header.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HstsTable {
    /// How long browsers use only HTTPS for the host.
    max_age: Span,
    /// Whether that also applies to the host's subdomains.
    #[serde(default)]
    subdomains: bool,
    /// Whether the host may be put on the browsers' preload lists.
    #[serde(default)]
    preload: bool,
}

main_keys!(HstsTable => "max_age");

impl HstsTable {
    /// The value of `Strict-Transport-Security`.
    pub fn to_header(&self) -> String {
        let flag = |is_set, text| if is_set { text } else { "" };
        let flags = [flag(self.subdomains, "; includeSubDomains"), flag(self.preload, "; preload")];
        format!("max-age={}{}", self.max_age.0.as_secs(), flags.concat())
    }
}

const CERTIFICATE_FORMS: &str = "\"auto\", \"local\", or { cert = \"fullchain.pem\", key = \"key.pem\" }";

written_as!(for Certificate, CERTIFICATE_FORMS,
    string(word: String) => match &*word {
        "auto" => Ok(Certificate::Auto),
        "local" => Ok(Certificate::Local),
        _ => Err(de::Error::invalid_value(de::Unexpected::Str(&word), &CERTIFICATE_FORMS)),
    },
    table(files: CertificateFiles) => Ok(Certificate::Files(files)),
);
