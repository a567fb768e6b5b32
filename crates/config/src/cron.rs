//! The `cron` key: a page that the server requests at intervals, for an application whose timed jobs run only during a
//! request.

use std::time::Duration;

use forecourt_wire::url::{Scheme, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{HostPattern, Span, main_keys};

/// A page of the site to request at intervals.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CronTable {
    /// A path or a URL of the site. A bare path goes to the site's first host, over HTTPS if anything listens for that.
    url: Option<String>,
    /// The interval, at least a second. `0` turns the requests off. The default is a minute.
    every: Option<Span>,
}

main_keys!(CronTable => "url");

/// A site's checked `cron` setting.
#[derive(Debug)]
pub struct Cron {
    pub url: Url,
    pub every: Duration,
}

impl CronTable {
    /// This table, with its unset keys taken from `lesser`.
    pub fn or(&self, lesser: &Self) -> Self {
        Self { url: self.url.clone().or(lesser.url.clone()), every: self.every.or(lesser.every) }
    }

    /// Checks the table, and returns `None` if it is turned off. A bare path gets the first of `hosts` that has no
    /// wildcard.
    pub fn to_cron(&self, scheme: Scheme, hosts: &[HostPattern]) -> Result<Option<Cron>, String> {
        let every = self.every.unwrap_or(Span::seconds(60)).0;
        if every.is_zero() {
            return Ok(None);
        }
        if every < Duration::from_secs(1) {
            return Err("`cron.every` must be at least 1s, or 0 to turn it off".into());
        }
        let text = self.url.as_ref().ok_or("`cron` needs a `url`")?;
        let host =
            hosts.iter().map(HostPattern::as_str).min_by_key(|host| host.starts_with('*')).unwrap_or("*");
        let host = if host == "*" { "localhost".into() } else { host.replace('*', "www") };
        let whole =
            if text.starts_with('/') { format!("{}://{host}{text}", scheme.as_str()) } else { text.clone() };
        let url = Url::parse(&whole).map_err(|_| format!("`{text}` is neither a path nor a URL"))?;
        if !hosts.iter().any(|host| host.covers(url.host())) {
            return Err(format!("`{}` is not a host of this site", url.host()));
        }
        Ok(Some(Cron { url, every }))
    }
}
