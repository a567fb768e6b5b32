//! Finds the URLs from which a page loads its assets, and decides which move to the CDN and which get a
//! minified copy.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use forecourt_config::{Assets, Guard, Rules, add_minify_mark, strip_minify_mark};
use forecourt_wire::Name;
use forecourt_wire::url::{Scheme, Url};

use crate::address::{file_name, is_asset};
use crate::csp::Policies;
use crate::scan::{HtmlTag, PageScan};
use crate::{Edit, HtmlPage};

/// The most URLs that are considered in one page. Any further ones stay as they are.
const MAX_LINKS: usize = 4096;
const MAX_URL: usize = 1024;

/// What a page uses an asset as.
#[derive(Clone, Copy, PartialEq)]
pub enum AssetKind {
    Style,
    Script,
    Module,
    Font,
    Image,
    Media,
}

/// One URL from which a page loads an asset.
pub struct AssetLink<'a> {
    pub tag: &'a HtmlTag,
    pub kind: AssetKind,
    /// The URL after rewriting.
    pub url: Url,
    /// The site's rules for the URL, if it belongs to this site.
    pub rules: Option<Arc<Rules>>,
    /// Where the URL is in the page, without its fragment.
    span: Range<usize>,
    is_changed: bool,
    /// The tag needs `crossorigin` added, because `integrity` can be checked on another origin only with
    /// CORS.
    pub gains_cors: bool,
}

/// All the asset URLs of a page, in the page's order.
pub struct AssetLinks<'a>(pub Vec<AssetLink<'a>>);

impl<'a> AssetLinks<'a> {
    /// Finds the page's asset URLs, and rewrites those that the settings cover.
    pub fn of(page: &HtmlPage, scan: &'a PageScan) -> Self {
        let mut links = find(page, scan);
        let targets = |is_meant: fn(&AssetLink) -> bool| -> HashSet<String> {
            links.iter().filter(|link| is_meant(link)).map(|link| link.url.target.clone()).collect()
        };
        // A preload must keep matching its use, so these go by URL and not by tag.
        let (hashed, modules) =
            (targets(|link| link.tag.has("integrity")), targets(|link| link.kind == AssetKind::Module));
        let preloaded = page.headers.joined(Name::new("Link")).unwrap_or_default();
        let (preloaded, policies) = (String::from_utf8_lossy(&preloaded), Policies::of(page.headers, scan));
        let may_move_modules = may_move_modules(scan, &links);
        for link in &mut links {
            let Some(rules) = link.rules.clone() else { continue };
            let Some(own) = rules.assets.as_deref() else { continue };
            let target = link.url.target.clone();
            if !is_asset(&target) || link.tag.has("data-keep") || preloaded.contains(file_name(&target)) {
                continue;
            }
            let (is_hashed, is_module) = (hashed.contains(&target), modules.contains(&target));
            // A module that is known by two URLs runs twice.
            if page.assets.minify && !is_hashed && !is_module && is_worth_minifying(link, own, &rules) {
                (link.url.target, link.is_changed) = (add_minify_mark(&target), true);
            }
            let stays =
                (is_module && !may_move_modules) || (link.kind == AssetKind::Font && scan.has_inline_font);
            if let Some(cdn) =
                cdn_for(page, link).filter(|cdn| !stays && policies.allow(link.kind, cdn)).cloned()
            {
                link.url = Url { target: link.url.target.clone(), ..cdn };
                link.is_changed = true;
                link.gains_cors = is_hashed && !is_module && !link.tag.has("crossorigin");
            }
        }
        Self(links)
    }

    /// The edits that put the rewritten URLs into the page.
    pub fn edits(&self) -> Vec<Edit> {
        let mut edits = Vec::new();
        for link in self.0.iter().filter(|link| link.is_changed) {
            edits.push((link.span.clone(), link.url.to_string().replace('&', "&amp;")));
            edits.extend(link.gains_cors.then(|| (link.tag.after_name(), " crossorigin".into())));
        }
        edits
    }

    /// The first URL in this tag.
    pub fn of_tag(&self, tag: &HtmlTag) -> Option<&AssetLink<'a>> {
        let at = self.0.partition_point(|link| link.tag.span.start < tag.span.start);
        self.0.get(at).filter(|link| std::ptr::eq(link.tag, tag))
    }
}

fn find<'a>(page: &HtmlPage, scan: &'a PageScan) -> Vec<AssetLink<'a>> {
    let (mut links, mut base) = (Vec::new(), None);
    for tag in &scan.tags {
        if tag.name == "base" && tag.has("href") && base.is_none() {
            base = resolve(page.url, tag.get("href"));
            if base.is_none() {
                return Vec::new();
            }
        }
        for (kind, text, start) in references(tag).into_iter().take(MAX_LINKS - links.len()) {
            let text = &text[..fragment_start(text)];
            let is_certain = scan.shows_base() || text.starts_with('/') || Url::parse(text).is_ok();
            let Some(url) =
                resolve(base.as_ref().unwrap_or(page.url), text).filter(|_| !text.is_empty() && is_certain)
            else {
                continue;
            };
            let rules = (usual_authority(&url) == usual_authority(page.url))
                .then(|| page.site.rules(url.host().as_bytes(), &url.target));
            let span = start..start + text.len();
            links.push(AssetLink { tag, kind, url, rules, span, is_changed: false, gains_cors: false });
        }
    }
    links
}

/// Each URL that a tag loads, with where it starts.
fn references(tag: &HtmlTag) -> Vec<(AssetKind, &str, usize)> {
    let preloads = |kind| (tag.is_link("preload") || tag.is_link("prefetch")) && tag.equals("as", kind);
    let attributes: &[(&str, AssetKind)] = match &*tag.name {
        "script" if tag.is_module() => &[("src", AssetKind::Module)],
        "script" if tag.is_classic_script() => &[("src", AssetKind::Script)],
        "img" => &[("src", AssetKind::Image), ("srcset", AssetKind::Image)],
        "source" => &[("src", AssetKind::Media), ("srcset", AssetKind::Image)],
        "audio" | "video" => &[("src", AssetKind::Media), ("poster", AssetKind::Image)],
        "link" if tag.is_link("stylesheet") || preloads("style") => &[("href", AssetKind::Style)],
        "link" if tag.is_link("modulepreload") => &[("href", AssetKind::Module)],
        "link" if preloads("script") => &[("href", AssetKind::Script)],
        "link" if preloads("font") => &[("href", AssetKind::Font)],
        "link" if preloads("image") || tag.is_link("icon") || tag.is_link("apple-touch-icon") => {
            &[("href", AssetKind::Image), ("imagesrcset", AssetKind::Image)]
        }
        _ => &[],
    };
    let mut found = Vec::new();
    for (name, kind) in attributes {
        let Some(attribute) = tag.attribute(name) else { continue };
        let value = &*attribute.value;
        let urls = if name.ends_with("srcset") { candidates(value) } else { vec![value.trim_ascii()] };
        let start_of = |url: &str| attribute.start + (url.as_ptr() as usize - value.as_ptr() as usize);
        found.extend(urls.into_iter().map(|url| (*kind, url, start_of(url))));
    }
    found
}

/// The URLs in a `srcset`. A URL may contain commas, though not at its ends.
fn candidates(mut rest: &str) -> Vec<&str> {
    let mut urls = Vec::new();
    while urls.len() < MAX_LINKS {
        rest = rest.trim_start_matches(|letter: char| letter == ',' || letter.is_ascii_whitespace());
        let Some(url) = rest.split_ascii_whitespace().next() else { break };
        urls.push(url.trim_end_matches(','));
        rest = &rest[url.len()..];
        if !url.ends_with(',') {
            rest = rest.split_once(',').map_or("", |(_descriptors, rest)| rest);
        }
    }
    urls
}

/// Where the URL's fragment starts. The `#` in a character reference such as `&#038;` does not start one.
fn fragment_start(text: &str) -> usize {
    text.match_indices('#').map(|(at, _)| at).find(|at| !text[..*at].ends_with('&')).unwrap_or(text.len())
}

/// Resolves a URL. Returns `None` for any that a browser or a template engine might read differently than we
/// do.
fn resolve(base: &Url, text: &str) -> Option<Url> {
    if text.len() > MAX_URL
        || text.contains(|letter: char| letter.is_control() || "\\\"'<>{}`".contains(letter))
    {
        return None;
    }
    let mut parts = text.split('&');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        let rest = ["amp;", "#038;", "#38;", "#x26;"].iter().find_map(|name| part.strip_prefix(name));
        if rest.is_none() && (part.contains(';') || part.starts_with('#')) {
            return None;
        }
        plain.extend(["&", rest.unwrap_or(part)]);
    }
    base.join(&plain).filter(|url| url.target.len() <= MAX_URL && !url.target.contains(['"', '\'', '<', '>']))
}

fn usual_authority(url: &Url) -> &str {
    url.authority.trim_end_matches(if url.scheme == Scheme::Https { ":443" } else { ":80" })
}

/// Whether the page's modules can move to the CDN. Imports follow their module there, so either all modules
/// move or none does. Otherwise one could be loaded from both hosts.
fn may_move_modules(scan: &PageScan, links: &[AssetLink]) -> bool {
    let hides_imports = |tag: &HtmlTag| {
        tag.name == HtmlTag::UNSEEN
            || (tag.name == "script" && tag.equals("type", "importmap"))
            || (tag.is_module() && !tag.has("src"))
    };
    let mut own = links
        .iter()
        .filter(|link| link.kind == AssetKind::Module && link.rules.is_some())
        .map(|link| public_cdn(link).filter(|_| is_asset(&link.url.target) && !link.tag.has("data-keep")));
    let first = own.next();
    !scan.tags.iter().any(hides_imports) && own.all(|cdn| Some(cdn) == first)
}

fn is_worth_minifying(link: &AssetLink, own: &Assets, rules: &Rules) -> bool {
    let target = &link.url.target;
    own.minify
        && matches!(link.kind, AssetKind::Style | AssetKind::Script)
        && !file_name(target).contains(".min.")
        && strip_minify_mark(target).is_none()
        && !rules.guards.iter().any(|guard| matches!(**guard, Guard::Signed(_)))
}

fn cdn_for<'a>(page: &HtmlPage, link: &'a AssetLink) -> Option<&'a Url> {
    let is_mixed_content = |cdn: &Url| (page.url.scheme, cdn.scheme) == (Scheme::Https, Scheme::Http);
    public_cdn(link).filter(|cdn| page.assets.cdn.is_some() && !is_mixed_content(cdn))
}

/// The CDN for this URL, unless loading it needs credentials, which a CDN does not have.
fn public_cdn<'a>(link: &'a AssetLink) -> Option<&'a Url> {
    let rules = link.rules.as_ref()?;
    let is_public = !rules.guards.iter().any(|guard| guard.is_restricted())
        && !link.tag.equals("crossorigin", "use-credentials");
    rules.assets.as_ref()?.cdn.as_ref().filter(|_| is_public)
}
