//! Reads password files in the format of Apache's `htpasswd`, with any encoding and line ends that an editor may give
//! them.

use std::path::Path;

use foldhash::HashMap;

use crate::{decode_text, read_limited};

const MAX_FILE: u64 = 4 << 20;

/// The users of one password file, with their password hashes.
#[derive(Debug, Default)]
pub struct Users(HashMap<String, PasswordHash>);

/// A password hash in one of the formats that Forecourt can verify.
#[derive(Clone, Debug)]
pub enum PasswordHash {
    Bcrypt(String),
    /// Apache's MD5 scheme. `magic` is `$apr1$`, or `$1$` for the older name of the same method.
    Md5 {
        magic: &'static str,
        salt: String,
        digest: String,
    },
    /// An unsalted SHA-1 digest, in Base64.
    Sha1(String),
}

impl Users {
    /// Returns the users whose lines are valid, and a message for each line that is not. No message quotes a hash.
    pub fn read(path: &Path) -> std::io::Result<(Self, Vec<String>)> {
        let (mut users, mut problems) = (Self::default(), Vec::new());
        let text = decode_text(&read_limited(path, MAX_FILE)?);
        let lines = (1..).zip(text.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            match parse_line(line) {
                // As in Apache, the first line for a name counts.
                Ok((name, hash)) => drop(users.0.entry(name.into()).or_insert(hash)),
                Err(problem) => problems.push(format!("{}:{number}: {problem}", path.display())),
            }
        }
        Ok((users, problems))
    }

    /// The hash of this user's password.
    pub fn hash_of(&self, name: &str) -> Option<&PasswordHash> {
        self.0.get(name)
    }

    /// Some user's hash. Verifying against it makes an unknown name take as long as a known one.
    pub fn any_hash(&self) -> Option<&PasswordHash> {
        self.0.values().next()
    }
}

fn parse_line(line: &str) -> Result<(&str, PasswordHash), String> {
    let (name, rest) = line.split_once(':').ok_or("the line is not `name:hash`")?;
    // nginx allows a comment as a third field.
    let hash = rest.trim_start().split([':', ' ', '\t']).next().unwrap_or_default();
    let md5 = ["$apr1$", "$1$"].into_iter().find_map(|magic| {
        let (salt, digest) =
            hash.strip_prefix(magic)?.split_once('$').filter(|(_, digest)| digest.len() == 22)?;
        Some(PasswordHash::Md5 { magic, salt: salt.into(), digest: digest.into() })
    });
    let is_bcrypt = hash.len() == 60 && ["$2a$", "$2b$", "$2y$"].iter().any(|start| hash.starts_with(start));
    let sha1 = hash.strip_prefix("{SHA}").filter(|digest| digest.len() == 28);
    let sha1 = sha1.map(|digest| PasswordHash::Sha1(digest.into()));
    let hash = md5.or(sha1).or_else(|| is_bcrypt.then(|| PasswordHash::Bcrypt(hash.into())));
    let unusable = || {
        format!(
            "the password of `{name:.50}` is not a whole bcrypt, apr1 or SHA hash: set it again with `htpasswd -B`"
        )
    };
    Ok((name.trim_end(), hash.ok_or_else(unusable)?))
}
