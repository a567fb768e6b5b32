//! Counting page views, and answering queries about the counts.
//!
//! Each event loop counts into a buffer of its own, and hands that to the shared store ten times a second.

use std::cell::RefCell;
use std::sync::Arc;

use forecourt_cache::{Reason, parameters_named};
use forecourt_config::{Plan, Rules, Site};
use forecourt_records::views::{ViewBuffer, ViewKey, Views, ViewsError, ViewsQuery, ViewsReport};
use forecourt_runtime::{Log, ThreadPool, event_loop};
use forecourt_wire::{Method, Name, Request, Status, name, syntax, url};
use serde_json::json;
use smallvec::SmallVec;
use tokio::sync::Mutex;

use crate::error_log;
use crate::response::Response;
use crate::response::head::values;

/// Different items that a loop holds before it hands them over.
const BUFFER_ROWS: usize = 512;
/// An item with a longer name is not counted.
const MAX_NAME: usize = 512;
const SEC_PURPOSE: Name = Name::new("Sec-Purpose");

/// One event loop's buffer of view counts, and its access to the stored ones.
pub struct ViewCounter {
    views: Arc<Views>,
    /// All loops hold this while they query, so that slow queries do not take every thread that may block.
    query_lock: Arc<Mutex<()>>,
    buffer: RefCell<ViewBuffer>,
    log: Log,
}

impl ViewCounter {
    pub(crate) fn new(views: Arc<Views>, query_lock: Arc<Mutex<()>>, log: Log) -> Self {
        Self { views, query_lock, buffer: ViewBuffer::new(BUFFER_ROWS).into(), log }
    }

    /// Hands this loop's counts to the store.
    pub(crate) fn flush(&self) {
        self.views.take(&mut self.buffer.borrow_mut());
    }

    /// Answers the query of a URL. With `only`, the report is about that site, whichever site the query names.
    pub async fn report(
        &self,
        plan: &Plan,
        query: &str,
        only: Option<&Site>,
    ) -> Result<ViewsReport, ViewsError> {
        let mut query = ViewsQuery::parse(query, event_loop::now()).map_err(ViewsError::BadQuestion)?;
        let asked = query.site.as_ref().map(|host| host.to_ascii_lowercase());
        let site = only.or_else(|| plan.sites.find(url::host_of(asked.as_ref()?.as_bytes())));
        query.site = site.map(|site| site.name().into()).or(asked);
        self.flush();
        let (views, lock) = (self.views.clone(), self.query_lock.clone().lock_owned().await);
        let answer = move || {
            let _lock = lock;
            Ok(views.answer(&query))
        };
        ThreadPool::Bulk.run(answer).await.expect("answering does not panic")
    }

    /// Answers a request to a site's `views_api`. `is_allowed` says whether this client may read the counts.
    pub(crate) async fn answer_api(
        &self,
        plan: &Plan,
        site: &Site,
        request: &Request,
        is_allowed: bool,
    ) -> Response {
        let respond = |status, json: serde_json::Value| {
            Response::own(Status(status), Reason::Views, "application/json", json.to_string())
        };
        let error = |status, text: &str| respond(status, json!({ "error": text }));
        if !is_allowed {
            return error(403, "view counts are given only to this machine and to `purge_from`");
        }
        if !matches!(request.method, Method::Get | Method::Head) {
            let mut response = error(405, "view counts can only be read");
            response.head.headers.append(Name::new("Allow"), "GET, HEAD");
            return response;
        }
        match self.report(plan, url::split_target(&request.target).1.unwrap_or_default(), Some(site)).await {
            Ok(report) => respond(200, json!(report)),
            Err(ViewsError::BadQuestion(problem)) => error(400, &problem),
            Err(cause @ ViewsError::Unreadable(_)) => {
                error_log::warn(&self.log, request, Reason::Views, cause);
                error(503, "the view counts cannot be read")
            }
        }
    }

    /// Counts a response with these header lines, unless it is no view. `named` is the item that the origin has named.
    /// This allocates nothing and takes no lock.
    pub(crate) fn count(
        &self,
        site: &Site,
        rules: &Rules,
        request: &Request,
        status: Status,
        lines: &[u8],
        named: Option<&[u8]>,
    ) {
        let is_flv = |media_type: &[u8]| syntax::split_once(media_type, b';').0 == b"video/x-flv";
        if !is_view(request, status)
            || (seeks_by_query(request) && values(lines, name::CONTENT_TYPE).any(is_flv))
        {
            return;
        }
        let mut own = SmallVec::<[u8; MAX_NAME]>::new();
        if named.is_none() {
            own.extend_from_slice(&url::normalise_path(request.path().as_bytes()));
            if !rules.count_query.is_empty() {
                for (at, pair) in parameters_named(&request.target, &rules.count_query).enumerate() {
                    own.push(if at == 0 { b'?' } else { b'&' });
                    own.extend_from_slice(&url::percent_decode(pair.as_bytes()));
                }
            }
        }
        let (item, minute) = (named.unwrap_or(&own), (event_loop::now().0 / 60_000) as u32);
        let key = ViewKey { minute, site: site.name().as_bytes(), item };
        let mut buffer = self.buffer.borrow_mut();
        while (1..=MAX_NAME).contains(&item.len()) && !buffer.add(key, 1) && !buffer.is_empty() {
            self.views.take(&mut buffer);
        }
    }
}

/// A 304 is a view too: the visitor is shown the copy that they have.
fn is_view(request: &Request, status: Status) -> bool {
    let is_ahead_of_need = |purpose: &[u8]| syntax::starts_with_ignore_case(purpose, "prefetch");
    request.method == Method::Get
        && matches!(status.0, 200 | 206 | 304)
        && request.headers.get(name::RANGE).is_none_or(begins_playing)
        && !request.headers.get(SEC_PURPOSE).is_some_and(is_ahead_of_need)
}

/// Some players first ask for a byte or two, to learn the length, and then start again.
fn begins_playing(range: &[u8]) -> bool {
    let first = syntax::split_once(range, b'=').1.and_then(|ranges| syntax::list(ranges).next());
    let (start, end) = syntax::split_once(first.unwrap_or_default(), b'-');
    syntax::number(start) == Some(0) && end.and_then(syntax::number).is_none_or(|last| last > 1)
}

fn seeks_by_query(request: &Request) -> bool {
    let mut pairs = url::split_target(&request.target).1.unwrap_or_default().split('&');
    pairs.any(|pair| pair.strip_prefix("start=").is_some_and(|start| start != "0"))
}
