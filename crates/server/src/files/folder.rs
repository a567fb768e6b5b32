//! Reads a folder for `listing`. It shows only what [`Finder`] would serve.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use forecourt_config::FileRules;
use forecourt_runtime::{Budget, Charge};
use forecourt_wire::Timestamp;

use super::find::{self, Finder};

/// The most entries that are read of one folder.
pub const MAX_LISTED: usize = 5000;

/// A folder that has no index file, and is to be listed.
#[derive(Clone)]
pub struct ListedFolder {
    /// Its URL path, and the one that leads to it without symbolic links. Both end with a slash.
    pub name: Vec<u8>,
    pub(super) real_name: Vec<u8>,
    pub(super) relative: Vec<u8>,
    pub(super) on_disk: PathBuf,
}

/// A file or a folder in a listing.
pub struct ListedEntry {
    /// Its name, which for a folder ends with a slash.
    pub name: Vec<u8>,
    /// The URL path that leads to it without symbolic links.
    pub real_name: Vec<u8>,
    /// `None` for a folder.
    pub length: Option<u64>,
    pub modified: Timestamp,
    /// Pays for this entry, and for its row in the page.
    _charge: Charge,
}

impl ListedEntry {
    /// The most bytes that a name takes in the page. Escaping makes it up to 3 times as long in the link, and 6 in the text.
    pub fn max_row_length(name: &[u8]) -> usize {
        80 + 9 * name.len()
    }
}

impl ListedFolder {
    /// The entries by name with the folders first, and whether they are all. It blocks while it reads the disk,
    /// and fails with `OutOfMemory` if the budget has no room for them.
    pub fn entries(
        &self,
        rules: &FileRules,
        private: &[PathBuf],
        budget: &Budget,
    ) -> io::Result<(Vec<ListedEntry>, bool)> {
        let (finder, mut entries) = (Finder::new(rules, private), Vec::new());
        let mut names = std::fs::read_dir(&self.on_disk)?;
        for name in names.by_ref().take(MAX_LISTED) {
            let mut name = name?.file_name().into_vec();
            let Ok(Some(mut entry)) = finder.entry(&[&self.relative[..], &name].concat()) else { continue };
            let is_folder = entry.metadata.is_dir();
            if is_folder {
                name.push(b'/');
                entry.real_name.push(b'/');
            } else if !find::is_plain_file(&entry) || find::is_script(&name) {
                continue;
            }
            let modified = Timestamp((entry.metadata.mtime().max(0) as u64).saturating_mul(1000));
            let length = (!is_folder).then_some(entry.metadata.len());
            // The list grows by doubling, and sorting copies each name.
            let held = 3 * size_of::<ListedEntry>() + 2 * name.capacity() + entry.real_name.capacity();
            let _charge = budget
                .try_charge(held + ListedEntry::max_row_length(&name))
                .ok_or(io::ErrorKind::OutOfMemory)?;
            entries.push(ListedEntry { name, real_name: entry.real_name, length, modified, _charge });
        }
        entries.sort_by_cached_key(|entry| (entry.length.is_some(), entry.name.to_ascii_lowercase()));
        Ok((entries, names.next().is_none()))
    }
}
