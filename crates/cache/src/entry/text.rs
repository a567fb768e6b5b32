//! An entry's key, header lines and selector. They share one allocation, since a small page is mostly overhead.

use forecourt_wire::{Headers, Name, ResponseHead, name};

use super::Entry;
use crate::key::KeyRef;
use crate::policy::{Vary, tags};

/// The pieces of the text, in order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Key,
    /// The header lines that visitors get, ready to be written.
    Fields,
    /// Apart from the others, because a compressed copy has a weakened one.
    EtagField,
    /// The header lines that only the cache reads.
    HiddenFields,
    Vary,
    Selector,
}

/// Where each [`Part`] but the last ends.
pub(super) type Ends = [u32; 5];

impl Entry {
    #[inline]
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef(self.part(Part::Key))
    }

    /// The header lines for visitors: all but `ETag`, and then that one.
    #[inline]
    pub fn fields(&self) -> [&[u8]; 2] {
        [self.part(Part::Fields), self.part(Part::EtagField)]
    }

    /// The head for visitors.
    pub fn head(&self) -> ResponseHead {
        self.head_through(Part::EtagField)
    }

    /// The head with the fields that only the cache reads.
    pub fn full_head(&self) -> ResponseHead {
        let mut head = self.head_through(Part::HiddenFields);
        if self.layout.serves_ranges {
            head.headers.append(name::ACCEPT_RANGES, "bytes");
        }
        head
    }

    pub fn field(&self, wanted: Name) -> Option<&[u8]> {
        let mut fields = Headers::split_lines(self.part(part_for(wanted)));
        fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| value)
    }

    pub fn tags(&self) -> impl Iterator<Item = &[u8]> {
        tags::in_lines(self.part(Part::HiddenFields))
    }

    #[inline]
    pub fn vary(&self) -> Vary<'_> {
        Vary(self.part(Part::Vary))
    }

    #[inline]
    pub(super) fn part(&self, part: Part) -> &[u8] {
        part.of(&self.text, &self.layout.ends)
    }

    fn head_through(&self, last: Part) -> ResponseHead {
        let lines = self.layout.ends[Part::Key as usize] as usize..self.layout.ends[last as usize] as usize;
        ResponseHead { status: self.status(), headers: Headers::from_lines(&self.text[lines]) }
    }
}

impl Part {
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
    ends[Part::Key as usize] = text.len() as u32;
    for part in [Part::Fields, Part::EtagField, Part::HiddenFields] {
        for (name, value) in headers.iter().filter(|(name, _)| part_for(*name) == part) {
            for bytes in [name.as_bytes(), b": ", value, b"\r\n"] {
                text.extend_from_slice(bytes);
            }
        }
        ends[part as usize] = text.len() as u32;
    }
    text.extend_from_slice(vary.0);
    ends[Part::Vary as usize] = text.len() as u32;
    text.extend_from_slice(selector);
    (text.into(), ends)
}

fn part_for(name: Name) -> Part {
    if name == name::ETAG {
        Part::EtagField
    } else if tags::is_for_cache(name) {
        Part::HiddenFields
    } else {
        Part::Fields
    }
}
