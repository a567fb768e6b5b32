//! Reads password files in the format of Apache's `htpasswd`, with any encoding and line ends that an editor may give
//! them.

use std::path::Path;

use foldhash::HashMap;

use crate::{decode_text, read_limited};

const MAX_FILE: u64 = 4 << 20;
/// With more rounds, each guess at a password would hold a core for seconds.
const MAX_ROUNDS: u32 = 1_000_000;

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
    /// The SHA-2 scheme of `crypt(3)`, which is `$5$` with SHA-256 and `$6$` with SHA-512.
    ShaCrypt {
        is_sha512: bool,
        rounds: u32,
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
    let sha_crypt = parse_sha_crypt(hash);
    if matches!(sha_crypt, Some(PasswordHash::ShaCrypt { rounds, .. }) if rounds > MAX_ROUNDS) {
        return Err(format!("the password of `{name:.50}` has more than {MAX_ROUNDS} rounds"));
    }
    let hash = md5.or(sha1).or(sha_crypt).or_else(|| is_bcrypt.then(|| PasswordHash::Bcrypt(hash.into())));
    let unusable = || {
        format!(
            "the password of `{name:.50}` is not a whole bcrypt, apr1 or SHA hash: set it again with `htpasswd -B`"
        )
    };
    Ok((name.trim_end(), hash.ok_or_else(unusable)?))
}

/// Reads `$5$salt$digest` or `$6$salt$digest`, which may have `rounds=N$` before the salt.
fn parse_sha_crypt(hash: &str) -> Option<PasswordHash> {
    let is_sha512 = hash.starts_with("$6$");
    let rest = hash.strip_prefix(if is_sha512 { "$6$" } else { "$5$" })?;
    let (rounds, rest) = match rest.strip_prefix("rounds=") {
        Some(rest) => rest.split_once('$')?,
        None => ("5000", rest),
    };
    let (salt, digest) = rest.split_once('$')?;
    let rounds = rounds.parse::<u32>().ok()?.max(1000);
    let is_whole = salt.len() <= 16 && digest.len() == if is_sha512 { 86 } else { 43 };
    is_whole.then(|| PasswordHash::ShaCrypt { is_sha512, rounds, salt: salt.into(), digest: digest.into() })
}
