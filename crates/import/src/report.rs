//! The report on the directives that could not be carried over as they stood.
//!
//! Each finding that matters also becomes a comment in the new file, above the route, site or pool that it concerns.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use serde::Serialize;

use crate::model::Settings;

const MAX_QUOTED: usize = 160;
/// How often [`Reporter::remark`] reports one reason.
const MAX_REMARKS: usize = 3;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Forecourt does the same by itself, or no visitor and no application can tell that the directive is gone.
    Needless,
    /// There is a difference that is worth knowing, but the site works without further changes as a rule.
    Note,
    /// The directive was left out, and visitors will notice.
    Lost,
}

/// One directive that was left out or changed, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ImportFinding {
    pub file: String,
    pub line: usize,
    pub weight: Severity,
    /// The directive, shortened.
    pub text: String,
    pub reason: String,
}

/// The text of a directive, with its file and line.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SourceLine {
    pub file: Rc<str>,
    pub line: usize,
    pub text: Rc<str>,
}

/// Collects the findings of one import.
#[derive(Default)]
pub(crate) struct Reporter {
    findings: RefCell<BTreeSet<ImportFinding>>,
    /// The pending comments, which go to the next route, site or pool that is finished.
    comments: RefCell<Vec<String>>,
    /// The lines that each remark has been made about.
    remarks: RefCell<BTreeMap<&'static str, Vec<SourceLine>>>,
}

impl Reporter {
    /// Reports a directive that Forecourt does not need.
    pub fn needless(&self, source: &SourceLine) {
        self.add(source, Severity::Needless, "Forecourt has no need of it".into());
    }

    /// Reports a directive that was carried over with a difference.
    pub fn note(&self, source: &SourceLine, reason: impl Into<String>) {
        self.add(source, Severity::Note, reason.into());
    }

    /// Like `note`, for a difference that many lines may cause. Only the first few are listed, so that the hundreds in
    /// a distribution's files do not bury the rest of the report.
    pub fn remark(&self, source: &SourceLine, reason: &'static str) {
        let mut remarks = self.remarks.borrow_mut();
        let lines = remarks.entry(reason).or_default();
        if lines.contains(source) {
            return;
        }
        lines.push(source.clone());
        match lines.len() {
            ..MAX_REMARKS => self.note(source, reason),
            MAX_REMARKS => self.note(source, format!("{reason}. Further such lines are not listed")),
            _ => {}
        }
    }

    /// Reports a directive that was not carried over, with the weight that has been given to it.
    pub fn weighed(&self, source: &SourceLine, (weight, reason): (Severity, &'static str)) {
        match weight {
            Severity::Needless => self.needless(source),
            Severity::Note => self.remark(source, reason),
            Severity::Lost => self.lost(source, reason),
        }
    }

    /// Reports a directive that was left out.
    pub fn lost(&self, source: &SourceLine, reason: impl Into<String>) {
        self.add(source, Severity::Lost, reason.into());
    }

    /// Reports a directive that was left out because Forecourt has no equivalent.
    pub fn unknown(&self, source: &SourceLine) {
        self.lost(source, "Forecourt has nothing like it");
    }

    /// Reports an access rule that was left out, in whose place the caller refuses the requests.
    pub fn closed(&self, source: &SourceLine, reason: impl fmt::Display) {
        self.lost(source, format!("{reason}, so those whom it would let in are refused"));
    }

    /// Reports a handler that was left out, and returns a 501 to use in its place. Otherwise what lies behind the
    /// handler would answer.
    pub fn unanswered(&self, source: &SourceLine, cause: &str) -> Settings {
        self.lost(source, format!("{cause}, so it answers 501"));
        Settings::status(501)
    }

    /// Returns the value, or reports the error as a lost directive.
    pub fn or_lost<T>(&self, source: &SourceLine, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|reason| self.lost(source, reason)).ok()
    }

    /// Removes and returns the pending comments.
    pub fn take_comments(&self) -> Vec<String> {
        self.comments.take()
    }

    /// Puts comments back, before the pending ones.
    pub fn restore(&self, comments: Vec<String>) {
        self.comments.borrow_mut().splice(..0, comments);
    }

    /// Runs `read`, and returns the comments that it caused. The comments that were pending before stay pending.
    pub fn comments_on<T>(&self, read: impl FnOnce() -> T) -> (T, Vec<String>) {
        let waiting = self.comments.take();
        (read(), self.comments.replace(waiting))
    }

    /// The findings. A directive about which there is something to say is not also called needless.
    pub fn into_findings(self) -> Vec<ImportFinding> {
        let key = |finding: &ImportFinding| (finding.file.clone(), finding.line, finding.text.clone());
        let (findings, remarks) = (self.findings.into_inner(), self.remarks.into_inner());
        let mut discussed: BTreeSet<_> =
            findings.iter().filter(|finding| finding.weight != Severity::Needless).map(key).collect();
        discussed.extend(remarks.values().flatten().map(|source| key(&finding(source, Severity::Note, ""))));
        findings
            .into_iter()
            .filter(|finding| finding.weight != Severity::Needless || !discussed.contains(&key(finding)))
            .collect()
    }

    fn add(&self, source: &SourceLine, weight: Severity, reason: String) {
        let finding = finding(source, weight, &reason);
        let comment = finding.to_string();
        if self.findings.borrow_mut().insert(finding) && weight != Severity::Needless {
            self.comments.borrow_mut().push(comment);
        }
    }
}

fn finding(source: &SourceLine, weight: Severity, reason: &str) -> ImportFinding {
    let mut text = printable(&source.text);
    if text.chars().count() > MAX_QUOTED {
        text = text.chars().take(MAX_QUOTED).chain(['…']).collect();
    }
    ImportFinding {
        file: printable(&source.file),
        line: source.line,
        weight,
        text,
        reason: printable(reason),
    }
}

impl fmt::Display for ImportFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, weight, text, reason } = self;
        let word = ["needless", "note", "left out"][*weight as usize];
        write!(f, "{file}:{line}: {word}: {reason}")?;
        if text.is_empty() { Ok(()) } else { write!(f, "\n    {text}") }
    }
}

/// The text on one line and without control characters, so that it is safe in a comment and on a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.split(|letter: char| letter.is_control() || letter == ' ')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}
