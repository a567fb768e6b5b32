//! Keeping in step with the stream, round after round.
//!
//! A round that began at some moment, and whose messages have all been applied, lets the cache be trusted for one lease
//! from that moment. Valkey starts the same lease a little later, and until that runs out every purge waits for this
//! front. So when a purge is acknowledged, each front has either applied it or stopped trusting its cache.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use forecourt_cache::LeaseStart;
use forecourt_config::WhenCutOff;

use crate::change::{self, Change};
use crate::cluster::{Core, Link};
use crate::fronts::{Front, Roll};
use crate::journal::Bookmark;
use crate::round::{self, Answer, Ask, Message};
use crate::valkey::{Connection, Unreachable};

const RECONNECT_AFTER: Duration = Duration::from_millis(200);
const MAX_BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

pub struct Follower {
    core: Arc<Core>,
    front: Front,
    /// As of the last round that left the epoch as it was.
    others: Vec<Front>,
    /// Valkey may not know those.
    must_introduce: bool,
    /// The senders of what has been applied since the last round.
    to_wake: BTreeSet<String>,
    /// Its state folder has not been in the cluster before.
    is_newcomer: bool,
    /// The time of this process's first round.
    first_seen: Option<u64>,
    /// The run of Valkey that has been told of `others`.
    known_run: String,
    connection: Option<Connection>,
}

impl Follower {
    pub fn new(core: Arc<Core>, bookmark: Bookmark) -> Self {
        let (Bookmark { id, run, epoch, position, others }, plan) = (bookmark, &core.valkey.plan);
        let is_newcomer = epoch.is_empty();
        let front = Front {
            id,
            name: plan.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            process: core.process.clone(),
            seal: core.seal.as_ref().map(|seal| seal.id.clone()).unwrap_or_default(),
            epoch,
            position,
            lease: plan.lease.as_millis() as u64,
            ..Front::default()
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

    /// It never returns, and may be dropped at any point.
    pub async fn run(&mut self) {
        loop {
            let Err(Unreachable(cause)) = self.follow().await;
            self.connection = None;
            self.note_failure(cause);
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    /// Sends what is left. A front that has stopped is not waited for; the successor of one that has retired is.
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
                let _ = tokio::time::timeout(self.pause(), self.core.bell.notified()).await;
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Unreachable> {
        let valkey = &self.core.valkey;
        let mut connection = valkey.connect(self.core.bell.clone()).await?;
        self.front.run = connection.run_id().await?;
        self.must_introduce |= self.front.run != self.known_run;
        connection.subscribe(&valkey.key("bell")).await?;
        connection.subscribe(&valkey.key(&format!("bell:{}", self.front.id))).await?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Says whether another should follow at once.
    async fn round(&mut self, is_first: bool) -> Result<bool, Unreachable> {
        let (outgoing, through) = self.core.outbox.lock().batch();
        let wants_fronts = is_first || !outgoing.is_empty() || self.wants_fronts();
        let ask = Ask {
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
        let answer = round::run(connection.expect("it has connected"), &ask, &outgoing).await?;
        let Some(Answer { roll, is_settled, messages }) = answer else {
            self.core.log.warn("another front has a copy of this state folder, so this one takes a new ID");
            self.front.id = crate::random_id();
            return Ok(true);
        };
        self.core.outbox.lock().note_sent(through);
        self.core.counts.sent.fetch_add(outgoing.len() as u64, Relaxed);
        self.to_wake.clear();
        self.first_seen.get_or_insert(roll.now);
        if roll.epoch != self.front.epoch {
            self.take_up_epoch(&roll);
            return Ok(true);
        }
        let before = self.front.position.clone();
        self.apply(messages, &roll.last);
        let is_at_end = self.front.position == roll.last;
        let is_in_step = is_settled && is_at_end;
        if is_in_step {
            self.trust(began);
        }
        if wants_fronts {
            self.note_fronts(roll, through);
        }
        self.note_progress(is_at_end.then_some(through), is_in_step);
        Ok(self.front.position != before || self.core.outbox.lock().unsent() > 0)
    }

    /// Not at every round, or a purge would cost the square of their number.
    fn wants_fronts(&self) -> bool {
        let is_old = self.core.progress.borrow().heard.elapsed() >= self.pause();
        is_old || self.must_introduce || self.core.progress.receiver_count() > 0
    }

    /// Valkey's time when it last listed the fronts, plus what has passed since by our monotonic clock.
    fn expected_time(&self) -> u64 {
        let progress = self.core.progress.borrow();
        match progress.roll.now {
            0 => 0,
            then => then + progress.heard.elapsed().as_millis() as u64,
        }
    }

    fn pause(&self) -> Duration {
        (self.core.valkey.plan.lease / 5).min(MAX_BETWEEN_ROUNDS)
    }

    /// Those that are long gone, and the one whose state folder this front has replaced.
    fn to_forget(&self) -> Vec<String> {
        let roll = self.core.progress.borrow().roll.clone();
        let is_former_self = |front: &Front| {
            self.is_newcomer && front.name == self.front.name && Some(front.seen) < self.first_seen
        };
        let gone = roll.fronts.iter().filter(|front| front.is_long_gone(roll.now) || is_former_self(front));
        gone.filter(|front| front.id != self.front.id).map(|front| front.id.clone()).collect()
    }

    /// Nobody who waits learns of this round, since Valkey's list may lack fronts that still hold a lease.
    fn take_up_epoch(&mut self, roll: &Roll) {
        if self.front.epoch.is_empty() {
            self.core.log.info("this front is new to the cluster, so it begins with an empty cache");
            drop(self.core.cache.purge(vec![change::everything()]));
        } else {
            self.distrust("Valkey has lost the stream of purges, or may have lost a part of it");
        }
        (self.front.epoch, self.front.position) = (roll.epoch.clone(), roll.last.clone());
        self.must_introduce = true;
    }

    fn apply(&mut self, messages: Vec<Message>, last: &str) {
        let mut has_gap = messages.is_empty() && self.front.position != last;
        for message in messages {
            has_gap |= message.after != self.front.position;
            if has_gap {
                break;
            }
            if message.process != self.front.process {
                self.obey(&message.body);
                self.to_wake.insert(message.from);
            }
            self.front.position = message.id;
        }
        if has_gap {
            self.distrust("the stream of purges has been trimmed past what this front had read");
            self.front.position = last.into();
        }
    }

    /// The cache's own writer takes it to the disk. A crash before then only means reading it again.
    fn obey(&self, message: &[u8]) {
        self.core.counts.received.fetch_add(1, Relaxed);
        let Some(changes) = change::decode(message) else {
            return self.distrust("another front has sent a purge that this release cannot read");
        };
        let mut purges = Vec::new();
        for change in changes {
            match change {
                Change::Purge(purge) => purges.push(purge),
                Change::Proof(sealed) => self.core.take_proof(&sealed),
                Change::Write(written) => written.apply(&self.core.cache, &self.core.ports),
            }
        }
        self.purge(purges);
    }

    fn purge(&self, purges: Vec<forecourt_cache::Purge>) {
        drop(self.core.cache.purge(purges.clone()));
        (self.core.on_purge)(&purges);
    }

    fn distrust(&self, why: &str) {
        self.purge(vec![change::everything()]);
        self.core.counts.distrusted.fetch_add(1, Relaxed);
        self.core.log.warn(format_args!("the cache was dropped, because {why}"));
    }

    fn trust(&self, began: LeaseStart) {
        let plan = &self.core.valkey.plan;
        // A little short, for clocks that are coarse or run at different speeds.
        let lease = plan.lease - plan.lease / 32;
        match plan.when_cut_off {
            WhenCutOff::Serve => self.core.cache.trust_always(),
            policy => self.core.cache.trust_from(began, lease, policy == WhenCutOff::Refetch),
        }
    }

    fn note_fronts(&mut self, roll: Roll, sent: u64) {
        self.others = roll.fronts.iter().filter(|front| front.id != self.front.id).cloned().collect();
        (self.must_introduce, self.known_run) = (false, self.front.run.clone());
        self.core.progress.send_modify(|progress| {
            progress.own_id.clone_from(&self.front.id);
            (progress.sent, progress.roll, progress.heard) = (sent, Arc::new(roll), Instant::now());
        });
    }

    /// `covered` is a ticket that it has read past.
    fn note_progress(&self, covered: Option<u64>, is_in_step: bool) {
        let mut reached = self.core.reached.lock();
        *reached = (self.bookmark(), covered.unwrap_or(reached.1));
        drop(reached);
        if matches!(self.core.progress.borrow().link, Link::Down(_)) {
            self.core.log.info(format_args!("{} answers again", self.core.valkey.plan.url));
        }
        let link = if is_in_step { Link::InStep } else { Link::CatchingUp };
        self.core.progress.send_modify(|progress| progress.link = link);
    }

    /// Without what changes at every round, so that an idle front writes nothing.
    fn bookmark(&self) -> Bookmark {
        const HOUR: u64 = 3_600_000;
        let lasting = |front: &Front| Front {
            seen: front.seen / HOUR * HOUR,
            expires: 0,
            epoch: String::new(),
            position: String::new(),
            ..front.clone()
        };
        let Front { id, run, epoch, position, .. } = self.front.clone();
        Bookmark { id, run, epoch, position, others: self.others.iter().map(lasting).collect() }
    }

    fn note_failure(&self, cause: String) {
        if !matches!(&self.core.progress.borrow().link, Link::Down(known) if *known == cause) {
            self.core.log.warn(format_args!(
                "cannot use {}: {cause}; purges apply here, and are sent when it is back",
                self.core.valkey.plan.url
            ));
        }
        self.core.progress.send_modify(|progress| progress.link = Link::Down(cause));
    }
}
