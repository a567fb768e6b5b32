//! This front's part in the cluster: its two threads, and what the event loops may ask of them.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use forecourt_cache::{Cache, Purge, PurgeScope};
use forecourt_records::views::Views;
use forecourt_runtime::{Log, event_loop};
use forecourt_wire::Clock;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};

use crate::certificates::Proofs;
use crate::change::{self, Change};
use crate::follower::Follower;
use crate::fronts::Roll;
use crate::journal::{Bookmark, Journal, Saved};
use crate::outbox::Outbox;
use crate::seal::Seal;
use crate::valkey::Line;
use crate::views::Exchange;
use crate::{PurgeReceipt, Valkey, WrittenUrl};

/// For the first catching up, before requests are taken. Those that came sooner would all be misses.
const START_PATIENCE: Duration = Duration::from_secs(1);
/// It outlasts the usual lease of a front that has died, and not the patience of those who send purges.
pub(crate) const PURGE_PATIENCE: Duration = Duration::from_secs(8);
/// A visitor's write is not held up for long by a front that has died.
const WRITE_PATIENCE: Duration = Duration::from_secs(1);
const LEAVE_PATIENCE: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub(crate) core: Arc<Core>,
    /// For certificates.
    pub(crate) line: Line,
    /// `None` once it has left.
    running: Mutex<Option<Running>>,
}

/// Is told of each purge that the cluster makes the cache apply. It must not block.
type OnPurge = Box<dyn Fn(&[Purge]) + Send + Sync>;

/// The parts of the server that it works with.
pub struct ClusterSetup {
    pub folder: PathBuf,
    pub cache: Arc<Cache>,
    pub on_purge: OnPurge,
    pub views: Arc<Views>,
    /// Those that the server listens on.
    pub ports: Vec<u16>,
    pub clock: Clock,
    pub log: Log,
}

/// What the threads share.
pub(crate) struct Core {
    pub valkey: Valkey,
    pub cache: Arc<Cache>,
    pub on_purge: OnPurge,
    pub ports: Vec<u16>,
    pub clock: Clock,
    pub log: Log,
    pub outbox: Mutex<Outbox>,
    /// How far the follower has got, and the last ticket that it has read past.
    pub reached: Mutex<(Bookmark, u64)>,
    /// It calls for a round.
    pub bell: Arc<Notify>,
    pub progress: watch::Sender<Progress>,
    pub saved: watch::Sender<Saved>,
    pub counts: Counts,
    /// Another for each start of a server.
    pub process: String,
    pub seal: Option<Seal>,
    /// Opens what version 0.1 sealed, if that read the secret differently. Nothing is sealed with it.
    pub former_seal: Option<Seal>,
    pub proofs: Mutex<Proofs>,
    pub views_trouble: Mutex<Option<String>>,
    /// That of the thread which talks to Valkey.
    pub runtime: OnceLock<Handle>,
}

/// How things stood after the last round.
#[derive(Clone)]
pub(crate) struct Progress {
    pub link: Link,
    /// The last ticket that is in the stream.
    pub sent: u64,
    pub own_id: String,
    pub roll: Arc<Roll>,
    pub heard: Instant,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Link {
    CatchingUp,
    InStep,
    Down(String),
}

#[derive(Default)]
pub(crate) struct Counts {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub distrusted: AtomicU64,
}

struct Running {
    /// It takes whether the front has stopped.
    leave: oneshot::Sender<bool>,
    follower: JoinHandle<()>,
    save: SyncSender<()>,
    journal: JoinHandle<()>,
}

impl Cluster {
    /// The cache is in doubt from now until the front has caught up. That is waited for, but not for long.
    pub fn join(valkey: Valkey, surroundings: ClusterSetup) -> io::Result<Arc<Self>> {
        let ClusterSetup { folder, cache, on_purge, views, ports, clock, log } = surroundings;
        cache.suspend_trust(valkey.plan.lease);
        let (journal, bookmark, outbox) = Journal::open(folder, &log);
        let progress = Progress {
            link: Link::CatchingUp,
            sent: 0,
            own_id: bookmark.id.clone(),
            roll: Arc::new(Roll { fronts: bookmark.others.clone(), ..Roll::default() }),
            heard: Instant::now(),
        };
        let core = Arc::new(Core {
            process: crate::random_id(),
            seal: valkey.plan.secret.as_ref().map(Seal::new),
            former_seal: valkey.plan.former_secret.as_ref().map(Seal::new),
            proofs: Mutex::default(),
            views_trouble: Mutex::default(),
            runtime: OnceLock::new(),
            valkey,
            cache,
            on_purge,
            ports,
            clock,
            log,
            saved: watch::Sender::new(Saved::default()),
            outbox: outbox.into(),
            reached: Mutex::new((bookmark.clone(), 0)),
            bell: Arc::default(),
            progress: watch::Sender::new(progress),
            counts: Counts::default(),
        });
        let ((leave, left), (started, start)) = (oneshot::channel(), mpsc::channel::<()>());
        let ((save, calls), [one, other]) = (mpsc::sync_channel(1), [core.clone(), core.clone()]);
        let journal = spawn("cluster-journal", move || journal.keep_saving(&one, &calls))?;
        let follower = spawn("cluster", move || {
            if let Err(error) = event_loop::run(Clock::system(), talk(&other, bookmark, views, started, left))
            {
                other.progress.send_modify(|progress| progress.link = Link::Down(error.to_string()));
            }
        })?;
        let _ = start.recv_timeout(START_PATIENCE);
        Ok(Arc::new(Self {
            line: Line::new(core.valkey.clone()),
            core,
            running: Mutex::new(Some(Running { leave, follower, save, journal })),
        }))
    }

    /// Has the other fronts do what this one has done. It fails only if a restart could make it forget to.
    pub async fn purge(&self, purges: Vec<Purge>) -> Result<(PurgeReceipt, PurgeScope), String> {
        let too_long = purges.iter().find(|purge| change::is_too_long(purge)).map(|purge| purge.host.clone());
        let overflows = self.core.outbox.lock().overflows();
        let (ticket, receipt) = self.post(purges.into_iter().map(Change::Purge), PURGE_PATIENCE);
        let has_overflowed = self.core.outbox.lock().overflows() > overflows;
        if let Some(host) = &too_long {
            let place = format!("{} on the other fronts", host.as_deref().unwrap_or("every site"));
            self.core.cache.note_widened(&place, "it was too long to be sent");
        }
        let reach =
            if too_long.is_some() || has_overflowed { PurgeScope::Widened } else { PurgeScope::AsAsked };
        if let Some(running) = &*self.running.lock() {
            // It fails if the journal has been called already.
            let _ = running.save.try_send(());
        }
        let receipt = receipt.await;
        let mut saved = self.core.saved.subscribe();
        let saved = saved.wait_for(|saved| saved.has_tried(ticket)).await.expect("the core outlives this");
        match &saved.failure {
            Some((_, cause)) if saved.through < ticket && receipt.unsent.is_some() => Err(format!(
                "the purge is in effect on this front, but a restart could keep it from the others, because it could \
                 be neither sent nor written to disk: {cause}"
            )),
            _ => Ok((receipt, reach)),
        }
    }

    /// Has the other fronts forget URLs that were written to. It waits for no disk.
    pub async fn invalidate(&self, written: Vec<WrittenUrl>) {
        self.post(written.into_iter().map(Change::Write), WRITE_PATIENCE).1.await;
    }

    /// Blocks until the outbox is sent or on disk, and the state folder is free for a successor. Unless the front has
    /// stopped, its lease runs on, so that purges wait for that successor.
    pub fn leave(&self, has_stopped: bool) {
        let Some(Running { leave, follower, save, journal }) = self.running.lock().take() else { return };
        let cause = "this server has stopped".to_owned();
        // A thread that panicked has said so already.
        let _ = (leave.send(has_stopped), follower.join());
        drop(save);
        let _ = journal.join();
        self.core.saved.send_modify(|saved| saved.failure = Some((u64::MAX, cause.clone())));
        self.core.progress.send_modify(|progress| progress.link = Link::Down(cause));
    }

    /// Gives the last ticket, and the wait for the other fronts.
    pub(crate) fn post(
        &self,
        changes: impl IntoIterator<Item = Change>,
        patience: Duration,
    ) -> (u64, impl Future<Output = PurgeReceipt>) {
        // First, since the follower keeps the list of fronts fresh only while somebody waits.
        let (progress, messages) = (self.core.progress.subscribe(), change::encode(changes));
        let mut outbox = self.core.outbox.lock();
        let overflows = outbox.overflows();
        let ticket = messages.into_iter().map(|message| outbox.add(message)).max().unwrap_or(0);
        if outbox.overflows() > overflows {
            self.core
                .cache
                .note_widened("every site on the other fronts", "too many were waiting to be sent");
        }
        self.core.bell.notify_one();
        (ticket, PurgeReceipt::wait(progress, ticket, &self.core.valkey.plan.name, patience))
    }
}

impl Core {
    pub fn is_connected(&self) -> bool {
        !matches!(self.progress.borrow().link, Link::Down(_))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.leave(true);
    }
}

/// `started` is dropped when the front has caught up, or has failed to.
async fn talk(
    core: &Arc<Core>,
    bookmark: Bookmark,
    views: Arc<Views>,
    started: mpsc::Sender<()>,
    left: oneshot::Receiver<bool>,
) {
    let (mut follower, mut progress) = (Follower::new(core.clone(), bookmark), core.progress.subscribe());
    let mut exchange = Exchange::new(core.clone(), views);
    core.runtime.get_or_init(Handle::current);
    tokio::task::spawn_local(async move {
        let _ = progress.wait_for(|progress| progress.link != Link::CatchingUp).await;
        drop(started);
    });
    let has_stopped = tokio::select! {
        () = follower.run() => true,
        () = exchange.run() => true,
        has_stopped = left => has_stopped.unwrap_or(true),
    };
    let _ = tokio::time::timeout(LEAVE_PATIENCE, follower.leave(has_stopped)).await;
    // A successor would publish them itself.
    if has_stopped && core.is_connected() {
        let _ = tokio::time::timeout(LEAVE_PATIENCE, exchange.publish_last()).await;
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}
