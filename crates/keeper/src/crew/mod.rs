//! A crew: the workers of one pool. Each has a numbered slot, and a task that keeps that slot filled.

mod env_file;
mod place;
mod preloader;
mod recipe;
mod recycle;
mod stuck;
mod worker;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::{Span, WorkerGroup as Spec};
use forecourt_control::Workers;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

pub use env_file::read_env_file;
pub use recipe::Recipe;
pub use recycle::keep_recycling;
pub use stuck::keep_finding_stuck_workers;
pub use worker::{Engagement, State, Worker};

use crate::backoff::Backoff;
use crate::keeper::Keeper;
use crate::process::stopwatch::HANG_LIMIT;

/// Requests wait for a crashed worker's replacement if that starts within this time.
const WORTH_WAITING: Duration = Duration::from_secs(2);
/// A database may take long to recover from being killed, so a program that takes no requests gets more time.
const DATABASE_HANG_LIMIT: Duration = Duration::from_secs(30);

pub struct Crew {
    pub name: String,
    /// Held while workers are replaced, so that there is only ever one extra.
    pub turn: Mutex<()>,
    recipe: RefCell<Rc<Recipe>>,
    count: Cell<u32>,
    slots: RefCell<Vec<Post>>,
    /// A worker could not be replaced, and the next try is a while away.
    is_recycling_paused: Cell<bool>,
}

/// A slot, and the task that fills it.
struct Post(Rc<Slot>, JoinHandle<()>);

#[derive(Default)]
struct Slot {
    worker: RefCell<Option<Engagement>>,
    /// No worker will be there soon.
    is_hopeless: Cell<bool>,
    /// Why the last try to fill it failed.
    failure: RefCell<Option<String>>,
    crashes: Cell<u32>,
}

impl Drop for Post {
    fn drop(&mut self) {
        self.1.abort();
        self.0.worker.take();
    }
}

impl Crew {
    /// It has no workers until [`Crew::fill`].
    pub fn new(recipe: Rc<Recipe>) -> Rc<Self> {
        let name = recipe.spec().name.clone();
        Rc::new(Self {
            name,
            turn: Mutex::default(),
            recipe: recipe.into(),
            count: 0.into(),
            slots: RefCell::default(),
            is_recycling_paused: false.into(),
        })
    }

    pub fn recipe(&self) -> Rc<Recipe> {
        self.recipe.borrow().clone()
    }

    pub fn spec(&self) -> Spec {
        self.recipe().spec().clone()
    }

    pub fn count(&self) -> u32 {
        self.count.get()
    }

    pub fn set_count(&self, count: u32) {
        self.count.set(count);
    }

    /// Adds or removes slots, to have as many as it should.
    pub fn fill(self: &Rc<Self>, keeper: &Rc<Keeper>) {
        let mut slots = self.slots.borrow_mut();
        slots.truncate(self.count() as usize);
        for number in slots.len() as u32 + 1..=self.count() {
            slots.push(self.post(keeper, Rc::default(), number));
        }
    }

    /// Dismisses every worker, and starts none.
    pub fn vacate(&self) {
        self.slots.take();
    }

    /// Gives a new worker its slot, and makes its recipe the crew's. The one that was there is dismissed.
    pub fn install(self: &Rc<Self>, keeper: &Rc<Keeper>, worker: Engagement) {
        self.recipe.replace(worker.recipe.clone());
        self.fill(keeper);
        let (number, slot) = (worker.number, Rc::<Slot>::default());
        if let Some(post) = self.slots.borrow_mut().get_mut(number as usize - 1) {
            slot.crashes.set(post.0.crashes.get());
            slot.seat(keeper, worker);
            *post = self.post(keeper, slot, number);
        }
        keeper.publish();
    }

    /// Replaces, one by one, the workers that were not made from this recipe.
    pub async fn roll(
        self: &Rc<Self>,
        keeper: &Rc<Keeper>,
        recipe: &Rc<Recipe>,
        tell: &dyn Fn(String),
    ) -> Result<(), String> {
        for number in 1..=self.count() {
            if self.worker(number).is_none_or(|worker| !Rc::ptr_eq(&worker.recipe, recipe)) {
                self.replace(keeper, recipe, number).await?;
                tell(format!("Replaced {}.", recipe.name_of(number)));
            }
        }
        Ok(())
    }

    /// Returns when the old worker is gone.
    pub async fn replace(
        self: &Rc<Self>,
        keeper: &Rc<Keeper>,
        recipe: &Rc<Recipe>,
        number: u32,
    ) -> Result<(), String> {
        let old = self.worker(number);
        if recipe.is_exclusive() {
            self.slots
                .borrow()
                .get(number as usize - 1)
                .inspect(|post| post.1.abort())
                .map(|post| post.0.worker.take());
        }
        let hired = Engagement::hire(keeper, recipe, number, old.is_some()).await;
        if let Some(post) =
            self.slots.borrow_mut().get_mut(number as usize - 1).filter(|_| recipe.is_exclusive())
        {
            *post = self.post(keeper, Rc::default(), number);
        }
        self.install(keeper, hired?);
        if let Some(old) = old {
            old.gone(keeper).await;
        }
        Ok(())
    }

    pub fn worker(&self, number: u32) -> Option<Rc<Worker>> {
        self.slots.borrow().get(number as usize - 1)?.0.worker.borrow().as_deref().cloned()
    }

    pub fn serving(&self) -> Vec<Rc<Worker>> {
        (1..=self.count()).filter_map(|number| self.worker(number)).collect()
    }

    pub fn is_ready(&self) -> bool {
        self.serving().len() == self.count() as usize
    }

    pub fn failure(&self) -> Option<String> {
        self.slots.borrow().iter().find_map(|post| post.0.failure.borrow().clone())
    }

    pub fn crashes(&self) -> u32 {
        self.slots.borrow().iter().map(|post| post.0.crashes.get()).sum()
    }

    /// For the server.
    pub fn workers(&self, keeper: &Keeper) -> Workers {
        let entry = |worker: Rc<Worker>| Some((worker.name.clone(), worker.address()?.clone()));
        let is_filling = |post: &Post| post.0.worker.borrow().is_none() && !post.0.is_hopeless.get();
        let is_held_up = self.earlier(keeper).iter().any(|crew| crew.failure().is_some());
        let (unreachable, reachable): (Vec<_>, Vec<_>) =
            self.serving().into_iter().partition(|worker| worker.has_lost_socket.get());
        let is_replacing = !unreachable.is_empty() && !self.is_recycling_paused.get();
        Workers {
            ready: reachable.into_iter().filter_map(entry).collect(),
            more_expected: !is_held_up && (is_replacing || self.slots.borrow().iter().any(is_filling)),
        }
    }

    fn earlier(&self, keeper: &Keeper) -> Vec<Rc<Self>> {
        self.recipe().spec().after.iter().filter_map(|name| keeper.crew(name)).collect()
    }

    fn post(self: &Rc<Self>, keeper: &Rc<Keeper>, slot: Rc<Slot>, number: u32) -> Post {
        Post(slot.clone(), tokio::task::spawn_local(self.clone().keep(keeper.clone(), slot, number)))
    }

    async fn keep(self: Rc<Self>, keeper: Rc<Keeper>, slot: Rc<Slot>, number: u32) {
        let mut backoff = Backoff::default();
        loop {
            let seated = slot.worker.borrow().as_deref().cloned();
            let (cause, was_ready_for) = match seated {
                Some(worker) => slot.outlive(&keeper, &worker).await,
                None => {
                    keeper.until(|| self.earlier(&keeper).iter().all(|crew| crew.is_ready())).await;
                    match Engagement::hire(&keeper, &self.recipe(), number, false).await {
                        Ok(worker) => {
                            slot.seat(&keeper, worker);
                            keeper.publish();
                            continue;
                        }
                        Err(cause) => (slot.failure.borrow_mut().insert(cause).clone(), None),
                    }
                }
            };
            let pause = backoff.pause_after(was_ready_for);
            keeper.warn_at_length(&cause);
            if !pause.is_zero() {
                keeper.log.info(format_args!("starting {}-{number} again in {}", self.name, Span(pause)));
            }
            slot.is_hopeless.set(was_ready_for.is_none() || pause > WORTH_WAITING);
            keeper.publish();
            tokio::time::sleep(pause).await;
            // A broken application may take long to fail again, and visitors would wait for each try.
            slot.is_hopeless.set(was_ready_for.is_none());
            keeper.publish();
        }
    }
}

impl Slot {
    fn seat(&self, keeper: &Keeper, worker: Engagement) {
        worker.set_ready();
        keeper.log.info(format_args!("{} is ready, as process {}", worker.name, worker.child.id()));
        self.failure.take();
        self.is_hopeless.set(false);
        self.worker.replace(Some(worker));
    }

    /// Says how the worker ended, and how long it had served.
    async fn outlive(&self, keeper: &Keeper, worker: &Worker) -> (String, Option<Duration>) {
        let since = Instant::now();
        let limit = if worker.recipe.is_exclusive() { DATABASE_HANG_LIMIT } else { HANG_LIMIT };
        let ending = tokio::select! {
            ending = worker.child.ended() => ending.to_string(),
            () = worker.child.stopped_for(limit) => {
                format!("was killed because a signal had stopped it for {}", Span(limit))
            }
        };
        worker.child.kill();
        self.worker.take();
        self.crashes.update(|count| count + 1);
        keeper.publish();
        (worker.child.with_last_output(format_args!("{} {ending}", worker.name)).await, Some(since.elapsed()))
    }
}
