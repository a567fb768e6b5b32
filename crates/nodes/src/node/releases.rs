//! The copies of the application on a node. All of them can be fetched again, so none is synced to disk. The
//! functions here that touch files block.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use forecourt_config::{WorkerGroup, WorkerNode};
use serde::{Deserialize, Serialize};

use crate::protocol::{ExportedApp, Releases};
use crate::{Result, store};

/// The release of each pool that the node's keeper is to run.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Installed {
    pub pools: BTreeMap<String, Release>,
    /// The kernel's boot ID. After a reboot, files that were not synced may be missing or empty.
    boot: String,
}

/// One copy of one pool's application.
#[derive(Clone, Deserialize, Serialize)]
pub struct Release {
    pub application: ExportedApp,
    /// The copy's directory in `state_dir/releases`.
    pub name: String,
}

impl Installed {
    /// The stored releases, as far as their copies can still be trusted.
    pub fn load(node: &WorkerNode) -> Self {
        let stored = store::load::<Self>(&file(node)).ok().flatten().filter(|stored| stored.boot == boot());
        let mut installed = stored.unwrap_or_default();
        installed.pools.retain(|_, release| release.dir(node).is_dir());
        installed
    }

    /// Stores the releases, for the next `Outline` and the next link.
    pub fn save(&self, node: &WorkerNode) -> Result<()> {
        store::save(&file(node), &Self { boot: boot(), ..self.clone() })
    }

    /// An earlier copy that may have files which a new one needs too. Each file is compared before it is used.
    pub fn any_copy(node: &WorkerNode, pool: &str) -> Option<PathBuf> {
        Some(store::load::<Self>(&file(node)).ok()??.pools.get(pool)?.dir(node))
    }

    /// The name of each pool's release.
    pub fn releases(&self) -> Releases {
        self.pools.iter().map(|(pool, own)| (pool.clone(), own.application.release.clone())).collect()
    }

    /// The worker groups that the keeper is to run.
    pub fn groups(&self, node: &WorkerNode) -> Vec<WorkerGroup> {
        self.pools.values().map(|release| release.group(node)).collect()
    }

    /// The longest `drain_timeout` of all pools.
    pub fn drain_timeout(&self) -> Duration {
        self.pools.values().map(|own| own.application.group.drain_timeout).max().unwrap_or_default()
    }

    /// Removes all copies but the installed ones.
    pub fn prune(&self, node: &WorkerNode) {
        for entry in fs::read_dir(node.state_dir.join("releases")).into_iter().flatten().flatten() {
            if self.pools.values().all(|release| *release.name != entry.file_name()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

impl Release {
    /// Chooses a new directory for a copy of the application.
    pub fn new(application: ExportedApp) -> Self {
        // The name is random, since a worker may still run from an earlier copy of the same release.
        let name = format!("{}-{}-{:04x}", application.group.name, application.release, fastrand::u16(..));
        Self { application, name }
    }

    /// The path of this copy.
    pub fn dir(&self, node: &WorkerNode) -> PathBuf {
        node.state_dir.join("releases").join(&self.name)
    }

    /// The first machine's worker group, with its paths changed to lead into this copy.
    fn group(&self, node: &WorkerNode) -> WorkerGroup {
        let (ExportedApp { group, root, python, .. }, dir) = (&self.application, self.dir(node));
        let mut group = WorkerGroup { workers: node.workers, after: Vec::new(), ..group.clone() };
        let launch = &mut group.launch;
        for text in launch.command.iter_mut().chain(launch.env.values_mut()) {
            *text = moved(text, root, &dir);
        }
        if python.is_some() {
            let services = services_dir(node, &group.name);
            launch.env.insert("FORECOURT_SERVICES".into(), services.to_string_lossy().into());
        }
        (launch.dir, launch.user) = (dir, None);
        group
    }
}

/// The directory with the unix sockets that stand for a pool's services.
pub fn services_dir(node: &WorkerNode, pool: &str) -> PathBuf {
    node.state_dir.join("services").join(pool)
}

/// Replaces the prefix `from` by `to` in each path of the text. Paths may stand alone, after the `=` of an option, or
/// in a list with colons.
fn moved(text: &str, from: &Path, to: &Path) -> String {
    let part = |part: &str| {
        let path = part.trim_end_matches([':', '=']);
        match Path::new(path).strip_prefix(from) {
            Ok(rest) if rest.as_os_str().is_empty() => format!("{}{}", to.display(), &part[path.len()..]),
            Ok(rest) => format!("{}{}", to.join(rest).display(), &part[path.len()..]),
            Err(_) => part.into(),
        }
    };
    if Path::new(text) == from {
        to.to_string_lossy().into()
    } else {
        text.split_inclusive([':', '=']).map(part).collect()
    }
}

fn file(node: &WorkerNode) -> PathBuf {
    node.state_dir.join("releases.json")
}

fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_into_the_application_follow_it_and_others_stay() {
        let moved = |text| moved(text, Path::new("/srv/app/."), Path::new("/ram/1"));
        assert_eq!(moved("/srv/app"), "/ram/1");
        assert_eq!(moved("--config=/srv/app/etc/a.ini"), "--config=/ram/1/etc/a.ini");
        assert_eq!(moved("/srv/app:/srv/apple:/srv/app/lib"), "/ram/1:/srv/apple:/ram/1/lib");
        assert_eq!(moved("127.0.0.1:{port}"), "127.0.0.1:{port}");
    }
}
