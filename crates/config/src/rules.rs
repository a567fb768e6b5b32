//! The settings that apply to one request, and how they are merged from its routes and its site.
//!
//! A [`Layer`] holds the checked settings of one site or one route. [`Layer::merge`] turns the layers that match a
//! request into its [`Rules`].

use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::{Status, name};
use xxhash_rust::xxh3::xxh3_64;

use crate::assets::Assets;
use crate::cache::CachePolicy;
use crate::file::PlainSettings;
use crate::guard::Guard;
use crate::handler::{DocumentRoot, Handler, RouteTemplate};
use crate::header_edits::{FieldText, HeaderEdits};
use crate::job::JobRule;
use crate::origin_prefix::OriginPrefix;
use crate::script_variables::ScriptVariables;
use crate::stamp::{Merged, Stamp};
use crate::table::Setting;
use crate::value::{Names, Size, Statuses};
use crate::{AddressRules, Cors, LearnedCookies, PoolId};

/// The default of `max_body`.
pub(crate) const MAX_BODY: Size = Size(10 << 30);
/// The default of `index`. The first name is only for a FastCGI pool.
const DEFAULT_INDEX: [&str; 3] = ["index.php", "index.html", "index.htm"];

/// The merged settings for one request. A field that is named after a key has that key's meaning.
#[derive(Debug)]
pub struct Rules {
    /// The indexes of the site's routes that these rules come from, highest precedence first.
    pub routes: Vec<usize>,
    /// The indexes of further routes, of which only the guards apply.
    pub guarding_routes: Vec<usize>,
    pub handler: Handler,
    pub pool: Option<PoolId>,
    /// Whether the route that decides what answers names a pool itself.
    pub has_own_pool: bool,
    /// How files are found, if there is a `root` and the handler is [`Handler::Serve`].
    pub files: Option<Arc<FileRules>>,
    /// The `origin_prefix`.
    pub prefix: Option<OriginPrefix>,
    /// The guards of the site and of all those routes, in the order in which to check them.
    pub guards: Vec<Arc<Guard>>,
    /// Whether one of the routes is `internal`.
    pub is_internal: bool,
    pub cors: Option<Arc<Cors>>,
    /// How the origin's own addresses in redirects and cookies become the site's.
    pub addresses: AddressRules,
    pub job: Option<JobRule>,
    /// Whether views are counted. With `None`, only responses that name their item are counted.
    pub count: Option<bool>,
    /// The parameters that tell one counted item from another.
    pub count_query: Names,
    pub cache: CachePolicy,
    /// The `assets` settings, or `None` if all of them are off.
    pub assets: Option<Arc<Assets>>,
    pub max_body: u64,
    pub challenge: bool,
    pub request_headers: HeaderEdits,
    pub response_headers: HeaderEdits,
    /// How long browsers may keep a good response.
    pub expires: Option<Duration>,
    pub default_expires: Option<Duration>,
    pub cache_control: Option<String>,
    pub script_variables: ScriptVariables,
    /// The `Content-Type` to give a good response.
    pub content_type: Option<String>,
    error_pages: Vec<(Statuses, Arc<ErrorPage>)>,
}

/// The settings by which a path is mapped to a file or a PHP script.
#[derive(Debug)]
pub struct FileRules {
    /// A hash that is equal for rules that find the same files. It is only meaningful within one process.
    pub id: u64,
    pub root: DocumentRoot,
    pub index: Vec<String>,
    /// The path that stands in for one that names no file.
    pub fallback: Option<String>,
    pub follow_symlinks: bool,
    /// Whether the pool speaks FastCGI.
    pub runs_php: bool,
    /// Whether any `.php` file may be run. With `false`, only `fallback` is.
    pub scripts: bool,
    pub listing: bool,
    pub charset: Option<String>,
    pub compress: bool,
    pub content_type: Option<String>,
    pub default_type: Option<String>,
}

/// The content of a file that `error_page` names.
#[derive(Debug)]
pub struct ErrorPage {
    pub media_type: &'static str,
    pub content: Arc<[u8]>,
}

impl Rules {
    /// The configured page for an error with this status.
    pub fn error_page(&self, status: Status) -> Option<&ErrorPage> {
        self.error_pages.iter().find(|(statuses, _)| statuses.covers(status)).map(|(_, page)| &**page)
    }
}

/// The checked settings of one site or one route. `None` leaves a setting to the next layer, and `Some(None)` turns it
/// off.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    /// For a route: its index in its site.
    pub route_index: Option<usize>,
    pub handler: Option<Handler>,
    pub pool: Option<Option<PoolChoice>>,
    pub root: Option<Option<DocumentRoot>>,
    pub origin_path: Option<Arc<RouteTemplate>>,
    pub index: Option<Vec<String>>,
    /// The fallback path. An empty string turns the fallback off.
    pub fallback: Option<String>,
    pub plain: PlainSettings,
    pub guards: Vec<Arc<Guard>>,
    pub is_internal: bool,
    pub cors: Option<Option<Arc<Cors>>>,
    pub job: Option<Option<JobRule>>,
    pub error_pages: Vec<(Statuses, Arc<ErrorPage>)>,
    /// For a site: a text of all settings that decide how its pages link to their assets, including those of the
    /// assets' own routes.
    pub asset_routes: String,
    /// For a site: the sticky cookies of every pool, because a browser sends them to every route.
    pub own_cookies: Names,
    /// For a site: the cookies that its origin has been seen to set.
    pub learned_cookies: LearnedCookies,
    /// For a site: `trusted_proxies` as text, if it lists any. It decides which forwarding headers reach the origin.
    pub trusted_proxies: Option<String>,
    /// For a site: see [`Stamp::site_digest`].
    pub site_digest: u64,
    /// A description of the route, if only some of the requests with one cache key match it.
    pub branch: Option<String>,
    /// The request headers that a route's conditions looked at, whether or not they were met.
    pub vary: Vec<String>,
}

/// The pool that a layer names.
#[derive(Clone, Debug)]
pub(crate) struct PoolChoice {
    pub id: PoolId,
    pub name: String,
    pub is_fastcgi: bool,
    /// A hash of what the pool runs: see [`crate::stamp::of_pool`].
    pub application: u64,
}

impl Layer {
    /// Merges layers into rules. For each setting, the first of `layers` that has it wins. The guards of all layers add
    /// up, and the layers in `guarding` give only their guards and `Vary`.
    pub fn merge(layers: &[&Layer], guarding: &[&Layer]) -> Rules {
        let mut plain = PlainSettings::default();
        // The edits keep the order of the layers, which the merged tables would lose.
        let (mut request_headers, mut response_headers) = <(HeaderEdits, HeaderEdits)>::default();
        for layer in layers {
            plain.fill_from(&layer.plain);
            request_headers.fill_from(&layer.plain.request_headers);
            response_headers.fill_from(&layer.plain.response_headers);
        }
        response_headers.vary_by(guarding.iter().flat_map(|layer| &layer.vary));
        let PlainSettings {
            follow_symlinks,
            scripts,
            listing,
            default_type,
            origin_redirects,
            cookie_paths,
            cookie_domains,
            script_variables,
            charset,
            site_path,
            origin_prefix,
            count,
            count_query,
            expires,
            default_expires,
            cache_control,
            content_type,
            request_headers: _,
            response_headers: _,
            compress,
            max_body,
            challenge,
            cache,
            assets,
        } = plain;
        let unless_empty = |text: Option<FieldText>| text.map(|text| text.0).filter(|text| !text.is_empty());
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
        // Once the site states the coding itself, any compression of ours would make that statement false.
        let compress =
            compress.unwrap_or(true) && !response_headers.replaces(name::CONTENT_ENCODING.as_bytes());
        let root = layers.iter().find_map(|layer| layer.root.clone()).flatten();
        let files = if let (Some(root), Handler::Serve) = (root, &handler) {
            let runs_php = pool.as_ref().is_some_and(|pool| pool.is_fastcgi);
            let default_index =
                || DEFAULT_INDEX[usize::from(!runs_php)..].iter().map(|name| (*name).into()).collect();
            let fallback = layers.iter().find_map(|layer| layer.fallback.clone());
            let files = FileRules {
                id: 0,
                root,
                index: layers.iter().find_map(|layer| layer.index.clone()).unwrap_or_else(default_index),
                fallback: fallback
                    .or_else(|| runs_php.then(|| "/index.php".into()))
                    .filter(|path| !path.is_empty()),
                follow_symlinks: follow_symlinks.unwrap_or_default(),
                runs_php,
                scripts: scripts.unwrap_or(true),
                listing: listing.unwrap_or(false),
                compress: compress && !response_headers.added().lists(name::CACHE_CONTROL, "no-transform"),
                charset: unless_empty(charset),
                content_type: content_type.clone(),
                default_type,
            };
            Some(Arc::new(FileRules { id: xxh3_64(format!("{files:?}").as_bytes()), ..files }))
        } else {
            None
        };
        let mut guards: Vec<_> =
            layers.iter().chain(guarding).flat_map(|layer| layer.guards.iter().cloned()).collect();
        guards.sort_by_key(|guard| (guard.rank(), Arc::as_ptr(guard)));
        guards.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let branches: Vec<_> = layers.iter().filter_map(|layer| layer.branch.as_deref()).collect();
        let branch = (!branches.is_empty()).then(|| xxh3_64(branches.join("\n").as_bytes()));
        let prefix = origin_prefix.to_prefix(site_path.as_ref());
        let assets = assets.to_assets().map(Arc::new);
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
        let indexes = |layers: &[&Layer]| layers.iter().filter_map(|layer| layer.route_index).collect();
        let answering = layers.iter().find(|layer| matches!(layer.handler, Some(Handler::Serve)));
        let origin_path = answering.and_then(|layer| layer.origin_path.as_ref());
        Rules {
            routes: indexes(layers),
            guarding_routes: indexes(guarding),
            cache: CachePolicy { own_cookies, learned_cookies, branch, ..policy },
            max_body: max_body.unwrap_or(MAX_BODY).0,
            is_internal: layers.iter().any(|layer| layer.is_internal),
            cors: layers.iter().find_map(|layer| layer.cors.clone()).flatten(),
            addresses: AddressRules {
                redirects: origin_redirects.unwrap_or_default(),
                cookie_paths: cookie_paths.unwrap_or_default(),
                cookie_domains: cookie_domains.unwrap_or_default(),
                moves_paths: origin_path.is_some_and(|to| to.template.keeps_end_of_path()),
            },
            challenge: challenge.unwrap_or(false),
            job: layers.iter().find_map(|layer| layer.job.clone()).flatten(),
            count,
            count_query: count_query.unwrap_or_default().into(),
            expires: expires.map(Duration::from),
            default_expires: default_expires.map(Duration::from),
            cache_control: unless_empty(cache_control),
            script_variables,
            error_pages: layers.iter().flat_map(|layer| layer.error_pages.iter().cloned()).collect(),
            pool: pool.map(|pool| pool.id),
            has_own_pool: answering.is_some_and(|layer| layer.route_index.is_some() && layer.pool.is_some()),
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
