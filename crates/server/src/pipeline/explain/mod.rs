//! Telling what the pipeline would do with a request, and why, without changing the cache.

mod caching;
mod routing;

use std::rc::Rc;

use forecourt_cache::{Handling, Reason};
use forecourt_config::{Provenance, Site};
use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Method, Name, Request, ResponseHead, syntax};
use serde::{Deserialize, Serialize};

use super::{Pipeline, Response, Task, Visit, background};
use crate::insight::secrets;
use crate::purge;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub url: String,
    /// All of it in a sentence or two.
    pub verdict: String,
    /// `hit`, `stale`, `miss`, `uncacheable`, `bypass`, `local`, `refused` or `failed`.
    pub outcome: String,
    pub reason: Option<String>,
    pub site: Option<String>,
    pub key: Option<String>,
    pub status: Option<u16>,
    /// Whether the origin was asked.
    pub fetched: bool,
    pub lifetime: Option<Lifetime>,
    pub tags: Vec<String>,
    pub steps: Vec<Step>,
    /// The response's, without secrets.
    pub headers: Vec<(String, String)>,
}

/// In seconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lifetime {
    /// From its birth to its expiry.
    pub fresh: u64,
    pub age: u64,
    pub grace: u32,
    pub outage_grace: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub topic: String,
    pub text: String,
    /// Header lines, and lines of the file or of a profile.
    pub causes: Vec<String>,
}

/// An explanation in the making, for a request that has a site.
struct Teller<'a> {
    told: &'a mut Explanation,
    site: &'a Site,
    file: Provenance<'a>,
    /// The places of the routes whose settings apply.
    routes: Vec<usize>,
}

impl Pipeline {
    /// For a GET from a visitor who gets past the guards. If the cache has no fresh copy, the origin is asked.
    pub async fn explain(self: &Rc<Self>, url: &Url, headers: &Headers) -> Explanation {
        let mut request = Request::new(Method::Get, &url.authority, &url.target);
        headers.iter().for_each(|(name, _)| request.headers.remove(name));
        headers.iter().for_each(|(name, value)| request.headers.append(name, value));
        background::add_browser_headers(&mut request.headers);
        let (site, mut told) = (self.site(&request), Explanation::default());
        told.url = shown(url.to_string().as_bytes(), site);
        let Some(site) = site else {
            let hosts = self.shared.plan.sites.iter().take(20).map(|site| site.name()).collect::<Vec<_>>();
            told.add("site", format!("No site has this host. The sites are {}.", hosts.join(", ")), []);
            told.conclude_with(&self.refuse(None, forecourt_wire::Status(421), Reason::NoSite, ""), None);
            return told;
        };
        let file = self.shared.plan.source.provenance(site);
        let mut visit = Visit::internal(url.scheme);
        visit.is_trial = true;
        Teller { told: &mut told, site, file, routes: Vec::new() }.follow(self, request, visit).await;
        told
    }
}

impl Teller<'_> {
    /// It takes the steps of [`Pipeline::respond`], in their order.
    async fn follow(&mut self, pipeline: &Rc<Pipeline>, mut request: Request, visit: Visit) {
        let site = self.site;
        self.tell_site();
        if purge::recognise(&request, Some(site)).is_some() {
            self.add(
                "handler",
                "A GET of this URL is a purge, so it was not made.",
                self.setting("purge_path"),
            );
            return self.told.conclude("local", "Not a page.", Some(Reason::Purge));
        }
        if pipeline.wants_https(site, &request, &visit) {
            self.add("handler", "The site sends plain HTTP on to HTTPS.", self.setting("redirect_https"));
            return self.told.conclude_with(&pipeline.redirect_to_https(&request), Some(site));
        }
        let route = match pipeline.route(site, &request, &visit) {
            Ok(route) => route,
            Err(error) => {
                self.tell_dead_end(&error);
                return self.told.conclude_with(&pipeline.refuse_route(&request, &error), Some(site));
            }
        };
        self.tell_routes(&route, &request);
        self.tell_guards(pipeline, &route, &mut request, visit).await;
        if site.views_api.as_ref().is_some_and(|api| api.is_at(request.path())) {
            self.add("handler", "The site's view counts are given here.", self.setting("views_api"));
            return self.told.conclude("local", "Not a page.", Some(Reason::Views));
        }
        visit.clean(&mut request, &route);
        self.tell_handler(pipeline, &route, &request);
        let task = Task::unattended(pipeline, &request, visit, &route);
        if route.asks_origin() {
            self.tell_caching(&task).await;
        } else {
            self.told.conclude_with(&task.answer_locally().await, Some(site));
        }
    }

    fn add(&mut self, topic: &str, text: impl Into<String>, causes: impl IntoIterator<Item = String>) {
        self.told.add(topic, text, causes);
    }

    /// The line that decides it, unless it has its default.
    fn setting(&self, key: &str) -> Option<String> {
        self.file.lines(&self.routes, key).next()
    }

    /// Those of these fields that are there.
    fn fields(&self, headers: &Headers, names: &[Name]) -> Vec<String> {
        let line = |(name, value): (Name, &[u8])| {
            let value = secrets::field(name, value, Some(&self.site.secret_query));
            format!("{}: {value}", syntax::printable(name.as_bytes()))
        };
        headers.iter().filter(|(name, _)| names.contains(name)).map(line).collect()
    }
}

impl Explanation {
    fn add(&mut self, topic: &str, text: impl Into<String>, causes: impl IntoIterator<Item = String>) {
        self.steps.push(Step {
            topic: topic.into(),
            text: text.into(),
            causes: causes.into_iter().collect(),
        });
    }

    fn conclude(&mut self, outcome: &str, verdict: &str, reason: Option<Reason>) {
        self.verdict =
            [Some(verdict), reason.map(Reason::meaning)].into_iter().flatten().collect::<Vec<_>>().join(" ");
        (self.outcome, self.reason) = (outcome.into(), reason.map(|reason| reason.token().into()));
    }

    /// With a response of our own.
    fn conclude_with(&mut self, response: &Response, site: Option<&Site>) {
        let status = response.head.status;
        let outcome = if status.0 < 400 { Handling::Local.token() } else { "refused" };
        self.show(&response.head, site);
        let verdict = format!("Forecourt itself answers {status}, without the cache.");
        self.conclude(outcome, &verdict, response.cache_status.reason);
    }

    fn show(&mut self, head: &ResponseHead, site: Option<&Site>) {
        let field = |(name, value): (Name, &[u8])| {
            let value = secrets::field(name, value, site.map(|site| &site.secret_query));
            (syntax::printable(name.as_bytes()).into_owned(), value)
        };
        (self.status, self.headers) = (Some(head.status.0), head.headers.iter().map(field).collect());
    }
}

/// An address, without its secrets.
fn shown(address: &[u8], site: Option<&Site>) -> String {
    syntax::printable(&secrets::address(address, site.map(|site| &site.secret_query))).into_owned()
}
