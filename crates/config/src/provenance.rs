//! Finds the line of the file, or of a profile, that is behind a setting.
//!
//! A plan does not keep the positions of its values, because only `explain` needs them. So this module parses the text
//! again. It looks keys up by name, and needs no change for a new key.

use std::sync::LazyLock;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::condition::ConditionTable;
use crate::file::RouteTable;
use crate::schema::keys_of;
use crate::{Profile, Site, Source};

/// The most bytes of a value that are shown.
const MAX_VALUE: usize = 200;
/// The keys of a site or a route whose values may hold a secret, and the conditions that may.
static SECRET_KEYS: LazyLock<Vec<String>> = LazyLock::new(|| keys_of::<RouteTable>(is_secret));
static SECRET_CONDITIONS: LazyLock<Vec<String>> = LazyLock::new(|| keys_of::<ConditionTable>(is_secret));
/// The keys of a route that say which requests it matches.
const MATCHING: [&str; 5] = ["path", "pattern", "extensions", "when", "unless"];

type TomlValue<'a> = Spanned<DeValue<'a>>;

/// The tables of one site and its routes, as they are written.
pub struct Provenance<'a> {
    /// The routes of the file and then those of the profile, in the same order as in the plan.
    routes: Vec<Written<'a>>,
    /// The site's own table, and then what its profile adds.
    site: Vec<Written<'a>>,
}

/// One table, and the text in which it is written.
struct Written<'a> {
    document: Document<'a>,
    value: TomlValue<'a>,
}

/// The text in which a table is written.
#[derive(Clone, Copy)]
enum Document<'a> {
    File(&'a Source),
    /// The name and the text of a built-in profile.
    Profile(&'a str, &'a str),
    ProfileFile(&'a Source),
}

impl Source {
    /// The written form of a site of the plan that was made from this source.
    pub fn provenance(&self, site: &Site) -> Provenance<'_> {
        let top = |text, key| DeTable::parse(text).ok()?.into_inner().remove(key);
        let mut all_sites = self.placed_files().flat_map(|(file, _)| {
            let sites = top(&file.text, "site").and_then(|sites| sites.get_ref().as_array().cloned());
            sites.into_iter().flatten().map(|value| Written { document: Document::File(file), value })
        });
        let mut tables = Vec::from_iter(all_sites.nth(site.id));
        let name = site.profile.as_deref().unwrap_or_default();
        let built_in = Profile::built_in(name).map(|(name, text)| Document::Profile(name, text));
        if let Some(document) = built_in.or(self.profiles.get(name).map(Document::ProfileFile)) {
            let values = ["site", "with_esi"].into_iter().filter_map(|key| top(document.text(), key));
            tables.extend(values.map(|value| Written { document, value }));
        }
        Provenance { routes: tables.iter().flat_map(Written::routes).collect(), site: tables }
    }
}

impl Provenance<'_> {
    /// The lines that say which requests the route with this index matches.
    pub fn route(&self, index: usize) -> Vec<String> {
        let Some(route) = self.routes.get(index) else { return Vec::new() };
        MATCHING.iter().filter_map(|key| route.cite(key)).collect()
    }

    /// Every line that sets a key such as `cache.ttl` in these routes or their site. The line that wins comes first.
    pub fn lines<'k>(&'k self, routes: &'k [usize], key: &'k str) -> impl Iterator<Item = String> {
        let routes = routes.iter().filter_map(|index| self.routes.get(*index));
        let mut tables: Vec<_> = routes.chain(&self.site).collect();
        // A profile's route has lower precedence than the site that names the profile.
        tables.sort_by_key(|table| !matches!(table.document, Document::File(_)));
        tables.into_iter().filter_map(move |table| table.cite(key))
    }
}

impl<'a> Written<'a> {
    fn routes(&self) -> impl Iterator<Item = Written<'a>> {
        let routes = self.value.get_ref().get("route").and_then(|routes| routes.get_ref().as_array());
        routes.into_iter().flatten().map(|value| Written { document: self.document, value: value.clone() })
    }

    /// Quotes a key, as in `forecourt.toml:12: cache.ttl = "60s"`. A value that may hold a secret is left out.
    fn cite(&self, key: &str) -> Option<String> {
        let value = key.split('.').try_fold(&self.value, |table, key| table.get_ref().get(key))?;
        let location = self.document.describe(value.span().start);
        let written = &self.document.text()[value.span()];
        let is_spread = value.get_ref().is_table() && !written.starts_with('{');
        let asks_for_secret = SECRET_CONDITIONS.iter().any(|name| value.get_ref().get(&**name).is_some());
        if is_spread || asks_for_secret || SECRET_KEYS.iter().any(|secret| secret == key) {
            return Some(format!("{location}: {key}"));
        }
        let lines = written.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let written = lines.collect::<Vec<_>>().join(" ");
        let shown = &written[..written.floor_char_boundary(MAX_VALUE)];
        Some(format!("{location}: {key} = {shown}{}", if shown.len() < written.len() { "…" } else { "" }))
    }
}

impl<'a> Document<'a> {
    fn text(self) -> &'a str {
        match self {
            Self::File(source) | Self::ProfileFile(source) => &source.text,
            Self::Profile(_, text) => text,
        }
    }

    fn describe(&self, offset: usize) -> String {
        match self {
            Self::File(source) if source.is_made_up => source.name.clone(),
            Self::File(source) | Self::ProfileFile(source) => {
                format!("{}:{}", source.name, source.text[..offset].matches('\n').count() + 1)
            }
            Self::Profile(name, _) => format!("profile {name}"),
        }
    }
}

fn is_secret(key: &serde_json::Value) -> bool {
    key["writeOnly"] == true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_that_can_hold_a_secret_are_marked() {
        for (marked, keys) in
            [(&SECRET_KEYS, "mount signed"), (&SECRET_CONDITIONS, "cookie parameter query request target")]
        {
            assert!(keys.split(' ').all(|key| marked.contains(&key.into())), "{marked:?}");
        }
    }
}
