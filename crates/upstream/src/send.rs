//! One request's way through a pool: a slot, a connection, an answer, and another try where that is safe.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use forecourt_config::{Balance, Protocol, WorkerGroup};
use forecourt_runtime::{Body, Fault, Piece, Reader, load_shedding, within};
use forecourt_wire::{Method, Name, Request, hand_over, http1, name};
use futures_util::TryStreamExt;

use crate::connections::{self, Connections};
use crate::dispatch::{OriginServer, PoolRefusal, RequestEvent, SlotRequest};
use crate::exchange::OriginExchange;
use crate::lease::{Lease, StreamGuard, TrafficMeter};
use crate::{Error, OriginRequest, OriginResponse, OriginTimes, Pool, fastcgi};

/// The pause before a retry at a worker. A killed process closes its connections a moment before its listening socket,
/// which would swallow the retry.
const DEATH_PAUSE: Duration = Duration::from_millis(20);
/// How long the keeper may take to tell us that a worker has died.
const DEATH_NOTICE_WAIT: Duration = Duration::from_secs(1);
/// A worker writes a head and its body separately, and may be killed in between. So the head of a body up to this size
/// is kept back for up to this long, while the request can still be sent again.
const MAX_AWAITED: u64 = 256 << 10;
const AWAIT_BODY: Duration = Duration::from_secs(1);

/// The last error of a request, and how many retries it has used.
struct Failures {
    last: Error,
    retries: u32,
}

impl Pool {
    /// Sends a request to one of the pool's servers, and retries where that is safe. A request that is not idempotent
    /// goes to another server only if no connection to the first was made.
    pub async fn send(
        &self,
        connections: &Rc<Connections>,
        outgoing: &mut OriginRequest<'_>,
    ) -> Result<OriginResponse, Error> {
        let since = self.state.clock.ticks();
        let OriginRequest { affinity, has_fallback, requester, can_be_challenged, .. } = *outgoing;
        let mut wanted = SlotRequest {
            affinity,
            has_fallback,
            requester,
            can_be_challenged,
            tried: Vec::new(),
            since,
            waits_from: since,
        };
        let can_resend =
            outgoing.request.method.is_idempotent() && outgoing.body.as_ref().is_none_or(Body::is_buffered);
        let mut failures: Option<Box<Failures>> = None;
        let first_asked = self.state.clock.micros();
        loop {
            let (mut lease, leased) = match self.state.take(&wanted) {
                Some(lease) if failures.is_none() => (lease, first_asked),
                Some(lease) => (lease, self.state.clock.micros()),
                None => match Box::pin(self.state.wait(&wanted, outgoing.urgency)).await {
                    Ok(lease) => (lease, self.state.clock.micros()),
                    Err(refusal) => return Err(self.refuse(refusal, failures)),
                },
            };
            lease.list_request(outgoing.shown, leased);
            let times = || OriginTimes {
                in_queue: leased - first_asked,
                at_server: self.state.clock.micros() - leased,
            };
            let (server, uploaded) = (lease.server.clone(), outgoing.body.as_ref().and_then(Body::length));
            let error = match self.send_on(lease, connections, outgoing, can_resend).await {
                Ok(answer) if can_resend && self.awaits_body(&answer, outgoing) => {
                    match Box::pin(with_body(answer, &server)).await {
                        Ok(answer) => {
                            return self.accept(answer, outgoing.request, &server, uploaded, times());
                        }
                        Err(error) => error,
                    }
                }
                Ok(answer) => return self.accept(answer, outgoing.request, &server, uploaded, times()),
                Err(Error::HungUp(origin)) if self.has_outrun_php(times()) => Error::TimedOut(origin),
                Err(error) => error,
            };
            let retries = failures.map_or(0, |failures| failures.retries);
            failures =
                Some(Box::pin(self.prepare_retry(error, &server, &mut wanted, retries, can_resend)).await?);
        }
    }

    async fn send_on(
        &self,
        lease: Lease,
        connections: &Rc<Connections>,
        outgoing: &mut OriginRequest<'_>,
        can_resend: bool,
    ) -> Result<OriginResponse, Error> {
        let timeout = outgoing.timeout.unwrap_or(self.plan.timeout);
        let mut kept = connections.take(lease.server.id, can_resend);
        loop {
            // The origin may close an idle connection while our request is on its way. That does not count as its
            // failure.
            let may_race = kept.is_some() && can_resend;
            let mut reader = match kept.take() {
                Some(reader) => reader,
                None => Box::pin(self.connect(&lease.server)).await?,
            };
            if lease.server.listed.protocol == Protocol::FastCgi {
                return Box::pin(fastcgi::run(timeout, lease, reader, outgoing)).await;
            }
            let exchange = OriginExchange::new(&lease.server, timeout);
            match exchange.run(&mut reader, outgoing).await {
                Err(Error::HungUp(_)) if may_race => {}
                Ok(started) if may_race && started.status().0 == 408 => {}
                started => return started?.into_response(&self.plan, lease, reader, connections, outgoing),
            }
        }
    }

    async fn connect(&self, server: &OriginServer) -> Result<Reader, Error> {
        let (tls, timeout) = (self.tls.as_ref(), self.plan.connect_timeout);
        let open = || within(timeout, connections::open(&server.listed, &server.routes, tls));
        let connect = async || open().await.unwrap_or(Err(Fault::TimedOut));
        let is_out_of_files = |outcome: &Result<_, _>| outcome.as_ref().is_err_and(Fault::is_out_of_files);
        let mut connected = connect().await;
        if is_out_of_files(&connected) {
            load_shedding::relieve().await;
            connected = connect().await;
        }
        // Running out of descriptors is not the server's failure, and no other server would fare better.
        if is_out_of_files(&connected) {
            return Err(Error::NoDescriptor(server.address.clone()));
        }
        // Record this before the slot is released, or the next request in the queue would go to the same server.
        self.note(server, if connected.is_ok() { RequestEvent::Connected } else { RequestEvent::Refused });
        connected.map_err(|fault| Error::Unreachable(server.address.clone(), fault))
    }

    #[inline]
    fn awaits_body(&self, answer: &OriginResponse, outgoing: &OriginRequest) -> bool {
        self.plan.has_workers()
            && outgoing.request.method != Method::Head
            && !answer.body.is_buffered()
            && answer.body.length().is_some_and(|length| length <= MAX_AWAITED)
            && !hand_over::is_asked_in(&answer.head.headers)
    }

    #[inline]
    fn accept(
        &self,
        mut answer: OriginResponse,
        request: &Request,
        server: &OriginServer,
        uploaded: Option<u64>,
        times: OriginTimes,
    ) -> Result<OriginResponse, Error> {
        self.state.outcomes.note(answer.head.status.0 >= 500, || self.state.clock.ticks());
        // A 500 concerns one page. A visitor who knows of such a page must not be able to eject servers with it.
        if matches!(answer.head.status.0, 502..=504) {
            if !is_about_one_page(&answer, request, server) {
                self.note(server, RequestEvent::Failed);
            }
        } else if server.is_suspect.load(Relaxed) {
            self.note(server, RequestEvent::Answered);
        }
        if !answer.body.is_buffered() && answer.head.is_event_stream() {
            answer.body =
                answer.body.holding(StreamGuard::new(&self.state, server.id).ok_or(Error::TooManyStreams)?);
        }
        if self.plan.balance == Balance::Traffic {
            let bytes = uploaded.unwrap_or(0) + answer.head.headers.as_bytes().len() as u64;
            answer.body =
                metered(answer.body, TrafficMeter { state: self.state.clone(), server: server.id, bytes });
        }
        Ok(OriginResponse { server: server.id, times, ..answer })
    }

    /// Records a failure and prepares the next try. It returns `error` if the request must not be tried again.
    async fn prepare_retry(
        &self,
        error: Error,
        server: &OriginServer,
        wanted: &mut SlotRequest,
        retries: u32,
        can_resend: bool,
    ) -> Result<Box<Failures>, Error> {
        let is_ours = matches!(
            error,
            Error::Upload(_) | Error::NoDescriptor(_) | Error::Garbled(_, Fault::OutOfMemory)
        );
        if !is_ours && !matches!(error, Error::Unreachable(..)) {
            self.state.outcomes.note(true, || self.state.clock.ticks());
            self.note(server, RequestEvent::Failed);
        }
        if matches!(error, Error::TimedOut(_)) {
            server.timeouts_in_a_row.fetch_add(1, Relaxed);
        }
        // How many of the pool's `retries` another try uses up.
        let cost = match &error {
            Error::Unreachable(_, Fault::TimedOut) => 1,
            // A refused connection has cost no time, and no server any work.
            Error::Unreachable(..) => 0,
            Error::HungUp(_) if can_resend => 1,
            // The answer had begun, so the request has run. Only a worker's death is reason to run it once more.
            Error::Garbled(_, Fault::Io(_) | Fault::Protocol(http1::Error::Truncated))
                if can_resend && retries == 0 && self.has_died(server).await =>
            {
                1
            }
            _ => return Err(error),
        };
        let now = self.state.clock.ticks();
        if cost > 0 {
            wanted.waits_from = now;
        }
        let is_late = Duration::from_millis(now - wanted.waits_from) > self.plan.queue.timeout.0;
        if retries + cost > self.plan.retries || (is_late && wanted.tried.contains(&server.id)) {
            return Err(error);
        }
        if cost > 0 && self.plan.has_workers() {
            tokio::time::sleep(DEATH_PAUSE).await;
        }
        wanted.can_be_challenged = false;
        if !wanted.tried.contains(&server.id) {
            wanted.tried.push(server.id);
        }
        Ok(Box::new(Failures { last: error, retries: retries + cost }))
    }

    /// Whether the request has reached `php.max_time`. PHP-FPM then kills the script, which looks to us like any other
    /// hang-up.
    fn has_outrun_php(&self, times: OriginTimes) -> bool {
        let limit = self.plan.group.as_ref().and_then(WorkerGroup::php_max_time);
        limit.is_some_and(|limit| Duration::from_micros(times.at_server) >= limit)
    }

    /// Whether this is an HTTP worker of ours that the keeper has taken off its list, or is just about to.
    async fn has_died(&self, server: &OriginServer) -> bool {
        if !self.plan.has_workers() || server.listed.protocol == Protocol::FastCgi {
            return false;
        }
        let since = Instant::now();
        while self.state.with(|dispatcher, _| dispatcher.is_listed(server.id)) {
            if since.elapsed() > DEATH_NOTICE_WAIT {
                return false;
            }
            tokio::time::sleep(DEATH_PAUSE).await;
        }
        true
    }

    fn refuse(&self, refusal: PoolRefusal, failures: Option<Box<Failures>>) -> Error {
        match failures {
            // The last server's error tells the operator more than "no server is up".
            Some(failures) if refusal == PoolRefusal::NoServer && !self.plan.has_workers() => failures.last,
            _ => {
                self.warn_refused(refusal);
                Error::Refused(refusal)
            }
        }
    }
}

/// Whether a 503 is an application's error page for one broken URL, which says nothing about its server. Zope gives
/// that status to a `KeyError`. For other applications, it shows when the same path fails again.
fn is_about_one_page(answer: &OriginResponse, request: &Request, server: &OriginServer) -> bool {
    let headers = &answer.head.headers;
    if answer.head.status.0 != 503 || headers.has(name::RETRY_AFTER) || answer.body.length() == Some(0) {
        return false;
    }
    let path = xxhash_rust::xxh3::xxh3_64(request.path().as_bytes()) as u32;
    headers.get(Name::new("X-Powered-By")).is_some_and(|software| software.starts_with(b"Zope"))
        || server.last_unavailable_path.swap(path, Relaxed) == path
}

async fn with_body(answer: OriginResponse, server: &OriginServer) -> Result<OriginResponse, Error> {
    let body = answer.body.buffer_all(AWAIT_BODY).await;
    Ok(OriginResponse { body: body.map_err(|fault| Error::while_reading(&server.address, fault))?, ..answer })
}

fn metered(body: Body, mut meter: TrafficMeter) -> Body {
    if body.is_buffered() {
        meter.add(body.length().unwrap_or(0));
        return body;
    }
    Body::new(body.length(), body.inspect_ok(move |piece: &Piece| meter.add(piece.len())))
}
