//! A request that the cache may answer: look it up, and act on what is found until there is a response.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use forecourt_cache::policy::Query;
use forecourt_cache::{
    CacheStatus, Entry, Forward, Lookup, LookupMode, Miss, Reason, ServedFrom, WaitOutcome,
};
use forecourt_wire::url::Url;
use forecourt_wire::{Status, name};

use super::fetch::Fetched;
use super::{Response, Task};

/// After waiting for others this often, a request fetches for itself.
const MAX_WAITS: usize = 4;
/// A copy can vanish between being found and being read. After this many rounds, the cache is left out.
const MAX_ROUNDS: usize = 8;

/// A response, or the role in which to look again.
type Step = ControlFlow<Response, LookupMode>;

impl Task<'_> {
    pub(super) fn through_cache(&self, query: &Query<'_>) -> impl Future<Output = Response> {
        self.through_cache_as(query, LookupMode::Normal)
    }

    pub(super) async fn through_cache_as(&self, query: &Query<'_>, mut role: LookupMode) -> Response {
        for round in 1..=MAX_ROUNDS {
            match self.step(query, role).await {
                Break(mut response) => {
                    self.restore_parameters(&mut response);
                    return response;
                }
                Continue(next) => role = if round < MAX_WAITS { next } else { LookupMode::NoWait },
            }
        }
        Box::pin(self.pass(None, Reason::Damaged)).await
    }

    async fn step(&self, query: &Query<'_>, role: LookupMode) -> Step {
        let cache = &self.shared().cache;
        match cache.lookup(query, role).await {
            Lookup::Fresh(entry) => self.serve(entry, ServedFrom::Hit, None).await,
            Lookup::Stale { entry, reason, refresh } => {
                if refresh {
                    self.refresh_behind(query, &entry);
                }
                self.serve(entry, ServedFrom::Hit, Some(reason)).await
            }
            Lookup::Wait { .. } | Lookup::Fetch { .. } if query.forbids_fetching() => {
                Break(self.pipeline.refuse(
                    Some(self.request),
                    Status(504),
                    Reason::OnlyIfCached,
                    "There is no stored copy.",
                ))
            }
            Lookup::Wait { flight, miss } => {
                self.send_hints(query, role);
                let forward = Forward { collapsed: true, ..Forward::because(miss.reason) };
                match cache.wait(&flight, query).await {
                    WaitOutcome::Shared(entry) => {
                        self.serve(entry, ServedFrom::Forwarded(forward), Some(miss.reason)).await
                    }
                    WaitOutcome::Retry => Continue(LookupMode::Normal),
                    WaitOutcome::Unshared => Continue(LookupMode::NoWait),
                    WaitOutcome::Failed(reason) => match self.fallback(miss) {
                        Some(stale) => self.serve(stale, ServedFrom::Forwarded(forward), Some(reason)).await,
                        None if matches!(reason, Reason::OriginTimeout | Reason::QueueTimeout) => {
                            Break(self.origin_failure(forward, reason))
                        }
                        // The failure may have had to do with the other request, and trying costs little.
                        None => Continue(LookupMode::NoWait),
                    },
                }
            }
            Lookup::Fetch { permit, miss } => {
                self.send_hints(query, role);
                let fetched = self.fetch(query, permit, &miss).await;
                self.answer_with(fetched, miss).await
            }
        }
    }

    async fn answer_with(&self, fetched: Fetched, miss: Miss) -> Step {
        let forward = Forward::because(miss.reason);
        match fetched {
            Fetched::Stored { entry, status } => {
                let forward = Forward { status: Some(status), stored: true, ..forward };
                self.serve(entry, ServedFrom::Forwarded(forward), Some(miss.reason)).await
            }
            Fetched::Unshared { mut answer, status, reason, was_rewritten } => {
                let forward = Forward { status: Some(status), ..forward };
                if let Some(stale) = self.fallback(miss).filter(|_| status.is_outage()) {
                    return self.serve(stale, ServedFrom::Forwarded(forward), Some(reason)).await;
                }
                if self.is_part_of_template(&answer) {
                    drop(answer);
                    return Break(Box::pin(self.pass_whole(reason)).await);
                }
                if was_rewritten && self.wants_range_of(&answer) {
                    drop(answer);
                    return Break(Box::pin(self.pass(None, reason)).await);
                }
                if reason == Reason::NoRoom {
                    self.cut_range(&mut answer);
                }
                Break(self.pass_on(answer, CacheStatus::forwarded(forward, reason), was_rewritten))
            }
            Fetched::Failed(reason) => match self.fallback(miss).filter(|_| reason != Reason::ClientLeft) {
                Some(stale) => self.serve(stale, ServedFrom::Forwarded(forward), Some(reason)).await,
                None => Break(self.origin_failure(forward, reason)),
            },
            Fetched::LostCopy => Continue(LookupMode::NoWait),
        }
    }

    fn fallback(&self, miss: Miss) -> Option<Arc<Entry>> {
        miss.stale.filter(|stale| self.shared().cache.covers_outage(stale))
    }

    async fn serve(&self, entry: Arc<Entry>, source: ServedFrom, reason: Option<Reason>) -> Step {
        Box::pin(self.deliver(entry, source, reason)).await.map_or(Continue(LookupMode::Normal), Break)
    }

    /// The origin never saw the ignored parameters, so a redirect within the site would lose them.
    fn restore_parameters(&self, response: &mut Response) {
        let (head, ignored) = (&mut response.head, &self.rules.cache.ignore_query);
        let Some(location) = head.headers.get_str(name::LOCATION).filter(|_| head.status.is_redirect())
        else {
            return;
        };
        let (here, bare) = (self.url(), |url: &Url| url.host().trim_start_matches("www.").to_owned());
        let dropped: Vec<_> = forecourt_cache::parameters_named(&self.request.target, ignored).collect();
        let has_them = forecourt_cache::parameters_named(location, ignored).next().is_some();
        if dropped.is_empty()
            || has_them
            || here.join(location).is_none_or(|there| bare(&there) != bare(&here))
        {
            return;
        }
        let (address, fragment) = location.split_at(location.find('#').unwrap_or(location.len()));
        let restored = format!(
            "{address}{}{}{fragment}",
            if address.contains('?') { '&' } else { '?' },
            dropped.join("&")
        );
        head.headers.set(name::LOCATION, restored);
    }
}
