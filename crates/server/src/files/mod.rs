//! Files under a `root`. Each loop remembers what it found for half a second, so a busy file costs no lookups and a
//! changed one still shows at once.

mod copies;
mod find;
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
pub use find::{FileMatch, ScriptFile, find_cgi_script};
pub use static_file::{FileBody, StaticFile};

const REMEMBER_MILLIS: u64 = 500;
/// Each may hold a few descriptors.
const MAX_REMEMBERED: usize = 512;

#[derive(Default)]
pub struct OpenFileCache(RefCell<Memory>);

#[derive(Default)]
struct Memory {
    since: u64,
    /// By the rules' number and the path.
    found: HashMap<Box<[u8]>, (Rc<FileMatch>, Charge)>,
}

impl OpenFileCache {
    /// `private` holds the real paths of what must not be served from any root.
    #[inline]
    pub fn find(&self, rules: &FileRules, path: &[u8], private: &[PathBuf]) -> Rc<FileMatch> {
        self.forget_old();
        let mut key = SmallVec::<[u8; 200]>::from_slice(&rules.id.to_le_bytes());
        key.extend_from_slice(path);
        let mut memory = self.0.borrow_mut();
        if let Some((found, _)) = memory.found.get(&key[..]).filter(|(found, _)| found.is_unchanged()) {
            return found.clone();
        }
        let found = Rc::new(find::find(rules, path, private));
        memory.found.remove(&key[..]);
        let charge = event_loop::with_budget(|budget| budget.try_charge_extra(key.len() + found.footprint()));
        if let Some(charge) =
            charge.filter(|_| memory.found.len() < MAX_REMEMBERED && !matches!(*found, FileMatch::Failed(_)))
        {
            memory.found.insert(key[..].into(), (found.clone(), charge));
        }
        found
    }

    #[inline]
    pub fn forget_old(&self) {
        let (mut memory, now) = (self.0.borrow_mut(), event_loop::ticks());
        if now - memory.since >= REMEMBER_MILLIS {
            memory.found.clear();
            memory.since = now;
        }
    }
}
