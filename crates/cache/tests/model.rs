//! Random interleavings of fetches, purges, evictions, sweeps and crashes, checked against a history that forgets
//! nothing. A failure names its seed, and the same seed repeats it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use forecourt_cache::policy::{self, Query};
use forecourt_cache::{
    Cache, Content, Entry, FetchPermit, Limits, Lookup, LookupMode, Purge, PurgeCause, PurgeField,
    PurgePattern, PurgeTarget, WaitOutcome,
};
use forecourt_config::CachePolicy;
use forecourt_runtime::{Body, Fault, Log, Piece, event_loop};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Clock, Headers, Method, Name, Request, ResponseHead, Status, Timestamp};
use futures_util::{FutureExt, stream};
use tempfile::TempDir;
use tokio::sync::oneshot;

/// Whether a removal covers a page that has this tag.
type Covers = Box<dyn Fn(Page, &str) -> bool>;

const SEEDS: u64 = 8;
const STEPS: usize = 2000;
const HOSTS: [&str; 2] = ["a.test", "www.b.test"];
const PATHS: [&str; 8] = ["/", "/a", "/a?p=1", "/a/1", "/a/2", "/b/1", "/b/2", "/c"];
const TAGS: [&str; 5] = ["t0", "t1", "t2", "t3", "t4"];

#[test]
fn purged_content_is_never_seen() {
    let mut tally = Tally::default();
    for seed in 0..SEEDS {
        let clock = Clock::fake(Timestamp(1_800_000_000_000));
        event_loop::run(clock.clone(), World::new(seed, clock, &mut tally).run()).unwrap();
    }
    // A cache that stored nothing would pass too.
    assert!(tally.hits > 1500 && tally.hits_across_crashes > 250, "{tally:?}");
    assert!(tally.shared > 100 && tally.confirmed > 100 && tally.files_read > 100, "{tally:?}");
}

#[derive(Debug, Default)]
struct Tally {
    hits: usize,
    hits_across_crashes: usize,
    shared: usize,
    confirmed: usize,
    files_read: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Page {
    host: &'static str,
    path: &'static str,
    variant: &'static str,
}

/// A response is known by the step in which its fetch began.
struct Fetch {
    began: usize,
    page: Page,
    permit: FetchPermit,
    stale: Option<Arc<Entry>>,
}

/// A purge or an invalidation, as the test understands it.
struct Removal {
    step: usize,
    covers: Covers,
    is_soft: bool,
    is_durable: bool,
}

struct World<'a> {
    seed: u64,
    random: Rng,
    step: usize,
    clock: Clock,
    folder: TempDir,
    limits: Limits,
    policy: CachePolicy,
    cache: Option<Arc<Cache>>,
    last_crash: usize,
    fetches: Vec<Fetch>,
    /// Bodies that are held back after their heads.
    downloads: Vec<(oneshot::Sender<Bytes>, Arc<Entry>)>,
    waiters: Vec<(usize, Page, Lookup)>,
    removals: Vec<Removal>,
    tally: &'a mut Tally,
}

impl<'a> World<'a> {
    fn new(seed: u64, clock: Clock, tally: &'a mut Tally) -> Self {
        let either = |bit: u64, tight: usize| if seed & bit == 0 { 1 << 20 } else { tight };
        let limits = Limits {
            sessions: 1 << 20,
            entries: either(1, 12_000) as u64,
            ledger: either(2, 1500),
            write_queue: either(4, 8000),
            disk: 250_000,
        };
        Self {
            seed,
            random: Rng::with_seed(seed),
            step: 0,
            clock,
            folder: TempDir::new().unwrap(),
            limits,
            policy: CachePolicy::from_toml("grace = '20s'").unwrap(),
            cache: None,
            last_crash: 0,
            fetches: Vec::new(),
            downloads: Vec::new(),
            waiters: Vec::new(),
            removals: Vec::new(),
            tally,
        }
    }

    async fn run(mut self) {
        self.crash().await;
        for step in 1..=STEPS {
            self.step = step;
            match self.random.u32(..1000) {
                0..560 => self.visit().await,
                560..810 => self.answer(),
                810..860 => self.end_download().await,
                860..885 => self.purge().await,
                885..900 => self.invalidate(),
                900..920 => self.clock.advance(Duration::from_secs(10)),
                920..975 => self.flush(),
                975..993 => _ = self.cache().sweep(&|| false),
                _ => self.crash().await,
            }
            self.wake_waiters().await;
        }
    }

    fn cache(&self) -> Arc<Cache> {
        self.cache.clone().unwrap()
    }

    async fn visit(&mut self) {
        let (page, cache) = (self.any_page(), self.cache());
        match cache.lookup(&self.query(&page.request()), LookupMode::Normal).await {
            Lookup::Fresh(entry) => {
                self.check(&entry, page, self.step, true).await;
                self.tally.hits += 1;
                self.tally.hits_across_crashes += usize::from(number(&entry, "Fetch") < self.last_crash);
            }
            Lookup::Stale { entry, refresh, .. } => {
                self.check(&entry, page, self.step, false).await;
                if refresh {
                    let lookup = cache.lookup(&self.query(&page.request()), LookupMode::Refresh).await;
                    self.begin(page, lookup).await;
                }
            }
            lookup => self.begin(page, lookup).await,
        }
    }

    async fn begin(&mut self, page: Page, lookup: Lookup) {
        match lookup {
            Lookup::Fetch { permit, miss } => {
                if let Some(stale) = &miss.stale {
                    self.check(stale, page, self.step, false).await;
                }
                self.fetches.push(Fetch { began: self.step, page, permit, stale: miss.stale });
            }
            Lookup::Wait { .. } => self.waiters.push((self.step, page, lookup)),
            Lookup::Fresh(_) | Lookup::Stale { .. } => panic!("a stale copy needs a fetch"),
        }
    }

    /// The origin answers one of the fetches: with a 304, a small page, the head of a large one, or not at all.
    fn answer(&mut self) {
        let Some(Fetch { began, page, permit, stale }) = take_any(&mut self.random, &mut self.fetches) else {
            return;
        };
        let (choice, tag, request) = (self.random.u32(..10), self.any(&TAGS), page.request());
        let (query, began) = (self.query(&request), began.to_string());
        let mut head = ResponseHead { status: Status::OK, headers: Headers::from_iter([("Fetch", &*began)]) };
        if let Some(stale) = stale.filter(|_| choice < 6) {
            let not_modified = std::mem::replace(&mut head, stale.full_head());
            policy::merge_not_modified(&mut head.headers, &not_modified.headers);
            let proof = permit.check_storable(&query, &head, stale.content().length()).unwrap();
            permit.confirm(proof, &stale);
            self.tally.confirmed += 1;
            return;
        }
        let lifetime = ("Cache-Control", "max-age=60");
        for (name, value) in [lifetime, ("Vary", "Variant"), ("xkey", tag), ("Tag", tag), ("Body", &began)] {
            head.headers.append(Name::new(name), value);
        }
        let proof = permit.check_storable(&query, &head, None).unwrap();
        match choice {
            0 => {}
            1 | 9 => {
                let (sender, receiver) = oneshot::channel();
                let piece = receiver.map(|bytes| bytes.map(Piece::Bytes).map_err(|_| Fault::TimedOut));
                let entry = permit.publish(proof, Body::new(None, stream::once(piece)));
                self.downloads.push((sender, entry));
            }
            _ => _ = permit.publish(proof, body_of(began.parse().unwrap(), 100).into()),
        }
    }

    async fn end_download(&mut self) {
        let Some((sender, entry)) = take_any(&mut self.random, &mut self.downloads) else { return };
        // No writer thread is there to make room.
        if self.cache().usage().disk_bytes > self.limits.disk - 50_000 {
            self.flush();
        }
        if self.random.u32(..8) > 0 {
            sender.send(body_of(number(&entry, "Body"), 17_000)).unwrap();
        } else {
            drop(sender);
        }
        wait_for_end(&entry).await;
    }

    async fn wake_waiters(&mut self) {
        for (since, page, lookup) in std::mem::take(&mut self.waiters) {
            let Lookup::Wait { flight, .. } = &lookup else { unreachable!() };
            match self.cache().wait(flight, &self.query(&page.request())).now_or_never() {
                // A 304 can confirm a file that has been evicted meanwhile. Its waiters then look again.
                Some(WaitOutcome::Shared(entry)) if entry.content().read(None).is_some() => {
                    self.check(&entry, page, since, true).await;
                    self.tally.shared += 1;
                }
                Some(_) => {}
                None => self.waiters.push((since, page, lookup)),
            }
        }
    }

    async fn purge(&mut self) {
        let (path, tag, prefix) = (self.any(&PATHS), self.any(&TAGS), self.any(&["/a", "/a/", "/b/"]));
        let pattern = |subject, text: &str| (subject, PurgePattern::try_from(text.to_owned()).unwrap());
        let (selection, selects): (_, Covers) = match self.random.u32(..16) {
            0 => (PurgeTarget::Everything, Box::new(|_, _| true)),
            1..3 => (
                PurgeTarget::Patterns(vec![
                    pattern(PurgeField::Url, "1$"),
                    pattern(PurgeField::Tag, "[0-2]"),
                ]),
                Box::new(|page, tag| page.path.ends_with('1') && tag <= "t2"),
            ),
            3..6 => (PurgeTarget::prefix(prefix), Box::new(move |page, _| page.path.starts_with(prefix))),
            6..11 => (PurgeTarget::Tag(tag.into()), Box::new(move |_, theirs| theirs == tag)),
            _ => (PurgeTarget::url(path), Box::new(move |page, _| page.path == path)),
        };
        let host = self.any(&[None, Some("a.test"), Some("www.b.test"), Some("*.b.test")]);
        let is_on_host =
            move |page: Page| host.is_none_or(|host| page.host.ends_with(host.trim_matches('*')));
        let (is_soft, is_durable) = (self.random.u32(..4) == 0, self.random.u32(..4) > 0);
        let recorded = self.cache().purge(
            vec![Purge { host: host.map(Into::into), selection, soft: is_soft }],
            PurgeCause::new("the model"),
        );
        if is_durable {
            recorded.await.unwrap();
        }
        let covers = Box::new(move |page, tag: &str| is_on_host(page) && selects(page, tag));
        self.removals.push(Removal { step: self.step, covers, is_soft, is_durable });
    }

    fn invalidate(&mut self) {
        let written = self.any_page();
        self.cache().invalidate(&self.query(&written.request()).key, || PurgeCause::new("the model"));
        let covers =
            Box::new(move |page: Page, _: &str| (page.host, page.path) == (written.host, written.path));
        self.removals.push(Removal { step: self.step, covers, is_soft: false, is_durable: false });
    }

    fn flush(&mut self) {
        assert!(self.cache().flush());
        self.removals.iter_mut().for_each(|removal| removal.is_durable = true);
    }

    /// Whatever was not flushed is lost, and so may be the removals that were not acknowledged.
    async fn crash(&mut self) {
        self.fetches.clear();
        self.waiters.clear();
        for (sender, entry) in std::mem::take(&mut self.downloads) {
            drop(sender);
            wait_for_end(&entry).await;
        }
        self.removals.retain(|removal| removal.is_durable);
        assert!(self.cache.take().is_none_or(|cache| Arc::into_inner(cache).is_some()));
        let log = Log::new(std::io::sink()).unwrap();
        self.cache = Some(Cache::open(self.folder.path(), self.limits, self.clock.clone(), log));
        self.last_crash = self.step;
    }

    /// The entry is about to be used for a request that came in step `asked`.
    async fn check(&mut self, entry: &Entry, page: Page, asked: usize, as_fresh: bool) {
        let (head, seed, body) = (entry.head(), self.seed, number(entry, "Body"));
        let (tag, request) = (head.headers.get_str(Name::new("Tag")).unwrap(), entry.variant().request().1);
        assert_eq!(format!("{request:?}").to_lowercase(), format!("{:?}", page.request()).to_lowercase());
        for removal in self.removals.iter().filter(|removal| removal.step < asked) {
            // A 304 lifts a soft purge, but nothing lifts a hard one.
            let is_older = match removal.is_soft {
                true => as_fresh && number(entry, "Fetch") < removal.step,
                false => body < removal.step,
            };
            assert!(
                !(is_older && (removal.covers)(page, tag)),
                "seed {seed}: step {asked} got {page:?} from step {body}, which step {} removed",
                removal.step
            );
        }
        if !matches!(entry.content(), Content::Filling(_)) {
            let bytes = entry.content().read(None).unwrap().collect(usize::MAX).await.unwrap();
            assert!(
                [100, 17_000].iter().any(|length| bytes == body_of(body, *length)),
                "seed {seed}: wrong bytes"
            );
            self.tally.files_read += usize::from(matches!(entry.content(), Content::File(_)));
        }
    }

    fn query<'r>(&'r self, request: &'r Request) -> Query<'r> {
        Query::new(request, Scheme::Http, &self.policy, || false).unwrap()
    }

    fn any_page(&mut self) -> Page {
        Page { host: self.any(&HOSTS), path: self.any(&PATHS), variant: self.any(&["x", "y"]) }
    }

    fn any<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}

impl Page {
    fn request(self) -> Request {
        let mut request = Request::new(Method::Get, self.host, self.path);
        request.headers.append(Name::new("Variant"), self.variant);
        request
    }
}

fn take_any<T>(random: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(random.usize(..items.len())))
}

fn number(entry: &Entry, field: &str) -> usize {
    entry.head().headers.get_str(Name::new(field)).unwrap().parse().unwrap()
}

fn body_of(fetch: usize, length: usize) -> Bytes {
    format!("{fetch:09} ").repeat(length / 10).into()
}

async fn wait_for_end(entry: &Entry) {
    let Content::Filling(fill) = entry.content() else { unreachable!() };
    fill.completion().await;
}
