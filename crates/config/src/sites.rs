//! Routing: finds the site for a host, and the [`Rules`] for a request to that site.
//!
//! Several routes can match one request. Their settings are merged when that combination first occurs, and a bounded
//! number of combinations is kept.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, Index};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Request, Status};
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::condition::{Conditions, MatchInput, RouteInput};
use crate::prefilter::Prefilter;
use crate::rules::{Layer, Rules};
use crate::template::Destination;
use crate::value::{Extension, HostPattern, PathPrefix, Pattern};
use crate::{
    AccessLogPlan, Certificate, Cron, DocumentRoot, Guard, Handler, IdentityHeaders, Names, OriginPrefix,
    PoolId, ViewsApi, WriteRule,
};

/// How many combinations of routes a site keeps merged. Any further one is merged for each request.
const MAX_COMBINATIONS: usize = 1024;
/// All sites together keep `MAX_COMBINATIONS`, and this many more for each further site.
const COMBINATIONS_FOR_EACH: usize = 8;
/// The most memory that a site takes, in the plan and beside it while a reload reads the file again. The same goes for
/// a route.
const SITE_COST: usize = 20 << 10;
const ROUTE_COST: usize = 9 << 10;
/// The memory of a compiled pattern, with the usual size of its match cache.
const REGEX_COST: usize = 16 << 10;
const MAX_REWRITES: usize = 10;
const MAX_REWRITTEN: usize = 128 << 10;
/// Added to a route's index, this selects the route's `vary_layer` instead of its own layer.
const VARY_LAYER: u32 = 1 << 31;

/// All sites of a plan, indexed by host.
#[derive(Debug, Default)]
pub struct Sites {
    sites: Vec<Site>,
    by_name: HashMap<Box<[u8]>, usize>,
    /// The wildcard hosts, keyed by what follows the star.
    by_suffix: HashMap<Box<[u8]>, usize>,
    for_any_other: Option<usize>,
    /// For each CDN's host, the CDN's URL and the index of the site that it pulls from.
    cdns: HashMap<Box<[u8]>, Vec<(Url, usize)>>,
    spare_combinations: Arc<AtomicUsize>,
}

/// One site with its routes. It dereferences to its [`SiteSettings`].
#[derive(Debug)]
pub struct Site {
    /// The site's index in the file.
    pub id: usize,
    /// The headers that no client may send here, because a `forward_auth` sets them.
    pub identity_headers: IdentityHeaders,
    /// Whether any of its routes is `internal`.
    pub has_internal_route: bool,
    own: SiteSettings,
    layer: Layer,
    rules: Arc<Rules>,
    routes: Vec<CompiledRoute>,
    prefilter: Prefilter,
    combinations: RwLock<HashMap<Box<[u32]>, Arc<Rules>>>,
    /// How many more combinations all sites together may keep.
    spare_combinations: Arc<AtomicUsize>,
}

/// The settings that only a site can have.
#[derive(Debug)]
pub struct SiteSettings {
    pub hosts: Vec<HostPattern>,
    /// The name of the site's profile, for reports.
    pub profile: Option<String>,
    pub certificate: Certificate,
    /// Whether HTTP is redirected to HTTPS. With `None`, that begins once the site has a certificate that browsers
    /// trust.
    pub redirect_https: Option<bool>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
    /// The site's own access log, or else the top-level one.
    pub access_log: Option<AccessLogPlan>,
    /// Why the site is broken, and answers every request with 503. See [`crate::Tolerance`].
    pub fault: Option<String>,
    pub(crate) purge_path: Option<PathPrefix>,
    /// Whether purging a path also purges it with any query.
    pub purge_queries: bool,
    /// Parameters whose values stay out of the access log.
    pub secret_query: Names,
    pub cron: Option<Cron>,
    /// Whether the site or any of its routes has `cache.audit`.
    pub has_audit: bool,
    pub views_api: Option<ViewsApi>,
    pub writes: Vec<WriteRule>,
}

/// The result of matching a request against a site's routes.
pub struct Routed<'a, 'r> {
    pub rules: Cow<'a, Arc<Rules>>,
    /// The normalised path, after any rewrite.
    pub path: Cow<'r, [u8]>,
    /// What to ask the origin for, if a rewrite or `origin_path` has changed that.
    pub rewritten: Option<Box<Destination>>,
    /// Whether an `internal` route matches the URL before any rewrite, so that no client may ask for it.
    pub is_internal_url: bool,
}

/// Why a request cannot be routed.
#[derive(Debug, PartialEq)]
pub enum RouteError {
    /// There were too many rewrites. The text describes the route that would have made the next one.
    Loop(String),
    /// Captured text would have led out of the directory that a rewrite names, or the path would override
    /// `origin_prefix`.
    Escape,
    /// The host cannot stand for `$domain`.
    NoDomain,
    /// The rewritten path and query are longer than 128 kB.
    TooLong,
    /// The site has a [`SiteSettings::fault`].
    BrokenSite,
}

/// Indexes into a site's routes.
type Indexes = SmallVec<[u32; 8]>;

#[derive(Debug)]
struct CompiledRoute {
    matcher: Matcher,
    layer: Box<Layer>,
    /// The `Vary` and `private` that a response gets because the route's conditions were tested, whether or not they
    /// were met.
    vary_layer: Option<Box<Layer>>,
    /// The rules for a request that matches only this route. They are merged on first use, because most routes of a
    /// long list are never used.
    rules: OnceLock<Arc<Rules>>,
}

/// What a route matches. Every part that is set must match.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matcher {
    /// The route's line in the configuration file, or `None` if it comes from a profile file.
    pub line: Option<usize>,
    /// The name of that file, unless it is the main one.
    pub included_file: Option<Box<str>>,
    pub path: Option<PathPrefix>,
    pub pattern: Option<Pattern>,
    pub extensions: Vec<Extension>,
    pub conditions: Option<Arc<Conditions>>,
}

impl Sites {
    /// The site for a host, which is in lower case and has no port. An exact name wins, then the longest wildcard, then
    /// `*`.
    #[inline]
    pub fn find(&self, host: &[u8]) -> Option<&Site> {
        let by_suffix = || {
            let dots = if self.by_suffix.is_empty() { 0..0 } else { 1..host.len() };
            dots.filter(|at| host[*at] == b'.').find_map(|at| self.by_suffix.get(&host[at..]))
        };
        let index = self.by_name.get(host).or_else(by_suffix).or(self.for_any_other.as_ref())?;
        Some(&self.sites[*index])
    }

    /// The site of the host that a request names.
    #[inline]
    pub fn for_request(&self, request: &Request) -> Option<&Site> {
        let host = url::host_of(request.authority());
        if host.iter().any(u8::is_ascii_uppercase) {
            self.find(&host.to_ascii_lowercase())
        } else {
            self.find(host)
        }
    }

    /// The sites in the file's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Site> {
        self.sites.iter()
    }

    /// Marks a site as broken, for a cause that only the server can find. An earlier cause stays.
    pub fn set_broken(&mut self, id: usize, cause: String) {
        self.sites[id].own.fault.get_or_insert(cause);
    }

    /// Gives a site a certificate of the local authority, in the place of files that cannot be used.
    pub fn use_local_certificate(&mut self, id: usize) {
        self.sites[id].own.certificate = Certificate::Local;
    }

    /// Adds a site. The error is a host that another site already has.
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
        for cdn in layers.filter_map(|layer| layer.plain.assets.cdn()) {
            let host = cdn.host().to_ascii_lowercase().into_bytes();
            self.cdns.entry(host.into()).or_default().push((cdn.clone(), index));
        }
        self.sites.push(site);
        Ok(())
    }

    /// Sets each site's `identity_headers`, once all sites have been added. An application trusts those headers
    /// whichever site a request has come through, so they are also removed on the other sites that use its pool.
    pub(crate) fn find_identity_headers(&mut self) {
        let pools = |site: &Site| -> Vec<usize> {
            site.layers().filter_map(|layer| Some(layer.pool.as_ref()?.as_ref()?.id.0)).collect()
        };
        let mut guarded = Vec::new();
        for site in &self.sites {
            for guard in site.layers().flat_map(|layer| &layer.guards) {
                if let Guard::ForwardAuth(service) = &**guard {
                    guarded.push((site.id, pools(site), service.clone()));
                }
            }
        }
        for site in &mut self.sites {
            let own = pools(site);
            for (id, theirs, service) in &guarded {
                if *id == site.id || theirs.iter().any(|pool| own.contains(pool)) {
                    site.identity_headers.add(&service.headers);
                }
            }
        }
    }

    /// The memory to set aside for the sites, their routes and their patterns.
    pub fn footprint(&self) -> usize {
        let matchers = || self.sites.iter().flat_map(|site| &site.routes).map(|route| &route.matcher);
        let compiled = matchers().flat_map(Matcher::patterns).filter(|pattern| pattern.is_compiled());
        let regexes = compiled.map(Pattern::as_str).collect::<HashSet<_>>().len();
        self.sites.len() * SITE_COST + matchers().count() * ROUTE_COST + regexes * REGEX_COST
    }

    /// Whether any site or route has `assets.cdn`.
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

/// Finds a site by its `id`.
impl Index<usize> for Sites {
    type Output = Site;

    #[inline]
    fn index(&self, id: usize) -> &Site {
        &self.sites[id]
    }
}

impl Site {
    pub(crate) fn new(own: SiteSettings, mut layer: Layer, mut routes: Vec<(Matcher, Box<Layer>)>) -> Self {
        routes.iter_mut().enumerate().for_each(|(index, (_, own))| own.route_index = Some(index));
        layer.asset_routes = describe_assets(&layer, &routes);
        layer.site_digest = crate::stamp::site_digest(routes.iter().map(|(_, own)| &**own).chain([&layer]));
        let prefilter = Prefilter::of(routes.iter().map(|(matcher, _)| matcher));
        let route = |(matcher, own): (Matcher, Box<Layer>)| CompiledRoute {
            vary_layer: matcher.conditions.as_deref().and_then(|conditions| vary_layer(conditions, &own)),
            matcher,
            rules: OnceLock::new(),
            layer: own,
        };
        let has_internal_route = routes.iter().any(|(_, own)| own.is_internal);
        let routes = routes.into_iter().map(route).collect();
        Self {
            id: 0,
            identity_headers: IdentityHeaders::default(),
            has_internal_route,
            own,
            rules: Arc::new(Layer::merge(&[&layer], &[])),
            layer,
            routes,
            prefilter,
            combinations: RwLock::default(),
            spare_combinations: Arc::default(),
        }
    }

    /// Matches a request against the routes, and again after each rewrite.
    ///
    /// The guards of the routes that match along the way all apply, and so do those that match another reading of the
    /// path.
    #[inline]
    pub fn route<'r>(&self, input: &RouteInput<'r>) -> Result<Routed<'_, 'r>, RouteError> {
        let sent = url::split_target(input.target).0.as_bytes();
        let (rules, path) = (Cow::Borrowed(&self.rules), url::normalise_path(sent));
        let mut routed = Routed { rules, path, rewritten: None, is_internal_url: false };
        if self.routes.is_empty() {
            return Ok(routed);
        }
        let (mut applying, mut guarding, mut may_rewrite) = (Indexes::new(), Indexes::new(), true);
        if matches!(routed.path, Cow::Owned(_)) {
            // The origin gets the path as it was sent, and may resolve `/private/../` differently.
            for path in &url::other_readings(sent) {
                let matching = self.matching(MatchInput { input, path, is_rewritten: false }, &mut guarding);
                routed.is_internal_url |= self.has_internal(&matching);
                guarding.extend(matching);
            }
        }
        loop {
            let stage = MatchInput { input, path: &routed.path, is_rewritten: routed.rewritten.is_some() };
            let matching = self.matching(stage, &mut guarding);
            routed.is_internal_url |= applying.is_empty() && self.has_internal(&matching);
            let is_rewrite =
                |index: &u32| matches!(self.layer_of(*index).handler, Some(Handler::Rewrite(..)));
            let first = matching.iter().find(|index| {
                self.layer_of(**index).handler.is_some() && (may_rewrite || !is_rewrite(index))
            });
            let Some((index, Some(Handler::Rewrite(to, is_last)))) =
                first.map(|index| (*index, &self.layer_of(*index).handler))
            else {
                if let Some(to) = first.and_then(|index| self.layer_of(*index).origin_path.as_ref()) {
                    routed.ask_for(to.expand(input.with_path(&routed.path)).ok_or(RouteError::Escape)?)?;
                }
                applying.extend(matching.iter().copied().filter(|index| !is_rewrite(index)));
                guarding.extend(matching.into_iter().filter(is_rewrite));
                break;
            };
            if applying.len() == MAX_REWRITES {
                return Err(RouteError::Loop(to.matcher.to_string()));
            }
            routed.follow(to.expand(input.with_path(&routed.path)).ok_or(RouteError::Escape)?)?;
            applying.push(index);
            guarding.extend(matching);
            may_rewrite = !is_last;
        }
        guarding.retain(|index| *index >= VARY_LAYER || !self.layer_of(*index).guards.is_empty());
        guarding.sort_unstable();
        guarding.dedup();
        routed.rules = self.combine(applying, &guarding);
        Ok(routed)
    }

    /// The rules for a URL that no client has requested. See [`Site::rules_for`].
    pub fn rules(&self, host: &[u8], target: &str) -> Arc<Rules> {
        self.rules_for(&RouteInput::url(host, target))
    }

    /// The rules for a request, or the site's own rules if routing fails.
    pub fn rules_for(&self, input: &RouteInput) -> Arc<Rules> {
        self.route(input).map_or_else(|_| self.rules.clone(), |routed| routed.rules.into_owned())
    }

    /// The site's first host, by which reports call it.
    pub fn name(&self) -> &str {
        self.hosts[0].as_str()
    }

    /// The rules for a request that matches no route.
    pub fn own_rules(&self) -> &Rules {
        &self.rules
    }

    /// The pools that the site, its routes and its guards ask. One may be listed more than once.
    pub fn pools(&self) -> impl Iterator<Item = PoolId> {
        let layers = self.routes.iter().map(|route| &*route.layer).chain([&self.layer]);
        layers.flat_map(|layer| {
            let of_guards = layer.guards.iter().filter_map(|guard| match &**guard {
                Guard::ForwardAuth(service) => Some(service.pool),
                _ => None,
            });
            of_guards.chain(layer.pool.iter().flatten().map(|pool| pool.id))
        })
    }

    /// Whether the site or any of its routes has `challenge = true`.
    pub fn has_challenge(&self) -> bool {
        self.rules.challenge || self.routes.iter().any(|route| route.layer.plain.challenge == Some(true))
    }

    /// The site's own `origin_prefix`, whatever its routes say.
    pub fn prefix(&self) -> Option<&OriginPrefix> {
        self.rules.prefix.as_ref()
    }

    /// The guards of the routes that match a further normalised path of a request, such as the real name of its file.
    pub fn guards_of<'s, 'r>(
        &'s self,
        path: &'r [u8],
        input: &'r RouteInput<'r>,
        is_rewritten: bool,
    ) -> impl Iterator<Item = &'s Arc<Guard>> + use<'s, 'r> {
        let stage = MatchInput { input, path, is_rewritten };
        let mut layers = SmallVec::<[&Layer; 8]>::new();
        self.prefilter.for_each(path, |index| {
            let route = &self.routes[index as usize];
            if !route.layer.guards.is_empty() && route.matcher.matches(path) {
                let is_out = route.is_met(stage) == Some(false);
                layers.extend(if is_out { route.vary_layer_at(stage) } else { Some(&*route.layer) });
            }
        });
        layers.into_iter().flat_map(|layer| &layer.guards)
    }

    /// Whether an `internal` route matches a further normalised path of a request, such as the real name of its file.
    #[inline]
    pub fn is_internal(&self, path: &[u8], input: &RouteInput) -> bool {
        let stage = MatchInput { input, path, is_rewritten: false };
        self.has_internal_route && self.has_internal(&self.matching(stage, &mut Indexes::new()))
    }

    /// Each `root` and `alias` of the routes, and then the site's own.
    pub fn roots(&self) -> impl Iterator<Item = &DocumentRoot> {
        self.layers().filter_map(|layer| layer.root.as_ref()?.as_ref())
    }

    /// The pairs of routes in which the later one's `origin_prefix` or `site_path` also applies to the earlier one's
    /// pool, although it seems meant for another. Each route is given as a phrase.
    pub fn misplaced_prefixes(&self) -> Vec<(String, String)> {
        let pool =
            |layer: &Layer| layer.pool.as_ref().or(self.layer.pool.as_ref())?.as_ref().map(|pool| pool.id);
        let mut pairs = Vec::new();
        for (index, later) in self.routes.iter().enumerate() {
            let (prefix, site_path) = (later.layer.plain.origin_prefix.path(), &later.layer.plain.site_path);
            if prefix.is_none() && site_path.is_none() {
                continue;
            }
            for CompiledRoute { matcher, layer, .. } in &self.routes[..index] {
                let inherits = (prefix.is_some() && layer.plain.origin_prefix.path().is_none())
                    || (site_path.is_some() && layer.plain.site_path.is_none());
                let is_for_another = pool(layer) != pool(&later.layer) || prefix == Some("");
                let has_own_pool =
                    matches!((&layer.handler, &layer.pool), (Some(Handler::Serve), Some(Some(_))));
                if has_own_pool && inherits && is_for_another && matcher.may_overlap(&later.matcher) {
                    pairs.push((matcher.to_string(), later.matcher.to_string()));
                }
            }
        }
        pairs
    }

    /// The status and body, if a route's `respond` answers this normalised path with an error.
    pub fn refusal_of(
        &self,
        path: &[u8],
        input: &RouteInput,
        is_rewritten: bool,
    ) -> Option<(Status, &Arc<[u8]>)> {
        let matching = self.matching(MatchInput { input, path, is_rewritten }, &mut Indexes::new());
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

    /// The routes that match. `guarding` gets the routes whose conditions are undecided, and the vary layers that
    /// apply.
    #[inline]
    fn matching(&self, stage: MatchInput, guarding: &mut Indexes) -> Indexes {
        let mut matching = Indexes::new();
        self.prefilter.for_each(stage.path, |index| {
            let route = &self.routes[index as usize];
            if !route.matcher.matches(stage.path) {
                return;
            }
            match route.is_met(stage) {
                Some(true) => matching.push(index),
                Some(false) => {}
                None => guarding.push(index),
            }
            if route.vary_layer_at(stage).is_some() {
                guarding.push(index + VARY_LAYER);
            }
        });
        matching
    }

    #[inline]
    fn has_internal(&self, matching: &[u32]) -> bool {
        self.has_internal_route && matching.iter().any(|index| self.layer_of(*index).is_internal)
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.routes.iter().map(|route| &*route.layer).chain([&self.layer])
    }

    fn layer_of(&self, index: u32) -> &Layer {
        let route = &self.routes[(index % VARY_LAYER) as usize];
        if index >= VARY_LAYER { route.vary_layer.as_ref().unwrap_or(&route.layer) } else { &route.layer }
    }

    /// The merged rules for these routes, from the site's store of combinations if they are there.
    #[inline]
    fn combine(&self, mut applying: Indexes, guarding: &[u32]) -> Cow<'_, Arc<Rules>> {
        match (&applying[..], guarding) {
            ([], []) => return Cow::Borrowed(&self.rules),
            ([only], []) => {
                let CompiledRoute { rules, layer, .. } = &self.routes[*only as usize];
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

impl CompiledRoute {
    #[inline]
    fn is_met(&self, stage: MatchInput) -> Option<bool> {
        let Some(conditions) = &self.matcher.conditions else { return Some(true) };
        conditions.hold(&self.matcher, stage)
    }

    #[inline]
    fn vary_layer_at(&self, stage: MatchInput) -> Option<&Layer> {
        let (vary_layer, conditions) = (self.vary_layer.as_deref()?, self.matcher.conditions.as_ref()?);
        (!conditions.exclude_url(&self.matcher, stage)).then_some(vary_layer)
    }
}

/// The layer that keeps a downstream cache from giving one visitor's response to another who would have been routed
/// differently. Such a cache can vary on headers but not on addresses, and cannot be trusted with a guard.
fn vary_layer(conditions: &Conditions, own: &Layer) -> Option<Box<Layer>> {
    let vary: Vec<_> = conditions.headers().map(str::to_owned).collect();
    let is_private = conditions.ask_address()
        || (!vary.is_empty() && own.guards.iter().any(|guard| guard.keeps_anyone_out()));
    let guards = Vec::from_iter(is_private.then(|| Arc::new(Guard::Private)));
    (is_private || !vary.is_empty()).then(|| Box::new(Layer { guards, vary, ..Layer::default() }))
}

/// The text for [`Layer::asset_routes`].
fn describe_assets(site: &Layer, routes: &[(Matcher, Box<Layer>)]) -> String {
    let describe = |layer: &Layer| {
        let is_closed = layer.guards.iter().any(|guard| guard.keeps_anyone_out());
        layer.plain.assets.describe() + if is_closed { "guarded\n" } else { "" }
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

impl Routed<'_, '_> {
    fn follow(&mut self, next: Destination) -> Result<(), RouteError> {
        self.path = Cow::Owned(url::normalise_path(next.path.as_bytes()).into_owned());
        self.ask_for(next)
    }

    fn ask_for(&mut self, mut next: Destination) -> Result<(), RouteError> {
        if let Some(earlier) = self.rewritten.take()
            && next.keeps_query
        {
            next.keeps_query = earlier.keeps_query;
            let separator = if next.query.is_empty() || earlier.query.is_empty() { "" } else { "&" };
            next.query.extend([separator, &earlier.query]);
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
        let pattern = self.pattern.as_ref().map(ToString::to_string);
        let what = pattern.or_else(|| self.path.as_ref().map(ToString::to_string));
        let extensions = || self.extensions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let place = match (self.line, &self.included_file) {
            (None, _) => "in the site's profile".into(),
            (Some(line), None) => format!("on line {line}"),
            (Some(line), Some(file)) => format!("on line {line} of {file}"),
        };
        match what.unwrap_or_else(extensions).as_str() {
            "" => write!(f, "the route {place}"),
            what => write!(f, "the route for `{what}` {place}"),
        }
    }
}

impl Matcher {
    /// The text for [`Layer::branch`]. It leaves out the line number, so that the cache survives an edit elsewhere in
    /// the file.
    pub(crate) fn branch(&self) -> Option<String> {
        let conditions = self.conditions.as_ref().filter(|conditions| conditions.split_key())?;
        let parts = (self.path.iter().map(ToString::to_string))
            .chain(self.pattern.iter().map(ToString::to_string))
            .chain(self.extensions.iter().map(ToString::to_string));
        Some(parts.chain([conditions.text.clone()]).collect::<Vec<_>>().join("\n"))
    }

    /// Whether both could match one request, as far as their `path` keys tell.
    fn may_overlap(&self, other: &Self) -> bool {
        let (Some(own), Some(theirs)) = (&self.path, &other.path) else { return true };
        own.covers(theirs.as_bytes()) || theirs.covers(own.as_bytes())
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
