//! Request buffering: reading a body to its end before passing it on. A small body stays in memory, and a larger one
//! goes to an unlinked file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Body, Budget, Charge, Fault, FileSlice, Log, Piece, ThreadPool, event_loop};

const MAX_IN_MEMORY: usize = 64 << 10;
/// The space that is left free on the file system, for the application and its database.
const KEPT_FREE: u64 = 64 << 20;

/// The folder and the disk budget for temporary files that hold uploads and responses.
pub struct Spooler {
    folder: PathBuf,
    /// The disk budget for all spool files together.
    pub(crate) space: Budget,
    count: AtomicU64,
    log: Log,
}

impl Spooler {
    pub fn new(folder: PathBuf, limit: u64, log: Log) -> Self {
        Self { folder, space: Budget::new(limit.try_into().unwrap_or(usize::MAX)), count: 0.into(), log }
    }

    /// Reads a body to its end, and returns it buffered, with the charge for its disk space. A full disk is reported as
    /// [`Fault::OutOfMemory`].
    pub async fn spool(self: &Arc<Self>, mut body: Body) -> Result<(Body, Charge), Fault> {
        let (mut buffer, mut file, mut length) = (Vec::new(), None, 0);
        let (mut memory, mut space) = (event_loop::charge(0), self.space.charge(0));
        loop {
            let bytes = body.bytes().await?;
            buffer.extend_from_slice(bytes.as_deref().unwrap_or_default());
            memory.set(buffer.capacity());
            if bytes.is_none() && file.is_none() {
                return Ok((memory.attach_to(buffer).into(), space));
            }
            if bytes.is_none() || buffer.len() > MAX_IN_MEMORY || memory.budget().is_tight() {
                length += buffer.len();
                space.set(length);
                let (spooler, batch, open) = (self.clone(), std::mem::take(&mut buffer), file.take());
                let appended = ThreadPool::Writing.run(move || spooler.append(open, &batch)).await;
                let appended = appended.inspect_err(|error| self.report("an upload", error));
                file = Some(appended.map_err(|_| Fault::OutOfMemory)?);
                memory.set(0);
            }
            if let Some(file) = file.take_if(|_| bytes.is_none()) {
                return Ok((Piece::File(FileSlice { file, range: 0..length as u64 }).into(), space));
            }
        }
    }

    pub(crate) fn report(&self, what: &str, error: &io::Error) {
        self.log.warn(format_args!("cannot keep {what} in {}: {error}", self.folder.display()));
    }

    pub(crate) fn append(&self, file: Option<Arc<File>>, bytes: &[u8]) -> io::Result<Arc<File>> {
        let file = file.map_or_else(|| self.create().map(Arc::new), Ok)?;
        let system = rustix::fs::fstatvfs(&file)?;
        if self.space.used() > self.space.limit() || system.f_bavail * system.f_frsize < KEPT_FREE {
            return Err(io::ErrorKind::StorageFull.into());
        }
        (&*file).write_all(bytes).map(|()| file)
    }

    /// Creates a file and unlinks it at once, so that a crash leaves nothing behind. The name has the process ID
    /// because two processes share the folder during an upgrade.
    fn create(&self) -> io::Result<File> {
        let path =
            self.folder.join(format!("spool-{}-{}", std::process::id(), self.count.fetch_add(1, Relaxed)));
        let file =
            File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        std::fs::remove_file(path).map(|()| file)
    }
}
