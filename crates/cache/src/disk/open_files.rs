//! Opens body files on an event loop, which must never wait for the disk. Each loop keeps the files of its
//! recent hits open.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;
use forecourt_runtime::{FileSlice, StatThrottle, ThreadPool};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::{BodyFile, READ_TIMEOUT};

/// How many files each event loop keeps open.
const MAX_OPEN: usize = 256;
/// How much of a file must be in the page cache before it is used. A hit of up to this length needs no
/// further check.
const FRONT: u64 = 1 << 20;

thread_local! {
    static OPEN: RefCell<HashMap<u64, OpenFile>> = RefCell::default();
}

struct OpenFile {
    file: Arc<File>,
    /// Whether the file was used since the last call of [`close_idle_files`].
    was_used: bool,
    recheck: StatThrottle,
}

/// Closes this loop's files that were not used since the last call. An open file keeps its space after it is unlinked.
pub fn close_idle_files() {
    let is_idle = |_: &u64, open: &mut OpenFile| !std::mem::take(&mut open.was_used);
    // Closing an unlinked file frees its blocks, which may wait for the disk.
    let is_unlinked = |file: &Arc<File>| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_nlink == 0);
    let unlinked: Vec<_> = OPEN.with_borrow_mut(|open| {
        open.extract_if(is_idle).map(|(_, open)| open.file).filter(is_unlinked).collect()
    });
    if !unlinked.is_empty() {
        tokio::task::spawn_local(ThreadPool::Writing.run(move || {
            drop(unlinked);
            Ok(())
        }));
    }
}

impl BodyFile {
    /// Opens the file and checks that it is unchanged, before a response head promises its length. Fails with
    /// [`io::ErrorKind::WouldBlock`] if the disk would have to be read.
    pub fn open_nonblocking(&self) -> io::Result<Arc<File>> {
        self.open_with(|| {
            let file = self.open_if_known()?;
            let front = FileSlice { file: Arc::new(file), range: 0..self.length().min(FRONT) };
            if front.needs_disk() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(front.file) }
        })
    }

    /// Opens a file that has just been written or [prepared](Self::prepare), and so is in the page cache.
    pub fn open(&self) -> io::Result<Arc<File>> {
        self.open_with(|| self.open_if_known().or_else(|_| File::open(self.path())).map(Arc::new))
    }

    /// Loads the start of the file into the page cache, on another thread. Fails as [`Self::open`] would, or
    /// with [`io::ErrorKind::TimedOut`] if the disk has stalled.
    pub async fn prepare(&self) -> io::Result<()> {
        match self.open_nonblocking() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome.map(drop),
        }
        let (path, length) = (self.path(), self.length().min(FRONT));
        let read = move || {
            let (file, mut buffer) = (File::open(path)?, vec![0; 64 << 10]);
            (0..length).step_by(buffer.len()).try_for_each(|at| file.read_at(&mut buffer, at).map(drop))?;
            Ok(Arc::new(file))
        };
        let file = ThreadPool::Reading.run_unless_stalled(READ_TIMEOUT, read).await?;
        self.open_with(|| Ok(file)).map(drop)
    }

    #[inline]
    fn open_with(&self, open_anew: impl FnOnce() -> io::Result<Arc<File>>) -> io::Result<Arc<File>> {
        OPEN.with_borrow_mut(|open| {
            if let Some(OpenFile { file, was_used, recheck }) = open.get_mut(&self.facts.id) {
                if recheck.is_due() {
                    self.check(file).inspect_err(|_| recheck.reset())?;
                }
                *was_used = true;
                return Ok(file.clone());
            }
            let file = open_anew()?;
            self.check(&file)?;
            if open.len() < MAX_OPEN {
                let kept = OpenFile { file: file.clone(), was_used: true, recheck: StatThrottle::default() };
                open.insert(self.facts.id, kept);
            }
            Ok(file)
        })
    }

    /// Opens the file only if the kernel has its path cached. Linux before 5.12 cannot tell, and some
    /// containers forbid asking, so there it is simply opened.
    fn open_if_known(&self) -> io::Result<File> {
        let (path, flags) = (self.path(), OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK);
        match rustix::fs::openat2(CWD, &path, flags, Mode::empty(), ResolveFlags::CACHED) {
            Err(Errno::NOSYS | Errno::INVAL | Errno::PERM) => File::open(path),
            opened => Ok(opened?.into()),
        }
    }
}
