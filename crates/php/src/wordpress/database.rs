//! Finds a WordPress's database for the doctor. Only `DB_HOST` is taken from `wp-config.php`, and no PHP is run.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use forecourt_config::{Endpoint, Site};
use regex::Regex;

const MAX_CONFIG: u64 = 256 << 10;
/// Where distributions put the socket that PHP uses for `localhost`.
const MYSQL_SOCKETS: [&str; 3] = ["/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock"];
/// Debian's wp-config.php only reads a file whose name starts with this.
const DEBIAN_CONFIG: &str = "/etc/wordpress/config-";

/// The name of a site's database, and either its address or the reason why that is not known. Returns `None` if the
/// site is no WordPress.
pub fn find(site: &Site) -> Option<(String, Result<Endpoint, &'static str>)> {
    let host = site.hosts[0].as_str();
    let root = site.rules(host.as_bytes(), "/").files.as_ref()?.root.folder.clone();
    // WordPress looks one folder up, unless that holds another WordPress.
    let may_look_up = root.join("wp-load.php").exists() && !root.join("../wp-settings.php").exists();
    let mut text = read(&root.join("wp-config.php"))
        .or_else(|| read(&root.join("../wp-config.php")).filter(|_| may_look_up))?;
    if text.contains(DEBIAN_CONFIG) {
        let mut names = site.hosts.iter().map(|host| host.as_str()).chain(["default"]);
        text = names.find_map(|name| read(format!("{DEBIAN_CONFIG}{name}.php").as_ref())).unwrap_or_default();
    }
    let endpoint =
        db_host(&text).ok_or("wp-config.php has no plain DB_HOST").and_then(|host| mysql_endpoint(&host));
    Some((format!("MySQL of {host}"), endpoint))
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_CONFIG).read_to_end(&mut bytes).ok()?;
    Some(forecourt_config::decode_text(&bytes))
}

/// The value of `DB_HOST`, if it is defined exactly once and as a constant string.
fn db_host(php: &str) -> Option<String> {
    // Strings are matched too, since salts are full of what would start a comment.
    let tokens = Regex::new(
        r#"(?sx) /\*.*?\*/ | (?://|\#)[^\n]*
        | (?<define> (?i:define) \s*\(\s* ['"]DB_HOST['"] \s*,\s* (?: (?:'(?<single>[^'\\]*)'|"(?<double>[^"\\$]*)") \s*\) )? )
        | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" "#,
    );
    let tokens = tokens.expect("the pattern is valid");
    let mut definitions = tokens.captures_iter(php).filter(|token| token.name("define").is_some());
    let only = definitions.next().filter(|_| definitions.next().is_none())?;
    Some(only.name("single").or(only.name("double"))?.as_str().into())
}

/// Parses a `DB_HOST` of the form `host`, `host:port`, `[address]:port` or `host:/socket`.
fn mysql_endpoint(text: &str) -> Result<Endpoint, &'static str> {
    if let Some(at) = text.find(":/") {
        return Ok(Endpoint::Unix(text[at + 1..].into()));
    }
    let has_port = |(host, _): &(&str, &str)| !host.contains(':') || host.ends_with(']');
    match text.rsplit_once(':').filter(has_port).unwrap_or((text, "3306")) {
        ("" | "localhost", _) => {
            let socket = MYSQL_SOCKETS.into_iter().find(|socket| Path::new(socket).exists());
            Ok(Endpoint::Unix(socket.ok_or("its socket is in none of the usual places")?.into()))
        }
        (host, port) if host.contains(':') => {
            Ok(Endpoint::Tcp(format!("[{}]:{port}", host.trim_matches(['[', ']']))))
        }
        (host, port) => Ok(Endpoint::Tcp(format!("{host}:{port}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_definition_outside_comments_counts() {
        let host =
            |lines: &str| db_host(&format!("<?php // It's ours.\ndefine('AUTH_KEY', 'a/*b#\\'');\n{lines}"));
        assert_eq!(host("define( 'DB_HOST', 'db:3307' );").unwrap(), "db:3307");
        assert_eq!(
            host("#define('DB_HOST', 'a');\n/* define('DB_HOST', 'b'); */ DEFINE(\"DB_HOST\",\"c\");")
                .unwrap(),
            "c"
        );
        for lines in [
            "",
            "define('DB_HOST', getenv('HOST'));",
            "define('DB_HOST', 'localhost:' . __DIR__);",
            "define('DB_HOST', \"$host\");",
            "if ($live) define('DB_HOST', 'a'); else define('DB_HOST', 'b');",
        ] {
            assert_eq!(host(lines), None, "{lines}");
        }
    }

    #[test]
    fn every_form_of_a_host_is_understood() {
        for (text, address) in [
            ("db", "db:3306"),
            ("db:1", "db:1"),
            ("[::1]:2", "[::1]:2"),
            ("[::1]", "[::1]:3306"),
            ("::1", "[::1]:3306"),
        ] {
            assert_eq!(mysql_endpoint(text), Ok(Endpoint::Tcp(address.into())));
        }
        assert_eq!(mysql_endpoint("localhost:/run/db.sock"), Ok(Endpoint::Unix("/run/db.sock".into())));
    }
}
