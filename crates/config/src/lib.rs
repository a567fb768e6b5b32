//! Reads the configuration file, checks it, and turns it into the immutable [`Plan`] that the server follows.
//!
//! A file goes through three steps. [`Source`] decodes its text and parses it into the tables of `file.rs`.
//! `include.rs` adds the tables of further files, and `profile.rs` writes each site's profile into that site. The modules
//! in `check` then validate the tables and build the plan.
//!
//! For each request, [`Sites::find`] gives the site and [`Site::route`] gives the [`Rules`], which are the merged
//! settings of the site and of the routes that match.

mod admin;
mod alerts;
mod apps;
mod assets;
mod cache;
mod check;
mod cluster;
mod condition;
mod cors;
mod cron;
mod file;
mod flatten;
mod forward_auth;
mod guard;
mod handler;
mod header_edits;
mod htpasswd;
mod include;
mod job;
mod layout;
mod learned_cookies;
mod links;
mod nodes;
mod origin_prefix;
mod plan;
mod pool;
mod prefilter;
mod problem;
mod profile;
mod profile_file;
mod provenance;
mod proxy_protocol;
mod replacements;
mod rules;
mod schema;
mod script_variables;
mod secret_file;
mod sites;
mod source;
mod stamp;
mod table;
mod template;
mod text;
mod tls;
mod tolerance;
mod value;
mod views;
mod workers;
mod write_rule;

pub use admin::Admin;
pub use alerts::Alerts;
pub use apps::{Plone, Postgres};
pub use assets::{Assets, Scripts, add_minify_mark, strip_minify_mark};
pub use cache::{AskAsStranger, CachePolicy, LoggedIn, ObeyRequests};
pub use cluster::{ClusterPlan, ValkeyUrl, WhenCutOff};
pub use condition::{RouteClient, RouteInput};
pub use cors::Cors;
pub use cron::Cron;
pub use forward_auth::{ForwardAuth, IdentityHeaders};
pub use guard::{Guard, Secret};
pub use handler::{Cgi, DocumentRoot, Handler, Mount, RouteTemplate};
pub use header_edits::HeaderEdits;
pub use htpasswd::{PasswordHash, Users};
pub use job::{JOB_PARAMETER, JobQueue, JobRule};
pub use learned_cookies::{CookieTable, LearnedCookies};
pub use links::FollowedPath;
pub use nodes::{FrontRole, NODES_PORT, NodesPlan, PoolExport, PoolNodes, WorkerNode, machine_address};
pub use origin_prefix::{OriginPrefix, PublicTarget, domain_of};
pub use plan::{AccessLogPlan, LogFormat, Plan, Timeouts};
pub use pool::{Balance, Eject, Health, MAX_WEIGHT, PoolId, PoolPlan, PoolServer, QueueLimits, Sticky};
pub use problem::ConfigError;
pub use profile::{Profile, Runner};
pub use provenance::Provenance;
pub use proxy_protocol::{ProxyHeader, ProxyProtocol};
pub use replacements::AddressRules;
pub use rules::{ErrorPage, FileRules, Rules};
pub use schema::schema;
pub use script_variables::ScriptVariables;
pub use sites::{RouteError, Routed, Site, SiteSettings, Sites};
pub use source::Source;
pub use stamp::Stamp;
pub use template::{Destination, TemplateInput, UrlTemplate};
pub use text::{decode_text, read_limited};
pub use tls::{AcmeSettings, Certificate, CertificateFiles};
pub use tolerance::Tolerance;
pub use value::{
    Endpoint, HostPattern, LanguageTag, Listen, Names, Network, Networks, Protocol, ServerAddress, Size,
    Span, compile_pattern,
};
pub use views::ViewsApi;
pub use workers::{Launch, LogLimits, StopSignal, WorkerGroup, WorkerProtocol, placeholder};
pub use write_rule::{ObservedExchange, OutdatedPath, WriteRule};
