//! What the tasks of a link share, whichever role it has: its credentials, its open tunnels and its local workers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use forecourt_runtime::Log;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::Result;
use crate::net::{self, PeerConn, TunnelTag, Tunnels};
use crate::offer::Offering;
use crate::protocol::PeerCall;
use crate::trust::{Credentials, MachineId};

/// The timeout until the first machine has said its own.
const USUAL_TIMEOUT: Duration = Duration::from_secs(3);

/// This machine, as its link knows it.
pub struct Machine {
    pub log: Log,
    pub credentials: RefCell<Rc<Credentials>>,
    /// After this much silence, another machine counts as gone.
    pub timeout: Cell<Duration>,
    pub tunnels: Tunnels,
    pub offering: Offering,
}

/// Another machine and its address.
#[derive(Clone, PartialEq)]
pub struct Remote {
    pub address: String,
    pub peer: MachineId,
}

impl Machine {
    /// A machine with no tunnels and no workers yet.
    pub fn new(credentials: Credentials, log: Log) -> Rc<Self> {
        let (credentials, (tunnels, offering)) = (Rc::new(credentials).into(), Default::default());
        Rc::new(Self { log, credentials, timeout: USUAL_TIMEOUT.into(), tunnels, offering })
    }

    /// The current credentials. A renewal replaces them.
    pub fn credentials(&self) -> Rc<Credentials> {
        self.credentials.borrow().clone()
    }

    /// Makes a call on a new connection, and returns the answer and the connection.
    pub async fn call<T: DeserializeOwned>(&self, other: &Remote, call: PeerCall) -> Result<(T, PeerConn)> {
        self.call_within(other, call, self.timeout.get()).await
    }

    /// Like [`Machine::call`], but waits up to `max_wait` for the answer.
    pub async fn call_within<T: DeserializeOwned>(
        &self,
        other: &Remote,
        call: PeerCall,
        max_wait: Duration,
    ) -> Result<(T, PeerConn)> {
        let (connector, max_wait) = (self.credentials().connector.clone(), [self.timeout.get(), max_wait]);
        net::call(&connector, (&other.address, &other.peer), call, max_wait).await
    }

    /// Accepts a call that goes on as an exchange of state. Returns whether it ended because the caller fell silent.
    pub async fn sync_with<Ours: Serialize + PartialEq, Theirs: DeserializeOwned>(
        &self,
        id: &str,
        mut conn: PeerConn,
        current: impl Fn() -> Ours,
        on_update: impl Fn(Theirs),
    ) -> bool {
        let work = async {
            conn.accept(&()).await.is_ok()
                && conn.sync_state(&self.timeout, current, on_update).await.is_silence()
        };
        self.tunnels.carry(TunnelTag::from(id), work).await == Some(true)
    }

    /// Carries a local connection to the other machine. It fails only if none of the connection's bytes has been
    /// sent.
    pub async fn tunnel(&self, local: &mut UnixStream, other: &Remote, call: PeerCall) -> Result<()> {
        let work = async {
            let ((), conn) = self.call(other, call).await?;
            conn.pipe(local).await;
            Ok(())
        };
        self.tunnels.carry(TunnelTag::to(&other.peer.id), work).await.unwrap_or(Ok(()))
    }
}

impl Remote {
    /// The first machine, at this address.
    pub fn first(address: &str) -> Self {
        Self { address: address.into(), peer: MachineId::first() }
    }
}
