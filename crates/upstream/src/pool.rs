//! A pool: its servers, what they are doing, and which one gets the next request.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use forecourt_config::{PoolPlan, Protocol, ServerAddress};
use forecourt_runtime::event_loop;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use crate::connections::{self, Connections};
use crate::exchange::Exchange;
use crate::{Answer, Error, Outgoing, fastcgi};

/// For this long after a failed connection, a server is tried only when no other is left.
const AVOID_MILLIS: u64 = 2000;

pub struct Pool {
    plan: PoolPlan,
    servers: Vec<Arc<Server>>,
    tls: Option<TlsConnector>,
    turn: AtomicUsize,
}

pub(crate) struct Server {
    /// Unique in the process.
    pub id: u64,
    pub address: ServerAddress,
    active: AtomicU64,
    requests: AtomicU64,
    connections: AtomicU64,
    failures: AtomicU64,
    avoid_until: AtomicU64,
}

/// Counts as one active request until it is dropped.
pub(crate) struct Lease(pub Arc<Server>);

impl Lease {
    fn new(server: &Arc<Server>) -> Self {
        server.active.fetch_add(1, Relaxed);
        Self(server.clone())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.active.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub servers: Vec<ServerStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    pub address: String,
    /// False if the last attempt to connect failed.
    pub reachable: bool,
    pub active: u64,
    pub requests: u64,
    pub connections: u64,
    pub failures: u64,
}

impl Pool {
    /// `tls` is needed if any of the servers speaks HTTPS.
    pub fn new(plan: PoolPlan, tls: Option<Arc<ClientConfig>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let server = |address: &ServerAddress| Server {
            id: NEXT_ID.fetch_add(1, Relaxed),
            address: address.clone(),
            active: 0.into(),
            requests: 0.into(),
            connections: 0.into(),
            failures: 0.into(),
            avoid_until: 0.into(),
        };
        Self {
            servers: plan.servers.iter().map(|own| server(&own.address)).map(Arc::new).collect(),
            plan,
            tls: tls.map(TlsConnector::from),
            turn: 0.into(),
        }
    }

    pub fn plan(&self) -> &PoolPlan {
        &self.plan
    }

    /// Sends the request to the least busy server, or to the next if that one cannot be reached.
    pub async fn send(
        &self,
        connections: &Rc<Connections>,
        mut outgoing: Outgoing<'_>,
    ) -> Result<Answer, Error> {
        let mut unreachable = Vec::new();
        loop {
            let server = self.choose(&unreachable);
            let outcome = self.send_to(server, connections, &mut outgoing).await;
            if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Upload(_))) {
                server.failures.fetch_add(1, Relaxed);
            }
            match outcome {
                Err(Error::Unreachable(..)) if unreachable.len() + 1 < self.servers.len() => {
                    unreachable.push(server.id)
                }
                outcome => return outcome,
            }
        }
    }

    pub fn status(&self) -> PoolStatus {
        let status = |server: &Arc<Server>| ServerStatus {
            address: server.address.to_string(),
            reachable: server.avoid_until.load(Relaxed) == 0,
            active: server.active.load(Relaxed),
            requests: server.requests.load(Relaxed),
            connections: server.connections.load(Relaxed),
            failures: server.failures.load(Relaxed),
        };
        PoolStatus { name: self.plan.name.clone(), servers: self.servers.iter().map(status).collect() }
    }

    fn choose(&self, excluded: &[u64]) -> &Arc<Server> {
        if let [only] = &self.servers[..] {
            return only;
        }
        let (now, first) = (event_loop::ticks(), self.turn.fetch_add(1, Relaxed) % self.servers.len());
        let in_turn = self.servers[first..].iter().chain(&self.servers[..first]);
        in_turn
            .filter(|server| !excluded.contains(&server.id))
            .min_by_key(|server| (server.avoid_until.load(Relaxed) > now, server.active.load(Relaxed)))
            .expect("the last server is never excluded")
    }

    async fn send_to(
        &self,
        server: &Arc<Server>,
        connections: &Rc<Connections>,
        outgoing: &mut Outgoing<'_>,
    ) -> Result<Answer, Error> {
        let exchange = || Exchange { pool: &self.plan, lease: Lease::new(server), connections };
        let at_hand = outgoing.body.as_ref().is_none_or(|body| body.as_bytes().is_some());
        let can_resend = at_hand && outgoing.request.method.is_idempotent();
        if let Some(reader) = connections.take(server.id, can_resend) {
            server.requests.fetch_add(1, Relaxed);
            match exchange().run(reader, outgoing).await {
                // The origin closed the idle connection as our request was on its way.
                Err(Error::HungUp(_)) if can_resend => {}
                Ok(answer) if can_resend && answer.head.status.0 == 408 => {}
                outcome => return outcome,
            }
        }
        let exchange = exchange();
        let connected =
            Box::pin(connections::connect(&server.address, self.tls.as_ref(), self.plan.connect_timeout))
                .await;
        server
            .avoid_until
            .store(if connected.is_ok() { 0 } else { event_loop::ticks() + AVOID_MILLIS }, Relaxed);
        let reader = connected.map_err(|fault| Error::Unreachable(server.address.to_string(), fault))?;
        server.connections.fetch_add(1, Relaxed);
        server.requests.fetch_add(1, Relaxed);
        if server.address.protocol == Protocol::FastCgi {
            return Box::pin(fastcgi::run(&self.plan, exchange.lease, reader, outgoing)).await;
        }
        exchange.run(reader, outgoing).await
    }
}
