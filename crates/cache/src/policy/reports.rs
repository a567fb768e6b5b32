//! The headers in which an application reports what a page depends on, and what a request has changed. No client
//! ever gets them. `docs/purging.md` describes them for the authors of applications.

use std::time::Duration;

use forecourt_wire::{Headers, Name, name, syntax, url};

use super::directives;

/// What a page depends on, as phrases for `explain`.
pub const DEPENDS: Name = Name::new("Forecourt-Depends");
/// Why a page depends on the whole site, or why a purge covers it.
pub const FALLBACK: Name = Name::new("Forecourt-Fallback");
/// What has caused a purge.
pub const CAUSE: Name = Name::new("Forecourt-Cause");
/// The seconds after which time itself changes a page.
pub const MAX_AGE: Name = Name::new("Forecourt-Max-Age");
/// `reported` if the application reports its own changes, or `wrote` if this request has also made one.
pub const CHANGES: Name = Name::new("Forecourt-Changes");

/// The headers in which any response can ask for a purge.
pub const PURGE_FIELDS: [Name; 2] = [Name::new("X-LiteSpeed-Purge"), Name::new("X-LiteSpeed-Purge2")];

pub(super) const FIELDS: [Name; 5] = [DEPENDS, FALLBACK, CAUSE, MAX_AGE, CHANGES];

/// How many bytes of [`DEPENDS`] are read and stored.
const MAX_DEPENDS: usize = 400;
/// How many bytes of [`CAUSE`] and [`FALLBACK`] are read and stored.
const MAX_PHRASE: usize = 200;

/// Whether the application reports its own changes, so that a write need not invalidate its URL.
pub fn reports_changes(response: &Headers) -> bool {
    response.lists(CHANGES, "reported") || has_written(response)
}

/// Whether the request has changed something in the application, whatever its method.
pub fn has_written(response: &Headers) -> bool {
    response.lists(CHANGES, "wrote")
}

/// Whether a response says that its request has changed something, or asks for a purge.
pub(crate) fn shows_change(response: &Headers) -> bool {
    has_written(response) || response.has_any(&PURGE_FIELDS)
}

/// Whether a GET shows no side effect, so that the audit may repeat it. A cookie may stand for a new session.
pub fn is_repeatable(response: &Headers) -> bool {
    !shows_change(response) && !response.has(name::SET_COOKIE)
}

/// The time after which the page is out of date, even if nothing is edited. A value that is no number counts as zero.
pub fn max_age(response: &Headers) -> Option<Duration> {
    response.all(MAX_AGE).map(directives::seconds).min()
}

/// The text of [`CAUSE`] or [`FALLBACK`], safe to print.
pub fn phrase(headers: &Headers, name: Name) -> Option<String> {
    headers.get(name).map(|value| decode(start_of(value))).filter(|text| !text.is_empty())
}

/// The phrases of [`DEPENDS`], safe to print.
pub fn dependencies(response: &Headers) -> Vec<String> {
    encoded_dependencies(response).map(decode).collect()
}

/// Cuts the reports in a response down to what is stored with it.
pub(crate) fn trim_for_storing(response: &mut Headers) {
    if !response.has_any(&FIELDS) {
        return;
    }
    let depends = encoded_dependencies(response).collect::<Vec<_>>().join(&b',');
    let fallback = response.get(FALLBACK).map(start_of).unwrap_or_default().to_vec();
    let changes = if has_written(response) { &b"wrote"[..] } else { b"" };
    response.remove_all(&[DEPENDS, FALLBACK, CAUSE, CHANGES]);
    for (name, value) in [(DEPENDS, &depends[..]), (FALLBACK, &fallback[..]), (CHANGES, changes)] {
        if !value.is_empty() {
            response.append(name, value);
        }
    }
}

/// The phrases that fit into [`MAX_DEPENDS`], with a comma between each two.
fn encoded_dependencies(response: &Headers) -> impl Iterator<Item = &[u8]> {
    let phrases = response.all(DEPENDS).flat_map(|value| value.split(|byte| *byte == b','));
    let mut length = 0;
    phrases.map(<[u8]>::trim_ascii).filter(|phrase| !phrase.is_empty()).take_while(move |phrase| {
        length += phrase.len() + 1;
        length <= MAX_DEPENDS + 1
    })
}

fn start_of(phrase: &[u8]) -> &[u8] {
    phrase[..phrase.len().min(MAX_PHRASE)].trim_ascii()
}

pub(super) fn decode(phrase: &[u8]) -> String {
    syntax::printable(&url::percent_decode(phrase)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phrases_are_decoded_and_cannot_control_a_terminal() {
        let headers = Headers::from_iter([
            ("Forecourt-Depends", "the page /caf%C3%A9, a%2Cb,,\"c"),
            ("Forecourt-Cause", "POST /a%1B[2J%0A"),
            ("Forecourt-Fallback", ""),
        ]);
        assert_eq!(dependencies(&headers), ["the page /café", "a,b", "\"c"]);
        assert_eq!(phrase(&headers, CAUSE).unwrap(), "POST /a\u{fffd}[2J\u{fffd}");
        assert_eq!(phrase(&headers, FALLBACK), None);
    }

    #[test]
    fn only_what_fits_is_stored() {
        let long = ["x".repeat(199), "y".repeat(200), "z".into()].join(", ");
        let mut headers = Headers::from_iter([
            ("Forecourt-Depends", &*long),
            ("Forecourt-Fallback", &*long),
            ("Forecourt-Cause", "a"),
            ("Forecourt-Changes", "reported"),
        ]);
        trim_for_storing(&mut headers);
        let lengths: Vec<_> = headers.iter().map(|(name, value)| (name, value.len())).collect();
        assert_eq!(lengths, [(DEPENDS, MAX_DEPENDS), (FALLBACK, MAX_PHRASE)]);
    }
}
