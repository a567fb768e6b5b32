//! What a check has to say.

use serde::{Deserialize, Serialize};

use super::Check;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Finding {
    pub kind: String,
    pub title: String,
    pub site: Option<String>,
    pub seconds_lost: f64,
    pub evidence: Vec<String>,
    pub advice: String,
    pub toml: Option<String>,
    /// Where to paste that.
    pub place: Option<String>,
    pub risk: Option<String>,
    /// `None` for a finding from traffic.
    #[serde(skip_deserializing)]
    pub(super) check: Option<Check>,
}

#[derive(Default)]
pub struct Verdict {
    /// What was measured, whether good or bad.
    pub readings: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Finding {
    pub fn new(
        kind: &str,
        title: impl Into<String>,
        evidence: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        let (title, advice) = (title.into(), advice.into());
        Self { kind: kind.into(), title, evidence: vec![evidence.into()], advice, ..Self::default() }
    }

    pub fn paste(self, toml: String, place: impl Into<String>) -> Self {
        Self { toml: Some(toml), place: Some(place.into()), ..self }
    }

    pub fn paste_at_top(self, toml: String) -> Self {
        self.paste(toml, "at the top of the file, in place of any such line")
    }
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
