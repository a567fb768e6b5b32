//! How old a response is, and how long it may be used (RFC 9111 §4.2, RFC 5861).

use std::time::Duration;

use forecourt_wire::{Headers, Timestamp, name, syntax};
use serde::{Deserialize, Serialize};

use super::directives::{self, Directives};
use crate::clock_steps::is_in_future;

const MAX_HEURISTIC: Duration = Duration::from_secs(24 * 3600);

/// The age and expiry of a stored response. This is part of the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    /// When the age was zero.
    pub born: Timestamp,
    pub expires: Timestamp,
    /// For how many seconds after expiry the response is still served at once, while it is refreshed.
    pub grace: u32,
    /// For how many seconds after expiry the response is served if the origin fails.
    pub outage_grace: u32,
}

impl Lifetime {
    /// Whether the response has not expired.
    #[inline]
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        now < self.expires && !is_in_future(self.born, now)
    }

    /// Whether the response is fresh, or within its grace period.
    pub fn is_in_grace(&self, now: Timestamp) -> bool {
        now < self.expires + Duration::from_secs(self.grace.into()) && !is_in_future(self.born, now)
    }

    /// Whether the response may still be served if the origin fails.
    pub fn covers_outage(&self, now: Timestamp) -> bool {
        now < self.expires + Duration::from_secs(self.outage_grace.max(self.grace).into())
    }

    /// This lifetime, cut so that the response is neither fresh nor in grace after `end`. It still covers an outage.
    pub(super) fn ending_by(self, end: Timestamp) -> Self {
        let expires = self.expires.min(end);
        let grace = u64::from(self.grace).min(end.since(expires).as_secs()) as u32;
        let outage_grace =
            if grace < self.grace { self.outage_grace.max(self.grace) } else { self.outage_grace };
        Self { born: self.born, expires, grace, outage_grace }
    }

    /// The age in whole seconds, for `Age`.
    #[inline]
    pub fn age(&self, now: Timestamp) -> u64 {
        now.0.saturating_sub(self.born.0) / 1000
    }

    /// The seconds left, for `Cache-Status`. Positive while fresh, and negative after.
    #[inline]
    pub fn ttl(&self, now: Timestamp) -> i64 {
        if self.is_fresh(now) {
            (self.expires.0 - now.0).div_ceil(1000) as i64
        } else {
            -(now.0.saturating_sub(self.expires.0).div_ceil(1000).max(1) as i64)
        }
    }
}

/// When the age of a response that was asked for at `asked` and received at `now` was zero (RFC 9111 §4.2.3).
pub fn birth(headers: &Headers, asked: Timestamp, now: Timestamp) -> Timestamp {
    // `Date` is cut to whole seconds, and servers reuse it for one more. A page that lives for a second must
    // not lose it to that.
    let whole_seconds = headers.get_date(name::DATE).map_or(0, |date| now.since(date).as_secs());
    let apparent = Duration::from_secs(whole_seconds.saturating_sub(1));
    // Without `Age`, the origin made the response just now, so the time that we waited does not count as age.
    let stated =
        headers.list(name::AGE).next().map(|age| directives::seconds(syntax::split_once(age, b';').0));
    let corrected = stated.map_or(Duration::ZERO, |age| age + now.since(asked));
    Timestamp(now.0.saturating_sub(apparent.max(corrected).as_millis() as u64))
}

/// The lifetime that the origin gave (RFC 9111 §4.2.1). `Expires` counts only if `headers` are given.
pub fn explicit(directives: &Directives, headers: Option<&Headers>, now: Timestamp) -> Option<Duration> {
    directives.s_maxage.or(directives.max_age).or_else(|| {
        let headers = headers?;
        // An invalid date, such as 0, means the past.
        let dates = headers.all(name::EXPIRES).map(Timestamp::from_http_date);
        let expires = dates.map(Option::unwrap_or_default).min()?;
        Some(expires.since(headers.get_date(name::DATE).unwrap_or(now)))
    })
}

/// A tenth of the time since the last change (RFC 9111 §4.2.2).
pub fn heuristic(headers: &Headers, now: Timestamp) -> Option<Duration> {
    let unchanged_for =
        headers.get_date(name::DATE).unwrap_or(now).since(headers.get_date(name::LAST_MODIFIED)?);
    Some((unchanged_for / 10).min(MAX_HEURISTIC))
}
