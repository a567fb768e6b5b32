//! The step after the guards: deciding what to do with a request, and on the full path doing it.
//!
//! The fast path serves only the kinds of action that it names. A new kind of action therefore takes the full
//! path until somebody teaches the fast path about it.

use forecourt_cache::policy::{DetachedQuery, Query, Visitor};
use forecourt_cache::{LookupMode, Reason};
use forecourt_config::Site;
use forecourt_runtime::Body;
use forecourt_wire::{Request, name};

use super::anonymous_first::{self, StrangerFirst};
use super::logged_in::{self, LoggedInRequest};
use super::resolve::{Responder, Route};
use super::{Task, cached, esi, local, mount, pass, pooling, writes};
use crate::client::ClientInfo;
use crate::guards::GuardProof;
use crate::jobs::{JobRequest, Submission};
use crate::response::Response;

/// What to do with a request that has passed its guards.
#[allow(clippy::large_enum_variant, reason = "a box for the query would make every hit allocate")]
pub enum Action {
    /// Queue the request as a background job, or give out a job's result.
    Job(Box<JobRequest>),
    /// Answer from the site's `views_api`.
    ViewCounts { is_open: bool },
    /// Send a file, a redirect or a fixed response.
    Local,
    /// Try to give a logged-in visitor the page that anonymous visitors get (`cache.shell`).
    Shell,
    /// Try to give a logged-in visitor the file that strangers get (`cache.anonymous_first`).
    AnonymousFirst(Box<StrangerFirst>),
    /// Give a logged-in visitor the copy of their class (`cache.logged_in`).
    LoggedIn(Box<LoggedInRequest>),
    /// Look the request up in the cache, and fetch it on a miss.
    Cache(DetachedQuery),
    /// Send the request to the origin, past the cache, for this reason.
    Pass(Reason),
}

/// Removes from a request what neither the cache nor the origin may see. What it asks of the job queue is read first,
/// and returned. What `forward_auth` says about the user is added last, so that nothing from the client can remove it.
#[inline]
pub fn prepare(
    request: &mut Request,
    client: &ClientInfo,
    site: &Site,
    route: &Route,
    proof: &mut GuardProof,
) -> Option<Box<JobRequest>> {
    let secret = route.job_secret.as_deref();
    let job =
        if client.is_direct() { JobRequest::of(request, secret, &route.rules, proof.user()) } else { None };
    proof.strip_credentials(request);
    clean(request, client, route);
    if !site.identity_headers.is_empty() {
        request.headers.retain(|name, _| !site.identity_headers.contains(name));
        if let Some(identity) = proof.identity().filter(|_| !matches!(route.responder, Responder::Mount(..)))
        {
            identity.add_to(&mut request.headers);
        }
    }
    job
}

/// Removes the headers that the origin of this route must not get from this client.
#[inline]
pub fn clean(request: &mut Request, client: &ClientInfo, route: &Route) {
    client.remove_unsafe_headers(request, route.script().is_none());
    if matches!(route.responder, Responder::Mount(..)) {
        mount::make_anonymous(&mut request.headers);
    }
}

/// Decides what to do with a request. `job` comes from [`prepare`].
#[inline]
pub fn decide(task: &Task, job: Option<Box<JobRequest>>, body: Option<&Body>) -> Action {
    let views_api = task.site.views_api.as_ref().filter(|api| api.is_at(task.request.path()));
    match (job, views_api) {
        // A request for a result skips `signed` and usually `rate`, so it may return only that result.
        (Some(job), _) if job.is_for_result() => Action::Job(job),
        (_, Some(api)) => Action::ViewCounts { is_open: api.open },
        (Some(job), None) if task.route.asks_origin() => Action::Job(job),
        _ => for_page(task, body),
    }
}

/// The action for an ordinary request, which is neither about jobs nor about view counts.
#[inline]
pub fn for_page(task: &Task, body: Option<&Body>) -> Action {
    if !task.route.asks_origin() {
        Action::Local
    } else if body.is_none() && esi::wants_shell(task) {
        Action::Shell
    } else {
        cache_or_pass(task, body)
    }
}

/// The action for a request that is for an origin.
#[inline]
pub fn cache_or_pass(task: &Task, body: Option<&Body>) -> Action {
    match task.query() {
        Ok(_) if task.request.headers.has(name::UPGRADE) => Action::Pass(Reason::Upgrade),
        Ok(_) if has_content(body) => Action::Pass(Reason::RequestBody),
        Ok(query) if query.visitor == Visitor::Anonymous => Action::Cache(query.detach()),
        Ok(query) => for_personal(task, body, Action::Cache(query.detach())),
        Err(reason) => for_personal(task, body, Action::Pass(reason)),
    }
}

/// The action for a request that may be a logged-in visitor's. `usual` is what it would be without the settings for those.
#[inline(never)]
fn for_personal(task: &Task, body: Option<&Body>, usual: Action) -> Action {
    // A job's result is written to disk, and so must not come from a class's copy.
    if has_content(body) || task.request.headers.has(name::UPGRADE) || task.job.is_some() {
        return usual;
    }
    anonymous_first::decide(task, logged_in::decide(task, usual))
}

/// The query of a job's request, if the cache may answer that request.
pub fn query_of<'a>(task: &Task<'a>, body: Option<&Body>) -> Option<Query<'a>> {
    if has_content(body) { None } else { task.query().ok() }
}

/// Carries an action out. The rare ones are boxed, so that they do not make every request's future larger.
pub async fn answer(task: &Task<'_>, action: &Action, body: Option<Body>) -> Response {
    match action {
        Action::Cache(query) => cached::answer(task, &task.attach(query), LookupMode::Normal).await,
        Action::Pass(reason) if task.site.writes.is_empty() => pass::pass(task, body, *reason).await,
        Action::Pass(reason) => Box::pin(writes::pass_observed(task, body, *reason)).await,
        Action::AnonymousFirst(first) => Box::pin(anonymous_first::answer(task, first)).await,
        Action::LoggedIn(request) => Box::pin(logged_in::answer(task, request)).await,
        Action::Local => Box::pin(local::answer(task)).await,
        Action::Shell => match Box::pin(esi::shell(task)).await {
            Some(shell) => shell,
            None => Box::pin(async { answer(task, &cache_or_pass(task, None), None).await }).await,
        },
        Action::Job(job) => Box::pin(answer_job(task, job, body)).await,
        Action::ViewCounts { is_open } => {
            let (views, plan) = (&task.pipeline.loop_state.views, &task.shared().plan);
            let is_allowed = *is_open || task.client.may_purge(plan);
            Box::pin(views.answer_api(plan, task.site, task.request, is_allowed)).await
        }
    }
}

/// A request that the cache can answer at once does not become a job.
async fn answer_job(task: &Task<'_>, job: &JobRequest, body: Option<Body>) -> Response {
    let Task { request, client, rules, user, on_interim, .. } = *task;
    let shared = task.shared();
    let query = query_of(task, body.as_ref());
    let is_hit = |query: &Query| shared.cache.hit(query, shared.clock.now()).is_some();
    if !job.is_for_result() && query.as_ref().is_some_and(is_hit) {
        return Box::pin(answer(task, &for_page(task, body.as_ref()), body)).await;
    }
    let submission = Submission { jobs: &shared.jobs, job, request, client, rules, user, query, on_interim };
    let body = body.map(|body| pooling::with_min_rate(task, body));
    submission.answer(body).await.unwrap_or_else(|error| task.pipeline.refuse(request, error))
}

fn has_content(body: Option<&Body>) -> bool {
    body.is_some_and(|body| body.length() != Some(0))
}
