//! Edge Side Includes: the subset of ESI 1.0 that caches commonly support. This crate parses a page into text
//! and includes, and joins the pieces as gzip. Fetching the includes is the server's job. The pages that logged-in
//! visitors share are joined from pieces in the same way.

mod gzip;
mod marked;
mod parse;

use bytes::Bytes;
use forecourt_wire::{Headers, name, syntax};

pub use gzip::{Deflater, GzipWriter};
pub use marked::{FilledPage, MAX_NAMES, MarkedPage, Marker};

/// What an origin puts in `Surrogate-Control` to have a response assembled.
pub const CONTENT_ESI: &str = "content=\"ESI/1.0\"";

/// A page or a fragment, ready to be assembled any number of times.
#[derive(Debug, Default)]
pub struct EsiTemplate {
    pub parts: Vec<EsiPart>,
    /// Whether the source had any ESI markup. If not, it can be sent as it is.
    pub has_markup: bool,
    source_length: usize,
    /// The first mistake in the markup, for the log.
    pub problem: Option<&'static str>,
}

/// One piece of a template.
#[derive(Debug, PartialEq)]
pub enum EsiPart {
    Text(Text),
    Include(Include),
}

/// A stretch of literal text, which is never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Text {
    pub plain: Bytes,
    /// The text as deflate blocks that end on a byte boundary and refer to nothing earlier, so that they can
    /// follow any others.
    deflated: Option<Bytes>,
}

/// An `<esi:include>` element.
#[derive(Clone, Debug, PartialEq)]
pub struct Include {
    /// `None` if the element has no `src`, and so can only fail.
    pub src: Option<String>,
    pub alt: Option<String>,
    /// Whether the element has `onerror="continue"`.
    pub is_optional: bool,
}

impl EsiTemplate {
    /// Parses a page in linear time. This never fails: faulty markup is noted in `problem`.
    pub fn parse(source: Bytes) -> Self {
        Self { source_length: source.len(), ..parse::parse(&source) }
    }

    /// A template of just this text, for a body whose markup is not to be processed.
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

    /// The bytes of memory that the template holds, including its source.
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
    headers.has(name::SURROGATE_CONTROL) && headers.list(name::SURROGATE_CONTROL).any(is_esi_directive)
}

/// Whether one member of `Surrogate-Control` asks us for ESI.
pub fn is_esi_directive(member: &[u8]) -> bool {
    let (directive, target) = syntax::split_once(member, b';');
    let (name, value) = syntax::split_once(directive, b'=');
    let mut abilities = syntax::unquote(value.unwrap_or_default()).split(|byte| *byte == b' ');
    name.eq_ignore_ascii_case(b"content")
        && target.is_none_or(|target| target == b"forecourt")
        && abilities.any(|ability| ability.eq_ignore_ascii_case(b"ESI/1.0"))
}
