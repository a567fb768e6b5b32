//! The cache's rules, as pure functions of messages, settings and the time.
//!
//! [`Query::new`] decides whether a request may use the cache at all, and who is asking. [`admit`] decides
//! whether a response may be stored, for whom and for how long. Each refusal is a [`crate::Reason`].

mod admission;
mod directives;
mod identity;
mod lifetime;
mod negotiation;
mod query;
mod vary;

pub mod authenticated;
pub mod compression;
pub mod reports;
pub mod sharing;
pub mod tags;

pub use admission::{FetchTimes, Shareable, admit, is_definite, merge_not_modified};
pub(crate) use admission::{SharingTerms, admit_granted};
pub(crate) use directives::Directives;
pub use directives::{SURROGATE_CAPABILITY, WITHOUT_ESI};
pub use identity::{CookieKind, PASS_COOKIE, is_credential, looks_like_credential};
pub(crate) use identity::{check_identity_in_vary, is_declared_public};
pub use lifetime::Lifetime;
pub(crate) use query::keep_cookies;
pub use query::{
    DetachedQuery, OWN_AGENT, Query, Visitor, is_personal, per_visitor_key, remove_own_cookies,
    without_credentials,
};
pub(crate) use vary::Vary;
pub use vary::variant;
