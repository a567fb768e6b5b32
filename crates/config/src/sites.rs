//! From a host to its site, and from a path to its rules.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use forecourt_wire::url;
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::rules::{Layer, Rules};
use crate::value::{Extension, HostPattern, PathPrefix, Pattern};

/// How many combinations of routes a site keeps merged. Any further one is merged for each request.
const MAX_COMBINATIONS: usize = 1024;

#[derive(Debug, Default)]
pub struct Sites {
    sites: Vec<Site>,
    by_name: HashMap<Box<[u8]>, usize>,
    /// Keyed by what follows the star.
    by_suffix: HashMap<Box<[u8]>, usize>,
    for_any_other: Option<usize>,
}

#[derive(Debug)]
pub struct Site {
    pub hosts: Vec<HostPattern>,
    purge_path: Option<PathPrefix>,
    layer: Layer,
    rules: Arc<Rules>,
    routes: Vec<Route>,
    combinations: RwLock<HashMap<Box<[u32]>, Arc<Rules>>>,
}

#[derive(Debug)]
struct Route {
    matcher: Matcher,
    layer: Layer,
    /// For when no other route matches too.
    rules: Arc<Rules>,
}

/// Every condition that is given must hold.
#[derive(Debug)]
pub(crate) struct Matcher {
    pub path: Option<PathPrefix>,
    pub pattern: Option<Pattern>,
    pub extensions: Vec<Extension>,
}

impl Sites {
    /// The site for a host in lower case, without its port: by name, else by the longest wildcard, else `*`.
    #[inline]
    pub fn find(&self, host: &[u8]) -> Option<&Site> {
        let by_suffix = || {
            let dots = if self.by_suffix.is_empty() { 0..0 } else { 1..host.len() };
            dots.filter(|at| host[*at] == b'.').find_map(|at| self.by_suffix.get(&host[at..]))
        };
        let index = self.by_name.get(host).or_else(by_suffix).or(self.for_any_other.as_ref())?;
        Some(&self.sites[*index])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Site> {
        self.sites.iter()
    }

    /// Fails with a host that another site has already.
    pub(crate) fn add(&mut self, site: Site) -> Result<(), HostPattern> {
        let index = self.sites.len();
        for host in &site.hosts {
            let earlier = match host.as_str().as_bytes() {
                b"*" => self.for_any_other.replace(index),
                [b'*', suffix @ ..] => self.by_suffix.insert(suffix.into(), index),
                name => self.by_name.insert(name.into(), index),
            };
            if earlier.is_some_and(|earlier| earlier != index) {
                return Err(host.clone());
            }
        }
        self.sites.push(site);
        Ok(())
    }
}

impl Site {
    pub(crate) fn new(
        hosts: Vec<HostPattern>,
        purge_path: Option<PathPrefix>,
        layer: Layer,
        routes: Vec<(Matcher, Layer)>,
    ) -> Self {
        let route = |(matcher, own): (Matcher, Layer)| Route {
            matcher,
            rules: Arc::new(Layer::merge([&own, &layer])),
            layer: own,
        };
        let routes = routes.into_iter().map(route).collect();
        Self {
            hosts,
            purge_path,
            rules: Arc::new(Layer::merge([&layer])),
            layer,
            routes,
            combinations: RwLock::default(),
        }
    }

    /// The rules for a request's target.
    #[inline]
    pub fn rules(&self, target: &str) -> Cow<'_, Arc<Rules>> {
        if self.routes.is_empty() {
            return Cow::Borrowed(&self.rules);
        }
        let path = url::normalise_path(url::split_target(target).0.as_bytes());
        let matching = (0..).zip(&self.routes).filter(|(_, route)| route.matcher.matches(&path));
        match matching.map(|(index, _)| index).collect::<SmallVec<[u32; 8]>>()[..] {
            [] => Cow::Borrowed(&self.rules),
            [only] => Cow::Borrowed(&self.routes[only as usize].rules),
            ref several => Cow::Owned(self.combine(several)),
        }
    }

    /// For a target under the site's `purge_path`, the target that it asks to purge.
    #[inline]
    pub fn purge_target<'a>(&self, target: &'a str) -> Option<&'a str> {
        let prefix = self.purge_path.as_ref()?.as_str().trim_end_matches('/');
        target.strip_prefix(prefix).filter(|rest| rest.starts_with('/'))
    }

    fn combine(&self, routes: &[u32]) -> Arc<Rules> {
        if let Some(rules) = self.combinations.read().get(routes) {
            return rules.clone();
        }
        let layers = routes.iter().map(|index| &self.routes[*index as usize].layer);
        let rules = Arc::new(Layer::merge(layers.chain([&self.layer])));
        let mut combinations = self.combinations.write();
        if combinations.len() < MAX_COMBINATIONS {
            combinations.insert(routes.into(), rules.clone());
        }
        rules
    }
}

impl Matcher {
    #[inline]
    fn matches(&self, path: &[u8]) -> bool {
        self.path.as_ref().is_none_or(|prefix| prefix.covers(path))
            && (self.extensions.is_empty() || self.extensions.iter().any(|extension| extension.ends(path)))
            && self.pattern.as_ref().is_none_or(|pattern| pattern.0.is_match(path))
    }
}
