//! The cache's decisions, as pure functions of messages, settings and the time.

mod admission;
mod directives;
mod lifetime;
mod negotiation;
mod query;
mod vary;

pub mod compression;
pub mod tags;

pub(crate) use admission::Terms;
pub use admission::{Arrival, Shareable, admit, is_definite, merge_not_modified};
pub use directives::{SURROGATE_CAPABILITY, WITHOUT_ESI};
pub use lifetime::Lifetime;
pub use query::{
    OWN_AGENT, Query, Visitor, is_personal, may_stand_for_login, own_key, remove_own_cookies,
    without_credentials,
};
pub(crate) use vary::Vary;
pub use vary::variant;
