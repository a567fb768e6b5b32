//! Reads the URLs from a sitemap, a sitemap index, a plain list or a CSV file, any of which may be gzipped.

use std::io::{Cursor, Read};

use csv::{ReaderBuilder, StringRecord, Trim};
use quick_xml::events::Event;

/// The largest document, both before and after decompression.
pub const MAX_BYTES: u64 = 64 << 20;
/// The headings that exports give to the column of URLs, the most certain first.
const URL_HEADINGS: [&str; 7] = ["url", "urls", "address", "loc", "link", "path", "page"];
/// How many lines are searched for the headings of a CSV file. Exports often put a title above them.
const MAX_TITLE_LINES: usize = 20;

/// A URL as the document spells it, and the line that it is on.
#[derive(Debug, PartialEq)]
pub struct ListedUrl {
    pub kind: UrlKind,
    pub text: String,
    pub line: usize,
}

/// Whether a URL is a page to warm or a further sitemap to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UrlKind {
    Page,
    Sitemap,
}

/// The URLs in a document. The error is a clause about the document, such as "it lists no URL".
pub fn parse(bytes: &[u8]) -> Result<Vec<ListedUrl>, String> {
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

/// Reads a plain list or a CSV file. A URL may contain commas and semicolons, so only a row of headings above the first
/// URL makes the text a CSV file.
fn list(text: &str) -> Result<Vec<ListedUrl>, String> {
    let is_entry = |(_, text): &(usize, &str)| !text.trim().is_empty() && !text.trim_start().starts_with('#');
    let lines: Vec<_> = (1..).zip(text.lines()).filter(is_entry).collect();
    let top = lines.iter().take(MAX_TITLE_LINES);
    let top = top.take_while(|(_, text)| !text.contains("://") && !text.starts_with('/'));
    let item = |line, url: &str| {
        (!url.is_empty()).then(|| ListedUrl { kind: UrlKind::Page, text: url.into(), line })
    };
    let items: Vec<_> = match top.zip(1..).find_map(|((_, text), next)| Some((url_column(text)?, next))) {
        Some(((separator, column), next)) => csv_rows(&lines[next..], separator)
            .filter_map(|(line, row)| item(line, url_cell(&row, column, separator)?.trim_matches('"')))
            .collect(),
        None => lines.iter().filter_map(|(line, text)| item(*line, plain_url(text.trim()))).collect(),
    };
    if items.is_empty() { Err("it lists no URL".into()) } else { Ok(items) }
}

/// The cell with a row's URL. If an unclosed quote has joined that cell to earlier ones, this gives the joined text,
/// which is then reported as no URL instead of being left out in silence.
fn url_cell(row: &StringRecord, column: usize, separator: char) -> Option<&str> {
    row.get(column).or_else(|| row.iter().find(|cell| cell.contains(separator) && cell.contains('/')))
}

/// The URL on a line of a plain list. It is either in quotes, or ends at the first tab.
fn plain_url(line: &str) -> &str {
    let (url, end) = line.strip_prefix('"').map_or((line, '\t'), |quoted| (quoted, '"'));
    url.split(end).next().unwrap_or(url).trim()
}

/// The separator of a CSV file and the column that has the URLs, if `line` is the file's row of headings.
fn url_column(line: &str) -> Option<(char, usize)> {
    let separator = line.chars().find(|letter| ['\t', ',', ';'].contains(letter)).unwrap_or('\t');
    let (_, cells) = csv_rows(&[(0, line)], separator).next()?;
    let position = |heading: &&str| cells.iter().position(|cell| cell.eq_ignore_ascii_case(heading));
    Some((separator, URL_HEADINGS.iter().find_map(position)?))
}

/// Parses numbered lines as CSV, and gives each row with the number of its first line.
///
/// Two habits of files that were typed by hand are put right first: a space before an opening quote, and a quote that
/// is never closed, which would swallow all later rows.
fn csv_rows(lines: &[(usize, &str)], separator: char) -> impl Iterator<Item = (usize, StringRecord)> {
    let quotes = |(_, text): &(usize, &str)| text.matches('"').count();
    let (has_open_quote, mut text) = (lines.iter().map(quotes).sum::<usize>() % 2 == 1, String::new());
    for line in lines {
        for piece in line.1.split_inclusive(separator) {
            let trimmed = piece.trim_start_matches(' ');
            text += if trimmed.starts_with('"') { trimmed } else { piece };
        }
        text += if has_open_quote && quotes(line) % 2 == 1 { "\"\n" } else { "\n" };
    }
    let mut format = ReaderBuilder::new();
    format.delimiter(separator as u8).has_headers(false).flexible(true).trim(Trim::All);
    let rows = format.from_reader(Cursor::new(text)).into_records().flatten();
    rows.filter_map(|row| Some((lines.get(row.position()?.line() as usize - 1)?.0, row)))
}

/// Reads a sitemap or a sitemap index. Only a `loc` directly inside `url` or `sitemap` counts, because those of images
/// and videos are nested deeper.
fn sitemap(text: &str) -> Result<Vec<ListedUrl>, String> {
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
                    "urlset" => UrlKind::Page,
                    "sitemapindex" => UrlKind::Sitemap,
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
                let listed = |(text, kind): (String, _)| ListedUrl { kind, text: text.trim().into(), line };
                items.extend(location.take().zip(kind).map(listed));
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
    fn a_url_behind_an_unclosed_quote_is_not_left_out_in_silence() {
        assert_eq!(texts(b"title,url\r\"open,http://a/1\rb,http://a/2\r"), ["open,http://a/1", "http://a/2"]);
    }

    #[test]
    fn a_row_of_headings_says_where_the_urls_are() {
        for table in [
            "URL\nhttp://a/1\nhttp://a/2,3",
            "url,views\nhttp://a/1,10\n,\n\"http://a/2,3\",5",
            "Top pages, March\n\nTitle,URL\n\"Two\nlines, \"\"quoted\"\"\",http://a/1\nNext, \"http://a/2,3\"",
            "url,title\nhttp://a/1,\"never closed\n\"http://a/2,3\",next",
            "sep=,\r\nTitle,URL\r\nOne,http://a/1\r\nTwo,\"http://a/2,3\"",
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
