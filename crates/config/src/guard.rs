//! Guards: the access rules that a request must pass before the cache or anything else answers it.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ForwardAuth;
use crate::value::{HostPattern, Networks, Span, main_keys, written_as_text};

/// Lets only the users in a password file pass.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthTable {
    /// An htpasswd file with bcrypt, SHA-crypt, apr1 or SHA-1 hashes.
    pub htpasswd: PathBuf,
    /// The name that browsers show when they ask for the password. The default is `"Restricted"`.
    pub realm: Option<String>,
    /// Whether the origin gets the `Authorization` header and the user's name. The default is `true`.
    pub forward: Option<bool>,
}

/// Lets only correctly signed links pass. Others get 403, or 410 once they have expired.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { secret_file = \"links.key\" }")]
pub struct SignedTable {
    /// The key for the signatures, at least 16 bytes long.
    pub secret: Option<String>,
    /// A file that holds the key, in the place of `secret`.
    pub secret_file: Option<PathBuf>,
}

/// Limits each client's requests.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateTable {
    /// The rate, such as `"10/s"` or `"5 per 10 min"`.
    pub limit: Rate,
    /// How many requests may come at once. The default is the count in `limit`.
    pub burst: Option<NonZeroU32>,
}

main_keys!(AuthTable => "htpasswd", RateTable => "limit");

/// One access rule of a site or a route.
///
/// Guards are checked in the order of [`Guard::rank`]. The cheap ones come first, and `Rate` comes before `Auth` so
/// that it limits password guessing.
#[derive(Debug)]
pub enum Guard {
    /// Refuses clients in these networks.
    Deny(Networks),
    /// Refuses clients outside these networks.
    Allow(Networks),
    /// Refuses requests that were referred by any host but these and the site's own.
    Referrers(Vec<HostPattern>),
    /// Allows each client one request per `interval`, and `burst` at once. `id` is unique within the plan.
    Rate { id: u32, interval: Duration, burst: u32 },
    /// Refuses links that were not signed with this key.
    Signed(Secret),
    /// Requires a password. `users` is an index into [`crate::Plan::password_files`].
    Auth { users: usize, realm: String, forward: bool },
    /// Asks a service whether the request may pass.
    ForwardAuth(Arc<ForwardAuth>),
    /// Refuses nobody, but marks the response `private`, because a route's conditions tell visitors apart.
    Private,
}

impl Guard {
    /// Whether the guard admits only certain visitors, so that no downstream cache may store the response.
    /// What is behind `deny` alone is still for the public.
    pub fn is_restricted(&self) -> bool {
        match self {
            Self::Allow(_) | Self::Signed(_) | Self::Auth { .. } | Self::ForwardAuth(_) | Self::Private => {
                true
            }
            Self::Deny(_) | Self::Referrers(_) | Self::Rate { .. } => false,
        }
    }

    /// Whether the guard is restricted, or keeps some addresses out.
    pub(crate) fn keeps_anyone_out(&self) -> bool {
        self.is_restricted() || matches!(self, Self::Deny(_))
    }

    /// Whether the guard finds out who the user is, so that the origin may expect to be told.
    pub fn authenticates(&self) -> bool {
        matches!(self, Self::Auth { .. } | Self::ForwardAuth(_))
    }

    /// The guard's position in the order of checking, lowest first.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Deny(_) | Self::Allow(_) | Self::Referrers(_) | Self::Private => 0,
            Self::Rate { .. } => 1,
            Self::Signed(_) => 2,
            Self::Auth { .. } => 3,
            Self::ForwardAuth(_) => 4,
        }
    }
}

/// A key or a password, which `Debug` does not show.
#[derive(Clone, PartialEq)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// A number of requests per period.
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
            let count = count.trim_end_matches(|letter: char| letter.is_alphabetic() || letter == ' ');
            let count = count.parse().ok()?;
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
