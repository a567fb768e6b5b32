//! Checks whether a page's Content Security Policy lets it load assets from the CDN.

use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Name};

use crate::links::AssetKind;
use crate::scan::PageScan;

const FIELDS: [Name; 2] =
    [Name::new("Content-Security-Policy"), Name::new("Content-Security-Policy-Report-Only")];
/// Longer policies are not examined, and count as forbidding the CDN.
const MAX_LENGTH: usize = 16 << 10;

/// All the policies of one page, from its headers and its `<meta>` tags.
pub struct Policies {
    /// The policies in lower case, separated by commas.
    text: String,
    /// The page has `Cross-Origin-Embedder-Policy`, so it loads nothing from another origin unless that
    /// origin agrees.
    is_isolated: bool,
}

impl Policies {
    pub fn of(headers: &Headers, scan: &PageScan) -> Self {
        let sent = FIELDS.into_iter().flat_map(|name| headers.all(name)).map(String::from_utf8_lossy);
        let written = scan.tags.iter().filter(|tag| tag.is_policy()).map(|tag| tag.get("content").into());
        Self {
            text: sent.chain(written).collect::<Vec<_>>().join(",").to_ascii_lowercase(),
            is_isolated: headers.has(Name::new("Cross-Origin-Embedder-Policy")),
        }
    }

    /// Whether every policy lets this kind of asset come from the CDN.
    pub fn allow(&self, kind: AssetKind, cdn: &Url) -> bool {
        let needed: &[&[&str]] = match kind {
            // A style sheet on the CDN loads its images and fonts from there too.
            AssetKind::Style => &[&["style-src-elem", "style-src"], &["img-src"], &["font-src"]],
            AssetKind::Script | AssetKind::Module => &[&["script-src-elem", "script-src"]],
            AssetKind::Font => &[&["font-src"]],
            AssetKind::Image => &[&["img-src"]],
            AssetKind::Media => &[&["media-src"]],
        };
        !self.is_isolated
            && self.text.len() <= MAX_LENGTH
            && self.text.split(',').all(|policy| needed.iter().all(|names| allows(policy, names, cdn)))
    }
}

/// Whether one policy allows the CDN. The first of the directives in `names` that it has decides.
fn allows(policy: &str, names: &[&str], cdn: &Url) -> bool {
    let sources = names.iter().chain(&["default-src"]).find_map(|name| {
        let mut directives = policy.split(';').map(str::split_ascii_whitespace);
        directives.find_map(|mut words| (words.next() == Some(name)).then_some(words))
    });
    let covers = |source: &str| {
        let rest = source.strip_prefix(cdn.scheme.as_str());
        let host = rest.and_then(|rest| rest.strip_prefix("://")).unwrap_or(source).trim_end_matches('/');
        rest == Some(":")
            || host.strip_prefix('*').map_or(host == cdn.authority, |domain| {
                (domain.is_empty() || domain.starts_with('.')) && cdn.authority.ends_with(domain)
            })
    };
    sources.is_none_or(|mut sources| sources.any(covers))
}
