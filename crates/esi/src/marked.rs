//! Pages with markers: random strings that an application has put where each visitor's own name or token belongs.
//!
//! A page is cut at its markers once, and keeps none of them. Sending it is then a matter of joining the texts with
//! one visitor's values.

use std::ops::Range;

use bytes::Bytes;

use crate::{Deflater, EsiTemplate, GzipWriter, Text};

/// The most values that a page can have markers for.
pub const MAX_NAMES: usize = 16;
/// The most places in one page at which a value is filled in.
const MAX_HOLES: usize = 4096;
/// The longest page, with its values filled in.
const MAX_FILLED: usize = 8 << 20;

/// A string in a page that stands for each visitor's value of this name.
pub struct Marker {
    pub name: Box<[u8]>,
    pub text: Box<[u8]>,
}

/// A page that has been cut at its markers.
pub struct MarkedPage {
    parts: Vec<MarkedPart>,
    /// The names of the values that the page needs.
    names: Vec<Box<[u8]>>,
    text_length: usize,
    is_deflated: bool,
    has_esi: bool,
}

enum MarkedPart {
    Text(Text),
    /// An index into `names`.
    Value(usize),
}

/// A page together with one visitor's values, which can be written without failing.
pub struct FilledPage<'a> {
    page: &'a MarkedPage,
    values: [&'a [u8]; MAX_NAMES],
    length: usize,
}

impl MarkedPage {
    /// Cuts a page at its markers. With `may_have_esi`, it is also searched for ESI markup. The error says what is wrong.
    pub fn cut(source: &Bytes, markers: &[Marker], may_have_esi: bool) -> Result<Self, &'static str> {
        let holes = find_holes(source, markers)?;
        // The texts are copied, so that the memory that the page keeps holds no marker.
        let mut text = Vec::with_capacity(source.len());
        let (mut ends, mut read) = (Vec::with_capacity(holes.len()), 0);
        for (hole, _) in &holes {
            text.extend_from_slice(source.get(read..hole.start).ok_or("two markers overlap")?);
            ends.push(text.len());
            read = hole.end;
        }
        text.extend_from_slice(&source[read..]);
        let text = Bytes::from(text.into_boxed_slice());

        let (mut parts, mut names, mut start) = (Vec::new(), Vec::<Box<[u8]>>::new(), 0);
        for (end, (_, marker)) in ends.into_iter().zip(holes) {
            parts.extend(Text::new(text.slice(start..end)).map(MarkedPart::Text));
            let index = names.iter().position(|name| *name == marker.name).unwrap_or_else(|| {
                names.push(marker.name.clone());
                names.len() - 1
            });
            parts.push(MarkedPart::Value(index));
            start = end;
        }
        parts.extend(Text::new(text.slice(start..)).map(MarkedPart::Text));
        let has_esi = may_have_esi && EsiTemplate::parse(source.clone()).has_markup;
        Ok(Self { parts, names, text_length: text.len(), is_deflated: false, has_esi })
    }

    /// Compresses each text by itself, once for all visitors.
    pub fn deflate(&mut self, deflater: &mut Deflater) {
        for part in &mut self.parts {
            if let MarkedPart::Text(text) = part {
                text.deflated = deflater.deflate(&text.plain);
            }
        }
        self.is_deflated = true;
    }

    /// Whether the page is worth sending as gzip.
    pub fn is_deflated(&self) -> bool {
        self.is_deflated
    }

    /// Whether the page is an ESI template once it has been filled in.
    pub fn has_esi(&self) -> bool {
        self.has_esi
    }

    /// Looks up the values that the page needs. It gives `None` if one is missing, if the page would be too long, or if
    /// a value could be taken for ESI markup.
    pub fn fill<'a>(&'a self, value_of: impl Fn(&[u8]) -> Option<&'a [u8]>) -> Option<FilledPage<'a>> {
        let mut values = [&b""[..]; MAX_NAMES];
        for (slot, name) in values.iter_mut().zip(&self.names) {
            *slot = value_of(name)?;
            if self.has_esi && memchr::memchr2(b'<', b'>', slot).is_some() {
                return None;
            }
        }
        let added =
            |part: &MarkedPart| if let MarkedPart::Value(index) = part { values[*index].len() } else { 0 };
        let length = self.text_length + self.parts.iter().map(added).sum::<usize>();
        (length <= MAX_FILLED).then_some(FilledPage { page: self, values, length })
    }

    /// The bytes of memory that the page holds.
    pub fn footprint(&self) -> usize {
        let deflated = |part: &MarkedPart| match part {
            MarkedPart::Text(Text { deflated: Some(bytes), .. }) => bytes.len() + 48,
            _ => 0,
        };
        size_of::<Self>()
            + self.text_length
            + self.parts.capacity() * size_of::<MarkedPart>()
            + self.parts.iter().map(deflated).sum::<usize>()
            + self.names.iter().map(|name| name.len() + 32).sum::<usize>()
    }
}

impl FilledPage<'_> {
    /// At least as many bytes as [`Self::write`] gives.
    pub fn capacity(&self, as_gzip: bool) -> usize {
        if !as_gzip {
            return self.length;
        }
        let gzipped = |part: &MarkedPart| match part {
            MarkedPart::Text(Text { deflated: Some(bytes), .. }) => bytes.len(),
            MarkedPart::Text(text) => GzipWriter::stored_length(text.plain.len()),
            MarkedPart::Value(index) => GzipWriter::stored_length(self.values[*index].len()),
        };
        GzipWriter::FRAMING + self.page.parts.iter().map(gzipped).sum::<usize>()
    }

    /// The visitor's page. In gzip the values stay uncompressed, so its length tells nothing about their content.
    pub fn write(&self, as_gzip: bool) -> Vec<u8> {
        let mut output = Vec::with_capacity(self.capacity(as_gzip));
        let mut gzip = as_gzip.then(GzipWriter::default);
        for part in &self.page.parts {
            match (part, &mut gzip) {
                (MarkedPart::Text(text), Some(gzip)) => gzip.write(text, &mut output),
                (MarkedPart::Value(index), Some(gzip)) => gzip.write_stored(self.values[*index], &mut output),
                (MarkedPart::Text(text), None) => output.extend_from_slice(&text.plain),
                (MarkedPart::Value(index), None) => output.extend_from_slice(self.values[*index]),
            }
        }
        if let Some(gzip) = gzip {
            gzip.finish(&mut output);
        }
        output
    }
}

/// Where the markers are, in order.
fn find_holes<'a>(
    source: &[u8],
    markers: &'a [Marker],
) -> Result<Vec<(Range<usize>, &'a Marker)>, &'static str> {
    if markers.len() > MAX_NAMES || markers.iter().any(|marker| marker.text.is_empty()) {
        return Err("there are more than 16 markers, or an empty one");
    }
    let mut holes = Vec::new();
    for marker in markers {
        let found = memchr::memmem::find_iter(source, &marker.text).take(MAX_HOLES + 1);
        holes.extend(found.map(|start| (start..start + marker.text.len(), marker)));
        if holes.len() > MAX_HOLES {
            return Err("the page has markers in more than 4,096 places");
        }
    }
    holes.sort_by_key(|(hole, _)| hole.start);
    Ok(holes)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn cut(source: &str, may_have_esi: bool) -> Result<MarkedPage, &'static str> {
        let marker =
            |name: &str, text: &str| Marker { name: name.as_bytes().into(), text: text.as_bytes().into() };
        let markers = [marker("name", "NNx"), marker("token", "xTT")];
        MarkedPage::cut(&Bytes::from(source.to_owned()), &markers, may_have_esi)
    }

    #[test]
    fn any_mix_of_texts_and_markers_is_filled_in_plain_and_as_gzip() {
        let (long, value) = ("long text ".repeat(8000), "v".repeat(70));
        let pieces = ["", "NNx", "xTT", " a ", &long];
        for number in 0..pieces.len().pow(3) {
            let source = [number % 5, number / 5 % 5, number / 25].map(|index| pieces[index]).concat();
            let expected = source.replace("NNx", "").replace("xTT", &value);
            let mut page = cut(&source, false).unwrap();
            if number % 2 == 0 {
                page.deflate(&mut Deflater::new(1));
            }
            let filled =
                page.fill(|name| Some(if name == b"name" { b"" } else { value.as_bytes() })).unwrap();
            assert!(filled.write(false) == expected.as_bytes());
            let (packed, mut unpacked) = (filled.write(true), String::new());
            flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut unpacked).unwrap();
            assert!(unpacked == expected && packed.len() == filled.capacity(true));
        }
    }

    #[test]
    fn only_the_values_that_occur_are_needed() {
        let can_fill =
            |source| cut(source, false).unwrap().fill(|name| (name == b"name").then_some(b"Ann")).is_some();
        assert!(can_fill("NNx") && !can_fill("NNx xTT"));
    }

    #[test]
    fn overlapping_or_too_many_markers_are_refused() {
        assert!(cut("NNxTT", false).is_err());
        assert!(cut(&"NNx".repeat(MAX_HOLES), false).is_ok());
        assert!(cut(&"NNx".repeat(MAX_HOLES + 1), false).is_err());
    }

    #[test]
    fn a_value_cannot_add_markup_to_a_template() {
        for is_template in [true, false] {
            let page = cut("NNx<esi:include src='/a'/>", is_template).unwrap();
            assert_eq!(page.fill(|_| Some(b"<esi:remove>")).is_none(), is_template);
        }
    }
}
