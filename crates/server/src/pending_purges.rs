//! Purges that an application could not deliver because no server was running.
//!
//! The application leaves each as a JSON file in its pool's `pending_purges` directory, and sends it again once it has
//! started. The server answers from the cache before then, so it applies these files at start-up.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use forecourt_cache::{Cache, Purge, PurgeCause, PurgeTarget};
use forecourt_config::Plan;
use serde::Deserialize;

/// The most files read from one directory. An application merges its files long before it has this many.
const MAX_FILES: usize = 1024;
const MAX_FILE_SIZE: u64 = 1 << 20;

/// The contents of one file.
#[derive(Deserialize)]
struct PendingPurge {
    /// The tags whose responses become stale.
    #[serde(rename = "site")]
    soft: Vec<String>,
    /// The tags whose responses are removed.
    hard: Vec<String>,
    /// `hard` covers all that changed, so nothing else needs to become stale.
    #[serde(default)]
    exact: bool,
}

/// Applies the pending purges of every pool to the cache. Files that cannot be read are left to the application.
pub fn apply(plan: &Plan, cache: &Arc<Cache>) {
    let folders = plan.pools.iter().filter_map(|pool| pool.pending_purges.as_ref());
    let files =
        folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_FILES));
    let files = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
    for PendingPurge { soft, hard, exact } in files.filter_map(|file| read(&file.path())) {
        let soft = if exact { Vec::new() } else { soft };
        let tags = hard.into_iter().map(|tag| (tag, false)).chain(soft.into_iter().map(|tag| (tag, true)));
        let purges =
            tags.map(|(tag, soft)| Purge { host: None, selection: PurgeTarget::Tag(tag.into()), soft });
        // The purges take effect at once. The application keeps each file until its purge has been acknowledged, so
        // there is no need to wait for the disk.
        drop(cache.purge(purges.collect(), PurgeCause::new("a change while the server was stopped")));
    }
}

fn read(path: &Path) -> Option<PendingPurge> {
    let mut text = Vec::new();
    File::open(path).ok()?.take(MAX_FILE_SIZE).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok()
}
