//! Minifying that keeps the meaning: space and comments go, and local names get short. Nothing is rearranged.
//!
//! The JavaScript parser recurses as deep as its input is nested, so the server calls this only in a child process.

mod css;
mod js;

pub use css::css;
pub use js::javascript;

/// `text` is what stands between a comment's marks.
fn is_licence(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    text.starts_with('!')
        || ["@preserve", "copyright", "license", "licence"].iter().any(|word| lower.contains(word))
}
