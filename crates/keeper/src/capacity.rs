//! The machine's cores and memory, how many workers fit into them, and how much memory running workers use.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use forecourt_config::WorkerGroup;
use procfs::process::Process;
use procfs::{ProcessCGroup, ProcessCGroups};

/// The cores and the bytes of memory that Forecourt may use.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub cores: u32,
    pub memory: u64,
}

impl Capacity {
    /// The memory that is left for the kernel, the keeper, and whatever else runs here.
    pub const SPARED: u64 = 128 << 20;

    /// The capacity of this machine, within the limits of a container or a systemd unit.
    pub fn of_machine() -> Self {
        // `procfs::Meminfo` demands fields that some sandboxes leave out.
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix(" kB"));
        let whole = total.and_then(|kilobytes| Some(kilobytes.trim().parse::<u64>().ok()? << 10));
        let cgroups = Process::myself().and_then(|process| process.cgroups());
        let allowed = cgroups.ok().and_then(|cgroups| memory_limit(&cgroups, Path::new("/sys/fs/cgroup")));
        Self {
            // This follows both the affinity and the quota.
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            memory: whole.into_iter().chain(allowed).min().unwrap_or(u64::MAX),
        }
    }

    /// How many workers a group gets. Groups without a count of their own share the memory that the server and the
    /// other groups leave. Each keeps room for one worker more, since a new worker starts before an old one ends.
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
fn memory_limit(cgroups: &ProcessCGroups, mount: &Path) -> Option<u64> {
    let limits = cgroups.0.iter().filter_map(|ProcessCGroup { controllers, pathname, .. }| {
        let (root, names) = match &controllers[..] {
            [] => (mount.to_owned(), &["memory.max", "memory.high"][..]),
            _ if controllers.iter().any(|name| name == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"][..])
            }
            _ => return None,
        };
        let dirs = Path::new(pathname.trim_start_matches('/')).ancestors().map(|group| root.join(group));
        let files = dirs.flat_map(|dir| names.iter().map(move |name| dir.join(name)));
        files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

/// The memory that each of these process groups uses, with shared pages divided among their users. It blocks.
pub fn memory_of_groups(groups: &[u32]) -> HashMap<u32, u64> {
    let mut taken = HashMap::new();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        if let Ok(stat) = process.stat()
            && groups.contains(&(stat.pgrp as u32))
        {
            let rollup = process.smaps_rollup().ok();
            let pss =
                rollup.and_then(|all| all.memory_map_rollup.0.first()?.extension.map.get("Pss").copied());
            *taken.entry(stat.pgrp as u32).or_default() += pss.unwrap_or(stat.rss * procfs::page_size());
        }
    }
    taken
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
        let limit =
            |text: &str| memory_limit(&procfs::FromRead::from_read(text.as_bytes()).unwrap(), mount.path());
        assert_eq!(limit("0::/slice/unit\n"), Some(5000));
        assert_eq!(limit("5:cpu:/slice\n4:memory:/docker/abc\n"), Some(7000));
        assert_eq!(limit("0::/\n"), None);
    }

    #[test]
    fn a_process_group_is_measured_in_bytes() {
        let group = rustix::process::getpgrp().as_raw_pid() as u32;
        assert!(memory_of_groups(&[group])[&group] > 500_000);
    }
}
