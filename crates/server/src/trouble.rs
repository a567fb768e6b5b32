//! A trouble is something that is wrong now, and that an operator should hear of. `troubles` finds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use forecourt_wire::syntax;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The most characters of a trouble's `detail`.
const MAX_DETAIL: usize = 1000;

/// One trouble, as the API and the alerts have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// The site, pool, host or disk that has it. Together with `kind`, this tells one trouble from another.
    pub subject: String,
    /// What is wrong, in one sentence.
    pub title: String,
    /// The cause, as far as it is known. It may have several lines.
    pub detail: String,
    /// When it began, in seconds since 1970. This is known only with `[alerts]`.
    #[serde(default)]
    pub since: Option<u64>,
}

/// The kinds of trouble. `docs/alerts.md` says when each begins and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TroubleKind {
    BrokenSite,
    WorkerCannotStart,
    PoolDown,
    PoolFailing,
    Overload,
    Certificate,
    BackupFailed,
    DiskFull,
    /// The kind of `forecourt alerts --test`, and of whatever a later release has added.
    #[serde(other)]
    Test,
}

/// A trouble's kind and subject.
pub type TroubleId = (TroubleKind, String);

/// What a server process remembers in order to judge and list its troubles.
#[derive(Default)]
pub struct TroubleState {
    /// How many requests have been refused for lack of memory or files, and the tick at which that last grew.
    refusals: Mutex<(u64, Option<u64>)>,
    /// Held while the disks are examined, so that one which hangs holds up a single thread.
    pub disk_turn: Arc<tokio::sync::Mutex<()>>,
    /// When each trouble began, as far as the alerts have seen.
    pub beginnings: Mutex<BTreeMap<TroubleId, u64>>,
}

impl Trouble {
    /// A trouble whose texts are safe to print. They may hold an application's output.
    pub fn new(kind: TroubleKind, subject: &str, title: impl AsRef<str>, detail: impl AsRef<str>) -> Self {
        let printable = |text: &str| syntax::printable(text.as_bytes()).into_owned();
        let lines: Vec<_> = detail.as_ref().lines().map(printable).collect();
        let mut detail: Vec<char> = lines.join("\n").chars().collect();
        if detail.len() > MAX_DETAIL {
            // The cause of a crash is usually in the last line of the output.
            detail.splice(MAX_DETAIL / 4..detail.len() - (MAX_DETAIL * 3 / 4 - 1), ['…']);
        }
        let detail = detail.into_iter().collect();
        Self { kind, subject: printable(subject), title: printable(title.as_ref()), detail, since: None }
    }

    pub fn id(&self) -> TroubleId {
        (self.kind, self.subject.clone())
    }
}

impl TroubleState {
    /// Records the number of such refusals so far.
    pub fn note_refusals(&self, count: u64, now: u64) {
        let mut refusals = self.refusals.lock();
        if count > refusals.0 {
            *refusals = (count, Some(now));
        }
    }

    /// The tick at which a request was last refused for lack of memory or files.
    pub fn last_refusal(&self) -> Option<u64> {
        self.refusals.lock().1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_applications_output_is_shortened_in_the_middle_and_cannot_steer_a_terminal() {
        let output = format!("first\n{}\n\x1b[2Jlast", "é".repeat(5000));
        let trouble = Trouble::new(TroubleKind::PoolDown, "a\nb", "c\rd", output);
        assert_eq!([&*trouble.subject, &*trouble.title], ["a\u{fffd}b", "c\u{fffd}d"]);
        assert_eq!(trouble.detail.chars().count(), MAX_DETAIL);
        assert!(trouble.detail.starts_with("first\né") && trouble.detail.ends_with("\n\u{fffd}[2Jlast"));
    }
}
