//! What a child writes: passed on to a log line by line, with the last lines kept for the report of a failure.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, PipeWriter};
use std::rc::Rc;
use std::time::Duration;

use forecourt_wire::Clock;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::SetOnce;

use crate::logs::LogSink;

/// A line that is longer than this is split.
const MAX_LINE: usize = 8 << 10;
const KEPT_LINES: usize = 30;
const KEPT_LETTERS: usize = 400;
/// After a process has ended, something that it started may still hold the pipe open.
const WAIT_FOR_END: Duration = Duration::from_millis(250);

/// The pipe for one child's standard output and standard error.
pub struct ChildOutput {
    writer: Option<PipeWriter>,
    tail: Rc<LastLines>,
}

#[derive(Default)]
struct LastLines {
    lines: RefCell<VecDeque<String>>,
    end: SetOnce<()>,
}

impl ChildOutput {
    /// Makes a pipe whose lines go to `sink`. With a label, each line begins with the time and that label.
    pub fn to(sink: &LogSink, label: Option<&str>) -> io::Result<Self> {
        let ((reader, writer), tail) = (io::pipe()?, Rc::<LastLines>::default());
        let reader = Receiver::from_owned_fd(reader.into())?;
        tokio::task::spawn_local(pass_on(reader, sink.clone(), label.map(str::to_owned), tail.clone()));
        Ok(Self { writer: Some(writer), tail })
    }

    /// Takes the end of the pipe that the child writes to.
    pub fn take_writer(&mut self) -> PipeWriter {
        self.writer.take().expect("an output serves one child")
    }

    /// The last lines of output. If the child has ended, this first waits a moment for the rest.
    pub(super) async fn last_lines(&self, has_ended: bool) -> Vec<String> {
        if has_ended {
            let _ = tokio::time::timeout(WAIT_FOR_END, self.tail.end.wait()).await;
        }
        self.tail.lines.borrow().iter().cloned().collect()
    }
}

async fn pass_on(mut reader: Receiver, sink: LogSink, label: Option<String>, tail: Rc<LastLines>) {
    let mut unread = Vec::new();
    loop {
        unread.reserve(4096);
        let has_ended = !matches!(reader.read_buf(&mut unread).await, Ok(1..));
        let start = label.as_ref().map(|label| format!("{} {label}: ", Clock::system().now().to_iso_date()));
        let (mut text, mut rest) = (String::new(), &unread[..]);
        while let Some(length) = next_line(rest, has_ended) {
            let line = printable(&rest[..length]);
            text.extend([start.as_deref().unwrap_or_default(), &line, "\n"]);
            tail.keep(&line);
            rest = &rest[length..];
        }
        unread.drain(..unread.len() - rest.len());
        if !text.is_empty() {
            sink.add(text.into()).await;
        }
        if has_ended {
            return drop(tail.end.set(()));
        }
        // A child that never stops writing must not keep the keeper from its other work.
        tokio::task::yield_now().await;
    }
}

fn next_line(bytes: &[u8], is_all: bool) -> Option<usize> {
    let whole = bytes.iter().take(MAX_LINE).position(|byte| *byte == b'\n').map(|end| end + 1);
    whole.or((bytes.len() >= MAX_LINE || (is_all && !bytes.is_empty())).then_some(bytes.len().min(MAX_LINE)))
}

/// Escapes control characters. Applications log what visitors send, and that must not steer a terminal.
fn printable(line: &[u8]) -> String {
    let mut text = String::new();
    for letter in String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']).chars() {
        if letter.is_control() && letter != '\t' {
            text.extend(letter.escape_default())
        } else {
            text.push(letter)
        }
    }
    text
}

impl LastLines {
    fn keep(&self, line: &str) {
        let mut lines = self.lines.borrow_mut();
        if lines.len() == KEPT_LINES {
            lines.pop_front();
        }
        lines.push_back(line.chars().take(KEPT_LETTERS).collect());
    }
}
