//! Purges that a pool's application wrote down while no server ran. It will send them once it has started, but we
//! serve from the cache before that.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use forecourt_cache::{Cache, Purge, Selection};
use forecourt_config::{Plan, Plone};
use serde::Deserialize;

/// Several times what the launcher keeps.
const MAX_REPORTS: usize = 1024;
const MAX_SIZE: u64 = 1 << 20;

#[derive(Deserialize)]
struct Report {
    /// The tags to mark as stale.
    site: Vec<String>,
    hard: Vec<String>,
}

pub fn apply(plan: &Plan, cache: &Arc<Cache>) {
    let folders = plan.pools.iter().filter_map(|pool| pool.plone.as_ref().map(Plone::reports));
    let files =
        folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_REPORTS));
    let files = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
    for Report { site, hard } in files.filter_map(|file| read(&file.path())) {
        let tags = hard.into_iter().map(|tag| (tag, false)).chain(site.into_iter().map(|tag| (tag, true)));
        let purges =
            tags.map(|(tag, soft)| Purge { host: None, selection: Selection::Tag(tag.into()), soft });
        // They hold from now on. The files stay until they are acknowledged, so nothing need wait for the disk.
        drop(cache.purge(purges.collect()));
    }
}

fn read(path: &Path) -> Option<Report> {
    let mut text = Vec::new();
    File::open(path).ok()?.take(MAX_SIZE).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok()
}
