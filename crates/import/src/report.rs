//! What was not carried over as it stood.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use serde::Serialize;

use crate::model::Settings;

const MAX_QUOTED: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    /// Forecourt does it by itself, or has no use for it.
    Needless,
    /// It was carried over, with a difference that is worth knowing.
    Note,
    /// Visitors will notice that it is missing.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: usize,
    pub weight: Weight,
    /// The directive, shortened.
    pub text: String,
    pub reason: String,
}

/// A directive, and where it stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    pub file: Rc<str>,
    pub line: usize,
    pub text: Rc<str>,
}

#[derive(Default)]
pub(crate) struct Report {
    findings: RefCell<BTreeSet<Finding>>,
    /// For whichever route, site or pool is finished next.
    comments: RefCell<Vec<String>>,
}

impl Report {
    pub fn needless(&self, origin: &Origin) {
        self.add(origin, Weight::Needless, "Forecourt has no need of it".into());
    }

    pub fn note(&self, origin: &Origin, reason: impl Into<String>) {
        self.add(origin, Weight::Note, reason.into());
    }

    pub fn lost(&self, origin: &Origin, reason: impl Into<String>) {
        self.add(origin, Weight::Lost, reason.into());
    }

    pub fn unknown(&self, origin: &Origin) {
        self.lost(origin, "Forecourt has nothing like it");
    }

    /// For an access rule.
    pub fn closed(&self, origin: &Origin, reason: impl fmt::Display) {
        self.lost(origin, format!("{reason}, so those whom it would let in are refused"));
    }

    /// For a rule that would have answered. What lies behind it must not answer in its place.
    pub fn unanswered(&self, origin: &Origin, cause: &str) -> Settings {
        self.lost(origin, format!("{cause}, so it answers 501"));
        Settings::status(501)
    }

    /// Reports a failure as a loss.
    pub fn keep<T>(&self, origin: &Origin, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|reason| self.lost(origin, reason)).ok()
    }

    pub fn take_comments(&self) -> Vec<String> {
        self.comments.take()
    }

    /// Puts comments back, before those that are waiting.
    pub fn restore(&self, comments: Vec<String>) {
        self.comments.borrow_mut().splice(..0, comments);
    }

    /// The comments on what `read` reports, apart from those that are waiting.
    pub fn comments_on<T>(&self, read: impl FnOnce() -> T) -> (T, Vec<String>) {
        let waiting = self.comments.take();
        (read(), self.comments.replace(waiting))
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.findings.into_inner().into_iter().collect()
    }

    fn add(&self, origin: &Origin, weight: Weight, reason: String) {
        let mut text = printable(&origin.text);
        if text.chars().count() > MAX_QUOTED {
            text = text.chars().take(MAX_QUOTED).chain(['…']).collect();
        }
        let finding = Finding {
            file: printable(&origin.file),
            line: origin.line,
            weight,
            text,
            reason: printable(&reason),
        };
        let comment = finding.to_string();
        if self.findings.borrow_mut().insert(finding) && weight != Weight::Needless {
            self.comments.borrow_mut().push(comment);
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, weight, text, reason } = self;
        let word = ["needless", "note", "left out"][*weight as usize];
        write!(f, "{file}:{line}: {word}: {reason}")?;
        if text.is_empty() { Ok(()) } else { write!(f, "\n    {text}") }
    }
}

/// It will stand in a comment, and on a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.split(|letter: char| letter.is_control() || letter == ' ')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}
