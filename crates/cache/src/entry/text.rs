//! An entry's key, header lines and variant selector. They share one allocation, because allocations are most
//! of what a small page costs.

use forecourt_wire::{Headers, Name, ResponseHead, name};

use super::Entry;
use crate::key::KeyRef;
use crate::policy::{Vary, tags};

/// The pieces of the text, in order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextPart {
    Key,
    /// The header lines that visitors get, ready to be written.
    Fields,
    /// The `ETag` line. It is kept apart because a compressed copy has a weak one instead.
    EtagField,
    /// The header lines that only the cache reads.
    HiddenFields,
    Vary,
    Selector,
}

/// Where each [`TextPart`] but the last ends.
pub(super) type Ends = [u32; 5];

impl Entry {
    /// The key that the entry is stored under.
    #[inline]
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef(self.part(TextPart::Key))
    }

    /// The header lines for visitors: all but `ETag`, and then that one.
    #[inline]
    pub fn fields(&self) -> [&[u8]; 2] {
        [self.part(TextPart::Fields), self.part(TextPart::EtagField)]
    }

    /// The head as visitors get it.
    pub fn head(&self) -> ResponseHead {
        self.head_through(TextPart::EtagField)
    }

    /// The head, including the fields that only the cache reads.
    pub fn full_head(&self) -> ResponseHead {
        let mut head = self.head_through(TextPart::HiddenFields);
        if self.layout.serves_ranges {
            head.headers.append(name::ACCEPT_RANGES, "bytes");
        }
        head
    }

    /// The first value of a stored header, whether or not visitors get it.
    pub fn field(&self, wanted: Name) -> Option<&[u8]> {
        let mut fields = Headers::split_lines(self.part(part_for(wanted)));
        fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| value)
    }

    /// The cache tags by which a purge can name the entry.
    pub fn tags(&self) -> impl Iterator<Item = &[u8]> {
        tags::in_lines(self.part(TextPart::HiddenFields))
    }

    /// The request headers that select this variant.
    #[inline]
    pub fn vary(&self) -> Vary<'_> {
        Vary(self.part(TextPart::Vary))
    }

    #[inline]
    pub(super) fn part(&self, part: TextPart) -> &[u8] {
        part.of(&self.text, &self.layout.ends)
    }

    fn head_through(&self, last: TextPart) -> ResponseHead {
        let lines =
            self.layout.ends[TextPart::Key as usize] as usize..self.layout.ends[last as usize] as usize;
        ResponseHead { status: self.status(), headers: Headers::from_lines(&self.text[lines]) }
    }
}

impl TextPart {
    #[inline]
    pub fn of<'a>(self, text: &'a [u8], ends: &Ends) -> &'a [u8] {
        let end_of = |index: usize| ends.get(index).map_or(text.len(), |end| *end as usize);
        &text[(self as usize).checked_sub(1).map_or(0, end_of)..end_of(self as usize)]
    }
}

pub(super) fn compose(key: KeyRef, headers: &Headers, vary: Vary, selector: &[u8]) -> (Box<[u8]>, Ends) {
    let mut text = Vec::with_capacity(key.0.len() + headers.as_bytes().len() + vary.0.len() + selector.len());
    let mut ends = Ends::default();
    text.extend_from_slice(key.0);
    ends[TextPart::Key as usize] = text.len() as u32;
    for part in [TextPart::Fields, TextPart::EtagField, TextPart::HiddenFields] {
        for (name, value) in headers.iter().filter(|(name, _)| part_for(*name) == part) {
            for bytes in [name.as_bytes(), b": ", value, b"\r\n"] {
                text.extend_from_slice(bytes);
            }
        }
        ends[part as usize] = text.len() as u32;
    }
    text.extend_from_slice(vary.0);
    ends[TextPart::Vary as usize] = text.len() as u32;
    text.extend_from_slice(selector);
    (text.into(), ends)
}

fn part_for(name: Name) -> TextPart {
    if name == name::ETAG {
        TextPart::EtagField
    } else if tags::is_for_cache(name) {
        TextPart::HiddenFields
    } else {
        TextPart::Fields
    }
}
