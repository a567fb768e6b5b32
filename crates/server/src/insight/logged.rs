//! The record of one answered request, as the live log and the JSON access log show it.

use std::borrow::Cow;
use std::net::IpAddr;

use forecourt_cache::{CacheStatus, Handling};
use forecourt_config::{Names, Plan, PoolId};
use forecourt_wire::{Request, Status, Timestamp, name, syntax};
use serde::{Deserialize, Serialize};

use super::secrets;
use crate::request_id;

/// The most bytes that are kept of each text.
const MAX_TEXT: usize = 1024;

/// How a request was answered, for the counters and the logs.
#[derive(Clone, Copy)]
pub struct RequestOutcome {
    pub status: Status,
    pub cache: CacheStatus,
    pub wait: Option<OriginWait>,
    pub body_bytes: u64,
}

/// How long a request waited for an origin, from its own head to the response's head.
#[derive(Clone, Copy)]
pub struct OriginWait {
    pub micros: u64,
    pub pool: Option<PoolId>,
}

/// One request in the logs. Its texts are printable and hold no secrets. They are empty if the request could
/// not be parsed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedRequest<'a> {
    /// In seconds since 1970.
    pub time: f64,
    pub client: IpAddr,
    pub method: Cow<'a, str>,
    pub host: Cow<'a, str>,
    pub target: Cow<'a, str>,
    pub protocol: Cow<'static, str>,
    pub status: u16,
    pub kind: Handling,
    pub reason: Option<Cow<'static, str>>,
    pub bytes: u64,
    pub milliseconds: Option<f64>,
    pub pool: Option<Cow<'a, str>>,
    pub user_agent: Option<Cow<'a, str>>,
    pub referer: Option<Cow<'a, str>>,
    pub request_id: Option<Cow<'a, str>>,
}

impl<'a> LoggedRequest<'a> {
    pub(crate) fn new(
        (time, client): (Timestamp, IpAddr),
        request: Option<&'a Request>,
        outcome: &RequestOutcome,
        secrets: Option<&Names>,
        plan: &'a Plan,
    ) -> Self {
        let address = |bytes| match secrets::address(bytes, secrets) {
            Cow::Borrowed(bytes) => text(bytes),
            Cow::Owned(bytes) => text(&bytes).into_owned().into(),
        };
        let part = |pick: fn(&Request) -> &[u8]| request.map(pick).unwrap_or_default();
        let field = |name| request?.headers.get(name);
        Self {
            time: time.0 as f64 / 1000.0,
            client,
            method: text(part(|request| request.method.as_str().as_bytes())),
            host: text(part(Request::authority)),
            target: address(part(|request| request.target.as_bytes())),
            protocol: request.map_or("", |request| request.version.as_str()).into(),
            status: outcome.status.0,
            kind: outcome.cache.kind(),
            reason: outcome.cache.reason.map(|reason| reason.token().into()),
            bytes: outcome.body_bytes,
            milliseconds: outcome.wait.map(|wait| wait.micros as f64 / 1000.0),
            pool: outcome.wait.and_then(|wait| wait.pool).map(|pool| plan.pools[pool.0].name.as_str().into()),
            user_agent: field(name::USER_AGENT).map(text),
            referer: field(name::REFERER).map(address),
            request_id: request.and_then(request_id::of).map(Cow::Borrowed),
        }
    }

    pub(super) fn into_owned(self) -> LoggedRequest<'static> {
        let own = |text: Cow<str>| Cow::Owned(text.into_owned());
        LoggedRequest {
            time: self.time,
            client: self.client,
            method: own(self.method),
            host: own(self.host),
            target: own(self.target),
            protocol: self.protocol,
            status: self.status,
            kind: self.kind,
            reason: self.reason,
            bytes: self.bytes,
            milliseconds: self.milliseconds,
            pool: self.pool.map(own),
            user_agent: self.user_agent.map(own),
            referer: self.referer.map(own),
            request_id: self.request_id.map(own),
        }
    }

    pub(super) fn footprint(&self) -> usize {
        let optional = [&self.pool, &self.user_agent, &self.referer, &self.request_id].into_iter().flatten();
        let texts = [&self.method, &self.host, &self.target].into_iter().chain(optional);
        size_of::<Self>() + texts.map(|text| text.len() + 24).sum::<usize>()
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    syntax::printable(&bytes[..bytes.len().min(MAX_TEXT)])
}
