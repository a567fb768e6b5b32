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

use super::place::Place;
use super::recipe::Recipe;
use crate::keeper::Keeper;
use crate::process::Child;
use crate::process::stopwatch::HANG_LIMIT;

/// A program that shows no other sign counts as ready when it has run for this long.
const PROVED_BY_LIVING: Duration = Duration::from_secs(1);
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_millis(200);

pub struct Worker {
    pub name: String,
    pub number: u32,
    pub recipe: Rc<Recipe>,
    pub child: Child,
    pub started: Instant,
    pub unanswered_probes: Cell<u32>,
    /// The requests that have timed out since it last answered one.
    pub timeouts_in_a_row: Cell<u32>,
    /// What that count was when the keeper last looked whether it has a free thread.
    pub pinged_at_timeouts: Cell<u32>,
    pub is_stuck: Cell<bool>,
    /// Its socket's file has been deleted, so nobody can connect to it.
    pub has_lost_socket: Cell<bool>,
    state: Cell<State>,
    /// The server that counts its requests now, its count, and the sum of earlier servers' counts.
    tally: Cell<(u32, u64, u64)>,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Warming,
    Ready,
    Draining,
    Stopping,
    Gone,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The sole claim to a worker. However it is dropped, the worker is drained and stopped in good order.
pub struct Engagement {
    worker: Rc<Worker>,
    keeper: Rc<Keeper>,
}

impl Engagement {
    /// A worker that is ready and warm, and has had no visitor. A page that fails to warm it rules it out only if it
    /// `must_work`, because there is another to keep instead.
    pub async fn hire(
        keeper: &Rc<Keeper>,
        recipe: &Rc<Recipe>,
        number: u32,
        must_work: bool,
    ) -> Result<Self, String> {
        let name = recipe.name_of(number);
        if recipe.is_exclusive() {
            keeper.until(|| keeper.workers().iter().all(|other| other.name != name)).await;
        }
        let mut place =
            Place::new(keeper, recipe).map_err(|error| format!("{name} has nowhere to listen: {error}"))?;
        let child =
            recipe.start(keeper, number, &mut place).await.map_err(|cause| format!("{name} {cause}"))?;
        let (recipe, started, state) = (recipe.clone(), Instant::now(), State::Starting.into());
        let worker = Rc::new(Worker {
            name,
            number,
            recipe,
            child,
            started,
            state,
            tally: Cell::default(),
            unanswered_probes: 0.into(),
            timeouts_in_a_row: 0.into(),
            pinged_at_timeouts: 0.into(),
            is_stuck: false.into(),
            has_lost_socket: false.into(),
            place,
        });
        keeper.enrol(worker.clone());
        let engagement = Self { worker: worker.clone(), keeper: keeper.clone() };
        let cause = tokio::select! {
            ending = worker.child.ended() => format!("{ending} before it was ready"),
            () = worker.child.stopped_for(HANG_LIMIT) => {
                worker.child.kill();
                "was stopped by a signal before it was ready".into()
            }
            outcome = worker.prove(keeper, must_work) => match outcome {
                Ok(()) => return Ok(engagement),
                Err(cause) => cause,
            },
        };
        drop(engagement);
        worker.gone(keeper).await;
        Err(worker.child.with_last_output(format_args!("{} {cause}", worker.name)).await)
    }
}

impl Deref for Engagement {
    type Target = Rc<Worker>;

    fn deref(&self) -> &Rc<Worker> {
        &self.worker
    }
}

impl Drop for Engagement {
    fn drop(&mut self) {
        let (worker, keeper) = (self.worker.clone(), self.keeper.clone());
        tokio::task::spawn_local(async move {
            worker.dismiss(&keeper).await;
            worker.state.set(State::Gone);
            keeper.strike_off(&worker);
        });
    }
}

impl Worker {
    pub fn address(&self) -> Option<&ServerAddress> {
        self.place.address.as_ref()
    }

    pub fn socket(&self) -> Option<&std::path::Path> {
        self.place.socket()
    }

    pub fn state(&self) -> State {
        self.state.get()
    }

    pub fn set_ready(&self) {
        self.state.set(State::Ready);
    }

    pub fn requests(&self) -> u64 {
        self.tally.get().1 + self.tally.get().2
    }

    /// Each server process counts from zero.
    pub fn note_load(&self, server: u32, load: &Load) {
        self.unanswered_probes.set(load.unanswered_probes);
        // One that reports its own failure, such as a database that is down, would not be helped by a replacement.
        self.timeouts_in_a_row.set(if load.is_down { 0 } else { load.timeouts_in_a_row });
        self.tally.update(|(counter, last, sum)| {
            (server, load.requests, if counter == server { sum } else { sum + last })
        });
    }

    /// What it says of itself, if it is one that does, and answers promptly.
    pub async fn details(&self) -> Option<serde_json::Value> {
        let path = self.recipe.spec().details_path.clone().filter(|_| self.state() != State::Starting)?;
        let request = Health { path, timeout: Span::seconds(2), ..Health::default() };
        serde_json::from_slice(&forecourt_upstream::read_page(self.address()?, &request).await?).ok()
    }

    pub async fn gone(&self, keeper: &Keeper) {
        keeper.until(|| self.state() == State::Gone).await;
    }

    async fn prove(&self, keeper: &Keeper, must_work: bool) -> Result<(), String> {
        let (pool, patience) = (self.recipe.spec().name.clone(), self.recipe.spec().start_timeout);
        let mut last = String::from("it has not answered");
        let looking = async {
            let mut pause = FIRST_LOOK;
            while let Err(cause) = self.look(patience).await {
                last = cause;
                sleep(pause).await;
                pause = (pause * 5 / 4).min(LOOK_AT_LEAST_EVERY);
            }
        };
        if timeout(patience, looking).await.is_err() {
            if self.recipe.announces_socket() {
                last += "; its command has no {port} or {socket}, so it has to accept on descriptor 3";
            }
            return Err(format!("was not ready within its `start_timeout` of {} ({last})", Span(patience)));
        }
        let Some(address) = self.address().filter(|_| !self.recipe.is_exclusive()) else { return Ok(()) };
        if self.recipe.server_user.is_some() {
            self.place.open_to_server(&self.recipe).map_err(|error| format!("cannot be reached: {error}"))?;
        }
        self.state.set(State::Warming);
        let warmed = timeout(patience, keeper.warm(pool, address.clone())).await;
        match warmed.unwrap_or_else(|_| Err(format!("it took longer than {}", Span(patience)))) {
            Err(cause) if must_work => return Err(format!("could not be warmed: {cause}")),
            Err(cause) => keeper.log.warn(format_args!("{} could not be warmed: {cause}", self.name)),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Many programs listen before they have loaded, so a worker has to answer a request, which may take it long.
    async fn look(&self, patience: Duration) -> Result<(), String> {
        let (probe, ready) = (self.recipe.spec().probe.clone(), self.recipe.spec().ready.clone());
        let Some(address) = ready.as_ref().or(self.address()) else {
            sleep(PROVED_BY_LIVING).await;
            return Ok(());
        };
        if !self.recipe.is_exclusive() {
            return forecourt_upstream::probe(address, &Health { timeout: Span(patience), ..probe }, None)
                .await;
        }
        let connected = match address.endpoint.clone() {
            Endpoint::Tcp(address) => TcpStream::connect(address).await.map(drop),
            Endpoint::Unix(path) => event_loop::off_loop(move || {
                unix::with_short_address(&path, |path| UnixStream::connect(path))
            })
            .await
            .map(drop),
        };
        connected.map_err(|error| format!("cannot connect to {address}: {error}"))
    }

    async fn dismiss(&self, keeper: &Keeper) {
        let spec = self.recipe.spec().clone();
        if let Some(address) =
            self.address().filter(|_| self.state() == State::Ready && !self.child.has_ended())
        {
            self.state.set(State::Draining);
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
        let is_free = || keeper.crew(&spec.name).is_some() || !keeper.is_needed(&spec.name);
        if !self.child.has_ended() {
            // Its pool is gone, so no other process will stand in for it.
            let _ = timeout(spec.drain_timeout, keeper.until(is_free)).await;
        }
        self.state.set(State::Stopping);
        let signal = match spec.stop_signal {
            StopSignal::Term => Signal::TERM,
            StopSignal::Int => Signal::INT,
            StopSignal::Quit => Signal::QUIT,
            StopSignal::Hup => Signal::HUP,
        };
        if !self.child.stop(signal, spec.stop_timeout).await {
            keeper.log.warn(format_args!(
                "{} was killed, as it had not ended within its `stop_timeout`",
                self.name
            ));
        }
        self.child.settle_output().await;
    }
}
