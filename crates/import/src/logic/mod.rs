//! Decides which requests a rule applies to, by treating conditions, patterns and networks as sets.

mod condition;
pub mod indexes;
pub mod networks;
mod pattern;
pub mod pcre;
pub mod precedence;

pub use condition::{Case, Condition, Fact, Subject, TOO_INTRICATE, Test};
pub use pattern::{Pattern, escape};

/// Compiles one of this crate's own regular expressions, once.
macro_rules! literal_regex {
    ($text:expr) => {{
        static COMPILED: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| ::regex::Regex::new($text).expect("our own expressions are valid"));
        &*COMPILED
    }};
}
pub(crate) use literal_regex as regex;
