//! What the report says about differences that several of the programs have in common.

pub const ACCESS_LOG: &str =
    "Forecourt logs requests only where `access_log` names a file, for the server or for a site";
pub const ERROR_LOG: &str = "errors go to Forecourt's own log";
pub const TLS: &str = "Forecourt speaks TLS 1.2 and 1.3, with a fixed choice of ciphers and options";
pub const STAPLING: &str = "Forecourt staples no OCSP responses";
pub const HEAD_LIMITS: &str = "Forecourt's limits on a request's head are fixed";
pub const CLIENT_TIMEOUTS: &str = "`[timeouts]` says how long Forecourt waits for a client";
pub const RESOLVER: &str = "names are looked up by this machine's resolver";
pub const MEDIA_TYPES: &str =
    "media types go by Forecourt's own table. Set `content_type` where you need another";
pub const VALIDATORS: &str = "files always have an `ETag` and a `Last-Modified`, and both are heeded";
pub const RETRIES: &str =
    "Forecourt tries again only when a server does not answer, and never repeats a POST";
pub const CLIENT_ADDRESS: &str =
    "the visitor's address is taken from X-Forwarded-For, if it comes from a proxy in `trusted_proxies`";
pub const LISTING: &str = "a folder's listing has Forecourt's own look and order";
pub const PURGES: &str =
    "Forecourt takes the usual purge requests by itself, from this machine and from `purge_from`";
pub const STATUS_PAGE: &str = "`forecourt status` takes the place of this page";
pub const OWN_ERROR_PAGES: &str = "an application's own error pages pass as they are";
pub const UNVERIFIED: &str = "the server's certificate was not verified before, and Forecourt answers 502 unless it is \
    valid. Add `tls_verify = false` to the pool to go on as before, or better `ca = \"FILE\"` and `tls_name = \"NAME\"`";

/// Directives, as `is_among` reads their names, with what is different without them.
pub type Differences = [(&'static str, &'static str)];

/// What is different without the directive of this name, if the list has it.
pub fn listed(differences: &Differences, name: &str) -> Option<&'static str> {
    differences.iter().find(|(names, _)| crate::source::is_among(names, name)).map(|(_, reason)| *reason)
}
