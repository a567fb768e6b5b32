//! Formats the doctor's report for a terminal.

use forecourt_admin::{Finding, SiteCookies};
use forecourt_wire::syntax;
use serde_json::json;

use super::{DoctorReport, ListedFinding, Measurement, TrafficSummary};
use forecourt_command::output::{counted, milliseconds, roughly};

const WIDTH: usize = 100;
const INDENT: &str = "   ";

/// The whole report, as lines that are safe to print.
pub fn lines(report: &DoctorReport) -> Vec<String> {
    let (of_traffic, of_host): (Vec<_>, Vec<_>) =
        report.findings.iter().zip(1..).partition(|(listed, _)| listed.check.is_none());
    let mut lines = vec![match (&report.traffic, &report.traffic_error) {
        (Some(traffic), _) => summary(traffic, of_traffic.len()),
        (None, error) => format!("Traffic: not checked. {}", error.as_deref().unwrap_or_default()),
    }];
    lines.extend(of_traffic.into_iter().flat_map(finding));
    lines.extend(report.cookies.iter().flat_map(cookies));
    lines.extend([String::new(), format!("Host: {}.", findings(of_host.len())), String::new()]);
    lines.extend(report.host.chunk_by(|one, other| one.check == other.check).flat_map(readings));
    lines.extend(of_host.into_iter().flat_map(finding));
    if let Some(estimate) = &report.estimate {
        lines.push(String::new());
        lines
            .push(format!("This machine can carry about {}, if:", counted(estimate.users, "logged-in user")));
        lines.extend(estimate.assumptions.iter().flat_map(|text| wrapped("- ", text)));
    }
    // Visitors choose some of this text, so control characters are replaced.
    lines.iter().map(|line| syntax::printable(line.as_bytes()).into()).collect()
}

fn summary(traffic: &TrafficSummary, count: usize) -> String {
    format!(
        "Traffic: {}, in {} to the application over {}, which took it {}.",
        findings(count),
        counted(traffic.requests, "request"),
        roughly(traffic.seconds),
        milliseconds(traffic.application_seconds * 1000.0)
    )
}

fn findings(count: usize) -> String {
    if count == 0 { "no findings".into() } else { counted(count, "finding") }
}

fn cookies(SiteCookies { site, personal, listed }: &SiteCookies) -> Vec<String> {
    let mut lines = vec![String::new(), format!("Cookies that the application of {site} has set:")];
    for (label, names) in
        [("These make a request personal: ", personal), ("These are listed in the settings: ", listed)]
    {
        if !names.is_empty() {
            lines.extend(wrapped("- ", &format!("{label}{}", names.join(", "))));
        }
    }
    lines
}

fn readings(of_one_check: &[Measurement]) -> Vec<String> {
    let name = json!(of_one_check[0].check);
    let labels = [name.as_str().unwrap_or_default()].into_iter().chain(std::iter::repeat(""));
    labels.zip(of_one_check).map(|(label, reading)| format!("{INDENT}{label:<13} {}", reading.text)).collect()
}

fn finding((listed, number): (&ListedFinding, usize)) -> Vec<String> {
    let Finding { title, site, seconds_lost, evidence, advice, toml, place, risk, .. } = &listed.finding;
    let site = site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
    let cost = if *seconds_lost > 0.0 {
        format!(": {} lost", milliseconds(seconds_lost * 1000.0))
    } else {
        String::new()
    };
    let mut lines = vec![String::new(), format!("{number}. {title}{site}{cost}")];
    lines.extend(evidence.iter().flat_map(|text| wrapped("- ", text)));
    lines.extend(wrapped("", advice));
    lines.extend(risk.iter().flat_map(|text| wrapped("Careful: ", text)));
    if let Some(toml) = toml {
        lines.extend(wrapped("", &format!("Paste this {}:", place.as_deref().unwrap_or("into the file"))));
        lines.push(String::new());
        lines.extend(toml.lines().map(|line| format!("{INDENT}{INDENT}{line}")));
    }
    lines
}

fn wrapped(label: &str, text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => line.extend([" ", word]),
            Some(_) => lines.push(format!("{INDENT}{}{word}", " ".repeat(label.len()))),
            None => lines.push(format!("{INDENT}{label}{word}")),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitors_text_stays_text_and_a_risk_comes_before_the_lines_to_paste() {
        let text = "a\x1b[2J\r\u{9b}\u{202e}\nb";
        let finding = json!({ "kind": "", "title": text, "site": text, "evidence": [text], "advice": text, "place": text,
                              "risk": "it may be private", "toml": "one = 1\ntwo = '\x07'", "seconds_lost": 2.5 });
        let findings = vec![ListedFinding { check: None, finding: serde_json::from_value(finding).unwrap() }];
        let report = DoctorReport { running: true, findings, ..DoctorReport::default() };
        let lines = lines(&report);
        assert!(lines.concat().chars().all(|letter| matches!(letter, ' '..='~' | '\u{fffd}')), "{lines:?}");
        let place = |end: &str| lines.iter().position(|line| line.ends_with(end)).unwrap();
        assert!(
            place("2.5 s lost") < place("Careful: it may be private") && place("private") < place(" one = 1")
        );
    }
}
