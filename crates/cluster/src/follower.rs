//! Keeps this front in step with the stream of changes, one round after another.
//!
//! Once all the messages of a round have been applied, the cache is trusted for one lease from the moment
//! that round began. Valkey starts the same lease a little later, and until it runs out every purge waits for
//! this front. So when a purge is acknowledged, each front has either applied it or stopped trusting its
//! cache.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use forecourt_cache::{LeaseStart, Purge, PurgeCause};
use forecourt_config::WhenCutOff;

use crate::change::{self, Change};
use crate::cluster::{ClusterCore, StreamState};
use crate::fronts::{FrontList, FrontRecord};
use crate::journal::Checkpoint;
use crate::round::{self, RoundReply, RoundRequest, StreamMessage};
use crate::valkey::{Unreachable, ValkeyConnection};

const RECONNECT_AFTER: Duration = Duration::from_millis(200);
const MAX_BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

/// The task that runs the rounds.
pub struct Follower {
    core: Arc<ClusterCore>,
    front: FrontRecord,
    /// The other fronts, as of the last round that did not change the epoch.
    others: Vec<FrontRecord>,
    /// Valkey may have forgotten `others`, so the next round must list them.
    must_introduce: bool,
    /// The fronts whose messages were applied since the last round, and which wait to hear that.
    to_wake: BTreeSet<String>,
    /// This state directory has not been in the cluster before.
    is_newcomer: bool,
    /// The time of this process's first round.
    first_seen: Option<u64>,
    /// The `run_id` of the Valkey process that has been told about `others`.
    known_run: String,
    connection: Option<ValkeyConnection>,
}

impl Follower {
    pub fn new(core: Arc<ClusterCore>, checkpoint: Checkpoint) -> Self {
        let (Checkpoint { id, run, epoch, position, others }, plan) = (checkpoint, &core.valkey.plan);
        let is_newcomer = epoch.is_empty();
        let front = FrontRecord {
            id,
            name: plan.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            process: core.process.clone(),
            seal: core.cipher.as_ref().map(|seal| seal.id.clone()).unwrap_or_default(),
            epoch,
            position,
            lease: plan.lease.as_millis() as u64,
            ..FrontRecord::default()
        };
        Self {
            core,
            front,
            others,
            must_introduce: false,
            to_wake: BTreeSet::new(),
            is_newcomer,
            first_seen: None,
            known_run: run,
            connection: None,
        }
    }

    /// Runs rounds, and reconnects after failures. The future never ends, and may be dropped at any point.
    pub async fn run(&mut self) {
        loop {
            let Err(Unreachable(cause)) = self.follow().await;
            self.connection = None;
            self.note_failure(cause);
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    /// Sends what is left in the outbox. Purges stop waiting for a front that has stopped, but keep waiting
    /// for one that is being upgraded.
    pub async fn leave(&mut self, has_stopped: bool) {
        self.front.has_stopped = has_stopped;
        while self.connection.is_some() && self.round(true).await.is_ok() {
            if self.core.outbox.lock().unsent() == 0 {
                return;
            }
        }
    }

    async fn follow(&mut self) -> Result<std::convert::Infallible, Unreachable> {
        let mut is_first = true;
        loop {
            if is_first {
                self.connect().await?;
            }
            let (id, has_more) = (self.front.id.clone(), self.round(is_first).await?);
            is_first = id != self.front.id;
            if !has_more {
                let _ = tokio::time::timeout(self.pause(), self.core.wakeup.notified()).await;
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Unreachable> {
        let valkey = &self.core.valkey;
        let mut connection = valkey.connect(self.core.wakeup.clone()).await?;
        self.front.run = connection.run_id().await?;
        self.must_introduce |= self.front.run != self.known_run;
        connection.subscribe(&valkey.key("bell")).await?;
        connection.subscribe(&valkey.key(&format!("bell:{}", self.front.id))).await?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Runs one round. Returns whether another should follow at once.
    async fn round(&mut self, is_first: bool) -> Result<bool, Unreachable> {
        let (outgoing, through) = self.core.outbox.lock().batch();
        let wants_fronts = is_first || !outgoing.is_empty() || self.wants_fronts();
        let request = RoundRequest {
            wants_fronts,
            front: &self.front,
            is_first,
            remembered: if self.must_introduce { &self.others } else { &[] },
            forget: self.to_forget(),
            wake: &self.to_wake,
            bell: &self.core.valkey.key("bell"),
            expected_time: self.expected_time(),
        };
        let (began, connection) = (LeaseStart::now(&self.core.clock), self.connection.as_mut());
        let answer = round::run(connection.expect("it has connected"), &request, &outgoing).await?;
        let Some(RoundReply { list, is_settled, messages }) = answer else {
            self.core.log.warn("another front has a copy of this state folder, so this one takes a new ID");
            self.front.id = crate::random_id();
            return Ok(true);
        };
        self.core.outbox.lock().note_sent(through);
        self.core.counts.sent.fetch_add(outgoing.len() as u64, Relaxed);
        self.to_wake.clear();
        self.first_seen.get_or_insert(list.now);
        if list.epoch != self.front.epoch {
            self.adopt_epoch(&list);
            return Ok(true);
        }
        let before = self.front.position.clone();
        self.apply(messages, &list);
        let is_at_end = self.front.position == list.last;
        let is_in_step = is_settled && is_at_end;
        if is_in_step {
            self.trust(began);
        }
        if wants_fronts {
            self.note_fronts(list, through);
        }
        self.note_progress(is_at_end.then_some(through), is_in_step);
        Ok(self.front.position != before || self.core.outbox.lock().unsent() > 0)
    }

    /// Whether to ask for the list of fronts. Asking in every round would make the cost of a purge quadratic
    /// in their number.
    fn wants_fronts(&self) -> bool {
        let is_old = self.core.progress.borrow().heard.elapsed() >= self.pause();
        is_old || self.must_introduce || self.core.progress.receiver_count() > 0
    }

    /// Valkey's time when it last listed the fronts, plus what has passed since by our monotonic clock.
    fn expected_time(&self) -> u64 {
        let progress = self.core.progress.borrow();
        match progress.list.now {
            0 => 0,
            then => then + progress.heard.elapsed().as_millis() as u64,
        }
    }

    fn pause(&self) -> Duration {
        (self.core.valkey.plan.lease / 5).min(MAX_BETWEEN_ROUNDS)
    }

    /// The fronts to remove from Valkey's list: those that are long gone, and the one whose state directory
    /// this front has replaced.
    fn to_forget(&self) -> Vec<String> {
        let list = self.core.progress.borrow().list.clone();
        let is_former_self = |front: &FrontRecord| {
            self.is_newcomer && front.name == self.front.name && Some(front.seen) < self.first_seen
        };
        let gone = list.fronts.iter().filter(|front| front.is_long_gone(list.now) || is_former_self(front));
        gone.filter(|front| front.id != self.front.id).map(|front| front.id.clone()).collect()
    }

    /// Drops the cache and starts at the end of a new stream. Waiting purges are not told about this round,
    /// because Valkey's list may lack fronts that still hold a lease.
    fn adopt_epoch(&mut self, list: &FrontList) {
        if self.front.epoch.is_empty() {
            self.core.log.info("this front is new to the cluster, so it begins with an empty cache");
            drop(
                self.core
                    .cache
                    .purge(vec![change::everything()], PurgeCause::new("this front has joined the cluster")),
            );
        } else {
            self.drop_cache("Valkey has lost the stream of purges, or may have lost a part of it");
        }
        (self.front.epoch, self.front.position) = (list.epoch.clone(), list.last.clone());
        self.must_introduce = true;
    }

    fn apply(&mut self, messages: Vec<StreamMessage>, list: &FrontList) {
        let last = list.last.as_str();
        let mut has_gap = messages.is_empty() && self.front.position != last;
        for message in messages {
            has_gap |= message.after != self.front.position;
            if has_gap {
                break;
            }
            if message.process != self.front.process {
                self.apply_message(&message.body, self.cause_from(&message.from, list));
                self.to_wake.insert(message.from);
            }
            self.front.position = message.id;
        }
        if has_gap {
            self.drop_cache("the stream of purges has been trimmed past what this front had read");
            self.front.position = last.into();
        }
    }

    /// Names the front with this ID as the cause of purges. Only some rounds list the fronts, so the last list counts too.
    fn cause_from(&self, id: &str, list: &FrontList) -> PurgeCause {
        let progress = self.core.progress.borrow();
        let sender = list.fronts.iter().chain(&progress.list.fronts).find(|front| front.id == id);
        PurgeCause::new(sender.map_or("another front".into(), |front| format!("the front {}", front.name)))
    }

    /// Applies another front's message. The cache's writer thread saves the result later; after a crash
    /// before then, the message is simply read again.
    fn apply_message(&self, message: &[u8], cause: PurgeCause) {
        self.core.counts.received.fetch_add(1, Relaxed);
        let Some(changes) = change::decode(message) else {
            return self.drop_cache("another front has sent a purge that this release cannot read");
        };
        let mut purges = Vec::new();
        for change in changes {
            match change {
                Change::Purge(purge) => purges.push(purge),
                Change::Proof(sealed) => self.core.take_proof(&sealed),
                Change::Write(written) => written.apply(&self.core.cache, &self.core.ports, &cause),
            }
        }
        self.purge(purges, cause);
    }

    fn purge(&self, purges: Vec<Purge>, cause: PurgeCause) {
        drop(self.core.cache.purge(purges.clone(), cause));
        (self.core.on_purge)(&purges);
    }

    fn drop_cache(&self, why: &str) {
        self.purge(vec![change::everything()], PurgeCause::new(why));
        self.core.counts.distrusted.fetch_add(1, Relaxed);
        self.core.log.warn(format_args!("the cache was dropped, because {why}"));
    }

    fn trust(&self, began: LeaseStart) {
        let plan = &self.core.valkey.plan;
        // Shorten the lease a little, for clocks that are coarse or run at different speeds.
        let lease = plan.lease - plan.lease / 32;
        match plan.when_cut_off {
            WhenCutOff::Serve => self.core.cache.trust_always(),
            policy => self.core.cache.trust_from(began, lease, policy == WhenCutOff::Refetch),
        }
    }

    fn note_fronts(&mut self, list: FrontList, sent: u64) {
        self.others = list.fronts.iter().filter(|front| front.id != self.front.id).cloned().collect();
        (self.must_introduce, self.known_run) = (false, self.front.run.clone());
        self.core.progress.send_modify(|progress| {
            progress.own_id.clone_from(&self.front.id);
            (progress.sent, progress.list, progress.heard) = (sent, Arc::new(list), Instant::now());
        });
    }

    /// Publishes the result of a round. `covered` is a ticket of our own that the follower has read past.
    fn note_progress(&self, covered: Option<u64>, is_in_step: bool) {
        let mut reached = self.core.reached.lock();
        *reached = (self.checkpoint(), covered.unwrap_or(reached.1));
        drop(reached);
        if matches!(self.core.progress.borrow().state, StreamState::Down(_)) {
            self.core.log.info(format_args!("{} answers again", self.core.valkey.plan.url));
        }
        let state = if is_in_step { StreamState::InStep } else { StreamState::CatchingUp };
        self.core.progress.send_modify(|progress| progress.state = state);
    }

    /// What to save to disk. Fields that change in every round are left out, so that an idle front writes
    /// nothing.
    fn checkpoint(&self) -> Checkpoint {
        const HOUR: u64 = 3_600_000;
        let lasting = |front: &FrontRecord| FrontRecord {
            seen: front.seen / HOUR * HOUR,
            expires: 0,
            epoch: String::new(),
            position: String::new(),
            ..front.clone()
        };
        let FrontRecord { id, run, epoch, position, .. } = self.front.clone();
        Checkpoint { id, run, epoch, position, others: self.others.iter().map(lasting).collect() }
    }

    fn note_failure(&self, cause: String) {
        if !matches!(&self.core.progress.borrow().state, StreamState::Down(known) if *known == cause) {
            self.core.log.warn(format_args!(
                "cannot use {}: {cause}; purges apply here, and are sent when it is back",
                self.core.valkey.plan.url
            ));
        }
        self.core.progress.send_modify(|progress| progress.state = StreamState::Down(cause));
    }
}
