//! Checks the `[cluster]` table, and reads its password and its secret.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::cluster::ClusterTable;
use crate::problem::Problem;
use crate::secret_file::SecretFile;
use crate::value::Spanned;
use crate::{ClusterPlan, Endpoint, Secret};

/// The range of `lease`, in seconds.
const LEASE: RangeInclusive<f64> = 1.0..=60.0;
const MAX_NAME: usize = 64;
/// The shortest secret. Anyone who can read Valkey can guess secrets offline against what is encrypted there.
const MIN_SECRET: usize = 32;

/// Checks the table, and adds the files that hold its secrets to `private_paths`.
pub fn plan(
    table: &ClusterTable,
    folder: &Path,
    private_paths: &mut Vec<PathBuf>,
) -> Result<ClusterPlan, Problem> {
    let mut url = table.url.get_ref().clone();
    if let Endpoint::Unix(path) = &mut url.endpoint {
        *path = folder.join(&*path);
    }
    if let Some(file) = &table.password_file {
        if url.password.is_some() {
            return Err(Problem::at(file.span(), "`url` has a password already").help("keep one of the two"));
        }
        url.password = Some(read_password(file, folder)?);
    }
    if url.user.is_some() && url.password.is_none() {
        return Err(Problem::at(table.url.span(), "this user has no password")
            .help("put it in a file, and name that in `password_file`"));
    }
    if let Some(ca) = &table.ca
        && !url.is_tls
    {
        return Err(Problem::at(ca.span(), "`ca` is for TLS, and `url` does not ask for that")
            .help("start the URL with rediss://"));
    }
    let lease = table.lease.get_ref().0;
    if !LEASE.contains(&lease.as_secs_f64()) {
        return Err(Problem::at(table.lease.span(), "`lease` must be from 1s to 60s"));
    }
    let files = table.password_file.iter().chain(&table.secret_file);
    private_paths.extend(files.map(|file| folder.join(file.get_ref())));
    let key = table.secret_file.as_ref().map(|file| read_key(file, folder)).transpose()?;
    let secret = key.as_ref().map(SecretFile::secret);
    let former_secret =
        key.map(|key| key.secret_of_version_0_1()).filter(|former| Some(former) != secret.as_ref());
    Ok(ClusterPlan {
        url,
        ca: table.ca.as_ref().map(|ca| folder.join(ca.get_ref())),
        secret,
        former_secret,
        name: table.name.as_ref().map_or_else(|| Ok(host_name()), |name| word(name, "name"))?,
        prefix: word(&table.prefix, "prefix")?,
        lease,
        when_cut_off: table.when_cut_off,
    })
}

fn read(file: &Spanned<PathBuf>, folder: &Path) -> Result<SecretFile, Problem> {
    let path = folder.join(file.get_ref());
    let content = SecretFile::read(&path).map_err(|cause| Problem::at(file.span(), cause))?;
    if content.secret().0.is_empty() {
        return Err(Problem::at(file.span(), format!("{} is empty", path.display())));
    }
    Ok(content)
}

fn read_password(file: &Spanned<PathBuf>, folder: &Path) -> Result<Secret, Problem> {
    let password = read(file, folder)?.text().ok_or_else(|| {
        Problem::at(file.span(), "a password for Valkey must be text").help("save the file as UTF-8")
    })?;
    Ok(Secret(password.into()))
}

fn read_key(file: &Spanned<PathBuf>, folder: &Path) -> Result<SecretFile, Problem> {
    let content = read(file, folder)?;
    if content.secret().0.len() < MIN_SECRET {
        return Err(Problem::at(file.span(), format!("a secret must be at least {MIN_SECRET} bytes long"))
            .help("`openssl rand -hex 24` makes a good one"));
    }
    Ok(content)
}

fn word(text: &Spanned<String>, key: &str) -> Result<String, Problem> {
    let word = text.get_ref();
    if (1..=MAX_NAME).contains(&word.len()) && word.chars().all(is_plain) {
        return Ok(word.clone());
    }
    let rule = format!("`{key}` must be 1 to {MAX_NAME} letters, digits, dots, hyphens or underscores");
    Err(Problem::at(text.span(), rule))
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || ".-_".contains(letter)
}

fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let name: String = name.chars().filter(|letter| is_plain(*letter)).take(MAX_NAME).collect();
    if name.is_empty() { "front".into() } else { name }
}
