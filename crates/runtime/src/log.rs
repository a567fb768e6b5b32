//! The operator's log. A thread of its own writes it, so that a stuck terminal or disk never stalls a request.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use forecourt_wire::{Clock, syntax};
use parking_lot::Mutex;

const MAX_LINE: usize = 1000;
/// An outage fails every request. Beyond this many lines in a second, they are only counted.
const LINES_PER_SECOND: u32 = 100;

#[derive(Clone)]
pub struct Log {
    lines: SyncSender<Message>,
    pace: Arc<Mutex<Pace>>,
}

enum Message {
    Line(String),
    Flush(SyncSender<()>),
}

#[derive(Default)]
struct Pace {
    second: u64,
    written: u32,
    skipped: u64,
}

impl Log {
    pub fn new(mut sink: impl Write + Send + 'static) -> io::Result<Self> {
        let (lines, queue) = mpsc::sync_channel(256);
        std::thread::Builder::new().name("log".into()).spawn(move || {
            for message in queue {
                // There is nowhere left to report a log that cannot be written.
                match message {
                    Message::Line(line) => drop(sink.write_all(line.as_bytes())),
                    Message::Flush(done) => drop(done),
                }
            }
        })?;
        Ok(Self { lines, pace: Arc::default() })
    }

    pub fn info(&self, text: impl Display) {
        self.write("info", &text);
    }

    pub fn warn(&self, text: impl Display) {
        self.write("warning", &text);
    }

    /// Waits, for a second at most, until all lines so far are written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        if self.lines.try_send(Message::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(1));
        }
    }

    fn write(&self, level: &str, text: &dyn Display) {
        let now = Clock::system().now();
        let mut pace = self.pace.lock();
        if pace.second != now.0 / 1000 {
            (pace.second, pace.written) = (now.0 / 1000, 0);
        }
        if pace.written == LINES_PER_SECOND {
            pace.skipped += 1;
            return;
        }
        pace.written += 1;
        let mut line = format!("{} {level}: ", now.to_iso_date());
        // Visitors write the URLs in these lines, and must not be able to write lines or steer a terminal.
        for letter in text.to_string().chars().take(MAX_LINE) {
            if syntax::steers(letter) { line.extend(letter.escape_default()) } else { line.push(letter) }
        }
        if pace.skipped > 0 {
            let _ = write!(line, " ({} lines before this one were left out)", pace.skipped);
        }
        line.push('\n');
        pace.skipped = if self.lines.try_send(Message::Line(line)).is_ok() { 0 } else { pace.skipped + 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitors_text_can_neither_begin_a_line_nor_turn_one_around() {
        let (output, sink) = io::pipe().unwrap();
        Log::new(sink).unwrap().warn("/a\n\x1b[2J\u{202e}é");
        let written = io::read_to_string(output).unwrap();
        assert!(written.ends_with(" warning: /a\\n\\u{1b}[2J\\u{202e}é\n"), "{written}");
    }
}
