//! The header section of a message, stored so that lookups and forwarding are cheap.

use std::fmt;

use crate::name::{self, Name};
use crate::{Timestamp, syntax};

/// Header fields, in their order and with their original spelling. They are kept as HTTP/1 text, so writing
/// them out is one copy.
#[derive(Default)]
pub struct Headers {
    text: Vec<u8>,
    fields: Vec<Field>,
    /// One bit for the ID of each [`Name`] that occurs.
    present: u128,
}

#[derive(Clone, Copy)]
struct Field {
    start: u32,
    name_len: u32,
    value_len: u32,
    id: u8,
}

impl Field {
    fn name(self, text: &[u8]) -> Name<'_> {
        Name::with_id(&text[self.start as usize..][..self.name_len as usize], self.id)
    }

    #[inline]
    fn is(self, name: Name, text: &[u8]) -> bool {
        self.id == name.id() && (name.is_common() || self.name(text) == name)
    }

    fn value(self, text: &[u8]) -> &[u8] {
        &text[(self.start + self.name_len) as usize + 2..][..self.value_len as usize]
    }

    fn line_len(self) -> usize {
        (self.name_len + self.value_len) as usize + 4
    }
}

/// Fields that describe one connection or one hop's authentication (RFC 9110 §7.6.1, §11.7).
/// `Content-Length` goes with them, because each hop writes its own framing.
const HOP_BY_HOP: [Name; 11] = [
    name::CONTENT_LENGTH,
    name::CONNECTION,
    name::KEEP_ALIVE,
    name::PROXY_CONNECTION,
    name::TE,
    name::TRAILER,
    name::TRANSFER_ENCODING,
    name::UPGRADE,
    name::PROXY_AUTHENTICATE,
    name::PROXY_AUTHENTICATION_INFO,
    name::PROXY_AUTHORIZATION,
];

impl Headers {
    /// Parses text that [`Headers::as_bytes`] produced.
    pub fn from_lines(lines: &[u8]) -> Self {
        let mut headers = Self::default();
        headers.append_lines(lines);
        headers
    }

    /// Adds the fields in text that [`Headers::as_bytes`] produced.
    pub fn append_lines(&mut self, lines: &[u8]) {
        if self.fields.capacity() == 0 {
            self.reserve(16, lines.len());
        }
        for (name, value) in Self::split_lines(lines) {
            self.push(Name::from_bytes(name), value);
        }
    }

    /// The names and values in text that [`Headers::as_bytes`] produced, without building an index.
    pub fn split_lines(mut lines: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        std::iter::from_fn(move || {
            let (line, rest) = lines.split_at(memchr::memchr(b'\n', lines)? + 1);
            lines = rest;
            let colon = line.iter().position(|byte| *byte == b':')?;
            Some((&line[..colon], line[colon + 1..].trim_ascii()))
        })
    }

    /// Every field as a `Name: value` line.
    pub fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    /// The heap memory that these headers hold.
    pub fn footprint(&self) -> usize {
        self.text.capacity() + self.fields.capacity() * size_of::<Field>()
    }

    /// The name and value of each field, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Name<'_>, &[u8])> {
        self.fields.iter().map(|field| (field.name(&self.text), field.value(&self.text)))
    }

    /// Whether there is a field with this name.
    #[inline]
    pub fn has(&self, name: Name) -> bool {
        self.may_have(name) && (name.is_common() || self.get(name).is_some())
    }

    /// Whether there is a field with any of these names.
    #[inline]
    pub fn has_any(&self, names: &[Name]) -> bool {
        self.present & id_bits(names) != 0 && names.iter().any(|name| self.has(*name))
    }

    /// The value of the first field with this name.
    #[inline]
    pub fn get(&self, name: Name) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// The first value, if it is UTF-8.
    pub fn get_str(&self, name: Name) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The first value, if it is an HTTP date.
    pub fn get_date(&self, name: Name) -> Option<Timestamp> {
        Timestamp::from_http_date(self.get(name)?)
    }

    /// The values of all fields with this name.
    #[inline]
    pub fn all<'s>(&'s self, name: Name) -> impl Iterator<Item = &'s [u8]> {
        let fields = if self.may_have(name) { &self.fields[..] } else { &[] };
        fields.iter().filter(move |field| field.is(name, &self.text)).map(|field| field.value(&self.text))
    }

    /// The members of a comma-separated list, over all its lines.
    pub fn list<'s>(&'s self, name: Name) -> impl Iterator<Item = &'s [u8]> {
        self.all(name).flat_map(syntax::list)
    }

    /// Whether a comma-separated list field has this member, in any case.
    #[inline]
    pub fn lists(&self, name: Name, token: &str) -> bool {
        let has_token = |line| syntax::list(line).any(|member| member.eq_ignore_ascii_case(token.as_bytes()));
        self.may_have(name) && self.all(name).any(has_token)
    }

    /// All lines of a list field as one value.
    pub fn joined(&self, name: Name) -> Option<Vec<u8>> {
        self.has(name).then(|| self.all(name).collect::<Vec<_>>().join(&b", "[..]))
    }

    /// `Content-Type` without its parameters, in its original case.
    pub fn media_type(&self) -> &[u8] {
        syntax::split_once(self.get(name::CONTENT_TYPE).unwrap_or_default(), b';').0
    }

    /// Adds a field. Control characters in the value become spaces, so a value can never start another field.
    pub fn append(&mut self, name: Name, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.push(name, value);
        let end = self.text.len() - 2;
        for byte in &mut self.text[end - value.len()..end] {
            *byte = if byte.is_ascii_control() && *byte != b'\t' { b' ' } else { *byte };
        }
    }

    /// Adds a field whose value is our own text, and so needs no check for control characters.
    #[inline]
    pub fn append_constant(&mut self, name: Name, value: &'static str) {
        debug_assert!(!value.contains(char::is_control));
        self.push(name, value.as_bytes());
    }

    /// Replaces all fields of this name with one.
    pub fn set(&mut self, name: Name, value: impl AsRef<[u8]>) {
        self.remove(name);
        self.append(name, value);
    }

    /// Removes all fields of this name.
    #[inline]
    pub fn remove(&mut self, name: Name) {
        if self.may_have(name) {
            self.retain_fields(|field, text| !field.is(name, text));
        }
    }

    /// Removes all fields with any of these names.
    #[inline]
    pub fn remove_all(&mut self, names: &[Name]) {
        let wanted = id_bits(names);
        if self.present & wanted != 0 {
            self.retain_fields(|field, text| {
                wanted & (1 << field.id) == 0 || !names.iter().any(|name| field.is(*name, text))
            });
        }
    }

    /// Removes the hop-by-hop fields: the fixed set, and those that `Connection` names.
    #[inline]
    pub fn remove_hop_by_hop(&mut self) {
        let is_option =
            |token: &[u8]| token.eq_ignore_ascii_case(b"keep-alive") || token.eq_ignore_ascii_case(b"close");
        if self.has(name::CONNECTION) && !self.list(name::CONNECTION).all(is_option) {
            let named = self.joined(name::CONNECTION).unwrap_or_default();
            let named: Vec<_> = syntax::list(&named).map(Name::from_bytes).collect();
            self.retain(|name, _| name == name::HOST || !named.contains(&name));
        }
        self.remove_all(&HOP_BY_HOP);
    }

    /// Keeps only the fields for which `keep` is true.
    pub fn retain(&mut self, mut keep: impl FnMut(Name, &[u8]) -> bool) {
        self.retain_fields(|field, text| keep(field.name(text), field.value(text)));
    }

    /// Nothing is written unless a field goes, and most calls remove none.
    #[inline]
    fn retain_fields(&mut self, mut keep: impl FnMut(Field, &[u8]) -> bool) {
        let Some(first) = self.fields.iter().position(|field| !keep(*field, &self.text)) else { return };
        let (mut count, mut end) = (first, self.fields[first].start as usize);
        for at in first + 1..self.fields.len() {
            let field = self.fields[at];
            if keep(field, &self.text) {
                self.text.copy_within(field.start as usize..field.start as usize + field.line_len(), end);
                self.fields[count] = Field { start: end as u32, ..field };
                (count, end) = (count + 1, end + field.line_len());
            }
        }
        self.fields.truncate(count);
        self.text.truncate(end);
        self.present = self.fields.iter().fold(0, |bits, field| bits | 1 << field.id);
    }

    /// Removes all fields, and keeps the buffers.
    pub fn clear(&mut self) {
        self.text.clear();
        self.fields.clear();
        self.present = 0;
    }

    /// Reserves space for this much, and for the fields that a proxy adds.
    #[inline]
    fn reserve(&mut self, fields: usize, bytes: usize) {
        if self.fields.capacity() == 0 {
            // This is quicker than growing from nothing.
            (self.fields, self.text) = (Vec::with_capacity(fields + 8), Vec::with_capacity(bytes + 256));
        }
        self.fields.reserve(fields + 8);
        self.text.reserve(bytes + 256);
    }

    /// Replaces the fields with those that `httparse` found in `block`. Nearly every sender formats them as
    /// we do, and then this is one copy.
    #[inline]
    pub(crate) fn copy_from(&mut self, block: &[u8], fields: &[httparse::Header]) {
        self.clear();
        self.reserve(fields.len(), block.len());
        let offset = |part: &[u8]| (part.as_ptr() as usize).wrapping_sub(block.as_ptr() as usize);
        let first = fields.first().map_or(0, |field| offset(field.name.as_bytes()));
        let (mut end, mut rest) = (first, fields);
        while let [httparse::Header { name, value }, others @ ..] = rest {
            let (colon, line_end) = (end + name.len(), end + name.len() + 2 + value.len());
            let is_usual = offset(value) == colon + 2
                && block[colon + 1] == b' '
                && block.get(line_end..line_end + 2) == Some(b"\r\n");
            if !is_usual {
                break;
            }
            let id = Name::new(name).id();
            self.fields.push(Field {
                start: (end - first) as u32,
                name_len: name.len() as u32,
                value_len: value.len() as u32,
                id,
            });
            self.present |= 1 << id;
            (end, rest) = (line_end + 2, others);
        }
        self.text.extend_from_slice(&block[first..end]);
        rest.iter().for_each(|field| self.push(Name::new(field.name), field.value));
    }

    /// Adds a field whose value is known to hold no line break.
    #[inline]
    fn push(&mut self, name: Name, value: &[u8]) {
        self.fields.push(Field {
            start: self.text.len() as u32,
            name_len: name.as_bytes().len() as u32,
            value_len: value.len() as u32,
            id: name.id(),
        });
        self.present |= 1 << name.id();
        self.text.extend_from_slice(name.as_bytes());
        self.text.extend_from_slice(b": ");
        self.text.extend_from_slice(value);
        self.text.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn may_have(&self, name: Name) -> bool {
        self.present & (1 << name.id()) != 0
    }
}

/// The bits that these names have in `Headers::present`. For a constant list, the compiler works this out.
#[inline(always)]
fn id_bits(names: &[Name]) -> u128 {
    names.iter().fold(0, |bits, name| bits | 1 << name.id())
}

/// Headers are cloned in order to be forwarded, so the clone has space for the fields that a proxy adds.
impl Clone for Headers {
    fn clone(&self) -> Self {
        let mut copy = Self { present: self.present, ..Self::default() };
        copy.reserve(self.fields.len(), self.text.len());
        copy.fields.extend_from_slice(&self.fields);
        copy.text.extend_from_slice(&self.text);
        copy
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(fields: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in fields {
            headers.append(Name::new(name), value);
        }
        headers
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.text.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_in_any_case_and_keep_their_spelling() {
        let headers = Headers::from_iter([("eTaG", "1"), ("X-Own", "2"), ("X-Other", "3")]);
        assert_eq!(headers.get_str(name::ETAG), Some("1"));
        assert_eq!(headers.get_str(Name::new("x-other")), Some("3"));
        assert!(!headers.has(Name::new("X-Absent")));
        assert_eq!(headers.as_bytes(), b"eTaG: 1\r\nX-Own: 2\r\nX-Other: 3\r\n");
    }

    #[test]
    fn a_value_cannot_start_another_field() {
        let headers = Headers::from_iter([("Location", "/a\r\nSet-Cookie: x=1")]);
        assert_eq!(headers.as_bytes(), b"Location: /a  Set-Cookie: x=1\r\n");
    }

    #[test]
    fn fields_named_by_connection_go_with_it_but_host_stays() {
        let mut headers =
            Headers::from_iter([("Connection", "x-hop, Host"), ("X-Hop", "1"), ("Host", "a"), ("TE", "x")]);
        headers.remove_hop_by_hop();
        assert_eq!(headers.as_bytes(), b"Host: a\r\n");
        assert_eq!(headers.get_str(name::HOST), Some("a"));
    }
}
