//! The addresses of the servers that a Plone uses besides ZEO. The doctor checks them, and nodes tunnel to them.

use std::collections::BTreeMap;
use std::path::Path;

use forecourt_config::{Endpoint, Plone};
use serde_json::Value;

/// A Plone's outside servers, as its workers' environment names them.
pub struct Services {
    /// The connection settings for PostgreSQL, or null.
    pub(crate) postgres: Value,
    pub(crate) memcached: Vec<Endpoint>,
}

impl Services {
    /// Reads the variables that [`Plone::variables`] makes.
    pub fn from_env(env: &BTreeMap<String, String>) -> Self {
        let text = |name| env.get(name).map_or("", String::as_str);
        let endpoint = |server: &str| match server.strip_prefix("unix:") {
            Some(path) => Endpoint::Unix(path.into()),
            None => Endpoint::Tcp(server.into()),
        };
        Self {
            postgres: text(Plone::POSTGRES_VARIABLE).parse().unwrap_or_default(),
            memcached: text(Plone::MEMCACHED_VARIABLE).split_whitespace().map(endpoint).collect(),
        }
    }

    /// Each server's product name and address.
    pub fn list(self) -> impl Iterator<Item = (&'static str, Endpoint)> {
        let postgres = self.postgres_endpoint().map(|endpoint| ("PostgreSQL", endpoint));
        postgres.into_iter().chain(self.memcached.into_iter().map(|endpoint| ("memcached", endpoint)))
    }

    pub(crate) fn postgres_endpoint(&self) -> Option<Endpoint> {
        let port = &self.postgres["port"];
        Some(match self.postgres["host"].as_str()? {
            host if host.starts_with('/') => Endpoint::Unix(Path::new(host).join(self.postgres_socket())),
            host if host.contains(':') => Endpoint::Tcp(format!("[{host}]:{port}")),
            host => Endpoint::Tcp(format!("{host}:{port}")),
        })
    }

    /// The file name that libpq expects of the server's unix socket.
    pub(crate) fn postgres_socket(&self) -> String {
        format!(".s.PGSQL.{}", self.postgres["port"])
    }
}
