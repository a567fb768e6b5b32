//! What a request has to do with its pool besides the exchange: its place in the queue, and keeping a slow client
//! away from the workers.

use std::task::Context;

use forecourt_cache::FetchPermit;
use forecourt_cache::policy;
use forecourt_runtime::{Body, Charge};
use forecourt_upstream::{Answer, Class, Error};
use forecourt_wire::url::Scheme;
use forecourt_wire::{Method, Request, ResponseHead, Status, name, syntax};

use super::Task;

/// Whether the client has gone. It is asked only while the request is in a queue, and may arrange a wake-up.
pub(crate) type HasLeft<'a> = &'a dyn Fn(&mut Context) -> bool;

impl Task<'_> {
    /// A fetch is as urgent as those who wait for it.
    pub(super) fn demand(&self, permit: Option<&FetchPermit>, cx: &mut Context) -> Option<Class> {
        let is_awaited = permit.is_some_and(FetchPermit::has_waiters);
        match self.has_left {
            None if is_awaited => Some(Class::Anonymous),
            None => Some(Class::Background),
            Some(has_left) if !is_awaited && has_left(cx) => None,
            Some(_) if policy::is_personal(&self.request.headers, &self.rules.cache) => Some(Class::LoggedIn),
            Some(_) => Some(Class::Anonymous),
        }
    }

    pub(super) fn spools(&self) -> bool {
        self.pool().is_some_and(|pool| pool.plan().spool)
    }

    /// Holds an upload to `min_upload_rate`.
    pub(super) fn paced(&self, body: Body) -> Body {
        let plan = &self.shared().plan;
        if plan.min_upload_rate == 0 || body.is_at_hand() {
            return body;
        }
        body.at_least(plan.min_upload_rate, plan.timeouts.body)
    }

    /// Readies a body that is still arriving. A script must be told its length, so that always waits for all of it.
    pub(super) async fn take_upload(
        &self,
        request: &mut Request,
        body: Body,
    ) -> Result<(Body, Option<Charge>), Error> {
        let body = self.paced(body);
        if !self.spools() && self.route.script().is_none() {
            return Ok((body, None));
        }
        if request.headers.has(name::EXPECT) {
            request.headers.remove(name::EXPECT);
            (self.on_interim)(ResponseHead::new(Status::CONTINUE));
        }
        let (body, space) = self.shared().spooler.spool(body).await.map_err(Error::Upload)?;
        Ok((body, Some(space)))
    }

    #[inline]
    pub(super) fn read_ahead(&self, head: &ResponseHead, body: Body) -> Body {
        if body.is_at_hand()
            || !self.spools()
            || head.is_event_stream()
            || self.request.method == Method::Head
        {
            return body;
        }
        self.shared().spooler.read_ahead(body)
    }

    /// Only for an answer that we do not store. Nor must a cache further on, or all its visitors would share a server.
    #[inline]
    pub(super) fn set_own_cookie(&self, answer: &mut Answer) {
        let Some(pool) = self.pool().filter(|pool| pool.plan().sticky.is_some()) else { return };
        let is_public = answer.head.headers.list(name::CACHE_CONTROL).any(|directive| {
            ["public", "s-maxage"].iter().any(|word| syntax::starts_with_ignore_case(directive, word))
        });
        let is_secure = self.visit.scheme == Scheme::Https;
        if !is_public && let Some(cookie) = pool.new_cookie(&self.request.headers, answer, is_secure) {
            answer.head.headers.append(name::SET_COOKIE, cookie);
        }
    }
}
