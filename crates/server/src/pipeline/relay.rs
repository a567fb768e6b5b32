//! Relaying from a retired server to its successor: each new request on a connection that is still open, and the purges
//! that its last responses cause.
//!
//! The keeper holds the relay's socket, so a request waits for a successor that is still starting.

use std::time::Duration;

use forecourt_cache::{CacheStatus, Forward, Purge, PurgeCause, Reason};
use forecourt_config::{Endpoint, PoolPlan, Protocol, ServerAddress};
use forecourt_runtime::Body;
use forecourt_upstream::{Error, OriginRequest, OriginResponse, Pool};
use forecourt_wire::{Method, Name, Request, ResponseHead, Status, name};

use super::Pipeline;
use super::origin::reason_for;
use super::purging::{self, Purged};
use crate::client::{self, ClientInfo};
use crate::response::{HttpError, Response};
use crate::shared::Shared;

/// The timeout for a relayed request. It is very long because the successor has timeouts of its own.
const TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const PURGE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PURGES: usize = 64 << 20;
const MAX_RECEIPT: usize = 1 << 20;
/// The header that says that a purge was widened. It is not in the body, which a retiring server of version 0.1 must
/// still read.
const WIDENED: Name = Name::new("Forecourt-Widened");

/// Makes the pool whose only server is the successor.
pub(crate) fn successor_pool(shared: &Shared) -> Pool {
    let endpoint = Endpoint::Unix(format!("\0{}", shared.lineage.relay).into());
    let usual = PoolPlan::of("successor".into(), ServerAddress { protocol: Protocol::Http, endpoint });
    let plan =
        PoolPlan { connect_timeout: PURGE_TIMEOUT, timeout: TIMEOUT, stream_timeout: TIMEOUT, ..usual };
    Pool::new(plan, None, shared.clock.clone(), shared.log.clone())
}

/// Has the successor apply purges, and returns its result.
pub async fn send_purges(
    pipeline: &Pipeline,
    purges: Vec<Purge>,
    cause: &PurgeCause,
) -> Result<Purged, String> {
    let successor = pipeline.shared.successor.get().expect("only a retired server hands purges on");
    let (mut request, text) = (Request::new(Method::Post, "forecourt", "/"), serde_json::to_string(&purges));
    cause.write_to(&mut request.headers);
    let body = Some(text.expect("purges are plain data").into());
    let mut outgoing = OriginRequest::new(&request, body, &pipeline.shared.log, &drop);
    let sending = successor.send(&pipeline.connections, &mut outgoing);
    let cause = match forecourt_runtime::within(PURGE_TIMEOUT, Box::pin(sending)).await {
        Some(Ok(answer)) if answer.head.status == Status::OK => {
            let text = answer.body.collect(MAX_RECEIPT).await.unwrap_or_default();
            let (cluster, widened) = (serde_json::from_slice(&text).ok(), answer.head.headers.has(WIDENED));
            return Ok(Purged { cluster, widened });
        }
        Some(Ok(answer)) => {
            String::from_utf8_lossy(&answer.body.collect(4096).await.unwrap_or_default()).into()
        }
        Some(Err(error)) => error.to_string(),
        None => "it did not answer in time".into(),
    };
    Err(format!("the purge was not taken by the server that has replaced this one: {cause}"))
}

/// Applies the purges that a retired server has sent with [`send_purges`].
pub async fn receive_purges(pipeline: &Pipeline, request: &Request, body: Option<Body>) -> Response {
    let take = async {
        let text =
            body.unwrap_or_else(Body::empty).collect(MAX_PURGES).await.map_err(|fault| fault.to_string())?;
        let cause = PurgeCause::stated_in(&request.headers, || "the server before the upgrade".into());
        purging::apply(pipeline, serde_json::from_slice(&text).map_err(|error| error.to_string())?, cause)
            .await
    };
    match take.await {
        Ok(Purged { cluster, widened }) => {
            let text = serde_json::to_string(&cluster).expect("a receipt is plain data");
            let mut response = Response::own(Status::OK, Reason::Relayed, "application/json", text);
            if widened {
                response.head.headers.append(WIDENED, "1");
            }
            response
        }
        Err(cause) => Response::own(Status(503), Reason::Relayed, "text/plain", cause),
    }
}

/// Relays a request to the successor, which also counts and logs it.
pub async fn request(
    pipeline: &Pipeline,
    request: &Request,
    body: Option<Body>,
    client: &ClientInfo,
    on_interim: &dyn Fn(ResponseHead),
) -> Response {
    let successor = pipeline.shared.successor.get().expect("only a retired server relays requests");
    let mut passed = request.clone();
    client::remove_hop_by_hop(&mut passed, true);
    if !passed.headers.has(name::HOST) {
        passed.headers.append(name::HOST, "localhost");
    }
    client.write_for_successor(&mut passed.headers);
    let mut outgoing = OriginRequest::new(&passed, body, &pipeline.shared.log, on_interim);
    match successor.send(&pipeline.connections, &mut outgoing).await {
        Ok(OriginResponse { head, body, tunnel, .. }) => Response {
            tunnel: tunnel.map(|reader| (reader, TIMEOUT)),
            ..Response::new(head, body, CacheStatus::local(Reason::Relayed))
        },
        Err(Error::Upload(fault)) => {
            pipeline.refuse(request, HttpError::of_fault(&fault, &pipeline.shared.log))
        }
        Err(error) => {
            let reason = reason_for(&error);
            pipeline.warn(request, reason, "the server that has replaced this one did not answer");
            let response =
                pipeline.refuse(request, HttpError::new(502, reason, "Please try again in a moment."));
            let cache_status = CacheStatus::forwarded(Forward::because(Reason::Relayed), reason);
            Response { cache_status, ..response }
        }
    }
}
