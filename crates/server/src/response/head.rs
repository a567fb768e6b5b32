//! The one writer of response heads: `ETag`, `Age`, `Content-Encoding`, `Accept-Ranges` and the 304.
//!
//! The fast path writes straight into a connection's buffer, and the full path into [`Headers`]. Both are a
//! [`FieldList`], so each rule is written once and the two paths cannot send different heads.

use forecourt_cache::Entry;
use forecourt_wire::{Coding, Headers, Name, Request, ResponseHead, Status, is_not_modified, name};
use smallvec::SmallVec;

use super::with_date;
use crate::files::StaticFile;

/// A 304 describes no content of its own (RFC 9110 §15.4.5).
const ABOUT_CONTENT: [Name; 4] =
    [name::CONTENT_TYPE, name::CONTENT_ENCODING, name::CONTENT_RANGE, Name::new("Content-Language")];

/// The header fields of a response that is being written.
pub trait FieldList {
    /// Adds a field whose value is these parts, joined.
    fn add(&mut self, name: Name, parts: &[&[u8]]);
    /// Adds fields that are already in the form of HTTP/1.
    fn add_lines(&mut self, lines: &[u8]);
    /// Removes the fields whose names are picked.
    fn remove_if(&mut self, is_picked: impl FnMut(Name) -> bool);
    /// All fields so far, in the form of HTTP/1.
    fn lines(&self) -> &[u8];
}

/// The header lines at the end of an output buffer. Changing them allocates nothing.
pub struct Lines<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

/// The head of a stored response or a file, and how it differs for one client. It borrows the stored lines.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub status: Status,
    /// The stored header lines, apart from `ETag`.
    pub lines: &'a [u8],
    /// The `ETag` line is kept apart from the others, because a compressed copy has a weakened one.
    etag_line: &'a [u8],
    /// The `Age` of a stored response.
    age: Option<u64>,
    /// A file has no stored `Date`, and gets the present time.
    needs_date: bool,
    /// Whether `If-Modified-Since` can show that a client has this version.
    has_true_date: bool,
    coding: Option<Coding>,
    offers_ranges: bool,
}

impl<'a> Head<'a> {
    /// `age` is `None` for the client whose own request has just fetched the entry.
    #[inline]
    pub fn of_entry(entry: &'a Entry, age: Option<u64>) -> Self {
        let [lines, etag_line] = entry.fields();
        Self { etag_line, age, ..Self::of_lines(entry.status(), lines) }
    }

    #[inline]
    pub fn of_file(file: &'a StaticFile) -> Self {
        Self {
            etag_line: file.etag.as_bytes(),
            needs_date: true,
            has_true_date: file.has_true_date,
            ..Self::of(&file.head)
        }
    }

    /// A view of an origin's head, for testing a request's conditions against it.
    #[inline]
    pub fn of(head: &'a ResponseHead) -> Self {
        Self::of_lines(head.status, head.headers.as_bytes())
    }

    #[inline]
    fn of_lines(status: Status, lines: &'a [u8]) -> Self {
        Self {
            status,
            lines,
            etag_line: b"",
            age: None,
            needs_date: false,
            has_true_date: true,
            coding: None,
            offers_ranges: false,
        }
    }

    /// Whether the request's conditions show that the client has this response already, and so gets a 304.
    #[inline]
    pub fn is_not_modified(&self, request: &Request) -> bool {
        request.headers.has_any(&[name::IF_NONE_MATCH, name::IF_MODIFIED_SINCE])
            && self.status.is_success()
            && (self.has_true_date || request.headers.has(name::IF_NONE_MATCH))
            && is_not_modified(&request.headers, |name| {
                field(self.etag_line, name).or_else(|| field(self.lines, name))
            })
    }

    /// The head of a 304. `coding` is the one that a 200 would have, since clients merge the two heads.
    #[inline]
    pub fn not_modified(self, coding: Option<Coding>) -> Self {
        Self { status: Status::NOT_MODIFIED, coding, ..self }
    }

    /// The head for the whole body in this coding. We serve ranges only of a body that is not compressed.
    #[inline]
    pub fn whole(self, coding: Option<Coding>) -> Self {
        Self { coding, offers_ranges: coding.is_none() && self.status == Status::OK, ..self }
    }

    /// The head for a page that is joined for one visitor, and so has no ranges.
    #[inline]
    pub fn joined(self, coding: Option<Coding>) -> Self {
        Self { coding, ..self }
    }

    #[inline]
    pub fn write(&self, fields: &mut impl FieldList) {
        fields.add_lines(self.lines);
        match self.coding {
            Some(coding) => add_coding(fields, field(self.etag_line, name::ETAG), coding),
            None => fields.add_lines(self.etag_line),
        }
        if self.status == Status::NOT_MODIFIED {
            remove_content_fields(fields);
        }
        if self.offers_ranges {
            fields.add_lines(b"Accept-Ranges: bytes\r\n");
        }
        if let Some(age) = self.age {
            fields.add(name::AGE, &[itoa::Buffer::new().format(age).as_bytes()]);
        }
        if self.needs_date {
            with_date(|date| fields.add(name::DATE, &[date.as_bytes()]));
        }
    }

    /// Writes the head for the full path.
    pub fn build(&self) -> ResponseHead {
        let mut head = ResponseHead::new(self.status);
        self.write(&mut head.headers);
        head
    }
}

/// Makes a head say that we have compressed its body, if we have.
pub fn mark_coding(head: &mut ResponseHead, coding: Option<Coding>) {
    let Some(coding) = coding else { return };
    let etag = head.headers.get(name::ETAG).map(SmallVec::<[u8; 64]>::from_slice);
    head.headers.remove_all(&[name::ETAG, name::ACCEPT_RANGES, name::CONTENT_ENCODING]);
    add_coding(&mut head.headers, etag.as_deref(), coding);
}

/// Turns an origin's head into that of a 304.
pub fn mark_not_modified(head: &mut ResponseHead) {
    head.status = Status::NOT_MODIFIED;
    remove_content_fields(&mut head.headers);
}

/// Adds an `ETag` that claims the same meaning as `etag`, but not the same bytes (RFC 9110 §8.8.1).
#[inline]
pub fn add_weak_etag(fields: &mut impl FieldList, etag: &[u8]) {
    fields.add(name::ETAG, &[b"W/", etag.strip_prefix(b"W/").unwrap_or(etag)]);
}

/// The values of the fields with this name, among header lines.
#[inline]
pub fn values<'a>(lines: &'a [u8], wanted: Name) -> impl Iterator<Item = &'a [u8]> {
    let named =
        Headers::split_lines(lines).filter(move |(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()));
    named.map(|(_, value)| value)
}

#[inline]
fn field<'a>(lines: &'a [u8], name: Name) -> Option<&'a [u8]> {
    values(lines, name).next()
}

#[inline]
fn add_coding(fields: &mut impl FieldList, etag: Option<&[u8]>, coding: Coding) {
    if let Some(etag) = etag {
        add_weak_etag(fields, etag);
    }
    fields.add(name::CONTENT_ENCODING, &[coding.as_str().as_bytes()]);
}

fn remove_content_fields(fields: &mut impl FieldList) {
    fields.remove_if(|name| ABOUT_CONTENT.contains(&name));
}

impl FieldList for Headers {
    fn add(&mut self, name: Name, parts: &[&[u8]]) {
        self.append(name, parts.iter().copied().flatten().copied().collect::<SmallVec<[u8; 128]>>());
    }

    fn add_lines(&mut self, lines: &[u8]) {
        self.append_lines(lines);
    }

    fn remove_if(&mut self, mut is_picked: impl FnMut(Name) -> bool) {
        self.retain(|name, _| !is_picked(name));
    }

    fn lines(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl<'a> Lines<'a> {
    /// Starts an empty list after what `out` holds already.
    #[inline]
    pub fn after(out: &'a mut Vec<u8>) -> Self {
        Self { start: out.len(), out }
    }
}

impl FieldList for Lines<'_> {
    #[inline]
    fn add(&mut self, name: Name, parts: &[&[u8]]) {
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b": ");
        parts.iter().for_each(|part| self.out.extend_from_slice(part));
        self.out.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn add_lines(&mut self, lines: &[u8]) {
        self.out.extend_from_slice(lines);
    }

    fn remove_if(&mut self, mut is_picked: impl FnMut(Name) -> bool) {
        let (mut read, mut kept) = (self.start, self.start);
        while let Some(length) = memchr::memchr(b'\n', &self.out[read..]).map(|end| end + 1) {
            let name = self.out[read..].split(|byte| *byte == b':').next().unwrap_or_default();
            if !is_picked(Name::from_bytes(name)) {
                self.out.copy_within(read..read + length, kept);
                kept += length;
            }
            read += length;
        }
        self.out.truncate(kept);
    }

    fn lines(&self) -> &[u8] {
        &self.out[self.start..]
    }
}
