//! Which results of jobs a purge removes.
//!
//! A purge is first noted in memory. Every use of the jobs' file applies what is noted before it does anything else, so
//! no result is given out after a purge that covers it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forecourt_cache::{Purge, PurgeField, PurgePattern, PurgeTarget};
use forecourt_records::Error;
use forecourt_records::jobs::{JobStore, JobUrl, PurgeCoverage, TagHash};
use forecourt_wire::{Method, Request, url};

use super::{Jobs, digest_of};

/// Beyond this many noted purges, they are replaced by one of everything.
const MAX_NOTED: usize = 4096;

type JobFilter = Box<dyn Fn(&JobUrl) -> bool>;

impl Jobs {
    /// Notes purges in memory. They are in effect when this returns, and reach the disk soon.
    pub fn note_purges(&self, purges: &[Purge]) {
        if self.is_concerned_by(purges) {
            self.add_to_noted(purges.iter().filter(|purge| !purge.soft).cloned());
            self.change.notify_one();
        }
    }

    /// Whether these purges may remove a result. A soft purge allows the old content for a while, so it removes none.
    fn is_concerned_by(&self, purges: &[Purge]) -> bool {
        self.is_in_use.load(Relaxed) && purges.iter().any(|purge| !purge.soft)
    }

    /// Applies purges durably. When this succeeds, a restart cannot bring back a result that they cover.
    pub async fn purge(self: &Arc<Self>, purges: &[Purge]) -> Result<(), String> {
        if !self.is_concerned_by(purges) {
            return Ok(());
        }
        self.note_purges(purges);
        let outcome = self.with_store(|_| Ok(())).await;
        // A file that could never be read has given out no results, and must not fail every purge of the cache.
        if self.was_readable.load(Relaxed) { outcome } else { Ok(()) }
    }

    /// Applies the noted purges to the database, which blocks. After a failure they stay noted.
    pub(super) fn apply_purges(&self, store: &mut JobStore) -> Result<(), Error> {
        let purges = std::mem::take(&mut *self.purges.lock());
        if purges.is_empty() {
            return Ok(());
        }
        let tests: Vec<_> = purges.iter().map(|purge| (purge, test_for(&purge.selection))).collect();
        let tag_of = |purge: &Purge| match &purge.selection {
            PurgeTarget::Tag(tag) => Some(hash_of_tag(tag)),
            _ => None,
        };
        let tags: Vec<_> = purges.iter().filter_map(|purge| Some((purge, tag_of(purge)?))).collect();
        let outcome = store.purge(|address| {
            let is_covered = tests.iter().any(|(purge, test)| match address {
                Some(address) => covers_host(purge, &address.host) && test(address),
                // An earlier version accepted this job, and kept nothing of its URL.
                None => purge.selection == PurgeTarget::Everything,
            });
            if is_covered {
                return PurgeCoverage::Whole;
            }
            let applies = |purge| address.is_some_and(|job| job.is_get && covers_host(purge, &job.host));
            let applying = tags.iter().filter(|(purge, _)| applies(purge));
            PurgeCoverage::Tags(applying.map(|(_, tag)| *tag).collect())
        });
        if outcome.is_err() {
            self.add_to_noted(purges.iter().cloned());
        }
        outcome
    }

    fn add_to_noted(&self, purges: impl Iterator<Item = Purge>) {
        let mut noted = self.purges.lock();
        noted.extend(purges);
        if noted.len() > MAX_NOTED {
            *noted = vec![Purge { host: None, selection: PurgeTarget::Everything, soft: false }];
        }
    }
}

/// What is stored of a job's URL, for matching purges. `target` is the request's without the parameters that the cache
/// ignores.
pub(super) fn address_of(request: &Request, target: &str) -> JobUrl {
    let normalised = match PurgeTarget::url(target) {
        PurgeTarget::Url(normalised) => normalised,
        _ => target.into(),
    };
    JobUrl {
        host: String::from_utf8_lossy(url::host_of(request.authority())).to_lowercase(),
        path: url::normalise_path(request.path().as_bytes()).into_owned(),
        url_hash: digest_of(&[&normalised]),
        is_get: request.method == Method::Get,
    }
}

pub fn hash_of_tag(tag: &[u8]) -> TagHash {
    *digest_of(&[tag]).first_chunk().expect("a digest is longer")
}

fn covers_host(purge: &Purge, host: &str) -> bool {
    purge.host.as_deref().is_none_or(|own| match own.strip_prefix('*') {
        Some(domain) => host.ends_with(domain),
        None => own == host,
    })
}

/// Makes the filter for the jobs that a purge covers. The result of a write is a receipt and not a copy of its URL, so
/// only a purge of its whole site removes it.
fn test_for(selection: &PurgeTarget) -> JobFilter {
    match selection {
        PurgeTarget::Everything => Box::new(|_| true),
        PurgeTarget::Url(url) => {
            let hash = digest_of(&[url]);
            Box::new(move |job| job.is_get && job.url_hash == hash)
        }
        PurgeTarget::Prefix(prefix) => {
            let prefix = prefix.clone();
            // The job's query is not known, so a prefix that reaches into a query covers the whole path.
            let is_query_of = |prefix: &[u8], path: &[u8]| {
                prefix.strip_prefix(path).is_some_and(|rest| rest.starts_with(b"?"))
            };
            Box::new(move |job| {
                job.is_get && (job.path.starts_with(&prefix) || is_query_of(&prefix, &job.path))
            })
        }
        PurgeTarget::Patterns(patterns) => {
            let tests: Vec<_> =
                patterns.iter().map(|(subject, pattern)| test_for_pattern(*subject, pattern)).collect();
            Box::new(move |job| job.is_get && tests.iter().all(|test| test(job)))
        }
        // The database matches tags itself.
        PurgeTarget::Tag(_) => Box::new(|_| false),
    }
}

fn test_for_pattern(subject: PurgeField, pattern: &PurgePattern) -> JobFilter {
    match (subject, forecourt_config::compile_pattern(&String::from(pattern.clone()))) {
        (PurgeField::Host, Ok(regex)) => Box::new(move |job| regex.is_match(job.host.as_bytes())),
        (PurgeField::Url, Ok(regex)) => Box::new(move |job| regex.is_match(&job.path)),
        // Neither a result's type nor the text of its tags is kept, and it is safer to remove too much than too little.
        _ => Box::new(|_| true),
    }
}
