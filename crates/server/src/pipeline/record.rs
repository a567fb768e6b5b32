//! What the counters and the logs learn about a request.

use std::net::IpAddr;

use forecourt_cache::Reason;
use forecourt_config::{LogFormat, Site};
use forecourt_runtime::Fault;
use forecourt_upstream::Answer;
use forecourt_wire::{Method, Request, Status};

use super::{Hit, Pipeline, Response, Task};
use crate::access_log::Line;
use crate::insight::{Outcome, Served, Sighting};

impl Response {
    /// With no body sent yet.
    pub(crate) fn outcome(&self) -> Outcome {
        Outcome { status: self.head.status, cache: self.cache_status, wait: self.wait, body_bytes: 0 }
    }
}

impl Task<'_> {
    /// Shows an origin's answer to the doctor. `because` is why it was asked, and `refused` why it is not stored.
    #[inline]
    pub(super) fn sight(&self, answer: &mut Answer, because: Reason, refused: Option<Reason>) {
        if self.pipeline.pinned.is_none() && self.pipeline.home.sightings.take() {
            self.add_sighting(answer, because, refused);
        }
    }

    #[inline(never)]
    fn add_sighting(&self, answer: &mut Answer, because: Reason, refused: Option<Reason>) {
        let (request, sample) = (self.request, &self.shared().gear.sample);
        let Some(site) = self.pipeline.site(request) else { return };
        let Some(messages) = sample.messages(site, request, &answer.head) else { return };
        let sighting = Sighting {
            time: self.shared().clock.now(),
            site: site.id,
            rules: self.route.rules.clone(),
            client: self.visit.client,
            scheme: self.visit.scheme,
            rewritten: self.route.rewritten.as_ref().map(|to| to.path.as_str().into()),
            weight: self.pipeline.home.sightings.take_skipped().saturating_add(1),
            times: answer.times,
            body: None,
            because,
            refused,
            messages,
        };
        // A 304 has been given the stored head, but not the body.
        let is_page = request.method == Method::Get && answer.head.status == Status::OK;
        if is_page
            && answer.body.length() != Some(0)
            && !sighting.has_bypassed()
            && !answer.head.is_event_stream()
        {
            sample.add_with_body(sighting, answer);
        } else {
            sample.add(sighting);
        }
    }
}

impl Pipeline {
    /// Counts and logs a request that has been answered. There is none if it could not be read.
    pub(crate) fn record(&self, client: IpAddr, request: Option<&Request>, outcome: &Outcome) {
        if outcome.cache.reason != Some(Reason::Relayed) {
            self.record_for(request.and_then(|request| self.site(request)), client, request, outcome);
        }
    }

    #[inline]
    pub(crate) fn record_hit(&self, client: IpAddr, request: &Request, hit: &Hit, body_bytes: u64) {
        let outcome = Outcome { status: hit.status, cache: hit.cache_status, wait: None, body_bytes };
        self.record_for(Some(hit.site), client, Some(request), &outcome);
    }

    #[inline]
    fn record_for(&self, site: Option<&Site>, client: IpAddr, request: Option<&Request>, outcome: &Outcome) {
        self.counters.count(outcome, site, &self.shared.gear.site_tallies);
        let is_for_tail = self.shared.tail.wants(outcome, &self.home.tail_quota);
        if is_for_tail || self.shared.gear.access_log.is_some() {
            let secrets = site.map(|site| &site.secret_query);
            self.log(&Line { client, request, outcome, secrets }, is_for_tail);
        }
    }

    #[inline(never)]
    fn log(&self, line: &Line, is_for_tail: bool) {
        let (shared, now) = (&*self.shared, self.shared.clock.now());
        let served =
            || Served::new((now, line.client), line.request, line.outcome, line.secrets, &shared.plan);
        if let Some(log) = &shared.gear.access_log {
            let lines = &mut *self.home.log_lines.borrow_mut();
            match shared.plan.access_log_format {
                LogFormat::Combined => lines.add(line, now),
                LogFormat::Json => lines.add_json(&served()),
            }
            log.hand_over_if_full(lines);
        }
        if is_for_tail {
            shared.tail.add(served());
        }
    }

    pub(crate) fn flush_access_log(&self) {
        self.shared
            .gear
            .access_log
            .iter()
            .for_each(|log| log.hand_over(&mut self.home.log_lines.borrow_mut()));
    }

    /// The query is left out, since it may hold a password.
    #[track_caller]
    pub(crate) fn warn(&self, request: &Request, reason: Reason, cause: impl std::fmt::Display) {
        let (method, host) = (request.method.as_str(), request.authority().escape_ascii());
        self.shared.log.warn_about(
            reason.token(),
            format_args!("{}: {method} {host}{:.300}: {cause}", reason.token(), request.path()),
        );
    }

    pub(crate) fn warn_broken_off(&self, request: &Request, fault: &Fault) {
        let reason = match fault {
            Fault::TimedOut => Reason::OriginTimeout,
            Fault::OutOfMemory => Reason::Overloaded,
            _ => Reason::OriginGarbled,
        };
        self.warn(request, reason, format_args!("the response broke off: {fault}"));
    }
}
