//! An origin that answers by itself. Every page shows the edition, is fresh for an hour, and has its path as a tag.
//! Logged-in visitors share theirs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::harness::{Answer, Exchange, Origin, answer, ok};
use crate::logged_in::{ANN, BOB, ordinary};

pub struct App(Arc<State>);

struct State {
    origin: Origin,
    edition: AtomicU64,
    is_failing: AtomicBool,
}

impl App {
    pub fn start() -> Self {
        let state = Arc::new(State { origin: Origin::start(), edition: 1.into(), is_failing: false.into() });
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || {
            while let Some(state) = weak.upgrade() {
                match state.origin.try_next() {
                    Some(exchange) => {
                        let answer = state.answer(&exchange);
                        exchange.reply(answer);
                    }
                    None => std::thread::park_timeout(Duration::from_millis(2)),
                }
            }
        });
        Self(state)
    }

    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// Gives the new edition.
    pub fn edit(&self) -> u64 {
        self.0.edition.fetch_add(1, SeqCst) + 1
    }

    pub fn fail(&self) {
        self.0.is_failing.store(true, SeqCst);
    }
}

impl State {
    /// The validator never changes, as with a page whose portlets were edited. `Announce` asks for a header in return.
    fn answer(&self, exchange: &Exchange) -> Answer {
        let person =
            [ANN, BOB].into_iter().find(|person| exchange.header("Cookie") == Some(&person.cookie()));
        if let Some(person) = person.filter(|_| exchange.header("Announce").is_none()) {
            return match exchange.header("Forecourt-Share") {
                Some("session") => person.session(),
                Some(_) => person
                    .class_page(&format!("{} {{}}", self.edition.load(SeqCst)))
                    .cache_control("max-age=3600"),
                None => ordinary(&format!("{}'s", person.name)),
            };
        }
        let page = match exchange.header("If-None-Match") {
            _ if self.is_failing.load(SeqCst) => return answer(503, "down"),
            Some(_) => answer(304, ""),
            None => ok(self.edition.load(SeqCst).to_string()),
        };
        let page = page.cache_control("max-age=3600").header("ETag", "\"same\"");
        let page = page.header("Surrogate-Key", exchange.request.path());
        match exchange.header("Announce").and_then(|field| field.split_once(": ")) {
            Some((name, value)) => page.header(name, value),
            None => page,
        }
    }
}
