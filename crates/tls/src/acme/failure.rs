//! Why an order failed, and what that means for the next one.

use std::fmt::Display;
use std::time::Duration;

use instant_acme::Error;

use crate::TlsProblem;
use crate::schedule::HOUR;

/// The most characters of a cause. The authority writes most of it, and it is stored and shown.
const MAX_CAUSE: usize = 700;

/// Why one attempt to get a certificate failed.
pub(super) struct OrderFailure {
    pub cause: String,
    /// How long the authority has asked us to wait. Zero if it has not.
    pub demanded_wait: Duration,
    /// The failure came before any name was mentioned, so it concerns all names.
    pub concerns_all: bool,
}

impl OrderFailure {
    /// A failure that concerns one name and demands no wait.
    pub fn new(cause: impl Display) -> Self {
        let cause = cause.to_string().chars().take(MAX_CAUSE).collect();
        Self { cause, demanded_wait: Duration::ZERO, concerns_all: false }
    }
}

impl From<TlsProblem> for OrderFailure {
    fn from(problem: TlsProblem) -> Self {
        Self::new(problem)
    }
}

impl From<Error> for OrderFailure {
    fn from(error: Error) -> Self {
        let problem = match error {
            Error::Api(problem) => problem,
            Error::Json(error) => {
                return Self::new(format_args!("the authority's answer is not ACME: {error}"));
            }
            other => return Self::new(other),
        };
        let details = problem.detail.iter().chain(problem.subproblems.iter().flat_map(|part| &part.detail));
        let details: Vec<&str> = details.map(String::as_str).collect();
        let kind = kind_of(&problem);
        let remedy =
            if kind == "externalAccountRequired" { "; set `external_account` in [acme]" } else { "" };
        let failure = Self::new(format_args!("the authority says: {} ({kind}){remedy}", details.join(": ")));
        Self { demanded_wait: if kind == "rateLimited" { HOUR } else { Duration::ZERO }, ..failure }
    }
}

/// The problem's type as in RFC 8555 §6.7, without the namespace.
pub(super) fn kind_of(problem: &instant_acme::Problem) -> &str {
    problem.r#type.as_deref().unwrap_or("unknown").trim_start_matches("urn:ietf:params:acme:error:")
}
