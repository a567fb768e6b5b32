//! What the machine has, what processes use of it, and how many workers fit.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use forecourt_config::WorkerGroup;

#[derive(Clone, Copy)]
pub struct Capacity {
    pub cores: u32,
    pub memory: u64,
}

impl Capacity {
    /// For the kernel, the keeper, and whatever else runs here.
    pub const SPARED: u64 = 128 << 20;

    /// Within the limits of a container or a systemd unit.
    pub fn of_machine() -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let whole = kilobytes(&read("/proc/meminfo"), "MemTotal:");
        let allowed = memory_limit(&read("/proc/self/cgroup"), Path::new("/sys/fs/cgroup"));
        Self {
            // This follows both the affinity and the quota.
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            memory: whole.into_iter().chain(allowed).min().unwrap_or(u64::MAX),
        }
    }

    /// Crews without a count of their own share the memory that the server and the others leave. Each keeps room for
    /// one worker more, since a new one starts before an old one ends.
    pub fn workers_for(self, group: &WorkerGroup, all: &[WorkerGroup], server_memory: u64) -> u32 {
        group.workers.unwrap_or_else(|| {
            let taken: u64 =
                all.iter().map(|group| u64::from(group.workers.unwrap_or(0)) * group.worker_memory).sum();
            let sharers = all.iter().filter(|group| group.workers.is_none()).count().max(1) as u64;
            let share = self.memory.saturating_sub(Self::SPARED + server_memory + taken) / sharers;
            (share / group.worker_memory.max(1)).saturating_sub(1).clamp(1, self.cores.into()) as u32
        })
    }
}

/// The lowest limit of our control group and those above it, in either version of the hierarchy.
fn memory_limit(membership: &str, mount: &Path) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, names) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"][..]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"][..])
            }
            _ => return None,
        };
        let dirs = Path::new(group.trim_start_matches('/')).ancestors().map(|group| root.join(group));
        let files = dirs.flat_map(|dir| names.iter().map(move |name| dir.join(name)));
        files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

/// What each of these process groups takes, with shared pages divided among their users. It blocks.
pub fn memory_of_groups(groups: &[u32]) -> HashMap<u32, u64> {
    let mut taken = HashMap::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(process.path().join(name)).unwrap_or_default();
        if process.file_name().as_encoded_bytes()[0].is_ascii_digit()
            && let Some(group) = group_in(&read("stat")).filter(|group| groups.contains(group))
        {
            let own =
                kilobytes(&read("smaps_rollup"), "Pss:").or_else(|| kilobytes(&read("status"), "VmRSS:"));
            *taken.entry(group).or_default() += own.unwrap_or(0);
        }
    }
    taken
}

/// The program's name comes before it, and may hold any character.
fn group_in(stat: &str) -> Option<u32> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(2)?.parse().ok()
}

fn kilobytes(table: &str, label: &str) -> Option<u64> {
    let number = table.lines().find_map(|line| line.strip_prefix(label))?.trim().strip_suffix(" kB")?;
    Some(number.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use forecourt_config::Source;

    use super::*;

    fn counts(cores: u32, megabytes: u64, pools: &str) -> Vec<u32> {
        let text = format!("listen = 0\n{pools}\n[[site]]\nhosts = '*'\npool = 'a'");
        let plan = Source::new("test", Path::new("/"), &text).plan().unwrap();
        let (groups, capacity) =
            (forecourt_control::Outline::of(&plan).groups, Capacity { cores, memory: megabytes << 20 });
        groups.iter().map(|group| capacity.workers_for(group, &groups, plan.memory)).collect()
    }

    #[test]
    fn there_is_a_worker_for_each_core_as_far_as_memory_allows() {
        let one = "[pool.a]\ncommand = 'app'";
        assert_eq!([counts(4, 8192, one), counts(4, 1200, one), counts(4, 256, one)], [[4], [2], [1]]);
        assert_eq!(counts(8, 2560, "[pool.a]\ncommand = 'app'\n[pool.b]\ncommand = 'app'"), [3, 3]);
        assert_eq!(
            counts(8, 2560, "[pool.a]\ncommand = 'app'\n[pool.b]\ncommand = 'app'\nworkers = 5"),
            [2, 5]
        );
        assert_eq!(counts(8, 4096, "[pool.a]\ncommand = 'app'\nmax_memory = '1GB'"), [2]);
    }

    #[test]
    fn a_limit_on_any_enclosing_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slice/unit/memory.max", "max\n"),
            ("slice/memory.max", "5000\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            fs::write(mount.path().join(file), limit).unwrap();
        }
        assert_eq!(memory_limit("0::/slice/unit\n", mount.path()), Some(5000));
        assert_eq!(memory_limit("5:cpu:/slice\n4:memory:/docker/abc\n", mount.path()), Some(7000));
        assert_eq!(memory_limit("0::/\n", mount.path()), None);
    }

    #[test]
    fn a_name_cannot_pass_for_a_group() {
        assert_eq!(group_in("12 (a) S 1 2) S 1 99 99 0"), Some(99));
    }
}
