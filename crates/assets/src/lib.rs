//! Finds the assets that an HTML page loads, and rewrites the page as the `assets` settings ask. Nothing here
//! does I/O.
//!
//! A page is parsed only to find positions in it. Changes are spliced into its text, so every other byte
//! stays as it is, including ESI markup.

mod address;
mod csp;
mod hints;
mod links;
mod scan;
mod scripts;

use std::ops::Range;

use forecourt_config::{Assets, Site};
use forecourt_wire::Headers;
use forecourt_wire::url::Url;

pub use address::{is_asset, is_versioned};

use links::AssetLinks;
use scan::PageScan;

/// A page, and the settings that apply to it.
pub struct HtmlPage<'a> {
    pub url: &'a Url,
    /// The response headers, as visitors get them.
    pub headers: &'a Headers,
    pub assets: &'a Assets,
    pub site: &'a Site,
}

/// The result of [`HtmlPage::rewrite`].
#[derive(Default)]
pub struct Rewritten {
    /// The new page, or `None` if nothing has changed.
    pub html: Option<String>,
    /// The value of `Link` for a 103 Early Hints response. It may be empty.
    pub hints: String,
}

/// A range of the page, and the text that replaces it.
type Edit = (Range<usize>, String);

impl HtmlPage<'_> {
    /// Applies the settings to the page's text. The error says why the page could not be parsed.
    pub fn rewrite(&self, html: &str) -> Result<Rewritten, String> {
        let scan = PageScan::of(html)?;
        // Leave a fragment alone: its URLs are resolved against a page that we do not see, and under that
        // page's Content Security Policy.
        if !scan.is_document {
            return Ok(Rewritten::default());
        }
        let links = AssetLinks::of(self, &scan);
        let mut edits = links.edits();
        scripts::rearrange(self, html, &scan, &links, &mut edits);
        Ok(Rewritten {
            hints: if self.assets.early_hints { hints::of(self, &scan, &links) } else { String::new() },
            html: (!edits.is_empty()).then(|| splice(html, 0..html.len(), edits)),
        })
    }
}

/// Returns `part` of the page with the edits applied. They must lie within it, and must not overlap.
fn splice(html: &str, part: Range<usize>, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let (mut out, mut done) = (String::with_capacity(part.len() + part.len() / 8), part.start);
    for (span, text) in edits {
        out.extend([&html[done..span.start], &text]);
        done = span.end;
    }
    out + &html[done..part.end]
}
