//! The list of recent purges, for the operator: what caused each, what it named, and which stored pages it covered.
//!
//! A purge removes nothing itself, so its pages are counted as the ledger comes across them. The count is complete
//! once a sweep has ended that began after the purge. A page that two purges cover by then counts for the later one.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use foldhash::HashSet;
use forecourt_wire::{Headers, Timestamp, syntax, url};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::logged_in::LOGOUT_TAG;
use crate::policy::reports;
use crate::{Cache, Entry, OriginCookies, Purge, PurgeTarget};

const MAX_EVENTS: usize = 200;
/// How many of a purge's targets, of its hosts and of its pages are listed.
const MAX_NAMED: usize = 8;
const MAX_HOSTS: usize = 8;
const MAX_URLS: usize = 5;
/// Any text in the list is cut off after this many bytes.
const MAX_TEXT: usize = 200;
/// The most pages that are counted for all the purges in the ledger. A small ledger allows one for every 64 of its bytes.
const MAX_COUNTED: usize = 100_000;

/// Why purges are made.
#[derive(Clone, Debug)]
pub struct PurgeCause {
    /// A phrase such as `POST /news/a/edit` or `forecourt purge`.
    pub text: String,
    /// Why the application purges its whole site, if it says so.
    pub fallback: Option<String>,
    /// The application says that no setting has changed, so the site is as open to strangers as it was.
    pub is_only_content: bool,
}

/// One request, response or message that has purged something, however many targets it had.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PurgeEvent {
    /// A number that grows with each event, also across restarts.
    pub id: u64,
    /// In seconds since 1970.
    pub time: f64,
    pub cause: String,
    pub fallback: Option<String>,
    /// The first few hosts. It is empty if the purge was for every host.
    pub hosts: Vec<String>,
    /// The first few targets, such as `tag post-7`, and how many there were.
    pub named: Vec<String>,
    pub named_count: usize,
    /// Whether all its targets were only to be marked stale.
    pub soft: bool,
    pub widened: bool,
    /// How many stored URLs it has removed, and how many fresh ones it has made stale.
    pub removed: u64,
    pub made_stale: u64,
    /// The first few of those URLs.
    pub urls: Vec<String>,
    /// Whether the counting has ended.
    pub counted: bool,
    /// Whether there were more pages than could be counted.
    pub partial: bool,
}

/// The latest purges of this process.
pub(crate) struct PurgeHistory {
    events: Mutex<Events>,
}

struct Events {
    /// Oldest first.
    list: VecDeque<TrackedEvent>,
    /// How many more pages the events' `pages` may hold together.
    room: usize,
}

struct TrackedEvent {
    event: PurgeEvent,
    /// The numbers that its purges have in the ledger.
    sequences: RangeInclusive<u64>,
    /// The hashes of the URLs counted so far. The ledger meets a URL once for each variant, and again on disk.
    pages: HashSet<u64>,
}

impl PurgeCause {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), fallback: None, is_only_content: false }
    }

    /// The cause that the headers of a purge state, or else the one that `otherwise` describes.
    pub fn stated_in(headers: &Headers, otherwise: impl FnOnce() -> String) -> Self {
        Self {
            text: reports::phrase(headers, reports::CAUSE).unwrap_or_else(otherwise),
            fallback: reports::phrase(headers, reports::FALLBACK),
            is_only_content: headers.lists(reports::CHANGES, "content"),
        }
    }

    /// Adds the headers that [`Self::stated_in`] reads.
    pub fn write_to(&self, headers: &mut Headers) {
        for (name, phrase) in
            [(reports::CAUSE, Some(&self.text)), (reports::FALLBACK, self.fallback.as_ref())]
        {
            if let Some(phrase) = phrase {
                headers.append(name, url::percent_encode(shortened(phrase.as_bytes()).as_bytes(), b" /"));
            }
        }
    }
}

impl PurgeHistory {
    pub fn new(ledger_capacity: usize) -> Self {
        Self {
            events: Mutex::new(Events { list: VecDeque::new(), room: MAX_COUNTED.min(ledger_capacity / 64) }),
        }
    }

    /// The event for these purges, or `None` if they only tell other servers of a new cookie or a logout.
    pub fn describe(purges: &[Purge], at: Timestamp, cause: PurgeCause) -> Option<PurgeEvent> {
        let is_logout =
            |purge: &Purge| matches!(&purge.selection, PurgeTarget::Tag(tag) if tag.starts_with(LOGOUT_TAG));
        if purges.iter().all(|purge| OriginCookies::is_notice(purge) || is_logout(purge)) {
            return None;
        }
        // A target that is purged on several hosts comes once for each, in a row.
        let targets = || purges.chunk_by(|a, b| a.selection == b.selection).map(|same| &same[0].selection);
        let mut hosts = Vec::new();
        if purges.iter().all(|purge| purge.host.is_some()) {
            for host in purges.iter().filter_map(|purge| purge.host.as_ref()) {
                if hosts.len() < MAX_HOSTS && !hosts.contains(host) {
                    hosts.push(host.clone());
                }
            }
        }
        Some(PurgeEvent {
            id: at.0 * 1000,
            time: at.0 as f64 / 1000.0,
            cause: shortened(cause.text.as_bytes()),
            fallback: cause.fallback,
            hosts,
            named: targets().take(MAX_NAMED).map(name_of).collect(),
            named_count: targets().count(),
            soft: purges.iter().all(|purge| purge.soft),
            ..PurgeEvent::default()
        })
    }

    /// Adds the event whose purges have just got these numbers.
    pub fn add(&self, event: PurgeEvent, sequences: RangeInclusive<u64>, widened: bool) {
        self.events.lock().push(PurgeEvent { widened, ..event }, sequences);
    }

    /// Adds the event of a write that has removed this entry's URL, which takes no number in the ledger.
    pub fn add_write(&self, entry: &Entry, at: Timestamp, cause: PurgeCause) {
        let key = entry.key();
        let host = String::from_utf8_lossy(url::host_of(key.authority().as_bytes())).into();
        let purge = Purge { host: Some(host), selection: PurgeTarget::url(key.target()), soft: false };
        let Some(event) = Self::describe(&[purge], at, cause) else { return };
        let mut events = self.events.lock();
        // An empty range at the end keeps the list in the order of the numbers.
        let last = events.list.back().map_or(0, |newest| *newest.sequences.end());
        events.push(
            PurgeEvent { removed: 1, urls: vec![url_of(entry)], counted: true, ..event },
            last + 1..=last,
        );
    }

    /// Counts an entry that the purge with this number covers.
    pub fn count(&self, sequence: u64, entry: &Entry, is_soft: bool) {
        let Events { list, room } = &mut *self.events.lock();
        let position = list.partition_point(|tracked| *tracked.sequences.end() < sequence);
        let Some(TrackedEvent { event, sequences, pages }) = list.get_mut(position) else { return };
        let hash = entry.key().hash();
        if !sequences.contains(&sequence) || pages.contains(&hash) {
            return;
        }
        if *room == 0 {
            event.partial = true;
            return;
        }
        *room -= 1;
        pages.insert(hash);
        *(if is_soft { &mut event.made_stale } else { &mut event.removed }) += 1;
        // The URL of a page that strangers may not see can be a secret itself.
        if event.urls.len() < MAX_URLS && !entry.is_for_sessions() {
            event.urls.push(url_of(entry));
        }
    }

    /// Notes that a sweep has tested everything stored against the purges up to this number.
    pub fn note_swept(&self, through: u64) {
        for tracked in
            self.events.lock().list.iter_mut().filter(|tracked| *tracked.sequences.end() <= through)
        {
            tracked.event.counted = true;
        }
    }

    /// Frees what the counting needs, for the purges that the ledger has forgotten.
    pub fn retire(&self, through: u64) {
        let Events { list, room } = &mut *self.events.lock();
        for tracked in list.iter_mut().filter(|tracked| *tracked.sequences.end() <= through) {
            *room += std::mem::take(&mut tracked.pages).len();
        }
    }
}

impl Events {
    fn push(&mut self, mut event: PurgeEvent, sequences: RangeInclusive<u64>) {
        event.id = event.id.max(self.list.back().map_or(0, |newest| newest.event.id + 1));
        if self.list.len() == MAX_EVENTS {
            self.room += self.list.pop_front().map_or(0, |oldest| oldest.pages.len());
        }
        self.list.push_back(TrackedEvent { event, sequences, pages: HashSet::default() });
    }
}

impl Cache {
    /// The recent purges with an ID above `after`, oldest first. Their URLs may hold secrets.
    pub fn recent_purges(&self, after: u64) -> Vec<PurgeEvent> {
        let events = self.ledger.history.events.lock();
        events.list.iter().map(|tracked| &tracked.event).filter(|event| event.id > after).cloned().collect()
    }
}

fn name_of(target: &PurgeTarget) -> String {
    match target {
        PurgeTarget::Everything => "everything".into(),
        PurgeTarget::Url(url) => shortened(url),
        PurgeTarget::Prefix(prefix) => format!("prefix {}", shortened(prefix)),
        PurgeTarget::Tag(tag) => format!("tag {}", shortened(tag)),
        PurgeTarget::Patterns(patterns) => {
            let texts: Vec<_> = patterns.iter().map(|(_, pattern)| pattern.as_str()).collect();
            format!("pattern {}", shortened(texts.join(" and ").as_bytes()))
        }
    }
}

fn url_of(entry: &Entry) -> String {
    let key = entry.key();
    shortened(format!("{}://{}{}", key.scheme().as_str(), key.authority(), key.target()).as_bytes())
}

/// The start of a text, safe to print.
fn shortened(text: &[u8]) -> String {
    let more = if text.len() > MAX_TEXT { "…" } else { "" };
    format!("{}{more}", syntax::printable(&text[..text.len().min(MAX_TEXT)]))
}
