//! One alert, and the JSON in which it is sent.

use std::time::Duration;

use forecourt_config::Span;
use forecourt_wire::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::trouble::Trouble;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertEvent {
    Begin,
    End,
    Test,
}

/// The news that a trouble has begun or ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertMessage {
    /// A random text, by which a receiver can recognise a message that it gets twice.
    id: String,
    pub event: AlertEvent,
    pub trouble: Trouble,
    /// When the trouble was announced or ended, in seconds since 1970.
    pub time: u64,
}

impl AlertMessage {
    pub fn new(event: AlertEvent, trouble: Trouble, time: u64) -> Self {
        Self { id: format!("{:016x}", fastrand::u64(..)), event, trouble, time }
    }

    /// The news in one line.
    pub fn headline(&self) -> String {
        let Trouble { title, since, .. } = &self.trouble;
        if self.event != AlertEvent::End {
            return format!("{title}.");
        }
        let lasted = Span(Duration::from_secs(self.time.saturating_sub(since.unwrap_or(self.time))));
        format!("Resolved after {lasted}: {title}.")
    }

    /// The whole message for a person, with the machine's name and the cause.
    pub fn text(&self) -> String {
        let detail = if self.event == AlertEvent::End { "" } else { &self.trouble.detail };
        format!("{}: {}\n{detail}", machine(), self.headline()).trim_end().into()
    }

    /// The JSON that `docs/alerts.md` describes.
    pub fn to_json(&self) -> Value {
        let Trouble { kind, subject, title, detail, since } = &self.trouble;
        let date = |seconds: u64| Timestamp(seconds * 1000).to_iso_date();
        json!({
            "id": self.id, "event": self.event, "kind": kind, "subject": subject, "title": title, "detail": detail,
            "since": since.map(date), "time": date(self.time), "machine": machine(), "text": for_chat(&self.text()),
        })
    }
}

fn machine() -> String {
    dns_lookup::get_hostname().unwrap_or_default()
}

/// Chat services show `text`, and read `<!channel>` or `@channel` in it as a call to everybody. An application's output
/// must not be able to write those.
fn for_chat(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")
}
