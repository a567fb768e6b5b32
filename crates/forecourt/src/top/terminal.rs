//! The whole terminal, for as long as `top` runs.

use std::io::{self, Read, Write};

use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr,
};
use tokio::sync::mpsc;

use super::screen::Line;

/// The other screen, with no cursor, and with long lines cut instead of wrapped.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
/// With Ctrl-C and Ctrl-D.
const QUIT_KEYS: &[u8] = b"qQ\x03\x04";

/// Dropping it puts everything back.
pub struct Terminal {
    /// `None` if the input is no terminal.
    modes: Option<Termios>,
    quit: mpsc::Receiver<()>,
    has_colour: bool,
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let (pressed, quit) = mpsc::channel(1);
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let terminal = Self { modes: tcgetattr(io::stdin()).ok(), quit, has_colour };
        if let Some(mut modes) = terminal.modes.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
            std::thread::Builder::new().name("keys".into()).spawn(move || {
                io::stdin().lock().bytes().map_while(Result::ok).find(|key| QUIT_KEYS.contains(key));
                pressed.try_send(())
            })?;
        }
        write(ENTER).map(|()| terminal)
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }

    /// In one write, over what is there, so that nothing flickers.
    pub fn show(&self, lines: &[Line]) -> io::Result<()> {
        let text = |line: &Line| if self.has_colour { line.coloured() } else { line.plain() };
        let lines: Vec<_> = lines.iter().map(|line| format!("\x1b[2K{}", text(line))).collect();
        write(&format!("\x1b[H{}\x1b[J", lines.join("\r\n")))
    }

    pub async fn quit_key(&mut self) {
        if self.quit.recv().await.is_none() {
            std::future::pending().await
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // These fail only if the terminal has gone.
        let _ = write(LEAVE);
        let _ = self.modes.as_ref().map(|modes| tcsetattr(io::stdin(), OptionalActions::Now, modes));
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_bytes())?;
    output.flush()
}
