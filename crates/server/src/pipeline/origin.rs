//! One exchange with an origin: a pool, a mounted site or a script.
//!
//! [`ask`] prepares the request, sends it, and acts on what the response says about other pages. Fetches for the cache
//! and requests that bypass it both come through here.

use std::task::Context;

use forecourt_cache::policy::sharing::{self, SharingReport};
use forecourt_cache::policy::{self, authenticated, tags};
use forecourt_cache::{CacheStatus, FetchPermit, Forward, PurgeCause, Reason};
use forecourt_config::strip_minify_mark;
use forecourt_runtime::{Body, Fault};
use forecourt_upstream::{Error, OriginRequest, OriginResponse, PoolRefusal};
use forecourt_wire::{Request, ResponseHead, Status, hand_over, name};

use super::resolve::Responder;
use super::standing::{self, Standing};
use super::{Task, addresses, challenge, esi, logged_in, mount, pooling, purging, script};
use crate::evidence::LOGIN;
use crate::purge;
use crate::response::{Response, with_date};

/// Sends `request` to the task's origin. `permit` is given if other requests may be waiting for the response.
pub fn ask(
    task: &Task<'_>,
    request: &mut Request,
    body: Option<Body>,
    permit: Option<&FetchPermit>,
) -> impl Future<Output = Result<OriginResponse, Error>> {
    exchange(task, request, body, permit, None)
}

/// Like [`ask`], for a request with `Forecourt-Share`. It also returns what the response has said about sharing.
pub async fn ask_to_share(
    task: &Task<'_>,
    request: &mut Request,
    permit: Option<&FetchPermit>,
) -> Result<(OriginResponse, Box<SharingReport>), Error> {
    let mut report = None;
    // An early hint could hold a marker, which is not known until the final head.
    let task = Task { on_interim: &drop, ..*task };
    let answer = exchange(&task, request, None, permit, Some(&mut report)).await?;
    Ok((answer, report.unwrap_or_default()))
}

async fn exchange(
    task: &Task<'_>,
    request: &mut Request,
    mut body: Option<Body>,
    permit: Option<&FetchPermit>,
    wanted_report: Option<&mut Option<Box<SharingReport>>>,
) -> Result<OriginResponse, Error> {
    let Task { client, rules, route, .. } = *task;
    let mount = if let Responder::Mount(mount, _) = &route.responder { Some(mount) } else { None };
    match mount {
        Some(mount) => mount::rewrite_request(mount, request),
        None => client.add_forwarding_headers(request, task.request.version, rules),
    }
    if rules.assets.is_some()
        && let Some(original) = strip_minify_mark(&request.target)
    {
        request.target.truncate(original.len());
    }
    policy::remove_own_cookies(&mut request.headers, &rules.cache);
    request.headers.remove_all(&[LOGIN, authenticated::MARK]);
    task.shared().weak_tags.restore(&mut request.headers);
    let mut _spool_space = None;
    if let Some(arriving) = body.take_if(|body| !body.is_buffered()) {
        let (upload, space) = Box::pin(pooling::prepare_upload(task, request, arriving)).await?;
        (body, _spool_space) = (Some(upload), space);
    }
    rules.request_headers.apply(&mut request.headers);
    let origin_target = route.origin_target(client.scheme, task.request.authority(), &request.target);
    let public_target = origin_target.map(|target| std::mem::replace(&mut request.target, target));

    let on_interim = &|mut head: ResponseHead| {
        head.headers.retain(|name, _| mount.is_none() && !tags::is_for_cache(name) && name != LOGIN);
        head.headers.remove_all(&hand_over::FIELDS);
        (task.on_interim)(head);
    };
    let address = if client.is_internal { None } else { Some(client.address) };
    let standing = Standing::of(task);
    let mut outgoing = OriginRequest {
        requester: standing.requester,
        can_be_challenged: mount.is_none() && challenge::is_possible(task, &standing),
        shown: task.request,
        affinity: task.pool().and_then(|pool| pool.affinity(&task.request.headers, address)),
        has_fallback: permit.is_some_and(FetchPermit::has_fallback),
        urgency: &|cx: &mut Context| pooling::urgency(task, &standing, permit, cx),
        timeout: task.job.map(|job| job.timeout),
        ..OriginRequest::new(request, body, &task.shared().log, on_interim)
    };
    let outcome = match (route.script(), task.pool()) {
        (None, Some(pool)) => pool.send(&task.pipeline.connections, &mut outgoing).await,
        (Some(script), _) => Box::pin(script::run(task, script, outgoing, public_target.as_deref())).await,
        (None, None) => unreachable!("a route without a script asks an origin only if it has a pool"),
    };
    standing.charge(task, &outcome);
    let mut answer = outcome.inspect_err(|error| report(task, error))?;

    let head = &mut answer.head;
    if head.headers.has(LOGIN) {
        standing::learn_logins(task, &request.headers, head);
        if mount.is_none() {
            logged_in::learn_credentials(task, head);
        }
        head.headers.remove(LOGIN);
    }
    if mount.is_some() {
        head.headers.remove_all(&sharing::FIELDS);
    }
    let sharing_report = SharingReport::take(&mut head.headers);
    if let Some(wanted) = wanted_report {
        *wanted = sharing_report;
    }
    if (head.status.0 == 401 || head.headers.has(name::SET_COOKIE)) && !client.is_dry_run {
        let notices = logged_in::end_sessions(task, head);
        if !notices.is_empty() {
            Box::pin(purging::apply_or_warn(task, notices, PurgeCause::new("a logout"))).await;
        }
    }
    if let Some(job) = task.job {
        job.note(head, task.shared().clock.now());
    }
    match mount {
        Some(mount) => mount::rewrite_response(mount, &request.target, head),
        None => addresses::make_public(task, request, &mut head.headers),
    }
    adjust_head(task, head);
    esi::mark_template(task, head, mount.is_some());
    task.shared().weak_tags.note(&head.headers);
    let is_write = !request.method.is_safe();
    let announces_purges = mount.is_none() && purge::is_announced_in(head, is_write);
    if (is_write || announces_purges) && !client.is_dry_run {
        Box::pin(purging::after_response(task, head, is_write, announces_purges)).await;
    }
    Ok(answer)
}

/// The changes to an origin's head that are stored with it.
fn adjust_head(task: &Task, head: &mut ResponseHead) {
    // `Alt-Svc` names the origin's own ports, which visitors are not meant to use.
    head.headers.remove(name::ALT_SVC);
    if super::hand_over::is_for_us(task, &head.headers) {
        // The status is about a body that we replace. Nothing in it may make us ask again, which could use up a download.
        head.status = Status::OK;
        head.headers.remove(name::ACCEPT_RANGES);
    }
    if !head.headers.has(name::DATE) {
        with_date(|date| head.headers.append(name::DATE, date));
    }
    if let Some(media_type) = &task.rules.content_type
        && (head.status.is_success() || head.status == Status::NOT_MODIFIED)
        && !head.headers.media_type().starts_with(b"multipart/byteranges")
    {
        head.headers.set(name::CONTENT_TYPE, media_type);
    }
}

fn report(task: &Task, error: &Error) {
    if let Some(job) = task.job {
        job.note_failure(error);
    }
    if !matches!(error, Error::Upload(_) | Error::Refused(_)) {
        let pool = task.pool().map(|pool| format!("pool {}: ", pool.plan().name)).unwrap_or_default();
        task.warn(reason_for(error), format_args!("{pool}{error}"));
    }
}

/// The error page or the challenge for a request to which the origin gave no response.
pub fn failure(task: &Task, forward: Forward, reason: Reason) -> Response {
    let (status, text) = match reason {
        Reason::OriginTimeout => {
            (504, "The site is taking too long to answer. Please try again in a moment.")
        }
        Reason::Challenged => return challenge::respond(task),
        Reason::Overloaded
        | Reason::QueueFull
        | Reason::QueueTimeout
        | Reason::QueueTooLong
        | Reason::Busy => (503, "The site is too busy just now. Please try again in a moment."),
        Reason::NoServer => (
            503,
            "The site or its database is down just now, so nothing was changed. Please try again in a moment.",
        ),
        // Only the access log sees this status, which its readers know from nginx.
        Reason::ClientLeft => (499, "The request was cancelled."),
        _ => (502, "The site is not answering just now. Please try again in a moment."),
    };
    Response { cache_status: CacheStatus::forwarded(forward, reason), ..task.refuse(status, reason, text) }
}

/// What `Cache-Status` and the logs call a pool's error.
pub fn reason_for(error: &Error) -> Reason {
    match error {
        Error::TimedOut(_) | Error::Unreachable(_, Fault::TimedOut) => Reason::OriginTimeout,
        Error::Unreachable(..) => Reason::OriginUnreachable,
        Error::HungUp(_) | Error::NoOutput(_) => Reason::OriginHungUp,
        Error::Garbled(_, Fault::OutOfMemory)
        | Error::Busy(_)
        | Error::NoDescriptor(_)
        | Error::TooManyStreams => Reason::Overloaded,
        Error::Garbled(..) => Reason::OriginGarbled,
        Error::Upload(_) => Reason::BadRequest,
        Error::Refused(PoolRefusal::QueueFull) => Reason::QueueFull,
        Error::Refused(PoolRefusal::QueueTimeout) => Reason::QueueTimeout,
        Error::Refused(PoolRefusal::QueueTooLong) => Reason::QueueTooLong,
        Error::Refused(PoolRefusal::UseStale) => Reason::Busy,
        Error::Refused(PoolRefusal::Challenge) => Reason::Challenged,
        Error::Refused(PoolRefusal::NoServer) => Reason::NoServer,
        Error::Refused(PoolRefusal::ClientLeft) => Reason::ClientLeft,
    }
}
