//! Lays out the figures of `top` as lines of styled text.

use std::cmp::Reverse;
use std::fmt::Display;

use forecourt_command::output::{counted, milliseconds, roughly};
use forecourt_config::Size;
use forecourt_wire::syntax;

use super::figures::{PoolRow, ServerRow, TopFigures, TrafficRates};

const LABEL_WIDTH: usize = 13;
const MAX_REASONS: usize = 4;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// One line of the screen, as pieces of text with their styles.
#[derive(Default)]
pub struct ScreenLine(Vec<(Style, String)>);

/// A text style. The numbers are those of the terminal's SGR escape sequence.
#[derive(Clone, Copy)]
enum Style {
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Bad = 31,
    Good = 32,
    Warn = 33,
}

use Style::{Bad, Bold, Dim, Good, Plain, Warn};

impl ScreenLine {
    /// A line in the colour of errors.
    pub fn alarm(text: &str) -> Self {
        Self::default().with(Bad, text)
    }

    /// The line's text without styles.
    pub fn plain(&self) -> String {
        self.0.iter().map(|(_, text)| text.as_str()).collect::<String>().trim_end().into()
    }

    /// The line's text with the escape sequences for its styles.
    pub fn coloured(&self) -> String {
        self.0.iter().map(|(style, text)| format!("\x1b[{}m{text}\x1b[0m", *style as u8)).collect()
    }

    fn labelled(label: &str) -> Self {
        Self::default().with(Dim, format_args!("{label:<LABEL_WIDTH$}"))
    }

    /// Appends a piece of text. All text passes through here and some comes from visitors, so control characters are
    /// replaced.
    fn with(mut self, style: Style, text: impl Display) -> Self {
        self.0.push((style, syntax::printable(text.to_string().as_bytes()).into_owned()));
        self
    }

    fn figure(self, value: impl Display, meaning: &str) -> Self {
        self.with(Bold, value).with(Plain, format_args!(" {meaning}   "))
    }
}

/// All lines for a screen of this width.
pub fn lines(figures: &TopFigures, columns: usize) -> Vec<ScreenLine> {
    let TopFigures { version, connections, memory, .. } = figures;
    let title = ScreenLine::default().with(Bold, format_args!("Forecourt {version}"));
    let ratio = |line: ScreenLine, (seconds, ratio): (&String, &Option<f64>)| {
        let text =
            ratio.map_or("-".into(), |ratio| format!("{:.1}%", (ratio * 1000.0 + 1e-6).floor() / 10.0));
        line.figure(text, &format!("in {seconds} s"))
    };
    let resident = memory.resident.map_or("-".into(), |bytes| Size(bytes).rounded().to_string());
    let mut lines = vec![
        title.with(Plain, format_args!(", up for {}", roughly(figures.uptime_seconds))),
        ScreenLine::default(),
        figures.hit_ratio.iter().fold(ScreenLine::labelled("Hit ratio"), ratio),
        traffic(&figures.per_second),
        kinds(&figures.per_second),
        ScreenLine::labelled("")
            .with(Good, sparkline(&figures.trend, columns.saturating_sub(LABEL_WIDTH + 1).min(120))),
        latency(figures),
        ScreenLine::labelled("Connections")
            .figure(connections.clients, "from clients")
            .figure(connections.made, "made to servers")
            .figure(connections.reused, "reused"),
        ScreenLine::labelled("Memory")
            .figure(resident, &format!("of {}", Size(memory.limit).rounded()))
            .figure(figures.cached_urls, "cached"),
        reasons(figures),
    ];
    let names = figures.pools.iter().flat_map(|pool| &pool.servers).map(|member| member.name.len());
    let width = names.max().unwrap_or(0).max(6);
    lines.extend(figures.pools.iter().flat_map(|own| pool(own, width)));
    lines
}

/// Cuts or pads the lines to the screen's height. The last line says how many did not fit, and how to quit.
pub fn fit(mut lines: Vec<ScreenLine>, rows: usize) -> Vec<ScreenLine> {
    let room = rows.saturating_sub(1);
    let hidden = lines.len().saturating_sub(room);
    lines.resize_with(room, ScreenLine::default);
    let more = if hidden > 0 { format!("{} below. ", counted(hidden, "more line")) } else { String::new() };
    lines.push(ScreenLine::default().with(Dim, format_args!("{more}q quits.")));
    lines
}

fn traffic(rates: &TrafficRates) -> ScreenLine {
    let line = ScreenLine::labelled("Each second")
        .figure(format_args!("{:.1}", rates.requests), "requests")
        .figure(Size(rates.bytes as u64).rounded(), "sent");
    line.with(if rates.errors > 0.0 { Bad } else { Bold }, format_args!("{:.1}", rates.errors))
        .with(Plain, " errors")
}

fn kinds(TrafficRates { hits, stale, misses, bypassed, local, .. }: &TrafficRates) -> ScreenLine {
    let all =
        [(hits, "hits"), (stale, "stale"), (misses, "misses"), (bypassed, "bypassed"), (local, "local")];
    all.into_iter()
        .fold(ScreenLine::labelled(""), |line, (rate, kind)| line.figure(format_args!("{rate:.1}"), kind))
}

fn latency(figures: &TopFigures) -> ScreenLine {
    let line = ScreenLine::labelled("Latency");
    let Some(latency) = figures.latency else {
        return line.with(Plain, "nobody has waited for the application lately");
    };
    let ranks = [(latency.p50, "p50"), (latency.p90, "p90"), (latency.p99, "p99")];
    ranks.into_iter().fold(line, |line, (wait, rank)| line.figure(milliseconds(wait), rank))
}

fn reasons(figures: &TopFigures) -> ScreenLine {
    let mut ranked: Vec<_> = figures.reasons.iter().filter(|(reason, _)| **reason != "new-session").collect();
    ranked.sort_by_key(|(_, count)| Reverse(**count));
    let line = ScreenLine::labelled("Not hits").with(Plain, if ranked.is_empty() { "none" } else { "" });
    ranked.into_iter().take(MAX_REASONS).fold(line, |line, (reason, count)| line.figure(count, reason))
}

fn pool(pool: &PoolRow, width: usize) -> Vec<ScreenLine> {
    let heading = ScreenLine::default()
        .with(Bold, format_args!("Pool {}", pool.name))
        .with(if pool.queued > 0 { Warn } else { Plain }, format_args!("   {} waiting", pool.queued))
        .with(Plain, format_args!("   {} refused", pool.refused));
    let heads = format!(
        "{:width$}  STATE       WEIGHT ACTIVE REQUESTS   MADE  REUSED FAILED   MEMORY  NOW",
        "SERVER"
    );
    let rows = pool.servers.iter().map(|own| member(own, width));
    [ScreenLine::default(), heading, ScreenLine::default().with(Dim, heads)].into_iter().chain(rows).collect()
}

fn member(member: &ServerRow, width: usize) -> ScreenLine {
    let ServerRow { name, state, active, requests, made, reused, failures, .. } = member;
    let style = match state.as_str() {
        "up" | "ready" | "backup" => Good,
        "down" | "unreachable" | "ejected" => Bad,
        _ => Warn,
    };
    let weight = member.weight.map_or("-".into(), |weight| weight.to_string());
    let memory = member.memory.map_or("-".into(), |bytes| Size(bytes).rounded().to_string());
    let oldest =
        member.current.first().map(|own| format!("{} {}", milliseconds(own.milliseconds), own.request));
    let counts = format!(" {weight:>6} {active:>6} {requests:>8} {made:>6} {reused:>7} {failures:>6}");
    ScreenLine::default()
        .with(Plain, format_args!("{name:width$}  "))
        .with(style, format_args!("{state:11}"))
        .with(Plain, counts)
        .with(Plain, format_args!(" {memory:>8}  {}", oldest.unwrap_or_default()))
}

/// A bar chart in one line, with a column for each of the last `width` seconds.
fn sparkline(counts: &[u64], width: usize) -> String {
    let shown = &counts[counts.len().saturating_sub(width)..];
    let most = shown.iter().copied().max().unwrap_or(0).max(1);
    shown.iter().map(|count| BARS[(count * 8).div_ceil(most) as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_reaches_the_terminal_as_a_command() {
        let line = ScreenLine::alarm("GET /\x1b]0;title\x07\u{9b}2J\r\n");
        assert!(!line.plain().contains(char::is_control));
        assert_eq!(line.coloured().matches(char::is_control).count(), 2, "only our own colour, and its end");
    }

    #[test]
    fn a_screen_of_any_height_is_filled_exactly() {
        let shown = |rows| fit((0..5).map(|_| ScreenLine::alarm("text")).collect(), rows);
        assert_eq!([1, 4, 6, 9].map(|rows| shown(rows).len()), [1, 4, 6, 9]);
        assert_eq!([shown(4)[3].plain(), shown(6)[5].plain()], ["2 more lines below. q quits.", "q quits."]);
    }
}
