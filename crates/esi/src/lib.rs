//! Edge Side Includes (ESI 1.0, as far as caches commonly take it). No sockets, and no fetching.

mod gzip;
mod parse;

use bytes::Bytes;
use forecourt_wire::{Headers, name, syntax};

pub use gzip::{Deflater, GzipWriter};

/// What an origin puts in `Surrogate-Control` to have a response assembled.
pub const CONTENT_ESI: &str = "content=\"ESI/1.0\"";

/// A page or a fragment, ready to be assembled any number of times.
#[derive(Debug, Default)]
pub struct EsiTemplate {
    pub parts: Vec<EsiPart>,
    /// False if it is its source and nothing else.
    pub has_markup: bool,
    source_length: usize,
    /// The first thing in it that is not as it should be.
    pub problem: Option<&'static str>,
}

#[derive(Debug, PartialEq)]
pub enum EsiPart {
    Text(Text),
    Include(Include),
}

/// It is never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Text {
    pub plain: Bytes,
    /// Deflate blocks that end on a byte and refer to nothing before them, so that they can follow any others.
    deflated: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Include {
    /// `None` if the element has none, and so can only fail.
    pub src: Option<String>,
    pub alt: Option<String>,
    /// It says `onerror="continue"`.
    pub is_optional: bool,
}

impl EsiTemplate {
    /// Any input is some template. It takes linear time.
    pub fn parse(source: Bytes) -> Self {
        Self { source_length: source.len(), ..parse::parse(&source) }
    }

    /// For a body in which markup means nothing.
    pub fn literal(source: Bytes) -> Self {
        Self {
            source_length: source.len(),
            parts: Text::new(source).map(EsiPart::Text).into_iter().collect(),
            ..Self::default()
        }
    }

    /// Compresses each text by itself, once for all the pages that it will be part of.
    pub fn deflate(&mut self, deflater: &mut Deflater) {
        for part in &mut self.parts {
            if let EsiPart::Text(text) = part {
                text.deflated = deflater.deflate(&text.plain);
            }
        }
    }

    /// The memory that it holds, with its source.
    pub fn footprint(&self) -> usize {
        let own = |part: &EsiPart| match part {
            EsiPart::Text(text) => text.deflated.as_ref().map_or(0, |bytes| bytes.len() + 48),
            EsiPart::Include(include) => {
                [&include.src, &include.alt].into_iter().flatten().map(|url| url.len() + 16).sum()
            }
        };
        size_of::<Self>()
            + self.source_length
            + self.parts.capacity() * size_of::<EsiPart>()
            + self.parts.iter().map(own).sum::<usize>()
    }
}

impl Text {
    fn new(plain: Bytes) -> Option<Self> {
        (!plain.is_empty()).then_some(Self { plain, deflated: None })
    }
}

/// Whether a response's `Surrogate-Control` asks for ESI, of every surrogate or of us.
#[inline]
pub fn is_requested(headers: &Headers) -> bool {
    headers.list(name::SURROGATE_CONTROL).any(is_esi_directive)
}

/// For one member of that field.
pub fn is_esi_directive(member: &[u8]) -> bool {
    let (directive, target) = syntax::split_once(member, b';');
    let (name, value) = syntax::split_once(directive, b'=');
    let mut abilities = syntax::unquote(value.unwrap_or_default()).split(|byte| *byte == b' ');
    name.eq_ignore_ascii_case(b"content")
        && target.is_none_or(|target| target == b"forecourt")
        && abilities.any(|ability| ability.eq_ignore_ascii_case(b"ESI/1.0"))
}
