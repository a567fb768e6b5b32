//! How a command waits for its answer: it gives up early, and says why, if the other process is known to hang.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use forecourt_config::Span;

const POLL_EVERY: Duration = Duration::from_secs(1);

/// Reads a reply from a socket. When it gives up, the error's kind is `TimedOut` and its text is for the operator.
pub struct ReplyReader<'a> {
    pub stream: UnixStream,
    /// Who is to answer, as in "the server".
    pub peer: &'a str,
    /// The longest silence that is accepted.
    pub max_wait: Duration,
    /// Called after each second of silence. It returns the reason why no answer will come, if one is known.
    pub trouble: &'a dyn Fn() -> Option<String>,
}

impl Read for ReplyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(POLL_EVERY))?;
        for _ in 0..self.max_wait.as_secs() {
            match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if let Some(trouble) = (self.trouble)() {
                return Err(io::Error::new(ErrorKind::TimedOut, trouble));
            }
        }
        let (peer, wait) = (self.peer, Span(self.max_wait));
        let message =
            format!("{peer} does not answer: nothing came within {wait}\nForecourt's log may say why");
        Err(io::Error::new(ErrorKind::TimedOut, message))
    }
}
