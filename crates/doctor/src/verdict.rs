//! What a check has to say.

use forecourt_admin::Finding;

pub const AT_THE_TOP: &str = "at the top of the file";

#[derive(Default)]
pub struct Verdict {
    /// What was measured, whether good or bad.
    pub readings: Vec<String>,
    pub findings: Vec<Finding>,
}

pub fn finding(
    kind: &str,
    title: impl Into<String>,
    evidence: impl Into<String>,
    advice: impl Into<String>,
) -> Finding {
    let (title, advice) = (title.into(), advice.into());
    Finding { kind: kind.into(), title, evidence: vec![evidence.into()], advice, ..Finding::default() }
}

pub fn with_lines(finding: Finding, toml: String, place: &str) -> Finding {
    Finding { toml: Some(toml), place: Some(format!("{place}, in place of any such line")), ..finding }
}

impl Verdict {
    pub fn reading(text: impl Into<String>) -> Self {
        Self { readings: vec![text.into()], findings: Vec::new() }
    }

    pub fn with(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }

    #[cfg(test)]
    pub fn kinds(&self) -> String {
        self.findings.iter().map(|finding| &*finding.kind).collect::<Vec<_>>().join(" ")
    }
}

impl FromIterator<Verdict> for Verdict {
    fn from_iter<I: IntoIterator<Item = Self>>(verdicts: I) -> Self {
        verdicts.into_iter().fold(Self::default(), |mut all, one| {
            all.readings.extend(one.readings);
            all.with(one.findings)
        })
    }
}
