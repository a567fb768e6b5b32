//! Writing the lines to paste. They are always a route of their own, so they clash with no key that the file has.
//!
//! Visitors choose paths and names, so nothing goes in that is not escaped or known to be plain.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::case::Case;
use super::waste::Waste;

/// So many paths are named one by one, even if a folder would do.
const FEW_PATHS: usize = 3;
const MAX_PATHS: usize = 12;
const MAX_PATH: usize = 300;

pub const WHOLE_SITE: &str = "path = \"/\"";

pub fn route(matcher: &str, lines: &str) -> Option<String> {
    Some(format!("[[site.route]]\n{matcher}\n{lines}\n"))
}

/// What matches the wasted requests, and none of those to `spare`. The waste is cut down to what it matches.
pub fn matcher(waste: &mut Waste, spare: &[&Case]) -> String {
    let mut counts = BTreeMap::<&[u8], usize>::new();
    waste.cases.iter().for_each(|case| *counts.entry(&case.path).or_default() += 1);
    let folder = common_folder(counts.keys().copied());
    if counts.len() > FEW_PATHS && !spare.iter().any(|case| case.path.starts_with(folder.as_bytes())) {
        return format!("path = \"{folder}\"");
    }
    counts.retain(|path, _| path.len() <= MAX_PATH && spare.iter().all(|case| case.path != *path));
    let mut paths: Vec<_> = counts.into_iter().collect();
    paths.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let paths: BTreeSet<_> = paths.into_iter().take(MAX_PATHS).map(|(path, _)| path.to_vec()).collect();
    waste.retain(|case| paths.contains(&case.path));
    let choices = paths.iter().map(|path| escaped(path)).collect::<Vec<_>>().join("|");
    if paths.len() == 1 { format!("pattern = '^{choices}$'") } else { format!("pattern = '^({choices})$'") }
}

pub fn exactly(path: &[u8]) -> Option<String> {
    (path.len() <= MAX_PATH).then(|| format!("pattern = '^{}$'", escaped(path)))
}

/// A TOML array, without repeats.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    // A JSON string is a TOML string too.
    let quoted =
        names.into_iter().filter(|name| seen.insert(*name)).map(|name| serde_json::json!(name).to_string());
    format!("[{}]", quoted.collect::<Vec<_>>().join(", "))
}

/// Whether a name from a request means only itself in the file.
pub fn is_plain(name: &[u8]) -> bool {
    (1..=64).contains(&name.len())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
}

fn common_folder<'a>(mut paths: impl Iterator<Item = &'a [u8]>) -> String {
    let folders = |path: &'a [u8]| path.split_inclusive(|byte| *byte == b'/').skip(1);
    let is_folder = |segment: &&[u8]| segment.strip_suffix(b"/").is_some_and(is_plain);
    let mut common: Vec<_> = folders(paths.next().unwrap_or_default()).take_while(is_folder).collect();
    for path in paths {
        common.truncate(common.iter().zip(folders(path)).take_while(|(a, b)| *a == b).count());
    }
    format!("/{}", common.concat().escape_ascii())
}

fn escaped(path: &[u8]) -> String {
    path.iter().fold(String::new(), |mut text, &byte| {
        match byte {
            b'.' => text.push_str("\\."),
            _ if byte.is_ascii_alphanumeric() || b"/_-@".contains(&byte) => text.push(byte.into()),
            _ => write!(text, "\\x{byte:02X}").expect("a string takes every write"),
        }
        text
    })
}
