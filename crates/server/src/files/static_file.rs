//! A file that is ready to be sent: its head, its bytes or its descriptor, and its precompressed siblings.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use forecourt_cache::OpenBody;
use forecourt_cache::policy::compression;
use forecourt_config::FileRules;
use forecourt_runtime::{Body, FileSlice, Piece, StatThrottle};
use forecourt_wire::{AcceptEncoding, Coding, ResponseHead, Status, Timestamp, name};
use xxhash_rust::xxh3::xxh3_64;

use super::find::{self, Finder, FsEntry};
use super::media_type;

/// A longer file is sent with `sendfile`.
const MAX_IN_MEMORY: u64 = 16 << 10;
/// The start of the year 2000. An earlier modification time is the constant of a reproducible build, such as 1 or 1980.
const FIRST_TRUE_TIME: i64 = 946_684_800;

/// An open static file, with its response head.
pub struct StaticFile {
    pub name: Vec<u8>,
    pub real_name: Vec<u8>,
    /// `Content-Type`, `Last-Modified`, and `Vary` if it has other codings.
    pub head: ResponseHead,
    /// The whole `ETag` header line.
    pub etag: String,
    /// Whether `Last-Modified` tells this version of the file from others.
    pub has_true_date: bool,
    pub plain: FileBody,
    pub is_compressible: bool,
    siblings: [Option<FileBody>; 3],
    recheck: StatThrottle,
}

/// The bytes of one file, in memory or behind a descriptor.
#[derive(Clone)]
pub struct FileBody {
    pub version: ContentVersion,
    content: FileContent,
}

#[derive(Clone)]
enum FileContent {
    Memory(Arc<[u8]>),
    Open(Arc<File>),
}

/// Identifies a file's content. It changes whenever the bytes may have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ContentVersion {
    file: (u64, u64),
    length: u64,
    /// The inode's change time. Unlike the modification time, it cannot be set back.
    changed: (i64, i64),
    /// Zero for the file's own bytes.
    variant: u64,
}

impl ContentVersion {
    fn of(metadata: &Metadata) -> Self {
        Self {
            file: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            variant: 0,
        }
    }

    pub(super) fn varied(self, variant: u64) -> Self {
        Self { variant, ..self }
    }
}

impl StaticFile {
    pub(super) fn open(
        finder: &Finder,
        rules: &FileRules,
        relative: &[u8],
        entry: FsEntry,
    ) -> io::Result<Self> {
        let (plain, metadata) = FileBody::open(&entry.file)?;
        let mut head = ResponseHead::new(Status::OK);
        let by_name = || {
            let media_type = media_type::of(relative, rules.default_type.as_deref());
            media_type::with_charset(media_type, rules.charset.as_deref())
        };
        let content_type = rules.content_type.clone().unwrap_or_else(by_name);
        head.headers.append(name::CONTENT_TYPE, content_type);
        // Browsers would keep a file from 1970 for years without asking, so such a one is dated by its arrival here.
        let has_true_date = metadata.mtime() >= FIRST_TRUE_TIME;
        let modified = if has_true_date { metadata.mtime() } else { metadata.ctime() };
        let modified = Timestamp(modified.clamp(0, 200_000_000_000) as u64 * 1000);
        head.headers.append(name::LAST_MODIFIED, modified.to_http_date());
        let has_codings = rules.compress && compression::is_compressible(&head, None);
        let sibling = |coding| {
            let sibling = finder.entry(&[relative, find::sibling_suffix(coding)].concat()).ok()??;
            // An older sibling was made from an earlier version. Allow a second, because a build may write
            // the two a moment apart.
            let is_current = sibling.metadata.mtime() + 1 >= metadata.mtime();
            if !is_current || !find::is_plain_file(&sibling) {
                return None;
            }
            Some(FileBody::open(&sibling.file).ok()?.0)
        };
        let siblings = if has_codings { Coding::ALL.map(sibling) } else { [None, None, None] };
        let is_compressible = has_codings && compression::is_compressible(&head, Some(plain.length()));
        if is_compressible || siblings.iter().any(Option::is_some) {
            compression::add_vary(&mut head.headers);
        }
        let etag =
            format!("ETag: \"{:x}-{:x}-{:x}\"\r\n", metadata.mtime(), plain.length(), plain.fingerprint());
        Ok(Self {
            name: finder.url_path(relative),
            real_name: entry.real_name,
            head,
            etag,
            has_true_date,
            plain,
            is_compressible,
            siblings,
            recheck: StatThrottle::default(),
        })
    }

    /// This file with rewritten content, which `variant` identifies. It has no siblings, because those hold
    /// the original.
    pub fn with_content(&self, bytes: Arc<[u8]>, variant: u64) -> Self {
        let version = ContentVersion { length: bytes.len() as u64, variant, ..self.plain.version };
        Self {
            name: Vec::new(),
            real_name: Vec::new(),
            head: self.head.clone(),
            etag: self.etag.replace("\"\r", &format!("-{variant:x}-{:x}\"\r", version.length)),
            has_true_date: self.has_true_date,
            plain: FileBody { version, content: FileContent::Memory(bytes) },
            is_compressible: self.is_compressible,
            siblings: [None, None, None],
            recheck: StatThrottle::default(),
        }
    }

    /// This file under the media type that an origin has given it.
    pub fn with_type(&self, media_type: &[u8]) -> Self {
        let mut head = self.head.clone();
        head.headers.set(name::CONTENT_TYPE, media_type);
        Self {
            name: Vec::new(),
            real_name: Vec::new(),
            is_compressible: self.is_compressible && compression::is_text(&head.headers),
            head,
            etag: self.etag.clone(),
            has_true_date: self.has_true_date,
            plain: self.plain.clone(),
            siblings: self.siblings.clone(),
            recheck: StatThrottle::default(),
        }
    }

    /// The precompressed file, such as `app.js.br`, that the client prefers.
    #[inline]
    pub fn sibling(&self, accepted: AcceptEncoding) -> Option<(Coding, &FileBody)> {
        let coding = accepted.only(|coding| self.siblings[coding as usize].is_some()).best(Coding::ALL)?;
        Some((coding, self.siblings[coding as usize].as_ref()?))
    }

    /// The coding that the client would usually get this file in, which a 304 has to agree with.
    #[inline]
    pub fn usual_coding(&self, accepted: AcceptEncoding) -> Option<Coding> {
        match self.sibling(accepted) {
            Some((coding, _)) => Some(coding),
            None if self.is_compressible => accepted.best(Coding::ALL),
            None => None,
        }
    }

    /// Whether no open file has been written to, which would make the head wrong.
    #[inline]
    pub(super) fn is_unchanged(&self) -> bool {
        !self.recheck.is_due() || self.forms().all(FileBody::is_unchanged)
    }

    pub(super) fn footprint(&self) -> usize {
        self.head.headers.footprint()
            + self.forms().map(|form| form.length().min(MAX_IN_MEMORY) as usize).sum::<usize>()
    }

    #[inline]
    fn forms(&self) -> impl Iterator<Item = &FileBody> {
        [&self.plain].into_iter().chain(self.siblings.iter().flatten())
    }
}

impl FileBody {
    fn open(path: &Path) -> io::Result<(Self, Metadata)> {
        // The path was real a moment ago. If it has become a link or a pipe since, it is not followed or waited for.
        let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
        let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
        let metadata = file.metadata()?;
        let mut version = ContentVersion::of(&metadata);
        if version.length > MAX_IN_MEMORY {
            return Ok((Self { version, content: FileContent::Open(Arc::new(file)) }, metadata));
        }
        let mut bytes = Vec::with_capacity(version.length as usize);
        version.length = file.take(version.length).read_to_end(&mut bytes)? as u64;
        Ok((Self { version, content: FileContent::Memory(bytes.into()) }, metadata))
    }

    /// A number for the `ETag`, since two versions of a file can have the same time and length. For a small file it is a
    /// hash of the bytes. Reading a large one would hold up the loop, so its inode and change time stand in.
    fn fingerprint(&self) -> u64 {
        let ContentVersion { file: (_, inode), changed: (seconds, nanoseconds), .. } = self.version;
        match &self.content {
            FileContent::Memory(bytes) => xxh3_64(bytes),
            FileContent::Open(_) => {
                xxh3_64([inode, seconds as u64, nanoseconds as u64].map(u64::to_le_bytes).as_flattened())
            }
        }
    }

    #[inline]
    pub fn length(&self) -> u64 {
        self.version.length
    }

    #[inline]
    pub fn opened(&self) -> OpenBody<'_> {
        match &self.content {
            FileContent::Memory(bytes) => OpenBody::Memory(bytes),
            FileContent::Open(file) => OpenBody::File(file.clone(), self.length()),
        }
    }

    /// The body for a range, which must lie within the file's length.
    pub fn read(&self, range: Range<u64>) -> Body {
        match &self.content {
            FileContent::Memory(bytes) => {
                Bytes::from_owner(bytes.clone()).slice(range.start as usize..range.end as usize).into()
            }
            FileContent::Open(file) => Piece::File(FileSlice { file: file.clone(), range }).into(),
        }
    }

    pub fn whole(&self) -> Body {
        self.read(0..self.length())
    }

    #[inline]
    fn is_unchanged(&self) -> bool {
        let FileContent::Open(file) = &self.content else { return true };
        let is_same = |stat: rustix::fs::Stat| {
            (stat.st_size as u64, (stat.st_ctime, stat.st_ctime_nsec as i64))
                == (self.length(), self.version.changed)
        };
        rustix::fs::fstat(&**file).is_ok_and(is_same)
    }
}
