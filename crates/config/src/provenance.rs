//! Which line of the file, or of a profile, is behind a setting.
//!
//! A plan keeps no places for its values, since only `explain` wants them. So this reads the text again.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Profile, Site, Source};

/// Of a value that is shown.
const MAX_VALUE: usize = 200;
/// Their values may hold a secret.
const NOT_SHOWN: [&str; 2] = ["signed", "mount"];
/// So may a condition on one of these.
const SIGNS_NOT_SHOWN: [&str; 5] = ["cookie", "parameter", "query", "request", "target"];
const MATCHING: [&str; 5] = ["path", "pattern", "extensions", "when", "unless"];

type Value<'a> = Spanned<DeValue<'a>>;

/// One site, as it is written.
pub struct Provenance<'a> {
    /// The file's, and then the profile's, as in the plan.
    routes: Vec<Table<'a>>,
    /// The site's own table, and then what its profile adds.
    site: Vec<Table<'a>>,
}

struct Table<'a> {
    place: Place<'a>,
    value: Value<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    File(&'a Source),
    /// The name and the text of a built-in profile.
    Profile(&'a str, &'a str),
    ProfileFile(&'a Source),
}

impl Source {
    pub fn provenance(&self, site: &Site) -> Provenance<'_> {
        let top = |text, key| DeTable::parse(text).ok()?.into_inner().remove(key);
        let own = top(&self.text, "site").and_then(|sites| sites.get_ref().get(site.id).cloned());
        let mut tables = Vec::from_iter(own.map(|value| Table { place: Place::File(self), value }));
        let name = site.profile.as_deref().unwrap_or_default();
        let built_in = Profile::built_in(name).map(|(name, text)| Place::Profile(name, text));
        if let Some(place) = built_in.or(self.profiles.get(name).map(Place::ProfileFile)) {
            let values = ["site", "with_esi"].into_iter().filter_map(|key| top(place.text(), key));
            tables.extend(values.map(|value| Table { place, value }));
        }
        Provenance { routes: tables.iter().flat_map(Table::routes).collect(), site: tables }
    }
}

impl Provenance<'_> {
    /// What the route at this place matches.
    pub fn route(&self, place: usize) -> Vec<String> {
        let Some(route) = self.routes.get(place) else { return Vec::new() };
        MATCHING.iter().filter_map(|key| route.cite(key)).collect()
    }

    /// Every line that sets a key such as `cache.ttl` for these routes, the one that wins first.
    pub fn lines<'k>(&'k self, routes: &'k [usize], key: &'k str) -> impl Iterator<Item = String> {
        let routes = routes.iter().filter_map(|place| self.routes.get(*place));
        let mut tables: Vec<_> = routes.chain(&self.site).collect();
        // A profile's route counts for less than the site that names the profile.
        tables.sort_by_key(|table| !matches!(table.place, Place::File(_)));
        tables.into_iter().filter_map(move |table| table.cite(key))
    }
}

impl<'a> Table<'a> {
    fn routes(&self) -> impl Iterator<Item = Table<'a>> {
        let routes = self.value.get_ref().get("route").and_then(|routes| routes.get_ref().as_array());
        routes.into_iter().flatten().map(|value| Table { place: self.place, value: value.clone() })
    }

    /// As in `forecourt.toml:12: cache.ttl = "60s"`.
    fn cite(&self, key: &str) -> Option<String> {
        let value = key.split('.').try_fold(&self.value, |table, key| table.get_ref().get(key))?;
        let place = self.place.describe(value.span().start);
        let written = &self.place.text()[value.span()];
        let is_spread = value.get_ref().is_table() && !written.starts_with('{');
        let asks_for_secret = SIGNS_NOT_SHOWN.iter().any(|sign| value.get_ref().get(*sign).is_some());
        if is_spread || asks_for_secret || NOT_SHOWN.contains(&key) {
            return Some(format!("{place}: {key}"));
        }
        let lines = written.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let written = lines.collect::<Vec<_>>().join(" ");
        let shown = &written[..written.floor_char_boundary(MAX_VALUE)];
        Some(format!("{place}: {key} = {shown}{}", if shown.len() < written.len() { "…" } else { "" }))
    }
}

impl<'a> Place<'a> {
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
