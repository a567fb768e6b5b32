//! What the tasks of a link share, whichever part it plays.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use forecourt_runtime::Log;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::Result;
use crate::net::{self, Line, Tag, Tunnels};
use crate::offer::Offering;
use crate::protocol::Call;
use crate::trust::{Credentials, Peer};

/// Until the first machine has said its own.
const USUAL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Machine {
    pub log: Log,
    pub credentials: RefCell<Rc<Credentials>>,
    /// After this much silence, another machine counts as gone.
    pub timeout: Cell<Duration>,
    pub tunnels: Tunnels,
    pub offering: Offering,
}

/// Another machine, and where it is.
#[derive(Clone, PartialEq)]
pub struct Other {
    pub address: String,
    pub peer: Peer,
}

impl Machine {
    pub fn new(credentials: Credentials, log: Log) -> Rc<Self> {
        let (credentials, (tunnels, offering)) = (Rc::new(credentials).into(), Default::default());
        Rc::new(Self { log, credentials, timeout: USUAL_TIMEOUT.into(), tunnels, offering })
    }

    pub fn credentials(&self) -> Rc<Credentials> {
        self.credentials.borrow().clone()
    }

    pub async fn call<T: DeserializeOwned>(&self, other: &Other, call: Call) -> Result<(T, Line)> {
        self.call_patiently(other, call, self.timeout.get()).await
    }

    pub async fn call_patiently<T: DeserializeOwned>(
        &self,
        other: &Other,
        call: Call,
        patience: Duration,
    ) -> Result<(T, Line)> {
        let (connector, patience) = (self.credentials().connector.clone(), [self.timeout.get(), patience]);
        net::call(&connector, (&other.address, &other.peer), call, patience).await
    }

    /// Carries a local connection to the other machine. It fails only if no byte of it has got there.
    pub async fn tunnel(&self, local: &mut UnixStream, other: &Other, call: Call) -> Result<()> {
        let work = async {
            let ((), line) = self.call(other, call).await?;
            line.pipe(local).await;
            Ok(())
        };
        self.tunnels.carry(Tag::to(&other.peer.id), work).await.unwrap_or(Ok(()))
    }
}

impl Other {
    pub fn first(address: &str) -> Self {
        Self { address: address.into(), peer: Peer::first() }
    }
}
