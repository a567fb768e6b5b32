//! The `[cluster]` table, which names the Valkey or Redis server through which several fronts act as one.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use forecourt_wire::url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{Span, Spanned, unplaced, written_as_text};
use crate::{Endpoint, Secret};

const DEFAULT_PORT: u16 = 6379;

/// The Valkey or Redis server through which several fronts act as one.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table that starts with [cluster]")]
pub struct ClusterTable {
    /// The URL of Valkey or Redis: `redis://host:6379`, `rediss://…` for TLS, or `unix:/path`.
    pub url: Spanned<ValkeyUrl>,
    /// A file with the password, in the place of a password in the URL.
    pub password_file: Option<Spanned<PathBuf>>,
    /// A file with a further root certificate, for `rediss://`.
    pub ca: Option<Spanned<PathBuf>>,
    /// A file with a secret of at least 32 bytes, the same on every front. It encrypts the keys of certificates, and is
    /// required with ACME.
    pub secret_file: Option<Spanned<PathBuf>>,
    /// What responses and `forecourt status` call this front. The default is the host name.
    pub name: Option<Spanned<String>>,
    /// The prefix of the keys in Valkey. Fronts with another prefix or database are another cluster.
    #[serde(default = "default_prefix")]
    pub prefix: Spanned<String>,
    /// How long a purge waits for this front, and how long the front trusts its cache while it is cut off. From 1 to 60
    /// seconds.
    #[serde(default = "default_lease")]
    pub lease: Spanned<Span>,
    #[serde(default)]
    pub when_cut_off: WhenCutOff,
}

/// The checked `[cluster]` table, with its secrets read from their files.
#[derive(Clone, Debug)]
pub struct ClusterPlan {
    pub url: ValkeyUrl,
    pub ca: Option<PathBuf>,
    /// The key that encrypts what Valkey must not be able to read. It is the same on every front.
    pub secret: Option<Secret>,
    /// The key that version 0.1 made of the same file, if that differs. It is only used to decrypt what that version
    /// stored.
    pub former_secret: Option<Secret>,
    pub name: String,
    pub prefix: String,
    pub lease: Duration,
    pub when_cut_off: WhenCutOff,
}

/// What a front does with its cache once its lease has run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenCutOff {
    /// A copy is used for one lease after it was fetched, and after that only if the origin fails.
    #[default]
    Refetch,
    /// A copy is used for one lease after it was fetched, and after that not even if the origin fails.
    Strict,
    /// Copies are used as if the front were not cut off.
    Serve,
}

/// The URL of a Valkey or Redis server. It is displayed without its password.
#[derive(Clone, Debug)]
pub struct ValkeyUrl {
    pub endpoint: Endpoint,
    pub is_tls: bool,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: u16,
}

impl ClusterPlan {
    /// A hash that changes with any setting, including the secret ones.
    pub fn fingerprint(&self) -> u64 {
        let secrets = [&self.url.password, &self.secret].map(|secret| secret.as_ref().map(|it| &it.0));
        xxhash_rust::xxh3::xxh3_64(format!("{self:?} {secrets:?}").as_bytes())
    }
}

written_as_text!(ValkeyUrl, "a URL such as \"redis://10.0.0.5:6379\"");

impl FromStr for ValkeyUrl {
    type Err = String;

    /// No error repeats any of the text, since a mistyped URL may have its password anywhere.
    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |cause: &str| {
            format!(
                "this is not the URL of a Valkey or Redis server: {cause}\n\
                 write \"redis://10.0.0.5:6379\", \"rediss://host:6379/0\" or \"unix:/run/valkey.sock\""
            )
        };
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let (is_tls, rest) = match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//")) {
            ("redis" | "valkey", Some(rest)) => (false, rest),
            ("rediss" | "valkeys", Some(rest)) => (true, rest),
            ("unix" | "redis+unix", path) => {
                let path = Some(path.unwrap_or(rest)).filter(|it| !it.is_empty() && !it.contains(['?', '@']));
                let endpoint = Endpoint::Unix(path.ok_or_else(|| wrong("a socket has only a path"))?.into());
                return Ok(Self { endpoint, is_tls: false, user: None, password: None, database: 0 });
            }
            _ => return Err(wrong("it must start with redis://, rediss:// or unix:")),
        };
        let (credentials, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        // As for redis-cli, a lone word is the password.
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        let [user, password] = [user, password].map(|part| {
            String::from_utf8(url::percent_decode(part.as_bytes()).into_owned())
                .map(|text| Some(text).filter(|text| !text.is_empty()))
                .map_err(|_| wrong("a % in the user or the password is written as %25"))
        });
        let (authority, database) = address.split_once('/').unwrap_or((address, ""));
        let database = if database.is_empty() { Ok(0) } else { database.parse() };
        Ok(Self {
            endpoint: endpoint(authority)
                .ok_or_else(|| wrong("it needs a host, and a port from 1 to 65535"))?,
            is_tls,
            user: user?,
            password: password?.map(|password| Secret(password.into())),
            database: database.map_err(|_| wrong("only the number of a database may follow the port"))?,
        })
    }
}

impl fmt::Display for ValkeyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = match &self.endpoint {
            Endpoint::Unix(path) => return write!(f, "unix:{}", path.display()),
            Endpoint::Tcp(address) => address,
        };
        f.write_str(if self.is_tls { "rediss://" } else { "redis://" })?;
        if let Some(user) = &self.user {
            write!(f, "{}:@", url::percent_encode(user.as_bytes(), b""))?;
        }
        f.write_str(address)?;
        if self.database == 0 { Ok(()) } else { write!(f, "/{}", self.database) }
    }
}

fn endpoint(authority: &str) -> Option<Endpoint> {
    let (host, port) = authority
        .split_at(authority.rfind(':').filter(|_| !authority.ends_with(']')).unwrap_or(authority.len()));
    let port = port.strip_prefix(':').map_or(Ok(DEFAULT_PORT), str::parse).ok()?;
    let address = format!("{host}:{port}");
    (!host.is_empty() && port != 0 && url::is_authority(address.as_bytes())).then_some(Endpoint::Tcp(address))
}

fn default_prefix() -> Spanned<String> {
    unplaced("forecourt".into())
}

fn default_lease() -> Spanned<Span> {
    unplaced(Span::seconds(5))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_up_its_password_only_when_asked() {
        for (text, shown, password) in [
            ("redis://10.0.0.5", "redis://10.0.0.5:6379", None),
            ("REDIS://[::1]/", "redis://[::1]:6379", None),
            ("valkeys://[::1]:7000/3", "rediss://[::1]:7000/3", None),
            ("redis://hunter2@db:1", "redis://db:1", Some("hunter2")),
            ("redis://:hunter2@db:1", "redis://db:1", Some("hunter2")),
            ("rediss://me:hunter2/@:#%25@db:1/0", "rediss://me:@db:1", Some("hunter2/@:#%")),
            ("unix:///run/valkey.sock", "unix:/run/valkey.sock", None),
        ] {
            let url: ValkeyUrl = text.parse().unwrap();
            assert_eq!(url.to_string(), shown);
            assert!(!format!("{url:?}").contains("hunter2"));
            assert_eq!(url.password.map(|secret| secret.0), password.map(Into::into));
            assert_eq!(shown.parse::<ValkeyUrl>().unwrap().to_string(), shown);
        }
    }
}
