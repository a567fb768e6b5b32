//! The classes of the queue. A request's class says how much is known about who sent it.

/// The class of a request, from the best evidence to none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A login that the application has confirmed.
    LoggedIn,
    /// A pass whose holder has done the proof of work.
    ProofOfWork,
    /// A cookie that we saw the application set.
    Session,
    /// A pass that was earned by keeping a cookie.
    Pass,
    SearchEngine,
    #[default]
    Anonymous,
    /// Work for which no visitor waits.
    Background,
}

/// Whom a request's time at the origin is counted against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requester {
    pub priority: Priority,
    /// Requests with the same number are one client. The clients of a class get equal time.
    pub client: u64,
}

pub(super) const CLASSES: usize = Priority::ALL.len();

impl Priority {
    pub const ALL: [Self; 7] = [
        Self::LoggedIn,
        Self::ProofOfWork,
        Self::Session,
        Self::Pass,
        Self::SearchEngine,
        Self::Anonymous,
        Self::Background,
    ];

    /// The class's name in the API and the metrics.
    pub fn token(self) -> &'static str {
        match self {
            Self::LoggedIn => "logged-in",
            Self::ProofOfWork => "proof-of-work",
            Self::Session => "session",
            Self::Pass => "pass",
            Self::SearchEngine => "search-engine",
            Self::Anonymous => "anonymous",
            Self::Background => "background",
        }
    }

    /// The classes that have requests waiting share the origin's time in these proportions. So the better classes
    /// nearly always go first, and yet none starves.
    fn weight(self) -> i64 {
        match self {
            Self::LoggedIn => 512,
            Self::ProofOfWork => 256,
            Self::Session => 128,
            Self::Pass => 64,
            // An engine can use all the time that it is given, so its share is smaller than that of people.
            Self::SearchEngine => 2,
            Self::Anonymous => 8,
            Self::Background => 1,
        }
    }

    /// A time divided by the class's weight, and scaled so that nothing is lost in rounding.
    pub(super) fn weighted(self, time: i64) -> i64 {
        time * (Self::LoggedIn.weight() / self.weight())
    }
}

impl From<Priority> for Requester {
    fn from(priority: Priority) -> Self {
        Self { priority, client: 0 }
    }
}
