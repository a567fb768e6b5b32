//! Delivers one alert, to the webhook or to the command.

use std::process::Stdio;
use std::time::Duration;

use forecourt_config::Alerts;
use forecourt_runtime::{KillGuard, event_loop, http_client, server_name};
use forecourt_wire::url::{Scheme, Url};
use forecourt_wire::{Method, Request, name};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::message::AlertMessage;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 1 << 20;

/// A way to send alerts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertChannel {
    Webhook,
    Command,
}

type AnyError = Box<dyn std::error::Error>;

impl AlertChannel {
    pub const ALL: [Self; 2] = [Self::Webhook, Self::Command];

    /// Sends a message, or does nothing if the settings lack this channel. The error is a sentence for the log.
    pub async fn send(self, settings: &Alerts, message: &AlertMessage) -> Result<(), String> {
        // Only the webhook's host is named, since the rest of its URL may be a secret.
        let (what, outcome) = match (self, &settings.webhook, &settings.command) {
            (Self::Webhook, Some(url), _) => (
                format!("the webhook at {}", url.authority),
                tokio::time::timeout(TIMEOUT, post(url, message)).await,
            ),
            (Self::Command, _, Some(words)) => {
                let running = run(words, settings, message);
                (format!("the command `{}`", words[0]), tokio::time::timeout(TIMEOUT, running).await)
            }
            _ => return Ok(()),
        };
        let outcome =
            outcome.unwrap_or_else(|_| Err(format!("it took more than {} s", TIMEOUT.as_secs()).into()));
        outcome.map_err(|cause| format!("{what} failed: {cause}"))
    }
}

/// A redirect counts as a failure, so that the message goes nowhere but to the URL in the file.
async fn post(url: &Url, message: &AlertMessage) -> Result<(), AnyError> {
    let port = if url.scheme == Scheme::Https { 443 } else { 80 };
    let address =
        if url.authority == url.host() { format!("{}:{port}", url.host()) } else { url.authority.clone() };
    let mut tls = None;
    if url.scheme == Scheme::Https {
        let config =
            event_loop::off_loop(|| forecourt_tls::client_config(None).map_err(std::io::Error::other));
        tls = Some((config.await?.into(), server_name(&address)?));
    }
    let mut request = Request::new(Method::Post, &url.authority, &url.target);
    request.headers.append(name::CONTENT_TYPE, "application/json");
    request.headers.append(name::USER_AGENT, concat!("Forecourt/", env!("CARGO_PKG_VERSION")));
    let stream = http_client::connect(address, tls).await?;
    let body = message.to_json().to_string();
    let (head, _) = http_client::fetch(stream, &request, body.as_bytes(), MAX_ANSWER).await?;
    if head.status.is_success() { Ok(()) } else { Err(format!("it answered {}", head.status).into()) }
}

/// The message goes into the standard input and into variables, and never into the command's words.
async fn run(words: &[String], settings: &Alerts, message: &AlertMessage) -> Result<(), AnyError> {
    let json = message.to_json();
    let mut command = Command::new(&words[0]);
    for field in ["event", "kind", "subject", "title", "detail"] {
        command.env(
            format!("FORECOURT_ALERT_{}", field.to_uppercase()),
            json[field].as_str().unwrap_or_default(),
        );
    }
    command.env("FORECOURT_ALERT_TEXT", message.text()).args(&words[1..]).current_dir(&settings.dir);
    // Its standard error is ours, and so goes to the log.
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    // On a timeout, the guard kills whatever the command has started.
    let (mut child, group) = KillGuard::spawn(&mut command)?;
    if let Some(mut input) = child.stdin.take() {
        // A command need not read its input.
        let _ = input.write_all(format!("{json}\n").as_bytes()).await;
    }
    let status = child.wait().await?;
    // A mail program may go on delivering in the background.
    group.disarm();
    if status.success() { Ok(()) } else { Err(format!("it ended with {status}").into()) }
}
