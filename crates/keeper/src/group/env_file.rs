//! Reading a pool's `env_file`. The keeper reads it, so the file can be closed to the server and to every pool.
//!
//! The syntax is that of `.env` files, but nothing is ever expanded: a `$` is common in passwords, and expanding it
//! would hand the keeper's own variables to the pool. Values stay bytes, and no error message quotes the file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use encoding_rs::Encoding;
use forecourt_config::{FollowedPath, decode_text};

use crate::UnixUser;

/// The size limit of the file. Linux passes no variable that is longer than this.
const MAX_SIZE: u64 = 128 << 10;

/// Environment variables, by name.
pub type EnvVars = BTreeMap<String, OsString>;

/// Reads the variables of an `env_file`. An error names the file, and keeps the kind of the I/O error that caused it.
/// `user` is the pool's.
pub fn read_env_file(path: &Path, user: Option<&str>) -> io::Result<EnvVars> {
    let read = || {
        let found = FollowedPath::new(path)?;
        let about = found.target.metadata()?;
        if !about.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Root can read any pool's secrets, and must not be led to give them to another.
        if rustix::process::geteuid().is_root() {
            if !found.has_only_links_of(0) {
                return Err(io::Error::other("a symbolic link on the way to it does not belong to root"));
            }
            let user = user.and_then(|name| UnixUser::named(name).ok());
            if about.uid() != 0 && user.is_none_or(|user| user.id != about.uid()) {
                return Err(io::Error::other("it belongs neither to root nor to the pool's user"));
            }
        }
        let file = File::open(found.path())?;
        let mut bytes = Vec::new();
        if file.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_SIZE {
            return Err(io::Error::other(format!("it is larger than {} kB", MAX_SIZE >> 10)));
        }
        parse(&bytes).map_err(io::Error::other)
    };
    read().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot use the `env_file` {}: {error}", path.display()))
    })
}

fn parse(bytes: &[u8]) -> Result<EnvVars, String> {
    // Only a byte-order mark says that the file is text in a known encoding.
    let is_marked = Encoding::for_bom(bytes).is_some();
    let text = if is_marked { decode_text(bytes).into_bytes() } else { bytes.to_vec() };
    let lines = text.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    // A carriage return on its own ends a line too, or a leading comment would swallow the whole file.
    let lines = lines.flat_map(|line| line.split(|byte| *byte == b'\r'));
    let mut lines = lines.zip(1..);
    let mut variables = EnvVars::new();
    while let Some((line, number)) = lines.next() {
        let line = line.trim_ascii_start();
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let (name, value) = variable(line, &mut lines.by_ref().map(|(line, _)| line))
            .map_err(|fault| format!("line {number} {fault}"))?;
        variables.insert(name, OsString::from_vec(value));
    }
    Ok(variables)
}

/// Parses one `NAME=value`. A value in quotes may take further lines from `more`.
fn variable<'a>(
    line: &'a [u8],
    more: &mut impl Iterator<Item = &'a [u8]>,
) -> Result<(String, Vec<u8>), &'static str> {
    let line = line.strip_prefix(b"export ").unwrap_or(line);
    let equals = line.iter().position(|byte| *byte == b'=').ok_or("is not of the form NAME=value")?;
    let (name, rest) = (line[..equals].trim_ascii(), &line[equals + 1..]);
    if name.is_empty() || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(byte)) {
        return Err("does not start with a name of letters, digits, `_`, `.` and `-`");
    }
    let value = match rest.trim_ascii_start() {
        [quote @ (b'"' | b'\''), inner @ ..] => quoted(*quote, inner, more)?,
        _ => without_comment(rest).to_vec(),
    };
    if value.contains(&0) {
        return Err("holds a NUL byte, which no variable can");
    }
    Ok((String::from_utf8_lossy(name).into(), value))
}

fn quoted<'a>(
    quote: u8,
    mut rest: &'a [u8],
    more: &mut impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<u8>, &'static str> {
    let mut value = Vec::new();
    loop {
        let (byte, after) = match rest {
            [] => (b'\n', more.next().ok_or("opens a quote that is never closed")?),
            [b'\\', b'n', after @ ..] if quote == b'"' => (b'\n', after),
            [b'\\', byte @ (b'"' | b'\\' | b'$'), after @ ..] if quote == b'"' => (*byte, after),
            [byte, after @ ..] if *byte != quote => (*byte, after),
            [_, after @ ..] if without_comment(after).is_empty() => return Ok(value),
            _ => return Err("has text after its closing quote"),
        };
        value.push(byte);
        rest = after;
    }
}

/// A `#` begins a comment only after a space, so that a password may hold one.
fn without_comment(text: &[u8]) -> &[u8] {
    let comment = text.windows(2).position(|pair| pair[0].is_ascii_whitespace() && pair[1] == b'#');
    text[..comment.unwrap_or(text.len())].trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &[u8]) -> Vec<Vec<u8>> {
        parse(text).unwrap().into_values().map(OsString::into_vec).collect()
    }

    #[test]
    fn values_arrive_as_they_were_written() {
        let text = b"# caf\xe9\r\nA=p$HOME#1= # why\r\n\nexport B = 'x \\n \"y\"'\nC=\"1\\n\\\"2\n3\" # z\nD=\xe9\nE=";
        assert_eq!(values(text), [&b"p$HOME#1="[..], b"x \\n \"y\"", b"1\n\"2\n3", b"\xe9", b""]);
        assert_eq!(values(b"\xff\xfeA\0=\0\xe9\0\r\0\n\0"), ["é".as_bytes()]);
        assert_eq!(values(b"# old Mac\rA=1\rB=2\r"), [b"1", b"2"]);
        assert_eq!(values("\u{feff}A=é".as_bytes()), ["é".as_bytes()]);
    }

    #[test]
    fn a_fault_is_named_by_its_line_and_never_by_its_text() {
        for fault in ["hush", "a b=hush", "A='hush", "A='hush'x", "A=hush\0"] {
            let error = parse(format!("B='1\n2'\n{fault}\n").as_bytes()).unwrap_err();
            assert!(error.starts_with("line 3 ") && !error.contains("hush"), "{error}");
        }
    }
}
