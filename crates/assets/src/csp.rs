//! Whether a page's Content Security Policy lets it load from the CDN.

use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Name};

use crate::links::Kind;
use crate::survey::Survey;

const FIELDS: [Name; 2] =
    [Name::new("Content-Security-Policy"), Name::new("Content-Security-Policy-Report-Only")];
/// With more, we do not try to tell.
const MAX_LENGTH: usize = 16 << 10;

pub struct Policies {
    /// In lower case, with commas between them.
    text: String,
    /// The page takes nothing from another origin unless that agrees.
    is_isolated: bool,
}

impl Policies {
    pub fn of(headers: &Headers, survey: &Survey) -> Self {
        let sent = FIELDS.into_iter().flat_map(|name| headers.all(name)).map(String::from_utf8_lossy);
        let written = survey.tags.iter().filter(|tag| tag.is_policy()).map(|tag| tag.get("content").into());
        Self {
            text: sent.chain(written).collect::<Vec<_>>().join(",").to_ascii_lowercase(),
            is_isolated: headers.has(Name::new("Cross-Origin-Embedder-Policy")),
        }
    }

    pub fn allow(&self, kind: Kind, cdn: &Url) -> bool {
        let needed: &[&[&str]] = match kind {
            // It takes its images and fonts along.
            Kind::Style => &[&["style-src-elem", "style-src"], &["img-src"], &["font-src"]],
            Kind::Script | Kind::Module => &[&["script-src-elem", "script-src"]],
            Kind::Font => &[&["font-src"]],
            Kind::Image => &[&["img-src"]],
            Kind::Media => &[&["media-src"]],
        };
        !self.is_isolated
            && self.text.len() <= MAX_LENGTH
            && self.text.split(',').all(|policy| needed.iter().all(|names| lets_in(policy, names, cdn)))
    }
}

/// The first of `names` that the policy has decides.
fn lets_in(policy: &str, names: &[&str], cdn: &Url) -> bool {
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
