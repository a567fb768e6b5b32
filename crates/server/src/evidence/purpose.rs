//! Tells from a request whether a browser is opening a page, which is the only kind of request that may be challenged.
//!
//! Every doubt counts against a challenge. A crawler gains nothing by that: without one it stays in the last class.

use forecourt_wire::{Method, Name, Request, name, syntax, url};

/// A segment of a path with or without its ending, or the name of a parameter, that stands for a feed or an API.
const DATA_NAMES: [&str; 20] = [
    ".well-known",
    "++api++",
    "api",
    "atom",
    "feed",
    "feeds",
    "graphql",
    "hook",
    "hooks",
    "jsonapi",
    "rest_route",
    "rss",
    "rss2",
    "search_rss",
    "sitemap",
    "syndication",
    "wc-api",
    "webhook",
    "webhooks",
    "wp-json",
];
/// The endings of such a path, which cover `robots.txt` and sitemaps too.
const DATA_ENDINGS: [&str; 8] = [".atom", ".ics", ".json", ".rdf", ".rss", ".txt", ".xml", ".xml.gz"];
/// The parts of a media type, or of a parameter such as `format`, that ask for data.
const DATA_FORMATS: [&str; 5] = ["rss", "atom", "json", "feed", "calendar"];
/// A `User-Agent` with one of these says that it is a program.
const PROGRAM_WORDS: [&str; 10] =
    ["bot/", "bot;", "bot)", "bot-", "http", "java/", "crawl", "spider", "feed", "rss"];

/// What a request is for. Anonymous requests of one purpose are one client in the queue, so that a crawl of pages keeps
/// nobody from logging in or from reading a feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Page,
    /// A feed, an API, or a file for programs such as `robots.txt`.
    Data,
    Write,
}

impl Purpose {
    pub fn of(request: &Request) -> Self {
        if !request.method.is_safe() {
            return Self::Write;
        }
        let (path, query) = url::split_target(&request.target);
        let path = url::percent_decode(path.as_bytes());
        let is_data_name =
            |name: &[u8]| DATA_NAMES.iter().any(|own| own.as_bytes().eq_ignore_ascii_case(name));
        let has_ending = |ending: &&str| {
            path[path.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
        };
        let asks_for_data = |parameter: &str| {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            is_data_name(name.as_bytes())
                || (matches!(name, "format" | "output" | "type") && has_word(value.as_bytes(), DATA_FORMATS))
        };
        let is_data_segment =
            |segment: &[u8]| is_data_name(segment) || is_data_name(syntax::split_once(segment, b'.').0);
        let is_data = path.split(|byte| *byte == b'/').any(is_data_segment)
            || DATA_ENDINGS.iter().any(has_ending)
            || query.is_some_and(|query| query.split('&').any(asks_for_data))
            || request.headers.get(name::ACCEPT).is_some_and(|accept| has_word(accept, DATA_FORMATS));
        if is_data { Self::Data } else { Self::Page }
    }
}

/// Whether a browser is opening a page in its own window or tab.
pub fn is_navigation(request: &Request) -> bool {
    let headers = &request.headers;
    let is_absent_or = |name, wanted: &[u8]| headers.get(Name::new(name)).is_none_or(|value| value == wanted);
    request.method == Method::Get
        && headers.get(name::ACCEPT).is_some_and(|accept| syntax::starts_with_ignore_case(accept, "text/html"))
        && is_absent_or("Sec-Fetch-Mode", b"navigate")
        // A frame on another site may not be allowed cookies.
        && is_absent_or("Sec-Fetch-Dest", b"document")
        && !headers.has_any(&[name::AUTHORIZATION, name::RANGE, name::UPGRADE])
        && !headers.lists(Name::new("X-Requested-With"), "XMLHttpRequest")
        && !has_word(headers.get(name::USER_AGENT).unwrap_or_default(), PROGRAM_WORDS)
        && Purpose::of(request) == Purpose::Page
}

/// Whether the text holds one of these words, in any case.
pub(super) fn has_word<const N: usize>(text: &[u8], lower_case_words: [&str; N]) -> bool {
    let text = smallvec::SmallVec::<[u8; 256]>::from_iter(text.iter().map(u8::to_ascii_lowercase));
    lower_case_words.iter().any(|word| memchr::memmem::find(&text, word.as_bytes()).is_some())
}
