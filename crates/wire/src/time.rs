//! Points in time, HTTP dates, and a clock that tests can move.

use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use time::UtcDateTime;

/// Milliseconds since 1970.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The last second of the year 9999.
    pub const LAST_DATE: Self = Self(253_402_300_799_000);

    /// The time since `earlier`. It is zero if that is in fact later, as happens after the clock was set
    /// back.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Reads any of the three date formats of RFC 9110 §5.6.7.
    pub fn from_http_date(text: &[u8]) -> Option<Self> {
        let time = httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()?;
        Some(Self::default() + time.duration_since(UNIX_EPOCH).ok()?)
    }

    /// Formats the time as in `Sun, 06 Nov 1994 08:49:37 GMT`. A time past [`Timestamp::LAST_DATE`] gives
    /// that date.
    pub fn to_http_date(self) -> String {
        httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(self.min(Self::LAST_DATE).0))
    }

    /// Formats the time as in `1994-11-06T08:49:37Z`.
    pub fn to_iso_date(self) -> String {
        let utc = self.to_utc();
        let (hour, minute, second) = utc.as_hms();
        format!("{}T{hour:02}:{minute:02}:{second:02}Z", utc.date())
    }

    /// Formats the time as in `06/Nov/1994:08:49:37 +0000`, for the common log format.
    pub fn to_log_date(self) -> String {
        let utc = self.to_utc();
        let ((year, month, day), (hour, minute, second)) = (utc.to_calendar_date(), utc.as_hms());
        format!("{day:02}/{:.3}/{year}:{hour:02}:{minute:02}:{second:02} +0000", month.to_string())
    }

    /// The date and the time of day in UTC, in whole seconds. A time past [`Timestamp::LAST_DATE`] gives that date.
    pub fn to_utc(self) -> UtcDateTime {
        UtcDateTime::UNIX_EPOCH + Duration::from_secs(self.min(Self::LAST_DATE).0 / 1000)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// The system's clock, or a fake one for tests that moves only when told to.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    fake: Option<Arc<AtomicU64>>,
}

impl Clock {
    /// The system's clock.
    pub fn system() -> Self {
        Self::default()
    }

    /// A fake clock. All its clones move together.
    pub fn fake(start: Timestamp) -> Self {
        Self { fake: Some(Arc::new(AtomicU64::new(start.0))) }
    }

    /// Moves a fake clock forward.
    ///
    /// # Panics
    ///
    /// If this is the system's clock.
    pub fn advance(&self, by: Duration) {
        let fake = self.fake.as_ref().expect("only a fake clock can be moved");
        fake.fetch_add(by.as_millis() as u64, Ordering::SeqCst);
    }

    /// The wall-clock time, for ages and dates.
    #[inline]
    pub fn now(&self) -> Timestamp {
        Timestamp(self.read(libc::CLOCK_REALTIME_COARSE))
    }

    /// Monotonic milliseconds from an arbitrary start, for timeouts.
    #[inline]
    pub fn ticks(&self) -> u64 {
        self.read(libc::CLOCK_MONOTONIC_COARSE)
    }

    /// Precise monotonic microseconds, for measuring. This costs more than the other two readings, so no hit
    /// uses it.
    #[inline]
    pub fn micros(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let precise = || START.elapsed().as_micros() as u64;
        self.fake.as_ref().map_or_else(precise, |fake| fake.load(Ordering::SeqCst) * 1000)
    }

    #[inline]
    fn read(&self, id: libc::clockid_t) -> u64 {
        self.fake.as_ref().map_or_else(|| read_coarse(id), |fake| fake.load(Ordering::SeqCst))
    }
}

/// The coarse clocks are a plain memory read, good to a few milliseconds. The standard library offers only the
/// precise ones, which are a system call on some virtual machines.
#[inline]
#[allow(unsafe_code)]
fn read_coarse(id: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`, the only thing that the call writes.
    unsafe { libc::clock_gettime(id, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_date_formats_mean_the_same() {
        for text in
            ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
        {
            assert_eq!(Timestamp::from_http_date(text.as_bytes()), Some(Timestamp(784_111_777_000)));
        }
        assert_eq!(Timestamp::from_http_date(b"0"), None);
        assert_eq!(Timestamp(784_111_777_000).to_iso_date(), "1994-11-06T08:49:37Z");
        assert_eq!(Timestamp(784_111_777_000).to_log_date(), "06/Nov/1994:08:49:37 +0000");
    }

    #[test]
    fn a_time_that_no_date_can_name_is_written_as_the_last() {
        assert_eq!(Timestamp(u64::MAX).to_iso_date(), "9999-12-31T23:59:59Z");
    }
}
