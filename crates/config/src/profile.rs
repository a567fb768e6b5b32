//! Profiles: the settings that an application needs from a site, in the language of the configuration file.
//!
//! A profile is merged into the site that names it before anything is checked. So no later step knows of profiles, and
//! `check --print` shows exactly what runs. The built-in profiles are in `profiles/`, and `profile_file` reads the
//! user's own.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::Deserialize;

use crate::Sticky;
use crate::file::{File, SiteTable};
use crate::pool::PoolTable;
use crate::problem::{Problem, closest};
use crate::table::Setting;
use crate::value::{List, Short, Spanned};

const TEXTS: &[(&str, &str)] = &[
    ("dokuwiki", include_str!("../profiles/dokuwiki.toml")),
    ("drupal", include_str!("../profiles/drupal.toml")),
    ("joomla", include_str!("../profiles/joomla.toml")),
    ("mediawiki", include_str!("../profiles/mediawiki.toml")),
    ("plone", include_str!("../profiles/plone.toml")),
    ("wagtail", include_str!("../profiles/wagtail.toml")),
    ("wordpress", include_str!("../profiles/wordpress.toml")),
];

/// A parsed profile.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Profile {
    /// The kind of pool in which Forecourt can run the application itself, if there is one.
    pub(crate) runner: Option<Runner>,
    /// Whether the workers of such a pool report their own changes, so that writes need not be observed.
    reports_writes: bool,
    pool: PoolDefaults,
    site: SiteTable,
    /// Settings that override `site` wherever a site or a route has `cache.esi`.
    with_esi: SiteTable,
    /// The positions in a built-in profile belong to no file, so errors must not point to them.
    #[serde(skip)]
    is_built_in: bool,
}

/// A kind of pool whose workers Forecourt knows how to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runner {
    Php,
    Plone,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct PoolDefaults {
    sticky: Option<Spanned<Short<Sticky>>>,
}

impl Profile {
    /// The names of the built-in profiles.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        TEXTS.iter().map(|(name, _)| *name)
    }

    /// The name and the TOML of a built-in profile.
    pub(crate) fn built_in(name: &str) -> Option<(&'static str, &'static str)> {
        TEXTS.iter().copied().find(|(known, _)| *known == name)
    }

    /// A built-in profile. Each is parsed once, so that all its sites share its compiled patterns.
    pub fn named(name: &str) -> Option<&'static Self> {
        static READ: [OnceLock<Profile>; TEXTS.len()] = [const { OnceLock::new() }; _];
        let index = Self::names().position(|known| known == name)?;
        let parse = || toml::from_str(TEXTS[index].1).expect("the built-in profiles are valid");
        Some(READ[index].get_or_init(|| Self { is_built_in: true, ..parse() }))
    }

    fn write_into(&self, site: &mut SiteTable, pool: &mut PoolTable) {
        let defaults = &self.site;
        let place = |span| if self.is_built_in { 0..0 } else { span };
        for route in site.route.iter_mut().map(Spanned::get_mut).filter(|route| route.cache.has_esi()) {
            route.fill_from(&self.with_esi.settings());
        }
        if site.cache.has_esi() {
            site.fill_from(&self.with_esi.settings());
        }
        // A profile's route loses the keys that the site sets. A site's own route overrides the site, but a
        // profile's route does not. Its guards stay, since they add to the site's.
        for route in &defaults.route {
            let mut own = route.get_ref().clone();
            own.yield_to(&site.settings());
            site.route.push(Spanned::new(place(route.span()), own));
        }
        site.fill_from(&defaults.settings());
        site.purge_path.fill_from(&defaults.purge_path);
        site.purge_queries.fill_from(&defaults.purge_queries);
        site.cron = [site.cron.take(), defaults.cron.clone()]
            .into_iter()
            .flatten()
            .reduce(|own, lesser| Spanned::new(own.span(), Short(own.get_ref().or(lesser.get_ref()))));
        site.secret_query = List::joined(&site.secret_query, &defaults.secret_query);
        let mut is_reported = self.reports_writes && self.runner.is_some() && pool.runner() == self.runner;
        if is_reported && let Some(php) = &mut pool.php {
            is_reported = *php.get_mut().report_changes.get_or_insert(true);
        }
        if is_reported {
            audit_by_default(site);
        }
        if site.observe_writes.take().unwrap_or(!is_reported) {
            site.write.extend(defaults.write.iter().cloned());
        }
        let sticky = self.pool.sticky.clone();
        pool.sticky.fill_from(&sticky.map(|sticky| Spanned::new(place(sticky.span()), sticky.into_inner())));
    }
}

/// Turns `cache.audit` on for the pages of the site's own pool, unless the site has set it.
fn audit_by_default(site: &mut SiteTable) {
    if site.cache.audit_mut().is_some() {
        return;
    }
    *site.cache.audit_mut() = Some(true);
    for route in site.route.iter_mut().map(Spanned::get_mut) {
        let has_other_pool = route
            .pool
            .as_ref()
            .is_some_and(|pool| Some(pool.get_ref()) != site.pool.as_ref().map(Spanned::get_ref));
        if has_other_pool || route.mount.is_some() || route.cgi.is_some() {
            route.cache.audit_mut().get_or_insert(false);
        }
    }
}

/// Merges each site's profile into the site and its pool. `own` has the profiles that are in files.
pub(crate) fn spell_out(file: &mut File, own: &BTreeMap<&str, Profile>) -> Result<(), Problem> {
    for site in file.site.iter_mut().map(Spanned::get_mut) {
        // A pool with `plone` implies that profile, since its workers find a site only by the path that the profile
        // gives.
        let is_plone = |pool: &&Spanned<String>| {
            file.pool.get(pool.get_ref()).is_some_and(|pool| pool.get_ref().plone.is_some())
        };
        let implied =
            site.pool.as_ref().filter(is_plone).map(|pool| Spanned::new(pool.span(), "plone".to_owned()));
        let Some(name) = site.profile.take().or(implied) else {
            continue;
        };
        let profile = own.get(name.get_ref().as_str()).or_else(|| Profile::named(name.get_ref()));
        let profile = profile.ok_or_else(|| unknown(&name))?;
        if profile.runner.is_some() && site.pool.is_none() {
            return Err(Problem::at(
                name.span(),
                format!("the profile `{}` needs the site to have a pool", name.get_ref()),
            )
            .help("add `pool = \"NAME\"`, with the pool that runs the application"));
        }
        // A pool that does not exist is reported with the rest of the site.
        let pool = site.pool.as_ref().and_then(|pool| file.pool.get_mut(pool.get_ref()));
        profile.write_into(site, pool.map_or(&mut PoolTable::default(), Spanned::get_mut));
        site.applied_profile = Some(name.into_inner());
    }
    Ok(())
}

fn unknown(name: &Spanned<String>) -> Problem {
    let help = match closest(name.get_ref(), Profile::names()) {
        _ if name.get_ref().contains('/') => "the name of a profile's file must end in `.toml`".into(),
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!(
            "the profiles are `{}`, or a file such as \"./mine.toml\"",
            Profile::names().collect::<Vec<_>>().join("`, `")
        ),
    };
    Problem::at(name.span(), format!("no profile is named `{}`", name.get_ref())).help(help)
}
