//! Routes each API request to its handler, whichever listener it came from. The handlers for purging, view counts and
//! warming are here too. `docs/api.md` describes the calls.

use std::rc::Rc;

use forecourt_runtime::Body;
use forecourt_server::views::ViewsError;
use forecourt_server::{Pipeline, PurgeCause, PurgeRequest, Purged, Response};
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Request, Status, name};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{bans, browse, metrics, pools, renew, reports};

const MAX_REDIRECTS: usize = 5;

/// The request body of `/warm` and `/read`.
#[derive(Serialize, Deserialize)]
pub(crate) struct UrlBody {
    pub url: String,
}

/// The response body of every call that fails.
#[derive(Serialize, Deserialize)]
pub(crate) struct ErrorBody {
    pub error: String,
}

#[derive(Serialize)]
struct PurgeAnswer {
    purged: bool,
    #[serde(flatten)]
    outcome: Purged,
}

/// The response to `/warm`, which fetches one page into the cache.
#[derive(Debug, Serialize, Deserialize)]
pub struct Warmed {
    pub outcome: WarmOutcome,
    pub status: u16,
    pub reason: Option<String>,
}

/// What the cache did with a page that `/warm` requested.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarmOutcome {
    Stored,
    WasCached,
    Uncacheable,
    Failed,
}

/// Who has made an API request, which decides what the request may do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ApiCaller {
    /// Root, the keeper's user, or a client with the token. An operator may make every call.
    Operator,
    /// An application's worker that runs as another user. It may only purge and read the view counts.
    Worker,
}

/// The body of a successful response, or a status with an error message.
pub(crate) type ApiResult = Result<Body, (u16, String)>;

/// Runs one API request, and returns the status and the body of its response.
pub(crate) async fn answer(
    pipeline: &Rc<Pipeline>,
    request: &Request,
    body: &[u8],
    caller: ApiCaller,
) -> (Status, Body) {
    let outcome = match (request.method.as_str(), request.path()) {
        ("POST", "/purge") => purge(pipeline, request, body).await,
        ("GET", "/views") => views(pipeline, request).await,
        _ if caller == ApiCaller::Worker => {
            Err((403, "only root, and the user who started Forecourt, may do this".into()))
        }
        ("GET", "/status") => Ok(json(&pipeline.shared().report())),
        ("GET", "/metrics") => Ok(metrics::render(pipeline.shared()).into()),
        ("GET", "/history") => reports::history(pipeline, request),
        ("GET", "/sites") => reports::sites(pipeline),
        ("GET", "/requests") => reports::requests(pipeline, request),
        ("GET", "/purges") => reports::purges(pipeline, request),
        ("GET", "/reasons") => reports::reasons(),
        ("GET", "/troubles") => Ok(json(&forecourt_server::current_troubles(pipeline.shared()).await)),
        ("POST", "/alerts/test") => test_alerts(pipeline).await,
        ("GET", "/findings") => reports::findings(pipeline).await,
        ("POST", "/explain") => reports::explain(pipeline, body).await,
        ("GET", "/health") => Ok(json(&serde_json::json!({ "ok": true }))),
        ("GET", "/keeper") => pools::report(pipeline.shared()).await,
        ("GET", "/cache") => browse::answer(pipeline.shared(), request).await,
        ("GET", "/bans") => bans::list(pipeline.shared()).await,
        ("POST", "/ban") => bans::ban(pipeline.shared(), body).await,
        ("POST", "/unban") => bans::unban(pipeline.shared(), body).await,
        ("POST", "/renew") => Box::pin(renew::answer(pipeline.shared(), body)).await,
        ("POST", "/drain") => pools::drain(pipeline.shared(), body).await,
        ("POST", "/weight") => pools::set_weight(pipeline.shared(), body).await,
        ("POST", "/restart") => pools::restart(pipeline.shared(), body).await,
        ("POST", "/warm") => warm(pipeline, body).await,
        ("POST", "/read") => read(pipeline, body).await,
        _ => Err((404, "there is no such call".into())),
    };
    outcome.map_or_else(
        |(status, error)| (Status(status), json(&ErrorBody { error })),
        |body| (Status::OK, body),
    )
}

async fn purge(pipeline: &Pipeline, request: &Request, body: &[u8]) -> ApiResult {
    let shared = pipeline.shared();
    let purges =
        parse::<PurgeRequest>(body)?.to_purges(&shared.plan).map_err(|error| (400, error.to_string()))?;
    let cause = PurgeCause::stated_in(&request.headers, || "the control API".into());
    let outcome =
        forecourt_server::apply_purges(pipeline, purges, cause).await.map_err(|error| (503, error))?;
    Ok(json(&PurgeAnswer { purged: true, outcome }))
}

async fn test_alerts(pipeline: &Pipeline) -> ApiResult {
    forecourt_server::send_test_alert(pipeline.shared()).await.map_err(|error| (502, error))?;
    Ok(json(&serde_json::json!({ "sent": true })))
}

async fn views(pipeline: &Pipeline, request: &Request) -> ApiResult {
    let answer = pipeline.view_counts().report(&pipeline.shared().plan, query(request), None).await;
    let status = |error: &ViewsError| if matches!(error, ViewsError::BadQuestion(_)) { 400 } else { 503 };
    answer.map(|answer| json(&answer)).map_err(|error| (status(&error), error.to_string()))
}

async fn warm(pipeline: &Rc<Pipeline>, body: &[u8]) -> ApiResult {
    let Response { head, mut body, cache_status, .. } =
        forecourt_server::get_page(pipeline, &page(body)?).await;
    let mut outcome = match cache_status.ttl {
        _ if head.status.0 >= 400 || cache_status.is_outage() => WarmOutcome::Failed,
        None => WarmOutcome::Uncacheable,
        Some(_) if cache_status.reason.is_none() => WarmOutcome::WasCached,
        Some(_) => WarmOutcome::Stored,
    };
    let mut reason = cache_status.reason.map(|reason| reason.token());
    // A page is stored only once its body has arrived. Waiting for that also limits the load on the origin.
    while outcome == WarmOutcome::Stored {
        match body.piece().await {
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(_) => (outcome, reason) = (WarmOutcome::Failed, Some("broke-off")),
        }
    }
    Ok(json(&Warmed { outcome, status: head.status.0, reason: reason.map(Into::into) }))
}

/// Returns the body of a page of one of the sites, such as a sitemap, after following redirects.
async fn read(pipeline: &Rc<Pipeline>, body: &[u8]) -> ApiResult {
    let mut url = page(body)?;
    for _ in 0..=MAX_REDIRECTS {
        let Response { head, body, cache_status, .. } = forecourt_server::get_page(pipeline, &url).await;
        let location = head.headers.get_str(name::LOCATION).and_then(|location| url.join(location));
        match location {
            Some(next) if head.status.is_redirect() => url = next,
            _ if head.status == Status::OK => return Ok(body),
            _ => {
                let cause = match (head.status.0, cache_status.reason) {
                    (421 | 502 | 504, Some(reason)) => reason.meaning(),
                    _ => "",
                };
                let message = format!("{url} answers {} {}. {cause}", head.status, head.status.phrase());
                return Err((502, message.trim_end().into()));
            }
        }
    }
    Err((502, format!("{url} is reached through more than {MAX_REDIRECTS} redirects")))
}

fn page(body: &[u8]) -> Result<Url, (u16, String)> {
    Url::parse(&parse::<UrlBody>(body)?.url).map_err(|error| (400, error.to_string()))
}

/// Parses a JSON request body, or fails with status 400.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, (u16, String)> {
    serde_json::from_slice(body)
        .map_err(|error| (400, format!("the request is not the JSON that this call takes: {error}")))
}

/// Serialises a value as a response body.
pub(crate) fn json(value: &impl Serialize) -> Body {
    serde_json::to_string(value).expect("our answers are plain data").into()
}

/// The query string of a request, which is empty if there is none.
pub(crate) fn query(request: &Request) -> &str {
    url::split_target(&request.target).1.unwrap_or_default()
}
