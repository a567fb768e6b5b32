//! Certificates from an ACME authority (RFC 8555): one for each name, so that one bad DNS record blocks no other.

mod challenges;
mod failure;
mod http;
mod order;
mod records;
mod together;

use std::sync::Arc;
use std::time::Duration;

use forecourt_runtime::Log;
use forecourt_wire::{Clock, Timestamp};
use instant_acme::ChallengeType;

pub(crate) use challenges::Challenges;
pub use challenges::Proof;
use failure::Failure;
use http::Http;
use order::Attempt;
use records::{Issued, Records};

use crate::folder::Folder;
use crate::identity::Identity;
use crate::local::Authority;
use crate::schedule::{self, Backoff};
use crate::slot::{Issuer, Slot};
use crate::{Acme, POLL, Problem, client_config, names};

/// For a whole order, in real time. The other names wait meanwhile.
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);

/// Decides which name is next, and remembers how it went.
pub(crate) struct Orders {
    settings: Acme,
    names: Vec<Name>,
    /// Made with the first name: reading the system's roots takes a while.
    http: Option<Http>,
    /// Holds up all names, after the authority has asked for patience before we even got to one.
    pause: Backoff,
    records: Records,
    challenges: Arc<Challenges>,
    began: Timestamp,
    clock: Clock,
    log: Log,
}

struct Name {
    name: String,
    slot: Arc<Slot>,
    backoff: Backoff,
    /// What the slot serves, once that is from ACME.
    issued: Option<Issued>,
    contact: together::Contact,
}

impl Orders {
    pub fn new(settings: Acme, folder: Folder, challenges: Arc<Challenges>, clock: Clock, log: Log) -> Self {
        let records = Records::new(folder, &settings.directory);
        let pause = Backoff::default();
        Self {
            settings,
            names: Vec::new(),
            http: None,
            pause,
            records,
            challenges,
            began: clock.now(),
            clock,
            log,
        }
    }

    pub fn can_get(&self, host: &str) -> bool {
        names::is_for_acme(host, &self.settings.directory)
    }

    /// The slot starts with the stored certificate, else with a local one. Blocks.
    pub fn add(&mut self, name: String, local: &mut Authority) -> Result<Arc<Slot>, Problem> {
        if self.http.is_none() {
            self.http = Some(Http::new(client_config(self.settings.ca.as_deref())?));
            self.pause = self.records.backoff(None)?;
        }
        let (hosts, now) = (vec![name.clone()], self.clock.now());
        let (identity, issuer, issued) = match self.records.certificate(&name)? {
            Some((identity, issued)) => (identity, Issuer::Acme { obtained: issued.obtained }, Some(issued)),
            None => (local.issue(&hosts, now)?, Issuer::Local { obtained: now, awaits_acme: true }, None),
        };
        let slot = Slot::new(hosts, identity, issuer);
        let backoff = self.records.backoff(Some(&name))?;
        // Whoever restarts the server to get a certificate must learn why nothing happens.
        let obstacle = if self.pause.allows(now) { &backoff } else { &self.pause };
        if let Some(report) = report(obstacle).filter(|_| !obstacle.allows(now)) {
            self.log.warn(format_args!("no new certificate for {name}: {report}"));
        }
        slot.set_error(report(obstacle));
        self.names.push(Name { name, slot: slot.clone(), backoff, issued, contact: Default::default() });
        Ok(slot)
    }

    /// Never returns, unless there are no names.
    pub async fn run(&mut self) {
        let Some(http) = self.http.clone() else { return };
        loop {
            for place in 0..self.names.len() {
                match self.challenges.peers.get().cloned() {
                    Some(peers) => self.look_after_together(place, &http, &*peers).await,
                    None if self.is_due(place) => self.attempt(place, &http).await,
                    None => {}
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn is_due(&self, place: usize) -> bool {
        let now = self.clock.now();
        self.pause.allows(now) && self.names[place].is_due(now)
    }

    async fn attempt(&mut self, place: usize, http: &Http) {
        match self.obtain(place, http).await {
            Ok((identity, issued)) => self.install(place, identity, issued, "obtained a").await,
            Err(failure) => self.note_failure(place, failure).await,
        }
    }

    async fn obtain(&self, place: usize, http: &Http) -> Result<(Identity, Issued), Failure> {
        let Name { name, backoff, .. } = &self.names[place];
        // Written down as failed before it starts, so that a server that keeps crashing still backs off. And if this
        // cannot be written, neither could the certificate.
        let cause = "the last attempt was interrupted".into();
        let interrupted = backoff.after_failure(cause, Duration::ZERO, fastrand::f64(), self.clock.now());
        self.records.save_backoff(Some(name), interrupted).await?;

        let attempt = Attempt {
            name,
            challenge_types: challenge_types(self.settings.http_challenge, backoff.failures),
            settings: &self.settings,
            http: http.for_attempt(),
            records: &self.records,
            challenges: &self.challenges,
            log: &self.log,
        };
        let outcome = tokio::time::timeout(ORDER_TIMEOUT, attempt.run()).await;
        let (chain, key) = outcome.map_err(|_| Failure::new("the order took more than three minutes"))??;
        let issued = Issued { obtained: self.clock.now(), chain, key };
        let identity = issued
            .identity(name)
            .map_err(|cause| Failure::new(format_args!("the authority's answer is of no use: {cause}")))?;
        Ok((identity, issued))
    }

    /// `how` is for the log.
    async fn install(&mut self, place: usize, identity: Identity, issued: Issued, how: &str) {
        let Name { name, slot, .. } = &self.names[place];
        let until = identity.validity.until.to_iso_date();
        let saved = self.records.save_certificate(name, issued.clone()).await;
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
        (self.names[place].backoff, self.names[place].issued) = (Backoff::default(), Some(issued));
    }

    async fn note_failure(&mut self, place: usize, failure: Failure) {
        let Failure { cause, demanded_wait, concerns_all } = failure;
        let (before, now) = (&self.names[place].backoff, self.clock.now());
        if concerns_all && !demanded_wait.is_zero() {
            self.pause = Backoff::default().after_failure(cause.clone(), demanded_wait, 0.0, now);
            self.remember(None, &self.pause).await;
            let held_up = self.names.iter().filter(|name| name.is_due(now));
            held_up.for_each(|name| name.slot.set_error(report(&self.pause)));
        }
        self.names[place].backoff = before.after_failure(cause, demanded_wait, fastrand::f64(), now);
        let Name { name, slot, backoff, .. } = &self.names[place];
        self.remember(Some(name), backoff).await;
        let report = report(backoff);
        if let Some(report) = &report {
            self.log.warn(format_args!("no new certificate for {name}: {report}"));
        }
        slot.set_error(report);
    }

    async fn remember(&self, name: Option<&str>, backoff: &Backoff) {
        if let Err(failure) = self.records.save_backoff(name, backoff.clone()).await {
            self.log.warn(failure.cause);
        }
    }
}

fn wants_certificate(slot: &Slot, now: Timestamp) -> bool {
    match slot.issuer() {
        Issuer::Acme { obtained } => schedule::is_renewal_due(slot.identity().validity, obtained, now),
        _ => true,
    }
}

impl Name {
    fn is_due(&self, now: Timestamp) -> bool {
        self.backoff.allows(now) && wants_certificate(&self.slot, now)
    }
}

/// Best first. The two take turns, since a firewall or a CDN may let only one of them through.
fn challenge_types(has_plain_listener: bool, failures: u32) -> &'static [ChallengeType] {
    match (has_plain_listener, failures % 2) {
        (false, _) => &[ChallengeType::TlsAlpn01],
        (true, 0) => &[ChallengeType::Http01, ChallengeType::TlsAlpn01],
        (true, _) => &[ChallengeType::TlsAlpn01, ChallengeType::Http01],
    }
}

fn report(backoff: &Backoff) -> Option<String> {
    Some(format!("{}; next attempt at {}", backoff.error.as_ref()?, backoff.retry_at.to_iso_date()))
}
