//! The terminal's full screen and its keys, for as long as `top` runs.

use std::io::{self, IsTerminal, Read, Stdout, Write};

use termion::raw::{IntoRawMode, RawTerminal};
use termion::screen::{ToAlternateScreen, ToMainScreen};
use termion::{clear, cursor};
use tokio::sync::mpsc;

use super::screen::ScreenLine;

/// Long lines are cut instead of wrapped. termion has no name for this mode.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
/// `q`, Ctrl-C and Ctrl-D.
const QUIT_KEYS: &[u8] = b"qQ\x03\x04";

/// The terminal, switched to its alternate screen. Dropping this value restores the screen and the terminal's modes.
pub struct Terminal {
    /// `None` if the input is not a terminal. No keys are read then, so Ctrl-C must remain a signal.
    _raw_mode: Option<RawTerminal<Stdout>>,
    quit: mpsc::Receiver<()>,
    has_colour: bool,
}

impl Terminal {
    /// Switches to the alternate screen, and starts reading keys. The standard output must be a terminal.
    pub fn take() -> io::Result<Self> {
        let (pressed, quit) = mpsc::channel(1);
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let raw_mode = io::stdin().is_terminal().then(|| io::stdout().into_raw_mode()).transpose()?;
        if raw_mode.is_some() {
            std::thread::Builder::new().name("keys".into()).spawn(move || {
                io::stdin().lock().bytes().map_while(Result::ok).find(|key| QUIT_KEYS.contains(key));
                pressed.try_send(())
            })?;
        }
        write(&format!("{ToAlternateScreen}{}{WRAP_OFF}", cursor::Hide))?;
        Ok(Self { _raw_mode: raw_mode, quit, has_colour })
    }

    /// The screen's columns and rows, or 80 by 24 if the terminal does not report them.
    pub fn size(&self) -> (usize, usize) {
        let size = termion::terminal_size().ok().filter(|(columns, rows)| *columns > 0 && *rows > 0);
        size.map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
    }

    /// Draws the lines over the previous ones in a single write, so that nothing flickers.
    pub fn show(&self, lines: &[ScreenLine]) -> io::Result<()> {
        let text = |line: &ScreenLine| if self.has_colour { line.coloured() } else { line.plain() };
        let lines: Vec<_> =
            lines.iter().map(|line| format!("{}{}", clear::CurrentLine, text(line))).collect();
        write(&format!("{}{}{}", cursor::Goto(1, 1), lines.join("\r\n"), clear::AfterCursor))
    }

    /// Waits until the user presses a key that quits. Without a keyboard it waits for ever.
    pub async fn quit_key(&mut self) {
        if self.quit.recv().await.is_none() {
            std::future::pending().await
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The write fails only if the terminal has gone.
        let _ = write(&format!("{WRAP_ON}{}{ToMainScreen}", cursor::Show));
    }
}

fn write(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}
