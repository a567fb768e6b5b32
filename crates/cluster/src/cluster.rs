//! This front's membership of the cluster: its two threads, and the calls that event loops make to them. One
//! thread talks to Valkey, and the other saves the outbox to disk.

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
use crate::fronts::FrontList;
use crate::journal::{Checkpoint, Journal, Saved};
use crate::outbox::Outbox;
use crate::seal::Cipher;
use crate::valkey::LazyConnection;
use crate::views::ViewsExchange;
use crate::{PurgeReceipt, Valkey, WrittenUrl};

/// How long start-up waits for this front to catch up. Requests that were accepted sooner would all be
/// misses.
const START_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a purge waits for the other fronts. This is longer than the usual lease of a dead front, and
/// shorter than the timeouts of the clients that send purges.
pub(crate) const PURGE_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a visitor's write waits for the other fronts. It is short, so that a dead front does not hold
/// visitors up.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// The handle by which a server takes part in the cluster. Dropping it leaves the cluster.
pub struct Cluster {
    pub(crate) core: Arc<ClusterCore>,
    /// The connection for certificate records.
    pub(crate) connection: LazyConnection,
    /// `None` once this front has left.
    running: Mutex<Option<ClusterThreads>>,
}

/// Called with each purge that arrives from the cluster. It must not block.
type OnPurge = Box<dyn Fn(&[Purge]) + Send + Sync>;

/// The parts of the server that the cluster works with.
pub struct ClusterSetup {
    pub folder: PathBuf,
    pub cache: Arc<Cache>,
    pub on_purge: OnPurge,
    pub views: Arc<Views>,
    /// The ports that the server listens on.
    pub ports: Vec<u16>,
    pub clock: Clock,
    pub log: Log,
}

/// The state that the cluster's threads and the event loops share.
pub(crate) struct ClusterCore {
    pub valkey: Valkey,
    pub cache: Arc<Cache>,
    pub on_purge: OnPurge,
    pub ports: Vec<u16>,
    pub clock: Clock,
    pub log: Log,
    pub outbox: Mutex<Outbox>,
    /// How far the follower has read, and the last ticket of our own that it has read past.
    pub reached: Mutex<(Checkpoint, u64)>,
    /// Makes the follower start a round now.
    pub wakeup: Arc<Notify>,
    pub progress: watch::Sender<SyncProgress>,
    pub saved: watch::Sender<Saved>,
    pub counts: MessageCounts,
    /// A random ID for this start of the server.
    pub process: String,
    pub cipher: Option<Cipher>,
    /// Decrypts what version 0.1 encrypted, if that version read the secret differently. It is never used to
    /// encrypt.
    pub former_cipher: Option<Cipher>,
    pub proofs: Mutex<Proofs>,
    pub views_error: Mutex<Option<String>>,
    /// The runtime of the thread that talks to Valkey.
    pub runtime: OnceLock<Handle>,
}

/// The state of the cluster after the last round.
#[derive(Clone)]
pub(crate) struct SyncProgress {
    pub state: StreamState,
    /// The last ticket that is in the stream.
    pub sent: u64,
    pub own_id: String,
    pub list: Arc<FrontList>,
    /// When Valkey last listed the fronts.
    pub heard: Instant,
}

/// Whether this front has applied the whole stream, or why it cannot reach Valkey.
#[derive(Clone, PartialEq)]
pub(crate) enum StreamState {
    CatchingUp,
    InStep,
    Down(String),
}

#[derive(Default)]
pub(crate) struct MessageCounts {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub distrusted: AtomicU64,
}

/// What became of changes that were put in the outbox.
pub(crate) struct Posted<F> {
    /// The ticket of the last message.
    ticket: u64,
    /// Whether the other fronts will purge more than was asked.
    scope: PurgeScope,
    /// Waits for the other fronts to apply the changes.
    pub receipt: F,
}

struct ClusterThreads {
    /// Ends the follower. The value says whether the front has stopped, as opposed to being upgraded.
    leave: oneshot::Sender<bool>,
    follower: JoinHandle<()>,
    save: SyncSender<()>,
    journal: JoinHandle<()>,
}

impl Cluster {
    /// Starts the threads, and waits briefly for this front to catch up. The cache is not trusted until it
    /// has.
    pub fn join(valkey: Valkey, setup: ClusterSetup) -> io::Result<Arc<Self>> {
        let ClusterSetup { folder, cache, on_purge, views, ports, clock, log } = setup;
        cache.suspend_trust(valkey.plan.lease);
        let (journal, checkpoint, outbox) = Journal::open(folder, &log);
        let progress = SyncProgress {
            state: StreamState::CatchingUp,
            sent: 0,
            own_id: checkpoint.id.clone(),
            list: Arc::new(FrontList { fronts: checkpoint.others.clone(), ..FrontList::default() }),
            heard: Instant::now(),
        };
        let core = Arc::new(ClusterCore {
            process: crate::random_id(),
            cipher: valkey.plan.secret.as_ref().map(Cipher::new),
            former_cipher: valkey.plan.former_secret.as_ref().map(Cipher::new),
            proofs: Mutex::default(),
            views_error: Mutex::default(),
            runtime: OnceLock::new(),
            valkey,
            cache,
            on_purge,
            ports,
            clock,
            log,
            saved: watch::Sender::new(Saved::default()),
            outbox: outbox.into(),
            reached: Mutex::new((checkpoint.clone(), 0)),
            wakeup: Arc::default(),
            progress: watch::Sender::new(progress),
            counts: MessageCounts::default(),
        });
        let ((leave, left), (started, start)) = (oneshot::channel(), mpsc::channel::<()>());
        let ((save, calls), [one, other]) = (mpsc::sync_channel(1), [core.clone(), core.clone()]);
        let journal = spawn("cluster-journal", move || journal.keep_saving(&one, &calls))?;
        let follower = spawn("cluster", move || {
            if let Err(error) =
                event_loop::run(Clock::system(), run_thread(&other, checkpoint, views, started, left))
            {
                other.progress.send_modify(|progress| progress.state = StreamState::Down(error.to_string()));
            }
        })?;
        let _ = start.recv_timeout(START_TIMEOUT);
        let running = Mutex::new(Some(ClusterThreads { leave, follower, save, journal }));
        Ok(Arc::new(Self { connection: LazyConnection::new(core.valkey.clone()), core, running }))
    }

    /// Sends purges that this front has applied to the others, and waits for them. Fails only if the purges
    /// could be neither sent nor saved, so that a restart would lose them.
    pub async fn purge(&self, purges: Vec<Purge>) -> Result<(PurgeReceipt, PurgeScope), String> {
        let Posted { ticket, scope, receipt } =
            self.post(purges.into_iter().map(Change::Purge), PURGE_TIMEOUT);
        if let Some(running) = &*self.running.lock() {
            // This fails only if a save has been requested already.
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
            _ => Ok((receipt, scope)),
        }
    }

    /// Makes the other fronts invalidate URLs that were written to. This does not wait for any disk.
    pub async fn invalidate(&self, written: Vec<WrittenUrl>) {
        self.post(written.into_iter().map(Change::Write), WRITE_TIMEOUT).receipt.await;
    }

    /// Blocks until the outbox is sent or saved, and the state directory is free for the next server. Unless
    /// `has_stopped`, the lease keeps running, so that purges wait for that next server.
    pub fn leave(&self, has_stopped: bool) {
        let Some(ClusterThreads { leave, follower, save, journal }) = self.running.lock().take() else {
            return;
        };
        let cause = "this server has stopped".to_owned();
        // A thread that panicked has already logged that.
        let _ = (leave.send(has_stopped), follower.join());
        drop(save);
        let _ = journal.join();
        self.core.saved.send_modify(|saved| saved.failure = Some((u64::MAX, cause.clone())));
        self.core.progress.send_modify(|progress| progress.state = StreamState::Down(cause));
    }

    /// Puts changes in the outbox and starts a round. Anything that had to be widened is logged.
    pub(crate) fn post(
        &self,
        changes: impl IntoIterator<Item = Change>,
        timeout: Duration,
    ) -> Posted<impl Future<Output = PurgeReceipt>> {
        // Subscribe first, because the follower refreshes the list of fronts only while somebody waits.
        let progress = self.core.progress.subscribe();
        let (messages, too_long) = change::encode(changes);
        let mut outbox = self.core.outbox.lock();
        let added = messages.into_iter().map(|message| outbox.add(message));
        let (ticket, overflowed) = added.fold((0, false), |all, one| (all.0.max(one.0), all.1 || one.1));
        drop(outbox);
        self.core.wakeup.notify_one();
        let cache = &self.core.cache;
        if overflowed {
            cache.note_widened("every site on the other fronts", "too many were waiting to be sent");
        }
        if let Some(purge) = &too_long {
            let sites = format!("{} on the other fronts", purge.host.as_deref().unwrap_or("every site"));
            cache.note_widened(&sites, "it was too long to be sent");
        }
        let scope = if overflowed || too_long.is_some() { PurgeScope::Widened } else { PurgeScope::AsAsked };
        let receipt = PurgeReceipt::wait(progress, ticket, &self.core.valkey.plan.name, timeout);
        Posted { ticket, scope, receipt }
    }
}

impl ClusterCore {
    pub fn is_connected(&self) -> bool {
        !matches!(self.progress.borrow().state, StreamState::Down(_))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.leave(true);
    }
}

/// The body of the thread that talks to Valkey. It drops `started` when the front has caught up, or has
/// failed to.
async fn run_thread(
    core: &Arc<ClusterCore>,
    checkpoint: Checkpoint,
    views: Arc<Views>,
    started: mpsc::Sender<()>,
    left: oneshot::Receiver<bool>,
) {
    let (mut follower, mut progress) = (Follower::new(core.clone(), checkpoint), core.progress.subscribe());
    let mut exchange = ViewsExchange::new(core.clone(), views);
    core.runtime.get_or_init(Handle::current);
    tokio::task::spawn_local(async move {
        let _ = progress.wait_for(|progress| progress.state != StreamState::CatchingUp).await;
        drop(started);
    });
    let has_stopped = tokio::select! {
        () = follower.run() => true,
        () = exchange.run() => true,
        has_stopped = left => has_stopped.unwrap_or(true),
    };
    let _ = tokio::time::timeout(LEAVE_TIMEOUT, follower.leave(has_stopped)).await;
    // After an upgrade, the next server publishes the last view counts itself.
    if has_stopped && core.is_connected() {
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, exchange.publish_last()).await;
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}
