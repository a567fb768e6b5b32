//! Serves static files under a `root`. Like nginx's `open_file_cache`, each event loop remembers its lookups,
//! here for half a second. So a busy file costs no lookups, and a changed one still shows almost at once.

mod copies;
mod find;
mod folder;
mod media_type;
mod static_file;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;
use forecourt_config::FileRules;
use forecourt_runtime::{Charge, event_loop};
use smallvec::SmallVec;

pub use copies::FileCopies;
pub use find::{FileMatch, ScriptFile, find_cgi_script, needs_follow_symlinks};
pub use folder::{ListedEntry, ListedFolder, MAX_LISTED};
pub use static_file::{FileBody, StaticFile};

const REMEMBER_MILLIS: u64 = 500;
/// The most lookups that one loop remembers. Each may hold a few file descriptors.
const MAX_REMEMBERED: usize = 512;

/// One event loop's recent lookups.
#[derive(Default)]
pub struct OpenFileCache(RefCell<Lookups>);

#[derive(Default)]
struct Lookups {
    since: u64,
    /// The results, by the ID of the rules followed by the path.
    found: HashMap<Box<[u8]>, (Rc<FileMatch>, Charge)>,
}

impl OpenFileCache {
    /// Finds what a path leads to. `private` holds the real paths that must not be served from any root.
    #[inline]
    pub fn find(&self, rules: &FileRules, path: &[u8], private: &[PathBuf]) -> Rc<FileMatch> {
        self.forget_old();
        let mut key = SmallVec::<[u8; 200]>::from_slice(&rules.id.to_le_bytes());
        key.extend_from_slice(path);
        let mut lookups = self.0.borrow_mut();
        if let Some((found, _)) = lookups.found.get(&key[..]).filter(|(found, _)| found.is_unchanged()) {
            return found.clone();
        }
        let found = Rc::new(find::find(rules, path, private));
        lookups.found.remove(&key[..]);
        let charge = event_loop::with_budget(|budget| budget.try_charge_extra(key.len() + found.footprint()));
        if let Some(charge) =
            charge.filter(|_| lookups.found.len() < MAX_REMEMBERED && !matches!(*found, FileMatch::Failed(_)))
        {
            lookups.found.insert(key[..].into(), (found.clone(), charge));
        }
        found
    }

    /// Drops all lookups once they are half a second old, which closes their files.
    #[inline]
    pub fn forget_old(&self) {
        let (mut lookups, now) = (self.0.borrow_mut(), event_loop::ticks());
        if now - lookups.since >= REMEMBER_MILLIS {
            lookups.found.clear();
            lookups.since = now;
        }
    }
}
