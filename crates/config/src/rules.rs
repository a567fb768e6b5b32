//! The settings that apply to one request, and how those of routes and sites merge into them.

use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::Status;

use crate::assets::{AssetTable, Assets};
use crate::cache::{CachePolicy, CacheTable};
use crate::guard::Guard;
use crate::handler::{DocumentRoot, Handler, RouteTemplate};
use crate::header_edits::{EditTable, HeaderEdits};
use crate::job::JobRule;
use crate::origin_prefix::{OriginPrefix, PrefixTable, SitePath};
use crate::profile::Setting;
use crate::stamp::{Merged, Stamp};
use crate::value::{Names, Short, Size, Statuses};
use crate::{LearnedCookies, PoolId};

pub(crate) const MAX_BODY: Size = Size(10 << 30);

#[derive(Debug)]
pub struct Rules {
    /// The places of the site's routes that these come from, the strongest first.
    pub routes: Vec<usize>,
    /// Those of further routes, of which only the guards apply.
    pub guarding_routes: Vec<usize>,
    pub handler: Handler,
    pub pool: Option<PoolId>,
    pub files: Option<Arc<FileRules>>,
    pub prefix: Option<OriginPrefix>,
    /// In the order in which to check them.
    pub guards: Vec<Arc<Guard>>,
    pub job: Option<JobRule>,
    /// If not set, only responses that name their item are counted.
    pub count: Option<bool>,
    /// The parameters that tell one counted item from another.
    pub count_query: Names,
    pub cache: CachePolicy,
    /// `None` if all of it is off.
    pub assets: Option<Arc<Assets>>,
    pub max_body: u64,
    pub request_headers: HeaderEdits,
    pub response_headers: HeaderEdits,
    /// How long browsers may keep a good response.
    pub expires: Option<Duration>,
    /// For a good response.
    pub content_type: Option<String>,
    error_pages: Vec<(Statuses, Arc<ErrorPage>)>,
}

/// How a path becomes a file.
#[derive(Debug)]
pub struct FileRules {
    /// Equal for rules that find the same files.
    pub id: u64,
    pub root: DocumentRoot,
    pub index: Vec<String>,
    /// The path that stands in for one that names no file.
    pub fallback: Option<String>,
    pub follow_symlinks: bool,
    /// The pool speaks FastCGI.
    pub runs_php: bool,
    /// Without it, only `fallback` is run.
    pub scripts: bool,
    pub compress: bool,
    pub content_type: Option<String>,
}

#[derive(Debug)]
pub struct ErrorPage {
    pub media_type: &'static str,
    pub content: Arc<[u8]>,
}

impl Rules {
    pub fn error_page(&self, status: Status) -> Option<&ErrorPage> {
        self.error_pages.iter().find(|(statuses, _)| statuses.covers(status)).map(|(_, page)| &**page)
    }
}

/// What one site or one route says.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    /// For a route: its place in its site.
    pub place: Option<usize>,
    pub handler: Option<Handler>,
    pub pool: Option<Option<PoolChoice>>,
    pub root: Option<Option<DocumentRoot>>,
    pub origin_path: Option<Arc<RouteTemplate>>,
    pub index: Option<Vec<String>>,
    /// Empty for none.
    pub fallback: Option<String>,
    pub follow_symlinks: Option<bool>,
    pub scripts: Option<bool>,
    pub site_path: Option<SitePath>,
    pub prefix: Short<PrefixTable>,
    pub guards: Vec<Arc<Guard>>,
    pub job: Option<Option<JobRule>>,
    pub count: Option<bool>,
    pub count_query: Option<Names>,
    pub compress: Option<bool>,
    pub max_body: Option<Size>,
    pub request_headers: EditTable,
    pub response_headers: EditTable,
    pub expires: Option<Duration>,
    pub content_type: Option<String>,
    pub error_pages: Vec<(Statuses, Arc<ErrorPage>)>,
    pub cache: CacheTable,
    pub assets: AssetTable,
    /// For a site: all that decides how its pages name their assets, which depends on the assets' routes too.
    pub asset_routes: String,
    /// For a site: those of every pool, since a browser sends them along to every route.
    pub own_cookies: Names,
    /// For a site.
    pub learned_cookies: LearnedCookies,
    /// For a site: the setting as text, if it lists any. It decides which forwarding headers reach the origin.
    pub trusted_proxies: Option<String>,
    /// For a site: see [`Stamp::site_digest`].
    pub site_digest: u64,
    /// Describes a route that only some of the requests with one cache key match.
    pub branch: Option<String>,
    /// The headers by which a route was chosen, or passed over.
    pub vary: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct PoolChoice {
    pub id: PoolId,
    pub name: String,
    pub is_fastcgi: bool,
    /// See [`crate::stamp::of_pool`].
    pub application: u64,
}

impl Layer {
    /// For each setting, the first of `layers` that has it wins. Guards add up, and `guarding` gives only those.
    pub fn merge(layers: &[&Layer], guarding: &[&Layer]) -> Rules {
        fn first<T: Clone>(layers: &[&Layer], setting: impl Fn(&Layer) -> &Option<T>) -> Option<T> {
            layers.iter().find_map(|layer| setting(layer).clone())
        }
        let mut handlers = layers.iter().filter_map(|layer| layer.handler.as_ref());
        let handler =
            handlers.find(|handler| !matches!(handler, Handler::Rewrite(..))).cloned().unwrap_or_default();
        // A mount's server is its own, whatever pool an earlier route or the site has.
        let is_mount = |layer: &&&Layer| matches!(layer.handler, Some(Handler::Mount(_)));
        let pool = layers
            .iter()
            .filter(|layer| is_mount(layer) == matches!(handler, Handler::Mount(_)))
            .find_map(|layer| layer.pool.clone())
            .flatten();
        let (compress, content_type) = (
            first(layers, |layer| &layer.compress).unwrap_or(true),
            first(layers, |layer| &layer.content_type),
        );
        let files = first(layers, |layer| &layer.root)
            .flatten()
            .filter(|_| matches!(handler, Handler::Serve))
            .map(|root| {
                let runs_php = pool.as_ref().is_some_and(|pool| pool.is_fastcgi);
                let usual_index = || {
                    ["index.php", "index.html", "index.htm"][usize::from(!runs_php)..]
                        .iter()
                        .map(|name| (*name).into())
                        .collect()
                };
                let index = first(layers, |layer| &layer.index).unwrap_or_else(usual_index);
                let fallback = first(layers, |layer| &layer.fallback)
                    .or_else(|| runs_php.then(|| "/index.php".into()))
                    .filter(|path| !path.is_empty());
                let follow_symlinks = first(layers, |layer| &layer.follow_symlinks).unwrap_or_default();
                let files = FileRules {
                    id: 0,
                    root,
                    index,
                    fallback,
                    follow_symlinks,
                    runs_php,
                    scripts: first(layers, |layer| &layer.scripts).unwrap_or(true),
                    compress,
                    content_type: content_type.clone(),
                };
                Arc::new(FileRules {
                    id: xxhash_rust::xxh3::xxh3_64(format!("{files:?}").as_bytes()),
                    ..files
                })
            });
        let mut guards: Vec<_> =
            layers.iter().chain(guarding).flat_map(|layer| layer.guards.iter().cloned()).collect();
        guards.sort_by_key(|guard| (guard.rank(), Arc::as_ptr(guard)));
        guards.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let (mut request_headers, mut response_headers) = <(HeaderEdits, HeaderEdits)>::default();
        let mut prefix = Short::<PrefixTable>::default();
        let mut assets = AssetTable::default();
        for layer in layers {
            assets.fill_from(&layer.assets);
            prefix.fill_from(&layer.prefix);
            request_headers.fill_from(&layer.request_headers);
            response_headers.fill_from(&layer.response_headers);
        }
        response_headers.vary_by(guarding.iter().flat_map(|layer| &layer.vary));
        let branches: Vec<_> = layers.iter().filter_map(|layer| layer.branch.as_deref()).collect();
        let branch =
            (!branches.is_empty()).then(|| xxhash_rust::xxh3::xxh3_64(branches.join("\n").as_bytes()));
        let prefix = prefix.to_prefix(first(layers, |layer| &layer.site_path).as_ref());
        let assets = assets.to_assets().map(Arc::new);
        let cache = layers.iter().fold(CacheTable::default(), |merged, layer| merged.or(&layer.cache));
        let stamp = Stamp::of(&Merged {
            layers,
            cache: &cache,
            compress,
            prefix: prefix.as_ref(),
            pool: pool.as_ref(),
            files: files.as_deref(),
            request_headers: &request_headers,
            content_type: content_type.as_deref(),
            has_assets: assets.is_some(),
        });
        let (own_cookies, learned_cookies) = layers
            .last()
            .map(|site| (site.own_cookies.clone(), site.learned_cookies.clone()))
            .unwrap_or_default();
        let policy = cache.to_policy(compress, &request_headers, stamp);
        let places = |layers: &[&Layer]| layers.iter().filter_map(|layer| layer.place).collect();
        Rules {
            routes: places(layers),
            guarding_routes: places(guarding),
            cache: CachePolicy { own_cookies, learned_cookies, branch, ..policy },
            max_body: first(layers, |layer| &layer.max_body).unwrap_or(MAX_BODY).0,
            job: first(layers, |layer| &layer.job).flatten(),
            count: first(layers, |layer| &layer.count),
            count_query: first(layers, |layer| &layer.count_query).unwrap_or_default(),
            expires: first(layers, |layer| &layer.expires),
            error_pages: layers.iter().flat_map(|layer| layer.error_pages.iter().cloned()).collect(),
            pool: pool.map(|pool| pool.id),
            assets,
            handler,
            files,
            prefix,
            guards,
            request_headers,
            response_headers,
            content_type,
        }
    }
}
