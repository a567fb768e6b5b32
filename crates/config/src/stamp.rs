//! The policy stamp: a hash of all settings that can shape a fetch, or decide what becomes of its response.
//!
//! Each stored response carries the stamp under which it was fetched, and is used only under the same stamp. So
//! changing a setting retires what the old setting stored.
//!
//! No setting can be left out by mistake. The `cache` table and a pool's table are hashed as a whole, less a list of
//! harmless keys. The other settings of a site or a route are taken apart in [`describe_layer`] with no `..`, so a new
//! one does not compile until it is either described or named as harmless.

use std::fmt::Write;
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64;

use crate::cache::CacheTable;
use crate::file::PlainSettings;
use crate::guard::Guard;
use crate::handler::{Cgi, DocumentRoot, Handler, RouteTemplate};
use crate::header_edits::HeaderEdits;
use crate::origin_prefix::OriginPrefix;
use crate::pool::PoolTable;
use crate::replacements::Replacements;
use crate::rules::{FileRules, Layer, PoolChoice};

/// The keys of a pool that say where and when a request runs, but not what it is or which application answers it.
const HARMLESS_POOL_KEYS: &str = "servers backups balance max_active queue sticky health eject slow_start retries \
    spool connect_timeout timeout stream_timeout ca tls_name tls_verify nodes protocol workers worker_memory user after ready preload warm \
    start_timeout drain_timeout stop_timeout stop_signal max_memory max_requests log \
    php.on_demand php.idle_timeout \
    php.children php.max_requests php.max_time plone.threads plone.stuck_after plone.backup_every plone.backup_dir \
    plone.keep_backups plone.pack_every plone.keep_history plone.memcached plone.zeo";

/// The header that the Plone profile has always removed.
const REMOVED_BY_PROFILE: &str = "X-ESI-Enabled";

/// The policy stamp of one request's settings.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The hash of the settings. It stays the same across restarts and upgrades.
    pub current: u32,
    /// The stamp that version 0.1 made of the same settings. That version left some settings out, so this counts only
    /// for as long as `site_digest` stays what it was at the upgrade. `None` if copies with that stamp are not safe to
    /// use at all.
    pub legacy: Option<u32>,
    /// A hash of all that version 0.1 left out, over the whole site.
    pub site_digest: u64,
}

/// The settings of one request, after those of its routes and its site have been merged.
pub(crate) struct Merged<'a> {
    /// The layers in order of precedence, so the site's comes last.
    pub layers: &'a [&'a Layer],
    pub cache: &'a CacheTable,
    pub compress: bool,
    pub prefix: Option<&'a OriginPrefix>,
    pub pool: Option<&'a PoolChoice>,
    pub files: Option<&'a FileRules>,
    pub request_headers: &'a HeaderEdits,
    pub content_type: Option<&'a str>,
    pub has_assets: bool,
}

impl Stamp {
    /// The stamp of a `cache` table that belongs to no site.
    pub(crate) fn of_table(cache: &CacheTable) -> Self {
        Self { current: xxh3_64(describe_cache(cache).as_bytes()) as u32, legacy: None, site_digest: 0 }
    }

    pub(crate) fn of(merged: &Merged) -> Self {
        let (origin, compress) = (describe_origin(merged), merged.compress);
        let hash = |cache: &CacheTable, rest: &str| {
            xxh3_64(format!("{origin}\n{compress}\n{}{rest}", describe_cache(cache)).as_bytes()) as u32
        };
        let runs_php = merged.files.is_some_and(|files| files.runs_php);
        let rest: String = merged.layers.iter().map(|layer| describe_layer(layer, runs_php)).collect();
        // A header is removed to keep it from shaping pages, and version 0.1 kept the pages that it had shaped.
        let was_safe = merged.request_headers.removed().all(|name| name == REMOVED_BY_PROFILE);
        Self {
            current: hash(merged.cache, &format!("\0{rest}")),
            legacy: was_safe.then(|| hash(&merged.cache.without_listed_cookies(), "")),
            site_digest: merged.layers.last().map_or(0, |site| site.site_digest),
        }
    }
}

/// The hash for [`Stamp::site_digest`], from the layers of a site and all its routes.
pub(crate) fn site_digest<'a>(layers: impl Iterator<Item = &'a Layer>) -> u64 {
    xxh3_64(layers.map(|layer| describe_layer(layer, true)).collect::<String>().as_bytes())
}

/// A hash of the keys that say which application the pool runs, and how.
pub(crate) fn of_pool(pool: &PoolTable) -> u64 {
    let mut table = toml::Table::try_from(pool).expect("what was read from TOML can be written as TOML");
    for key in HARMLESS_POOL_KEYS.split(' ') {
        match key.split_once('.') {
            Some((outer, inner)) => {
                table.get_mut(outer).and_then(|outer| outer.as_table_mut()?.remove(inner))
            }
            None => table.remove(key),
        };
    }
    let mut lines: Vec<_> = table.iter().map(|(key, value)| format!("{key} = {value}")).collect();
    lines.sort_unstable();
    xxh3_64(lines.join("\n").as_bytes())
}

/// The cache keys that differ from their defaults. A release that adds a key therefore keeps everyone's cache.
fn describe_cache(cache: &CacheTable) -> String {
    static DEFAULTS: LazyLock<String> = LazyLock::new(|| CacheTable::defaults().to_toml());
    let text = cache.without_harmless_keys().to_toml();
    let mut lines: Vec<_> =
        text.lines().filter(|line| DEFAULTS.lines().all(|other| other != *line)).collect();
    lines.sort_unstable();
    lines.join("\n")
}

/// The settings of a site or a route that can shape a fetch, besides those in [`describe_origin`].
fn describe_layer(layer: &Layer, runs_php: bool) -> String {
    let Layer {
        handler,
        pool,
        root,
        origin_path,
        index,
        trusted_proxies,
        guards,
        plain:
            PlainSettings {
                scripts,
                script_variables,
                // This is only for files, which are never cached.
                charset: _,
                follow_symlinks,
                request_headers,
                origin_redirects,
                cookie_paths,
                cookie_domains,
                // These are only for files, which are never cached.
                listing: _,
                default_type: _,
                // These are hashed as they are after merging.
                site_path: _,
                origin_prefix: _,
                compress: _,
                content_type: _,
                cache: _,
                assets: _,
                // These change only whether a request runs.
                max_body: _,
                challenge: _,
                // These act on a response after it has left the cache.
                count: _,
                count_query: _,
                response_headers: _,
                expires: _,
                default_expires: _,
                cache_control: _,
            },
        // These are hashed as they are after merging.
        fallback: _,
        asset_routes: _,
        // These act on a request before the cache sees it, so its key and its variant tell the difference.
        is_internal: _,
        branch: _,
        own_cookies: _,
        learned_cookies: _,
        // This changes only when a request runs.
        job: _,
        // These act on a response after it has left the cache.
        error_pages: _,
        cors: _,
        vary: _,
        // These are not settings.
        route_index: _,
        site_digest: _,
    } = layer;
    let mut text = String::new();
    let mut line = |key: &str, value: Option<String>| {
        if let Some(value) = value {
            writeln!(text, "{key} {} {value}", value.len()).expect("a string takes every write");
        }
    };
    line("handler", handler.as_ref().and_then(describe_handler));
    line("pool", pool.as_ref().and_then(Option::as_ref).map(|pool| pool.application.to_string()));
    line("origin_path", origin_path.as_deref().map(describe_template));
    line("request_headers", request_headers.describe());
    line("script_variables", script_variables.describe());
    line("trusted_proxies", trusted_proxies.clone());
    line("origin_redirects", origin_redirects.as_ref().map(Replacements::describe));
    line("cookie_paths", cookie_paths.as_ref().map(Replacements::describe));
    line("cookie_domains", cookie_domains.as_ref().map(Replacements::describe));
    // The other guards add nothing to a request.
    for guard in guards {
        if let Guard::ForwardAuth(service) = &**guard {
            line("forward_auth", Some(service.headers.describe()));
        }
    }
    // Without PHP, these only choose files, which are never cached.
    if runs_php {
        line("root", root.as_ref().and_then(Option::as_ref).map(describe_root));
        line("index", index.as_ref().map(|names| names.join("/")));
        line("scripts", scripts.map(|runs| runs.to_string()));
        line("follow_symlinks", follow_symlinks.map(|follows| follows.to_string()));
    }
    text
}

/// The text for a handler. `None` if the handler contacts no origin, or if its pool describes it fully.
fn describe_handler(handler: &Handler) -> Option<String> {
    match handler {
        Handler::Serve | Handler::Mount(_) | Handler::Redirect(..) | Handler::Fixed(..) => None,
        Handler::Rewrite(to, is_last) => Some(format!("{} {is_last}", describe_template(to))),
        Handler::Cgi(cgi) => {
            let Cgi { root, id: _, max_active: _, timeout: _ } = &**cgi;
            Some(describe_root(root))
        }
    }
}

/// The text for a template. It includes the route's path and pattern, which decide what `$rest` and `$1` stand for.
fn describe_template(RouteTemplate { template, matcher }: &RouteTemplate) -> String {
    let path = matcher.path.as_ref().map_or("", |path| path.as_str());
    format!("{template}\n{path}\n{}", matcher.pattern.as_ref().map_or("", |pattern| pattern.as_str()))
}

fn describe_root(DocumentRoot { folder, prefix }: &DocumentRoot) -> String {
    format!("{}\n{}", folder.display(), prefix.as_ref().map_or("", |prefix| prefix.as_str()))
}

/// The text for where responses come from. The stamps of version 0.1 were made of this text, so it must stay as it is.
fn describe_origin(merged: &Merged) -> String {
    let Merged { layers, prefix, pool, files, request_headers, content_type, has_assets, .. } = *merged;
    let rewrites = layers.iter().filter_map(|layer| match &layer.handler {
        Some(Handler::Rewrite(to, _)) => Some(to.template.to_string()),
        Some(Handler::Cgi(cgi)) => Some(cgi.root.folder.display().to_string()),
        _ => layer.origin_path.as_ref().map(|to| to.template.to_string()),
    });
    let scripts = files.filter(|files| files.runs_php).map(|files| {
        format!("{} {}", files.root.folder.display(), files.fallback.as_deref().unwrap_or_default())
    });
    let headers =
        (!request_headers.is_empty()).then(|| request_headers.added().as_bytes().escape_ascii().to_string());
    let parts = pool
        .map(|pool| pool.name.clone())
        .into_iter()
        .chain(prefix.map(ToString::to_string))
        .chain(rewrites)
        .chain(scripts)
        .chain(headers)
        .chain(content_type.map(str::to_owned));
    let mut text = parts.collect::<Vec<_>>().join("\n");
    if has_assets {
        text.extend(layers.iter().map(|layer| &*layer.asset_routes));
    }
    text
}
