//! Telling what the pipeline would do with a request, and why, without changing the cache.

mod caching;
mod dependencies;
mod logged_in;
mod queue;
mod routing;

use std::rc::Rc;

use forecourt_cache::policy;
use forecourt_cache::{Handling, Reason};
use forecourt_config::{Provenance, Site};
use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Method, Name, Request, ResponseHead, syntax};
use serde::{Deserialize, Serialize};

use crate::background::add_browser_headers;
use crate::client::ClientInfo;
use crate::insight::secrets;
use crate::pipeline::action::{self, Action};
use crate::pipeline::resolve::{self, Unrouted};
use crate::pipeline::{Pipeline, Task, local};
use crate::response::{HttpError, Response};

/// The report of `forecourt explain` for one URL.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub url: String,
    /// A summary in a sentence or two.
    pub verdict: String,
    /// `hit`, `stale`, `miss`, `uncacheable`, `bypass`, `local`, `refused` or `failed`.
    pub outcome: String,
    pub reason: Option<String>,
    pub site: Option<String>,
    pub key: Option<String>,
    pub status: Option<u16>,
    /// Whether the origin was asked.
    pub fetched: bool,
    pub lifetime: Option<CopyLifetime>,
    pub tags: Vec<String>,
    /// What the application says that the page depends on.
    #[serde(default)]
    pub depends: Vec<String>,
    /// Why the page depends on the whole site, if the application says so.
    #[serde(default)]
    pub fallback: Option<String>,
    /// The seconds from the page's render after which time itself changes it.
    #[serde(default)]
    pub time_limit: Option<u64>,
    /// Under `cache.logged_in`, the ID of the visitor's class.
    #[serde(default)]
    pub class: Option<String>,
    /// Why the view is personal, if the application says so.
    #[serde(default)]
    pub personal: Option<String>,
    pub steps: Vec<ExplainStep>,
    /// The response's headers, without secrets.
    pub headers: Vec<(String, String)>,
}

/// The lifetime of a stored response, in seconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopyLifetime {
    /// The time from the response's creation to its expiry.
    pub fresh: u64,
    pub age: u64,
    pub grace: u32,
    pub outage_grace: u32,
}

/// One decision on the request's way, with its causes.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExplainStep {
    pub topic: String,
    pub text: String,
    /// Header lines, and lines of the file or of a profile.
    pub causes: Vec<String>,
}

/// Builds the explanation for a request that has a site.
struct Explainer<'a> {
    report: &'a mut Explanation,
    site: &'a Site,
    file: Provenance<'a>,
    /// The indexes of the routes whose settings apply.
    routes: Vec<usize>,
}

/// Explains a GET from a visitor who gets past the guards. If the cache has no fresh copy, the origin is asked.
pub async fn explain(pipeline: &Rc<Pipeline>, url: &Url, headers: &Headers) -> Explanation {
    let plan = &pipeline.shared.plan;
    let mut request = Request::new(Method::Get, &url.authority, &url.target);
    headers.iter().for_each(|(name, _)| request.headers.remove(name));
    headers.iter().for_each(|(name, value)| request.headers.append(name, value));
    add_browser_headers(&mut request.headers);
    let site = plan.sites.for_request(&request);
    let mut report =
        Explanation { url: redacted(url.to_string().as_bytes(), site), ..Explanation::default() };
    let Some(site) = site else {
        let hosts = plan.sites.iter().take(20).map(|site| site.name()).collect::<Vec<_>>();
        report.add("site", format!("No site has this host. The sites are {}.", hosts.join(", ")), []);
        report.conclude_with(&HttpError::new(421, Reason::NoSite, "").into_response(plan, None), None);
        return report;
    };
    let mut client = ClientInfo::internal(url.scheme);
    client.is_dry_run = true;
    let mut explainer =
        Explainer { report: &mut report, site, file: plan.source.provenance(site), routes: Vec::new() };
    explainer.follow(pipeline, request, &client).await;
    report
}

impl Explainer<'_> {
    /// Takes the pipeline's own steps, and describes the value that each returns.
    async fn follow(&mut self, pipeline: &Rc<Pipeline>, mut request: Request, client: &ClientInfo) {
        self.add_site();
        let route = match resolve::resolve(pipeline, &request, client) {
            Ok(route) => route,
            Err(unrouted) => return self.add_unrouted(pipeline, unrouted, &request, client).await,
        };
        self.add_routes(&route, &request);
        let mut proof = self.add_guards(pipeline, &route, &request, client).await;
        let job = action::prepare(&mut request, client, self.site, &route, &mut proof);
        let task = Task::new(pipeline, &request, client, &route, &proof);
        let action = action::decide(&task, job, None);
        if !matches!(action, Action::ViewCounts { .. }) {
            self.add_handler(&task);
        }
        self.add_action(&task, action).await;
        if route.asks_origin() {
            self.add_queue(&task);
        }
    }

    async fn add_unrouted(
        &mut self,
        pipeline: &Rc<Pipeline>,
        unrouted: Unrouted,
        request: &Request,
        client: &ClientInfo,
    ) {
        match &unrouted {
            Unrouted::Purge(_) => {
                let text = "A GET of this URL is a purge, so it was not made.";
                self.add("handler", text, self.setting("purge_path"));
                return self.report.conclude("local", "Not a page.", Some(Reason::Purge));
            }
            Unrouted::NeedsHttps => {
                self.add("handler", "The site sends plain HTTP on to HTTPS.", self.setting("redirect_https"));
            }
            Unrouted::Failed(error) => self.add_route_error(error),
            Unrouted::AcmeChallenge(_) => self.add("handler", "A certificate authority checks this URL.", []),
            Unrouted::Banned => self.add("handler", "The client is banned: see `forecourt ban --list`.", []),
            Unrouted::ProxyLoop => {
                self.add("handler", "`Via` says that the request is going in a circle.", [])
            }
            Unrouted::RelayedPurges | Unrouted::ForSuccessor | Unrouted::Preflight(_) => {
                unreachable!("these come only from connections")
            }
        }
        let response = pipeline.answer_unrouted(&unrouted, request, client, None, &drop).await;
        self.report.conclude_with(&response, Some(self.site));
    }

    async fn add_action(&mut self, task: &Task<'_>, action: Action) {
        match action {
            Action::Cache(query) => self.add_caching(task, &task.attach(&query)).await,
            Action::Pass(reason) => {
                self.add_why_no_login(task, reason);
                self.add_bypass(task, reason);
            }
            Action::AnonymousFirst(first) => Box::pin(self.add_anonymous_first(task, *first)).await,
            Action::LoggedIn(request) => Box::pin(self.add_logged_in(task, &request)).await,
            Action::Local => self.report.conclude_with(&local::answer(task).await, Some(self.site)),
            Action::Shell => {
                let text = "This visitor gets the page that strangers get, if that is a 200.";
                self.add("request", text, self.setting("cache.shell"));
                let headers = policy::without_credentials(&task.request.headers, &task.rules.cache);
                let stranger = Task { request: &Request { headers, ..task.request.clone() }, ..*task };
                Box::pin(self.add_action(&stranger, action::cache_or_pass(&stranger, None))).await;
            }
            Action::ViewCounts { .. } => {
                self.add("handler", "The site's view counts are given here.", self.setting("views_api"));
                self.report.conclude("local", "Not a page.", Some(Reason::Views));
            }
            Action::Job(_) => unreachable!("only a client's own request becomes a job"),
        }
    }

    fn add(&mut self, topic: &str, text: impl Into<String>, causes: impl IntoIterator<Item = String>) {
        self.report.add(topic, text, causes);
    }

    /// The configuration line that sets `key`, or `None` if the key has its default.
    fn setting(&self, key: &str) -> Option<String> {
        self.file.lines(&self.routes, key).next()
    }

    /// Formats the headers that have one of these names, without secrets.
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
        let causes = causes.into_iter().collect();
        self.steps.push(ExplainStep { topic: topic.into(), text: text.into(), causes });
    }

    fn conclude(&mut self, outcome: &str, verdict: &str, reason: Option<Reason>) {
        self.verdict =
            [Some(verdict), reason.map(Reason::meaning)].into_iter().flatten().collect::<Vec<_>>().join(" ");
        (self.outcome, self.reason) = (outcome.into(), reason.map(|reason| reason.token().into()));
    }

    /// Sets the verdict for a response that Forecourt makes itself.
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
        let shown = head.headers.iter().filter(|(name, _)| !policy::sharing::FIELDS.contains(name));
        (self.status, self.headers) = (Some(head.status.0), shown.map(field).collect());
    }
}

/// Formats a URL without its secrets.
fn redacted(address: &[u8], site: Option<&Site>) -> String {
    syntax::printable(&secrets::address(address, site.map(|site| &site.secret_query))).into_owned()
}
