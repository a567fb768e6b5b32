//! The demo's second site, which the made-up visitors use. It has four common faults for the doctor to find.

use std::time::Duration;

use forecourt_wire::{Request, ResponseHead, url};

use super::site::head;

pub const HOST: &str = "pantry.localhost";
/// The names of the site's pages, the most popular first.
pub const GOODS: [&str; 16] = [
    "flour",
    "butter",
    "onions",
    "salt",
    "yeast",
    "lemons",
    "honey",
    "rice",
    "lentils",
    "vinegar",
    "cumin",
    "anchovies",
    "capers",
    "barley",
    "saffron",
    "quince",
];
const HTML: (&str, &str) = ("Content-Type", "text/html; charset=utf-8");
const JAR: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 8 10"><path d="M2 0h4v2l2 1v7H0V3l2-1z" fill="#c84"/></svg>"##;

/// Whether a request is for this site.
pub fn serves(request: &Request) -> bool {
    url::host_of(request.authority()) == HOST.as_bytes()
}

/// Answers a request, after a delay that stands for rendering the page.
pub fn respond(request: &Request) -> (ResponseHead, String) {
    let take = |milliseconds| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(milliseconds..2 * milliseconds)))
    };
    let lasting = ("Cache-Control", "max-age=45, stale-while-revalidate=600");
    let path = request.path();
    let good = path.strip_prefix("/shelf/").filter(|name| GOODS.contains(name));
    match (path, good) {
        // The page is the same whatever query a newsletter has added to its URL.
        (_, Some(name)) => {
            take(120);
            let tags = format!("\"shelf\", \"{name}\"");
            let body = page(name, "There is plenty on the shelf.");
            (head(200, &[HTML, lasting, ("Cache-Groups", &tags)]), body)
        }
        ("/", _) => {
            take(200);
            let links = GOODS.map(|name| format!("<a href=\"/shelf/{name}\">{name}</a>")).join(", ");
            (head(200, &[HTML, lasting, ("Cache-Groups", "\"shelf\"")]), page("The pantry", &links))
        }
        // The page is the same for everybody, but sets a cookie.
        ("/offers", _) => {
            take(250);
            let cookie = format!("last_offer={}; Path=/offers", fastrand::u32(..));
            (head(200, &[HTML, lasting, ("Set-Cookie", &cookie)]), page("Offers", "Two quinces for one."))
        }
        // The image never changes, but has no lifetime.
        ("/jar.svg", _) => {
            take(40);
            (head(200, &[("Content-Type", "image/svg+xml")]), JAR.into())
        }
        // A crawler walks through the endless URLs of this search.
        ("/search", _) => {
            take(350);
            let text = format!("Nothing, after looking in {} jars.", fastrand::u32(2..10_000));
            (head(200, &[HTML, ("Cache-Control", "no-store")]), page("Search", &text))
        }
        _ => (head(404, &[HTML, lasting]), page("Not in the pantry", "There is no such page.")),
    }
}

fn page(title: &str, text: &str) -> String {
    format!(
        "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title><style>{}</style>\
         <main><h1><img src=\"/jar.svg\" alt=\"\" height=\"28\"> {title}</h1><p>{text}</p></main>",
        include_str!("style.css")
    )
}
