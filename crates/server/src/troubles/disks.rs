//! The troubles that take a look at the disks: a full one, a `root` that has gone, and a failed backup.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use forecourt_config::{Site, Size};
use forecourt_runtime::event_loop;
use rustix::fs::StatVfsMountFlags;

use super::Assessment;
use crate::shared::Shared;
use crate::trouble::TroubleKind::{BackupFailed, BrokenSite, DiskFull};

/// A disk is full if it has less than this many bytes free, and that is also less than a twentieth of it.
const MIN_FREE: u64 = 1 << 30;
const MIN_FREE_PART: u64 = 20;
const TIMEOUT: Duration = Duration::from_secs(3);

/// The free and the whole amount of bytes, and of entries for files.
struct DiskSpace {
    bytes: (u64, u64),
    files: (u64, u64),
}

/// Examines the disks on another thread. If one hangs, nothing is known of these kinds of trouble.
pub async fn assess(shared: &Arc<Shared>, found: &mut Assessment) {
    let shared = shared.clone();
    let examining = async {
        let turn = shared.trouble_state.disk_turn.clone().lock_owned().await;
        event_loop::off_loop(move || {
            let _turn = turn;
            Ok(examine(&shared))
        })
        .await
    };
    match tokio::time::timeout(TIMEOUT, examining).await {
        Ok(Ok(own)) => found.troubles.extend(own.troubles),
        _ => found.unknown_kinds.extend([BackupFailed, BrokenSite, DiskFull]),
    }
}

fn examine(shared: &Shared) -> Assessment {
    let (plan, mut found) = (&shared.plan, Assessment::default());
    for site in plan.sites.iter().filter(|site| site.fault.is_none()) {
        if let Some((root, Err(error))) = root_of(site).map(|root| (root, root.metadata())) {
            let title = format!("The site {} has lost its `root`", site.name());
            found.add(BrokenSite, site.name(), title, format!("{}: {error}", root.display()));
        }
    }
    for pool in plan.pools.iter().filter(|pool| pool.failed_backup_marker().is_some_and(|it| it.exists())) {
        let (name, log) = (&pool.name, plan.state_dir.join(format!("logs/pool-{}-schedule.log", pool.name)));
        let detail = format!("It is tried again. The cause is in {}.", log.display());
        found.add(BackupFailed, name, format!("The backup of the pool {name} has failed"), detail);
    }
    if let Some(fault) = shared.cache.usage().disk_fault {
        let mount = mount_point(&plan.state_dir);
        found.add(DiskFull, &mount, format!("The disk at {mount} cannot be written"), fault);
    }
    let logs = plan.sites.iter().filter_map(|site| site.access_log.as_ref()).chain(&plan.access_log);
    let paths = [&*plan.state_dir]
        .into_iter()
        .chain(logs.filter_map(|log| log.path.parent()))
        .chain(plan.sites.iter().filter_map(root_of))
        .chain(plan.pools.iter().flat_map(|pool| pool.data_dirs()).map(|dir| &**dir));
    let mut by_device = BTreeMap::new();
    for (device, path) in paths.filter_map(|path| Some((path.metadata().ok()?.dev(), path))) {
        by_device.entry(device).or_insert(path);
    }
    for path in by_device.into_values() {
        if let Some(lack) = DiskSpace::at(path).and_then(|space| space.lack()) {
            let mount = mount_point(path);
            let detail = format!("{lack}. It holds {}.", path.display());
            found.add(DiskFull, &mount, format!("The disk at {mount} is full, or nearly so"), detail);
        }
    }
    found
}

fn root_of(site: &Site) -> Option<&Path> {
    Some(&site.own_rules().files.as_ref()?.root.folder)
}

/// The highest directory above a path that is on the same disk. It names the disk, whatever lies on it.
fn mount_point(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let device = |path: &Path| path.metadata().ok().map(|about| about.dev());
    let own = device(&path);
    path.ancestors().take_while(|dir| device(dir) == own).last().unwrap_or(&path).display().to_string()
}

impl DiskSpace {
    /// `None` for a disk that is read-only, since that needs no free space.
    fn at(path: &Path) -> Option<Self> {
        let about = rustix::fs::statvfs(path).ok()?;
        let [free, whole] =
            [about.f_bavail, about.f_blocks].map(|blocks| blocks.saturating_mul(about.f_frsize));
        let space = Self { bytes: (free, whole), files: (about.f_favail, about.f_files) };
        (!about.f_flag.contains(StatVfsMountFlags::RDONLY)).then_some(space)
    }

    /// What the disk is short of, if anything. A file system without a limit reports a whole of zero.
    fn lack(&self) -> Option<String> {
        let ((free, whole), (free_files, all_files)) = (self.bytes, self.files);
        if free < MIN_FREE.min(whole / MIN_FREE_PART) {
            Some(format!("{} of {} is free", Size(free).rounded(), Size(whole).rounded()))
        } else if free_files < 1000.min(all_files / MIN_FREE_PART) {
            Some(format!("It has room for {free_files} more files"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_full_when_both_its_share_and_its_amount_of_free_space_are_small() {
        let is_full = |free: u64, whole: u64, files| {
            DiskSpace { bytes: (free << 20, whole << 20), files }.lack().is_some()
        };
        assert!(
            is_full(900, 40_000, (0, 0)) && is_full(0, 10, (0, 0)) && is_full(9000, 10_000, (3, 1 << 20))
        );
        assert!(!is_full(2000, 1_000_000, (0, 0)) && !is_full(90, 100, (90, 100)) && !is_full(0, 0, (0, 0)));
    }
}
