//! The URLs in a sitemap, a sitemap index or a plain list, any of which may be gzipped.

use std::io::Read;

use quick_xml::events::Event;

/// Before and after unpacking.
pub const MAX_BYTES: u64 = 64 << 20;
/// What exports call the column that has the URLs, the surest first.
const URL_HEADINGS: [&str; 7] = ["url", "urls", "address", "loc", "link", "path", "page"];
/// How many lines are searched for the headings of a CSV file. Exports often put a title above them.
const MAX_TITLE_LINES: usize = 20;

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
    let is_entry = |(_, text): &(usize, &str)| !text.trim().is_empty() && !text.trim_start().starts_with('#');
    let mut lines = (1..).zip(text.lines()).filter(is_entry).peekable();
    // A URL may hold commas and semicolons, so only a row of headings can make them separators.
    let heading = lines.peek().and_then(|(_, text)| url_column(text));
    let (separator, column) = heading.unwrap_or(('\t', 0));
    let item = |(line, text): (usize, &str)| {
        let row = if heading.is_some() { text } else { text.trim() };
        let cell = cells(row, separator).nth(column).filter(|cell| !cell.is_empty())?;
        Some(Item { kind: Kind::Page, text: cell.into(), line })
    };
    let items: Vec<_> = lines.skip(heading.iter().len()).filter_map(item).collect();
    if items.is_empty() { Err("it lists no URL".into()) } else { Ok(items) }
}

/// If this is a spreadsheet's row of headings: its separator, and the column that has the URLs.
fn url_column(row: &str) -> Option<(char, usize)> {
    let separator = row.chars().find(|letter| ['\t', ',', ';'].contains(letter)).unwrap_or('\t');
    let place = |heading: &&str| cells(row, separator).position(|cell| cell.eq_ignore_ascii_case(heading));
    let column =
        URL_HEADINGS.iter().find_map(place).filter(|_| !row.contains("://") && !row.starts_with('/'));
    Some((separator, column?))
}

fn cells(row: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |letter| {
        is_quoted ^= letter == '"';
        letter == separator && !is_quoted
    };
    row.split(ends_cell)
        .map(str::trim)
        .map(|cell| cell.strip_prefix('"').and_then(|quoted| quoted.split('"').next()).unwrap_or(cell).trim())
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
    fn a_row_of_headings_says_where_the_urls_are() {
        for table in [
            "URL\nhttp://a/1\nhttp://a/2,3",
            "url,views\nhttp://a/1,10\n,\n\"http://a/2,3\",5",
            "Page;Address\n\"Home; sweet\";http://a/1\n;http://a/2,3",
        ] {
            assert_eq!(texts(table.as_bytes()), ["http://a/1", "http://a/2,3"], "{table}");
        }
        assert_eq!(texts(b"http://a/1,url"), ["http://a/1,url"]);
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
