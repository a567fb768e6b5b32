//! Writes the TOML that a finding suggests. It is always a new route, so it cannot clash with a key in the file.
//!
//! Visitors choose paths and names, so every such text is either escaped or checked to be plain.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::miss::SampledMiss;
use super::waste::Waste;

/// Up to this many paths are listed one by one, even if a common prefix would match them.
const FEW_PATHS: usize = 3;
const MAX_PATHS: usize = 12;
const MAX_PATH: usize = 300;

/// The condition of a route that matches every request.
pub const WHOLE_SITE: &str = "path = \"/\"";

/// A `[[site.route]]` table with a condition and settings.
pub fn route(matcher: &str, lines: &str) -> Option<String> {
    Some(format!("[[site.route]]\n{matcher}\n{lines}\n"))
}

/// A route condition that matches the wasted requests and none of those in `spare`. Requests that the condition cannot
/// cover are removed from `waste`.
pub fn matcher(waste: &mut Waste, spare: &[&SampledMiss]) -> String {
    let mut counts = BTreeMap::<&[u8], usize>::new();
    waste.misses.iter().for_each(|miss| *counts.entry(&miss.path).or_default() += 1);
    let folder = common_folder(counts.keys().copied());
    if counts.len() > FEW_PATHS && !spare.iter().any(|miss| miss.path.starts_with(folder.as_bytes())) {
        return format!("path = \"{folder}\"");
    }
    counts.retain(|path, _| path.len() <= MAX_PATH && spare.iter().all(|miss| miss.path != *path));
    let mut paths: Vec<_> = counts.into_iter().collect();
    paths.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let paths: BTreeSet<_> = paths.into_iter().take(MAX_PATHS).map(|(path, _)| path.to_vec()).collect();
    waste.retain(|miss| paths.contains(&miss.path));
    let choices = paths.iter().map(|path| escaped(path)).collect::<Vec<_>>().join("|");
    if paths.len() == 1 { format!("pattern = '^{choices}$'") } else { format!("pattern = '^({choices})$'") }
}

/// A TOML array of names, without duplicates.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    // A JSON string is a TOML string too.
    let quoted =
        names.into_iter().filter(|name| seen.insert(*name)).map(|name| serde_json::json!(name).to_string());
    format!("[{}]", quoted.collect::<Vec<_>>().join(", "))
}

/// Whether a name from a request has no character with a special meaning in the configuration file.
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
