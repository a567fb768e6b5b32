//! Profiles: what an application needs from a site, in the language of the file.
//!
//! A profile is written into the site that names it before anything is checked. So nothing later knows of profiles, and
//! `check --print` shows exactly what runs.

use std::sync::OnceLock;

use serde::Deserialize;
use toml::Spanned;

use crate::Sticky;
use crate::file::{File, RouteTable, SiteTable, unplaced};
use crate::pool::PoolTable;
use crate::problem::{Problem, closest};
use crate::value::{List, Short};

const TEXTS: [(&str, &str); 4] = [
    ("drupal", include_str!("../profiles/drupal.toml")),
    ("joomla", include_str!("../profiles/joomla.toml")),
    ("plone", include_str!("../profiles/plone.toml")),
    ("wordpress", include_str!("../profiles/wordpress.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The kind of pool in which we can run the application ourselves.
    pub runner: Runner,
    /// There its workers tell us what they change, so that its writes need not be observed.
    #[serde(default)]
    reports_writes: bool,
    #[serde(default)]
    pool: PoolDefaults,
    site: SiteTable,
    /// What counts for more than `site` where a site or a route has `cache.esi`.
    #[serde(default)]
    with_esi: SiteTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runner {
    Php,
    Plone,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct PoolDefaults {
    sticky: Option<Short<Sticky>>,
}

/// A key that a site and its profile can both have.
pub(crate) trait Setting {
    /// Takes from a table that counts for less whatever this one leaves open.
    fn fill_from(&mut self, lesser: &Self);
    /// Forgets whatever a table that counts for more decides.
    fn yield_to(&mut self, greater: &Self);
}

impl<T: Clone> Setting for Option<T> {
    fn fill_from(&mut self, lesser: &Self) {
        *self = self.take().or_else(|| lesser.clone());
    }

    fn yield_to(&mut self, greater: &Self) {
        self.take_if(|_| greater.is_some());
    }
}

impl Profile {
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        TEXTS.iter().map(|(name, _)| *name)
    }

    pub(crate) fn text(name: &str) -> Option<&'static str> {
        TEXTS.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
    }

    /// Each is read once, so that all its sites share its compiled patterns.
    pub fn named(name: &str) -> Option<&'static Self> {
        static READ: [OnceLock<Profile>; TEXTS.len()] = [const { OnceLock::new() }; _];
        let index = Self::names().position(|known| known == name)?;
        Some(READ[index].get_or_init(|| toml::from_str(TEXTS[index].1).expect("our own profiles are valid")))
    }

    fn write_into(&self, site: &mut SiteTable, pool: &mut PoolTable) {
        let ours = &self.site;
        for route in site.route.iter_mut().map(Spanned::get_mut).filter(|route| route.cache.has_esi()) {
            route.fill_from(&self.with_esi.settings());
        }
        if site.cache.has_esi() {
            site.fill_from(&self.with_esi.settings());
        }
        let routes = ours.route.iter().map(|route| unplaced(below_site(route.get_ref(), site)));
        site.route.extend(routes.collect::<Vec<_>>());
        site.fill_from(&ours.settings());
        site.purge_path.fill_from(&ours.purge_path);
        site.purge_queries.fill_from(&ours.purge_queries);
        site.cron = [site.cron.take(), ours.cron.clone()]
            .into_iter()
            .flatten()
            .reduce(|own, lesser| Spanned::new(own.span(), Short(own.get_ref().or(lesser.get_ref()))));
        site.secret_query = List::joined(&site.secret_query, &ours.secret_query);
        let mut is_reported = self.reports_writes && pool.runner() == Some(self.runner);
        if let Some(php) = pool.php.as_mut().filter(|_| is_reported) {
            is_reported = *php.get_mut().report_changes.get_or_insert(true);
        }
        if site.observe_writes.take().unwrap_or(!is_reported) {
            site.write.extend(ours.write.iter().cloned());
        }
        pool.sticky.fill_from(&self.pool.sticky.clone().map(unplaced));
    }
}

/// Afterwards no site names a profile.
pub(crate) fn spell_out(file: &mut File) -> Result<(), Problem> {
    for site in file.site.iter_mut().map(Spanned::get_mut) {
        // Our Zope workers know a site only by the path that the profile gives it.
        let is_plone = |pool: &&Spanned<String>| {
            file.pool.get(pool.get_ref()).is_some_and(|pool| pool.get_ref().plone.is_some())
        };
        let implied =
            site.pool.as_ref().filter(is_plone).map(|pool| Spanned::new(pool.span(), "plone".to_owned()));
        let Some(name) = site.profile.take().or(implied) else {
            continue;
        };
        let profile = Profile::named(name.get_ref()).ok_or_else(|| unknown(&name))?;
        let Some(pool) = &site.pool else {
            return Err(Problem::at(
                name.span(),
                format!("the profile `{name}` needs the site to have a pool"),
            )
            .help("add `pool = \"NAME\"`, with the pool that runs the application"));
        };
        // A pool that does not exist is reported with the rest of the site.
        if let Some(pool) = file.pool.get_mut(pool.get_ref()) {
            profile.write_into(site, pool.get_mut());
            site.applied_profile = Profile::names().find(|known| known == name.get_ref());
        }
    }
    Ok(())
}

/// A route counts for more than its site, but a profile's route for less. Its guards add up with the site's.
fn below_site(route: &RouteTable, site: &SiteTable) -> RouteTable {
    let (RouteTable { auth, allow, deny, referrers, signed, rate, .. }, mut rest) =
        (route.clone(), route.clone());
    rest.yield_to(&site.settings());
    RouteTable { auth, allow, deny, referrers, signed, rate, ..rest }
}

fn unknown(name: &Spanned<String>) -> Problem {
    let help = match closest(name.get_ref(), Profile::names()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("the profiles are `{}`", Profile::names().collect::<Vec<_>>().join("`, `")),
    };
    Problem::at(name.span(), format!("no profile is named `{name}`")).help(help)
}
