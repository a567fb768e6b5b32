//! The `plone.postgres` and `plone.memcached` keys, which say how a Plone reaches those servers.

use std::ops::Range;
use std::path::{Path, PathBuf};

use forecourt_wire::url;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Size;
use crate::problem::Problem;
use crate::table::table;
use crate::value::main_keys;

const MIN_BLOB_CACHE: Size = Size(1 << 20);

table! {
    /// The connection settings for PostgreSQL. Once they are checked, their paths are absolute.
    #[derive(Clone, Debug)]
    pub struct Postgres {
        /// The server's name or address, or the directory of its socket.
        host: String = "127.0.0.1".into(),
        /// The server's port.
        port: u16 = 5432,
        /// The role to log in as.
        user: String = "plone".into(),
        /// A file with the password. It is read for each new connection.
        pub password_file: Option<PathBuf>,
        /// This key is parsed only so that it can be refused without showing its value.
        #[serde(skip_serializing)]
        #[schemars(skip)]
        password: Option<IgnoredAny>,
        /// The database to connect to in order to create the database of each storage.
        database: String = "postgres".into(),
        /// How TLS is used. The default is `"prefer"`, or `"verify-full"` with `ca`.
        sslmode: Option<SslMode>,
        /// A file with the authority of the server's certificate.
        ca: Option<PathBuf>,
        /// The size of each storage's blob cache.
        blob_cache: Size = Size(1 << 30),
    }
}

main_keys!(Postgres => "host");

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Postgres {
    /// Checks the settings, and makes their paths absolute.
    pub(super) fn checked(&self, place: Range<usize>, folder: &Path) -> Result<Self, Problem> {
        // An error quotes its line, and may go to the log. These two could quote a password, so they name no line.
        if self.password.is_some() {
            return Err(Problem::at(0..0, "`plone.postgres` takes no `password`")
                .help("put it in a file that only Plone's user can read, and name that in `password_file`"));
        }
        if self.host.contains("://") || self.host.contains('=') {
            return Err(Problem::at(0..0, "`plone.postgres` takes no URL or connection string").help(
                "write { host = \"db.example.org\", user = \"plone\", password_file = \"db-password\" }",
            ));
        }
        let is_name = !self.host.contains(':') && url::is_authority(self.host.as_bytes());
        if !(is_name || self.host.starts_with('/') || self.host.parse::<std::net::IpAddr>().is_ok()) {
            return Err(Problem::at(place, format!("`{}` is not a host, or a socket's folder", self.host))
                .help("the port has a key of its own"));
        }
        if [&self.host, &self.user, &self.database].iter().any(|name| name.is_empty() || name.contains('\0'))
        {
            return Err(Problem::at(place, "`host`, `user` and `database` cannot be empty, or hold NUL"));
        }
        if self.port == 0 || self.blob_cache.0 < MIN_BLOB_CACHE.0 {
            return Err(Problem::at(place, "`port` must be at least 1, and `blob_cache` at least 1MB"));
        }
        Ok(Self {
            password_file: self.password_file.as_ref().map(|path| folder.join(path)),
            sslmode: self.sslmode.or(self.ca.as_ref().map(|_| SslMode::VerifyFull)),
            ca: self.ca.as_ref().map(|path| folder.join(path)),
            ..self.clone()
        })
    }

    /// The settings as JSON, in the form that the launcher reads.
    pub fn settings(&self) -> serde_json::Value {
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().into_owned());
        json!({
            "host": self.host,
            "port": self.port,
            "user": self.user,
            "password_file": text(&self.password_file),
            "database": self.database,
            "sslmode": self.sslmode,
            "ca": text(&self.ca),
            "blob_cache": self.blob_cache.0,
        })
    }
}

/// Checks that each server is a `host:port` or the `unix:` path of a socket.
pub(super) fn check_memcached(servers: &[String], place: Range<usize>) -> Result<(), Problem> {
    let is_sound = |server: &&String| match server.strip_prefix("unix:") {
        Some(path) => path.starts_with('/') && !path.contains(|c: char| c.is_whitespace() || c.is_control()),
        None => {
            let has_port = server.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            has_port && url::is_authority(server.as_bytes())
        }
    };
    servers.iter().find(|server| !is_sound(server)).map_or(Ok(()), |wrong| {
        Err(Problem::at(place, format!("`{wrong}` is not the address of a memcached"))
            .help("write one such as \"127.0.0.1:11211\" or \"unix:/run/memcached.sock\""))
    })
}
