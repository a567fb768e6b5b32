//! The shape of the file. These are plain structs because `toml` loses positions inside anything cleverer.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, de};
use toml::Spanned;

use crate::admin::AdminTable;
use crate::assets::AssetTable;
use crate::cache::CacheTable;
use crate::cluster::ClusterTable;
use crate::condition::SignTable;
use crate::cron::CronTable;
use crate::guard::{AuthTable, RateTable, SignedTable};
use crate::handler::{CgiTable, MountTable, RedirectTable, RespondTable, RewriteTable};
use crate::header_edits::EditTable;
use crate::job::{JobQueueTable, JobSetting};
use crate::nodes::NodesTable;
use crate::origin_prefix::{PrefixTable, SitePath};
use crate::plan::LogFormat;
use crate::pool::PoolTable;
use crate::profile::Setting;
use crate::template::UrlTemplate;
use crate::tls::{AcmeSettings, Certificate, HstsTable};
use crate::value::{
    Extension, Glob, HostPattern, List, Listen, Network, PathPrefix, Pattern, Short, Size, Span, Statuses,
};
use crate::views::ViewsApi;
use crate::write_rule::WriteRule;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct File {
    pub listen: Spanned<List<Listen>>,
    pub listen_tls: Spanned<List<Listen>>,
    pub http3: bool,
    pub state_dir: PathBuf,
    pub user: Option<Spanned<String>>,
    pub threads: Spanned<usize>,
    pub memory: Spanned<Size>,
    pub disk: Spanned<Size>,
    pub access_log: Option<PathBuf>,
    pub access_log_format: LogFormat,
    pub trusted_proxies: List<Network>,
    pub proxy_protocol: Option<Spanned<crate::ProxyProtocol>>,
    pub purge_from: List<Network>,
    pub min_upload_rate: Size,
    pub timeouts: TimeoutTable,
    pub acme: Spanned<AcmeSettings>,
    pub admin: AdminTable,
    pub cluster: Option<ClusterTable>,
    pub(crate) nodes: Option<Spanned<NodesTable>>,
    pub pool: BTreeMap<String, Spanned<PoolTable>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queue: BTreeMap<String, Spanned<JobQueueTable>>,
    pub site: Vec<Spanned<SiteTable>>,
}

pub const MAX_THREADS: usize = 256;

impl Default for File {
    fn default() -> Self {
        Self {
            listen: unplaced(List::default()),
            listen_tls: unplaced(List::default()),
            http3: true,
            acme: unplaced(AcmeSettings::default()),
            admin: AdminTable::default(),
            state_dir: "var".into(),
            user: None,
            threads: unplaced(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)),
            memory: unplaced(Size(256 << 20)),
            disk: unplaced(Size(2 << 30)),
            access_log: None,
            access_log_format: LogFormat::default(),
            trusted_proxies: List::default(),
            proxy_protocol: None,
            purge_from: List::default(),
            min_upload_rate: Size(500),
            timeouts: TimeoutTable::default(),
            cluster: None,
            nodes: None,
            pool: BTreeMap::new(),
            queue: BTreeMap::new(),
            site: Vec::new(),
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, default, expecting = "a table of durations")]
pub struct TimeoutTable {
    pub head: Spanned<Span>,
    pub body: Spanned<Span>,
    pub send: Spanned<Span>,
    pub idle: Spanned<Span>,
    pub stop: Span,
    pub retire: Span,
}

impl Default for TimeoutTable {
    fn default() -> Self {
        let [head, body, send, idle] = [30, 60, 60, 75].map(|seconds| unplaced(Span::seconds(seconds)));
        Self { head, body, send, idle, stop: Span::seconds(30), retire: Span::seconds(3600) }
    }
}

/// Defines the settings that a site and a route both have, and the two tables that hold them.
macro_rules! tables_with_settings {
    (settings $settings:tt $($expected:literal $table:ident $own:tt)*) => {
        tables_with_settings!(@settings $settings);
        $(tables_with_settings!(@table $expected $table $own $settings);)*
    };
    (@settings { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        pub struct Settings<'a> {
            $(pub $field: &'a $type,)*
        }

        impl RouteTable {
            pub fn yield_to(&mut self, greater: &Settings) {
                $(self.$field.yield_to(greater.$field);)*
            }
        }
    };
    (@table $expected:literal $table:ident
        { $($(#[$own_meta:meta])* $own:ident: $own_type:ty,)* }
        { $($(#[$meta:meta])* $field:ident: $type:ty,)* }
    ) => {
        #[derive(Clone, Default, Deserialize, Serialize)]
        #[serde(deny_unknown_fields, default, expecting = $expected)]
        pub struct $table {
            $($(#[$own_meta])* pub $own: $own_type,)*
            $($(#[$meta])* pub $field: $type,)*
        }

        impl $table {
            pub fn settings(&self) -> Settings<'_> {
                Settings { $($field: &self.$field,)* }
            }

            pub fn fill_from(&mut self, lesser: &Settings) {
                $(self.$field.fill_from(lesser.$field);)*
            }
        }
    };
}

tables_with_settings! {
    settings {
        pool: Option<Spanned<String>>,
        root: Option<Spanned<PathBuf>>,
        index: Option<Spanned<List<String>>>,
        fallback: Option<Spanned<String>>,
        follow_symlinks: Option<bool>,
        scripts: Option<bool>,
        site_path: Option<SitePath>,
        #[serde(skip_serializing_if = "PrefixTable::is_empty")]
        origin_prefix: Short<PrefixTable>,
        redirect: Option<Spanned<Short<RedirectTable>>>,
        respond: Option<Spanned<Short<RespondTable>>>,
        auth: Option<Spanned<Short<AuthTable>>>,
        allow: Option<List<Network>>,
        deny: Option<List<Network>>,
        referrers: Option<List<HostPattern>>,
        signed: Option<Spanned<SignedTable>>,
        rate: Option<Short<RateTable>>,
        job: Option<Spanned<JobSetting>>,
        count: Option<bool>,
        count_query: Option<List<Glob>>,
        expires: Option<Span>,
        content_type: Option<String>,
        #[serde(skip_serializing_if = "EditTable::is_empty")]
        request_headers: EditTable,
        #[serde(skip_serializing_if = "EditTable::is_empty")]
        response_headers: EditTable,
        compress: Option<bool>,
        max_body: Option<Size>,
        error_page: Option<Spanned<ErrorPages>>,
        #[serde(skip_serializing_if = "CacheTable::is_empty")]
        cache: CacheTable,
        #[serde(skip_serializing_if = "AssetTable::is_empty")]
        assets: AssetTable,
    }

    "a table that starts with [[site]]" SiteTable {
        hosts: Option<Spanned<List<HostPattern>>>,
        profile: Option<Spanned<String>>,
        #[serde(skip)]
        applied_profile: Option<String>,
        tls: Option<Spanned<Certificate>>,
        redirect_https: Option<bool>,
        hsts: Option<Short<HstsTable>>,
        purge_path: Option<PathPrefix>,
        purge_queries: Option<bool>,
        #[serde(skip_serializing_if = "List::is_empty")]
        secret_query: List<Glob>,
        cron: Option<Spanned<Short<CronTable>>>,
        views_api: Option<Short<ViewsApi>>,
        observe_writes: Option<bool>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        write: Vec<Spanned<WriteRule>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        route: Vec<Spanned<RouteTable>>,
    }

    "a table that starts with [[site.route]]" RouteTable {
        path: Option<PathPrefix>,
        pattern: Option<Pattern>,
        #[serde(skip_serializing_if = "List::is_empty")]
        extensions: List<Extension>,
        #[serde(skip_serializing_if = "SignTable::is_empty")]
        when: SignTable,
        #[serde(skip_serializing_if = "SignTable::is_empty")]
        unless: SignTable,
        alias: Option<Spanned<PathBuf>>,
        origin_path: Option<Spanned<UrlTemplate>>,
        rewrite: Option<Spanned<Short<RewriteTable>>>,
        mount: Option<Spanned<Short<MountTable>>>,
        cgi: Option<Spanned<Short<CgiTable>>>,
    }
}

/// One file for every error, or a table of files by status.
#[derive(Clone, Serialize)]
pub struct ErrorPages(pub BTreeMap<Statuses, PathBuf>);

impl<'de> Deserialize<'de> for ErrorPages {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct FileOrTable;

        impl<'de> de::Visitor<'de> for FileOrTable {
            type Value = BTreeMap<Statuses, PathBuf>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a file's name, or a table such as { 5xx = \"down.html\" }")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<Self::Value, E> {
                Ok([(Statuses::any(), path.into())].into())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                BTreeMap::deserialize(de::value::MapAccessDeserializer::new(table))
            }
        }

        input.deserialize_any(FileOrTable).map(Self)
    }
}

/// A default, which stands nowhere in the file.
pub fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
