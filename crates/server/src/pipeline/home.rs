//! An event loop's pipelines: one for the present plan, and older ones for as long as a request uses them.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use forecourt_records::views::ViewBuffer;
use forecourt_runtime::event_loop;
use forecourt_upstream::Pool;

use super::Pipeline;
use crate::Editions;
use crate::access_log::Lines;
use crate::insight::{Allowance, Counters, Quota};

/// Ten times a second, for the doctor's sample.
const SIGHTINGS_PER_TICK: u32 = 20;

/// What they share.
pub(super) struct Home {
    editions: Editions,
    latest: RefCell<Weak<Pipeline>>,
    pub log_lines: RefCell<Lines>,
    pub views: RefCell<ViewBuffer>,
    pub tail_quota: Quota,
    pub sightings: Allowance,
}

impl Pipeline {
    /// For a loop that takes no visitors, and so counts none.
    pub fn new(editions: Editions) -> Rc<Self> {
        Self::counting_in(editions, Counters::new(0))
    }

    /// Makes the calling event loop one of the server's.
    pub(crate) fn counting_in(editions: Editions, counters: Arc<Counters>) -> Rc<Self> {
        let shared = editions.borrow().clone();
        event_loop::set_budget(shared.budget.clone());
        let views = ViewBuffer::new(super::views::TALLY_ROWS).into();
        let (latest, log_lines, tail_quota) = Default::default();
        let sightings = Allowance::new(SIGHTINGS_PER_TICK);
        let home = Rc::new(Home { views, editions, latest, log_lines, tail_quota, sightings });
        let (connections, files, date) = Default::default();
        let pipeline = Rc::new(Self { shared, counters, home, connections, files, date, pinned: None });
        pipeline.home.latest.replace(Rc::downgrade(&pipeline));
        tokio::task::spawn_local(pipeline.clone().keep_house());
        pipeline
    }

    /// Moves on to the present plan, and says whether that is another.
    #[inline]
    pub fn catch_up(self: &mut Rc<Self>) -> bool {
        let is_behind = self.shared.is_outdated();
        if is_behind {
            *self = self.latest();
        }
        is_behind
    }

    /// Waits for something that may be long in coming, and keeps no outdated plan in memory meanwhile.
    pub async fn keeping_up<T>(self: &mut Rc<Self>, event: impl Future<Output = T>) -> T {
        let (mut event, mut editions) = (std::pin::pin!(event), self.editions());
        loop {
            tokio::select! {
                biased;
                outcome = &mut event => {
                    self.catch_up();
                    return outcome;
                }
                Ok(()) = editions.changed() => *self = self.latest(),
            }
        }
    }

    pub(super) fn editions(&self) -> Editions {
        self.home.editions.clone()
    }

    #[cold]
    pub(super) fn latest(&self) -> Rc<Self> {
        let shared = self.home.editions.borrow().clone();
        let made = self.home.latest.borrow().upgrade().filter(|latest| Arc::ptr_eq(&latest.shared, &shared));
        made.unwrap_or_else(|| {
            let latest = Rc::new(Self { shared, ..self.sibling() });
            self.home.latest.replace(Rc::downgrade(&latest));
            latest
        })
    }

    /// One that sends to this pool whatever is for any.
    pub(super) fn pinned_to(&self, pool: Pool) -> Rc<Self> {
        Rc::new(Self { pinned: Some(Box::new(pool)), connections: Rc::default(), ..self.sibling() })
    }

    fn sibling(&self) -> Self {
        let (shared, counters, home) = (self.shared.clone(), self.counters.clone(), self.home.clone());
        let (files, date, pinned) = Default::default();
        Self { shared, counters, home, connections: self.connections.clone(), files, date, pinned }
    }

    async fn keep_house(mut self: Rc<Self>) {
        loop {
            for _ in 0..10 {
                tokio::time::sleep(event_loop::TICK).await;
                self.flush_access_log();
                self.hand_over_views();
                self.shared.tail.tick(&self.home.tail_quota, self.shared.clock.ticks());
                self.home.sightings.refill();
                self.catch_up();
                self.files.forget_old();
            }
            self.connections.prune();
            forecourt_cache::close_idle_files();
        }
    }
}
