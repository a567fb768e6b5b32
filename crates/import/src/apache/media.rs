//! Translates what mod_mime says about files by their extensions: their types, encodings and character sets.

use std::collections::{BTreeMap, BTreeSet};

use crate::logic::{Case, Pattern, escape};
use crate::model::{Route, Settings, by_extension, type_routes};
use crate::report::Reporter;
use crate::source::Directive;

/// The extensions of the files that are commonly kept compressed, under a name such as `a.css.gz`.
const COMPRESSED: [&str; 8] = ["css", "html", "js", "json", "svg", "txt", "wasm", "xml"];

/// What is said about each extension, which is in lower case and has no dot.
#[derive(Clone, Default, PartialEq)]
pub struct MediaTypes {
    types: BTreeMap<String, String>,
    /// The extensions that say nothing about a file's type, because of `RemoveType`.
    untyped: BTreeSet<String>,
    encodings: BTreeMap<String, String>,
    charsets: BTreeMap<String, String>,
}

/// The extensions that a directive names from this argument on.
pub fn extensions(directive: &Directive, first: usize) -> impl Iterator<Item = String> {
    directive.args.iter().skip(first).map(|name| name.trim_start_matches('.').to_lowercase())
}

impl MediaTypes {
    /// Applies `AddType`, `AddEncoding`, `AddCharset`, or the `Remove` form of one.
    pub fn apply(&mut self, directive: &Directive, report: &Reporter) {
        let (name, value) = (&*directive.name, directive.arg(0));
        let table = match name {
            "addtype" | "removetype" => &mut self.types,
            "addencoding" | "removeencoding" => &mut self.encodings,
            _ => &mut self.charsets,
        };
        for extension in extensions(directive, usize::from(name.starts_with("add"))) {
            match name {
                "removetype" => {
                    table.remove(&extension);
                    self.untyped.insert(extension);
                }
                "removeencoding" | "removecharset" => drop(table.remove(&extension)),
                "addcharset" if !is_text(&extension) => report.remark(
                    &directive.source,
                    "only files whose last extension is one for text get a character set",
                ),
                "addencoding" => drop(table.insert(extension, value.trim_start_matches("x-").into())),
                _ => drop(table.insert(extension, value.into())),
            }
        }
    }

    /// The routes that say the same.
    pub fn routes(&self) -> Vec<Route> {
        fn pairs(table: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
            table.iter().map(|(extension, value)| (&**extension, &**value))
        }
        // Forecourt declares all text but HTML as UTF-8 anyway.
        let is_news = |(extension, charset): &(&str, &str)| {
            extension.contains("htm") || !charset.eq_ignore_ascii_case("utf-8")
        };
        let mut routes = type_routes(pairs(&self.types));
        routes.extend(by_extension("response_headers.Content-Encoding", pairs(&self.encodings)));
        routes.extend(by_extension("charset", pairs(&self.charsets).filter(is_news)));
        for outer in self
            .encodings
            .keys()
            .filter(|outer| self.untyped.contains(*outer) && !self.types.contains_key(*outer))
        {
            for inner in COMPRESSED {
                let media_type =
                    self.types.get(inner).map(String::as_str).or(mime_guess::from_ext(inner).first_raw());
                let when = Case::path(Pattern::of(&format!(r"(?i)\.{inner}\.{}$", escape(outer))));
                routes.extend(media_type.map(|name| Route::new(when, Settings::one("content_type", name))));
            }
        }
        routes
    }
}

fn is_text(extension: &str) -> bool {
    extension == "js"
        || mime_guess::from_ext(extension).first_raw().is_some_and(|name| name.starts_with("text/"))
}
