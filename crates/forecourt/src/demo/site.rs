//! The demo's main site, the Slow Kitchen: a recipe site that behaves like a heavy CMS.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forecourt_wire::{Clock, Method, Request, ResponseHead, Status};

use super::{guest, pantry, regulars};

const COOKING_TIME: Duration = Duration::from_secs(1);
const POWER_CUT_MILLIS: u64 = 60_000;

/// A recipe's path, title, summary and method.
const RECIPES: [[&str; 4]; 3] = [
    [
        "/bread",
        "Overnight bread",
        "Four ingredients and eighteen hours.",
        "Stir 500 g of flour, 380 g of water, 10 g of salt and a pinch of yeast. Leave it covered until tomorrow. \
         Fold it twice, let it rest for an hour, and bake it in a hot lidded pot for 45 minutes.",
    ],
    [
        "/soup",
        "Onion soup",
        "Mostly a matter of not leaving the room.",
        "Slice a kilo of onions, and cook them gently in butter until they are the colour of a violin. \
         Add a litre of stock, simmer for half an hour, and serve it under toasted bread and cheese.",
    ],
    [
        "/lemons",
        "Preserved lemons",
        "Ready in only a month.",
        "Quarter six lemons almost through, pack them with salt, and press them into a jar. \
         Cover them with the juice of six more. Put the jar somewhere you will forget about.",
    ],
];

/// The site's state: the number of pages rendered, and the end of a simulated outage.
#[derive(Default)]
pub struct Kitchen {
    dishes: AtomicU64,
    dark_until: AtomicU64,
}

impl Kitchen {
    /// Answers a request for either of the demo's sites.
    pub fn respond(&self, request: &Request) -> (ResponseHead, String) {
        let (path, now) = (request.path(), Clock::system().ticks());
        match (&request.method, path) {
            (Method::Post, "/cook-again") => {
                self.dark_until.store(0, Relaxed);
                (head(303, &[("Location", "/"), ("Cache-Group-Invalidation", "\"recipes\"")]), String::new())
            }
            (Method::Post, "/power-cut") => {
                self.dark_until.store(now + POWER_CUT_MILLIS, Relaxed);
                let text = "<p>For the next minute the kitchen answers every request with an error. The pages that you have \
                            seen stay up, even after their lifetime. <a href=\"/today\">Today’s special</a> was never stored, \
                            so it is down.</p>";
                (html(200, "no-store"), self.page("The power is off", text))
            }
            (_, "/front.js") => {
                let fields =
                    [("Content-Type", "text/javascript; charset=utf-8"), ("Cache-Control", "max-age=60")];
                (head(200, &fields), include_str!("front.js").into())
            }
            _ if now < self.dark_until.load(Relaxed) => {
                let text = "<p>Forecourt has no copy of this page to show instead.</p>";
                (html(503, "no-store"), self.page("The kitchen is dark", text))
            }
            _ if pantry::serves(request) => pantry::respond(request),
            (_, "/greeting") => (html(200, "private, no-store"), guest::greeting(request)),
            (_, "/sit") => {
                (head(303, &[("Location", "/"), ("Set-Cookie", &guest::cookie(request))]), String::new())
            }
            (_, "/cellar") => {
                let fields = [("Content-Type", "text/plain; charset=utf-8"), ("Cache-Control", "max-age=20")];
                (head(200, &fields), super::cellar::recommend(&request.target).into())
            }
            (_, regulars::PATH) => self.lay_table(request),
            _ => self.cook(path),
        }
    }

    fn lay_table(&self, request: &Request) -> (ResponseHead, String) {
        let Some(guest) = guest::seated(request) else {
            let text = "<p>This page is for logged-in visitors. Take a seat first.</p>";
            return (html(403, "no-store"), self.page(regulars::TITLE, text));
        };
        if let Some(head) = regulars::session(request, guest) {
            return (head, String::new());
        }
        std::thread::sleep(COOKING_TIME);
        let mut head = html(200, "private, no-store");
        let content = regulars::content(request, guest, &mut head);
        (head, self.page(regulars::TITLE, &content))
    }

    fn cook(&self, path: &str) -> (ResponseHead, String) {
        const CACHEABLE: &str = "max-age=30, stale-while-revalidate=3600";
        std::thread::sleep(COOKING_TIME);
        let card = |[path, title, summary, _]: &[&str; 4]| {
            format!("<li><a href=\"{path}\"><b>{title}</b>{summary}</a></li>")
        };
        let (head, title, content) = match (path, RECIPES.iter().find(|[own, ..]| *own == path)) {
            (_, Some([_, title, _, method])) => (html(200, CACHEABLE), *title, format!("<p>{method}</p>")),
            ("/", _) => {
                let special =
                    card(&["/today", "Today’s special", "Made for you alone, so never cached.", ""]);
                let table =
                    card(&[regulars::PATH, regulars::TITLE, "For seated guests, who share one copy.", ""]);
                let cards: String = RECIPES.iter().map(card).collect();
                let content = format!("<ul>{cards}{special}{table}</ul>{}", include_str!("front.html"));
                (html(200, CACHEABLE), "Good things take time", content)
            }
            ("/today", _) => {
                let text = "<p>The kitchen marks this page private, so every visit waits for it. Compare the recipes.</p>";
                (html(200, "private, no-store"), "Today’s special", text.into())
            }
            _ => (html(404, CACHEABLE), "Not on the menu", "<p>There is no such page.</p>".into()),
        };
        (head, self.page(title, &content))
    }

    fn page(&self, title: &str, content: &str) -> String {
        let (dish, time) = (self.dishes.fetch_add(1, Relaxed) + 1, Clock::system().now().to_iso_date());
        format!(
            include_str!("page.html"),
            style = include_str!("style.css"),
            title = title,
            content = content,
            dish = dish,
            time = &time[11..19]
        )
    }
}

/// The head of an HTML response, with `for_forecourt` as its `CDN-Cache-Control`. Browsers are told to revalidate every
/// time, so that the user sees Forecourt's cache at work and not the browser's.
fn html(status: u16, for_forecourt: &str) -> ResponseHead {
    let for_browsers = if for_forecourt.contains("max-age") { "no-cache" } else { for_forecourt };
    let fields = [
        ("Content-Type", "text/html; charset=utf-8"),
        ("Cache-Control", for_browsers),
        ("CDN-Cache-Control", for_forecourt),
        ("Cache-Groups", "\"recipes\""),
    ];
    head(status, &fields)
}

/// A response head with this status and these headers.
pub fn head(status: u16, fields: &[(&str, &str)]) -> ResponseHead {
    ResponseHead { status: Status(status), headers: fields.iter().copied().collect() }
}
