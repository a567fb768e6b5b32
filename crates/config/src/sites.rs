//! From a host to its site, and from a path to its rules.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use forecourt_wire::Status;
use forecourt_wire::url::{self, Url};
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::condition::{Conditions, RouteInput, Stage};
use crate::rules::{Layer, Rules};
use crate::shortlist::Shortlist;
use crate::template::Destination;
use crate::value::{Extension, HostPattern, PathPrefix, Pattern};
use crate::{Certificate, Cron, Guard, Handler, Names, Networks, OriginPrefix, ViewsApi, WriteRule};

/// How many combinations of routes a site keeps merged. Any further one is merged for each request.
const MAX_COMBINATIONS: usize = 1024;
/// All sites together keep that many, and this many more for each.
const COMBINATIONS_FOR_EACH: usize = 8;
/// The memory that each takes at most: in the plan, and beside it while a reload reads the file again.
const SITE_COST: usize = 20 << 10;
const ROUTE_COST: usize = 9 << 10;
/// With what it usually remembers of its matches.
const REGEX_COST: usize = 16 << 10;
const MAX_REWRITES: usize = 10;
const MAX_REWRITTEN: usize = 128 << 10;
/// Added to a route's index, it means the route's shadow.
const SHADOW: u32 = 1 << 31;

#[derive(Debug, Default)]
pub struct Sites {
    sites: Vec<Site>,
    by_name: HashMap<Box<[u8]>, usize>,
    /// Keyed by what follows the star.
    by_suffix: HashMap<Box<[u8]>, usize>,
    for_any_other: Option<usize>,
    /// By its host, each CDN and the site that it pulls from.
    cdns: HashMap<Box<[u8]>, Vec<(Url, usize)>>,
    spare_combinations: Arc<AtomicUsize>,
}

#[derive(Debug)]
pub struct Site {
    /// Its place in the file, from zero.
    pub id: usize,
    own: SiteSettings,
    layer: Layer,
    rules: Arc<Rules>,
    routes: Vec<Route>,
    shortlist: Shortlist,
    combinations: RwLock<HashMap<Box<[u32]>, Arc<Rules>>>,
    /// How many more all sites may keep.
    spare_combinations: Arc<AtomicUsize>,
}

/// What a site says that a route cannot.
#[derive(Debug)]
pub struct SiteSettings {
    pub hosts: Vec<HostPattern>,
    /// Only for reports.
    pub profile: Option<String>,
    pub certificate: Certificate,
    /// If not set, it is done once the site has a certificate that browsers trust.
    pub redirect_https: Option<bool>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
    pub(crate) purge_path: Option<PathPrefix>,
    /// Purging a path also purges it with any query.
    pub purge_queries: bool,
    /// Parameters whose values stay out of the access log.
    pub secret_query: Names,
    pub cron: Option<Cron>,
    pub views_api: Option<ViewsApi>,
    pub writes: Vec<WriteRule>,
}

/// What the routes make of a request.
pub struct Routed<'a> {
    pub rules: Cow<'a, Arc<Rules>>,
    /// Normalised, and after any rewrite.
    pub path: Cow<'a, [u8]>,
    pub rewritten: Option<Box<Destination>>,
}

#[derive(Debug, PartialEq)]
pub enum RouteError {
    /// It describes the route that would have rewritten once too often.
    Loop(String),
    /// Captured text would have led out of the place that a rewrite names, or the path would steer `origin_prefix`.
    Escape,
    /// The host cannot stand for `$domain`.
    NoDomain,
    TooLong,
}

/// Places in a site's routes.
type Indexes = SmallVec<[u32; 8]>;

#[derive(Debug)]
struct Route {
    matcher: Matcher,
    layer: Box<Layer>,
    /// What it means for a response that the route's conditions were looked at, met or not.
    shadow: Option<Box<Layer>>,
    /// For when no other route matches too. Most of a long list is never asked for, so it is merged on first use.
    rules: OnceLock<Arc<Rules>>,
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matcher {
    /// The route's line in the configuration file, or `None` if it comes from a profile file.
    pub line: Option<usize>,
    pub path: Option<PathPrefix>,
    pub pattern: Option<Pattern>,
    pub extensions: Vec<Extension>,
    pub conditions: Option<Arc<Conditions>>,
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
    pub(crate) fn add(&mut self, mut site: Site) -> Result<(), HostPattern> {
        let index = self.sites.len();
        (site.id, site.spare_combinations) = (index, self.spare_combinations.clone());
        self.spare_combinations
            .fetch_add(if index == 0 { MAX_COMBINATIONS } else { COMBINATIONS_FOR_EACH }, Relaxed);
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
        let layers = site.routes.iter().map(|route| &*route.layer).chain([&site.layer]);
        for cdn in layers.filter_map(|layer| layer.assets.cdn()) {
            let host = cdn.host().to_ascii_lowercase().into_bytes();
            self.cdns.entry(host.into()).or_default().push((cdn.clone(), index));
        }
        self.sites.push(site);
        Ok(())
    }

    /// The memory to set aside for them.
    pub fn footprint(&self) -> usize {
        let matchers = || self.sites.iter().flat_map(|site| &site.routes).map(|route| &route.matcher);
        let compiled = matchers().flat_map(Matcher::patterns).filter(|pattern| pattern.is_compiled());
        let regexes = compiled.map(Pattern::as_str).collect::<HashSet<_>>().len();
        self.sites.len() * SITE_COST + matchers().count() * ROUTE_COST + regexes * REGEX_COST
    }

    #[inline]
    pub fn has_cdn(&self) -> bool {
        !self.cdns.is_empty()
    }

    /// The site whose CDN has this host and port, unless a site lists that host as its own.
    pub fn behind_cdn(&self, authority: &[u8]) -> Option<&Site> {
        let is_meant = |cdn: &Url| {
            let asked = if cdn.authority == cdn.host() { url::host_of(authority) } else { authority };
            asked.eq_ignore_ascii_case(cdn.authority.as_bytes())
                && !self.by_name.contains_key(cdn.host().as_bytes())
        };
        let host =
            SmallVec::<[u8; 128]>::from_iter(url::host_of(authority).iter().map(u8::to_ascii_lowercase));
        self.cdns.get(&host[..])?.iter().find(|(cdn, _)| is_meant(cdn)).map(|(_, index)| &self.sites[*index])
    }
}

impl Site {
    pub(crate) fn new(own: SiteSettings, mut layer: Layer, mut routes: Vec<(Matcher, Box<Layer>)>) -> Self {
        routes.iter_mut().enumerate().for_each(|(place, (_, own))| own.place = Some(place));
        layer.asset_routes = describe_assets(&layer, &routes);
        layer.site_digest = crate::stamp::site_digest(routes.iter().map(|(_, own)| &**own).chain([&layer]));
        let shortlist = Shortlist::of(routes.iter().map(|(matcher, _)| matcher));
        let route = |(matcher, own): (Matcher, Box<Layer>)| Route {
            shadow: matcher.conditions.as_deref().and_then(|conditions| shadow(conditions, &own)),
            matcher,
            rules: OnceLock::new(),
            layer: own,
        };
        let routes = routes.into_iter().map(route).collect();
        Self {
            id: 0,
            own,
            rules: Arc::new(Layer::merge(&[&layer], &[])),
            layer,
            routes,
            shortlist,
            combinations: RwLock::default(),
            spare_combinations: Arc::default(),
        }
    }

    /// Matches the routes, and again after each rewrite.
    #[inline]
    pub fn route<'a>(&'a self, input: &RouteInput<'a>) -> Result<Routed<'a>, RouteError> {
        let sent = url::split_target(input.target).0.as_bytes();
        let mut routed =
            Routed { rules: Cow::Borrowed(&self.rules), path: url::normalise_path(sent), rewritten: None };
        if self.routes.is_empty() {
            return Ok(routed);
        }
        let (mut applying, mut guarding, mut may_rewrite) = (Indexes::new(), Indexes::new(), true);
        if matches!(routed.path, Cow::Owned(_)) {
            // The origin gets the path as it was sent, and may not read `/private/../` as we do.
            for path in &url::other_readings(sent) {
                let matching = self.matching(Stage { input, path, is_rewritten: false }, &mut guarding);
                guarding.extend(matching);
            }
        }
        loop {
            let stage = Stage { input, path: &routed.path, is_rewritten: routed.rewritten.is_some() };
            let matching = self.matching(stage, &mut guarding);
            let is_rewrite =
                |index: &u32| matches!(self.layer_of(*index).handler, Some(Handler::Rewrite(..)));
            let first = matching.iter().find(|index| {
                self.layer_of(**index).handler.is_some() && (may_rewrite || !is_rewrite(index))
            });
            let Some((index, Some(Handler::Rewrite(jump, is_last)))) =
                first.map(|index| (*index, &self.layer_of(*index).handler))
            else {
                if let Some(jump) = first.and_then(|index| self.layer_of(*index).origin_path.as_ref()) {
                    routed.ask_for(jump.from(input.with_path(&routed.path)).ok_or(RouteError::Escape)?)?;
                }
                applying.extend(matching.iter().copied().filter(|index| !is_rewrite(index)));
                guarding.extend(matching.into_iter().filter(is_rewrite));
                break;
            };
            if applying.len() == MAX_REWRITES {
                return Err(RouteError::Loop(jump.matcher.to_string()));
            }
            routed.follow(jump.from(input.with_path(&routed.path)).ok_or(RouteError::Escape)?)?;
            applying.push(index);
            guarding.extend(matching);
            may_rewrite = !is_last;
        }
        guarding.retain(|index| *index >= SHADOW || !self.layer_of(*index).guards.is_empty());
        guarding.sort_unstable();
        guarding.dedup();
        routed.rules = self.combine(applying, &guarding);
        Ok(routed)
    }

    /// The rules for a target, or the site's own if its rewrites lead nowhere.
    pub fn rules(&self, host: &[u8], target: &str) -> Arc<Rules> {
        self.rules_for(&RouteInput::url(host, target))
    }

    pub fn rules_for(&self, input: &RouteInput) -> Arc<Rules> {
        self.route(input).map_or_else(|_| self.rules.clone(), |routed| routed.rules.into_owned())
    }

    /// Its first host, which reports call it by.
    pub fn name(&self) -> &str {
        self.hosts[0].as_str()
    }

    /// What applies where no route matches.
    pub fn own_rules(&self) -> &Rules {
        &self.rules
    }

    /// The site's own, whatever its routes say.
    pub fn prefix(&self) -> Option<&OriginPrefix> {
        self.rules.prefix.as_ref()
    }

    /// The guards of the routes that match another normalised path that a request leads to.
    pub fn guards_of<'s, 'r>(
        &'s self,
        path: &'r [u8],
        input: &'r RouteInput<'r>,
        is_rewritten: bool,
    ) -> impl Iterator<Item = &'s Arc<Guard>> + use<'s, 'r> {
        let stage = Stage { input, path, is_rewritten };
        let mut layers = SmallVec::<[&Layer; 8]>::new();
        self.shortlist.for_each(path, |index| {
            let route = &self.routes[index as usize];
            if !route.layer.guards.is_empty() && route.matcher.matches(path) {
                let is_out = route.is_met(stage) == Some(false);
                layers.extend(if is_out { route.shadow_at(stage) } else { Some(&*route.layer) });
            }
        });
        layers.into_iter().flat_map(|layer| &layer.guards)
    }

    /// The error with which a route's `respond` answers a normalised path.
    pub fn refusal_of(
        &self,
        path: &[u8],
        input: &RouteInput,
        is_rewritten: bool,
    ) -> Option<(Status, &Arc<[u8]>)> {
        let matching = self.matching(Stage { input, path, is_rewritten }, &mut Indexes::new());
        match matching.into_iter().find_map(|index| self.layer_of(index).handler.as_ref())? {
            Handler::Fixed(status, body) if status.0 >= 400 => Some((*status, body)),
            _ => None,
        }
    }

    /// For a target under the site's `purge_path`, the target that it asks to purge.
    #[inline]
    pub fn purge_target<'a>(&self, target: &'a str) -> Option<&'a str> {
        let prefix = self.purge_path.as_ref()?.as_str().trim_end_matches('/');
        target.strip_prefix(prefix).filter(|rest| rest.starts_with('/'))
    }

    /// `guarding` gets the shadows, and the routes that may match for all we know.
    #[inline]
    fn matching(&self, stage: Stage, guarding: &mut Indexes) -> Indexes {
        let mut matching = Indexes::new();
        self.shortlist.for_each(stage.path, |index| {
            let route = &self.routes[index as usize];
            if !route.matcher.matches(stage.path) {
                return;
            }
            match route.is_met(stage) {
                Some(true) => matching.push(index),
                Some(false) => {}
                None => guarding.push(index),
            }
            if route.shadow_at(stage).is_some() {
                guarding.push(index + SHADOW);
            }
        });
        matching
    }

    fn layer_of(&self, index: u32) -> &Layer {
        let route = &self.routes[(index % SHADOW) as usize];
        route.shadow.as_deref().filter(|_| index >= SHADOW).unwrap_or(&route.layer)
    }

    #[inline]
    fn combine(&self, mut applying: Indexes, guarding: &[u32]) -> Cow<'_, Arc<Rules>> {
        match (&applying[..], guarding) {
            ([], []) => return Cow::Borrowed(&self.rules),
            ([only], []) => {
                let Route { rules, layer, .. } = &self.routes[*only as usize];
                return Cow::Borrowed(
                    rules.get_or_init(|| Arc::new(Layer::merge(&[layer, &self.layer], &[]))),
                );
            }
            _ => {}
        }
        let count = applying.len();
        applying.extend([u32::MAX].into_iter().chain(guarding.iter().copied()));
        if let Some(rules) = self.combinations.read().get(&applying[..]) {
            return Cow::Owned(rules.clone());
        }
        let layers = |indexes: &[u32]| indexes.iter().map(|index| self.layer_of(*index)).collect::<Vec<_>>();
        let rules = Arc::new(Layer::merge(
            &[layers(&applying[..count]), vec![&self.layer]].concat(),
            &layers(guarding),
        ));
        let mut combinations = self.combinations.write();
        let take_one =
            || self.spare_combinations.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1));
        if combinations.len() < MAX_COMBINATIONS && take_one().is_ok() {
            combinations.insert(applying[..].into(), rules.clone());
        }
        Cow::Owned(rules)
    }
}

impl Route {
    #[inline]
    fn is_met(&self, stage: Stage) -> Option<bool> {
        self.matcher
            .conditions
            .as_ref()
            .map_or(Some(true), |conditions| conditions.hold(&self.matcher, stage))
    }

    #[inline]
    fn shadow_at(&self, stage: Stage) -> Option<&Layer> {
        let (shadow, conditions) = (self.shadow.as_deref()?, self.matcher.conditions.as_ref()?);
        (!conditions.exclude_url(&self.matcher, stage)).then_some(shadow)
    }
}

/// A cache further on must not give what one visitor got to another who would have fared differently. It can go by
/// headers, but not by addresses, and is not to be trusted with a guard.
fn shadow(conditions: &Conditions, own: &Layer) -> Option<Box<Layer>> {
    let vary: Vec<_> = conditions.headers().map(str::to_owned).collect();
    let is_private =
        conditions.ask_address() || (!vary.is_empty() && own.guards.iter().any(|guard| guard.is_exclusive()));
    // This guard turns nobody away, but marks the response `private`.
    let guards = Vec::from_iter(is_private.then(|| Arc::new(Guard::Deny(Networks::default()))));
    (is_private || !vary.is_empty()).then(|| Box::new(Layer { guards, vary, ..Layer::default() }))
}

fn describe_assets(site: &Layer, routes: &[(Matcher, Box<Layer>)]) -> String {
    let describe = |layer: &Layer| {
        let is_closed = layer.guards.iter().any(|guard| guard.is_exclusive());
        layer.assets.describe() + if is_closed { "guarded\n" } else { "" }
    };
    let mut text = describe(site);
    for (Matcher { path, pattern, extensions, .. }, layer) in
        routes.iter().filter(|(_, layer)| !describe(layer).is_empty())
    {
        text.extend(path.iter().map(|path| format!("{path} ")));
        text.extend(pattern.iter().map(|pattern| format!("{pattern} ")));
        text.extend(extensions.iter().map(|extension| format!("{extension} ")));
        text += &describe(layer);
    }
    text
}

impl Deref for Site {
    type Target = SiteSettings;

    fn deref(&self) -> &SiteSettings {
        &self.own
    }
}

impl Routed<'_> {
    fn follow(&mut self, next: Destination) -> Result<(), RouteError> {
        self.path = Cow::Owned(url::normalise_path(next.path.as_bytes()).into_owned());
        self.ask_for(next)
    }

    fn ask_for(&mut self, mut next: Destination) -> Result<(), RouteError> {
        if let Some(earlier) = self.rewritten.take().filter(|_| next.keeps_query) {
            next.keeps_query = earlier.keeps_query;
            next.query = [next.query, earlier.query]
                .into_iter()
                .filter(|query| !query.is_empty())
                .collect::<Vec<_>>()
                .join("&");
        }
        if next.path.len() + next.query.len() > MAX_REWRITTEN {
            return Err(RouteError::TooLong);
        }
        self.rewritten = Some(Box::new(next));
        Ok(())
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = self
            .pattern
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| self.path.as_ref().map(ToString::to_string));
        let extensions = || self.extensions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let place = self.line.map_or("in the site's profile".into(), |line| format!("on line {line}"));
        match what.unwrap_or_else(extensions).as_str() {
            "" => write!(f, "the route {place}"),
            what => write!(f, "the route for `{what}` {place}"),
        }
    }
}

impl Matcher {
    /// It does not hold the line, so that the cache outlasts an edit elsewhere in the file.
    pub(crate) fn branch(&self) -> Option<String> {
        let conditions = self.conditions.as_ref().filter(|conditions| conditions.split_key())?;
        let parts = (self.path.iter().map(ToString::to_string))
            .chain(self.pattern.iter().map(ToString::to_string))
            .chain(self.extensions.iter().map(ToString::to_string));
        Some(parts.chain([conditions.text.clone()]).collect::<Vec<_>>().join("\n"))
    }

    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.pattern.iter().chain(self.conditions.iter().flat_map(|conditions| conditions.patterns()))
    }

    #[inline]
    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        self.path.as_ref().is_none_or(|prefix| prefix.covers(path))
            && (self.extensions.is_empty() || self.extensions.iter().any(|extension| extension.ends(path)))
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(path))
    }
}
