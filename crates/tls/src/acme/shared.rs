//! Getting a certificate together with other fronts. The front that holds a name's lock, its *turn*, orders the
//! certificate, and the others take it over.
//!
//! Each front keeps what it serves on its own disk, and shares it again whenever the shared record is older or gone.
//! Failures are shared too, since the authority limits them by name.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::http::Http;
use super::store::Issued;
use super::{AcmeClient, AcmeName, report};
use crate::AcmePeers;
use crate::schedule::Backoff;
use crate::slot::Issuer;

const FORMAT: u32 = 1;
/// How often a name that is not due is compared with the shared record.
const COMPARE_EVERY: Duration = Duration::from_secs(5);
/// A front that dies with the turn holds up the others for this long.
const TURN: Duration = Duration::from_secs(20);
/// A front that is cut off from the others for this long orders by itself. A second certificate does less harm than
/// none.
const ALONE_AFTER: Duration = Duration::from_secs(600);

/// How the sharing of one name's certificate stands.
#[derive(Default)]
pub(super) struct SharingState {
    compared: Option<Instant>,
    /// Since when a name that is due has been unable to reach the other fronts, in ticks of the monotonic clock.
    waiting_since: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct SharedRecord<T> {
    format: u32,
    content: T,
}

impl AcmeClient {
    /// Compares one name's certificate with the shared one, and orders a new one if it is due and this front gets the
    /// turn.
    pub(super) async fn maintain_shared(&mut self, index: usize, http: &Http, peers: &dyn AcmePeers) {
        let (is_due, now) = (self.is_due(index), self.clock.ticks());
        if !is_due && self.names[index].sync.compared.is_some_and(|last| last.elapsed() < COMPARE_EVERY) {
            return;
        }
        self.names[index].sync.compared = Some(Instant::now());
        let outcome = self.order_in_turn(index, http, peers).await;
        let is_due = self.is_due(index);
        let AcmeName { slot, backoff, sync, .. } = &mut self.names[index];
        match outcome {
            Err(cause) if is_due => {
                slot.set_error(Some(format!("waiting for the other fronts: {cause}")));
                if Duration::from_millis(now - *sync.waiting_since.get_or_insert(now)) >= ALONE_AFTER {
                    sync.waiting_since = None;
                    drop(self.attempt(index, http).await);
                }
            }
            Err(_) => {}
            Ok(()) => {
                if sync.waiting_since.take().is_some() {
                    slot.set_error(report(backoff));
                }
            }
        }
    }

    async fn order_in_turn(
        &mut self,
        index: usize,
        http: &Http,
        peers: &dyn AcmePeers,
    ) -> Result<(), String> {
        self.compare(index, peers).await?;
        let turn = self.store.shared_name("order", &self.names[index].name);
        if !self.is_due(index) || !peers.take_turn(&turn, TURN).await? {
            return Ok(());
        }
        let order = async {
            // The last holder may have finished just now.
            self.compare(index, peers).await?;
            if self.is_due(index) {
                drop(self.attempt(index, http).await);
                self.compare(index, peers).await?;
            }
            Ok(())
        };
        keeping_turn(peers, &turn, order).await
    }

    /// Orders a certificate that the operator has asked for, and shares it. A front that is cut off orders by itself.
    pub(super) async fn renew_shared(
        &mut self,
        index: usize,
        http: &Http,
        peers: &dyn AcmePeers,
    ) -> Result<(), String> {
        let turn = self.store.shared_name("order", &self.names[index].name);
        if peers.take_turn(&turn, TURN).await == Ok(false) {
            return Err("another front is ordering this certificate just now".into());
        }
        let order = async {
            let outcome = self.attempt(index, http).await;
            // If this fails, the next comparison shares the certificate.
            let _ = self.compare(index, peers).await;
            outcome
        };
        keeping_turn(peers, &turn, order).await
    }

    /// Takes over the shared certificate if it is newer than ours, and shares ours if that is newer.
    async fn compare(&mut self, index: usize, peers: &dyn AcmePeers) -> Result<(), String> {
        let name = self.names[index].name.clone();
        let record = self.store.shared_name("certificate", &name);
        let theirs = read::<Issued>(peers, &record).await?;
        let theirs = theirs.and_then(|issued| Some((issued.identity(&name).ok()?, issued)));
        // The time of the order only breaks a tie, since it is by another machine's clock.
        let their_rank = theirs.as_ref().map(|(identity, issued)| (identity.validity.from, issued.obtained));
        let slot = &self.names[index].slot;
        let own_rank = match slot.issuer() {
            Issuer::Acme { obtained } => Some((slot.identity().validity.from, obtained)),
            _ => None,
        };
        if their_rank > own_rank
            && let Some((identity, issued)) = theirs
        {
            self.install(index, identity, issued, "took over another front's").await;
        } else if own_rank > their_rank
            && let Some(issued) = &self.names[index].issued
        {
            write(peers, &record, issued).await?;
        }
        self.compare_failures(index, peers).await
    }

    /// Takes over or shares the later retry time. The record is about one certificate's renewal, so failures before
    /// the last success do not count.
    async fn compare_failures(&mut self, index: usize, peers: &dyn AcmePeers) -> Result<(), String> {
        if !self.names[index].wants_certificate(self.clock.now()) {
            return Ok(());
        }
        let AcmeName { name, slot, backoff, issued, .. } = &mut self.names[index];
        let since = issued.as_ref().map_or(0, |issued| issued.obtained.0);
        let record = self.store.shared_name(&format!("failures-{since}"), name);
        let theirs = read::<Backoff>(peers, &record).await?;
        // A failure from the future would always look newer than ours, and would end every pause between two orders.
        let theirs = theirs.filter(|theirs| !theirs.is_from_the_future(self.clock.now())).unwrap_or_default();
        if backoff.is_from_the_future(self.clock.now()) {
            *backoff = Backoff::default();
        }
        // Failures from before this front started are ignored. An operator who has fixed the cause and restarted
        // wants it to try.
        if theirs.retry_at > backoff.retry_at && theirs.failed_at >= self.began {
            slot.set_error(report(&theirs));
            *backoff = theirs;
        } else if theirs.retry_at < backoff.retry_at {
            write(peers, &record, backoff).await?;
        }
        Ok(())
    }
}

/// Runs `work` while extending a turn that this front has taken, and then gives the turn back.
async fn keeping_turn<T>(peers: &dyn AcmePeers, turn: &str, work: impl Future<Output = T>) -> T {
    let keep_turn = async {
        loop {
            tokio::time::sleep(TURN / 4).await;
            // Losing the turn costs a second certificate at worst.
            let _ = peers.take_turn(turn, TURN).await;
        }
    };
    let outcome = tokio::select! { outcome = work => outcome, never = keep_turn => never };
    // A turn that cannot be given back runs out by itself.
    let _ = peers.take_turn(turn, Duration::ZERO).await;
    outcome
}

/// Reads a shared record. What a later release has written is an error, so that it is not written over.
async fn read<T: DeserializeOwned>(peers: &dyn AcmePeers, name: &str) -> Result<Option<T>, String> {
    let Some(json) = peers.read(name).await? else { return Ok(None) };
    let shared =
        serde_json::from_slice::<SharedRecord<T>>(&json).ok().filter(|shared| shared.format == FORMAT);
    Ok(Some(shared.ok_or("another front has written in a format that this release cannot read")?.content))
}

async fn write(peers: &dyn AcmePeers, name: &str, content: impl Serialize) -> Result<(), String> {
    let json =
        serde_json::to_vec(&SharedRecord { format: FORMAT, content }).expect("our records are plain structs");
    peers.write(name, json).await
}
