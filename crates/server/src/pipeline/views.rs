//! Counting views, and answering questions about them.

use forecourt_cache::policy::tags;
use forecourt_cache::{Reason, parameters_named};
use forecourt_config::{Rules, Site};
use forecourt_records::views::{ViewKey, ViewsError, ViewsQuery, ViewsReport};
use forecourt_runtime::Lane;
use forecourt_wire::{Method, Name, Request, Status, name, syntax, url};
use serde_json::json;
use smallvec::SmallVec;

use super::{Pipeline, Response, Task};

/// Different items that a loop holds before it hands them over.
pub(super) const TALLY_ROWS: usize = 512;
/// An item with a longer name is not counted.
const MAX_NAME: usize = 512;
const SEC_PURPOSE: Name = Name::new("Sec-Purpose");

impl Pipeline {
    /// `named` is the item that the origin has named. It allocates nothing and takes no lock.
    #[inline]
    pub(super) fn count_view(
        &self,
        site: &Site,
        rules: &Rules,
        request: &Request,
        status: Status,
        named: Option<&[u8]>,
    ) {
        if rules.count.unwrap_or(named.is_some()) && is_view(request, status) {
            self.count_item(site, rules, request, named);
        }
    }

    pub(crate) fn hand_over_views(&self) {
        self.shared.views.take(&mut self.home.views.borrow_mut());
    }

    /// `query` is that of a URL. With `only`, the answer is about that site, whichever the query names.
    pub async fn views(&self, query: &str, only: Option<&Site>) -> Result<ViewsReport, ViewsError> {
        let mut question =
            ViewsQuery::parse(query, self.shared.clock.now()).map_err(ViewsError::BadQuestion)?;
        let asked = question.site.as_ref().map(|host| host.to_ascii_lowercase());
        let site = only.or_else(|| self.shared.plan.sites.find(url::host_of(asked.as_ref()?.as_bytes())));
        question.site = site.map(|site| site.hosts[0].to_string()).or(asked);
        self.hand_over_views();
        // One at a time, so that slow questions do not take every thread that may block.
        let (views, turn) = (self.shared.views.clone(), self.shared.views_turn.clone().lock_owned().await);
        let answer = move || {
            let _turn = turn;
            Ok(views.answer(&question))
        };
        Lane::Bulk.run(answer).await.expect("answering does not panic")
    }

    fn count_item(&self, site: &Site, rules: &Rules, request: &Request, named: Option<&[u8]>) {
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
        let (item, minute) = (named.unwrap_or(&own), (self.shared.clock.now().0 / 60_000) as u32);
        let key = ViewKey { minute, site: site.hosts[0].as_str().as_bytes(), item };
        let mut tally = self.home.views.borrow_mut();
        while (1..=MAX_NAME).contains(&item.len()) && !tally.add(key, 1) && !tally.is_empty() {
            self.shared.views.take(&mut tally);
        }
    }
}

impl Task<'_> {
    /// Takes the item's name out of the response.
    #[inline]
    pub(super) fn count_view(&self, site: &Site, response: &mut Response) {
        let (head, reason) = (&mut response.head, response.cache_status.reason);
        let named = head.headers.get(tags::COUNT);
        if named.is_none() && self.rules.count != Some(true) {
            return;
        }
        let is_seek = head.headers.media_type() == b"video/x-flv" && seeks_by_query(self.request);
        if self.visit.is_direct() && !is_seek && !matches!(reason, Some(Reason::JobResult | Reason::Views)) {
            self.pipeline.count_view(site, self.rules, self.request, head.status, named);
        }
        head.headers.remove(tags::COUNT);
    }

    pub(super) async fn answer_views(&self, site: &Site, is_open: bool) -> Response {
        let query = url::split_target(&self.request.target).1.unwrap_or_default();
        let outcome = if !is_open && !self.visit.may_purge(&self.shared().plan) {
            Err((403, "view counts are given only to this machine and to `purge_from`".to_owned()))
        } else if !matches!(self.request.method, Method::Get | Method::Head) {
            Err((405, "view counts can only be read".to_owned()))
        } else {
            self.pipeline.views(query, Some(site)).await.map_err(|error| match error {
                ViewsError::BadQuestion(problem) => (400, problem),
                ViewsError::Unreadable(_) => {
                    self.pipeline.warn(self.request, Reason::Views, error);
                    (503, "the view counts cannot be read".to_owned())
                }
            })
        };
        let (status, answer) = outcome.map_or_else(
            |(status, error)| (status, json!({ "error": error })),
            |answer| (200, json!(answer)),
        );
        let mut response = self.pipeline.own_response(
            Status(status),
            Reason::Views,
            "application/json",
            answer.to_string().into(),
        );
        if status == 405 {
            response.head.headers.append(Name::new("Allow"), "GET, HEAD");
        }
        response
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
