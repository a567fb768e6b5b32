//! Remembering which cookies each site's origin has set, across reloads and restarts.
//!
//! The names lie in a small JSON file beside the cache's folder, so that they outlast a cache that is dropped.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use forecourt_config::{CookieTable, HostPattern, Site};
use forecourt_runtime::{Log, atomic_file};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Purge, PurgeTarget};

const FORMAT: u32 = 1;
/// A new name travels to other fronts, and to a successor, as a purge of this tag followed by the name. Purges reach
/// them reliably, and a server of an earlier version takes this for a purge that matches nothing.
const NOTICE_TAG: &[u8] = b"forecourt-cookie:";

pub struct OriginCookies {
    /// By the name of the site.
    sites: Mutex<BTreeMap<String, Arc<CookieTable>>>,
    /// `None` if the names are kept in memory only. It is locked while the file is written.
    path: Mutex<Option<PathBuf>>,
    is_unsaved: AtomicBool,
    is_failing: AtomicBool,
    log: Log,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(default)]
    sites: BTreeMap<String, Vec<String>>,
}

impl OriginCookies {
    pub(crate) fn new(log: Log) -> Self {
        let (sites, path, is_unsaved, is_failing) = Default::default();
        Self { sites, path, is_unsaved, is_failing, log }
    }

    /// Reads the names in this file, and keeps it up to date from now on.
    pub fn persist_to(&self, path: PathBuf) {
        let shown = path.display();
        match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Stored>(&bytes)?)) {
            Ok(Stored { format: FORMAT, sites }) => {
                for (site, names) in sites {
                    let table = self.sites.lock().entry(site).or_default().clone();
                    names.iter().for_each(|name| table.restore(name));
                }
            }
            Ok(Stored { format, .. }) => {
                return self.log.warn(format_args!(
                    "{shown} is in format {format}, and this version reads format {FORMAT}: it is left as it is, and \
                     learned cookies are kept in memory only"
                ));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                self.log.warn(format_args!("cannot read {shown}, so cookies are learned anew: {error}"));
            }
        }
        *self.path.lock() = Some(path);
    }

    /// Gives the site its table. A site with a new name inherits what was learned for any of its hosts.
    pub fn connect(&self, site: &Site) {
        let mut sites = self.sites.lock();
        if !sites.contains_key(site.name()) {
            let is_forerunner = |name: &str| {
                let covers =
                    |earlier: HostPattern| site.hosts.iter().any(|host| earlier.covers(host.as_str()));
                name.parse().is_ok_and(covers)
            };
            let table = CookieTable::default();
            for (_, earlier) in sites.iter().filter(|(name, table)| !table.is_empty() && is_forerunner(name))
            {
                earlier.patterns().iter().for_each(|name| table.restore(name));
                self.is_unsaved.store(true, Relaxed);
            }
            sites.insert(site.name().into(), Arc::new(table));
        }
        site.own_rules().cache.learned_cookies.connect(sites[site.name()].clone());
    }

    /// Says whether the name was new.
    pub fn learn(&self, site: &str, name: &[u8]) -> bool {
        let is_new = self.sites.lock().get(site).is_some_and(|table| table.insert(name));
        self.is_unsaved.fetch_or(is_new, Relaxed);
        is_new
    }

    /// The purge that makes any server that applies it learn this name.
    pub fn as_purge(site: &str, name: &[u8]) -> Purge {
        Purge {
            host: Some(site.into()),
            selection: PurgeTarget::Tag([NOTICE_TAG, name].concat()),
            soft: true,
        }
    }

    pub(crate) fn take_notice(&self, purge: &Purge) {
        if let (Some(site), PurgeTarget::Tag(tag)) = (&purge.host, &purge.selection)
            && let Some(name) = tag.strip_prefix(NOTICE_TAG)
        {
            self.learn(site, name);
        }
    }

    /// Writes the file if it is out of date or has been removed. It blocks.
    pub(crate) fn save(&self) {
        let Some(path) = &*self.path.lock() else { return };
        let has_names = || self.sites.lock().values().any(|table| !table.is_empty());
        let is_due = self.is_unsaved.swap(false, Relaxed) || (!path.exists() && has_names());
        if !is_due {
            return;
        }
        let tables = self.sites.lock().clone().into_iter().filter(|(_, table)| !table.is_empty());
        let sites = tables.map(|(site, table)| (site, table.patterns())).collect();
        let outcome = write(path, &Stored { format: FORMAT, sites });
        let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
        if let Err(error) = outcome {
            self.is_unsaved.store(true, Relaxed);
            if !was_failing {
                self.log.warn(format_args!("cannot keep learned cookies in {}: {error}", path.display()));
            }
        }
    }

    /// The file belongs to another server from now on.
    pub(crate) fn close(&self) {
        *self.path.lock() = None;
    }
}

fn write(path: &Path, stored: &Stored) -> io::Result<()> {
    atomic_file::replace_private(path, &serde_json::to_vec_pretty(stored)?)
}
