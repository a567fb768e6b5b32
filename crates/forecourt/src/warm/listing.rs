//! The URLs in a sitemap, a sitemap index or a plain list, any of which may be gzipped.

use std::io::Read;

use quick_xml::events::Event;

/// Before and after unpacking.
pub const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, PartialEq)]
pub struct Item {
    pub kind: Kind,
    pub text: String,
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Page,
    Sitemap,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Item>, String> {
    let mut unpacked = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut input = flate2::read::MultiGzDecoder::new(bytes).take(MAX_BYTES + 1);
        input.read_to_end(&mut unpacked).map_err(|error| format!("it cannot be unpacked: {error}"))?;
    }
    let bytes = if unpacked.is_empty() { bytes } else { &unpacked };
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is larger than {} MB", MAX_BYTES >> 20));
    }
    let text = forecourt_config::decode_text(bytes);
    if text.trim_start().starts_with('<') { sitemap(&text) } else { list(&text) }
}

fn list(text: &str) -> Result<Vec<Item>, String> {
    let lines = (1..).zip(text.lines()).map(|(line, text)| (line, text.trim()));
    let item = |(line, text): (usize, &str)| {
        // A spreadsheet puts further columns after a tab, or after the quotes.
        let first =
            text.strip_prefix('"').map_or_else(|| text.split('\t').next(), |quoted| quoted.split('"').next());
        Item { kind: Kind::Page, text: first.unwrap_or(text).trim().into(), line }
    };
    let items: Vec<_> =
        lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')).map(item).collect();
    if items.is_empty() { Err("it lists no URL".into()) } else { Ok(items) }
}

/// Only a `loc` directly inside `url` or `sitemap` counts: images and videos have theirs deeper.
fn sitemap(text: &str) -> Result<Vec<Item>, String> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().allow_dangling_amp = true;
    let (mut items, mut depth, mut kind, mut location) = (Vec::new(), 0, None, None::<String>);
    let (mut line, mut counted) = (1, 0);
    loop {
        let event = reader.read_event();
        let position = (reader.buffer_position() as usize).clamp(counted, text.len());
        line += text.as_bytes()[counted..position].iter().filter(|byte| **byte == b'\n').count();
        counted = position;
        match event.map_err(|error| format!("line {line} is not valid XML: {error}"))? {
            Event::Start(tag) | Event::Empty(tag) if kind.is_none() => {
                kind = Some(match tag.local_name().as_ref() {
                    "urlset" => Kind::Page,
                    "sitemapindex" => Kind::Sitemap,
                    _ => return Err("it is neither a sitemap nor a list of URLs".into()),
                });
                depth = usize::from(!text[..position].ends_with("/>"));
            }
            Event::Start(tag) => {
                depth += 1;
                location = (depth == 3 && tag.local_name().as_ref() == "loc").then(String::new);
            }
            Event::End(_) => {
                depth -= 1;
                items.extend(location.take().zip(kind).map(|(text, kind)| Item {
                    kind,
                    text: text.trim().into(),
                    line,
                }));
            }
            Event::Text(part) => location.iter_mut().for_each(|location| location.push_str(&part)),
            Event::CData(part) => location.iter_mut().for_each(|location| location.push_str(&part)),
            Event::GeneralRef(name) => {
                let reference = format!("&{};", &*name);
                location.iter_mut().for_each(|location| {
                    location.push_str(&quick_xml::escape::unescape(&reference).unwrap_or((&reference).into()))
                });
            }
            Event::Eof if depth == 0 && kind.is_some() => return Ok(items),
            Event::Eof => return Err("it breaks off before its end".into()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const SITEMAP: &str = "\u{feff}\n<?xml version='1.0'?>\r\n<urlset xmlns:image='i'>\
        <url><loc>\n http://a/?x=1&amp;y=&#50;&z </loc><image:image><image:loc>http://a/i.png</image:loc></image:image></url>\
        <url><loc><![CDATA[http://a/b]]></loc></url></urlset>";

    fn texts(bytes: &[u8]) -> Vec<String> {
        parse(bytes).unwrap().into_iter().map(|item| item.text).collect()
    }

    #[test]
    fn a_sitemap_gives_its_pages_and_not_their_images_packed_or_not() {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(SITEMAP.as_bytes()).unwrap();
        for bytes in [SITEMAP.as_bytes(), &packer.finish().unwrap()] {
            assert_eq!(texts(bytes), ["http://a/?x=1&y=2&z", "http://a/b"]);
        }
        assert_eq!(parse(b"<urlset/>"), Ok(vec![]));
    }

    #[test]
    fn a_list_is_read_as_editors_and_spreadsheets_save_it() {
        let list = "\u{feff}# pages\r\n\r\n http://a/1 \r\"http://a/2,3\",200\nhttp://a/4\tTitle";
        assert_eq!(texts(list.as_bytes()), ["http://a/1", "http://a/2,3", "http://a/4"]);
    }

    #[test]
    fn what_is_no_listing_is_refused_with_the_cause() {
        for (text, cause) in [
            ("<!doctype html><html>", "neither"),
            ("<urlset><url>", "breaks off"),
            ("<urlset>\n</url>", "line 2"),
            ("", "no URL"),
        ] {
            assert!(parse(text.as_bytes()).unwrap_err().contains(cause), "{text}");
        }
    }
}
