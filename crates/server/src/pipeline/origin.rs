//! Asking the origin, and passing on an answer that is not stored.

use std::task::Context;

use forecourt_cache::policy::{self, compression, tags};
use forecourt_cache::{CacheStatus, FetchPermit, Forward, Reason};
use forecourt_config::{Handler, strip_minify_mark};
use forecourt_runtime::{Body, Fault};
use forecourt_upstream::{Answer, Error, Outgoing, Pool, Refusal};
use forecourt_wire::url::Url;
use forecourt_wire::{Accepted, Coding, Method, Name, Request, ResponseHead, Status, name};

use super::deliver::{mark_coding, not_modified};
use super::route::Answerer;
use super::{Markup, Response, Task, mount};
use crate::files::Script;
use crate::{compress, purge};

impl Task<'_> {
    /// Sends the request on as it is, past the cache.
    pub(super) async fn pass(&self, body: Option<Body>, reason: Reason) -> Response {
        let forward = Forward::because(reason);
        match self.ask_origin(self.request.clone(), body, None).await {
            Ok(answer) if self.is_part_of_template(&answer) => Box::pin(self.pass_whole(reason)).await,
            Ok(mut answer) => {
                self.sight(&mut answer, reason, Some(reason));
                let forward = Forward { status: Some(answer.head.status), ..forward };
                self.pass_on(answer, CacheStatus::forwarded(forward, reason), false)
            }
            Err(Error::Upload(fault)) => self.pipeline.refuse_for(Some(self.request), &fault),
            Err(error) => self.origin_failure(forward, reason_for(&error)),
        }
    }

    /// A range of a template is not that range of the page, and may show what the markup hides.
    #[inline]
    pub(super) fn is_part_of_template(&self, answer: &Answer) -> bool {
        answer.head.status == Status::PARTIAL_CONTENT
            && self.request.method == Method::Get
            && self.request.headers.has(name::RANGE)
            && forecourt_esi::is_requested(&answer.head.headers)
    }

    pub(super) async fn pass_whole(&self, reason: Reason) -> Response {
        let mut request = self.request.clone();
        request.headers.remove_all(&[name::RANGE, name::IF_RANGE]);
        Box::pin(Task { request: &request, ..*self }.pass(None, reason)).await
    }

    pub(super) async fn ask_origin(
        &self,
        mut request: Request,
        mut body: Option<Body>,
        permit: Option<&FetchPermit>,
    ) -> Result<Answer, Error> {
        let mount = if let Answerer::Mount(mount, _) = &self.route.answerer { Some(mount) } else { None };
        match mount {
            Some(mount) => mount::address(mount, &mut request),
            None => self.visit.introduce(&mut request, self.request.version, self.rules),
        }
        if self.rules.assets.is_some()
            && let Some(original) = strip_minify_mark(&request.target)
        {
            request.target.truncate(original.len());
        }
        policy::remove_sticky_cookies(&mut request.headers, &self.rules.cache);
        let mut _space = None;
        if let Some(arriving) = body.take_if(|body| !body.is_at_hand()) {
            let (upload, space) = Box::pin(self.take_upload(&mut request, arriving)).await?;
            (body, _space) = (Some(upload), space);
        }
        self.rules.request_headers.apply(&mut request.headers);
        let outer_target = self
            .route
            .inner_target(&request.target)
            .map(|inner| std::mem::replace(&mut request.target, inner));
        let on_interim = &|mut head: ResponseHead| {
            head.headers.retain(|name, _| mount.is_none() && !tags::is_for_cache(name));
            (self.on_interim)(head);
        };
        let client = Some(self.visit.client).filter(|_| !self.visit.is_internal);
        let outgoing = Outgoing {
            shown: self.request,
            affinity: self.pool().and_then(|pool| pool.affinity(&self.request.headers, client)),
            has_fallback: permit.is_some_and(FetchPermit::has_fallback),
            demand: &|cx: &mut Context| self.demand(permit, cx),
            timeout: self.errand.map(|errand| errand.timeout),
            ..Outgoing::new(&request, body, &self.shared().log, on_interim)
        };
        let outcome = match (self.route.script(), self.pool()) {
            (None, Some(pool)) => pool.send(&self.pipeline.connections, outgoing).await,
            (Some(script), _) => Box::pin(self.run_script(script, outgoing, outer_target.as_deref())).await,
            (None, None) => unreachable!("a route without a script asks an origin only if it has a pool"),
        };
        let mut answer = outcome.inspect_err(|error| self.report(error))?;
        let (head, is_write) = (&mut answer.head, !request.method.is_safe());
        self.errand.into_iter().for_each(|errand| errand.note(head, self.shared().clock.now()));
        mount.into_iter().for_each(|mount| mount::adopt(mount, &request.target, head));
        // It names the origin's own ports, which visitors are not meant to use.
        head.headers.remove(name::ALT_SVC);
        if !head.headers.has(name::DATE) {
            self.pipeline.with_date(|date| head.headers.append(name::DATE, date));
        }
        if let Some(media_type) = self
            .rules
            .content_type
            .as_ref()
            .filter(|_| head.status.is_success() || head.status == Status::NOT_MODIFIED)
            && !head.headers.media_type().starts_with(b"multipart/byteranges")
        {
            head.headers.set(name::CONTENT_TYPE, media_type);
        }
        self.settle_markup(head, mount.is_some());
        if self.visit.is_trial {
            return Ok(answer);
        }
        let mut purges =
            if is_write && head.status.0 < 400 { Box::pin(self.invalidate(head)).await } else { Vec::new() };
        if mount.is_none() && purge::is_announced_in(head, is_write) {
            purges.extend(purge::announced_in(head, is_write, self.url().host(), &self.shared().plan));
        }
        if !purges.is_empty() {
            Box::pin(self.obey(purges)).await;
        }
        Ok(answer)
    }

    async fn run_script(
        &self,
        script: &Script,
        mut outgoing: Outgoing<'_>,
        outer_target: Option<&str>,
    ) -> Result<Answer, Error> {
        let (request, length) = (outgoing.request, outgoing.body.as_ref().and_then(Body::length));
        let their_root = self.pool().and_then(|pool| pool.plan().script_root.as_deref());
        outgoing.variables =
            self.variables(script, request, outer_target.unwrap_or(&request.target), length, their_root);
        match (&self.rules.handler, self.pool()) {
            (Handler::Cgi(cgi), _) => {
                let began = self.shared().clock.micros();
                let mut answer = self.shared().gear.cgi[cgi.id].run(&script.file, outgoing).await?;
                answer.times.at_server = self.shared().clock.micros() - began;
                Ok(answer)
            }
            (_, Some(pool)) => pool.send(&self.pipeline.connections, outgoing).await,
            (_, None) => unreachable!("PHP is found only where there is a pool to run it"),
        }
    }

    fn report(&self, error: &Error) {
        if let Some(errand) = self.errand {
            errand.note_failure(error);
        }
        if !matches!(error, Error::Upload(_) | Error::Refused(_)) {
            let pool = self.pool().map(|pool| format!("pool {}: ", pool.plan().name)).unwrap_or_default();
            self.pipeline.warn(self.request, reason_for(error), format_args!("{pool}{error}"));
        }
    }

    /// With `was_rewritten`, the client's conditions have yet to be evaluated.
    pub(super) fn pass_on(
        &self,
        mut answer: Answer,
        cache_status: CacheStatus,
        was_rewritten: bool,
    ) -> Response {
        self.learn_cookies(&answer.head.headers);
        self.set_own_cookie(&mut answer);
        let Answer { mut head, mut body, tunnel, .. } = answer;
        // It asks us to pass each piece on as it comes, which a compressor would at least make dearer.
        let is_unbuffered = head.headers.lists(const { Name::new("X-Accel-Buffering") }, "no");
        let has_markup = forecourt_esi::is_requested(&head.headers) && head.status.allows_body();
        if !is_unbuffered && !has_markup {
            body = self.read_ahead(&head, body);
        }
        // The name of the item stays until the view is counted.
        head.headers.retain(|name, _| !tags::is_for_cache(name) || name == tags::COUNT);
        if has_markup || self.visit.is_fragment {
            return Response {
                markup: has_markup.then_some(Markup::Unread),
                ..Response::new(head, body, cache_status)
            };
        }
        let accepted = Accepted::of(&self.request.headers);
        if self.rules.cache.compress && !is_unbuffered && compression::is_compressible(&head, body.length()) {
            compression::add_vary(&mut head.headers);
            let coding;
            (coding, body) = compress::passing(accepted, body, &self.shared().budget);
            mark_coding(&mut head, coding);
        } else if was_rewritten {
            body = self.decode_if_needed(&mut head, body);
        } else if self.rules.cache.compress {
            self.match_compressed_form(&mut head);
        }
        if was_rewritten && self.has_current_copy(&head) {
            return Response::new(not_modified(head), Body::empty(), cache_status);
        }
        let tunnel = tunnel.zip(self.pool().map(|pool| pool.plan().stream_timeout));
        Response { tunnel, ..Response::new(head, body, cache_status) }
    }

    /// Whether the client wants a part of this whole response, and the origin could give just that.
    pub(super) fn wants_range_of(&self, answer: &Answer) -> bool {
        self.request.method == Method::Get
            && self.request.headers.has(name::RANGE)
            && answer.head.status == Status::OK
            && !forecourt_esi::is_requested(&answer.head.headers)
            && answer.head.headers.lists(name::ACCEPT_RANGES, "bytes")
    }

    pub(super) fn decode_if_needed(&self, head: &mut ResponseHead, body: Body) -> Body {
        if !compression::is_gzipped_text(head) || Accepted::of(&self.request.headers).allows(Coding::Gzip) {
            return body;
        }
        mark_coding(head, Some(Coding::Gzip));
        head.headers.remove(name::CONTENT_ENCODING);
        compress::gunzip(body, &self.shared().budget)
    }

    pub(super) fn origin_failure(&self, forward: Forward, reason: Reason) -> Response {
        let (status, text) = match reason {
            Reason::OriginTimeout => {
                (504, "The site is taking too long to answer. Please try again in a moment.")
            }
            Reason::Overloaded | Reason::QueueFull | Reason::QueueTimeout => {
                (503, "The site is too busy just now. Please try again in a moment.")
            }
            Reason::NoServer => (
                503,
                "The site or its database is down just now, so nothing was changed. Please try again in a moment.",
            ),
            // Only the access log sees this status, which its readers know from nginx.
            Reason::ClientLeft => (499, "The request was cancelled."),
            _ => (502, "The site is not answering just now. Please try again in a moment."),
        };
        let response = self.pipeline.refuse(Some(self.request), Status(status), reason, text);
        Response { cache_status: CacheStatus::forwarded(forward, reason), ..response }
    }

    pub(super) fn url(&self) -> Url {
        let authority = String::from_utf8_lossy(self.request.authority()).to_lowercase();
        Url { scheme: self.visit.scheme, authority, target: self.request.target.clone() }
    }

    pub(super) fn pool(&self) -> Option<&Pool> {
        self.errand
            .and_then(|errand| errand.pool)
            .or(self.rules.pool)
            .filter(|_| !matches!(self.rules.handler, Handler::Cgi(_)))
            .map(|pool| self.pipeline.pinned.as_deref().unwrap_or(&self.shared().gear.pools[pool.0]))
    }
}

pub(super) fn reason_for(error: &Error) -> Reason {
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
        Error::Refused(Refusal::QueueFull) => Reason::QueueFull,
        Error::Refused(Refusal::QueueTimeout) => Reason::QueueTimeout,
        Error::Refused(Refusal::NoServer) => Reason::NoServer,
        Error::Refused(Refusal::ClientLeft) => Reason::ClientLeft,
    }
}
