//! The access logs, in the combined format or in JSON. Each event loop buffers its lines, and one separate
//! thread writes them to all the files, so no request waits for the disk.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use forecourt_config::{AccessLogPlan, LogFormat, Names, Plan, Site, Tolerance};
use forecourt_runtime::Log;
use forecourt_wire::{Request, Timestamp, name, syntax};
use parking_lot::Mutex;

use crate::insight::{LoggedRequest, RequestOutcome, secrets};

/// A loop hands its lines to the writer when it has this many bytes, and otherwise ten times a second.
const BATCH: usize = 16 << 10;
const MAX_BATCHES: usize = 64;
/// The most bytes that are logged of each quoted field.
const MAX_FIELD: usize = 4096;

/// The log files of one plan, and a handle to the thread that writes them.
pub struct AccessLog {
    batches: SyncSender<WriterMessage>,
    /// Where each site's requests go, by the site's ID, and where those go that belong to no site.
    of_sites: Vec<Option<LogTarget>>,
    of_others: Option<LogTarget>,
    log: Log,
}

/// Where one site's requests are logged. Several sites may share a file.
pub struct LogTarget {
    file: Arc<LogFile>,
    pub format: LogFormat,
}

struct LogFile {
    path: PathBuf,
    /// The open file, if it could be opened, and whether the last write failed. Only the writer thread takes the lock.
    state: Mutex<(Option<File>, bool)>,
}

/// Each file that a buffer's lines go to, and the position at which its run of lines begins.
type LineRuns = Vec<(Arc<LogFile>, usize)>;

enum WriterMessage {
    Lines(Vec<u8>, LineRuns),
    Sync(SyncSender<()>),
}

/// A log file that cannot be opened, or the first one if the thread cannot be started.
pub type LogError = (PathBuf, io::Error);

/// The lines that one event loop has not handed to the writer yet.
#[derive(Default)]
pub struct LogBuffer {
    text: Vec<u8>,
    runs: LineRuns,
    /// The second of the last line, and its formatted date.
    date: (u64, String),
}

/// What is logged about one request.
pub struct AccessLine<'a> {
    pub client: IpAddr,
    /// `None` if the request could not be parsed.
    pub request: Option<&'a Request>,
    pub outcome: &'a RequestOutcome,
    /// Query parameters whose values are left out.
    pub secrets: Option<&'a Names>,
}

impl AccessLog {
    /// Opens the plan's files for appending. The thread and the files of `before` are reused. Returns `None` if nothing
    /// is logged.
    pub fn open(plan: &Plan, before: Option<&Self>, log: &Log) -> Result<Option<Self>, LogError> {
        let wanted = || plan.sites.iter().map(|site| site.access_log.as_ref());
        let Some(first) = plan.access_log.iter().chain(wanted().flatten()).next() else { return Ok(None) };
        let old = before.iter().flat_map(|old| old.of_sites.iter().chain([&old.of_others]).flatten());
        let mut files: HashMap<_, _> = old.map(|old| (old.file.path.clone(), old.file.clone())).collect();
        let mut target = |AccessLogPlan { path, format }: &AccessLogPlan, may_fail: bool| {
            if !files.contains_key(path) {
                files.insert(path.clone(), LogFile::open(path, may_fail, log)?);
            }
            Ok::<_, LogError>(LogTarget { file: files[path].clone(), format: *format })
        };
        let of_others = plan.access_log.as_ref().map(|own| target(own, false)).transpose()?;
        // At a start, one site's log is no reason to keep that site down, let alone the others.
        let may_fail = *plan.source.tolerance() != Tolerance::Strict;
        let of_sites = wanted().map(|own| own.map(|own| target(own, may_fail)).transpose());
        let of_sites = of_sites.collect::<Result<_, _>>()?;
        let batches = match before {
            Some(old) => old.batches.clone(),
            None => start_writer(log.clone()).map_err(|error| (first.path.clone(), error))?,
        };
        Ok(Some(Self { batches, of_sites, of_others, log: log.clone() }))
    }

    /// Where a request of this site is logged, if anywhere.
    #[inline]
    pub fn target(&self, site: Option<&Site>) -> Option<&LogTarget> {
        site.map_or(&self.of_others, |site| &self.of_sites[site.id]).as_ref()
    }

    pub fn hand_over_if_full(&self, lines: &mut LogBuffer) {
        if lines.text.len() >= BATCH {
            self.hand_over(lines);
        }
    }

    /// Passes a loop's lines to the writer. If the writer has fallen behind, they are dropped with a warning.
    pub fn hand_over(&self, lines: &mut LogBuffer) {
        if lines.text.is_empty() {
            return;
        }
        if self
            .batches
            .try_send(WriterMessage::Lines(lines.text.clone(), lines.runs.drain(..).collect()))
            .is_err()
        {
            self.log.warn("lines of the access log were lost, because its disk cannot keep up");
        }
        lines.text.clear();
    }

    /// Waits, for a few seconds at most, until what was handed over is written.
    pub fn sync(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        if self.batches.try_send(WriterMessage::Sync(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(5));
        }
    }
}

impl LogBuffer {
    /// Sends the lines that are added from now on to this file.
    #[inline]
    pub fn switch_to(&mut self, target: &LogTarget) {
        if !self.runs.last().is_some_and(|(file, _)| Arc::ptr_eq(file, &target.file)) {
            self.runs.push((target.file.clone(), self.text.len()));
        }
    }

    /// Adds a line in JSON.
    pub fn add_json(&mut self, served: &LoggedRequest) {
        serde_json::to_writer(&mut self.text, served)
            .expect("it is plain data, and a vector takes every write");
        self.text.push(b'\n');
    }

    /// Adds a line in the combined format.
    pub fn add(&mut self, line: &AccessLine, now: Timestamp) {
        if self.date.0 != now.0 / 1000 {
            self.date = (now.0 / 1000, now.to_log_date());
        }
        let out = &mut self.text;
        write!(out, "{} - - [{}] ", line.client, self.date.1).expect("a vector takes every write");
        match line.request {
            Some(request) => {
                let method = request.method.as_str().as_bytes();
                let target = secrets::address(request.target.as_bytes(), line.secrets);
                push_quoted(out, &[method, b" ", &target, b" ", request.version.as_str().as_bytes()]);
            }
            None => push_quoted(out, &[b"-"]),
        }
        for number in [line.outcome.status.0.into(), line.outcome.body_bytes] {
            out.push(b' ');
            syntax::push_number(out, number);
        }
        let field = |name| line.request.and_then(|request| request.headers.get(name)).unwrap_or(b"-");
        for text in [&secrets::address(field(name::REFERER), line.secrets), field(name::USER_AGENT)] {
            out.push(b' ');
            push_quoted(out, &[text]);
        }
        out.push(b'\n');
    }
}

/// Escapes as nginx does, so that a visitor cannot end a field or a line.
fn push_quoted(out: &mut Vec<u8>, parts: &[&[u8]]) {
    out.push(b'"');
    for &byte in parts.iter().flat_map(|part| part.iter().take(MAX_FIELD)) {
        if (byte == b' ' || byte.is_ascii_graphic()) && !matches!(byte, b'"' | b'\\') {
            out.push(byte);
        } else {
            write!(out, "\\x{byte:02X}").expect("a vector takes every write");
        }
    }
    out.push(b'"');
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    File::options().append(true).create(true).mode(0o640).open(path)
}

impl LogFile {
    /// With `may_fail`, a file that cannot be opened is tried again with each batch of lines.
    fn open(path: &Path, may_fail: bool, log: &Log) -> Result<Arc<Self>, LogError> {
        let state = match open(path) {
            Ok(file) => (Some(file), false),
            Err(error) if may_fail => {
                warn_unwritable(log, path, &error);
                (None, true)
            }
            Err(error) => return Err((path.into(), error)),
        };
        Ok(Arc::new(Self { path: path.into(), state: state.into() }))
    }

    /// Appends lines. It reopens a file that has been renamed or removed, so rotating the log needs no signal.
    fn append(&self, lines: &[u8], log: &Log) {
        let identity = |found: io::Result<std::fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        let (file, is_failing) = &mut *self.state.lock();
        let is_in_place = |file: &File| identity(std::fs::metadata(&self.path)) == identity(file.metadata());
        if !file.as_ref().is_some_and(is_in_place)
            && let Ok(anew) = open(&self.path)
        {
            *file = Some(anew);
        }
        let Some(file) = file else { return };
        let outcome = file.write_all(lines);
        if let Err(error) = &outcome
            && !*is_failing
        {
            warn_unwritable(log, &self.path, error);
        }
        *is_failing = outcome.is_err();
    }
}

fn warn_unwritable(log: &Log, path: &Path, error: &io::Error) {
    log.warn(format_args!("cannot write the access log {}: {error}", path.display()));
}

fn start_writer(log: Log) -> io::Result<SyncSender<WriterMessage>> {
    let (batches, queue) = mpsc::sync_channel(MAX_BATCHES);
    std::thread::Builder::new().name("access-log".into()).spawn(move || keep_writing(&queue, &log))?;
    Ok(batches)
}

/// The writer thread. It sorts each batch by file, so that a file takes one write however the sites' lines alternate.
fn keep_writing(queue: &Receiver<WriterMessage>, log: &Log) {
    for message in queue {
        let (text, runs) = match message {
            WriterMessage::Lines(text, runs) => (text, runs),
            WriterMessage::Sync(done) => {
                drop(done);
                continue;
            }
        };
        let ends = runs.iter().skip(1).map(|(_, start)| *start).chain([text.len()]);
        let mut pieces: Vec<_> =
            runs.iter().zip(ends).map(|((file, start), end)| (file, &text[*start..end])).collect();
        pieces.sort_by_key(|(file, _)| Arc::as_ptr(file));
        for own in pieces.chunk_by(|one, other| Arc::ptr_eq(one.0, other.0)) {
            own[0].0.append(&own.iter().map(|(_, lines)| *lines).collect::<Vec<_>>().concat(), log);
        }
    }
}
