//! A process that has loaded the application once, and forks workers from it. `docs/workers.md` has the protocol.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use forecourt_control::Channel;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use serde::Deserialize;
use serde_json::json;

use crate::process::{Child, ChildOutput, Reaper};

const FORK_TIMEOUT: Duration = Duration::from_secs(30);

/// A running preloader. Dropping it kills the process.
pub struct Preloader {
    child: Child,
    channel: Channel,
}

#[derive(Deserialize)]
struct ForkReply {
    pid: Option<u32>,
    error: Option<String>,
}

impl Preloader {
    /// Starts a preloader and waits until it has loaded the application. `spawn` gets the child's end of the channel.
    pub async fn start(
        spawn: impl FnOnce(OwnedFd) -> io::Result<Child>,
        max_wait: Duration,
    ) -> Result<Self, String> {
        let start = || {
            let (ours, theirs) =
                socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            Ok::<_, io::Error>(Self { child: spawn(theirs)?, channel: Channel::new(ours)? })
        };
        let preloader = start().map_err(|error| format!("has a preloader that could not start: {error}"))?;
        preloader.reply(max_wait).await.map(|_| preloader)
    }

    /// Whether the process still runs, and no signal has stopped it.
    pub fn can_fork(&self) -> bool {
        !self.child.has_ended() && !self.child.is_stopped()
    }

    /// Has the preloader fork a worker that accepts on `listener`, and adopts that worker as the keeper's child.
    pub async fn fork(
        &self,
        name: &str,
        listener: OwnedFd,
        mut output: ChildOutput,
        reaper: &Reaper,
    ) -> Result<Child, String> {
        self.channel.post(&json!({ "name": name }), vec![listener, output.take_writer().into()]);
        let pid = self.reply(FORK_TIMEOUT).await?.ok_or("has a preloader that named no process")?;
        Child::adopt(pid, output, reaper).map_err(|error| format!("was forked, but {error}"))
    }

    async fn reply(&self, max_wait: Duration) -> Result<Option<u32>, String> {
        let cause = match tokio::time::timeout(max_wait, self.channel.receive()).await {
            Ok(Ok(ForkReply { error: None, pid })) => return Ok(pid),
            Ok(Ok(ForkReply { error: Some(error), .. })) => format!("failed ({error:.500})"),
            Ok(Err(error)) => match tokio::time::timeout(Duration::from_secs(5), self.child.ended()).await {
                Ok(exit) => exit.to_string(),
                Err(_) => format!("cannot be understood ({error})"),
            },
            Err(_) => format!("did not answer within {}", forecourt_config::Span(max_wait)),
        };
        Err(self.child.with_last_output(format_args!("has a preloader that {cause}")).await)
    }
}
