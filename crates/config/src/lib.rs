//! The configuration file, checked and turned into the immutable [`Plan`] that the server follows.

mod cache;
mod check;
mod file;
mod plan;
mod problem;
mod rules;
mod sites;
mod source;
mod value;

pub use cache::{CachePolicy, ObeyRequests};
pub use plan::{Plan, PoolId, PoolPlan, Timeouts};
pub use problem::ConfigError;
pub use rules::{ErrorPage, Rules};
pub use sites::{Site, Sites};
pub use source::{Source, decode_text};
pub use value::{HostPattern, Listen, Names, Networks, ServerAddress, Size, Span, compile_pattern};
