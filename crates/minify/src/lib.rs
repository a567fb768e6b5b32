//! Minifies CSS and JavaScript without changing their meaning. White space and comments are removed, and
//! local names are shortened. Nothing is rearranged.
//!
//! The JavaScript parser recurses as deep as its input is nested, so the server calls this only in a child
//! process.

mod css;
mod js;

pub use css::css;
pub use js::javascript;

/// Whether a comment with this text is a licence notice, which must be kept.
fn is_licence(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    text.starts_with('!')
        || ["@preserve", "copyright", "license", "licence"].iter().any(|word| lower.contains(word))
}
