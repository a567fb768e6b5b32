//! The life of an event loop's pipelines. There is one for the present plan, and older ones stay for as long as a
//! request uses them.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use forecourt_runtime::event_loop;
use forecourt_upstream::Pool;

use super::Pipeline;
use crate::access_log::LogBuffer;
use crate::files::OpenFileCache;
use crate::insight::{Counters, LiveLogQuota, RecordBudget};
use crate::shared::PlanUpdates;
use crate::view_counts::ViewCounter;

/// How many origin responses a loop may add to the doctor's sample in each tick.
const SAMPLES_PER_TICK: u32 = 20;

/// What all pipelines of one event loop share, whatever their plan.
pub struct LoopState {
    pub plan_updates: PlanUpdates,
    latest: RefCell<Weak<Pipeline>>,
    pub log_lines: RefCell<LogBuffer>,
    pub views: ViewCounter,
    pub tail_quota: LiveLogQuota,
    pub sample_allowance: RecordBudget,
}

impl Pipeline {
    /// A pipeline for a loop that takes no visitors, and so counts none.
    pub fn new(plan_updates: PlanUpdates) -> Rc<Self> {
        Self::counting_in(plan_updates, Counters::new(0))
    }

    /// Makes the calling event loop one of the server's, and gives its first pipeline.
    pub(crate) fn counting_in(plan_updates: PlanUpdates, counters: Arc<Counters>) -> Rc<Self> {
        let shared = plan_updates.borrow().clone();
        event_loop::set_budget(shared.budget.clone());
        let loop_state = Rc::new(LoopState {
            plan_updates,
            latest: RefCell::default(),
            log_lines: RefCell::default(),
            views: ViewCounter::new(shared.views.clone(), shared.views_lock.clone(), shared.log.clone()),
            tail_quota: LiveLogQuota::default(),
            sample_allowance: RecordBudget::new(SAMPLES_PER_TICK),
        });
        let (connections, files, pinned) = Default::default();
        let pipeline = Rc::new(Self { shared, counters, loop_state, connections, files, pinned });
        pipeline.loop_state.latest.replace(Rc::downgrade(&pipeline));
        tokio::task::spawn_local(pipeline.clone().do_housekeeping());
        pipeline
    }

    /// Moves on to the present plan, and says whether there has been a reload.
    #[inline]
    pub fn catch_up(self: &mut Rc<Self>) -> bool {
        let is_behind = self.shared.is_outdated();
        if is_behind {
            *self = self.latest();
        }
        is_behind
    }

    /// Waits for an event that may be long in coming, and keeps no outdated plan in memory meanwhile.
    pub async fn keeping_up<T>(self: &mut Rc<Self>, event: impl Future<Output = T>) -> T {
        let (mut event, mut updates) = (std::pin::pin!(event), self.loop_state.plan_updates.clone());
        loop {
            tokio::select! {
                biased;
                outcome = &mut event => {
                    self.catch_up();
                    return outcome;
                }
                Ok(()) = updates.changed() => *self = self.latest(),
            }
        }
    }

    /// This loop's pipeline for the present plan.
    #[cold]
    pub(crate) fn latest(&self) -> Rc<Self> {
        let shared = self.loop_state.plan_updates.borrow().clone();
        let made = self.loop_state.latest.borrow().upgrade();
        made.filter(|latest| Arc::ptr_eq(&latest.shared, &shared)).unwrap_or_else(|| {
            let latest = Rc::new(Self { shared, ..self.sibling() });
            self.loop_state.latest.replace(Rc::downgrade(&latest));
            latest
        })
    }

    /// A pipeline that sends to this pool whatever is meant for any pool.
    pub(crate) fn pinned_to(&self, pool: Pool) -> Rc<Self> {
        Rc::new(Self { pinned: Some(Box::new(pool)), connections: Rc::default(), ..self.sibling() })
    }

    /// Hands this loop's access log lines and view counts to the threads that write them.
    pub(crate) fn flush(&self) {
        if let Some(log) = &self.shared.resources.access_log {
            log.hand_over(&mut self.loop_state.log_lines.borrow_mut());
        }
        self.loop_state.views.flush();
    }

    fn sibling(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            counters: self.counters.clone(),
            loop_state: self.loop_state.clone(),
            connections: self.connections.clone(),
            files: OpenFileCache::default(),
            pinned: None,
        }
    }

    async fn do_housekeeping(mut self: Rc<Self>) {
        loop {
            for _ in 0..10 {
                tokio::time::sleep(event_loop::TICK).await;
                self.flush();
                self.shared.live_log.tick(&self.loop_state.tail_quota, self.shared.clock.ticks());
                self.loop_state.sample_allowance.refill();
                self.catch_up();
                self.files.forget_old();
            }
            self.connections.prune();
            forecourt_cache::close_idle_files();
        }
    }
}
