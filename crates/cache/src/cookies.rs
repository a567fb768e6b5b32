//! Remembers which cookies each site's origin has set, across reloads and restarts. A request that carries
//! such a cookie may be logged in, so the policy treats it with more care.
//!
//! The names are kept in a small JSON file beside the cache's directory, so that they survive when the cache
//! is dropped.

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
/// A new cookie name is sent to other fronts, and to the next server after an upgrade, as a purge of this tag
/// followed by the name. Purges are delivered reliably, and an earlier version takes this one for a purge
/// that matches nothing.
const COOKIE_TAG: &[u8] = b"forecourt-cookie:";

/// The names of the cookies that origins have set, for every site.
pub struct OriginCookies {
    /// The tables of names, by the name of the site.
    sites: Mutex<BTreeMap<String, Arc<CookieTable>>>,
    /// The file, or `None` if the names are kept in memory only. This lock is held while the file is written.
    path: Mutex<Option<PathBuf>>,
    is_unsaved: AtomicBool,
    is_failing: AtomicBool,
    log: Log,
}

#[derive(Serialize, Deserialize)]
struct CookieFile {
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
        match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<CookieFile>(&bytes)?)) {
            Ok(CookieFile { format: FORMAT, sites }) => {
                for (site, names) in sites {
                    let table = self.sites.lock().entry(site).or_default().clone();
                    names.iter().for_each(|name| table.restore(name));
                }
            }
            Ok(CookieFile { format, .. }) => {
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

    /// Gives a site's cache policy its table of names. A renamed site inherits the names learned for any of
    /// its hosts.
    pub fn connect(&self, site: &Site) {
        let mut sites = self.sites.lock();
        if !sites.contains_key(site.name()) {
            let is_earlier_name = |name: &str| {
                let covers =
                    |earlier: HostPattern| site.hosts.iter().any(|host| earlier.covers(host.as_str()));
                name.parse().is_ok_and(covers)
            };
            let table = CookieTable::default();
            for (_, earlier) in
                sites.iter().filter(|(name, table)| !table.is_empty() && is_earlier_name(name))
            {
                earlier.patterns().iter().for_each(|name| table.restore(name));
                self.is_unsaved.store(true, Relaxed);
            }
            sites.insert(site.name().into(), Arc::new(table));
        }
        site.own_rules().cache.learned_cookies.connect(sites[site.name()].clone());
    }

    /// Records that the site's origin has set this cookie. Returns whether the name was new.
    pub fn learn(&self, site: &str, name: &[u8]) -> bool {
        let is_new = self.sites.lock().get(site).is_some_and(|table| table.insert(name));
        self.is_unsaved.fetch_or(is_new, Relaxed);
        is_new
    }

    /// Encodes a cookie name as a purge. Any server that applies the purge learns the name.
    pub fn as_purge(site: &str, name: &[u8]) -> Purge {
        let selection = PurgeTarget::Tag([COOKIE_TAG, name].concat());
        Purge { host: Some(site.into()), selection, soft: true }
    }

    /// Whether [`Self::as_purge`] has made this purge.
    pub(crate) fn is_notice(purge: &Purge) -> bool {
        matches!(&purge.selection, PurgeTarget::Tag(tag) if tag.starts_with(COOKIE_TAG))
    }

    /// Learns the cookie name in a purge, if [`Self::as_purge`] made it.
    pub(crate) fn learn_from(&self, purge: &Purge) {
        if let (Some(site), PurgeTarget::Tag(tag)) = (&purge.host, &purge.selection)
            && let Some(name) = tag.strip_prefix(COOKIE_TAG)
        {
            self.learn(site, name);
        }
    }

    /// Writes the file if it is out of date or has been removed. This call blocks.
    pub(crate) fn save(&self) {
        let Some(path) = &*self.path.lock() else { return };
        let has_names = || self.sites.lock().values().any(|table| !table.is_empty());
        let is_due = self.is_unsaved.swap(false, Relaxed) || (!path.exists() && has_names());
        if !is_due {
            return;
        }
        let tables = self.sites.lock().clone().into_iter().filter(|(_, table)| !table.is_empty());
        let sites = tables.map(|(site, table)| (site, table.patterns())).collect();
        let outcome = write(path, &CookieFile { format: FORMAT, sites });
        let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
        if let Err(error) = outcome {
            self.is_unsaved.store(true, Relaxed);
            if !was_failing {
                self.log.warn(format_args!("cannot keep learned cookies in {}: {error}", path.display()));
            }
        }
    }

    /// Stops writing the file, which now belongs to another server.
    pub(crate) fn close(&self) {
        *self.path.lock() = None;
    }
}

fn write(path: &Path, stored: &CookieFile) -> io::Result<()> {
    atomic_file::replace_private(path, &serde_json::to_vec_pretty(stored)?)
}
