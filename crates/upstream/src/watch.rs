//! What a pool does between requests: probing its servers, and following their host names.

use std::collections::BTreeSet;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use forecourt_config::Health;
use forecourt_runtime::within;
use futures_util::StreamExt;
use futures_util::future::{join, join_all};
use futures_util::stream::FuturesUnordered;

use crate::Pool;
use crate::dispatch::Server;
use crate::probe::{self, Failure};

/// The system's resolver does not tell how long its answer is good for.
const RESOLVE_EVERY: Duration = Duration::from_secs(5);

impl Pool {
    /// Runs on the calling loop until it is dropped.
    pub async fn keep_watch(&self) {
        let names = self.desk.with(|dispatcher, _| dispatcher.host_names());
        join(self.keep_probing(), join_all(names.iter().map(|name| self.keep_resolving(name)))).await;
    }

    /// A server whose probe hangs gets no second one meanwhile, and delays nobody else's.
    async fn keep_probing(&self) {
        let Some(health) = &self.plan.health else { return pending().await };
        let (mut running, mut probed) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let servers = self.desk.with(|dispatcher, _| dispatcher.listed());
            let due = servers.into_iter().filter(|server| probed.insert(server.id));
            running.extend(due.map(|server| self.probe(server, health)));
            within(health.every.0, async {
                while let Some(server) = running.next().await {
                    probed.remove(&server);
                }
                pending::<()>().await
            })
            .await;
        }
    }

    /// Gives the server's id.
    async fn probe(&self, server: Arc<Server>, health: &Health) -> u64 {
        let outcome = probe::run(&server.listed, &server.routes, health, self.tls.as_ref()).await;
        // That says nothing against the server.
        if matches!(&outcome, Err(Failure::Unreachable(fault)) if fault.is_out_of_files()) {
            return server.id;
        }
        let change = self.desk.with(|dispatcher, now| {
            // Behind a slow page, a worker with one thread has no time for a probe. It is busy, not ill.
            let is_busy = dispatcher.is_full(server.id) && !server.is_suspect.load(Relaxed);
            if is_busy && matches!(outcome, Err(Failure::NoAnswer(_))) {
                return None;
            }
            let is_answer = matches!(outcome, Ok(_) | Err(Failure::Status(..)));
            server
                .unanswered_probes
                .store(if is_answer { 0 } else { server.unanswered_probes.load(Relaxed) + 1 }, Relaxed);
            let outcome = outcome.map(drop).map_err(|failure| failure.to_string());
            dispatcher.note_probe(server.id, outcome, (health.rise, health.fall), now)
        });
        self.report(&server, change);
        server.id
    }

    /// When a lookup fails, the last addresses are the best guess.
    async fn keep_resolving(&self, name: &str) {
        let (pool, mut is_first, mut has_failed) = (&self.plan.name, true, false);
        loop {
            let found = tokio::net::lookup_host(name).await.map(Vec::from_iter);
            match &found {
                Ok(addresses) => {
                    let is_news =
                        self.desk.with(|dispatcher, now| dispatcher.set_resolved(name, addresses, now));
                    if is_news && !is_first {
                        self.log.info(format_args!("pool {pool}: {name} is now at {}", listing(addresses)));
                    }
                }
                Err(_) if has_failed => {}
                Err(error) => self.log.warn(format_args!("pool {pool}: cannot look up {name}: {error}")),
            }
            (is_first, has_failed) = (false, found.is_err());
            within(RESOLVE_EVERY, pending::<()>()).await;
        }
    }
}

fn listing(addresses: &[SocketAddr]) -> String {
    addresses.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>().join(", ")
}
