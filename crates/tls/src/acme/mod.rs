//! Certificates from an ACME authority (RFC 8555): one for each name, so that one bad DNS record blocks no other.

mod challenges;
mod dns;
mod failure;
mod http;
mod order;
mod renew;
mod renewal_info;
mod shared;
mod store;

use std::sync::Arc;
use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::{Clock, Timestamp};
use instant_acme::ChallengeType;

pub use challenges::AcmeProof;
pub(crate) use challenges::Challenges;
pub use dns::DnsHook;
use failure::OrderFailure;
use http::Http;
use order::Attempt;
pub use renew::{Renewal, RenewalOutcome};
use renewal_info::{RenewalAdvice, RenewalInfoUrl};
use store::{AcmeStore, Issued};

use crate::dir::CertDir;
use crate::identity::Identity;
use crate::local::LocalCa;
use crate::schedule::{self, Backoff, DAY};
use crate::slot::{CertSlot, Issuer};
use crate::{AcmeOptions, POLL, TlsProblem, client_config};

/// Obtains and renews the certificates of all ACME names, one order at a time, and remembers failures.
pub(crate) struct AcmeClient {
    settings: AcmeOptions,
    names: Vec<AcmeName>,
    /// The HTTP client. It is made with the first name, since reading the system's roots takes a while.
    http: Option<Http>,
    /// Holds up all names, after the authority has demanded a wait before any name was mentioned.
    pause: Backoff,
    renewal_info: RenewalInfoUrl,
    store: AcmeStore,
    challenges: Arc<Challenges>,
    began: Timestamp,
    clock: Clock,
    log: Log,
}

struct AcmeName {
    name: String,
    slot: Arc<CertSlot>,
    backoff: Backoff,
    /// What the slot serves, once that is from ACME.
    issued: Option<Issued>,
    advice: RenewalAdvice,
    /// The authority's advice is not followed before this time. Otherwise an authority that always says "now" would
    /// be sent one order after another.
    ignores_advice_until: Timestamp,
    sync: shared::SharingState,
}

impl AcmeClient {
    /// A client without names. It touches neither the disk nor the network.
    pub fn new(
        settings: AcmeOptions,
        dir: CertDir,
        challenges: Arc<Challenges>,
        clock: Clock,
        log: Log,
    ) -> Self {
        let store = AcmeStore::new(dir, &settings.directory);
        let (names, http, pause, renewal_info) = Default::default();
        Self { settings, names, http, pause, renewal_info, store, challenges, began: clock.now(), clock, log }
    }

    /// Whether this authority is asked for the host's certificate.
    pub fn can_get(&self, host: &str) -> bool {
        self.settings.can_get(host)
    }

    /// Adds a name, and returns its slot. The slot starts with the stored certificate, or else with a local one. It
    /// blocks.
    pub fn add(&mut self, name: String, local: &mut LocalCa) -> Result<Arc<CertSlot>, TlsProblem> {
        if self.http.is_none() {
            self.http = Some(Http::new(client_config(self.settings.ca.as_deref())?));
            self.pause = self.store.backoff(None)?;
        }
        let (hosts, now) = (vec![name.clone()], self.clock.now());
        let (identity, issuer, issued) = match self.store.certificate(&name)? {
            Some((identity, issued)) => (identity, Issuer::Acme { obtained: issued.obtained }, Some(issued)),
            None => (local.issue(&hosts, now)?, Issuer::Local { obtained: now, awaits_acme: true }, None),
        };
        let slot = CertSlot::new(hosts, identity, issuer);
        let backoff = self.store.backoff(Some(&name))?;
        // An operator who restarts the server to get a certificate must learn why nothing happens.
        let obstacle = if self.pause.allows(now) { &backoff } else { &self.pause };
        if !obstacle.allows(now)
            && let Some(report) = report(obstacle)
        {
            self.log.warn(format_args!("no new certificate for {name}: {report}"));
        }
        slot.set_error(report(obstacle));
        let (advice, ignores_advice_until, sync) = Default::default();
        self.names.push(AcmeName {
            name,
            slot: slot.clone(),
            backoff,
            issued,
            advice,
            ignores_advice_until,
            sync,
        });
        Ok(slot)
    }

    /// Orders each certificate when it is due. It never returns, unless there are no names. The lock is released
    /// after each name, so that `forecourt renew` waits for one order at most.
    pub async fn run(client: &tokio::sync::Mutex<Self>) {
        let Some(http) = client.lock().await.http.clone() else { return };
        let count = client.lock().await.names.len();
        loop {
            for index in 0..count {
                client.lock().await.maintain(index, &http).await;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn maintain(&mut self, index: usize, http: &Http) {
        self.update_advice(index, http).await;
        match self.challenges.peers.get().cloned() {
            Some(peers) => self.maintain_shared(index, http, &*peers).await,
            None if self.is_due(index) => drop(self.attempt(index, http).await),
            None => {}
        }
    }

    fn is_due(&self, index: usize) -> bool {
        let now = self.clock.now();
        self.pause.allows(now) && self.names[index].is_due(now)
    }

    /// Orders a certificate, and serves it. A failure is logged, and its cause is returned too.
    async fn attempt(&mut self, index: usize, http: &Http) -> Result<(), String> {
        // The operator may ask for a certificate that is not needed. No retry would ever clear that failure from the
        // status, so it is not recorded.
        let is_needed = self.names[index].wants_certificate(self.clock.now());
        let failure = match self.obtain(index, http, is_needed).await {
            Ok((identity, issued)) => {
                self.install(index, identity, issued, "obtained a").await;
                return Ok(());
            }
            Err(failure) => failure,
        };
        let cause = failure.cause.clone();
        if is_needed {
            self.note_failure(index, failure).await;
        } else {
            self.log.warn(format_args!("no new certificate for {}: {cause}", self.names[index].name));
        }
        Err(cause)
    }

    async fn obtain(
        &self,
        index: usize,
        http: &Http,
        is_needed: bool,
    ) -> Result<(Identity, Issued), OrderFailure> {
        let AcmeName { name, slot, backoff, advice, .. } = &self.names[index];
        // The attempt is stored as failed before it starts, so that a server that keeps crashing still backs off. If
        // this cannot be written, neither could the certificate.
        if is_needed {
            let cause = "the last attempt was interrupted".into();
            let interrupted = backoff.after_failure(cause, Duration::ZERO, fastrand::f64(), self.clock.now());
            self.store.save_backoff(Some(name), interrupted).await?;
        }

        let attempt = Attempt {
            name,
            challenge_types: challenge_types(name, self.settings.http_challenge, backoff.failures),
            replaces: advice.renew_at.and_then(|_| renewal_info::certificate_id(&slot.identity())),
            settings: &self.settings,
            http: http.for_attempt(),
            store: &self.store,
            challenges: &self.challenges,
            log: &self.log,
            record: Default::default(),
        };
        let (chain, key) = attempt.run().await?;
        let issued = Issued { obtained: self.clock.now(), chain, key };
        let identity = issued.identity(name).map_err(|cause| {
            OrderFailure::new(format_args!("the authority's answer is of no use: {cause}"))
        })?;
        Ok((identity, issued))
    }

    /// Stores and serves a new certificate. `how` begins the line in the log.
    async fn install(&mut self, index: usize, identity: Identity, issued: Issued, how: &str) {
        let AcmeName { name, slot, .. } = &self.names[index];
        let until = identity.validity.until.to_iso_date();
        let saved = self.store.save_certificate(name, issued.clone()).await;
        if saved.is_ok() {
            self.remember(Some(name), &Backoff::default()).await;
        }
        slot.serve(identity, Issuer::Acme { obtained: issued.obtained });
        self.log.info(format_args!("{how} certificate for {name}, valid until {until}"));
        let trouble =
            saved.err().map(|failure| format!("{}; a restart loses the certificate", failure.cause));
        if let Some(trouble) = &trouble {
            self.log.warn(trouble);
        }
        slot.set_error(trouble);
        let (entry, now) = (&mut self.names[index], self.clock.now());
        if std::mem::take(&mut entry.advice).renew_at.is_some_and(|advised| advised <= now) {
            entry.ignores_advice_until = now + DAY;
        }
        (entry.backoff, entry.issued) = (Backoff::default(), Some(issued));
    }

    async fn note_failure(&mut self, index: usize, failure: OrderFailure) {
        let OrderFailure { cause, demanded_wait, concerns_all } = failure;
        let (before, now) = (&self.names[index].backoff, self.clock.now());
        if concerns_all && !demanded_wait.is_zero() {
            self.pause = Backoff::default().after_failure(cause.clone(), demanded_wait, 0.0, now);
            self.remember(None, &self.pause).await;
            let held_up = self.names.iter().filter(|name| name.is_due(now));
            held_up.for_each(|name| name.slot.set_error(report(&self.pause)));
        }
        self.names[index].backoff = before.after_failure(cause, demanded_wait, fastrand::f64(), now);
        let AcmeName { name, slot, backoff, .. } = &self.names[index];
        self.remember(Some(name), backoff).await;
        let report = report(backoff);
        if let Some(report) = &report {
            self.log.warn(format_args!("no new certificate for {name}: {report}"));
        }
        slot.set_error(report);
    }

    async fn remember(&self, name: Option<&str>, backoff: &Backoff) {
        if let Err(failure) = self.store.save_backoff(name, backoff.clone()).await {
            self.log.warn(failure.cause);
        }
    }
}

impl AcmeName {
    fn is_due(&self, now: Timestamp) -> bool {
        self.backoff.allows(now) && self.wants_certificate(now)
    }

    /// Whether the name has no certificate from ACME, or one that should be renewed.
    fn wants_certificate(&self, now: Timestamp) -> bool {
        let Issuer::Acme { obtained } = self.slot.issuer() else { return true };
        let advised = self.advice.renew_at.map(|advised| advised.max(self.ignores_advice_until));
        schedule::is_renewal_due(self.slot.identity().validity, obtained, advised, now)
    }
}

/// The challenge types to try, best first. HTTP and TLS take turns, since a firewall or a CDN may let only one of
/// them through.
fn challenge_types(name: &str, has_plain_listener: bool, failures: u32) -> &'static [ChallengeType] {
    match (has_plain_listener, failures % 2) {
        _ if name.starts_with('*') => &[ChallengeType::Dns01],
        (false, _) => &[ChallengeType::TlsAlpn01],
        (true, 0) => &[ChallengeType::Http01, ChallengeType::TlsAlpn01],
        (true, _) => &[ChallengeType::TlsAlpn01, ChallengeType::Http01],
    }
}

fn report(backoff: &Backoff) -> Option<String> {
    Some(format!("{}; next attempt at {}", backoff.error.as_ref()?, backoff.retry_at.to_iso_date()))
}
