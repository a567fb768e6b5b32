//! The configuration file, checked and turned into the immutable [`Plan`] that the server follows.

mod admin;
mod assets;
mod cache;
mod check;
mod cluster;
mod condition;
mod crew;
mod cron;
mod edits;
mod file;
mod guard;
mod handler;
mod htpasswd;
mod job;
mod nodes;
mod plan;
mod pool;
mod prefix;
mod problem;
mod profile;
mod provenance;
mod rules;
mod schema;
mod shortlist;
mod sites;
mod source;
mod template;
mod tls;
mod value;
mod views;
mod write;

pub use admin::Admin;
pub use assets::{Assets, Scripts, marked, unmarked};
pub use cache::{CachePolicy, ObeyRequests};
pub use check::{Plone, Postgres};
pub use cluster::{ClusterPlan, ValkeyUrl, WhenCutOff};
pub use condition::{Caller, Sought};
pub use crew::{Crew, Launch, LogLimits, Speaks, StopSignal, placeholder};
pub use cron::Cron;
pub use edits::HeaderEdits;
pub use guard::{Guard, Secret};
pub use handler::{Cgi, Handler, Jump, Mount, Root};
pub use htpasswd::{PasswordHash, Users};
pub use job::{JOB_PARAMETER, JobQueue, JobRule};
pub use nodes::{Export, NODES_PORT, NodesPlan, Part, PoolNodes, WorkerNode, machine_address};
pub use plan::{LogFormat, Plan, Timeouts};
pub use pool::{Balance, Eject, Health, MAX_WEIGHT, PoolId, PoolPlan, Queue, Server, Sticky};
pub use prefix::{OriginPrefix, Outer, domain_of};
pub use problem::ConfigError;
pub use profile::{Profile, Runner};
pub use provenance::Provenance;
pub use rules::{ErrorPage, FileRules, Rules};
pub use schema::schema;
pub use sites::{RouteError, Routed, Site, SiteSettings, Sites};
pub use source::{Source, decode_text};
pub use template::{Destination, Place, Template};
pub use tls::{Acme, Certificate, CertificateFiles};
pub use value::{
    Endpoint, HostPattern, Language, Listen, Names, Networks, Protocol, ServerAddress, Size, Span,
    compile_pattern,
};
pub use views::ViewsApi;
pub use write::{Observed, Outdated, Write};
