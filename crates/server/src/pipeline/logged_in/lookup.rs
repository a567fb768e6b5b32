//! A logged-in visitor's request on the full path. It goes round until it has a response: each round finds the session
//! again, since that may have ended during any wait.

use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::policy::Query;
use forecourt_cache::{
    CacheStatus, CopyFor, Entry, FetchPermit, Forward, Grant, Lookup, LookupMode, Miss, Reason, ServedFrom,
    Session, WaitOutcome,
};
use forecourt_upstream::{Error, OriginResponse, PoolRefusal};
use forecourt_wire::name;

use super::fetch::{self, SharedAnswer};
use super::{LoggedInRequest, markers};
use crate::pipeline::cached::{self, MAX_ROUNDS, MAX_WAITS, outage_copy};
use crate::pipeline::standing::Standing;
use crate::pipeline::{Task, deliver, origin, pass, pooling, record};
use crate::response::head::Head;
use crate::response::{Recipients, Response};

/// A purge can end a session while it is being asked for. After this many tries, the cache is left out.
const MAX_SESSION_FETCHES: usize = 2;

/// How one round has ended.
#[allow(clippy::large_enum_variant, reason = "it is only returned, and most rounds end with a response")]
enum Round {
    Answered(Response),
    /// The class's copy excepts this person.
    Excepted,
    Again(LookupMode),
    /// The request is to be sent as it is, without `Forecourt-Share`.
    Pass(Reason),
}

/// One look for one of a session's copies.
struct Visit<'a> {
    task: &'a Task<'a>,
    request: &'a LoggedInRequest,
    session: &'a Session,
    copy: CopyFor,
    query: &'a Query<'a>,
}

pub async fn answer(task: &Task<'_>, request: &LoggedInRequest) -> Response {
    let shared = task.shared();
    if let Some(file) = request.public_file(task, shared.clock.now())
        && let Some(response) = Box::pin(deliver::deliver(task, file, ServedFrom::Hit, None)).await
    {
        return response;
    }
    let (mut copy, mut mode, mut session_fetches) = (CopyFor::Class, LookupMode::Normal, 0);
    let mut reason = Reason::NoSession;
    for number in 1..=MAX_ROUNDS + MAX_SESSION_FETCHES {
        let round = match request.session(task) {
            // A retired server hears of no more purges.
            _ if shared.successor.get().is_some() => Round::Pass(Reason::NoSession),
            Some(session) => {
                let query = &request.query(task, &session, copy);
                Box::pin(Visit { task, request, session: &session, copy, query }.look_up(mode)).await
            }
            None if !shared.cache.is_trusted() => Round::Pass(Reason::CutOff),
            None if session_fetches == MAX_SESSION_FETCHES => Round::Pass(Reason::NoSession),
            None => {
                session_fetches += 1;
                Box::pin(fetch_session(task, request)).await
            }
        };
        match round {
            Round::Answered(mut response) => {
                if session_fetches > 0 && response.cache_status.source == ServedFrom::Hit {
                    response.cache_status.reason.get_or_insert(Reason::NewSession);
                }
                cached::restore_parameters(task, &mut response.head);
                return response;
            }
            Round::Excepted => (copy, mode) = (CopyFor::Person, LookupMode::Normal),
            Round::Again(LookupMode::Normal) if number >= MAX_WAITS => mode = LookupMode::NoWait,
            Round::Again(next) => mode = next,
            Round::Pass(why) => {
                reason = why;
                break;
            }
        }
    }
    Box::pin(pass::pass(task, None, reason)).await
}

async fn fetch_session(task: &Task<'_>, request: &LoggedInRequest) -> Round {
    if request.login.forbids_fetching() {
        return not_stored(task);
    }
    let forward = Forward::because(Reason::NoSession);
    let mut answer = match fetch::ask(task, &request.login, fetch::session_request(task), None).await {
        Ok(answer) => answer,
        Err(error) => return Round::Answered(origin::failure(task, forward, origin::reason_for(&error))),
    };
    let reason = if answer.session.is_some() { Reason::NotCached } else { Reason::NoSession };
    record::sample(task, &mut answer.response, reason, Some(reason));
    if answer.is_only_session() {
        Round::Again(LookupMode::Normal)
    } else if answer.report.is_special() {
        Round::Pass(Reason::NoSession)
    } else if pass::is_part_of_template(task, &answer.response) {
        Round::Answered(Box::pin(pass::pass_without_range(task, reason)).await)
    } else {
        let forward = Forward { status: Some(answer.response.head.status), ..Forward::because(reason) };
        let reason = if answer.session.is_some() { Reason::PersonalView } else { reason };
        Round::Answered(pass::to_client(
            task,
            answer.response,
            CacheStatus::forwarded(forward, reason),
            false,
        ))
    }
}

impl Visit<'_> {
    async fn look_up(&self, mode: LookupMode) -> Round {
        let (task, cache) = (self.task, &self.task.shared().cache);
        match cache.lookup(self.query, mode).await {
            Lookup::Fresh(entry) => self.serve(entry, ServedFrom::Hit, None).await,
            // Nothing is fetched in a visitor's name in the background, so this visitor tries the origin for the others.
            Lookup::Stale { refresh: true, .. } if !self.query.forbids_fetching() => {
                Round::Again(LookupMode::Refresh)
            }
            Lookup::Stale { entry, reason, .. } => self.serve(entry, ServedFrom::Hit, Some(reason)).await,
            _ if self.query.forbids_fetching() => not_stored(task),
            _ if cache.was_useless(self.query) => Round::Pass(Reason::Markers),
            Lookup::Wait { flight, miss } => {
                let (standing, since) = (Standing::of(task), task.shared().clock.ticks());
                flight.lend_rank(standing.requester.priority as u8);
                let forward = Forward { collapsed: true, ..Forward::because(miss.reason) };
                let outcome = cache.wait(&flight, self.query).await;
                standing.charge_wait(task, since);
                match outcome {
                    WaitOutcome::Shared(entry) => {
                        self.serve(entry, ServedFrom::Forwarded(forward), Some(miss.reason)).await
                    }
                    WaitOutcome::Retry => Round::Again(LookupMode::Normal),
                    WaitOutcome::Unshared => Round::Again(LookupMode::NoWait),
                    WaitOutcome::Failed(reason @ (Reason::OriginTimeout | Reason::QueueTimeout)) => {
                        self.after_failure(miss, forward, reason).await
                    }
                    // The next round finds the outage copy, if there is one.
                    WaitOutcome::Failed(_) => Round::Again(LookupMode::NoWait),
                }
            }
            // A download that is too large to keep would be fetched from its start for each range.
            Lookup::Fetch { permit, .. }
                if permit.is_hit_for_miss() && task.request.headers.has(name::RANGE) =>
            {
                Round::Pass(Reason::PersonalView)
            }
            Lookup::Fetch { permit, miss } => self.fetch(permit, miss).await,
        }
    }

    async fn fetch(&self, mut permit: FetchPermit, miss: Miss) -> Round {
        let (task, login) = (self.task, &self.request.login);
        let request = || login.request_for(self.query, self.session, self.copy);
        let mut outcome = fetch::ask(task, login, request(), Some(&permit)).await;
        if matches!(outcome, Err(Error::Refused(PoolRefusal::UseStale))) {
            // A slow queue is no outage.
            permit.forgo_fallback();
            outcome = fetch::ask(task, login, request(), Some(&permit)).await;
        }
        let forward = Forward::because(miss.reason);
        let mut answer = match outcome {
            Ok(answer) => answer,
            Err(error) => {
                let reason = origin::reason_for(&error);
                permit.fail(reason);
                return self.after_failure(miss, forward, reason).await;
            }
        };
        permit.note_queued(Duration::from_micros(answer.response.times.in_queue));
        let status = answer.response.head.status;
        let forward = Forward { status: Some(status), ..forward };
        if status.is_outage()
            && miss.stale.as_ref().is_some_and(|stale| task.shared().cache.covers_outage(stale))
        {
            task.warn(Reason::OriginError, format_args!("the origin answered {status}"));
            permit.fail(Reason::OriginError);
            return self.after_failure(miss, forward, Reason::OriginError).await;
        }
        if answer.report.is_special() {
            return self.take_shared(answer, permit, miss, forward).await;
        }
        let reason = if status.is_outage() { Reason::OriginError } else { Reason::PersonalView };
        record::sample(task, &mut answer.response, reason, Some(reason));
        permit.decline(self.query, status);
        self.send_unstored(answer.response, forward, reason)
    }

    /// Stores an answer that the application means for a class or a person, and serves it.
    async fn take_shared(
        &self,
        mut answer: SharedAnswer,
        mut permit: FetchPermit,
        miss: Miss,
        forward: Forward,
    ) -> Round {
        let task = self.task;
        // With the two reasons alike, the doctor does not replay this as a stranger's miss.
        record::sample(task, &mut answer.response, miss.reason, Some(miss.reason));
        let page = match answer.read_page(task).await {
            Ok(page) => page,
            Err(Reason::Markers) => {
                permit.decline_as_useless(self.query);
                return Round::Pass(Reason::Markers);
            }
            // The person's own page needs less memory, since it is streamed.
            Err(Reason::Overloaded) => {
                permit.fail(Reason::Overloaded);
                return Round::Pass(Reason::Overloaded);
            }
            Err(reason) => {
                permit.fail(reason);
                return self.after_failure(miss, forward, reason).await;
            }
        };
        let SharedAnswer { mut response, report, session } = answer;
        let Some((session, grant)) = session.as_ref().and_then(|own| Some((own, Grant::of(&report, own)?)))
        else {
            task.warn(
                Reason::NoSession,
                "a shared page needs `Forecourt-Audience` and a valid `Forecourt-Session`",
            );
            permit.decline_as_useless(self.query);
            return Round::Pass(Reason::NoSession);
        };
        // The page may have been rendered after the visitor lost a right. But an answer that has ended the session
        // itself, with a cookie, must arrive.
        if task.shared().cache.has_ended(session) && !response.head.headers.has(name::SET_COOKIE) {
            return Round::Again(LookupMode::Normal);
        }
        let body = (response.body.length(), page.as_ref());
        let reason = match permit.check_granted(self.query, &grant, &response.head, body) {
            Ok(shareable) => {
                record::fallback(task, &response.head);
                permit.spool_with(&task.shared().spooler, pooling::spools(task));
                let entry = permit.publish(shareable, response.body);
                let source = ServedFrom::Forwarded(Forward { stored: true, ..forward });
                return self.deliver(entry, session, source, Some(miss.reason)).await;
            }
            // Those who wait are still in the expected class, and one of them fetches for it.
            Err(Reason::OtherClass) if !session.is_like(self.session) => {
                drop(permit);
                Reason::OtherClass
            }
            Err(reason) => {
                permit.decline(self.query, response.head.status);
                reason
            }
        };
        if grant.excepts_its_visitor() {
            return if self.copy == CopyFor::Class {
                Round::Excepted
            } else {
                Round::Pass(Reason::PersonalView)
            };
        }
        let Some(page) = page else { return keep_private(self.send_unstored(response, forward, reason)) };
        pass::handle_cookies(task, &mut response);
        pass::remove_cache_fields(&mut response.head);
        let cache_status = CacheStatus::forwarded(forward, reason);
        let filled = markers::fill(task, &page, session, response.head, cache_status);
        keep_private(filled.map_or_else(Round::Pass, Round::Answered))
    }

    /// Hands the origin's response to this client alone.
    fn send_unstored(&self, response: OriginResponse, forward: Forward, reason: Reason) -> Round {
        if pass::wants_range_of(self.task, &response) {
            return Round::Pass(reason);
        }
        Round::Answered(pass::to_client(self.task, response, CacheStatus::forwarded(forward, reason), true))
    }

    /// Serves the stale copy if the origin is down, and an error page otherwise.
    async fn after_failure(&self, miss: Miss, forward: Forward, reason: Reason) -> Round {
        match outage_copy(self.task, miss) {
            Some(stale) if reason.is_outage() => {
                self.serve(stale, ServedFrom::Forwarded(forward), Some(reason)).await
            }
            _ => Round::Answered(origin::failure(self.task, forward, reason)),
        }
    }

    /// Serves a copy that this request has not fetched itself. It may have waited for that, and the copy may be newer than
    /// a change of the visitor's rights, so the session is looked up once more.
    async fn serve(&self, entry: Arc<Entry>, source: ServedFrom, reason: Option<Reason>) -> Round {
        match self.request.session(self.task) {
            Some(session) if session.is_like(self.session) => {
                self.deliver(entry, &session, source, reason).await
            }
            _ => Round::Again(LookupMode::Normal),
        }
    }

    async fn deliver(
        &self,
        entry: Arc<Entry>,
        session: &Session,
        source: ServedFrom,
        reason: Option<Reason>,
    ) -> Round {
        let task = self.task;
        if entry.excepts(session) {
            return Round::Excepted;
        }
        let Some(page) = entry.marked_page() else {
            let response = Box::pin(deliver::deliver(task, entry, source, reason)).await;
            return keep_private(response.map_or(Round::Again(LookupMode::Normal), Round::Answered));
        };
        let (lifetime, now) = (entry.lifetime(), task.shared().clock.now());
        let head = deliver::with_item(Head::of_entry(&entry, Some(lifetime.age(now))).build(), &entry);
        let cache_status = CacheStatus { source, ttl: Some(lifetime.ttl(now)), reason };
        let filled = markers::fill(task, page, session, head, cache_status);
        keep_private(filled.map_or_else(Round::Pass, Round::Answered))
    }
}

fn keep_private(mut round: Round) -> Round {
    if let Round::Answered(response) = &mut round {
        response.recipients = Recipients::OneVisitor;
    }
    round
}

fn not_stored(task: &Task) -> Round {
    Round::Answered(task.refuse(504, Reason::OnlyIfCached, "There is no stored copy."))
}
