//! Reasoning about which requests a rule is for.

mod condition;
pub mod networks;
mod pattern;
pub mod pcre;
pub mod precedence;

pub use condition::{Case, Condition, Sign, Subject, TOO_INTRICATE, Test};
pub use pattern::{Pattern, escape};

/// One of our own regular expressions, compiled once.
macro_rules! literal_regex {
    ($text:expr) => {{
        static COMPILED: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| ::regex::Regex::new($text).expect("our own expressions are valid"));
        &*COMPILED
    }};
}
pub(crate) use literal_regex as regex;
