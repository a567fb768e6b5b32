//! The tables of the file as it is written: the top level, a site and a route.
//!
//! They are plain structs, because `toml` loses positions inside `flatten` and untagged enums. The doc comment of a key
//! is its description in the JSON Schema, so it is written for operators.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::admin::AdminTable;
use crate::alerts::AlertsTable;
use crate::assets::AssetTable;
use crate::cache::CacheTable;
use crate::cluster::ClusterTable;
use crate::condition::ConditionTable;
use crate::cors::CorsTable;
use crate::cron::CronTable;
use crate::forward_auth::ForwardAuthTable;
use crate::guard::{AuthTable, RateTable, SignedTable};
use crate::handler::{CgiTable, MountTable, RedirectTable, RespondTable, RewriteTable};
use crate::header_edits::{EditTable, FieldText};
use crate::job::{JobQueueTable, JobSetting};
use crate::nodes::NodesTable;
use crate::origin_prefix::{PrefixTable, SitePath};
use crate::plan::LogFormat;
use crate::pool::PoolTable;
use crate::replacements::Replacements;
use crate::script_variables::ScriptVariables;
use crate::table::{Setting, table};
use crate::template::UrlTemplate;
use crate::tls::{AcmeTable, Certificate, HstsTable};
use crate::value::{
    Extension, Glob, HostPattern, List, Listen, Network, PathPrefix, Pattern, Short, Size, Span, Spanned,
    Statuses, unplaced, written_as,
};
use crate::views::ViewsApi;
use crate::write_rule::WriteRule;

/// The most event loops that `threads` can ask for.
pub const MAX_THREADS: usize = 256;

table! {
    /// The configuration file of Forecourt.
    #[schemars(title = "forecourt.toml")]
    pub struct File {
        /// Further files with pools, queues and sites, such as `["sites/*.toml"]`. Paths in one start at its own folder.
        pub include: List<String>,
        /// The addresses for HTTP. `[::]:80`, or a bare port, takes IPv6 and IPv4 on every address.
        pub listen: Spanned<List<Listen>>,
        /// The addresses for HTTPS: HTTP/1.1 and HTTP/2, and HTTP/3 on the same UDP port.
        pub listen_tls: Spanned<List<Listen>>,
        /// Whether to offer HTTP/3 on the addresses in `listen_tls`.
        pub http3: bool = true,
        /// The directory for the cache, certificates, jobs, view counts, logs and control sockets. It belongs on a
        /// local disk, and one server at a time owns it.
        pub state_dir: PathBuf = "var".into(),
        /// The user that the server and the workers run as, when root starts them.
        pub user: Option<Spanned<String>>,
        /// The number of event loops. The default is one for each core.
        #[schemars(extend("default" = null))]
        pub threads: Spanned<usize> =
            unplaced(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)),
        /// The memory for the whole server, at least 16 MB. `forecourt check` warns if the server needs more.
        pub memory: Spanned<Size> = unplaced(Size(256 << 20)),
        /// The disk space for the cache. `0` keeps the cache in memory only.
        pub disk: Spanned<Size> = unplaced(Size(2 << 30)),
        /// A file that gets a line for each request, unless its site has an `access_log` of its own. Rotate it by
        /// renaming it: no signal is needed.
        pub access_log: Option<PathBuf>,
        /// The format of the lines in `access_log`.
        pub access_log_format: LogFormat,
        /// The addresses or networks whose forwarding headers and PROXY headers are believed. Loopback too must be
        /// listed.
        pub trusted_proxies: List<Network>,
        /// Whether the trusted proxies begin each connection with a PROXY header: `true`, `false`, or the ports on
        /// which they do. Set it whenever you set `trusted_proxies`.
        pub proxy_protocol: Option<Spanned<crate::ProxyProtocol>>,
        /// The addresses or networks that may purge, besides this machine.
        pub purge_from: List<Network>,
        /// The slowest upload, in bytes a second. An upload may fall behind this rate by `timeouts.body`. `0` sets no
        /// minimum.
        pub min_upload_rate: Size = Size(500),
        pub timeouts: TimeoutTable,
        pub acme: Spanned<AcmeTable>,
        pub admin: AdminTable,
        pub(crate) alerts: Option<Spanned<AlertsTable>>,
        pub cluster: Option<ClusterTable>,
        pub(crate) nodes: Option<Spanned<NodesTable>>,
        /// The pools of origin servers, each in a `[pool.NAME]` table.
        pub pool: BTreeMap<String, Spanned<PoolTable>>,
        /// The queues of background jobs, each in a `[queue.NAME]` table.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub queue: BTreeMap<String, Spanned<JobQueueTable>>,
        /// The sites, each in a `[[site]]` table.
        pub site: Vec<Spanned<SiteTable>>,
    }
}

table! {
    /// How long Forecourt waits for clients.
    #[serde(expecting = "a table of durations")]
    pub struct TimeoutTable {
        /// How long to wait for a whole request head, and for a TLS handshake.
        pub head: Spanned<Span> = unplaced(Span::seconds(30)),
        /// How long to wait for more of a request's body.
        pub body: Spanned<Span> = unplaced(Span::seconds(60)),
        /// How long to wait for a client to take more of a response.
        pub send: Spanned<Span> = unplaced(Span::seconds(60)),
        /// How long to wait for the next request on a connection.
        pub idle: Spanned<Span> = unplaced(Span::seconds(75)),
        /// How long open requests may take to finish when Forecourt stops.
        pub stop: Span = Span::seconds(30),
        /// How long open connections may stay with the old server after an upgrade.
        pub retire: Span = Span::seconds(3600),
    }
}

/// Defines [`SiteTable`] and [`RouteTable`] from the keys that both have, and from each one's own keys.
///
/// Every group of keys also becomes a struct, which the code that must know of each key takes apart without `..`.
macro_rules! site_and_route {
    (checked $checked:tt plain $plain:tt guards $guards:tt $($(#[$meta:meta])* $table:ident, $view:ident $own:tt)*) => {
        site_and_route!(@shared $checked $plain $guards);
        $(site_and_route!(@table $(#[$meta])* $table $view $own $checked $plain $guards);)*
    };
    (@shared
        { $($(#[$_checked:meta])* $checked:ident: $checked_type:ty,)* }
        { $($(#[$_plain:meta])* $plain:ident: $plain_type:ty,)* }
        { $($(#[$_guard:meta])* $guard:ident: $guard_type:ty,)* }
    ) => {
        /// The keys that a site and a route both have.
        pub struct Settings<'a> {
            $(pub $checked: &'a $checked_type,)*
            pub plain: PlainSettings,
            pub guards: GuardKeys<'a>,
        }

        table! {
            inherited
            /// The keys of a site or a route that need no further check, and are merged as they are written.
            #[derive(Clone, Debug)]
            pub struct PlainSettings { $(pub $plain: $plain_type,)* }
        }

        /// The keys of a site or a route that each make a [`crate::Guard`].
        pub struct GuardKeys<'a> {
            $(pub $guard: &'a $guard_type,)*
        }

        impl RouteTable {
            /// Unsets what `greater` sets. The guards stay, because guards add up.
            pub fn yield_to(&mut self, greater: &Settings) {
                $(self.$checked.yield_to(greater.$checked);)*
                $(self.$plain.yield_to(&greater.plain.$plain);)*
            }
        }
    };
    (@table $(#[$meta:meta])* $table:ident $view:ident
        { $($(#[$own_meta:meta])* $own:ident: $own_type:ty,)* }
        { $($(#[$checked_meta:meta])* $checked:ident: $checked_type:ty,)* }
        { $($(#[$plain_meta:meta])* $plain:ident: $plain_type:ty,)* }
        { $($(#[$guard_meta:meta])* $guard:ident: $guard_type:ty,)* }
    ) => {
        table! {
            $(#[$meta])*
            #[derive(Clone)]
            pub struct $table {
                $($(#[$own_meta])* pub $own: $own_type,)*
                $($(#[$checked_meta])* pub $checked: $checked_type,)*
                $($(#[$plain_meta])* pub $plain: $plain_type,)*
                $($(#[$guard_meta])* pub $guard: $guard_type,)*
            }
        }

        /// The keys that only this kind of table has.
        #[allow(dead_code, reason = "some are used through the table, and only named here")]
        pub struct $view<'a> {
            $(pub $own: &'a $own_type,)*
        }

        impl $table {
            /// The keys that only this kind of table has.
            pub fn own_keys(&self) -> $view<'_> {
                $view { $($own: &self.$own,)* }
            }

            /// The keys that a site and a route both have.
            pub fn settings(&self) -> Settings<'_> {
                let plain = PlainSettings { $($plain: self.$plain.clone(),)* };
                Settings { $($checked: &self.$checked,)* plain, guards: GuardKeys { $($guard: &self.$guard,)* } }
            }

            /// Fills in the keys that this table leaves unset from `lesser`.
            pub fn fill_from(&mut self, lesser: &Settings) {
                $(self.$checked.fill_from(lesser.$checked);)*
                $(self.$plain.fill_from(&lesser.plain.$plain);)*
                $(self.$guard.fill_from(lesser.guards.$guard);)*
            }
        }
    };
}

site_and_route! {
    // `check/sites.rs` checks each of these, or looks up what it names.
    checked {
        /// The name of the pool that answers. `""` lets a route do without its site's pool.
        pool: Option<Spanned<String>>,
        /// A directory of files to serve. A file that exists wins over the pool. `""` is none.
        root: Option<Spanned<PathBuf>>,
        /// The files that stand for a directory. The default is `index.html` and `index.htm`, with `index.php` first
        /// for a FastCGI pool.
        index: Option<Spanned<List<String>>>,
        /// The file for a path that names none. The default is `"/index.php"` with a FastCGI pool, and `""` is none.
        fallback: Option<Spanned<String>>,
        /// Where to redirect requests: a destination, or `{ to = "…", status = 302 }`.
        redirect: Option<Spanned<Short<RedirectTable>>>,
        /// A fixed response: a text, or `{ status = 410, body = "…" }`. An error without a body gets the error page.
        respond: Option<Spanned<Short<RespondTable>>>,
        /// The sites whose scripts may read the responses, as in `{ origins = ["https://app.example.org"] }`.
        cors: Option<Spanned<Short<CorsTable>>>,
        /// The queue for requests that ask to be background jobs, `true` for the default queue, or
        /// `{ queue = "…", always = true }`.
        job: Option<Spanned<JobSetting>>,
        /// A file for the errors that Forecourt makes, or a table such as `{ 404 = "lost.html", 5xx = "down.html" }`.
        /// An origin's own error pages pass as they are.
        error_page: Option<Spanned<ErrorPages>>,
    }

    // These go straight to `Layer::merge`.
    plain {
        /// Whether a symbolic link may lead out of `root`. The default is `false`.
        follow_symlinks: Option<bool>,
        /// With `false`, a `.php` file is not found, and only `fallback` runs. The default is `true`.
        scripts: Option<bool>,
        /// Whether a directory without an index file is listed. The default is `false`.
        listing: Option<bool>,
        /// The `Content-Type` of a file whose extension is unknown. The default is `"application/octet-stream"`.
        default_type: Option<String>,
        /// Replaces the start of the origin's redirects, as in `{ "http://backend/app/" = "/tool/" }`. `false` turns the
        /// automatic changes off.
        origin_redirects: Option<Replacements>,
        /// Replaces the start of the `Path` of the origin's cookies, as in `{ "/app/" = "/tool/" }`. `false` turns the
        /// automatic changes off.
        cookie_paths: Option<Replacements>,
        /// Replaces the `Domain` of the origin's cookies, as in `{ "backend.internal" = "example.org" }`. `""` removes it.
        cookie_domains: Option<Replacements>,
        /// Variables for PHP and CGI scripts: `{ NAME = "value" }` sets one, and `false` removes it.
        #[serde(skip_serializing_if = "ScriptVariables::is_empty")]
        #[schemars(extend("writeOnly" = true))]
        script_variables: ScriptVariables,
        /// The character set that text files are declared to have, HTML included. By default that is UTF-8, and HTML
        /// is left to declare its own.
        charset: Option<FieldText>,
        /// Where the site lies in its origin, for `$site_path` in `origin_prefix`. The default is `"/"`.
        site_path: Option<SitePath>,
        /// What to put before the path for an HTTP pool, with `$scheme`, `$host:$port`, `$site_path` and `$domain`. A
        /// path with a dot segment then gets 400.
        #[serde(skip_serializing_if = "PrefixTable::is_empty")]
        origin_prefix: Short<PrefixTable>,
        /// Whether to count views. By default they are counted where the origin names an item.
        count: Option<bool>,
        /// The query parameters that are part of a counted item's name.
        count_query: Option<List<Glob>>,
        /// How long browsers may keep a good response. It replaces `Cache-Control`, and has no effect on Forecourt's
        /// own cache.
        expires: Option<Span>,
        /// Like `expires`, but only for a response that has neither `Cache-Control` nor `Expires` of its own.
        default_expires: Option<Span>,
        /// Further directives, such as `"public, immutable"`, for the `Cache-Control` that `expires` or
        /// `default_expires` writes.
        cache_control: Option<FieldText>,
        /// The `Content-Type` of a good response, in the place of what the origin or the file's name says.
        content_type: Option<String>,
        /// Changes to the request: `{ Name = "value" }` sets a header, a list sets it several times, and `false`
        /// removes it.
        #[serde(skip_serializing_if = "EditTable::is_empty")]
        request_headers: EditTable,
        /// Changes to the response: `{ Name = "value" }` sets a header, a list sets it several times, and `false`
        /// removes it.
        #[serde(skip_serializing_if = "EditTable::is_empty")]
        response_headers: EditTable,
        /// Whether to compress responses. The default is `true`.
        compress: Option<bool>,
        /// The largest request body. A larger upload gets 413. The default is `"10GB"`.
        max_body: Option<Size>,
        /// Whether browsers must earn a pass while the pool is overloaded, so that people get ahead of a crawl. The
        /// default is `false`.
        challenge: Option<bool>,
        #[serde(skip_serializing_if = "CacheTable::is_empty")]
        cache: CacheTable,
        #[serde(skip_serializing_if = "AssetTable::is_empty")]
        assets: AssetTable,
    }

    // `check/guards.rs` turns each of these into a `Guard`.
    guards {
        /// An htpasswd file whose users may pass, or `{ htpasswd = "…", realm = "…" }`. Others get 401.
        auth: Option<Spanned<Short<AuthTable>>>,
        /// The URL of a service that decides who may pass, or `{ url = "…", headers = ["Remote-User"] }`.
        forward_auth: Option<Spanned<Short<ForwardAuthTable>>>,
        /// The addresses or networks that may pass. Others get 403, so `[]` lets nobody through.
        allow: Option<List<Network>>,
        /// The addresses or networks that get 403.
        deny: Option<List<Network>>,
        /// The hosts that may refer requests here, besides the site itself. A request with no referrer passes too, and
        /// others get 403.
        referrers: Option<List<HostPattern>>,
        #[schemars(extend("writeOnly" = true))]
        signed: Option<Spanned<SignedTable>>,
        /// A limit for each client, such as `"10/s"` or `{ limit = "10/s", burst = 50 }`. Further requests get 429.
        rate: Option<Short<RateTable>>,
    }

    /// A site: its hosts, and what applies where none of its routes says otherwise.
    #[serde(expecting = "a table that starts with [[site]]")]
    SiteTable, SiteKeys {
        /// The site's host names, on any port. An exact name wins over the longest wildcard (`*.example.org`), which
        /// wins over `*`.
        hosts: Option<Spanned<List<HostPattern>>>,
        /// The profile with the settings for an application: `"plone"`, `"wordpress"`, `"mediawiki"`, `"dokuwiki"`,
        /// `"wagtail"`, `"drupal"`, `"joomla"`, or a file of your own such as `"./mine.toml"`.
        profile: Option<Spanned<String>>,
        #[serde(skip)]
        applied_profile: Option<String>,
        /// Where the certificate comes from: `"auto"` (the default), `"local"`, or
        /// `{ cert = "fullchain.pem", key = "key.pem" }`.
        tls: Option<Spanned<Certificate>>,
        /// Whether to redirect HTTP to HTTPS. By default that begins once the site has a certificate that browsers trust.
        redirect_https: Option<bool>,
        /// Sends `Strict-Transport-Security`: a duration, or `{ max_age = "1y", subdomains = true, preload = true }`.
        hsts: Option<Short<HstsTable>>,
        /// A file that gets a line for each of the site's requests, in the place of the top-level `access_log`. `""` is
        /// none.
        access_log: Option<PathBuf>,
        /// The format of the site's lines. The default is the top-level `access_log_format`.
        access_log_format: Option<LogFormat>,
        /// A prefix under which a GET purges, such as `"/purge/"`.
        purge_path: Option<PathPrefix>,
        /// Whether purging a path also purges it with any query. The default is `false`.
        purge_queries: Option<bool>,
        /// The query parameters whose values are never logged or shown.
        #[serde(skip_serializing_if = "List::is_empty")]
        secret_query: List<Glob>,
        /// A path or URL of the site to request every minute, past the cache and the guards, or
        /// `{ url = "…", every = "1h" }`.
        cron: Option<Spanned<Short<CronTable>>>,
        /// A path that gives the site's view counts as JSON to clients that may purge, or `{ path = "…", open = true }`.
        views_api: Option<Short<ViewsApi>>,
        /// Whether the profile's `write` tables apply. By default they do, unless the pool's workers report their own
        /// changes.
        observe_writes: Option<bool>,
        /// The requests that change content and what each purges, in `[[site.write]]` tables.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        write: Vec<Spanned<WriteRule>>,
        /// The site's routes, each in a `[[site.route]]` table. For each setting, the first matching route that has it
        /// wins.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        route: Vec<Spanned<RouteTable>>,
    }

    /// A route: settings for the requests that match all of its `path`, `pattern`, `extensions`, `when` and `unless`.
    #[serde(expecting = "a table that starts with [[site.route]]")]
    RouteTable, RouteKeys {
        /// A prefix of the decoded, normalised path. `/docs/` also covers `/docs`.
        path: Option<PathPrefix>,
        /// A regular expression, which may match anywhere in the path unless it is anchored.
        pattern: Option<Pattern>,
        /// File extensions, one of which must end the path, in any case.
        #[serde(skip_serializing_if = "List::is_empty")]
        extensions: List<Extension>,
        /// Conditions that must all be true.
        #[serde(skip_serializing_if = "ConditionTable::is_empty")]
        when: ConditionTable,
        /// Conditions of which none may be true.
        #[serde(skip_serializing_if = "ConditionTable::is_empty")]
        unless: ConditionTable,
        /// Whether clients get 404 here. An origin reaches such a route with `X-Accel-Redirect` or `X-Sendfile`.
        internal: Option<bool>,
        /// A directory to serve in the place of `path`.
        alias: Option<Spanned<PathBuf>>,
        /// The path to ask the route's own `pool` for, filled in like a rewrite.
        origin_path: Option<Spanned<UrlTemplate>>,
        /// Another path with which to match the routes again, or `{ to = "…", last = true }`.
        rewrite: Option<Spanned<Short<RewriteTable>>>,
        /// The URL of another site to serve in the place of `path`, or `{ url = "…", ca = "…", timeout = "…" }`.
        #[schemars(extend("writeOnly" = true))]
        mount: Option<Spanned<Short<MountTable>>>,
        /// A directory of CGI scripts to run in the place of `path`, or `{ dir = "…", max_active = 8, timeout = "30s" }`.
        cgi: Option<Spanned<Short<CgiTable>>>,
    }
}

/// The value of `error_page`: one file for every error, or a table of files by status.
#[derive(Clone, Serialize)]
pub struct ErrorPages(pub BTreeMap<Statuses, PathBuf>);

written_as!(for ErrorPages, "a file's name, or a table such as { 5xx = \"down.html\" }",
    string(path: PathBuf) => Ok(ErrorPages([(Statuses::any(), path)].into())),
    table(files: BTreeMap<Statuses, PathBuf>) => Ok(ErrorPages(files)),
);
