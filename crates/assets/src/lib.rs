//! What a page says about its assets, and how the `assets` settings change that. Nothing here does I/O.
//!
//! A page is parsed only to find places in it. Changes are spliced into its text, so every other byte stays as it is,
//! and ESI markup with it.

mod address;
mod csp;
mod hints;
mod links;
mod scripts;
mod survey;

use std::ops::Range;

use forecourt_config::{Assets, Site};
use forecourt_wire::Headers;
use forecourt_wire::url::Url;

pub use address::{is_asset, is_versioned};

use links::Links;
use survey::Survey;

/// A page, and the settings that apply to it.
pub struct HtmlPage<'a> {
    pub url: &'a Url,
    /// As visitors get them.
    pub headers: &'a Headers,
    pub assets: &'a Assets,
    pub site: &'a Site,
}

#[derive(Default)]
pub struct Rewritten {
    /// `None` if nothing has changed.
    pub html: Option<String>,
    /// The value of `Link` for an Early Hint. It may be empty.
    pub hints: String,
}

/// Text in the place of a part of the page.
type Edit = (Range<usize>, String);

impl HtmlPage<'_> {
    /// The error says why the page is not understood.
    pub fn rewrite(&self, html: &str) -> Result<Rewritten, String> {
        let survey = Survey::of(html)?;
        // A fragment's URLs are read against a page that we do not see, and under that page's policy.
        if !survey.is_document {
            return Ok(Rewritten::default());
        }
        let links = Links::of(self, &survey);
        let mut edits = links.edits();
        scripts::rearrange(self, html, &survey, &links, &mut edits);
        Ok(Rewritten {
            hints: if self.assets.early_hints { hints::of(self, &survey, &links) } else { String::new() },
            html: (!edits.is_empty()).then(|| splice(html, 0..html.len(), edits)),
        })
    }
}

/// The edits lie within `part`, and do not overlap.
fn splice(html: &str, part: Range<usize>, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(place, _)| (place.start, place.end));
    let (mut out, mut done) = (String::with_capacity(part.len() + part.len() / 8), part.start);
    for (place, text) in edits {
        out.extend([&html[done..place.start], &text]);
        done = place.end;
    }
    out + &html[done..part.end]
}
