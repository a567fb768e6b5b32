//! Explaining a request's place in its pool's queue, and what an overload of that pool means for it.

use forecourt_upstream::{ChallengeStep, DemandStatus, Priority};

use super::Explainer;
use crate::pipeline::standing::Standing;
use crate::pipeline::{Task, challenge};

const URLS_SHOWN: usize = 3;

impl Explainer<'_> {
    /// Adds nothing for a pool without `max_active`, which has no queue.
    pub(super) fn add_queue(&mut self, task: &Task) {
        let Some(pool) = task.pool().filter(|pool| pool.plan().max_active.is_some()) else { return };
        let (standing, status) = (Standing::of_visitor(task), pool.status());
        let priority = standing.requester.priority;
        let mut text = format!(
            "If it has to wait for a server, its class is `{}`: {}.",
            priority.token(),
            why(priority)
        );
        if task.rules.challenge {
            let when = if pool.wants_challenge(priority) { "Just now" } else { "In an overload" };
            text += &match standing.next_step(task).filter(|_| challenge::suits(task)) {
                Some(ChallengeStep::Cookie) => format!(" {when}, it is first sent a cookie and a redirect."),
                Some(ChallengeStep::Work) => format!(" {when}, it is first sent the proof of work."),
                None => " It is not challenged.".into(),
            };
        }
        self.add("queue", text, self.setting("challenge"));
        if status.demand.overloaded {
            let text = format!(
                "The pool `{}` is overloaded, and {} requests are waiting.",
                status.name, status.queued
            );
            self.add("overload", text, figures(&status.demand));
        }
    }
}

fn why(priority: Priority) -> &'static str {
    match priority {
        Priority::LoggedIn => "it has a confirmed login, or a cookie that was set in the answer to a form",
        Priority::ProofOfWork => "it has a pass and has done the proof of work",
        Priority::Session => "it has a cookie that the application was seen to set",
        Priority::Pass => "it has a pass",
        Priority::SearchEngine => "it comes from a verified search engine",
        Priority::Anonymous => "it has no login, cookie or pass that is known to be real and has time left",
        Priority::Background => "no visitor waits for it",
    }
}

/// Who has had the pool's time, what took it, and how the challenges went.
fn figures(demand: &DemandStatus) -> Vec<String> {
    let classes = demand.classes.iter().filter(|class| class.requests + class.refused > 0).map(|class| {
        format!(
            "{}: {:.1} s for {} requests, {} refused",
            class.name, class.seconds, class.requests, class.refused
        )
    });
    let urls = demand.urls.iter().take(URLS_SHOWN);
    let urls = urls.map(|url| format!("{}: {:.1} s for {} requests", url.kind, url.seconds, url.requests));
    let counts = demand.challenges;
    let steps = [
        ("cookie", counts.cookie_sent, counts.cookie_passed),
        ("proof of work", counts.work_sent, counts.work_passed),
    ];
    let steps = steps.into_iter().filter(|(_, sent, _)| *sent > 0);
    let steps = steps.map(|(step, sent, passed)| format!("{step}: {sent} challenged, {passed} passed"));
    classes.chain(urls).chain(steps).collect()
}
