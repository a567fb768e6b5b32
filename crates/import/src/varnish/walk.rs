//! Going through a subroutine for all requests at once.

use super::Reader;
use super::parse::Statement;
use crate::logic::{Case, Condition, pcre};

const MAX_CALLS: usize = 8;
const MAX_STEPS: usize = 20_000;

/// A statement that is neither a branch nor a call.
#[derive(Clone)]
pub struct Step<'a> {
    pub statement: &'a Statement,
    /// The conditions of the branches around it, whatever has returned before.
    pub when: Condition,
    /// Those branches, the innermost last.
    pub branches: Vec<&'a Statement>,
}

impl Step<'_> {
    /// What it returns with. Old versions leave the word `return` out.
    pub fn outcome(&self) -> Option<&str> {
        match self.statement.word(0) {
            "return" => Some(self.statement.word(2)),
            word @ ("pass" | "pipe" | "lookup" | "deliver" | "fetch" | "insert" | "hash" | "error"
            | "restart") => Some(word),
            _ => None,
        }
    }

    /// `set` or `unset`, and the variable in lower case.
    pub fn assignment(&self) -> (&str, String) {
        let verb = if self.statement.word(0) == "remove" { "unset" } else { self.statement.word(0) };
        (verb, self.statement.word(1).to_lowercase())
    }

    /// The request's header that it sets or removes, unless tidying that one is an idiom that we know.
    pub fn written_header(&self) -> Option<String> {
        let (verb, name) = self.assignment();
        let header = name.trim_start_matches("be").strip_prefix("req.http.")?;
        (matches!(verb, "set" | "unset") && !matches!(header, "cookie" | "authorization" | "accept-encoding"))
            .then(|| header.replace('_', "-"))
    }

    pub fn is_within(&self, sign: &regex::Regex) -> bool {
        self.branches.iter().any(|branch| sign.is_match(&branch.origin.text))
    }
}

impl<'a> Reader<'a> {
    /// The steps of the subroutines with these names.
    pub fn steps(&self, names: &str) -> Vec<Step<'a>> {
        // The others run after `vcl_recv`, and see the headers that it has written.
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
        // Of the `if` that is being read: who has taken none of its branches yet, and how many steps came before it.
        let (mut left, mut before) = (Condition::NEVER, 0);
        for statement in block {
            *count += 1;
            let called = self
                .subs
                .get(statement.word(1))
                .filter(|_| statement.word(0) == "call" && calls < MAX_CALLS && *count < MAX_STEPS);
            if let Some(subs) = called {
                subs.iter()
                    .for_each(|sub| self.walk(sub.children(), outer, branches, (calls + 1, count), steps));
            } else if statement.block.is_some() {
                if statement.word(0) == "if" {
                    (left, before) = (outer.clone(), steps.len());
                }
                let start = statement.tokens.iter().position(|token| token.word() == "(");
                let holds = start.map_or(Condition::always(), |start| {
                    self.condition(&statement.tokens[start..], &statement.origin)
                });
                let written = || steps[..before].iter().filter_map(Step::written_header);
                let holds =
                    holds.doubting_headers(|name| written().any(|own| own.eq_ignore_ascii_case(name)));
                self.walk(
                    statement.children(),
                    &left.and(&holds),
                    &[branches, &[statement]].concat(),
                    (calls, count),
                    steps,
                );
                left = left.without(&holds);
            } else {
                steps.push(Step { statement, when: outer.clone(), branches: branches.to_vec() });
            }
        }
    }

    /// For a step whose condition matters. Until then, one that we cannot translate has been no loss.
    pub fn report_doubts(&self, when: &Condition, step: &Step) {
        if when.0.iter().any(Case::is_doubtful) {
            let origin = &step.branches.last().copied().unwrap_or(step.statement).origin;
            self.report.lost(
                origin,
                format!("Forecourt has no such condition as this, or one before it. {}", pcre::UNKNOWN),
            );
        }
    }
}
