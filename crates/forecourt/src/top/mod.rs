//! `forecourt top`, which shows live figures on a terminal, or prints reports one after another into a pipe.

mod figures;
mod screen;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_config::Span;
use forecourt_runtime::event_loop;
use forecourt_wire::Clock;
use tokio::signal::unix::{SignalKind, signal};

use figures::TopFigures;
use screen::ScreenLine;
use terminal::Terminal;

const MIN_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The time between two reports
    #[arg(long, value_name = "TIME", default_value = "1s")]
    every: Span,
    /// Print so many reports, one below the other [default: a live screen on a terminal, and otherwise 1]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if args.every.0 < MIN_PAUSE {
        return Err(Failure::Usage(format!("`--every` must be at least {}", Span(MIN_PAUSE))));
    }
    let state_dir = args.common.config.state_dir(None)?;
    let first = TopFigures::read(&state_dir)?;
    let has_screen = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if has_screen && args.count.is_none() && !args.common.format.json {
        return Ok(event_loop::run(Clock::system(), watch(&state_dir, first, args.every.0))??);
    }
    let mut figures = first;
    for left in (0..args.count.unwrap_or(1)).rev() {
        let text = if args.common.format.json {
            serde_json::to_string(&figures).expect("our reports are plain data")
        } else {
            screen::lines(&figures, 80).iter().map(|line| line.plain() + "\n").collect()
        };
        if writeln!(io::stdout(), "{text}").is_err() || left == 0 {
            break;
        }
        std::thread::sleep(args.every.0);
        figures = TopFigures::read(&state_dir)?;
    }
    Ok(())
}

/// Redraws the screen until the user quits. If the server stops, the last figures stay until another one answers.
async fn watch(state_dir: &Path, mut figures: TopFigures, every: Duration) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut resize = signal(SignalKind::window_change())?;
    let (mut terminal, mut warning) = (Terminal::take()?, None::<String>);
    loop {
        let (columns, rows) = terminal.size();
        let mut lines = screen::lines(&figures, columns);
        if let Some(warning) = &warning {
            lines[0] = ScreenLine::alarm(warning);
        }
        terminal.show(&screen::fit(lines, rows))?;
        let next = async {
            tokio::time::sleep(every).await;
            let state_dir = state_dir.to_owned();
            event_loop::off_loop(move || TopFigures::read(&state_dir).map_err(io::Error::other)).await
        };
        tokio::select! {
            outcome = next => match outcome {
                Ok(new) => (figures, warning) = (new, None),
                Err(error) => warning = Some(format!("These figures are old. {error}")),
            },
            _ = resize.recv() => {}
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            () = terminal.quit_key() => return Ok(()),
        }
    }
}
