//! Starts and runs the event loops, one thread each. The first loop also accepts connections and does the
//! background work. The last one has the UDP sockets of HTTP/3.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use forecourt_control::Sockets;
use forecourt_runtime::{event_loop, load_shedding, within};
use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;

use crate::accept::{Inboxes, NewConnection, accept};
use crate::background::{audit, bans, cron, evidence, job_queue, refill};
use crate::client::{Listener, Peer};
use crate::insight::Counters;
use crate::pipeline::Pipeline;
use crate::shared::{Phase, PlanUpdates, ProcessState, Shared};
use crate::{alerts, establish, memory, multiplex};

/// The listening sockets, and the channels to all loops. Only the first loop has this.
struct Acceptor {
    listeners: Vec<(Listener, TcpListener)>,
    relay: Option<UnixListener>,
    inboxes: Vec<mpsc::UnboundedSender<NewConnection>>,
}

struct EventLoop {
    counters: Arc<Counters>,
    plan_updates: PlanUpdates,
    phase: watch::Receiver<Phase>,
    inbox: mpsc::UnboundedReceiver<NewConnection>,
    acceptor: Option<Acceptor>,
    quic: Vec<UdpSocket>,
}

/// Starts one thread for each event loop.
pub fn start_all(
    plan_updates: &PlanUpdates,
    sockets: Sockets,
    relay: Option<UnixListener>,
    phase: &watch::Receiver<Phase>,
) -> io::Result<Vec<JoinHandle<()>>> {
    let shared = plan_updates.borrow().clone();
    let (senders, inboxes): (Vec<_>, Vec<_>) =
        shared.counters.iter().map(|_| mpsc::unbounded_channel()).unzip();
    let Sockets { plain, tls, mut quic, .. } = sockets;
    let encrypted =
        shared.tls_addresses.iter().map(|address| Listener::encrypted(address.port(), shared.plan.http3));
    let listeners =
        plain.into_iter().map(|socket| (Listener::PLAIN, socket)).chain(encrypted.zip(tls)).collect();
    let mut acceptor = Some(Acceptor { listeners, relay, inboxes: senders });
    let start = |(index, inbox)| {
        let this = EventLoop {
            counters: Arc::clone(&shared.counters[index]),
            plan_updates: plan_updates.clone(),
            phase: phase.clone(),
            inbox,
            acceptor: acceptor.take(),
            quic: if index + 1 == shared.counters.len() { std::mem::take(&mut quic) } else { Vec::new() },
        };
        let (clock, log) = (shared.clock.clone(), shared.log.clone());
        std::thread::Builder::new().name(format!("loop-{index}")).spawn(move || {
            if let Err(error) = event_loop::run(clock, this.run()) {
                log.warn(format_args!("an event loop could not start: {error}"));
            }
        })
    };
    inboxes.into_iter().enumerate().map(start).collect()
}

impl EventLoop {
    async fn run(mut self) {
        let mut pipeline = Pipeline::counting_in(self.plan_updates.clone(), self.counters.clone());
        spawn_local(load_shedding::run(pipeline.shared.log.clone()));
        if let Some(acceptor) = self.acceptor.take() {
            self.open(acceptor, &pipeline);
        }
        let open = |(socket, address): (_, &std::net::SocketAddr)| {
            multiplex::open_http3(&pipeline, socket, Listener::encrypted(address.port(), true))
        };
        let endpoints: Vec<_> =
            self.quic.drain(..).zip(&pipeline.shared.tls_addresses).filter_map(open).collect();
        // The inbox closes when the last listener does.
        while let Some(NewConnection { stream, address, listener, slot }) =
            pipeline.keeping_up(self.inbox.recv()).await
        {
            let our_end = stream.local_addr().ok().map(|own| own.ip());
            let peer = Peer::new(address, our_end, listener, &pipeline.shared.plan);
            if let Ok(stream) = tokio::net::TcpStream::from_std(stream) {
                establish::start(&pipeline, stream, peer, slot);
            }
        }
        self.drain(&pipeline).await;
        pipeline.flush();
        for endpoint in endpoints {
            multiplex::close_http3(endpoint).await;
        }
    }

    fn open(&self, acceptor: Acceptor, pipeline: &Rc<Pipeline>) {
        let inboxes = Inboxes::from(acceptor.inboxes);
        for (listener, socket) in acceptor.listeners {
            let process = pipeline.shared.process.clone();
            spawn_local(accept(process, socket, listener, inboxes.clone(), self.phase.clone()));
        }
        acceptor.relay.map(|socket| {
            spawn_local(establish::accept_relayed(pipeline.clone(), socket, self.phase.clone()))
        });
        spawn_local(job_queue::run(pipeline.clone(), self.phase.clone()));
        spawn_local(alerts::run(self.plan_updates.clone(), self.phase.clone(), self.counters.clone()));
        spawn_local(keep_watch(self.plan_updates.clone()));
        spawn_local(memory::keep_tidy(pipeline.shared.budget.clone()));
        spawn_local(lend_memory(pipeline.shared.process.clone()));
        spawn_local(keep_history(self.plan_updates.clone()));
        let (cron, refills) = (cron::run(pipeline.clone()), refill::run(pipeline.clone()));
        let audits = audit::run(pipeline.clone());
        let (plan_updates, mut phase) = (self.plan_updates.clone(), self.phase.clone());
        // These tasks write to the state directory, which a retired server no longer owns.
        spawn_local(async move {
            tokio::select! {
                () = cron => {}
                () = refills => {}
                () = audits => {}
                () = evidence::keep(plan_updates.clone()) => {}
                () = bans::keep(plan_updates.clone()) => {}
                () = keep_certificates(plan_updates) => {}
                _ = phase.changed() => {}
            }
        });
    }

    /// Waits for open requests to finish. Each loop waits for all loops, because a client on another one may
    /// be reading from a fetch that runs here.
    async fn drain(&mut self, pipeline: &Pipeline) {
        let shared = &pipeline.shared;
        let until_none = async |is_open: fn(&Arc<Counters>) -> bool| {
            while shared.counters.iter().any(is_open) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        if *self.phase.borrow() == Phase::Retired {
            event_loop::begin_retire();
            tokio::select! {
                _ = within(shared.plan.timeouts.retire, until_none(|counters| counters.open_work() > 0)) => {}
                _ = self.phase.wait_for(|phase| *phase == Phase::Stopping) => {}
            }
        }
        event_loop::begin_stop();
        // WebSockets and event streams never finish, so they are not waited for.
        let is_busy = |counters: &Arc<Counters>| counters.open_work() > counters.endless.load(Relaxed);
        if within(shared.plan.timeouts.stop, until_none(is_busy)).await.is_none() && is_busy(&self.counters) {
            let warning = "some requests were cut off, because they had not finished within `timeouts.stop`";
            shared.log.warn(warning);
        }
    }
}

/// Shrinks the cache's share of memory by what the open streams and the sessions of logged-in visitors take.
async fn lend_memory(shared: Arc<ProcessState>) {
    let share = shared.cache.usage().max_bytes;
    let mut lent = 0;
    loop {
        tokio::time::sleep(event_loop::TICK).await;
        let budget = &shared.streams.budget;
        let wanted = budget.used().min(budget.limit()) as u64 + shared.cache.session_usage().1;
        if wanted != lent {
            lent = wanted;
            shared.cache.resize_memory(share - lent);
        }
    }
}

async fn keep_history(plan_updates: PlanUpdates) {
    loop {
        tokio::time::sleep(event_loop::TICK).await;
        plan_updates.borrow().add_to_history();
    }
}

/// Runs the health checks and DNS lookups of the current plan's pools.
async fn keep_watch(mut plan_updates: PlanUpdates) {
    loop {
        let shared = plan_updates.borrow_and_update().clone();
        let watching = async {
            join_all(shared.resources.pools.iter().map(|pool| pool.monitor())).await;
            std::future::pending().await
        };
        tokio::select! {
            () = watching => {}
            changed = plan_updates.changed() => if changed.is_err() { return },
        }
    }
}

/// Orders and renews certificates. An ACME order continues through a reload that leaves the certificates
/// unchanged.
async fn keep_certificates(mut plan_updates: PlanUpdates) {
    let of = |shared: &Shared| shared.certificates().cloned();
    loop {
        let Some(certificates) = of(&plan_updates.borrow()) else { return std::future::pending().await };
        if let Some(cluster) = plan_updates.borrow().cluster.clone() {
            certificates.share_with(cluster);
        }
        let are_others = |shared: &Arc<_>| of(shared).is_none_or(|own| !Arc::ptr_eq(&own, &certificates));
        tokio::select! {
            () = certificates.clone().maintain() => {}
            changed = plan_updates.wait_for(are_others) => if changed.is_err() { return },
        }
    }
}
