//! Chooses the assets to name in 103 Early Hints, which a browser can start to load before it has the page.

use forecourt_wire::{Name, syntax};

use crate::HtmlPage;
use crate::links::{AssetKind, AssetLink, AssetLinks};
use crate::scan::PageScan;

const MAX_HINTS: usize = 16;
const MAX_LENGTH: usize = 4 << 10;

/// The value of `Link`: the origin's own preloads, followed by the assets that block the first paint.
pub fn of(page: &HtmlPage, scan: &PageScan, links: &AssetLinks) -> String {
    // A hint would bypass a Content Security Policy that is stated in the page's own text.
    if scan.tags.iter().any(|tag| tag.is_policy()) {
        return String::new();
    }
    let own = page.headers.all(Name::new("Link")).flat_map(syntax::list).filter_map(stated);
    let mut hints: Vec<String> = Vec::new();
    for hint in own.chain(links.0.iter().filter_map(|link| preload(page, link))) {
        let length = hints.iter().chain([&hint]).map(|hint| hint.len() + 2).sum::<usize>();
        if hints.len() < MAX_HINTS && length <= MAX_LENGTH && !hints.contains(&hint) {
            hints.push(hint);
        }
    }
    hints.join(", ")
}

fn stated(member: &[u8]) -> Option<String> {
    let text = str::from_utf8(member).ok().filter(|text| text.starts_with('<'))?;
    let parameters = text.split_once('>')?.1.to_ascii_lowercase();
    ["preload", "preconnect"].iter().any(|word| parameters.contains(word)).then(|| text.into())
}

fn preload(page: &HtmlPage, AssetLink { tag, kind, url, gains_cors, .. }: &AssetLink) -> Option<String> {
    let is_conditional = !matches!(tag.get("media"), "" | "all" | "screen")
        || tag.is_link("alternate")
        || tag.is_link("prefetch")
        || ["disabled", "nomodule", "async"].iter().any(|name| tag.has(name));
    let role = match kind {
        AssetKind::Style => "style",
        AssetKind::Script => "script",
        AssetKind::Font => "font",
        AssetKind::Module | AssetKind::Image | AssetKind::Media => return None,
    };
    // A preload that differs from its use in any of these is loaded twice.
    let is_plain = !tag.has("integrity") && !tag.equals("crossorigin", "use-credentials");
    let cors = if *gains_cors || tag.has("crossorigin") { "; crossorigin" } else { "" };
    let is_here = (url.scheme, &url.authority) == (page.url.scheme, &page.url.authority)
        && !url.target.starts_with("//");
    let address = if is_here { url.target.clone() } else { url.to_string() };
    (tag.is_in_head && is_plain && !is_conditional)
        .then(|| format!("<{address}>; rel=preload; as={role}{cors}"))
}
