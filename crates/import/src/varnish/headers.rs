//! Follows the request headers that VCL writes, which it commonly uses as variables.

use super::Translator;
use super::parse::{Statement, VclToken};
use super::walk::Step;
use crate::logic::{Condition, Fact, Pattern, Subject};
use crate::model::{Settings, own_request_header, own_response_header};

impl Statement {
    /// The value that a `set` assigns, if that is a fixed text.
    pub fn constant(&self) -> Option<&str> {
        match self.value() {
            [VclToken::Text(text)] => Some(text),
            [VclToken::Word(word)] if matches!(&**word, "true" | "false") || word.parse::<u64>().is_ok() => {
                Some(word)
            }
            _ => None,
        }
    }
}

/// The steps that write this header, the last one first.
pub fn writes_of<'s, 'a>(name: &str, steps: &'s [Step<'a>]) -> Vec<&'s Step<'a>> {
    let writes = |step: &&Step| step.written_header().is_some_and(|own| own.eq_ignore_ascii_case(name));
    steps.iter().rev().filter(writes).collect()
}

/// The condition on the visitor's own request, for one that VCL tests after these steps.
pub fn as_sent(condition: &Condition, steps: &[Step]) -> Condition {
    condition.replacing(|fact| {
        let Fact::Text(Subject::Header(name), pattern) = fact else { return None };
        let writes = writes_of(name, steps);
        let after = |before: Condition, write: &&Step| {
            before.without(&write.when).or(&write.when.and(&matches_value(write, name, pattern)))
        };
        (!writes.is_empty()).then(|| writes.iter().rev().fold(fact.clone().into(), after))
    })
}

/// The condition that a header matches a pattern, once this step has written it.
fn matches_value(write: &Step, name: &str, pattern: &Pattern) -> Condition {
    match (write.assignment().0, write.statement.constant()) {
        ("unset", _) => Condition::NEVER,
        (_, Some(value)) => Condition::constant(pattern.matches(value)),
        _ if pattern.as_str().is_empty() => Condition::always(),
        _ => Condition::unknown(&format!("{name} ~ {pattern} after line {}", write.statement.source.line)),
    }
}

impl Translator<'_> {
    /// The settings for a step that sets or unsets a header. `None` if Forecourt deals with that header by itself, which
    /// is reported.
    pub fn header(&self, step: &Step) -> Result<Option<Settings>, String> {
        let (statement, (verb, variable)) = (step.statement, step.assignment());
        let name = statement.word(1).splitn(3, '.').last().unwrap_or_default();
        let is_request = variable.starts_with("bereq.") || variable.starts_with("req.");
        let words: Vec<_> = statement.value().iter().map(VclToken::word).collect();
        let varying = format!("${}", words.join(" ").to_lowercase());
        let value = (verb == "set").then(|| statement.constant().unwrap_or(&varying));
        let verdict =
            if is_request { own_request_header(name, value) } else { own_response_header(name, value) };
        if let Some(verdict) = verdict {
            self.report.weighed(&statement.source, verdict);
            return Ok(None);
        }
        let (table, mut settings) =
            (if is_request { "request_headers" } else { "response_headers" }, Settings::default());
        match statement.constant() {
            None if verb == "set" && !is_request => {
                if !name.eq_ignore_ascii_case("access-control-allow-origin")
                    || !varying.ends_with("req.http.origin")
                {
                    return Err("a header's value cannot hold variables".into());
                }
                settings.reflect_origin();
            }
            // The application trusts this header, so a visitor must not be able to set it.
            None if verb == "set" => {
                self.report.lost(
                    &statement.source,
                    "a header's value cannot hold variables, so the header is removed",
                );
                settings.set_header(table, name, None)?;
            }
            value => settings.set_header(table, name, value)?,
        }
        settings.settle_lifetime();
        Ok(Some(settings))
    }
}
