//! Replacing workers that have grown too large, have served their number of requests, hang, or cannot be reached.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::Size;

use super::{RunningGroup, Worker};
use crate::keeper::Keeper;

const COUNT_EVERY: Duration = Duration::from_millis(250);
/// How often memory is measured. Adding up a process's pages takes the kernel milliseconds.
const MEASURE_EVERY: Duration = Duration::from_secs(2);
/// A younger worker is not replaced for its memory. A limit that even a new worker exceeds would keep the machine
/// busy with starting.
const MIN_AGE: Duration = Duration::from_secs(5);
/// The fewest unanswered health checks for which a worker is replaced. A low `health.fall` takes a worker out of its
/// pool quickly, but is too little reason to end it.
const MIN_UNANSWERED: u32 = 3;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Replaces the group's faulty workers, oldest first, for as long as the keeper has this group.
pub async fn keep_recycling(keeper: Rc<Keeper>, group: Rc<RunningGroup>) {
    let is_kept = || keeper.group(&group.name).is_some_and(|kept| Rc::ptr_eq(&kept, &group));
    let has_limits =
        || group.spec().is_probed || group.spec().max_memory.or(group.spec().max_requests).is_some();
    let mut measured = Instant::now();
    loop {
        let has_faulty_worker = || group.serving().iter().any(|worker| fault(&group, worker, None).is_some());
        keeper.until(|| !is_kept() || has_limits() || has_faulty_worker()).await;
        if !is_kept() {
            return;
        }
        tokio::time::sleep(COUNT_EVERY).await;
        keeper.refresh_load().await;
        let mut memory = HashMap::new();
        if group.spec().max_memory.is_some() && measured.elapsed() >= MEASURE_EVERY {
            (memory, measured) = (keeper.memory_of(&group.serving()).await, Instant::now());
        }
        let due =
            |worker: Rc<Worker>| Some((fault(&group, &worker, memory.get(&worker.child.id()))?, worker));
        let oldest = group.serving().into_iter().filter_map(due).min_by_key(|(_, worker)| worker.started);
        if let Some((cause, worker)) = oldest
            && let Err(failure) = recycle(&keeper, &group, &worker, &cause).await
        {
            keeper.warn_lines(&format!("{} stays for now, because the new {failure}", worker.name));
            group.is_recycling_paused.set(true);
            keeper.publish();
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            group.is_recycling_paused.set(false);
            keeper.publish();
        }
    }
}

/// Why the worker should be replaced, if it should.
fn fault(group: &RunningGroup, worker: &Worker, memory: Option<&u64>) -> Option<String> {
    let spec = group.spec();
    if spec.max_requests.is_some_and(|limit| worker.requests() >= limit) {
        return Some(format!("has served {} requests", worker.requests()));
    }
    if worker.unanswered_probes.get() >= spec.probe.fall.max(MIN_UNANSWERED) {
        return Some("has stopped answering its health check".into());
    }
    if worker.has_lost_socket.get() {
        return Some("has lost its socket".into());
    }
    if worker.is_stuck.get() {
        return Some("is stuck in all its threads".into());
    }
    let (memory, limit) = (*memory?, spec.max_memory?);
    (memory > limit && worker.started.elapsed() >= MIN_AGE)
        .then(|| format!("takes {}, more than its `max_memory`", Size(memory).rounded()))
}

async fn recycle(
    keeper: &Rc<Keeper>,
    group: &Rc<RunningGroup>,
    worker: &Rc<Worker>,
    cause: &str,
) -> Result<(), String> {
    let replace = async {
        let _lock = group.changing.lock().await;
        if !group.worker(worker.number).is_some_and(|current| Rc::ptr_eq(&current, worker)) {
            return Ok(());
        }
        keeper.log.info(format_args!("replacing {}, which {cause}", worker.name));
        group.replace(keeper, &group.spawner(), worker.number).await
    };
    keeper.unless_stopping(replace).await.unwrap_or(Ok(()))
}
