//! The API calls that report on the traffic and change nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use forecourt_cache::Reason;
use forecourt_runtime::event_loop;
use forecourt_server::insight::{HistoryPoint, LiveLogFilter, Traffic};
use forecourt_server::{Pipeline, Shared};
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Headers, Name, Request, syntax};
use serde::{Deserialize, Serialize};

use crate::advice;
use crate::api::{ApiResult, json, parse, query};

/// The requests that `/explain` examines have the same limits as those of visitors.
const MAX_HEADERS: usize = 256;
const MAX_HEAD: usize = 64 << 10;

/// The response to `/history`: the recent traffic, with one point for every `step` seconds.
#[derive(Serialize, Deserialize)]
pub struct HistoryReport {
    pub step: u64,
    pub points: Vec<HistoryPoint>,
}

#[derive(Serialize)]
struct SiteReport<'a> {
    name: &'a str,
    hosts: Vec<&'a str>,
    pool: Option<&'a str>,
    root: Option<String>,
    profile: Option<&'a str>,
    #[serde(flatten)]
    traffic: Traffic,
}

/// The request body of `/explain`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExplainBody {
    pub url: String,
    #[serde(default)]
    pub headers: Vec<(String, String)>,
}

/// `GET /history`.
pub(crate) fn history(pipeline: &Pipeline, request: &Request) -> ApiResult {
    let step = query(request).split('&').find_map(|pair| pair.strip_prefix("step=")).unwrap_or("1");
    let history = |step| Some(HistoryReport { step, points: pipeline.shared().history(step)? });
    let history = step.parse().ok().and_then(history).ok_or((400, "`step` must be 1, 10 or 60".into()))?;
    Ok(json(&history))
}

/// `GET /sites`: each site, with its traffic so far.
pub(crate) fn sites(pipeline: &Pipeline) -> ApiResult {
    let shared = pipeline.shared();
    let sites = shared.plan.sites.iter().map(|site| SiteReport {
        name: site.name(),
        hosts: site.hosts.iter().map(|host| host.as_str()).collect(),
        pool: site.own_rules().pool.map(|pool| &*shared.plan.pools[pool.0].name),
        root: site.own_rules().files.as_ref().map(|files| files.root.folder.display().to_string()),
        profile: site.profile.as_deref(),
        traffic: shared.traffic_of(site),
    });
    Ok(json(&sites.collect::<Vec<_>>()))
}

/// `GET /requests`: the recent requests that match a filter.
pub(crate) fn requests(pipeline: &Pipeline, request: &Request) -> ApiResult {
    let filter =
        LiveLogFilter::parse(query(request), &pipeline.shared().plan.sites).map_err(|error| (400, error))?;
    Ok(json(&pipeline.shared().recent(&filter)))
}

/// `GET /purges`: the recent purges, with what caused each and what it has covered.
pub(crate) fn purges(pipeline: &Pipeline, request: &Request) -> ApiResult {
    Ok(json(&pipeline.shared().recent_purges(query(request)).map_err(|error| (400, error))?))
}

/// `GET /reasons`: the meaning of each reason in `Cache-Status`.
pub(crate) fn reasons() -> ApiResult {
    Ok(json(&Reason::ALL.iter().map(|reason| (reason.token(), reason.meaning())).collect::<BTreeMap<_, _>>()))
}

/// `GET /findings`. The analysis runs off the event loop.
pub(crate) async fn findings(pipeline: &Pipeline) -> ApiResult {
    let shared = pipeline.shared().clone();
    let diagnose = move || Ok(advice::diagnose(&shared));
    Ok(json(&event_loop::off_loop(diagnose).await.map_err(|error| (503, error.to_string()))?))
}

/// `POST /explain`: what the server would do with a request, and why.
pub(crate) async fn explain(pipeline: &Rc<Pipeline>, body: &[u8]) -> ApiResult {
    let ExplainBody { url, headers } = parse(body)?;
    let url =
        Url::parse(&completed(url.trim(), pipeline.shared())).map_err(|error| (400, error.to_string()))?;
    let mut fields = Headers::default();
    for (name, value) in &headers {
        // The error does not repeat the name, because a mistyped header may be a password.
        if !syntax::is_token(name.as_bytes()) {
            return Err((400, "a header's name has a space or another sign that none can have".into()));
        }
        fields.append(Name::new(name), value.trim());
    }
    if headers.len() > MAX_HEADERS || url.target.len() + fields.as_bytes().len() > MAX_HEAD {
        let why = format!("a request can have {MAX_HEADERS} headers, and {} kB in all", MAX_HEAD >> 10);
        return Err((400, why));
    }
    if fields.all(Name::new("Host")).any(|host| !url::is_authority(host)) {
        return Err((400, "`Host` is not a host".into()));
    }
    Ok(json(&forecourt_server::explain(pipeline, &url, &fields).await))
}

/// Completes a URL as an operator types it. A missing scheme becomes HTTPS, unless there is no TLS listener or the port
/// is a plain listener's. A bare path belongs to the first site.
fn completed(typed: &str, shared: &Shared) -> String {
    if typed.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?'])) {
        return typed.into();
    }
    let port_typed = typed.split('/').next().and_then(|authority| authority.rsplit_once(':')?.1.parse().ok());
    let is_plain =
        shared.tls_addresses.is_empty() || shared.addresses.iter().any(|own| Some(own.port()) == port_typed);
    let (scheme, listeners) =
        if is_plain { ("http", &shared.addresses) } else { ("https", &shared.tls_addresses) };
    let first = shared.plan.sites.iter().zip(listeners).next().filter(|_| typed.starts_with('/'));
    let authority = first.map(|(site, listener)| {
        let named = site.hosts.iter().map(|host| host.as_str()).find(|host| !host.starts_with('*'));
        let host = match (named, listener.ip()) {
            (Some(name), _) => name.into(),
            _ if site.name() != "*" => site.name().replace('*', "www"),
            (_, IpAddr::V4(address)) if !address.is_unspecified() => address.to_string(),
            _ => "localhost".into(),
        };
        if matches!(listener.port(), 80 | 443) { host } else { format!("{host}:{}", listener.port()) }
    });
    format!("{scheme}://{}{typed}", authority.unwrap_or_default())
}
