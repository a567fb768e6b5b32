//! Where the output of the keeper and its children goes: to standard error, or to files that rotate. Each destination
//! has a thread, so a slow disk stalls only the processes that write to it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use forecourt_config::LogLimits;
use tokio::sync::{mpsc, oneshot};

/// A handle to the thread that writes one log.
#[derive(Clone)]
pub struct LogSink(mpsc::Sender<SinkMessage>);

enum SinkMessage {
    /// Whole lines.
    Text(Vec<u8>),
    Limits(LogLimits),
    Flush(oneshot::Sender<()>),
}

struct RotatingFile {
    path: PathBuf,
    limits: LogLimits,
    file: File,
}

impl LogSink {
    /// A sink that writes to the keeper's standard error.
    pub fn standard_error() -> io::Result<Self> {
        Self::start(None)
    }

    /// A sink that appends to a file, and rotates it within these limits.
    pub fn file(path: PathBuf, limits: LogLimits) -> io::Result<Self> {
        let explain = |error| io::Error::other(format!("cannot write {}: {error}", path.display()));
        let file = RotatingFile::open(&path).map_err(explain)?;
        Self::start(Some(RotatingFile { path, limits, file }))
    }

    fn start(mut file: Option<RotatingFile>) -> io::Result<Self> {
        let (sender, mut messages) = mpsc::channel(16);
        std::thread::Builder::new().name("output".into()).spawn(move || {
            while let Some(message) = messages.blocking_recv() {
                // A full disk costs lines, and must not stop whoever wrote them.
                match (message, &mut file) {
                    (SinkMessage::Text(text), Some(file)) => drop(file.write(&text)),
                    (SinkMessage::Text(text), None) => drop(io::stderr().write_all(&text)),
                    (SinkMessage::Limits(limits), Some(file)) => file.limits = limits,
                    (SinkMessage::Limits(_), None) => {}
                    (SinkMessage::Flush(done), _) => drop(done),
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Queues whole lines, and waits if the queue is full.
    pub async fn add(&self, lines: Vec<u8>) {
        let _ = self.0.send(SinkMessage::Text(lines)).await;
    }

    /// Changes the size and number of the files, after a reload.
    pub fn set_limits(&self, limits: LogLimits) {
        let sender = self.0.clone();
        tokio::task::spawn_local(async move { sender.send(SinkMessage::Limits(limits)).await.is_ok() });
    }

    /// Waits, for a second at most, until all lines so far are written.
    pub async fn wait_written(&self) {
        let (done, wait) = oneshot::channel();
        let written = async { (self.0.send(SinkMessage::Flush(done)).await.is_ok(), wait.await) };
        let _ = tokio::time::timeout(Duration::from_secs(1), written).await;
    }
}

/// For the thread of a [`forecourt_runtime::Log`].
impl Write for LogSink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(SinkMessage::Text(line.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl RotatingFile {
    fn open(path: &PathBuf) -> io::Result<File> {
        // The folder may once have been a worker's to write to, so root follows no link in it.
        let flags = if rustix::process::geteuid().is_root() { libc::O_NOFOLLOW } else { 0 };
        File::options().append(true).create(true).mode(0o640).custom_flags(flags).open(path)
    }

    /// Appends lines, and rotates between two of them. A file that someone else has moved or removed is begun anew.
    fn write(&mut self, mut text: &[u8]) -> io::Result<()> {
        if fs::metadata(&self.path).ok().map(|named| named.ino()) != Some(self.file.metadata()?.ino()) {
            self.file = Self::open(&self.path)?;
        }
        loop {
            let length = self.file.metadata()?.len();
            let room = self.limits.size.0.saturating_sub(length).min(text.len() as u64) as usize;
            let fitting = text[..room].iter().rposition(|byte| *byte == b'\n');
            // A line that no file could hold gets one of its own.
            let overlong = || text.iter().position(|byte| *byte == b'\n').filter(|_| length == 0);
            let (now, later) = text.split_at(fitting.or_else(overlong).map_or(0, |end| end + 1));
            self.file.write_all(now)?;
            if !later.contains(&b'\n') {
                return self.file.write_all(later);
            }
            self.rotate()?;
            text = later;
        }
    }

    fn rotate(&mut self) -> io::Result<()> {
        let numbered = |number: u8| match number {
            0 => self.path.clone(),
            _ => self.path.with_added_extension(number.to_string()),
        };
        // Remove all files from number `keep` up, in case `keep` has been lowered.
        let _ = (self.limits.keep..=u8::MAX).try_for_each(|number| fs::remove_file(numbered(number)));
        for number in (1..self.limits.keep).rev() {
            let _ = fs::rename(numbered(number), numbered(number + 1));
        }
        if self.limits.keep > 0 {
            fs::rename(&self.path, numbered(1))?;
        }
        self.file = Self::open(&self.path)?;
        if self.file.metadata()?.len() > 0 { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use forecourt_config::Size;

    use super::*;

    #[test]
    fn files_rotate_between_lines_and_only_so_many_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("app.log");
        let (limits, file) = (LogLimits { size: Size(8), keep: 2 }, RotatingFile::open(&path).unwrap());
        let mut log = RotatingFile { path, limits, file };
        log.write(b"one\ntwo\nthree\na very long line\nfive\n").unwrap();
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        assert_eq!(
            ["app.log.2", "app.log.1", "app.log"].map(read),
            ["three\n", "a very long line\n", "five\n"]
        );
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 3);
    }
}
