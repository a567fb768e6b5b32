//! A request's standing in its pool's queue: the class that its evidence earns, and what the origin's response adds to
//! that evidence.

use forecourt_cache::policy::CookieKind;
use forecourt_upstream::{ChallengeStep, Error, OriginResponse, Priority, Requester};
use forecourt_wire::cookie::{Cookie, SetCookie, cookies};
use forecourt_wire::{Headers, ResponseHead, name};

use super::Task;
use crate::evidence::purpose::Purpose;
use crate::evidence::{LOGIN, Pass, SearchEngines, Trust, work};

/// Further cookies of a request or a response are no evidence.
const MAX_COOKIES: usize = 32;
/// A wait includes time in the queue, so at most this many of its milliseconds count against a budget.
const MAX_CHARGED_WAIT: u64 = 250;
/// The name under which this header counts as a credential.
const AUTHORIZATION: &[u8] = name::AUTHORIZATION.as_bytes();

/// What a request's evidence amounts to.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub requester: Requester,
    pub pass: Option<Pass>,
    pub has_done_work: bool,
    /// The request says that it is a search engine's, which is not verified yet.
    pub claims_engine: bool,
    /// The class holds only while its client's budget lasts.
    has_budget: bool,
}

impl Standing {
    /// The standing of a task, which is that of background work unless a client waits for it.
    #[inline]
    pub fn of(task: &Task) -> Self {
        match task.has_left {
            Some(_) => Self::of_visitor(task),
            None => Self { requester: Priority::Background.into(), ..Self::default() },
        }
    }

    /// The best class for which the visitor has evidence, and time left.
    pub fn of_visitor(task: &Task) -> Self {
        let (shared, headers) = (task.shared(), task.visitor_headers);
        let anonymous = Requester { priority: Priority::Anonymous, client: Purpose::of(task.request) as u64 };
        let mut standing = Self { requester: anonymous, ..Self::default() };
        if let Some(user) = task.user {
            standing.raise(task, Priority::LoggedIn, xxhash_rust::xxh3::xxh3_64(user.as_bytes()), false);
        }
        if headers.has_any(&[name::COOKIE, name::AUTHORIZATION]) {
            standing.add_sessions(task);
            standing.add_pass(task);
        }
        if standing.requester == anonymous && SearchEngines::is_claimed_by(headers) {
            match shared.evidence.engines.verified(task.client.address, shared.clock.ticks()) {
                Some(engine) => standing.raise(task, Priority::SearchEngine, engine, false),
                None => standing.claims_engine = true,
            }
        }
        standing
    }

    /// Whom a waiting request counts for by now. One that claims to be a search engine's is verified meanwhile.
    pub fn while_waiting(&self, task: &Task) -> Requester {
        let (shared, address) = (task.shared(), task.client.address);
        if self.claims_engine {
            match shared.evidence.engines.verified(address, shared.clock.ticks()) {
                Some(client) => return Requester { priority: Priority::SearchEngine, client },
                None => shared.evidence.engines.verify(address, &shared.clock),
            }
        }
        self.requester
    }

    /// The step of a challenge by which the visitor could reach a better class.
    pub fn next_step(&self, task: &Task) -> Option<ChallengeStep> {
        let was_offered = self.pass.is_some_and(|pass| pass.was_offered_work(task.shared().clock.now()));
        match self.requester.priority {
            _ if self.claims_engine || self.has_done_work || was_offered => None,
            Priority::Anonymous if self.pass.is_none() => Some(ChallengeStep::Cookie),
            Priority::Anonymous | Priority::Pass | Priority::Session => Some(ChallengeStep::Work),
            _ => None,
        }
    }

    /// Counts the origin's time against the client's budget. Time that nobody else wanted is free.
    #[inline]
    pub fn charge(&self, task: &Task, outcome: &Result<OriginResponse, Error>) {
        if !self.has_budget {
            return;
        }
        let (shared, Some(pool)) = (task.shared(), task.pool()) else { return };
        let (time, has_waited) = match outcome {
            Ok(answer) => (answer.times.at_server.div_ceil(1000), answer.times.in_queue > 0),
            Err(Error::TimedOut(_)) => (pool.plan().timeout.as_millis() as u64, false),
            Err(_) => return,
        };
        if has_waited || pool.is_slow() {
            shared.evidence.budgets.charge(self.requester, time, shared.clock.ticks());
        }
    }

    /// Counts a wait for another request's fetch against the budget, since this request has lent that fetch its class.
    pub fn charge_wait(&self, task: &Task, since: u64) {
        if self.has_budget && task.pool().is_some_and(|pool| pool.is_slow()) {
            let now = task.shared().clock.ticks();
            let time = now.saturating_sub(since).min(MAX_CHARGED_WAIT);
            task.shared().evidence.budgets.charge(self.requester, time, now);
        }
    }

    fn add_sessions(&mut self, task: &Task) {
        let (sessions, now) = (&task.shared().evidence.sessions, task.shared().clock.now());
        for (name, value) in credentials(task, task.visitor_headers) {
            let Some(session) = sessions.find(task.site.name(), name, value, now) else { continue };
            let priority = match session.trust {
                Trust::Confirmed => Priority::LoggedIn,
                Trust::SetByForm if !sessions.confirms_logins(task.site.name(), now) => Priority::LoggedIn,
                Trust::SetByForm | Trust::Set => Priority::Session,
            };
            self.raise(task, priority, session.client, session.trust != Trust::Confirmed);
        }
    }

    fn add_pass(&mut self, task: &Task) {
        self.pass = task.shared().evidence.passes.find(task.visitor_headers, task.shared().clock.now());
        let Some(pass) = self.pass else { return };
        self.has_done_work = work::is_done(&pass, task.visitor_headers);
        if self.has_done_work {
            self.raise(task, Priority::ProofOfWork, pass.client, true);
        }
        self.raise(task, Priority::Pass, pass.client, true);
    }

    /// Takes this class if it is better, unless its budget is spent.
    fn raise(&mut self, task: &Task, priority: Priority, client: u64, has_budget: bool) {
        let (shared, requester) = (task.shared(), Requester { priority, client });
        if priority < self.requester.priority
            && (!has_budget || shared.evidence.budgets.has_time(requester, shared.clock.ticks()))
        {
            (self.requester, self.has_budget) = (requester, has_budget);
        }
    }
}

/// Records the logins that a response confirms. `sent` is the request as the origin got it.
#[cold]
pub fn learn_logins(task: &Task, sent: &Headers, response: &ResponseHead) {
    let (sessions, now) = (&task.shared().evidence.sessions, task.shared().clock.now());
    for named in response.headers.list(LOGIN).take(MAX_COOKIES) {
        let named = if named.eq_ignore_ascii_case(AUTHORIZATION) { AUTHORIZATION } else { named };
        if let Some((name, value)) = credentials(task, sent).find(|(name, _)| *name == named) {
            sessions.confirm(task.site.name(), name, value, now);
        }
    }
}

/// Records the cookies that a response gives to its visitor, and forgets those that it deletes.
pub fn learn_sessions(task: &Task, response: &ResponseHead) {
    let (sessions, site, now) =
        (&task.shared().evidence.sessions, task.site.name(), task.shared().clock.now());
    let is_form = !task.request.method.is_safe() && response.status.0 < 400;
    for cookie in response.headers.all(name::SET_COOKIE).map(SetCookie::parse).take(MAX_COOKIES) {
        let old = credentials(task, &task.request.headers).find(|(name, _)| *name == cookie.name);
        if cookie.value.is_empty() || cookie.is_deletion(now) {
            old.into_iter().for_each(|(name, value)| sessions.forget(site, name, value));
        } else if is_credential(task, cookie.name) {
            let replaced = old.and_then(|(name, value)| sessions.find(site, name, value, now));
            let trust = if is_form { Trust::SetByForm } else { Trust::Set };
            sessions.note_set(site, (cookie.name, cookie.value), trust, replaced, now);
        }
    }
}

/// The names and values in a request that may stand for a session.
fn credentials<'a>(task: &Task, request: &'a Headers) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let personal = cookies(request).filter(|cookie| is_credential(task, cookie.name));
    let pairs = personal.take(MAX_COOKIES).map(|cookie: Cookie<'a>| (cookie.name, cookie.value()));
    let authorization = request.get(name::AUTHORIZATION).map(|value| (AUTHORIZATION, value));
    authorization.into_iter().chain(pairs).filter(|(_, value)| !value.is_empty())
}

/// A cookie that the site ignores, or has in its key, is the same for many visitors.
fn is_credential(task: &Task, name: &[u8]) -> bool {
    let policy = &task.rules.cache;
    !name.is_empty() && (CookieKind::of(name, policy).is_personal() || policy.per_visitor.contains(name))
}
