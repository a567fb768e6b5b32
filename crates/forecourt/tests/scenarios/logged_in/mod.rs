//! `cache.logged_in` and `cache.anonymous_first`, in front of an origin that plays the application's part.

mod files;
mod markers;
mod operating;
mod outages;
mod sessions;
mod sharing;

use crate::harness::{Answer, Ask, Exchange, Reply, Scenario, Setup, answer, get};

pub const SHARED: &str =
    "cache.logged_in = 'shared'\ncache.bypass_cookies = ['sid', 'message']\ncache.ignore_cookies = '*'";
pub const MARKER: &str = "Marker0123456789abcdef";

/// Somebody who can log in.
#[derive(Clone, Copy)]
pub struct Person {
    pub name: &'static str,
    pub class: &'static str,
}

pub const ANN: Person = Person { name: "ann", class: "staff" };
pub const BOB: Person = Person { name: "bob", class: "staff" };
pub const EVE: Person = Person { name: "eve", class: "guests" };

impl Person {
    pub fn cookie(self) -> String {
        format!("sid=ticket-of-{}", self.name)
    }

    pub fn get(self, target: &str) -> Ask {
        get(target).cookie(&self.cookie())
    }

    /// Adds the session headers to an answer.
    pub fn is(self, answer: Answer) -> Answer {
        let Self { name, class } = self;
        answer
            .header("Forecourt-Login", "sid, Authorization")
            .header(
                "Forecourt-Session",
                &format!("class={class}, person={name}, max-age=600, about=all%20{class}"),
            )
            .header("Forecourt-Session-Tags", &format!("user-{name} group-{class}"))
            .header("Forecourt-Values", &format!("name=Dear%20{name}"))
    }

    pub fn session(self) -> Answer {
        self.is(answer(204, "")).header("Forecourt-Audience", "session")
    }

    /// An HTML page for this person's class, in which `{}` stands for the visitor's name.
    pub fn class_page(self, text: &str) -> Answer {
        self.marked_page(text).header("Forecourt-Audience", "class")
    }

    pub fn own_page(self, text: &str) -> Answer {
        self.marked_page(text).header("Forecourt-Audience", "own")
    }

    /// A response for this person's class that has no markers.
    pub fn class_file(self, media_type: &str, body: impl AsRef<[u8]>) -> Answer {
        self.is(private(body, media_type)).header("Forecourt-Audience", "class")
    }

    fn marked_page(self, text: &str) -> Answer {
        let page = self.is(private(text.replace("{}", MARKER), "text/html"));
        page.header("Forecourt-Markers", &format!("name={MARKER}")).header("Surrogate-Key", "page")
    }
}

/// What an application says of any response to somebody who is logged in.
fn private(body: impl AsRef<[u8]>, media_type: &str) -> Answer {
    let private = answer(200, body).cache_control("private, max-age=60").header("Content-Type", media_type);
    private.header("Surrogate-Control", "no-store")
}

/// The page that an application makes for one person.
pub fn ordinary(text: &str) -> Answer {
    private(text, "text/html").header("Forecourt-Login", "sid, Authorization")
}

/// A site whose application has named its credentials.
fn intranet(more: &str) -> Scenario {
    intranet_with(Setup::site(&format!("{SHARED}\n{more}")))
}

fn intranet_with(setup: Setup) -> Scenario {
    let site = Scenario::with(setup);
    site.converse(ANN.get("/first"), [(None, ordinary("first"))]);
    site
}

impl Scenario {
    /// For a request that must reach the origin with each of these values of `Forecourt-Share` in turn.
    #[track_caller]
    fn converse<const N: usize>(&self, request: Ask, script: [(Option<&str>, Answer); N]) -> Reply {
        let pending = self.send(request);
        let reply = std::thread::scope(|scope| {
            for (share, answer) in script {
                let exchange = self.asked(share);
                // A large answer fits no buffer, so it is written while the client reads.
                scope.spawn(|| exchange.reply(answer));
            }
            pending.reply()
        });
        reply.assert_discreet();
        reply
    }

    /// The next request at the origin, which must have this `Forecourt-Share`.
    #[track_caller]
    fn asked(&self, share: Option<&str>) -> Exchange {
        let exchange = self.origin.next();
        assert_eq!(exchange.header("Forecourt-Share"), share, "{:?}", exchange.request.headers);
        exchange
    }

    /// Makes the sessions of these people known, and stores no page.
    #[track_caller]
    fn log_in(&self, people: &[Person]) {
        for person in people {
            self.converse(person.get("/welcome"), [(Some("session"), person.is(ordinary("welcome")))]);
        }
    }

    #[track_caller]
    fn purge_tag(&self, tag: &str) {
        self.get(crate::harness::ask("PURGE", "/").header("Surrogate-Key", tag)).assert_status(200);
    }
}

impl Reply {
    /// Neither a marker nor one of the application's headers has reached the client.
    #[track_caller]
    pub fn assert_discreet(&self) -> &Self {
        let head = String::from_utf8_lossy(self.head.headers.as_bytes()).to_lowercase();
        assert!(!head.contains("forecourt-") && !head.contains(&MARKER.to_lowercase()), "{head}");
        assert!(!self.text().contains(MARKER), "{:.300}", self.text());
        self
    }
}
