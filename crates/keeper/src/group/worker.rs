//! One worker's life: started, found ready, warmed, serving, drained, stopped.

use std::cell::Cell;
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::{Endpoint, Health, ServerAddress, Span, StopSignal};
use forecourt_control::Load;
use forecourt_runtime::{event_loop, unix};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::socket::WorkerSocket;
use super::spawner::Spawner;
use crate::keeper::Keeper;
use crate::process::Child;
use crate::process::stopwatch::HANG_LIMIT;

/// A program that shows no other sign counts as ready when it has run for this long.
const READY_AFTER: Duration = Duration::from_secs(1);
const FIRST_POLL: Duration = Duration::from_millis(10);
const POLL_AT_LEAST_EVERY: Duration = Duration::from_millis(200);

/// One worker process, from its start until it is gone.
pub struct Worker {
    pub name: String,
    pub number: u32,
    pub spawner: Rc<Spawner>,
    pub child: Child,
    pub started: Instant,
    pub unanswered_probes: Cell<u32>,
    /// How many requests have timed out since the worker last answered one.
    pub timeouts_in_a_row: Cell<u32>,
    /// What `timeouts_in_a_row` was when the keeper last checked whether the worker has a free thread.
    pub pinged_at_timeouts: Cell<u32>,
    pub is_stuck: Cell<bool>,
    /// The socket's file has been deleted, so nobody can connect to the worker.
    pub has_lost_socket: Cell<bool>,
    state: Cell<WorkerState>,
    /// The process ID of the server that counts the worker's requests now, its count, and the sum of earlier servers'
    /// counts.
    request_counts: Cell<(u32, u64, u64)>,
    socket: WorkerSocket,
}

/// The stage of a worker's life. Only a `Ready` worker gets new requests from visitors.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Starting,
    Warming,
    Ready,
    Draining,
    Stopping,
    Gone,
}

impl std::fmt::Display for WorkerState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The sole owner of a worker. However it is dropped, the worker is drained and stopped in good order.
pub struct OwnedWorker {
    worker: Rc<Worker>,
    keeper: Rc<Keeper>,
}

impl OwnedWorker {
    /// Starts a worker, and waits until it is ready and warm. It gets no visitor's request yet. A failure to warm it
    /// is an error only with `must_work`, which says that there is an old worker to keep instead.
    pub async fn start(
        keeper: &Rc<Keeper>,
        spawner: &Rc<Spawner>,
        number: u32,
        must_work: bool,
    ) -> Result<Self, String> {
        let name = spawner.name_of(number);
        if spawner.is_exclusive() {
            keeper.until(|| keeper.workers().iter().all(|other| other.name != name)).await;
        }
        let no_socket = |error| format!("{name} has nowhere to listen: {error}");
        let mut socket = WorkerSocket::new(keeper, spawner).map_err(no_socket)?;
        let child =
            spawner.start(keeper, number, &mut socket).await.map_err(|cause| format!("{name} {cause}"))?;
        let (spawner, started, state) = (spawner.clone(), Instant::now(), WorkerState::Starting.into());
        let worker = Rc::new(Worker {
            name,
            number,
            spawner,
            child,
            started,
            state,
            request_counts: Cell::default(),
            unanswered_probes: 0.into(),
            timeouts_in_a_row: 0.into(),
            pinged_at_timeouts: 0.into(),
            is_stuck: false.into(),
            has_lost_socket: false.into(),
            socket,
        });
        keeper.add_worker(worker.clone());
        let owned = Self { worker: worker.clone(), keeper: keeper.clone() };
        let cause = tokio::select! {
            exit = worker.child.ended() => format!("{exit} before it was ready"),
            () = worker.child.stopped_for(HANG_LIMIT) => {
                worker.child.kill();
                "was stopped by a signal before it was ready".into()
            }
            outcome = worker.make_ready(keeper, must_work) => match outcome {
                Ok(()) => return Ok(owned),
                Err(cause) => cause,
            },
        };
        drop(owned);
        worker.gone(keeper).await;
        Err(worker.child.with_last_output(format_args!("{} {cause}", worker.name)).await)
    }
}

impl Deref for OwnedWorker {
    type Target = Rc<Worker>;

    fn deref(&self) -> &Rc<Worker> {
        &self.worker
    }
}

impl Drop for OwnedWorker {
    fn drop(&mut self) {
        let (worker, keeper) = (self.worker.clone(), self.keeper.clone());
        tokio::task::spawn_local(async move {
            worker.drain_and_stop(&keeper).await;
            worker.state.set(WorkerState::Gone);
            keeper.remove_worker(&worker);
        });
    }
}

impl Worker {
    /// The address for requests, unless the program listens nowhere that the keeper knows of.
    pub fn address(&self) -> Option<&ServerAddress> {
        self.socket.address.as_ref()
    }

    /// The file of the worker's unix socket, if it has one.
    pub fn socket(&self) -> Option<&std::path::Path> {
        self.socket.path()
    }

    /// The stage that the worker has reached.
    pub fn state(&self) -> WorkerState {
        self.state.get()
    }

    /// Marks the worker as serving visitors.
    pub fn set_ready(&self) {
        self.state.set(WorkerState::Ready);
    }

    /// How many requests the worker has got from all servers.
    pub fn requests(&self) -> u64 {
        self.request_counts.get().1 + self.request_counts.get().2
    }

    /// Records what the server with this process ID knows of the worker. Each server counts requests from zero.
    pub fn note_load(&self, server: u32, load: &Load) {
        self.unanswered_probes.set(load.unanswered_probes);
        // A worker that reports its own failure, such as a database that is down, would not be helped by a
        // replacement.
        self.timeouts_in_a_row.set(if load.is_down { 0 } else { load.timeouts_in_a_row });
        self.request_counts.update(|(counter, last, sum)| {
            (server, load.requests, if counter == server { sum } else { sum + last })
        });
    }

    /// The JSON that the worker serves at its group's `details_path`. `None` if there is no such path or no prompt
    /// answer.
    pub async fn details(&self) -> Option<serde_json::Value> {
        if self.state() == WorkerState::Starting {
            return None;
        }
        let path = self.spawner.spec().details_path.clone()?;
        let request = Health { path, timeout: Span::seconds(2), ..Health::default() };
        serde_json::from_slice(&forecourt_upstream::read_page(self.address()?, &request).await?).ok()
    }

    /// Waits until the worker has been stopped.
    pub async fn gone(&self, keeper: &Keeper) {
        keeper.until(|| self.state() == WorkerState::Gone).await;
    }

    async fn make_ready(&self, keeper: &Keeper, must_work: bool) -> Result<(), String> {
        let (pool, max_wait) = (self.spawner.spec().name.clone(), self.spawner.spec().start_timeout);
        let mut last = String::from("it has not answered");
        let polling = async {
            let mut pause = FIRST_POLL;
            while let Err(cause) = self.check_ready(max_wait).await {
                last = cause;
                sleep(pause).await;
                pause = (pause * 5 / 4).min(POLL_AT_LEAST_EVERY);
            }
        };
        if timeout(max_wait, polling).await.is_err() {
            if self.spawner.announces_socket() {
                last += "; its command has no {port} or {socket}, so it has to accept on descriptor 3";
            }
            return Err(format!("was not ready within its `start_timeout` of {} ({last})", Span(max_wait)));
        }
        let (Some(address), false) = (self.address(), self.spawner.is_exclusive()) else { return Ok(()) };
        if self.spawner.server_user.is_some() {
            let opened = self.socket.open_to_server(&self.spawner);
            opened.map_err(|error| format!("cannot be reached: {error}"))?;
        }
        self.state.set(WorkerState::Warming);
        let warmed = timeout(max_wait, keeper.warm(pool, address.clone())).await;
        match warmed.unwrap_or_else(|_| Err(format!("it took longer than {}", Span(max_wait)))) {
            Err(cause) if must_work => return Err(format!("could not be warmed: {cause}")),
            Err(cause) => keeper.log.warn(format_args!("{} could not be warmed: {cause}", self.name)),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Checks once whether the worker is ready. Many programs listen before they have loaded, so a worker has to
    /// answer a request, which may take it long.
    async fn check_ready(&self, max_wait: Duration) -> Result<(), String> {
        let (probe, ready) = (self.spawner.spec().probe.clone(), self.spawner.spec().ready.clone());
        let Some(address) = ready.as_ref().or(self.address()) else {
            sleep(READY_AFTER).await;
            return Ok(());
        };
        if !self.spawner.is_exclusive() {
            return forecourt_upstream::probe(address, &Health { timeout: Span(max_wait), ..probe }, None)
                .await;
        }
        let connected = match address.endpoint.clone() {
            Endpoint::Tcp(address) => TcpStream::connect(address).await.map(drop),
            Endpoint::Unix(path) => {
                let connect = move || unix::with_short_address(&path, |path| UnixStream::connect(path));
                event_loop::off_loop(connect).await.map(drop)
            }
        };
        connected.map_err(|error| format!("cannot connect to {address}: {error}"))
    }

    async fn drain_and_stop(&self, keeper: &Keeper) {
        let spec = self.spawner.spec().clone();
        let is_serving = self.state() == WorkerState::Ready && !self.child.has_ended();
        if is_serving && let Some(address) = self.address() {
            self.state.set(WorkerState::Draining);
            let drained = async {
                tokio::select! {
                    () = keeper.drained(address) => {}
                    _ = self.child.ended() => {}
                    () = self.child.stopped_for(HANG_LIMIT) => self.child.kill(),
                }
            };
            if timeout(spec.drain_timeout, drained).await.is_err() {
                keeper.log.warn(format_args!("{} was still busy after its `drain_timeout`", self.name));
            }
        }
        let is_free = || keeper.group(&spec.name).is_some() || !keeper.is_needed(&spec.name);
        if !self.child.has_ended() {
            // If the pool has been removed, no other process will stand in for this one. So wait for the workers that
            // need it.
            let _ = timeout(spec.drain_timeout, keeper.until(is_free)).await;
        }
        self.state.set(WorkerState::Stopping);
        let signal = match spec.stop_signal {
            StopSignal::Term => Signal::TERM,
            StopSignal::Int => Signal::INT,
            StopSignal::Quit => Signal::QUIT,
            StopSignal::Hup => Signal::HUP,
        };
        if !self.child.stop(signal, spec.stop_timeout).await {
            let name = &self.name;
            keeper.log.warn(format_args!("{name} was killed, as it had not ended within its `stop_timeout`"));
        }
        self.child.flush_output().await;
    }
}
