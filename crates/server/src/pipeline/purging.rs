//! Purging: on request, and by acting on what an origin's answer says about other pages.

use std::fmt;

use forecourt_cache::policy::reports;
use forecourt_cache::{Key, KeyRef, Purge, PurgeCause, PurgeScope, PurgeTarget, Reason, policy};
use forecourt_cluster::{PurgeReceipt, WrittenUrl};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Headers, Request, ResponseHead, Status, name};

use super::{Pipeline, Task, relay};
use crate::client::ClientInfo;
use crate::insight::FallbackKind;
use crate::purge;
use crate::response::Response;

/// The result of applying purges.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Purged {
    /// Which other fronts have applied them, in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<PurgeReceipt>,
    /// More was purged than was asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub widened: bool,
}

impl Purged {
    pub const WIDENED: &str =
        "There was no room to note it as it was, so it was widened to at least its whole site.";

    pub fn is_acknowledged(&self) -> bool {
        self.cluster.as_ref().is_none_or(|receipt| receipt.acknowledged)
    }
}

/// Describes the result in whole sentences, for the client that asked for the purge.
impl fmt::Display for Purged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentences = [
            self.is_acknowledged().then(|| "Purged.".to_owned()),
            self.cluster.as_ref().map(PurgeReceipt::to_string),
            self.widened.then(|| Self::WIDENED.to_owned()),
        ];
        f.write_str(&sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

/// Applies purges to the cache, the jobs and the cluster. When this succeeds, they are in effect and on disk, in
/// whichever server owns the cache.
pub async fn apply(pipeline: &Pipeline, purges: Vec<Purge>, cause: PurgeCause) -> Result<Purged, String> {
    if pipeline.shared.successor.get().is_some() {
        return relay::send_purges(pipeline, purges, &cause).await;
    }
    count_fallback(pipeline, &purges, &cause);
    let here = pipeline.shared.cache.purge(purges.clone(), cause.clone());
    let elsewhere = async {
        let Some(cluster) = &pipeline.shared.cluster else { return Ok(None) };
        cluster.purge(purges.clone()).await.map(Some)
    };
    let of_jobs = pipeline.shared.jobs.purge(&purges);
    let (here, of_jobs, receipt) = tokio::join!(here, Box::pin(of_jobs), Box::pin(elsewhere));
    let outcome = here.map_err(|error| error.to_string()).and_then(|reach| {
        let (cluster, elsewhere) = of_jobs.and(receipt)?.unzip();
        Ok(Purged {
            cluster,
            widened: reach == PurgeScope::Widened || elsewhere == Some(PurgeScope::Widened),
        })
    });
    // The cache may have closed meanwhile.
    let has_retired = pipeline.shared.successor.get().is_some();
    if has_retired { relay::send_purges(pipeline, purges, &cause).await } else { outcome }
}

fn count_fallback(pipeline: &Pipeline, purges: &[Purge], cause: &PurgeCause) {
    let (shared, Some(reason)) = (&pipeline.shared, &cause.fallback) else { return };
    let host = purges.first().and_then(|purge| purge.host.as_ref());
    let site = host.and_then(|host| shared.plan.sites.find(host.as_bytes()));
    shared.fallbacks.count(FallbackKind::Purge, site, reason.clone(), &cause.text, shared.clock.now());
}

/// The cause of the purges that a response leads to: the one that it states, or else its request.
pub fn cause_of(request: &Request, response: &Headers) -> PurgeCause {
    PurgeCause::stated_in(response, || format!("{} {}", request.method.as_str(), request.path()))
}

/// Answers a purge request, if its client may purge.
pub async fn answer(
    pipeline: &Pipeline,
    request: &Request,
    asked: purge::Dialect,
    client: &ClientInfo,
) -> Response {
    let (status, reason, message) = if !client.may_purge(&pipeline.shared.plan) {
        pipeline.warn(
            request,
            Reason::PurgeForbidden,
            format_args!("{} is not in `purge_from`", client.address),
        );
        (403, Reason::PurgeForbidden, Reason::PurgeForbidden.meaning().to_owned())
    } else {
        let sender = || format!("{} {} from {}", request.method.as_str(), request.path(), client.address);
        match purge::read(request, asked, &pipeline.shared.plan) {
            Err(problem) => (400, Reason::BadRequest, problem),
            Ok(purges) => {
                match apply(pipeline, purges, PurgeCause::stated_in(&request.headers, sender)).await {
                    Ok(purged) => {
                        (if purged.is_acknowledged() { 200 } else { 202 }, Reason::Purge, purged.to_string())
                    }
                    Err(error) => (503, Reason::PurgeNotDurable, error),
                }
            }
        }
    };
    if matches!(reason, Reason::BadRequest | Reason::PurgeNotDurable) {
        pipeline.warn(request, reason, &message);
    }
    let (media_type, text) = purge::receipt(asked, status < 300, &message);
    Response::own(Status(status), reason, media_type, text)
}

/// Purges what an origin's response makes out of date: the URL of a write, and whatever its headers announce.
pub async fn after_response(task: &Task<'_>, head: &ResponseHead, is_write: bool, announces_purges: bool) {
    let mut purges = if is_write && head.status.0 < 400 { invalidate(task, head).await } else { Vec::new() };
    if announces_purges {
        purges.extend(purge::announced_in(head, is_write, task.url().host(), &task.shared().plan));
    }
    if !purges.is_empty() {
        apply_or_warn(task, purges, cause_of(task.request, &head.headers)).await;
    }
}

/// A write makes its URL out of date, and those on the same host that its answer points to (RFC 9111 §4.4). If this
/// server has retired, it gives the purges that do the same in its successor.
///
/// An application that reports its changes purges the shared pages itself, so only the writer's own copies go.
async fn invalidate(task: &Task<'_>, head: &ResponseHead) -> Vec<Purge> {
    let (here, shared, mut written) = (task.url(), task.shared(), Vec::new());
    let cause = || cause_of(task.request, &head.headers);
    let is_reported = reports::reports_changes(&head.headers);
    let named = [name::LOCATION, name::CONTENT_LOCATION]
        .into_iter()
        .filter_map(|name| here.join(head.headers.get_str(name)?));
    for url in named.filter(|url| url.host() == here.host()).chain([here.clone()]) {
        let rules = task.site.rules(here.host().as_bytes(), &url.target);
        let keys_of = |target: &str| {
            [Scheme::Http, Scheme::Https]
                .map(|scheme| Key::under(&rules.cache, scheme, here.authority.as_bytes(), target))
        };
        let keys = keys_of(&url.target);
        let minified =
            rules.assets.as_ref().map(|_| keys_of(&forecourt_config::add_minify_mark(&url.target)));
        for keys in [keys].into_iter().chain(minified) {
            let own = keys
                .iter()
                .filter_map(|key| policy::per_visitor_key(key, &task.request.headers, &rules.cache));
            own.for_each(|key| shared.cache.invalidate(&key, cause));
            if !is_reported {
                keys.iter().for_each(|key| shared.cache.invalidate(key, cause));
                let [key, _] = keys;
                written.push(key);
            }
        }
    }
    if !written.is_empty()
        && let Some(cluster) = &shared.cluster
    {
        let named =
            |key: KeyRef| WrittenUrl { authority: key.authority().into(), target: key.target().into() };
        cluster.invalidate(written.iter().map(Key::parts).map(named).collect()).await;
    }
    let purge = |key: &Key| Purge {
        host: Some(here.host().into()),
        selection: PurgeTarget::url(key.parts().target()),
        soft: false,
    };
    written.iter().filter(|_| shared.successor.get().is_some()).map(purge).collect()
}

/// Applies purges, and logs a failure. The response waits for this, so that its visitor's next request finds them done.
pub async fn apply_or_warn(task: &Task<'_>, purges: Vec<Purge>, cause: PurgeCause) {
    if let Err(error) = apply(task.pipeline, purges, cause).await {
        task.warn(Reason::PurgeNotDurable, error);
    }
}
