//! A pool's background work: periodic health checks, and DNS lookups of its servers' host names.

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
use crate::dispatch::OriginServer;
use crate::probe::{self, ProbeFailure};

/// How often a host name is looked up. The system's resolver does not report TTLs.
const RESOLVE_EVERY: Duration = Duration::from_secs(5);

impl Pool {
    /// Runs the checks and the lookups on the calling event loop, until the future is dropped.
    pub async fn monitor(&self) {
        let names = self.state.with(|dispatcher, _| dispatcher.host_names());
        join(self.keep_probing(), join_all(names.iter().map(|name| self.keep_resolving(name)))).await;
    }

    /// Checks each server at the configured interval. A check that hangs is not repeated meanwhile, and
    /// delays no other.
    async fn keep_probing(&self) {
        let Some(health) = &self.plan.health else { return pending().await };
        let (mut running, mut probed) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let servers = self.state.with(|dispatcher, _| dispatcher.listed());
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

    /// Checks one server and records the result. Returns the server's ID.
    async fn probe(&self, server: Arc<OriginServer>, health: &Health) -> u64 {
        let outcome = probe::run(&server.listed, &server.routes, health, self.tls.as_ref()).await;
        // Running out of file descriptors here says nothing about the server.
        if matches!(&outcome, Err(ProbeFailure::Unreachable(fault)) if fault.is_out_of_files()) {
            return server.id;
        }
        let change = self.state.with(|dispatcher, now| {
            // A worker with one thread cannot answer a check while it renders a slow page. It is busy, not
            // unhealthy.
            let is_busy = dispatcher.is_full(server.id) && !server.is_suspect.load(Relaxed);
            if is_busy && matches!(outcome, Err(ProbeFailure::NoAnswer(_))) {
                return None;
            }
            let is_answer = matches!(outcome, Ok(_) | Err(ProbeFailure::Status(..)));
            server
                .unanswered_probes
                .store(if is_answer { 0 } else { server.unanswered_probes.load(Relaxed) + 1 }, Relaxed);
            let outcome = outcome.map(drop).map_err(|failure| failure.to_string());
            dispatcher.note_probe(server.id, outcome, (health.rise, health.fall), now)
        });
        self.report(&server, change);
        server.id
    }

    /// Looks a host name up periodically. When a lookup fails, the last addresses stay in use.
    async fn keep_resolving(&self, name: &str) {
        let (pool, mut is_first, mut has_failed) = (&self.plan.name, true, false);
        loop {
            let found = tokio::net::lookup_host(name).await.map(Vec::from_iter);
            match &found {
                Ok(addresses) => {
                    let is_news =
                        self.state.with(|dispatcher, now| dispatcher.set_resolved(name, addresses, now));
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
