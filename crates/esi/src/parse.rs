//! Finds the ESI markup in a page. The rest need not be XML, or even text, and is kept byte for byte.

use bytes::Bytes;
use memchr::memmem;

use crate::{EsiPart, EsiTemplate, Include, Text};

/// An element longer than this counts as unclosed. The limit keeps a page full of unclosed elements from
/// costing quadratic time.
const MAX_ELEMENT: usize = 16 << 10;
/// After this many unclosed elements, the rest of the page is treated as text.
const MAX_BROKEN: usize = 64;

const UNKNOWN: &str = "it has an ESI element other than include, remove and comment, which is left as it is";
const UNCLOSED: &str = "an ESI element has no end, and is left as it is";

struct EsiParser<'a> {
    source: &'a Bytes,
    template: EsiTemplate,
    /// The start of the text that has not been added to the template yet.
    kept_from: usize,
    broken: usize,
}

/// What stands between `<` and `>`.
struct Element<'a> {
    name: &'a [u8],
    attributes: Vec<(&'a [u8], &'a [u8])>,
    is_empty: bool,
    length: usize,
}

pub fn parse(source: &Bytes) -> EsiTemplate {
    let mut parser = EsiParser { source, template: EsiTemplate::default(), kept_from: 0, broken: 0 };
    if memmem::find(source, b"esi:").or_else(|| memmem::find(source, b"<!--esi")).is_some() {
        parser.scan(0, source.len(), true);
    }
    parser.skip(source.len(), source.len());
    parser.template
}

impl EsiParser<'_> {
    fn scan(&mut self, mut at: usize, end: usize, takes_wrappers: bool) {
        // Once a search for a closing mark has failed, it would fail for every later opening mark too.
        let (mut has_comment_ends, mut has_data_ends) = (true, true);
        while let Some(start) = memchr::memchr(b'<', &self.source[at..end]).map(|found| at + found)
            && self.broken < MAX_BROKEN
        {
            let rest = &self.source[start..end];
            let past = |mark: &[u8], from: usize, is_possible: &mut bool| {
                let found = is_possible.then(|| memmem::find(&rest[from..], mark)).flatten();
                *is_possible = found.is_some();
                found.map(|found| start + from + found + mark.len())
            };
            let after = if rest.starts_with(b"<!--") {
                let is_wrapper = takes_wrappers
                    && rest[4..].starts_with(b"esi")
                    && !rest.get(7).is_some_and(u8::is_ascii_alphanumeric);
                past(b"-->", if is_wrapper { 7 } else { 2 }, &mut has_comment_ends).inspect(|after| {
                    if is_wrapper {
                        self.drop_markup(start, start + 7);
                        self.scan(start + 7, after - 3, false);
                        self.drop_markup(after - 3, *after);
                    }
                })
            } else if rest.starts_with(b"<![CDATA[") {
                past(b"]]>", 9, &mut has_data_ends)
            } else if rest.starts_with(b"<esi:") || rest.starts_with(b"</esi:") {
                self.element(start, end)
            } else {
                None
            };
            at = after.unwrap_or(start + 1);
        }
    }

    /// Parses the element at `start`, and returns where it ends.
    fn element(&mut self, start: usize, end: usize) -> Option<usize> {
        let source = self.source;
        let Some(element) = Element::read(&source[start..end.min(start + MAX_ELEMENT)]) else {
            self.broken += 1;
            self.template.problem.get_or_insert(UNCLOSED);
            return None;
        };
        let mut after = start + element.length;
        match element.name {
            b"esi:remove" if !element.is_empty => after = self.end_of_removal(after, end),
            // An HTML serialiser writes an end tag for every element that it does not know.
            b"esi:include" | b"/esi:include" | b"esi:comment" | b"/esi:comment" | b"esi:remove"
            | b"/esi:remove" => {}
            _ => {
                self.template.problem.get_or_insert(UNKNOWN);
                return Some(after);
            }
        }
        self.drop_markup(start, after);
        if element.name == b"esi:include" {
            let [src, alt, on_error] = ["src", "alt", "onerror"].map(|name| element.attribute(name));
            let is_optional = on_error.is_some_and(|action| action == "continue");
            self.template.parts.push(EsiPart::Include(Include { src, alt, is_optional }));
        }
        Some(after)
    }

    /// Finds the end of an `esi:remove`. Without an end tag, the rest of the page is removed, so that nothing
    /// meant to be hidden is shown.
    fn end_of_removal(&mut self, mut at: usize, end: usize) -> usize {
        let mut depth = 1;
        while depth > 0 {
            let Some(name) = memmem::find(&self.source[at..end], b"esi:remove").map(|found| at + found)
            else {
                self.template
                    .problem
                    .get_or_insert("an esi:remove has no end, so the rest of the page is removed");
                return end;
            };
            let rest = &self.source[name + 10..end];
            let spaces = rest.len() - rest.trim_ascii_start().len();
            at = name + 10 + spaces;
            if rest.get(spaces) == Some(&b'>') {
                at += 1;
                depth += i32::from(self.source[..name].ends_with(b"<"))
                    - i32::from(self.source[..name].ends_with(b"</"));
            }
        }
        at
    }

    fn drop_markup(&mut self, start: usize, end: usize) {
        self.template.has_markup = true;
        self.skip(start, end);
    }

    fn skip(&mut self, start: usize, end: usize) {
        self.template.parts.extend(Text::new(self.source.slice(self.kept_from..start)).map(EsiPart::Text));
        self.kept_from = end;
    }
}

impl<'a> Element<'a> {
    /// Reads the tag at the start of `text`. A quoted value may contain `>`.
    fn read(text: &'a [u8]) -> Option<Self> {
        let length = 2 + text[2..].iter().position(|byte| ends_name(*byte))?;
        let (name, mut rest, mut attributes) = (&text[1..length], &text[length..], Vec::new());
        let (is_empty, after) = loop {
            match rest.trim_ascii_start() {
                [b'/', b'>', after @ ..] => break (true, after),
                [b'>', after @ ..] => break (false, after),
                [] | [b'<', ..] => return None,
                [b'/' | b'=', after @ ..] => rest = after,
                more => {
                    let (key, after) = more.split_at(more.iter().position(|byte| ends_name(*byte))?);
                    let (value, after) = split_value(after)?;
                    attributes.push((key, value));
                    rest = after;
                }
            }
        };
        Some(Self { name, attributes, is_empty, length: text.len() - after.len() })
    }

    fn attribute(&self, name: &str) -> Option<String> {
        let (_, value) = self.attributes.iter().find(|(key, _)| key.eq_ignore_ascii_case(name.as_bytes()))?;
        Some(unescape(&String::from_utf8_lossy(value.trim_ascii()))).filter(|value| !value.is_empty())
    }
}

/// Splits what follows an attribute's name into its value and the rest. Returns `None` if the value has no
/// end.
fn split_value(text: &[u8]) -> Option<(&[u8], &[u8])> {
    match text.trim_ascii_start().strip_prefix(b"=").map(<[u8]>::trim_ascii_start) {
        None => Some((b"", text)),
        Some([quote @ (b'"' | b'\''), inner @ ..]) => {
            let length = memchr::memchr(*quote, inner)?;
            Some((&inner[..length], &inner[length + 1..]))
        }
        Some(bare) => {
            let end = bare.iter().position(|byte| byte.is_ascii_whitespace() || *byte == b'>')?;
            let closes_element = bare[..=end].ends_with(b"/>");
            Some(bare.split_at(end - usize::from(closes_element)))
        }
    }
}

fn ends_name(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b'=' | b'/' | b'<' | b'>')
}

/// Decodes character references. An ampersand that begins none is kept, because people write URLs that way.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (letter, rest) = piece
            .split_once(';')
            .and_then(|(name, rest)| Some((letter_named(name)?, rest)))
            .unwrap_or(('&', piece));
        plain.push(letter);
        plain.push_str(rest);
    }
    plain
}

fn letter_named(name: &str) -> Option<char> {
    match name {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ => {
            let number = name.strip_prefix('#')?;
            let (digits, radix) = number.strip_prefix(['x', 'X']).map_or((number, 10), |digits| (digits, 16));
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        }
    }
}
