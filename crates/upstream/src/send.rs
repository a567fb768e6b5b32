//! One request's way through a pool: a slot, a connection, an answer, and another try where that is safe.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use forecourt_config::{Balance, Protocol, WorkerGroup};
use forecourt_runtime::{Body, Fault, Piece, Reader, room};
use forecourt_wire::{Method, http1};
use futures_util::TryStreamExt;

use crate::connections::{self, Connections};
use crate::dispatch::{OriginServer, Refusal, RequestEvent, SlotRequest};
use crate::exchange::Exchange;
use crate::lease::{Lease, Meter, StreamMark};
use crate::{Answer, Error, Outgoing, Pool, Times, fastcgi};

/// A killed process closes its connections a moment before its listening socket, which would swallow another try.
const DYING: Duration = Duration::from_millis(20);
/// How long the keeper may take to tell us that a worker has died.
const NEWS_OF_DEATH: Duration = Duration::from_secs(1);
/// A worker writes a head and its body separately, and may be killed in between. So the head of a body up to this size
/// is kept back for up to this long, while the request can still be sent again.
const MAX_AWAITED: u64 = 256 << 10;
const AWAIT_BODY: Duration = Duration::from_secs(1);

/// What has gone wrong so far.
struct Failures {
    last: Error,
    retries: u32,
}

impl Pool {
    /// A request that is not idempotent goes to another server only if no connection to the first was made.
    pub async fn send(
        &self,
        connections: &Rc<Connections>,
        mut outgoing: Outgoing<'_>,
    ) -> Result<Answer, Error> {
        let since = self.desk.clock.ticks();
        let (affinity, has_fallback) = (outgoing.affinity, outgoing.has_fallback);
        let mut ask = SlotRequest { affinity, has_fallback, tried: Vec::new(), since, waits_from: since };
        let can_resend =
            outgoing.request.method.is_idempotent() && outgoing.body.as_ref().is_none_or(Body::is_at_hand);
        let mut failures: Option<Box<Failures>> = None;
        let first_asked = self.desk.clock.micros();
        loop {
            let (mut lease, leased) = match self.desk.take(&ask) {
                Some(lease) if failures.is_none() => (lease, first_asked),
                Some(lease) => (lease, self.desk.clock.micros()),
                None => match Box::pin(self.desk.wait(&ask, outgoing.demand)).await {
                    Ok(lease) => (lease, self.desk.clock.micros()),
                    Err(refusal) => return Err(self.refuse(refusal, failures)),
                },
            };
            lease.show(outgoing.shown, leased);
            let times =
                || Times { in_queue: leased - first_asked, at_server: self.desk.clock.micros() - leased };
            let (server, uploaded) = (lease.server.clone(), outgoing.body.as_ref().and_then(Body::length));
            let error = match self.send_on(lease, connections, &mut outgoing, can_resend).await {
                Ok(answer) if can_resend && self.awaits_body(&answer, &outgoing) => {
                    match Box::pin(with_body(answer, &server)).await {
                        Ok(answer) => return self.accept(answer, &server, uploaded, times()),
                        Err(error) => error,
                    }
                }
                Ok(answer) => return self.accept(answer, &server, uploaded, times()),
                Err(Error::HungUp(origin)) if self.has_outrun_php(times()) => Error::TimedOut(origin),
                Err(error) => error,
            };
            let retries = failures.map_or(0, |failures| failures.retries);
            failures =
                Some(Box::pin(self.prepare_retry(error, &server, &mut ask, retries, can_resend)).await?);
        }
    }

    async fn send_on(
        &self,
        lease: Lease,
        connections: &Rc<Connections>,
        outgoing: &mut Outgoing<'_>,
        can_resend: bool,
    ) -> Result<Answer, Error> {
        let timeout = outgoing.timeout.unwrap_or(self.plan.timeout);
        let mut kept = connections.take(lease.server.id, can_resend);
        loop {
            // The origin may close an idle connection as our request is on its way, which says nothing against it.
            let may_race = kept.is_some() && can_resend;
            let mut reader = match kept.take() {
                Some(reader) => reader,
                None => Box::pin(self.connect(&lease.server)).await?,
            };
            if lease.server.listed.protocol == Protocol::FastCgi {
                return Box::pin(fastcgi::run(timeout, lease, reader, outgoing)).await;
            }
            let exchange = Exchange::new(&lease.server, timeout);
            match exchange.run(&mut reader, outgoing).await {
                Err(Error::HungUp(_)) if may_race => {}
                Ok(begun) if may_race && begun.status().0 == 408 => {}
                begun => return begun?.into_answer(&self.plan, lease, reader, connections, outgoing),
            }
        }
    }

    async fn connect(&self, server: &OriginServer) -> Result<Reader, Error> {
        let (tls, patience) = (self.tls.as_ref(), self.plan.connect_timeout);
        let connect = || connections::connect(&server.listed, &server.routes, tls, patience);
        let is_out_of_files = |outcome: &Result<_, _>| outcome.as_ref().is_err_and(Fault::is_out_of_files);
        let mut connected = connect().await;
        if is_out_of_files(&connected) {
            room::make().await;
            connected = connect().await;
        }
        // That says nothing against the server, and no other would fare better.
        if is_out_of_files(&connected) {
            return Err(Error::NoDescriptor(server.address.clone()));
        }
        // Before the slot is given up, or the next in the queue would be sent the same way.
        self.note(server, if connected.is_ok() { RequestEvent::Connected } else { RequestEvent::Refused });
        connected.map_err(|fault| Error::Unreachable(server.address.clone(), fault))
    }

    #[inline]
    fn awaits_body(&self, answer: &Answer, outgoing: &Outgoing) -> bool {
        self.plan.has_workers()
            && outgoing.request.method != Method::Head
            && !answer.body.is_at_hand()
            && answer.body.length().is_some_and(|length| length <= MAX_AWAITED)
    }

    #[inline]
    fn accept(
        &self,
        mut answer: Answer,
        server: &OriginServer,
        uploaded: Option<u64>,
        times: Times,
    ) -> Result<Answer, Error> {
        // A 500 is about one page. Whoever knows of such a page must not be able to eject servers with it.
        if matches!(answer.head.status.0, 502..=504) {
            self.note(server, RequestEvent::Failed);
        } else if server.is_suspect.load(Relaxed) {
            self.note(server, RequestEvent::Answered);
        }
        if !answer.body.is_at_hand() && answer.head.is_event_stream() {
            answer.body =
                answer.body.holding(StreamMark::new(&self.desk, server.id).ok_or(Error::TooManyStreams)?);
        }
        if self.plan.balance == Balance::Traffic {
            let bytes = uploaded.unwrap_or(0) + answer.head.headers.as_bytes().len() as u64;
            answer.body = metered(answer.body, Meter { desk: self.desk.clone(), server: server.id, bytes });
        }
        Ok(Answer { server: server.id, times, ..answer })
    }

    /// Fails with `error` if the request is not to be tried again.
    async fn prepare_retry(
        &self,
        error: Error,
        server: &OriginServer,
        ask: &mut SlotRequest,
        retries: u32,
        can_resend: bool,
    ) -> Result<Box<Failures>, Error> {
        let is_ours = matches!(
            error,
            Error::Upload(_) | Error::NoDescriptor(_) | Error::Garbled(_, Fault::OutOfMemory)
        );
        if !is_ours && !matches!(error, Error::Unreachable(..)) {
            self.note(server, RequestEvent::Failed);
        }
        if matches!(error, Error::TimedOut(_)) {
            server.timeouts_in_a_row.fetch_add(1, Relaxed);
        }
        // How many of the pool's `retries` another try uses up.
        let cost = match &error {
            Error::Unreachable(_, Fault::TimedOut) => 1,
            // It has cost no time, and no server any work.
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
        let now = self.desk.clock.ticks();
        if cost > 0 {
            ask.waits_from = now;
        }
        let is_late = Duration::from_millis(now - ask.waits_from) > self.plan.queue.timeout.0;
        if retries + cost > self.plan.retries || (is_late && ask.tried.contains(&server.id)) {
            return Err(error);
        }
        if cost > 0 && self.plan.has_workers() {
            tokio::time::sleep(DYING).await;
        }
        if !ask.tried.contains(&server.id) {
            ask.tried.push(server.id);
        }
        Ok(Box::new(Failures { last: error, retries: retries + cost }))
    }

    /// PHP-FPM enforces `php.max_time` by killing the script, which looks to us like any other hang-up.
    fn has_outrun_php(&self, times: Times) -> bool {
        let limit = self.plan.group.as_ref().and_then(WorkerGroup::php_max_time);
        limit.is_some_and(|limit| Duration::from_micros(times.at_server) >= limit)
    }

    /// Whether this is an HTTP worker of ours that the keeper has taken off its list, or is just about to.
    async fn has_died(&self, server: &OriginServer) -> bool {
        if !self.plan.has_workers() || server.listed.protocol == Protocol::FastCgi {
            return false;
        }
        let since = Instant::now();
        while self.desk.with(|dispatcher, _| dispatcher.is_listed(server.id)) {
            if since.elapsed() > NEWS_OF_DEATH {
                return false;
            }
            tokio::time::sleep(DYING).await;
        }
        true
    }

    fn refuse(&self, refusal: Refusal, failures: Option<Box<Failures>>) -> Error {
        match failures {
            // What the last server did says more than that there is no other.
            Some(failures) if refusal == Refusal::NoServer && !self.plan.has_workers() => failures.last,
            _ => {
                self.complain(refusal);
                Error::Refused(refusal)
            }
        }
    }
}

async fn with_body(answer: Answer, server: &OriginServer) -> Result<Answer, Error> {
    let body =
        answer.body.gather(AWAIT_BODY).await.map_err(|fault| Error::while_reading(&server.address, fault))?;
    Ok(Answer { body, ..answer })
}

fn metered(body: Body, mut meter: Meter) -> Body {
    if body.is_at_hand() {
        meter.add(body.length().unwrap_or(0));
        return body;
    }
    Body::new(body.length(), body.inspect_ok(move |piece: &Piece| meter.add(piece.len())))
}
