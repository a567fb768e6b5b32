//! Explaining a logged-in visitor's request: their class, and why a view is personal. Nothing here shows a credential,
//! a visitor's values or a marker, and no session is recorded.

use std::sync::Arc;

use forecourt_cache::policy::{Query, reports, sharing};
use forecourt_cache::{CopyFor, Grant, Reason, Session};
use forecourt_config::{LoggedIn, Span};
use forecourt_upstream::Error;
use forecourt_wire::{Method, name};

use super::{Explainer, redacted};
use crate::pipeline::anonymous_first::{StrangerFirst, as_stranger};
use crate::pipeline::logged_in::{LoggedInRequest, fetch};
use crate::pipeline::{Task, origin};

/// Whether the explanation has reached its verdict.
#[derive(PartialEq)]
enum Progress {
    Concluded,
    /// The class's copy excepts this visitor.
    Excepted,
}

impl Explainer<'_> {
    pub(super) async fn add_anonymous_first(&mut self, task: &Task<'_>, first: StrangerFirst) {
        let stranger = as_stranger(task, &first.request);
        let Ok(query) = stranger.query() else { return self.add_action(task, first.otherwise).await };
        let setting = self.setting("cache.anonymous_first");
        if is_file_for_everybody(&stranger, &query).await {
            self.add(
                "request",
                "A stranger gets a file that is for everybody, so this visitor gets it too.",
                setting,
            );
            self.add_caching(&stranger, &query).await;
        } else {
            self.add(
                "request",
                "A stranger gets no file that is for everybody, so the visitor asks as themselves.",
                setting,
            );
            self.add_action(task, first.otherwise).await;
        }
    }

    /// Says why `cache.logged_in` does not apply to a request that bypasses the cache for a cookie or a header.
    pub(super) fn add_why_no_login(&mut self, task: &Task, reason: Reason) {
        if task.rules.cache.logged_in != LoggedIn::Shared
            || !matches!(reason, Reason::BypassCookie | Reason::BypassHeader)
        {
            return;
        }
        let text = if task.shared().cache.knows_credentials(task.site.name()) {
            "It has a personal cookie or header that `Forecourt-Login` does not name, so it cannot share a page."
        } else {
            "No page is shared yet, because the application has not named its credentials in `Forecourt-Login`."
        };
        self.add("session", text, self.setting("cache.logged_in"));
    }

    pub(super) async fn add_logged_in(&mut self, task: &Task<'_>, request: &LoggedInRequest) {
        let mut causes = self.fields(&task.request.headers, &[name::COOKIE, name::AUTHORIZATION]);
        causes.extend(self.setting("cache.logged_in"));
        self.add(
            "request",
            "Only its credentials make it personal, so it can share the pages of its class.",
            causes,
        );
        if request.public_file(task, task.shared().clock.now()).is_some()
            && let Ok(query) = task.query()
        {
            return self.add_caching(task, &query).await;
        }
        let Some(session) = self.find_session(task, request).await else { return };
        self.add_key(&request.query(task, &session, CopyFor::Class), task.request);
        if self.add_session_copy(task, request, &session, CopyFor::Class).await == Progress::Excepted
            && self.add_session_copy(task, request, &session, CopyFor::Person).await == Progress::Excepted
        {
            self.conclude_personal(Reason::PersonalView);
        }
    }

    async fn find_session(&mut self, task: &Task<'_>, request: &LoggedInRequest) -> Option<Arc<Session>> {
        if !task.shared().cache.is_trusted() {
            self.report.conclude("bypass", "No session is used just now.", Some(Reason::CutOff));
            return None;
        }
        let (session, known) = match request.session(task) {
            Some(session) => (session, "The session is known"),
            None => {
                self.report.fetched = true;
                let answer = fetch::ask(task, &request.login, fetch::session_request(task), None).await;
                let answer = answer.inspect_err(|error| self.conclude_failed(error)).ok()?;
                let Some(session) = answer.session else {
                    let text = format!(
                        "The origin answered {} and described no session.",
                        answer.response.head.status
                    );
                    self.add("session", text, []);
                    self.conclude_personal(Reason::NoSession);
                    return None;
                };
                (session, "The application has described the session, which would be known")
            }
        };
        let left = Span::seconds(session.expires().since(task.shared().clock.now()).as_secs());
        let text = format!("{known} for {left} more. Its class is `{}`.", session.class());
        let about = Some(session.about().to_owned()).filter(|about| !about.is_empty());
        self.add("session", text, about);
        self.report.class = Some(session.class().into());
        Some(session)
    }

    async fn add_session_copy(
        &mut self,
        task: &Task<'_>,
        request: &LoggedInRequest,
        session: &Session,
        copy: CopyFor,
    ) -> Progress {
        let query = request.query(task, session, copy);
        let found = task.shared().cache.inspect(&query).await;
        self.add_lookup(&query, &found);
        let (None, Some(entry)) = (found.reason, found.entry) else {
            let miss = found.reason.unwrap_or(Reason::NotCached);
            let origin_request = request.login.request_for(&query, session, copy);
            return match fetch::ask(task, &request.login, origin_request, None).await {
                Ok(answer) => self.add_shared_answer(task, &query, answer, miss).await,
                Err(error) => {
                    self.conclude_failed(&error);
                    Progress::Concluded
                }
            };
        };
        let (head, lifetime) = (entry.full_head(), entry.lifetime());
        self.add_why_personal(reports::phrase(&head.headers, sharing::PERSONAL));
        if entry.excepts(session) {
            return self.add_exception();
        }
        self.report.show(&head, Some(self.site));
        self.add_copy(task, &query, &head, lifetime, lifetime.born);
        if entry.marked_page().is_some_and(|page| page.fill(|name| session.value(name)).is_none()) {
            self.conclude_personal(Reason::Markers);
        } else if copy == CopyFor::Class {
            self.report.conclude("hit", "A hit: the cache has a fresh copy for this visitor's class.", None);
        } else {
            self.report.conclude("hit", "A hit: the cache has a fresh copy of this visitor's own.", None);
        }
        Progress::Concluded
    }

    async fn add_shared_answer(
        &mut self,
        task: &Task<'_>,
        query: &Query<'_>,
        mut answer: fetch::SharedAnswer,
        miss: Reason,
    ) -> Progress {
        let (cache, asked) = (&task.shared().cache, task.shared().clock.now());
        self.report.fetched = true;
        self.add("response", format!("The origin answered {}.", answer.response.head.status), []);
        self.add_why_personal(answer.report.why_personal());
        // The head is shown only once it is known to hold no marker.
        let page = match answer.read_page(task).await {
            Ok(page) => page,
            Err(reason) => {
                self.conclude_personal(reason);
                return Progress::Concluded;
            }
        };
        let grant = answer.session.as_ref().and_then(|session| Grant::of(&answer.report, session));
        if grant.as_ref().is_some_and(Grant::excepts_its_visitor) {
            return self.add_exception();
        }
        let (head, body) = (&answer.response.head, (answer.response.body.length(), page.as_ref()));
        self.report.show(head, Some(self.site));
        let grant = grant.ok_or(Reason::PersonalView);
        match grant.and_then(|grant| cache.check_granted(query, &grant, head, body, asked)) {
            Ok(proof) => {
                self.add_copy(task, query, head, proof.lifetime(), asked);
                self.report.conclude("miss", "A miss, and the answer would be kept in memory.", Some(miss));
            }
            Err(_) if head.status.is_outage() => {
                self.report.conclude("failed", "The origin fails.", Some(Reason::OriginError));
            }
            Err(reason) => self.conclude_personal(reason),
        }
        Progress::Concluded
    }

    fn add_why_personal(&mut self, phrase: Option<String>) {
        let phrase = phrase.map(|phrase| redacted(phrase.as_bytes(), Some(self.site)));
        if phrase.is_some() && phrase != self.report.personal {
            self.add("personal", "The application says that this view is personal:", phrase.clone());
            self.report.personal = phrase;
        }
    }

    fn add_exception(&mut self) -> Progress {
        self.add("personal", "The class's copy is not for this visitor.", []);
        Progress::Excepted
    }

    fn conclude_personal(&mut self, reason: Reason) {
        self.report.conclude("uncacheable", "It is rendered for this visitor every time.", Some(reason));
    }

    fn conclude_failed(&mut self, error: &Error) {
        self.report.fetched = true;
        self.add("response", format!("The origin gave no answer: {error}."), []);
        self.report.conclude("failed", "The origin fails.", Some(origin::reason_for(error)));
    }
}

/// Whether a stranger's response, stored or asked for now, may be given to logged-in visitors.
async fn is_file_for_everybody(stranger: &Task<'_>, query: &Query<'_>) -> bool {
    let shared = stranger.shared();
    let found = shared.cache.inspect(query).await;
    if let (None | Some(Reason::Grace), Some(entry)) = (found.reason, found.entry) {
        return entry.is_for_everybody();
    }
    let (mut request, asked) = (query.origin_request(Method::Get), shared.clock.now());
    request.headers.remove_all(&name::PARTIAL);
    let Ok(answer) = origin::ask(stranger, &mut request, None, None).await else { return false };
    let proof = shared.cache.check_storable(query, &answer.head, answer.body.length(), asked);
    proof.is_ok() && sharing::is_for_everybody(&answer.head)
}
