//! The copies that sessions are served from: how they are looked up, and what it takes to store one.

use std::sync::Arc;

use forecourt_config::CachePolicy;
use forecourt_esi::MarkedPage;
use forecourt_wire::{Headers, Method, Request, ResponseHead, Timestamp, name};

use super::{Login, Session};
use crate::policy::sharing::{self, Audience, SharingReport};
use crate::policy::{self, Directives, FetchTimes, Query, Shareable};
use crate::{Cache, Entry, FetchPermit, Key, Reason};

/// Which of the two copies that a session can use is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFor {
    /// The copy for everybody in the session's class.
    Class,
    /// The copy for a person whom the class's copy excepts.
    Person,
}

/// The application's word on whom one response may be given to. Nothing is stored for a session without it.
pub struct Grant<'a> {
    copy: CopyFor,
    /// The session that the same response describes.
    session: &'a Session,
    report: &'a SharingReport,
}

impl CopyFor {
    /// The value of `Forecourt-Share` that asks for this copy.
    fn word(self) -> &'static str {
        match self {
            Self::Class => "page",
            Self::Person => "own",
        }
    }

    /// Who a copy is for, as its key says it.
    #[inline]
    fn owner(self, session: &Session) -> [&str; 2] {
        [&session.facts.class, if self == Self::Person { &session.facts.person } else { "" }]
    }
}

impl Cache {
    /// The query for one of a session's copies. `request` and `policy` must be those from which the login was made.
    #[inline]
    pub fn session_query<'a>(
        &self,
        (login, session): (&Login, &Session),
        copy: CopyFor,
        request: &'a Headers,
        policy: &'a CachePolicy,
    ) -> Query<'a> {
        let url = login.query.key();
        let key = Key::clone(url).for_session(self.logged_in.writes.get(url.hash()), copy.owner(session));
        login.query.for_session(key, request, policy)
    }

    /// Checks that a response may be stored under this query, and is not too long. `page` is its body, if that has
    /// markers.
    pub fn check_granted<'a>(
        &self,
        query: &'a Query<'a>,
        grant: &Grant,
        head: &ResponseHead,
        (length, page): (Option<u64>, Option<&Arc<MarkedPage>>),
        asked: Timestamp,
    ) -> Result<Shareable<'a>, Reason> {
        if !grant.is_for(query) {
            return Err(Reason::OtherClass);
        }
        if grant.report.markers.is_some() != page.is_some() {
            return Err(Reason::Markers);
        }
        // No setting overrules these two, as it may for a stranger's page.
        if Directives::cache_control(&head.headers).no_store {
            return Err(Reason::NoStore);
        }
        if head.headers.has(name::SET_COOKIE) {
            return Err(Reason::SetCookie);
        }
        let mut proof = policy::admit_granted(query, head, FetchTimes { asked, now: self.clock.now() })?;
        let size = page.map_or(length.unwrap_or(0), |page| page.footprint() as u64);
        if size > self.max_in_memory() as u64 {
            return Err(Reason::TooLarge);
        }
        for (name, value) in [(sharing::EXCEPT, grant.except()), (sharing::PERSONAL, &grant.report.personal)]
        {
            if !value.is_empty() {
                proof.head.headers.append(name, value);
            }
        }
        proof.marked = page.cloned();
        Ok(proof)
    }
}

impl Login {
    /// Whether the request says `only-if-cached`.
    pub fn forbids_fetching(&self) -> bool {
        self.query.forbids_fetching()
    }

    /// The request that asks the origin for a copy. It is a stranger's, but for the credentials and the cookies on which
    /// the class depends.
    pub fn request_for(&self, query: &Query, session: &Session, copy: CopyFor) -> Request {
        let mut request = query.origin_request(Method::Get);
        policy::keep_cookies(&mut request.headers, |name| {
            self.names.has_cookie(name)
                || session.depends_on_cookie(name)
                || query.policy.key_cookies.contains(name)
        });
        request.headers.remove_all(&name::PARTIAL);
        request.headers.set(sharing::SHARE, copy.word());
        request
    }
}

impl<'a> Grant<'a> {
    /// What a response grants, if it names a class or a person as its audience.
    pub fn of(report: &'a SharingReport, session: &'a Session) -> Option<Self> {
        let copy = match report.audience? {
            Audience::Class => CopyFor::Class,
            Audience::Own => CopyFor::Person,
            Audience::Session | Audience::Unknown => return None,
        };
        Some(Self { copy, session, report })
    }

    /// Whether the visitor who has asked must not be given the response.
    pub fn excepts_its_visitor(&self) -> bool {
        sharing::excepts(self.except(), &self.session.facts.person)
    }

    /// Whether the response is for those who share this query's copy.
    fn is_for(&self, query: &Query) -> bool {
        query.key.is_for_session(self.copy.owner(self.session))
    }

    fn except(&self) -> &[u8] {
        if self.copy == CopyFor::Class { &self.report.except } else { b"" }
    }
}

impl FetchPermit {
    /// Runs [`Cache::check_granted`] for this fetch.
    pub fn check_granted<'a>(
        &self,
        query: &'a Query<'a>,
        grant: &Grant,
        head: &ResponseHead,
        body: (Option<u64>, Option<&Arc<MarkedPage>>),
    ) -> Result<Shareable<'a>, Reason> {
        self.cache.check_granted(query, grant, head, body, self.asked)
    }
}

impl Entry {
    /// Whether this is a class's copy that the session's person must not be given.
    #[inline]
    pub fn excepts(&self, session: &Session) -> bool {
        self.field(sharing::EXCEPT).is_some_and(|list| sharing::excepts(list, &session.facts.person))
    }
}
