//! The operator's log. A thread of its own writes it, so that a stuck terminal or disk never stalls a request.
//!
//! An outage fails every request, so the log has limits. Each kind of line has a small allowance that no other kind
//! can use up. A line's kind is the place in the code that writes it, with its topic if it has one.

use std::collections::HashMap;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::panic::Location;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use forecourt_wire::{Clock, syntax};
use parking_lot::Mutex;

const MAX_LINE: usize = 1000;
/// A line is written if its own kind is within the first limit, or all kinds together are within the second.
const FOR_EACH_KIND: LineCount = LineCount { this_second: 10, unwritten: 10 };
const FOR_ALL_KINDS: LineCount = LineCount { this_second: 100, unwritten: 256 };

/// A handle to the error log. Writing a line never blocks.
#[derive(Clone)]
pub struct Log {
    /// The limits on unwritten lines bound this channel.
    lines: Sender<LogCommand>,
    limiter: Arc<Mutex<Limiter>>,
}

type LineKind = (&'static Location<'static>, &'static str);

enum LogCommand {
    Line(LineKind, String),
    Flush(SyncSender<()>),
}

#[derive(Default)]
struct Limiter {
    second: u64,
    all: LineCount,
    kinds: HashMap<LineKind, KindCount>,
}

#[derive(Default)]
struct KindCount {
    count: LineCount,
    /// Lines that were left out since the last one that was written.
    skipped: u64,
}

#[derive(Default)]
struct LineCount {
    this_second: u32,
    /// Lines that wait for the log's thread.
    unwritten: u32,
}

impl Log {
    pub fn new(mut sink: impl Write + Send + 'static) -> io::Result<Self> {
        let (lines, queue) = mpsc::channel();
        let log = Self { lines, limiter: Arc::default() };
        let limiter = log.limiter.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || {
            for message in queue {
                match message {
                    LogCommand::Line(kind, line) => {
                        // There is nowhere left to report a log that cannot be written.
                        let _ = sink.write_all(line.as_bytes());
                        limiter.lock().note_written(kind);
                    }
                    LogCommand::Flush(done) => drop(done),
                }
            }
        })?;
        Ok(log)
    }

    #[track_caller]
    pub fn info(&self, text: impl Display) {
        self.write((Location::caller(), ""), "info", &text);
    }

    #[track_caller]
    pub fn warn(&self, text: impl Display) {
        self.warn_about("", text);
    }

    /// Logs a warning for a caller that reports several kinds of trouble. Each topic has its own rate limit.
    #[track_caller]
    pub fn warn_about(&self, topic: &'static str, text: impl Display) {
        self.write((Location::caller(), topic), "warning", &text);
    }

    /// Waits, for a second at most, until all lines so far are written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        if self.lines.send(LogCommand::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(1));
        }
    }

    fn write(&self, kind: LineKind, level: &str, text: &dyn Display) {
        let clock = Clock::system();
        let Some(skipped) = self.limiter.lock().allow(kind, clock.ticks() / 1000) else { return };
        let mut line = format!("{} {level}: ", clock.now().to_iso_date());
        // Visitors write the URLs in these lines, and must not be able to write lines or steer a terminal.
        for letter in text.to_string().chars().take(MAX_LINE) {
            if syntax::is_unsafe_to_print(letter) {
                line.extend(letter.escape_default())
            } else {
                line.push(letter)
            }
        }
        if skipped > 0 {
            let _ = write!(line, " ({skipped} lines before this one were left out)");
        }
        line.push('\n');
        let _ = self.lines.send(LogCommand::Line(kind, line));
    }
}

impl Limiter {
    /// Returns `None` if the line must be dropped. Otherwise it returns how many lines of its kind were dropped before
    /// it.
    fn allow(&mut self, kind: LineKind, second: u64) -> Option<u64> {
        if second > self.second {
            self.second = second;
            self.all.this_second = 0;
            self.kinds.values_mut().for_each(|own| own.count.this_second = 0);
        }
        let own = self.kinds.entry(kind).or_default();
        if !own.count.is_below(&FOR_EACH_KIND) && !self.all.is_below(&FOR_ALL_KINDS) {
            own.skipped += 1;
            return None;
        }
        for count in [&mut own.count, &mut self.all] {
            count.this_second += 1;
            count.unwritten += 1;
        }
        Some(std::mem::take(&mut own.skipped))
    }

    fn note_written(&mut self, kind: LineKind) {
        self.all.unwritten -= 1;
        self.kinds.entry(kind).or_default().count.unwritten -= 1;
    }
}

impl LineCount {
    fn is_below(&self, limit: &Self) -> bool {
        self.this_second < limit.this_second && self.unwritten < limit.unwritten
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_waits_for_a_stuck_sink_is_bounded_and_leaves_room_for_other_lines() {
        let mut limiter = Limiter::default();
        let [flood, disk] = ["flood", "disk"].map(|topic| (Location::caller(), topic));
        let admitted = (0..10_000).filter(|line| limiter.allow(flood, line / 1000).is_some()).count();
        assert_eq!(admitted, 256);
        assert_eq!(limiter.allow(disk, 9), Some(0));
    }

    #[test]
    fn a_visitors_text_can_neither_begin_a_line_nor_turn_one_around() {
        let (output, sink) = io::pipe().unwrap();
        Log::new(sink).unwrap().warn("/a\n\x1b[2J\u{202e}é");
        let written = io::read_to_string(output).unwrap();
        assert!(written.ends_with(" warning: /a\\n\\u{1b}[2J\\u{202e}é\n"), "{written}");
    }
}
