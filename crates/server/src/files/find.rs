//! Maps a normalised URL path to the static file or script that it names. Whether that may be served is
//! decided on its real path, after all symbolic links are followed.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use forecourt_config::{DocumentRoot, FileRules};
use forecourt_control::StateDir;
use forecourt_wire::Coding;

use super::{ListedFolder, StaticFile};

/// A name with one of these after any of its dots is a script, or an editor's copy of one.
const SCRIPTS: [&str; 10] = ["php", "php3", "php4", "php5", "php7", "php8", "phps", "phtml", "phar", "fcgi"];
/// These mark a script only at the end of a name, or before a backup's suffix, because `messages.pl.json` is
/// Polish.
const SCRIPT_ENDINGS: [&str; 4] = ["cgi", "pl", "inc", "wsgi"];
const BACKUPS: [&str; 9] = ["", "bak", "old", "orig", "save", "swp", "gz", "br", "zst"];
/// The folders of `state_dir` that are Forecourt's own, besides [`StateDir::CONTENTS`].
const KEEPERS_FOLDERS: [&str; 3] = ["logs", "nodes", "run"];

/// What a URL path leads to under a `root`.
pub enum FileMatch {
    File(Box<StaticFile>),
    Script(ScriptFile),
    /// A directory with an index, requested without its final slash.
    Folder,
    /// A directory without an index, under `listing`.
    Listing(ListedFolder),
    Nothing,
    /// Something is there, but cannot be read.
    Failed(io::Error),
}

/// A PHP or CGI script to run.
#[derive(Clone)]
pub struct ScriptFile {
    /// The real paths of the root directory, and of the script.
    pub root: PathBuf,
    pub file: PathBuf,
    /// The script's URL path, and what follows that in the request.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
    real_name: Vec<u8>,
}

/// A file or directory that exists and may be used.
pub(super) struct FsEntry {
    pub root: PathBuf,
    pub file: PathBuf,
    pub metadata: Metadata,
    /// The URL path that leads to it without symbolic links.
    pub real_name: Vec<u8>,
}

pub(super) struct Finder<'a> {
    root: &'a DocumentRoot,
    follow_symlinks: bool,
    private: &'a [PathBuf],
}

impl FileMatch {
    /// The URL path under which the file was found, which may be that of an index or a fallback.
    #[inline]
    pub fn name(&self) -> Option<&[u8]> {
        self.names().next()
    }

    /// The URL paths of the file, which may differ from the request's through an index, a link or a fallback.
    /// A precompressed file also has the paths of its original.
    #[inline]
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let names = match self {
            Self::File(file) => Some([&file.name[..], &file.real_name]),
            Self::Script(script) => Some([&script.name[..], &script.real_name]),
            Self::Listing(folder) => Some([&folder.name[..], &folder.real_name]),
            _ => None,
        };
        names.into_iter().flatten().flat_map(|name| {
            let original =
                Coding::ALL.into_iter().find_map(|coding| name.strip_suffix(sibling_suffix(coding)));
            [name].into_iter().chain(original)
        })
    }

    #[inline]
    pub(super) fn is_unchanged(&self) -> bool {
        if let Self::File(file) = self { file.is_unchanged() } else { true }
    }

    pub(super) fn footprint(&self) -> usize {
        512 + self.names().map(<[u8]>::len).sum::<usize>()
            + if let Self::File(file) = self { file.footprint() } else { 0 }
    }
}

pub(super) fn find(rules: &FileRules, path: &[u8], private: &[PathBuf]) -> FileMatch {
    find_with(&Finder::new(rules, private), rules, path)
}

/// Whether a path leads to nothing only because a symbolic link on its way leads out of the root.
pub fn needs_follow_symlinks(rules: &FileRules, path: &[u8], private: &[PathBuf]) -> bool {
    let following = Finder { follow_symlinks: true, ..Finder::new(rules, private) };
    matches!(find(rules, path, private), FileMatch::Nothing)
        && !matches!(find_with(&following, rules, path), FileMatch::Nothing)
}

fn find_with(finder: &Finder, rules: &FileRules, path: &[u8]) -> FileMatch {
    let (relative, ends_in_slash) = (finder.relative(path), path.ends_with(b"/"));
    let find = || {
        if finder.has_hidden_file(relative) {
            return Ok(None);
        }
        // A missing script does not go to the fallback, because `/upload.jpg/x.php` must run nothing.
        if rules.runs_php && relative.split(|byte| *byte == b'/').any(is_php) {
            return Ok(finder.script(relative, is_php)?.filter(|_| rules.scripts).map(FileMatch::Script));
        }
        let found = match finder.entry(relative)? {
            Some(entry) if entry.metadata.is_dir() => {
                let folder = if relative.is_empty() || ends_in_slash {
                    relative.to_vec()
                } else {
                    [relative, b"/"].concat()
                };
                let names = rules.index.iter().filter(|name| rules.scripts || !is_php(name.as_bytes()));
                let mut indexes = names.map(|name| finder.named(rules, &[&folder, name.as_bytes()].concat()));
                let index = indexes.find_map(Result::transpose).transpose()?;
                let listing = || {
                    let mut real_name = entry.real_name;
                    real_name.extend((!real_name.ends_with(b"/")).then_some(b'/'));
                    let name = finder.url_path(&folder);
                    FileMatch::Listing(ListedFolder {
                        name,
                        real_name,
                        relative: folder.clone(),
                        on_disk: entry.file,
                    })
                };
                index
                    .or_else(|| rules.listing.then(listing))
                    .map(|index| if ends_in_slash { index } else { FileMatch::Folder })
            }
            Some(entry) => finder.open(rules, relative, entry)?,
            None => None,
        };
        match (found, &rules.fallback) {
            (None, Some(fallback)) => finder.named(rules, &fallback.as_bytes()[1..]),
            (found, _) => Ok(found),
        }
    };
    find().map_or_else(FileMatch::Failed, |found| found.unwrap_or(FileMatch::Nothing))
}

/// Finds the first file along the path. The rest of the path becomes the script's `PATH_INFO`.
pub fn find_cgi_script(root: &DocumentRoot, path: &[u8]) -> FileMatch {
    let finder = Finder { root, follow_symlinks: false, private: &[] };
    let relative = finder.relative(path);
    finder
        .script(relative, |_| true)
        .map_or_else(FileMatch::Failed, |script| script.map_or(FileMatch::Nothing, FileMatch::Script))
}

impl<'a> Finder<'a> {
    pub(super) fn new(rules: &'a FileRules, private: &'a [PathBuf]) -> Self {
        Self { root: &rules.root, follow_symlinks: rules.follow_symlinks, private }
    }

    /// Whether the path leads to or through a hidden file that exists. Any other path with a dot, such as that of a
    /// wiki's page on `.NET`, is the application's to answer.
    fn has_hidden_file(&self, relative: &[u8]) -> bool {
        if !is_hidden(relative) {
            return false;
        }
        let mut end = 0;
        for segment in relative.split_inclusive(|byte| *byte == b'/') {
            end += segment.len();
            if is_hidden(segment) {
                break;
            }
        }
        let hidden = relative[..end].strip_suffix(b"/").unwrap_or(&relative[..end]);
        relative.starts_with(b"/")
            || !self
                .root
                .folder
                .join(OsStr::from_bytes(hidden))
                .symlink_metadata()
                .is_err_and(|error| is_absence(&error))
    }

    /// The part of a URL path that is relative to the root directory.
    fn relative<'p>(&self, path: &'p [u8]) -> &'p [u8] {
        self.root.prefix.as_ref().map_or(path.get(1..).unwrap_or_default(), |prefix| prefix.rest(path))
    }

    pub(super) fn url_path(&self, relative: &[u8]) -> Vec<u8> {
        [self.root.prefix.as_ref().map_or(&b"/"[..], |prefix| prefix.as_bytes()), relative].concat()
    }

    fn named(&self, rules: &FileRules, relative: &[u8]) -> io::Result<Option<FileMatch>> {
        if rules.runs_php && is_php(relative) {
            return Ok(self.script(relative, is_php)?.map(FileMatch::Script));
        }
        self.entry(relative)?.map_or(Ok(None), |entry| self.open(rules, relative, entry))
    }

    fn open(&self, rules: &FileRules, relative: &[u8], entry: FsEntry) -> io::Result<Option<FileMatch>> {
        let is_plain = is_plain_file(&entry) && !is_script(relative);
        is_plain
            .then(|| StaticFile::open(self, rules, relative, entry).map(Box::new).map(FileMatch::File))
            .transpose()
    }

    fn script(&self, relative: &[u8], may_be_one: fn(&[u8]) -> bool) -> io::Result<Option<ScriptFile>> {
        let ends = (1..=relative.len()).filter(|at| relative.get(*at).is_none_or(|byte| *byte == b'/'));
        for (name, path_info) in ends.map(|end| relative.split_at(end)).filter(|(name, _)| may_be_one(name)) {
            let Some(FsEntry { root, file, metadata, real_name }) = self.entry(name)? else { break };
            if metadata.is_file() {
                let name = self.url_path(name);
                let script = ScriptFile { root, file, name, path_info: path_info.into(), real_name };
                return Ok(Some(script).filter(|_| !path_info.contains(&0)));
            }
        }
        Ok(None)
    }

    /// Looks up a relative path. It has no dot segments, because paths are normalised and settings are
    /// checked.
    pub(super) fn entry(&self, relative: &[u8]) -> io::Result<Option<FsEntry>> {
        if is_hidden(relative) {
            return Ok(None);
        }
        let path = self.root.folder.join(OsStr::from_bytes(relative));
        let found = fs::metadata(&path).and_then(|metadata| {
            Ok((metadata, fs::canonicalize(&self.root.folder)?, fs::canonicalize(&path)?))
        });
        let (metadata, root, file) = match found {
            Err(error) if is_absence(&error) => return Ok(None),
            found => found?,
        };
        let real = file.strip_prefix(&root).ok().map(|real| real.as_os_str().as_bytes());
        let is_open = |private: &Path| real.is_some() && self.is_put_inside(private, &root);
        let is_private = self
            .private
            .iter()
            .any(|private| (file.starts_with(private) && !is_open(private)) || is_copy_of(&file, private));
        if is_private || real.map_or(!self.follow_symlinks, is_hidden) {
            return Ok(None);
        }
        let real_name = self.url_path(real.unwrap_or(relative));
        Ok(Some(FsEntry { root, file, metadata, real_name }))
    }

    /// Whether the settings themselves put the root into a private folder such as `state_dir`. A root that only a link
    /// leads there does not count, nor does one among Forecourt's own files.
    fn is_put_inside(&self, private: &Path, real_root: &Path) -> bool {
        let is_ours =
            |name: &OsStr| StateDir::CONTENTS.iter().chain(&KEEPERS_FOLDERS).any(|own| name == *own);
        let top = real_root.strip_prefix(private).ok().and_then(|inner| inner.iter().next());
        let is_private = |folder: &Path| fs::canonicalize(folder).is_ok_and(|real| real == private);
        top.is_some_and(|top| !is_ours(top)) && self.root.folder.ancestors().skip(1).any(is_private)
    }
}

#[inline]
pub(super) fn sibling_suffix(coding: Coding) -> &'static [u8] {
    match coding {
        Coding::Brotli => b".br",
        Coding::Zstd => b".zst",
        Coding::Gzip => b".gz",
    }
}

/// Whether this is a regular file, and not a script to which a link has given another name.
pub(super) fn is_plain_file(entry: &FsEntry) -> bool {
    entry.metadata.is_file() && !is_script(entry.file.as_os_str().as_bytes())
}

/// Whether `file` is a rotated or backup copy of `original`, such as `access.log.2.gz` or `forecourt.toml~`.
fn is_copy_of(file: &Path, original: &Path) -> bool {
    let suffix = file.as_os_str().as_bytes().strip_prefix(original.as_os_str().as_bytes());
    let is_mark = |word: &[u8]| {
        word.iter().all(u8::is_ascii_digit) || BACKUPS.iter().any(|known| known.as_bytes() == word)
    };
    matches!(suffix, Some([b'.' | b'-' | b'~', rest @ ..]) if rest.split(|byte| matches!(byte, b'.' | b'-' | b'~')).all(is_mark))
}

fn is_absence(error: &io::Error) -> bool {
    let is_link_loop = rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::LOOP);
    is_link_loop
        || matches!(
            error.kind(),
            ErrorKind::NotFound
                | ErrorKind::NotADirectory
                | ErrorKind::InvalidFilename
                | ErrorKind::InvalidInput
        )
}

fn is_hidden(relative: &[u8]) -> bool {
    relative.starts_with(b"/")
        || relative
            .split(|byte| *byte == b'/')
            .any(|segment| segment.starts_with(b".") && segment != b".well-known")
}

fn is_php(name: &[u8]) -> bool {
    name.ends_with(b".php")
}

pub(super) fn is_script(path: &[u8]) -> bool {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
    let is_among =
        |known: &[&str], part: &[u8]| known.iter().any(|known| part.eq_ignore_ascii_case(known.as_bytes()));
    let suffixes = name.split(|byte| *byte == b'.').skip(1);
    let words =
        suffixes.map(|suffix| suffix.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or(suffix));
    words.clone().any(|word| is_among(&SCRIPTS, word))
        || words
            .filter(|word| !is_among(&BACKUPS, word))
            .last()
            .is_some_and(|last| is_among(&SCRIPT_ENDINGS, last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_and_their_backups_are_told_from_other_files() {
        for name in [
            "a.php",
            "d/A.PHP",
            "a.php~",
            "a.php.bak",
            "a.php_old",
            "a.php.txt",
            "a.pl",
            "a.cgi.orig",
            "a.pl~",
            "db.inc",
        ] {
            assert!(is_script(name.as_bytes()), "{name}");
        }
        for name in ["php", "php.png", "a.php/b.css", "messages.pl.json", "a.phpdoc", "a.plist", "a.tar.gz"] {
            assert!(!is_script(name.as_bytes()), "{name}");
        }
    }
}
