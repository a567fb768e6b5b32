//! Checks that each pool has a number of workers that suits the cores and the memory.

use forecourt_admin::{Finding, PoolWork};
use forecourt_config::{PoolPlan, Size};
use forecourt_keeper::{Capacity, GroupReport, WorkerState};

use super::Installation;
use super::result::{self, CheckResult};
use forecourt_command::output::{counted, milliseconds};

/// The memory that a PHP-FPM child is assumed to need until it can be measured.
const PHP_CHILD: u64 = 48 << 20;
/// Fewer requests, or less time in the queue, may be a single burst and justify no advice.
const MIN_REQUESTS: u64 = 20;
const MIN_QUEUE_SECONDS: f64 = 1.0;

/// The worker processes that Forecourt runs for one pool.
pub struct PoolWorkers {
    pub pool: String,
    pub kind: WorkerKind,
    pub count: u32,
    /// The memory of each worker, in bytes.
    memory: u64,
    is_measured: bool,
}

/// What a pool's workers run, which decides how many of them suit one core.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkerKind {
    Plone,
    /// PHP-FPM, whose children count as the workers.
    Php,
    Command,
    /// A process that takes no requests. Only its memory counts.
    Other,
}

/// Judges the number of workers of each pool, and reports workers that fail to start.
pub fn check(install: &Installation) -> CheckResult {
    let (Capacity { cores, memory }, all) = (install.machine, of_pools(install));
    let machine = format!("the machine has {} and {}", counted(cores, "core"), Size(memory).rounded());
    let server = install.plan.as_ref().map_or(0, |plan| plan.memory);
    let results = all.iter().filter(|workers| workers.kind != WorkerKind::Other).map(|workers| {
        let others = all.iter().filter(|other| other.pool != workers.pool);
        let others: u64 = others.map(|other| u64::from(other.count) * other.memory).sum();
        let space = memory.saturating_sub(Capacity::SPARED + server + others);
        judge(workers, cores, space, install.traffic_of(&workers.pool))
    });
    let failures = install.keeper.iter().flat_map(|keeper| &keeper.groups).filter_map(failure);
    [CheckResult::reading(machine)].into_iter().chain(results).collect::<CheckResult>().with(failures)
}

/// The workers of each pool that has any, with their measured or expected memory.
pub fn of_pools(install: &Installation) -> Vec<PoolWorkers> {
    let Some(plan) = &install.plan else { return Vec::new() };
    let groups: Vec<_> = plan.pools.iter().filter_map(|pool| pool.group.clone()).collect();
    let of_pool = |pool: &PoolPlan| {
        let group = pool.group.as_ref()?;
        let children = group.php_children();
        let kind = match (&pool.plone, children) {
            (Some(_), _) => WorkerKind::Plone,
            (None, Some(_)) => WorkerKind::Php,
            (None, None) if pool.takes_requests() => WorkerKind::Command,
            (None, None) => WorkerKind::Other,
        };
        let running =
            install.keeper.iter().flat_map(|keeper| &keeper.groups).find(|group| group.pool == pool.name);
        let count = install.machine.workers_for(group, &groups, plan.memory) * children.unwrap_or(1);
        // With children on demand, it is not known how many share that memory.
        let measured = running
            .filter(|_| !group.is_php_on_demand())
            .and_then(mean_memory)
            .map(|memory| memory / u64::from(children.unwrap_or(1)));
        let expected = if kind == WorkerKind::Php { PHP_CHILD } else { group.worker_memory };
        // A worker that has served little has not yet grown to its size.
        let measured = measured.filter(|memory| *memory > expected || running.is_some_and(has_served));
        Some(PoolWorkers {
            pool: pool.name.clone(),
            kind,
            count,
            memory: measured.unwrap_or(expected).max(1),
            is_measured: measured.is_some(),
        })
    };
    plan.pools.iter().filter_map(of_pool).collect()
}

fn mean_memory(group: &GroupReport) -> Option<u64> {
    let ready = group.workers.iter().filter(|worker| worker.state == WorkerState::Ready);
    let sizes: Vec<_> = ready.filter_map(|worker| worker.memory).collect();
    sizes.iter().sum::<u64>().checked_div(sizes.len() as u64)
}

fn has_served(group: &GroupReport) -> bool {
    group.workers.iter().map(|worker| worker.requests).sum::<u64>() >= MIN_REQUESTS
}

fn failure(group: &GroupReport) -> Option<Finding> {
    let (title, cause) =
        (format!("A worker of the pool {} does not start", group.pool), group.failure.as_ref()?);
    let finding =
        result::finding("workers-failing", title, "", format!("Its output is in {}.", group.log.display()));
    Some(Finding { evidence: cause.lines().map(Into::into).collect(), ..finding })
}

/// Judges the number of one pool's workers. `space` is the memory that is left for this pool.
fn judge(workers: &PoolWorkers, cores: u32, space: u64, traffic: Option<&PoolWork>) -> CheckResult {
    let PoolWorkers { pool, kind, count, memory, is_measured } = workers;
    let (noun, each) = (kind.noun(), Size(*memory).rounded());
    let figures = format!(
        "the pool {pool} has {}, {} {each} each, and {} for them",
        counted(*count, noun),
        if *is_measured { "which take" } else { "expected to take" },
        Size(space).rounded()
    );
    let (enough, most) = kind.for_each_core();
    // Leave memory for one more worker, because a replacement starts before the old worker ends.
    let right = (space / memory).saturating_sub(1).clamp(1, (enough * cores).min(256).into()) as u32;
    let queueing = traffic.filter(|traffic| {
        *count < right
            && traffic.requests >= MIN_REQUESTS
            && traffic.queue_seconds >= MIN_QUEUE_SECONDS.max(traffic.seconds / 4.0)
    });
    let too_many = |limit: &str, advice| {
        let title = format!("The pool {pool} has too many {noun}s for the {limit}");
        result::finding("too-many-workers", title, &figures, advice)
    };
    let finding = if *count > right && u64::from(*count) * memory > space {
        Some(too_many("memory", "When all are in use the machine swaps, or the kernel kills one."))
    } else if *count > most * cores {
        let advice = "They only take turns on the cores, and each has caches of its own to fill. \
                      More help only if they mostly wait for other machines.";
        Some(too_many(&counted(cores, "core"), advice))
    } else {
        queueing.map(|traffic| too_few(workers, &figures, traffic))
    };
    let (toml, place) = match kind {
        WorkerKind::Php => (format!("children = {right}"), format!("into `php` of [pool.{pool}]")),
        _ => (format!("workers = {right}"), format!("under [pool.{pool}]")),
    };
    CheckResult::reading(&figures).with(finding.map(|finding| result::with_lines(finding, toml, &place)))
}

fn too_few(workers: &PoolWorkers, figures: &str, traffic: &PoolWork) -> Finding {
    let title = format!("The pool {} has too few {}s", workers.pool, workers.kind.noun());
    let advice = "Requests wait in its queue while there are cores and memory for more.";
    let mut finding = result::finding("too-few-workers", title, figures, advice);
    let [queued, served] =
        [traffic.queue_seconds, traffic.seconds].map(|seconds| milliseconds(seconds * 1000.0));
    let requests = counted(traffic.requests, "request");
    finding.evidence.push(format!("{requests} waited {queued} in all, and took {served} to answer"));
    Finding { seconds_lost: traffic.queue_seconds, ..finding }
}

impl WorkerKind {
    /// What the report calls one such worker.
    pub fn noun(self) -> &'static str {
        if self == Self::Php { "PHP worker" } else { "worker" }
    }

    /// How many workers keep one core busy, and how many for each core are still reasonable.
    fn for_each_core(self) -> (u32, u32) {
        match self {
            // A Plone worker has several threads, which use the time that it waits.
            Self::Plone => (1, 2),
            Self::Php => (4, 16),
            Self::Command | Self::Other => (2, 8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On four cores, with workers of 300 MB whose requests took 100 s.
    fn advice(kind: WorkerKind, count: u32, megabytes: u64, queue_seconds: f64) -> String {
        let workers = PoolWorkers { pool: "app".into(), kind, count, memory: 300 << 20, is_measured: true };
        let traffic = PoolWork { requests: 500, seconds: 100.0, queue_seconds, ..PoolWork::default() };
        let finding = judge(&workers, 4, megabytes << 20, Some(&traffic)).findings.pop();
        finding.map(|finding| format!("{}: {}", finding.kind, finding.toml.unwrap())).unwrap_or_default()
    }

    #[test]
    fn more_are_advised_only_for_a_queue_and_only_as_many_as_fit() {
        assert_eq!(advice(WorkerKind::Plone, 1, 8000, 2.0), "");
        assert_eq!(advice(WorkerKind::Plone, 1, 8000, 60.0), "too-few-workers: workers = 4");
        assert_eq!(advice(WorkerKind::Plone, 1, 1000, 60.0), "too-few-workers: workers = 2");
        assert_eq!(advice(WorkerKind::Php, 4, 8000, 60.0), "too-few-workers: children = 16");
        assert_eq!(
            [advice(WorkerKind::Plone, 1, 700, 60.0), advice(WorkerKind::Plone, 4, 8000, 60.0)],
            ["", ""]
        );
    }

    #[test]
    fn following_the_advice_never_brings_other_advice() {
        for kind in [WorkerKind::Plone, WorkerKind::Php, WorkerKind::Command] {
            for (count, megabytes) in
                (1..80).flat_map(|count| [0, 500, 1300, 9000, 90_000].map(|space| (count, space)))
            {
                if let Some((_, right)) = advice(kind, count, megabytes, 60.0).split_once(" = ") {
                    assert_eq!(advice(kind, right.parse().unwrap(), megabytes, 60.0), "");
                }
            }
        }
    }
}
