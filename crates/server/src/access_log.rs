//! The access log, in the combined format or in JSON. Each event loop buffers its lines, and a separate
//! thread writes them, so no request waits for the disk.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use forecourt_config::Names;
use forecourt_runtime::Log;
use forecourt_wire::{Request, Timestamp, name, syntax};

use crate::insight::{LoggedRequest, RequestOutcome, secrets};

/// A loop hands its lines to the writer when it has this many bytes, and otherwise ten times a second.
const BATCH: usize = 16 << 10;
const MAX_BATCHES: usize = 64;
/// The most bytes that are logged of each quoted field.
const MAX_FIELD: usize = 4096;

/// A handle to the thread that writes one log file.
#[derive(Clone)]
pub struct AccessLog {
    batches: SyncSender<WriterMessage>,
    log: Log,
}

enum WriterMessage {
    Lines(Vec<u8>),
    Sync(SyncSender<()>),
}

/// The lines that one event loop has not handed to the writer yet.
#[derive(Default)]
pub struct LogBuffer {
    text: Vec<u8>,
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
    /// Opens the file for appending, and starts its thread.
    pub fn open(path: &Path, log: Log) -> io::Result<Self> {
        let (file, path, writer_log) = (open(path)?, path.to_owned(), log.clone());
        let (batches, queue) = mpsc::sync_channel(MAX_BATCHES);
        std::thread::Builder::new()
            .name("access-log".into())
            .spawn(move || keep_writing(file, &path, &queue, &writer_log))?;
        Ok(Self { batches, log })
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
        if self.batches.try_send(WriterMessage::Lines(lines.text.clone())).is_err() {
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
    File::options().append(true).create(true).open(path)
}

/// The writer thread. It reopens a file that has been renamed or removed, so rotating the log needs no
/// signal.
fn keep_writing(mut file: File, path: &Path, queue: &Receiver<WriterMessage>, log: &Log) {
    let identity = |found: io::Result<std::fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
    let mut is_failing = false;
    for message in queue {
        let lines = match message {
            WriterMessage::Lines(lines) => lines,
            WriterMessage::Sync(done) => {
                drop(done);
                continue;
            }
        };
        if identity(std::fs::metadata(path)) != identity(file.metadata())
            && let Ok(anew) = open(path)
        {
            file = anew;
        }
        let outcome = file.write_all(&lines);
        if let Err(error) = &outcome
            && !is_failing
        {
            log.warn(format_args!("cannot write the access log {}: {error}", path.display()));
        }
        is_failing = outcome.is_err();
    }
}
