//! Plain CGI: a process for each request, a limited number at a time, and none for longer than its timeout.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use forecourt_runtime::{Body, Fault, KillGuard, Piece, event_loop, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::sync::{Semaphore, oneshot};

use crate::gateway::{self, Stderr};
use crate::{Error, OriginRequest, OriginResponse};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Runs the CGI scripts of one folder, a limited number at a time.
#[derive(Clone)]
pub struct CgiRunner {
    turns: Arc<Semaphore>,
    timeout: Duration,
}

impl CgiRunner {
    pub fn new(max_active: usize, timeout: Duration) -> Self {
        Self { turns: Arc::new(Semaphore::new(max_active)), timeout }
    }

    /// Runs a script and returns its response. The script gets no arguments, and nothing of our own environment.
    pub async fn run(&self, script: &Path, outgoing: OriginRequest<'_>) -> Result<OriginResponse, Error> {
        let name = script.display().to_string();
        let timeout = outgoing.timeout.unwrap_or(self.timeout);
        let turn = within(timeout, self.turns.clone().acquire_owned())
            .await
            .ok_or_else(|| Error::Busy(name.clone()))?;
        let variables = outgoing
            .variables
            .0
            .iter()
            .map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)));
        let mut command = Command::new(script);
        command.env_clear().env("PATH", PATH).envs(variables).current_dir(script.parent().unwrap_or(script));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // The script and whatever it starts are killed when the guard is dropped, and when the server crashes.
        let (mut child, group) = KillGuard::spawn(&mut command)
            .map_err(|error| Error::Unreachable(name.clone(), explain(error, script).into()))?;
        let stdout = child.stdout.take().expect("it was piped");
        let (verdict_sender, verdict) = oneshot::channel();
        let body = outgoing.body.unwrap_or_else(Body::empty);
        let stderr = Stderr::new(outgoing.log, outgoing.site, &name);
        let due = event_loop::ticks() + timeout.as_millis() as u64;
        tokio::task::spawn_local(async move {
            let _turn = turn;
            supervise(child, group, body, stderr, timeout, verdict_sender).await;
        });
        let pieces =
            futures_util::stream::try_unfold((stdout, verdict), move |(mut stdout, verdict)| async move {
                let (mut bytes, left) = (
                    BytesMut::with_capacity(16 << 10),
                    Duration::from_millis(due.saturating_sub(event_loop::ticks())),
                );
                match within(left, stdout.read_buf(&mut bytes)).await.ok_or(Fault::TimedOut)?? {
                    0 => verdict.await.unwrap_or(Err(Fault::TimedOut)).map(KillGuard::disarm).map(|()| None),
                    _ => Ok(Some((Piece::Bytes(bytes.freeze()), (stdout, verdict)))),
                }
            });
        gateway::read_response(&name, Body::new(None, pieces), &outgoing.request.method, timeout).await
    }
}

/// Waits for the script, and sends on `verdict` whether it ended by itself. Old scripts exit with any status, so only a
/// signal counts as a failure.
async fn supervise(
    mut child: Child,
    group: KillGuard,
    body: Body,
    log: Stderr,
    timeout: Duration,
    mut verdict: oneshot::Sender<Result<KillGuard, Fault>>,
) {
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    tokio::task::spawn_local(within(
        timeout,
        futures_util::future::join(feed(stdin, body), drain(stderr, log)),
    ));
    let outcome = tokio::select! {
        status = within(timeout, child.wait()) => match status {
            Some(Ok(status)) if status.code().is_some() => Ok(()),
            Some(Ok(status)) => Err(io::Error::other(format!("the script ended with {status}")).into()),
            Some(Err(error)) => Err(error.into()),
            None => Err(Fault::TimedOut),
        },
        // The response has been dropped, so nobody wants the script's output any more.
        () = verdict.closed() => Err(Fault::TimedOut),
    };
    // The script's children may still hold its output open, so the guard is disarmed only when the output has ended.
    let _ = verdict.send(outcome.map(|()| group));
    let _ = child.wait().await;
}

/// Writes the request's body to the script. A failure is ignored, since a script need not read its input.
async fn feed(stdin: Option<ChildStdin>, mut body: Body) -> Option<()> {
    let mut stdin = stdin?;
    loop {
        stdin.write_all(&body.bytes().await.ok()??).await.ok()?;
    }
}

async fn drain(stderr: Option<ChildStderr>, mut log: Stderr) -> Option<()> {
    let (mut stderr, mut buffer) = (stderr?, [0; 2048]);
    loop {
        let count = stderr.read(&mut buffer).await.ok().filter(|count| *count > 0)?;
        log.write(&buffer[..count]);
    }
}

/// Rewords an error from starting a script. The kernel says "not found" about the script when it means the interpreter.
fn explain(error: io::Error, script: &Path) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound if script.exists() => {
            io::Error::other("the interpreter on its first line is missing, or that line ends in CRLF")
        }
        io::ErrorKind::PermissionDenied => io::Error::other("it is not executable (chmod +x)"),
        _ => error,
    }
}
