//! The result of a check of the host, and helpers that build its findings.

use forecourt_admin::Finding;

/// Where to paste a top-level setting.
pub const AT_THE_TOP: &str = "at the top of the file";

/// What one check has measured, and the problems that it has found.
#[derive(Default)]
pub struct CheckResult {
    /// The measurements as lines of text, whether they are good or bad.
    pub readings: Vec<String>,
    pub findings: Vec<Finding>,
}

/// A finding with one line of evidence.
pub fn finding(
    kind: &str,
    title: impl Into<String>,
    evidence: impl Into<String>,
    advice: impl Into<String>,
) -> Finding {
    let (title, advice) = (title.into(), advice.into());
    Finding { kind: kind.into(), title, evidence: vec![evidence.into()], advice, ..Finding::default() }
}

/// Adds to a finding the TOML that fixes it, and where to paste that.
pub fn with_lines(finding: Finding, toml: String, place: &str) -> Finding {
    Finding { toml: Some(toml), place: Some(format!("{place}, in place of any such line")), ..finding }
}

impl CheckResult {
    /// A result with one measurement and no findings.
    pub fn reading(text: impl Into<String>) -> Self {
        Self { readings: vec![text.into()], findings: Vec::new() }
    }

    /// Adds findings to the result.
    pub fn with(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }

    #[cfg(test)]
    pub fn kinds(&self) -> String {
        self.findings.iter().map(|finding| &*finding.kind).collect::<Vec<_>>().join(" ")
    }
}

impl FromIterator<CheckResult> for CheckResult {
    fn from_iter<I: IntoIterator<Item = Self>>(results: I) -> Self {
        results.into_iter().fold(Self::default(), |mut all, one| {
            all.readings.extend(one.readings);
            all.with(one.findings)
        })
    }
}
