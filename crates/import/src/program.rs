//! Guesses which program a configuration file belongs to.

use std::fmt;
use std::str::FromStr;

use crate::logic::regex;
use crate::source::{Error, SourceFile};

/// A program whose configuration can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Nginx,
    Apache,
    Haproxy,
    Varnish,
}

impl Program {
    const ALL: [Self; 4] = [Self::Nginx, Self::Apache, Self::Haproxy, Self::Varnish];

    /// The program whose syntax most of the file's lines have, or else the one that the file's path names.
    pub(crate) fn of(file: &SourceFile) -> Result<Self, Error> {
        let path = file.path.to_string_lossy().to_lowercase();
        if path.ends_with(".vcl") {
            return Ok(Self::Varnish);
        }
        let lines = || file.text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let count = |pattern: &::regex::Regex| lines().filter(|line| pattern.is_match(line)).count();
        let patterns = [
            (
                Self::Varnish,
                1000,
                regex!(r"^(vcl \d\.\d\s*;|sub\s+vcl_\w+|\.(host|port)\s*=)|^backend\s+\S+\s*\{"),
            ),
            (
                Self::Haproxy,
                20,
                regex!(
                    r"^(global|defaults|(frontend|backend|listen|defaults)\s+[a-zA-Z_][^;{\s]*(\s+\S*:\d+)?)\s*(#.*)?$"
                ),
            ),
            (
                Self::Apache,
                2,
                regex!(
                    r"(?i)^(</?[a-z]+[\s>]|(Rewrite[a-z]+|Redirect[a-z]*|Require|Order|DocumentRoot|ProxyPass[a-z]*|Auth[a-z]+|Options|Header|Expires[a-z]+|ServerName|ErrorDocument|DirectoryIndex|FallbackResource)\s|(Allow|Deny)\s+from\s)"
                ),
            ),
            (
                Self::Haproxy,
                5,
                regex!(r"^(acl|use_backend|default_backend|http-request|server) \S+ [^;]*[^;{\s]$"),
            ),
            (Self::Nginx, 1, regex!(r"[;{}]\s*(#.*)?$")),
        ];
        let scores = patterns.map(|(program, worth, pattern)| (program, worth * count(pattern)));
        let by_look = scores.into_iter().max_by_key(|(_, score)| *score).filter(|(_, score)| *score > 0);
        let is_named = |program: &Self| {
            path.contains(&program.to_string().to_lowercase())
                || (*program == Self::Apache && (path.contains("htaccess") || path.contains("httpd")))
        };
        by_look.map(|(program, _)| program).or_else(|| Self::ALL.into_iter().find(is_named)).ok_or_else(|| {
            file.error(1, "this does not look like a file of nginx, Apache, HAProxy or Varnish; say whose it is with --from")
        })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["nginx", "Apache", "HAProxy", "Varnish"][*self as usize])
    }
}

impl FromStr for Program {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::ALL.into_iter().find(|program| program.to_string().eq_ignore_ascii_case(text));
        named.ok_or_else(|| "choose nginx, apache, haproxy or varnish".into())
    }
}
