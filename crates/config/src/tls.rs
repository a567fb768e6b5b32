//! A site's HTTPS settings.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::value::{Span, main_keys};

/// Where a site's certificate comes from.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certificate {
    /// ACME for public names, and the local authority for the others.
    #[default]
    Auto,
    Local,
    #[serde(untagged)]
    Files(CertificateFiles),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table that starts with [acme]")]
pub struct AcmeSettings {
    pub email: Option<String>,
    pub directory: String,
    /// A further root, for the directory's own certificate.
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HstsTable {
    max_age: Span,
    #[serde(default)]
    subdomains: bool,
    #[serde(default)]
    preload: bool,
}

main_keys!(HstsTable => "max_age");

impl Default for AcmeSettings {
    fn default() -> Self {
        Self { email: None, directory: "https://acme-v02.api.letsencrypt.org/directory".into(), ca: None }
    }
}

impl HstsTable {
    /// The value of `Strict-Transport-Security`.
    pub fn to_header(&self) -> String {
        let flag = |is_set, text| if is_set { text } else { "" };
        format!(
            "max-age={}{}{}",
            self.max_age.0.as_secs(),
            flag(self.subdomains, "; includeSubDomains"),
            flag(self.preload, "; preload")
        )
    }
}

impl<'de> Deserialize<'de> for Certificate {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct WordOrFiles;

        impl<'de> de::Visitor<'de> for WordOrFiles {
            type Value = Certificate;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("\"auto\", \"local\", or { cert = \"fullchain.pem\", key = \"key.pem\" }")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Certificate, E> {
                match word {
                    "auto" => Ok(Certificate::Auto),
                    "local" => Ok(Certificate::Local),
                    _ => Err(E::invalid_value(de::Unexpected::Str(word), &self)),
                }
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Certificate, A::Error> {
                CertificateFiles::deserialize(de::value::MapAccessDeserializer::new(table))
                    .map(Certificate::Files)
            }
        }

        input.deserialize_any(WordOrFiles)
    }
}
