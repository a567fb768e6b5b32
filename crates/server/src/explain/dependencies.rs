//! Explaining what a page depends on, as its application has reported it, and what happens after a purge.

use forecourt_cache::policy::reports;
use forecourt_config::Span;
use forecourt_wire::ResponseHead;

use super::{Explainer, redacted};
use crate::pipeline::Task;

impl Explainer<'_> {
    pub(super) fn add_dependencies(&mut self, head: &ResponseHead) {
        let phrases = reports::dependencies(&head.headers);
        self.report.depends =
            phrases.iter().map(|phrase| redacted(phrase.as_bytes(), Some(self.site))).collect();
        if !phrases.is_empty() {
            self.add(
                "depends",
                "The application purges the page when one of these changes:",
                self.report.depends.clone(),
            );
        }
        self.report.fallback = reports::phrase(&head.headers, reports::FALLBACK);
        if let Some(reason) = self.report.fallback.clone() {
            let text =
                "It depends on the whole site, because the application could not tell all that it read:";
            self.add("depends", text, [reason]);
        }
        if let Some(limit) = reports::max_age(&head.headers) {
            self.report.time_limit = Some(limit.as_secs());
            let text = format!("Time itself changes the page {} after it was rendered.", Span(limit));
            self.add("depends", text, self.fields(&head.headers, &[reports::MAX_AGE]));
        }
    }

    pub(super) fn add_upkeep(&mut self, task: &Task) {
        if task.rules.cache.refill {
            self.add(
                "purges",
                "If the page is popular, it is fetched again after a purge.",
                self.setting("cache.refill"),
            );
        }
    }
}
