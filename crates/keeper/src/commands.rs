//! The keeper's end of its socket. Each connection carries one command, and the replies to it.
//!
//! A command may come from a later release than the keeper's, so these messages may only grow.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use forecourt_control::{Channel, ControlError};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::{UnixListener, UnixStream};

use crate::Result;
use crate::change::OnStep;
use crate::keeper::Keeper;

const TIMEOUT: Duration = Duration::from_secs(30);

/// What the command line or the API wants the keeper to do.
#[derive(Deserialize, Serialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum KeeperCommand {
    Status,
    /// Reply with the reason why the server does not answer, if it hangs.
    ServerTrouble,
    /// Stop everything. The connection closes when the keeper has ended.
    Stop,
    /// Apply the configuration file again, or `file` from now on.
    Reload {
        file: Option<PathBuf>,
    },
    Restart {
        pool: Option<String>,
    },
    /// Replace the server. Without `program`, run whatever is now at the path that the keeper was started by.
    Upgrade {
        program: Option<PathBuf>,
    },
    Drain {
        pool: String,
        server: String,
        is_drained: bool,
    },
    /// Set a server's weight in its pool. `None` goes back to the configured weight.
    Weigh {
        pool: String,
        server: String,
        weight: Option<u32>,
    },
    /// Replace one worker of a pool.
    Replace {
        pool: String,
        worker: String,
    },
    /// Reply with the [`DashboardAccess`], if there is an `[admin] listen`.
    Access {
        renew: bool,
    },
    Nodes {
        question: Value,
    },
}

impl KeeperCommand {
    /// Whether a server may send this command on behalf of the API. A server may run as another user than the keeper,
    /// so none of these commands names a file or a program.
    fn is_open_to_servers(&self) -> bool {
        use KeeperCommand::{Drain, Replace, Restart, Status, Weigh};
        matches!(self, Status | Drain { .. } | Weigh { .. } | Restart { .. } | Replace { .. })
    }
}

/// How to reach the dashboard and the API over TCP.
#[derive(Deserialize, Serialize)]
pub struct DashboardAccess {
    pub address: SocketAddr,
    pub token: String,
}

/// One message in reply to a command. Any number of `Progress` lines come before the outcome.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandReply {
    Progress(String),
    Done(Value),
    Refused(ControlError),
}

impl Keeper {
    /// Accepts connections on the keeper's socket for ever, and answers each in a task of its own.
    pub async fn take_commands(self: Rc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::task::spawn_local(self.clone().take_command(stream))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Checks who is calling, and runs the command. The command goes on if its caller leaves.
    async fn take_command(self: Rc<Self>, stream: UnixStream) -> Option<()> {
        let peer = stream.peer_cred().ok()?;
        let is_operator = [0, rustix::process::geteuid().as_raw()].contains(&peer.uid());
        // A server is recognised by its process ID, since workers and scripts may have the server's user.
        let is_server = peer.pid().is_some_and(|pid| self.servers.has_process(pid.unsigned_abs()));
        let refused =
            || Err(ControlError::failed("only root, and the user who started Forecourt, may do this"));
        let channel = Channel::new(stream.into_std().ok()?.into()).ok()?;
        let reply = |reply: CommandReply| channel.post(&reply, Vec::new());
        let outcome = if is_operator || is_server {
            match tokio::time::timeout(TIMEOUT, channel.receive::<KeeperCommand>()).await.ok()? {
                Ok(command) if !is_operator && !command.is_open_to_servers() => refused(),
                Ok(command) => self.execute(command, &|text| reply(CommandReply::Progress(text))).await,
                Err(error) => Err(ControlError::failed(format!(
                    "the running Forecourt does not know this command: {error}"
                ))),
            }
        } else {
            refused()
        };
        reply(outcome.map_or_else(CommandReply::Refused, CommandReply::Done));
        Some(())
    }

    async fn execute(self: &Rc<Self>, command: KeeperCommand, progress: OnStep<'_>) -> Result<Value> {
        use KeeperCommand::*;
        match command {
            Status => return Ok(serde_json::to_value(self.report().await)?),
            ServerTrouble => return Ok(self.servers.current().and_then(|it| it.trouble()).into()),
            Stop => {
                self.begin_stop();
                progress(std::process::id().to_string());
                std::future::pending().await
            }
            Nodes { question } => return self.ask_link(question).await,
            Reload { file } => self.reload(file, progress).await?,
            Restart { pool } => self.restart(pool.as_deref(), progress).await?,
            Upgrade { program } => self.upgrade(&program.unwrap_or(self.installed.clone()), progress).await?,
            Drain { pool, server, is_drained } => self.set_drained(pool, server, is_drained).await,
            Weigh { pool, server, weight } => self.set_weight(pool, server, weight).await,
            Replace { pool, worker } => self.replace(&pool, &worker, progress).await?,
            Access { renew } => return Ok(serde_json::to_value(self.access(renew).await?)?),
        }
        Ok(Value::Null)
    }

    /// Takes a server out of its pool, or puts it back. It returns when Forecourt's server has the new roster.
    async fn set_drained(&self, pool: String, server: String, is_drained: bool) {
        {
            let mut drained = self.drained.borrow_mut();
            let servers = drained.entry(pool.clone()).or_default();
            if servers.contains(&server) != is_drained {
                let state = if is_drained { "drained" } else { "enabled" };
                self.log.info(format_args!("{server} of the pool {pool} is {state}"));
            }
            servers.retain(|other| *other != server);
            servers.extend(is_drained.then_some(server));
        }
        self.publish();
        self.refresh_load().await;
    }

    /// Changes a server's weight in its pool. It returns when Forecourt's server has the new roster.
    async fn set_weight(&self, pool: String, server: String, weight: Option<u32>) {
        {
            let mut weights = self.weights.borrow_mut();
            let servers = weights.entry(pool.clone()).or_default();
            if servers.remove(&server) != weight {
                let what = weight.map_or("its usual weight".into(), |weight| format!("the weight {weight}"));
                self.log.info(format_args!("{server} of the pool {pool} has {what}"));
            }
            servers.extend(weight.map(|weight| (server, weight)));
        }
        self.publish();
        self.refresh_load().await;
    }

    async fn access(&self, renew: bool) -> Result<Option<DashboardAccess>> {
        let Some(address) = self.admin_address() else { return Ok(None) };
        if renew {
            self.renew_token()?;
            self.publish();
            self.refresh_load().await;
        }
        Ok(self.token.borrow().clone().map(|token| DashboardAccess { address, token }))
    }
}
