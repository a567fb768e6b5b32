//! Whether each pool has as many workers as the cores and the memory call for.

use forecourt_admin::{Finding, PoolWork};
use forecourt_config::{PoolPlan, Size};
use forecourt_keeper::{Capacity, GroupReport, WorkerState};

use super::Subject;
use super::verdict::{self, Verdict};
use forecourt_command::output::{counted, milliseconds};

/// What one of PHP-FPM's children is taken to need until it can be measured.
const PHP_CHILD: u64 = 48 << 20;
/// Fewer requests, or less waiting, may be one burst.
const LEAST_REQUESTS: u64 = 20;
const LEAST_QUEUE_SECONDS: f64 = 1.0;

/// The processes of a pool that we run.
pub struct Staff {
    pub pool: String,
    pub kind: Kind,
    pub count: u32,
    /// For each.
    memory: u64,
    is_measured: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plone,
    /// Its children are counted, and not the one PHP-FPM.
    Php,
    Command,
    /// It takes no requests, and only its memory counts.
    Other,
}

pub fn check(subject: &Subject) -> Verdict {
    let (Capacity { cores, memory }, all) = (subject.machine, staff(subject));
    let machine = Verdict::reading(format!(
        "the machine has {} and {}",
        counted(cores, "core"),
        Size(memory).rounded()
    ));
    let server = subject.plan.as_ref().map_or(0, |plan| plan.memory);
    let verdicts = all.iter().filter(|staff| staff.kind != Kind::Other).map(|staff| {
        let others = all.iter().filter(|other| other.pool != staff.pool);
        let others: u64 = others.map(|other| u64::from(other.count) * other.memory).sum();
        let room = memory.saturating_sub(Capacity::SPARED + server + others);
        judge(staff, cores, room, subject.traffic_of(&staff.pool))
    });
    let failures = subject.keeper.iter().flat_map(|keeper| &keeper.groups).filter_map(failure);
    [machine].into_iter().chain(verdicts).collect::<Verdict>().with(failures)
}

pub fn staff(subject: &Subject) -> Vec<Staff> {
    let Some(plan) = &subject.plan else { return Vec::new() };
    let crews: Vec<_> = plan.pools.iter().filter_map(|pool| pool.group.clone()).collect();
    let of_pool = |pool: &PoolPlan| {
        let crew = pool.group.as_ref()?;
        let children = crew.php_children();
        let kind = match (&pool.plone, children) {
            (Some(_), _) => Kind::Plone,
            (None, Some(_)) => Kind::Php,
            (None, None) if pool.takes_requests() => Kind::Command,
            (None, None) => Kind::Other,
        };
        let running =
            subject.keeper.iter().flat_map(|keeper| &keeper.groups).find(|crew| crew.pool == pool.name);
        let count = subject.machine.workers_for(crew, &crews, plan.memory) * children.unwrap_or(1);
        let measured = running.and_then(mean_memory).map(|memory| memory / u64::from(children.unwrap_or(1)));
        let expected = if kind == Kind::Php { PHP_CHILD } else { crew.worker_memory };
        // A worker that has served little has not yet grown to its size.
        let measured = measured.filter(|memory| *memory > expected || running.is_some_and(has_served));
        Some(Staff {
            pool: pool.name.clone(),
            kind,
            count,
            memory: measured.unwrap_or(expected).max(1),
            is_measured: measured.is_some(),
        })
    };
    plan.pools.iter().filter_map(of_pool).collect()
}

fn mean_memory(crew: &GroupReport) -> Option<u64> {
    let ready = crew.workers.iter().filter(|worker| worker.state == WorkerState::Ready);
    let sizes: Vec<_> = ready.filter_map(|worker| worker.memory).collect();
    sizes.iter().sum::<u64>().checked_div(sizes.len() as u64)
}

fn has_served(crew: &GroupReport) -> bool {
    crew.workers.iter().map(|worker| worker.requests).sum::<u64>() >= LEAST_REQUESTS
}

fn failure(crew: &GroupReport) -> Option<Finding> {
    let (title, cause) =
        (format!("A worker of the pool {} does not start", crew.pool), crew.failure.as_ref()?);
    let finding =
        verdict::finding("workers-failing", title, "", format!("Its output is in {}.", crew.log.display()));
    Some(Finding { evidence: cause.lines().map(Into::into).collect(), ..finding })
}

/// `room` is the memory that is left for this pool.
fn judge(staff: &Staff, cores: u32, room: u64, traffic: Option<&PoolWork>) -> Verdict {
    let Staff { pool, kind, count, memory, is_measured } = staff;
    let (noun, each) = (kind.noun(), Size(*memory).rounded());
    let figures = format!(
        "the pool {pool} has {}, {} {each} each, and {} for them",
        counted(*count, noun),
        if *is_measured { "which take" } else { "expected to take" },
        Size(room).rounded()
    );
    let (enough, most) = kind.for_each_core();
    // A new one starts before an old one ends.
    let right = (room / memory).saturating_sub(1).clamp(1, (enough * cores).min(256).into()) as u32;
    let queueing = traffic.filter(|traffic| {
        traffic.requests >= LEAST_REQUESTS
            && traffic.queue_seconds >= LEAST_QUEUE_SECONDS.max(traffic.seconds / 4.0)
    });
    let too_many = |limit: &str, advice| {
        verdict::finding(
            "too-many-workers",
            format!("The pool {pool} has too many {noun}s for the {limit}"),
            &figures,
            advice,
        )
    };
    let finding = if *count > right && u64::from(*count) * memory > room {
        Some(too_many("memory", "When all are in use the machine swaps, or the kernel kills one."))
    } else if *count > most * cores {
        let advice = "They only take turns on the cores, and each has caches of its own to fill. \
                      More help only if they mostly wait for other machines.";
        Some(too_many(&counted(cores, "core"), advice))
    } else {
        queueing.filter(|_| *count < right).map(|traffic| too_few(staff, &figures, traffic))
    };
    let (toml, place) = match kind {
        Kind::Php => (format!("children = {right}"), format!("into `php` of [pool.{pool}]")),
        _ => (format!("workers = {right}"), format!("under [pool.{pool}]")),
    };
    Verdict::reading(&figures).with(finding.map(|finding| verdict::with_lines(finding, toml, &place)))
}

fn too_few(staff: &Staff, figures: &str, traffic: &PoolWork) -> Finding {
    let title = format!("The pool {} has too few {}s", staff.pool, staff.kind.noun());
    let advice = "Requests wait in its queue while there are cores and memory for more.";
    let mut finding = Finding {
        seconds_lost: traffic.queue_seconds,
        ..verdict::finding("too-few-workers", title, figures, advice)
    };
    let [queued, served] =
        [traffic.queue_seconds, traffic.seconds].map(|seconds| milliseconds(seconds * 1000.0));
    finding.evidence.push(format!(
        "{} waited {queued} in all, and took {served} to answer",
        counted(traffic.requests, "request")
    ));
    finding
}

impl Kind {
    pub fn noun(self) -> &'static str {
        if self == Self::Php { "PHP worker" } else { "worker" }
    }

    /// How many keep a core busy, and how many are still reasonable.
    fn for_each_core(self) -> (u32, u32) {
        match self {
            // Each has threads for the time that it waits.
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
    fn advice(kind: Kind, count: u32, megabytes: u64, queue_seconds: f64) -> String {
        let staff = Staff { pool: "app".into(), kind, count, memory: 300 << 20, is_measured: true };
        let traffic = PoolWork { requests: 500, seconds: 100.0, queue_seconds, ..PoolWork::default() };
        let finding = judge(&staff, 4, megabytes << 20, Some(&traffic)).findings.pop();
        finding.map(|finding| format!("{}: {}", finding.kind, finding.toml.unwrap())).unwrap_or_default()
    }

    #[test]
    fn more_are_advised_only_for_a_queue_and_only_as_many_as_fit() {
        assert_eq!(advice(Kind::Plone, 1, 8000, 2.0), "");
        assert_eq!(advice(Kind::Plone, 1, 8000, 60.0), "too-few-workers: workers = 4");
        assert_eq!(advice(Kind::Plone, 1, 1000, 60.0), "too-few-workers: workers = 2");
        assert_eq!(advice(Kind::Php, 4, 8000, 60.0), "too-few-workers: children = 16");
        assert_eq!([advice(Kind::Plone, 1, 700, 60.0), advice(Kind::Plone, 4, 8000, 60.0)], ["", ""]);
    }

    #[test]
    fn following_the_advice_never_brings_other_advice() {
        for kind in [Kind::Plone, Kind::Php, Kind::Command] {
            for (count, megabytes) in
                (1..80).flat_map(|count| [0, 500, 1300, 9000, 90_000].map(|room| (count, room)))
            {
                if let Some((_, right)) = advice(kind, count, megabytes, 60.0).split_once(" = ") {
                    assert_eq!(advice(kind, right.parse().unwrap(), megabytes, 60.0), "");
                }
            }
        }
    }
}
