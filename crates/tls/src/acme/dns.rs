//! Runs the operator's `dns_command`, which publishes the TXT record of a DNS-01 challenge (RFC 8555 §8.4).
//!
//! Its arguments are those of lego's `exec` provider, so scripts that were written for lego or Traefik work as they are.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use forecourt_runtime::{KillGuard, Log};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::failure::OrderFailure;

/// The limit for one run of the command, in real time.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How much is kept of what the command writes to its standard error. The end usually has the cause.
const MAX_OUTPUT: usize = 400;

/// The command that publishes and removes TXT records.
#[derive(Clone, PartialEq, Eq)]
pub struct DnsHook {
    pub program: String,
    pub arguments: Vec<String>,
    /// The working directory, at which a relative path to the program starts too.
    pub folder: PathBuf,
    /// How long a published record takes to reach all name servers.
    pub wait: Duration,
}

/// The TXT record of one challenge.
pub(super) struct TxtRecord {
    name: String,
    value: String,
}

impl TxtRecord {
    /// The record that proves control of `domain`, and so of its wildcard.
    pub fn new(domain: &str, value: String) -> Self {
        Self { name: format!("_acme-challenge.{domain}."), value }
    }
}

impl DnsHook {
    /// The longest time that [`DnsHook::publish`] takes.
    pub(super) fn time_limit(&self) -> Duration {
        TIMEOUT + self.wait
    }

    /// Publishes the record, and waits for it to spread.
    pub(super) async fn publish(&self, record: &TxtRecord) -> Result<(), OrderFailure> {
        self.run("present", record).await.map_err(OrderFailure::new)?;
        tokio::time::sleep(self.wait).await;
        Ok(())
    }

    /// Removes the record. One that stays does no harm to the certificate, so a failure is only logged.
    pub(super) async fn remove(&self, record: &TxtRecord, log: &Log) {
        if let Err(cause) = self.run("cleanup", record).await {
            log.warn(format_args!("the TXT record {} may be left over: {cause}", record.name));
        }
    }

    async fn run(&self, action: &str, record: &TxtRecord) -> Result<(), String> {
        let program = &self.program;
        match tokio::time::timeout(TIMEOUT, self.failure_of(action, record)).await {
            Ok(Ok(None)) => Ok(()),
            Ok(Ok(Some(failure))) => Err(format!("`dns_command` failed at `{action}` {failure}")),
            Ok(Err(error)) => Err(format!("cannot run {program}, the `dns_command`: {error}")),
            Err(_) => {
                Err(format!("`dns_command` took more than five minutes for `{action}`, and was killed"))
            }
        }
    }

    /// Runs the command. If that fails, it returns the exit status with the command's last words.
    async fn failure_of(&self, action: &str, record: &TxtRecord) -> io::Result<Option<String>> {
        let is_path = self.program.contains('/');
        let (mut child, group) = KillGuard::spawn(
            Command::new(if is_path { self.folder.join(&self.program) } else { (&self.program).into() })
                .args(&self.arguments)
                .args([action, &record.name, &record.value])
                .current_dir(&self.folder)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::piped()),
        )?;
        let mut stderr = child.stderr.take().expect("it was piped");
        let last_words = async {
            let mut tail = Vec::new();
            while stderr.read_buf(&mut tail).await? > 0 {
                tail.drain(..tail.len().saturating_sub(MAX_OUTPUT));
            }
            Ok(tail)
        };
        let exit = async {
            let status = child.wait().await;
            // This kills what the command has left running, which would keep its standard error open.
            drop(group);
            status
        };
        let (status, tail) = tokio::try_join!(exit, last_words)?;
        if status.success() {
            return Ok(None);
        }
        let tail = String::from_utf8_lossy(&tail).replace(char::is_control, " ");
        Ok(Some(format!("({status}) {}", tail.trim()).trim_end().into()))
    }
}
