//! `cache.logged_in = "shared"`: serving a logged-in visitor from the copy of their class.
//!
//! ```text
//! login ─► session ─► the class's copy ─► the person's own copy, if that excepts them ─► fill in their values
//! ```
//!
//! The origin is asked wherever a step finds nothing. Wherever anything is in doubt, the request is passed as it would be
//! without the setting.

mod credentials;
pub mod fetch;
mod lookup;
mod markers;

use std::sync::Arc;

use forecourt_cache::policy::{DetachedQuery, Query};
use forecourt_cache::{CopyFor, Entry, Login, Session};
use forecourt_config::LoggedIn;
use forecourt_wire::Timestamp;

pub use credentials::{end_sessions, learn_credentials};
pub use lookup::answer;
pub use markers::coding_for;

use super::Task;
use super::action::Action;

/// A request that is personal only because of its credentials.
pub struct LoggedInRequest {
    pub login: Login,
    /// The request's query without the setting, unless it would have bypassed the cache.
    usual: Option<DetachedQuery>,
}

/// Replaces the usual action, if this request can be served from its class's copy.
pub fn decide(task: &Task, usual: Action) -> Action {
    let (shared, client, policy) = (task.shared(), task.client, &task.rules.cache);
    // What `auth` or `forward_auth` says about the user reaches the origin too, and is in no session's key.
    if policy.logged_in != LoggedIn::Shared
        || task.user.is_some()
        || task.proof.identity().is_some()
        || (client.is_internal && !client.is_dry_run)
    {
        return usual;
    }
    let may_purge = || client.may_purge(&shared.plan);
    let Some(login) = shared.cache.login(task.site.name(), (task.request, client.scheme), policy, may_purge)
    else {
        return usual;
    };
    let usual = if let Action::Cache(query) = usual { Some(query) } else { None };
    Action::LoggedIn(Box::new(LoggedInRequest { login, usual }))
}

impl LoggedInRequest {
    /// The fresh copy in memory that this visitor gets, with their session if the copy needs one.
    pub fn hit(&self, task: &Task, now: Timestamp) -> Option<(Arc<Entry>, Option<Arc<Session>>)> {
        if let Some(file) = self.public_file(task, now) {
            return Some((file, None));
        }
        let (cache, session) = (&task.shared().cache, self.session(task)?);
        let mut entry = cache.hit(&self.query(task, &session, CopyFor::Class), now)?;
        if entry.excepts(&session) {
            entry = cache.hit(&self.query(task, &session, CopyFor::Person), now)?;
        }
        Some((entry, Some(session)))
    }

    /// The visitor's session, if it is known and has not ended.
    pub fn session(&self, task: &Task) -> Option<Arc<Session>> {
        task.shared().cache.session(&self.login, &task.request.headers, &task.rules.cache)
    }

    /// The query for one of the session's copies.
    pub fn query<'a>(&self, task: &Task<'a>, session: &Session, copy: CopyFor) -> Query<'a> {
        task.shared().cache.session_query(
            (&self.login, session),
            copy,
            &task.request.headers,
            &task.rules.cache,
        )
    }

    /// A stored style sheet, image or the like that this visitor would get without the setting too.
    pub fn public_file(&self, task: &Task, now: Timestamp) -> Option<Arc<Entry>> {
        task.shared().cache.hit(&task.attach(self.usual.as_ref()?), now).filter(|entry| entry.is_file())
    }
}
