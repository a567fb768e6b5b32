//! Conditions that a request must meet before anything answers it.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::value::{HostPattern, Networks, Span, main_keys, written_as_text};

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct AuthTable {
    pub htpasswd: PathBuf,
    pub realm: Option<String>,
    pub forward: Option<bool>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { secret_file = \"links.key\" }")]
pub struct SignedTable {
    pub secret: Option<String>,
    pub secret_file: Option<PathBuf>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RateTable {
    pub limit: Rate,
    pub burst: Option<NonZeroU32>,
}

main_keys!(AuthTable => "htpasswd", RateTable => "limit");

/// In the order in which they are checked: what is cheap comes first, and passwords are guessed no faster than `rate`.
#[derive(Debug)]
pub enum Guard {
    Deny(Networks),
    Allow(Networks),
    Referrers(Vec<HostPattern>),
    /// `id` tells it from the plan's other limits.
    Rate {
        id: u32,
        interval: Duration,
        burst: u32,
    },
    Signed(Secret),
    /// `users` is a place in [`crate::Plan::password_files`].
    Auth {
        users: usize,
        realm: String,
        forward: bool,
    },
}

impl Guard {
    /// Whether only some visitors get past it, so that no cache further on may keep the response.
    pub fn is_exclusive(&self) -> bool {
        !matches!(self, Self::Referrers(_) | Self::Rate { .. })
    }

    pub fn rank(&self) -> u8 {
        match self {
            Self::Deny(_) | Self::Allow(_) | Self::Referrers(_) => 0,
            Self::Rate { .. } => 1,
            Self::Signed(_) => 2,
            Self::Auth { .. } => 3,
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// So many requests in so much time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: u32,
    pub period: Span,
}

written_as_text!(Rate, "a rate such as \"10/s\"");

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/').or_else(|| text.split_once(" per "))?;
            let count = count
                .trim_end_matches(|letter: char| letter.is_alphabetic() || letter == ' ')
                .parse()
                .ok()?;
            let period: Span = period.parse().or_else(|_| format!("1{period}").parse()).ok()?;
            ((1..=1_000_000).contains(&count) && !period.0.is_zero()).then_some(Self { count, period })
        };
        parse().ok_or_else(|| format!("`{text}` is not a rate\nwrite a count up to a million and a time, such as \"10/s\" or \"5 per 10 min\""))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for text in ["30/min", "30r/m", "30 per minute", "30 requests / 60s"] {
            assert_eq!(text.parse(), Ok(Rate { count: 30, period: Span::seconds(60) }), "{text}");
        }
        for text in ["30", "0/s", "-1/s", "1.5/s", "1/0s", "1/blue"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
