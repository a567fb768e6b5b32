//! Walks through a subroutine for all requests at once, and gives each statement the condition under which it runs.

use super::Translator;
use super::headers::as_sent;
use super::parse::Statement;
use crate::logic::{Case, Condition, pcre};

const MAX_CALLS: usize = 8;
const MAX_STEPS: usize = 20_000;

/// A statement that is neither a branch nor a call.
#[derive(Clone)]
pub struct Step<'a> {
    pub statement: &'a Statement,
    /// The conditions of the branches around the statement, without regard to earlier returns.
    pub when: Condition,
    /// Those branches, the innermost last.
    pub branches: Vec<&'a Statement>,
}

impl Step<'_> {
    /// The action that the step returns. Old versions of VCL leave the word `return` out.
    pub fn outcome(&self) -> Option<&str> {
        match self.statement.word(0) {
            "return" => Some(self.statement.word(2)),
            word @ ("pass" | "pipe" | "lookup" | "deliver" | "fetch" | "insert" | "hash" | "error"
            | "restart") => Some(word),
            _ => None,
        }
    }

    /// The step's verb, such as `set` or `unset`, and its variable in lower case.
    pub fn assignment(&self) -> (&str, String) {
        let verb = if self.statement.word(0) == "remove" { "unset" } else { self.statement.word(0) };
        (verb, self.statement.word(1).to_lowercase())
    }

    /// The request header that the step sets or removes, unless cleaning that header is a known idiom.
    pub fn written_header(&self) -> Option<String> {
        let (verb, name) = self.assignment();
        let header = name.trim_start_matches("be").strip_prefix("req.http.")?;
        (matches!(verb, "set" | "unset") && !matches!(header, "cookie" | "authorization" | "accept-encoding"))
            .then(|| header.replace('_', "-"))
    }

    /// Whether the pattern matches the condition of any branch around the step.
    pub fn is_within(&self, pattern: &regex::Regex) -> bool {
        self.branches.iter().any(|branch| pattern.is_match(&branch.source.text))
    }
}

impl<'a> Translator<'a> {
    /// The steps of the subroutines with these names.
    pub fn steps(&self, names: &str) -> Vec<Step<'a>> {
        // The other subroutines run after `vcl_recv`, and see the headers that it has written.
        let mut steps = if names == "vcl_recv" { Vec::new() } else { self.header_writes.clone() };
        let start = steps.len();
        for sub in names.split(' ').filter_map(|name| self.subs.get(name)).flatten() {
            self.walk(sub.children(), &Condition::always(), &[], (0, &mut 0), &mut steps);
        }
        steps.split_off(start)
    }

    fn walk(
        &self,
        block: &'a [Statement],
        outer: &Condition,
        branches: &[&'a Statement],
        (calls, count): (usize, &mut usize),
        steps: &mut Vec<Step<'a>>,
    ) {
        // For the current `if`: the requests that have taken none of its branches yet, and the number of steps before
        // it.
        let (mut left, mut before) = (Condition::NEVER, 0);
        for statement in block {
            *count += 1;
            let is_call = statement.word(0) == "call" && calls < MAX_CALLS && *count < MAX_STEPS;
            if is_call && let Some(subs) = self.subs.get(statement.word(1)) {
                subs.iter()
                    .for_each(|sub| self.walk(sub.children(), outer, branches, (calls + 1, count), steps));
            } else if statement.block.is_some() {
                if statement.word(0) == "if" {
                    (left, before) = (outer.clone(), steps.len());
                }
                let start = statement.tokens.iter().position(|token| token.word() == "(");
                let holds = start.map_or(Condition::always(), |start| {
                    self.condition(&statement.tokens[start..], &statement.source)
                });
                let holds = as_sent(&holds, &steps[..before]);
                let branches = [branches, &[statement]].concat();
                self.walk(statement.children(), &left.and(&holds), &branches, (calls, count), steps);
                left = left.without(&holds);
            } else {
                steps.push(Step { statement, when: outer.clone(), branches: branches.to_vec() });
            }
        }
    }

    /// Reports an untranslatable condition of a step that matters. For other steps, such a condition is no loss.
    pub fn report_unknown(&self, when: &Condition, step: &Step) {
        if when.0.iter().any(Case::has_unknown) {
            let source = &step.branches.last().copied().unwrap_or(step.statement).source;
            self.report.lost(
                source,
                format!("Forecourt has no such condition as this, or one before it. {}", pcre::UNKNOWN),
            );
        }
    }
}
