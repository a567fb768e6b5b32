//! Worker groups. A worker group is the processes that the keeper runs for one pool.
//!
//! A group has numbered slots, and each slot has a task that starts a worker and starts another when that one ends.

mod env_file;
mod preloader;
mod recycle;
mod socket;
mod spawner;
mod stuck;
mod worker;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::{Span, WorkerGroup};
use forecourt_control::Workers;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

pub use env_file::read_env_file;
pub use recycle::keep_recycling;
pub use spawner::Spawner;
pub use stuck::keep_finding_stuck_workers;
pub use worker::{OwnedWorker, Worker, WorkerState};

use crate::backoff::RestartDelay;
use crate::keeper::Keeper;
use crate::process::stopwatch::HANG_LIMIT;

/// Requests wait for a crashed worker's replacement if that starts within this time.
const WORTH_WAITING: Duration = Duration::from_secs(2);
/// A database may take long to recover from being killed, so a program that takes no requests gets more time.
const DATABASE_HANG_LIMIT: Duration = Duration::from_secs(30);

/// The running workers of one pool.
pub struct RunningGroup {
    pub name: String,
    /// Held while workers are replaced, so that there is never more than one extra worker.
    pub changing: Mutex<()>,
    spawner: RefCell<Rc<Spawner>>,
    count: Cell<u32>,
    slots: RefCell<Vec<SlotTask>>,
    /// A worker could not be replaced, and the next try is a while away.
    is_recycling_paused: Cell<bool>,
}

/// A slot, and the task that keeps it filled. Dropping this ends the task, and drains and stops the slot's worker.
struct SlotTask(Rc<WorkerSlot>, JoinHandle<()>);

#[derive(Default)]
struct WorkerSlot {
    worker: RefCell<Option<OwnedWorker>>,
    /// No worker will be there soon, so requests should not wait for one.
    stays_empty: Cell<bool>,
    /// Why the last try to start a worker failed.
    failure: RefCell<Option<String>>,
    crashes: Cell<u32>,
}

impl Drop for SlotTask {
    fn drop(&mut self) {
        self.1.abort();
        self.0.worker.take();
    }
}

impl RunningGroup {
    /// A group without workers. [`RunningGroup::fill`] starts them.
    pub fn new(spawner: Rc<Spawner>) -> Rc<Self> {
        let name = spawner.spec().name.clone();
        let (changing, count, slots, is_recycling_paused) = Default::default();
        Rc::new(Self { name, spawner: spawner.into(), changing, count, slots, is_recycling_paused })
    }

    /// The spawner from which new workers come.
    pub fn spawner(&self) -> Rc<Spawner> {
        self.spawner.borrow().clone()
    }

    /// The group's current settings.
    pub fn spec(&self) -> WorkerGroup {
        self.spawner().spec().clone()
    }

    /// How many workers the group should have.
    pub fn count(&self) -> u32 {
        self.count.get()
    }

    /// Sets how many workers the group should have. It takes effect at the next [`RunningGroup::fill`].
    pub fn set_count(&self, count: u32) {
        self.count.set(count);
    }

    /// Adds or removes slots until the group has as many as it should.
    pub fn fill(self: &Rc<Self>, keeper: &Rc<Keeper>) {
        let mut slots = self.slots.borrow_mut();
        slots.truncate(self.count() as usize);
        for number in slots.len() as u32 + 1..=self.count() {
            slots.push(self.spawn(keeper, Rc::default(), number));
        }
    }

    /// Drains and stops every worker, and starts none.
    pub fn stop_all(&self) {
        self.slots.take();
    }

    /// Puts a new worker into its slot, and makes its spawner the group's. The slot's old worker is drained and
    /// stopped.
    pub fn install(self: &Rc<Self>, keeper: &Rc<Keeper>, worker: OwnedWorker) {
        self.spawner.replace(worker.spawner.clone());
        self.fill(keeper);
        let (number, slot) = (worker.number, Rc::<WorkerSlot>::default());
        if let Some(task) = self.slots.borrow_mut().get_mut(number as usize - 1) {
            slot.crashes.set(task.0.crashes.get());
            slot.assign(keeper, worker);
            *task = self.spawn(keeper, slot, number);
        }
        keeper.publish();
    }

    /// Replaces, one by one, the workers that did not come from this spawner.
    pub async fn roll(
        self: &Rc<Self>,
        keeper: &Rc<Keeper>,
        spawner: &Rc<Spawner>,
        progress: &dyn Fn(String),
    ) -> Result<(), String> {
        for number in 1..=self.count() {
            if self.worker(number).is_none_or(|worker| !Rc::ptr_eq(&worker.spawner, spawner)) {
                self.replace(keeper, spawner, number).await?;
                progress(format!("Replaced {}.", spawner.name_of(number)));
            }
        }
        Ok(())
    }

    /// Replaces the worker in one slot. It returns when the old worker is gone.
    pub async fn replace(
        self: &Rc<Self>,
        keeper: &Rc<Keeper>,
        spawner: &Rc<Spawner>,
        number: u32,
    ) -> Result<(), String> {
        let old = self.worker(number);
        if spawner.is_exclusive()
            && let Some(SlotTask(slot, task)) = self.slots.borrow().get(number as usize - 1)
        {
            task.abort();
            slot.worker.take();
        }
        let started = OwnedWorker::start(keeper, spawner, number, old.is_some()).await;
        if spawner.is_exclusive()
            && let Some(task) = self.slots.borrow_mut().get_mut(number as usize - 1)
        {
            *task = self.spawn(keeper, Rc::default(), number);
        }
        self.install(keeper, started?);
        if let Some(old) = old {
            old.gone(keeper).await;
        }
        Ok(())
    }

    /// The ready worker in a slot. Slots are numbered from 1.
    pub fn worker(&self, number: u32) -> Option<Rc<Worker>> {
        self.slots.borrow().get(number as usize - 1)?.0.worker.borrow().as_deref().cloned()
    }

    /// All workers that are ready.
    pub fn serving(&self) -> Vec<Rc<Worker>> {
        (1..=self.count()).filter_map(|number| self.worker(number)).collect()
    }

    /// Whether every slot has a ready worker.
    pub fn is_ready(&self) -> bool {
        self.serving().len() == self.count() as usize
    }

    /// Why a worker could not be started, if one could not.
    pub fn failure(&self) -> Option<String> {
        self.slots.borrow().iter().find_map(|task| task.0.failure.borrow().clone())
    }

    /// Whether a worker could not be started, in this group or in one that it waits for.
    pub fn has_failed(&self, keeper: &Keeper) -> bool {
        self.failure().is_some() || self.earlier(keeper).iter().any(|group| group.has_failed(keeper))
    }

    /// How many of the group's workers have ended without being told to.
    pub fn crashes(&self) -> u32 {
        self.slots.borrow().iter().map(|task| task.0.crashes.get()).sum()
    }

    /// The group's entry in the roster.
    pub fn workers(&self, keeper: &Keeper) -> Workers {
        let entry = |worker: Rc<Worker>| Some((worker.name.clone(), worker.address()?.clone()));
        let is_filling = |task: &SlotTask| task.0.worker.borrow().is_none() && !task.0.stays_empty.get();
        let is_held_up = self.earlier(keeper).iter().any(|group| group.has_failed(keeper));
        let (unreachable, reachable): (Vec<_>, Vec<_>) =
            self.serving().into_iter().partition(|worker| worker.has_lost_socket.get());
        let is_replacing = !unreachable.is_empty() && !self.is_recycling_paused.get();
        Workers {
            ready: reachable.into_iter().filter_map(entry).collect(),
            more_expected: !is_held_up && (is_replacing || self.slots.borrow().iter().any(is_filling)),
        }
    }

    /// The groups that must be ready before this one starts.
    fn earlier(&self, keeper: &Keeper) -> Vec<Rc<Self>> {
        self.spawner().spec().after.iter().filter_map(|name| keeper.group(name)).collect()
    }

    fn spawn(self: &Rc<Self>, keeper: &Rc<Keeper>, slot: Rc<WorkerSlot>, number: u32) -> SlotTask {
        SlotTask(slot.clone(), tokio::task::spawn_local(self.clone().keep(keeper.clone(), slot, number)))
    }

    /// Replaces a faulty spawner, since what it lacked may be there now.
    fn mend_spawner(&self, keeper: &Keeper) {
        let old = self.spawner();
        if old.fault.is_some()
            && let Ok(new) =
                Spawner::new_or_faulty(keeper, self.spec(), old.server_user.clone(), old.sink.clone())
        {
            self.spawner.replace(Rc::new(new));
        }
    }

    /// Keeps one slot filled for ever, with a growing pause after each failure.
    async fn keep(self: Rc<Self>, keeper: Rc<Keeper>, slot: Rc<WorkerSlot>, number: u32) {
        let mut backoff = RestartDelay::default();
        loop {
            let current = slot.worker.borrow().as_deref().cloned();
            let (cause, was_ready_for) = match current {
                Some(worker) => slot.wait_for_exit(&keeper, &worker).await,
                None => {
                    keeper.until(|| self.earlier(&keeper).iter().all(|group| group.is_ready())).await;
                    self.mend_spawner(&keeper);
                    match OwnedWorker::start(&keeper, &self.spawner(), number, false).await {
                        Ok(worker) => {
                            slot.assign(&keeper, worker);
                            keeper.publish();
                            continue;
                        }
                        Err(cause) => (slot.failure.borrow_mut().insert(cause).clone(), None),
                    }
                }
            };
            let pause = backoff.pause_after(was_ready_for);
            keeper.warn_lines(&cause);
            if !pause.is_zero() {
                keeper.log.info(format_args!("starting {}-{number} again in {}", self.name, Span(pause)));
            }
            slot.stays_empty.set(was_ready_for.is_none() || pause > WORTH_WAITING);
            keeper.publish();
            tokio::time::sleep(pause).await;
            // A broken application may take long to fail again, and visitors would wait for each try.
            slot.stays_empty.set(was_ready_for.is_none());
            keeper.publish();
        }
    }
}

impl WorkerSlot {
    fn assign(&self, keeper: &Keeper, worker: OwnedWorker) {
        worker.set_ready();
        keeper.log.info(format_args!("{} is ready, as process {}", worker.name, worker.child.id()));
        self.failure.take();
        self.stays_empty.set(false);
        self.worker.replace(Some(worker));
    }

    /// Waits for the worker to end, and returns how it ended and how long it had served.
    async fn wait_for_exit(&self, keeper: &Keeper, worker: &Worker) -> (String, Option<Duration>) {
        let since = Instant::now();
        let limit = if worker.spawner.is_exclusive() { DATABASE_HANG_LIMIT } else { HANG_LIMIT };
        let exit = tokio::select! {
            exit = worker.child.ended() => exit.to_string(),
            () = worker.child.stopped_for(limit) => {
                format!("was killed because a signal had stopped it for {}", Span(limit))
            }
        };
        worker.child.kill();
        self.worker.take();
        self.crashes.update(|count| count + 1);
        keeper.publish();
        (worker.child.with_last_output(format_args!("{} {exit}", worker.name)).await, Some(since.elapsed()))
    }
}
