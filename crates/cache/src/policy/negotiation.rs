//! Normalises `Accept` and `Accept-Language` to the few values that `key_accept` and `key_languages`
//! distinguish.
//!
//! The origin is sent only the normalised value, so its response cannot depend on the rest. Normalising twice
//! gives the same result, which lets a stored variant be requested again.

use std::cmp::Reverse;

use forecourt_config::CachePolicy;
use forecourt_wire::{Headers, Name, name, syntax};
use smallvec::SmallVec;

const ANY_PAGE: &[u8] = b"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
/// How the first choice of a browser begins, for a page and for what it embeds.
const FOR_BROWSERS: [&str; 8] = [
    "text/html",
    "application/xhtml",
    "text/css",
    "image/",
    "audio/",
    "video/",
    "font/",
    "application/font-",
];
/// What follows each of the languages that are kept.
const WEIGHTS: [&[u8]; 3] = [b"", b";q=0.9", b";q=0.8"];
const MAX_READ: usize = 16;

/// A normalised value. If it is empty, the field is left out.
type FieldValue = SmallVec<[u8; 64]>;

/// The fields that are part of the key.
#[inline]
pub fn names(policy: &CachePolicy) -> impl Iterator<Item = Name<'static>> + use<> {
    let keyed =
        [(name::ACCEPT, policy.key_accept), (name::ACCEPT_LANGUAGE, !policy.key_languages.is_empty())];
    keyed.into_iter().filter_map(|(name, is_keyed)| is_keyed.then_some(name))
}

/// The normalised value of one of the fields in [`names`].
pub fn value(name: Name, headers: &Headers, policy: &CachePolicy) -> FieldValue {
    if name == name::ACCEPT {
        return accept(headers);
    }
    let mut value = language(headers, &policy.key_languages);
    value.make_ascii_lowercase();
    value
}

/// Gives all browsers one value, and keeps what a program asks for.
fn accept(headers: &Headers) -> FieldValue {
    let mut members = headers.list(name::ACCEPT);
    let Some(first) = members.next().filter(|first| !first.eq_ignore_ascii_case(b"text/html")) else {
        return ANY_PAGE.into();
    };
    let (media_type, parameters) = syntax::split_once(first, b';');
    let is_trivial = |text: &[u8]| {
        !text.contains(&b';')
            && ["q=", "charset="].iter().any(|name| syntax::starts_with_ignore_case(text, name))
    };
    if members.next().is_none() && parameters.is_none_or(is_trivial) {
        let is_specific = !media_type.contains(&b'*') && !media_type.eq_ignore_ascii_case(b"text/html");
        let mut value = FieldValue::from_slice(if is_specific { media_type } else { ANY_PAGE });
        value.make_ascii_lowercase();
        value
    } else if is_from_browser(headers) {
        ANY_PAGE.into()
    } else {
        headers.joined(name::ACCEPT).unwrap_or_default().into()
    }
}

/// Whether a client that lists several types likes any type as much as its first choice, or has as that choice a page
/// or something that a page embeds.
fn is_from_browser(headers: &Headers) -> bool {
    let (mut choice, mut best, mut for_any) = (&b""[..], 0, 0);
    for member in headers.list(name::ACCEPT).take(MAX_READ) {
        // The weight is the last parameter, and may follow others such as `profile`.
        let last = &member[member.iter().rposition(|byte| *byte == b';').unwrap_or(member.len())..];
        let has_weight =
            syntax::split_once(last, b';').1.is_some_and(|text| syntax::starts_with_ignore_case(text, "q="));
        let weight = if has_weight { syntax::split_weight(last).1 } else { 1000 };
        if member.starts_with(b"*/*") {
            for_any = weight;
        } else if weight > best {
            (choice, best) = (member, weight);
        }
    }
    for_any >= best || FOR_BROWSERS.iter().any(|start| syntax::starts_with_ignore_case(choice, start))
}

/// The client's best match among `offered`, or else the first of those. If `offered` has `*`, the result is
/// the client's first choices without their regions.
fn language(headers: &Headers, offered: &[String]) -> FieldValue {
    let listed = headers.list(name::ACCEPT_LANGUAGE).take(MAX_READ).map(syntax::split_weight);
    let mut wanted: SmallVec<[_; MAX_READ]> =
        listed.filter(|(tag, weight)| *weight > 0 && is_language(tag)).collect();
    wanted.sort_by_key(|(_, weight)| Reverse(*weight));
    let mut wanted = wanted.iter().map(|(tag, _)| *tag);
    let offered = || offered.iter().map(String::as_bytes);
    if !offered().any(|tag| tag == b"*") {
        let best = wanted.find_map(|wanted| {
            let akin = || offered().find(|tag| primary(tag).eq_ignore_ascii_case(primary(wanted)));
            offered().find(|tag| tag.eq_ignore_ascii_case(wanted)).or_else(akin)
        });
        return best.or(offered().next()).unwrap_or_default().into();
    }
    let (mut kept, mut value) = (SmallVec::<[&[u8]; WEIGHTS.len()]>::new(), FieldValue::new());
    for tag in wanted.map(|tag| offered().find(|own| own.eq_ignore_ascii_case(tag)).unwrap_or(primary(tag))) {
        if kept.len() < WEIGHTS.len() && !kept.iter().any(|known| known.eq_ignore_ascii_case(tag)) {
            let comma = if kept.is_empty() { &b""[..] } else { b"," };
            [comma, tag, WEIGHTS[kept.len()]].iter().for_each(|part| value.extend_from_slice(part));
            kept.push(tag);
        }
    }
    value
}

fn is_language(tag: &[u8]) -> bool {
    (2..=3).contains(&primary(tag).len()) && primary(tag).iter().all(u8::is_ascii_alphabetic)
}

fn primary(tag: &[u8]) -> &[u8] {
    syntax::split_once(tag, b'-').0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut_down(offered: &[&str], sent: &str) -> String {
        let offered: Vec<_> = offered.iter().map(|tag| (*tag).to_owned()).collect();
        let cut = |sent: &str| {
            let value = language(&Headers::from_iter([("Accept-Language", sent)]), &offered);
            String::from_utf8(value.to_ascii_lowercase()).unwrap()
        };
        assert_eq!(cut(&cut(sent)), cut(sent));
        cut(sent)
    }

    #[test]
    fn browsers_share_one_accept_and_a_program_keeps_its_own() {
        let sent_on =
            |sent: &str| String::from_utf8(accept(&Headers::from_iter([("Accept", sent)])).to_vec()).unwrap();
        for browser in
            ["text/css,*/*;q=0.1", "image/avif,image/webp,image/*,*/*;q=0.8", "*/*", "a/b;q=0.5, text/html"]
        {
            assert_eq!(sent_on(browser).as_bytes(), ANY_PAGE, "{browser}");
        }
        for program in [
            "application/activity+json, application/ld+json, text/html;q=0.1",
            "application/ld+json; profile=\"https://www.w3.org/ns/activitystreams\"",
            "text/html;q=0.1, application/ld+json; profile=\"a\"; q=0.9",
            "application/rss+xml, application/atom+xml, */*;q=0.1",
        ] {
            assert_eq!(sent_on(program), program);
        }
    }

    #[test]
    fn any_language_keeps_the_first_three_choices() {
        assert_eq!(cut_down(&["*"], "en-US,en;q=0.9"), "en");
        assert_eq!(cut_down(&["*"], "en;q=0.5, DE-at, it;q=0.1, fr;q=0.7, es;q=0"), "de,fr;q=0.9,en;q=0.8");
        assert_eq!(cut_down(&["pt-br", "*"], "pt-BR,pt;q=0.9"), "pt-br,pt;q=0.9");
        assert_eq!(cut_down(&["*"], "*, <script>, de;q=x"), "");
    }

    #[test]
    fn a_list_of_languages_gives_one_of_them() {
        let offered = ["en", "pt-pt", "pt-br"];
        assert_eq!(cut_down(&offered, "fr, pt-BR;q=0.8, en;q=0.5"), "pt-br");
        assert_eq!(cut_down(&offered, "pt"), "pt-pt");
        assert_eq!(cut_down(&offered, "fr"), "en");
    }
}
