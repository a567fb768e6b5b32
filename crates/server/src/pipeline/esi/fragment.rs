//! Fetching the fragments that a template includes, and those that they include in turn.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use forecourt_cache::{Reason, ServedFrom};
use forecourt_config::Rules;
use forecourt_esi::{EsiPart, EsiTemplate, Include, Text};
use forecourt_runtime::Charge;
use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Method, Name, Request, Version, name};
use futures_util::future::LocalBoxFuture;
use smallvec::SmallVec;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::MAX_SOURCE;
use super::markup::{ReadOptions, TemplateRead, read_template};
use crate::client::ClientInfo;
use crate::pipeline::{Pipeline, REQUEST_COST, Task, mount};
use crate::response::{Markup, Response};

const MAX_DEPTH: usize = 5;
/// The most includes in one page, at all depths together.
const MAX_INCLUDES: u32 = 256;
const MAX_PAGE: usize = 32 << 20;
const MAX_AT_ONCE: usize = 32;

/// Headers that includes do not inherit, because they describe the page's request and not its visitor.
const NOT_INHERITED: [Name; 12] = [
    name::ACCEPT_ENCODING,
    name::CONTENT_ENCODING,
    name::CONTENT_TYPE,
    name::EXPECT,
    name::IF_MATCH,
    name::IF_MODIFIED_SINCE,
    name::IF_NONE_MATCH,
    name::IF_RANGE,
    name::IF_UNMODIFIED_SINCE,
    name::RANGE,
    name::UPGRADE,
    Name::new("Prefer"),
];

pub type Texts = SmallVec<[Text; 1]>;

/// The state of one page while it is assembled for one visitor.
pub struct Assembly {
    pub pipeline: Rc<Pipeline>,
    /// The page's request, for the log and as the pattern for the includes' requests.
    pub request: Request,
    client: ClientInfo,
    /// The page's rules.
    rules: Arc<Rules>,
    /// The compression level for a fragment that is not stored, if the page is sent compressed.
    deflate: Option<u32>,
    pub is_personal: Cell<bool>,
    /// The response has been dropped, so nobody will read the rest.
    pub is_abandoned: Cell<bool>,
    includes: Cell<u32>,
    length: Cell<usize>,
    /// The memory charges for the fragments that the cache does not hold.
    held: Cell<Vec<Charge>>,
    turns: Semaphore,
}

/// A template's URL, and the chain of templates that include it.
pub struct IncludeChain {
    pub url: Url,
    pub outer: Option<Rc<IncludeChain>>,
}

/// A fragment could not be included. The cause has been logged.
pub struct Missing;

/// One part of a template: its text, or the task that is fetching it.
pub enum PagePart {
    Ready(Result<Texts, Missing>),
    /// The task runs on if the page is abandoned, since others may be waiting for the same fetch.
    Fetching(JoinHandle<Result<Texts, Missing>>),
}

impl PagePart {
    pub fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        if let Self::Fetching(task) = self {
            *self = Self::Ready(std::task::ready!(std::pin::Pin::new(task).poll(cx)).unwrap_or(Err(Missing)));
        }
        Poll::Ready(())
    }

    pub async fn texts(mut self) -> Result<Texts, Missing> {
        poll_fn(|cx| self.poll(cx)).await;
        if let Self::Ready(texts) = self { texts } else { Err(Missing) }
    }
}

impl Assembly {
    pub fn new(task: &Task, mut headers: Headers, is_gzipped: bool) -> Rc<Self> {
        let Task { pipeline, request: page, client, route, .. } = *task;
        headers.remove_all(&NOT_INHERITED);
        let (is_personal, is_abandoned, includes, length, held) = Default::default();
        let target = page.target.clone();
        let request = Request { method: Method::Get, target, version: page.version, headers };
        Rc::new(Self {
            pipeline: pipeline.clone(),
            request,
            client: client.for_fragment(),
            rules: route.rules.clone().into_owned(),
            deflate: is_gzipped.then_some(2),
            turns: Semaphore::new(MAX_AT_ONCE),
            is_personal,
            is_abandoned,
            includes,
            length,
            held,
        })
    }

    /// Starts all of a template's includes concurrently. An include that the cache can answer needs no task.
    pub async fn begin(self: &Rc<Self>, template: &EsiTemplate, chain: &Rc<IncludeChain>) -> Vec<PagePart> {
        let mut outcomes = Vec::with_capacity(template.parts.len());
        for part in &template.parts {
            outcomes.push(match part {
                EsiPart::Text(text) => PagePart::Ready(self.count_in(text, chain)),
                EsiPart::Include(include) => {
                    let mut work = self.clone().include(include.clone(), chain.clone());
                    match poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
                        Poll::Ready(texts) => PagePart::Ready(texts),
                        Poll::Pending => PagePart::Fetching(tokio::task::spawn_local(work)),
                    }
                }
            });
            if matches!(outcomes.last(), Some(PagePart::Ready(Err(Missing)))) {
                break;
            }
        }
        outcomes
    }

    fn count_in(&self, text: &Text, chain: &IncludeChain) -> Result<Texts, Missing> {
        self.length.update(|length| length + text.plain.len());
        if self.length.get() > MAX_PAGE {
            return Err(self.fail(
                &chain.url.target,
                format_args!("the page would be larger than {} MB", MAX_PAGE >> 20),
            ));
        }
        Ok([text.clone()].into())
    }

    fn include(
        self: Rc<Self>,
        include: Include,
        chain: Rc<IncludeChain>,
    ) -> LocalBoxFuture<'static, Result<Texts, Missing>> {
        Box::pin(async move {
            if include.src.is_none() {
                self.fail("an include", "it has no `src`");
            }
            for reference in [include.src, include.alt].into_iter().flatten() {
                match self.expand(&reference, &chain).await {
                    Ok(texts) => return Ok(texts),
                    Err(cause) => cause.map(|cause| self.fail(&reference, cause)),
                };
                // The failure may depend on the visitor, so its replacement may too.
                self.is_personal.set(true);
            }
            if include.is_optional { Ok(Texts::new()) } else { Err(Missing) }
        })
    }

    /// Fetches a fragment and expands its own includes. The error is `None` if a nested include failed, which has been
    /// logged already.
    async fn expand(
        self: &Rc<Self>,
        reference: &str,
        outer: &Rc<IncludeChain>,
    ) -> Result<Texts, Option<String>> {
        let url = self.locate(reference, outer)?;
        let template = self.get(&url).await?;
        let chain = Rc::new(IncludeChain { url, outer: Some(outer.clone()) });
        if let [EsiPart::Text(text)] = &template.parts[..] {
            return self.count_in(text, &chain).map_err(|Missing| None);
        }
        let mut texts = Texts::new();
        for outcome in self.begin(&template, &chain).await {
            texts.extend(outcome.texts().await.map_err(|Missing| None)?);
        }
        Ok(texts)
    }

    fn locate(&self, reference: &str, chain: &Rc<IncludeChain>) -> Result<Url, String> {
        let mut url = chain.url.join(reference).ok_or("it is not an http or https URL")?;
        let mut outer = std::iter::successors(Some(chain), |chain| chain.outer.as_ref());
        let page = &outer.clone().last().unwrap_or(chain).url;
        // An application behind us may not know the scheme and the port that its visitors use.
        url.scheme = page.scheme;
        if url.host() == page.host() {
            url.authority.clone_from(&page.authority);
        } else if !self.is_named(url.host()) {
            return Err("no site of ours has that host; another server is reached through a `mount`".into());
        }
        self.drop_origin_prefix(&mut url);
        self.includes.update(|count| count + 1);
        if outer.clone().count() > MAX_DEPTH {
            Err(format!("includes nest {MAX_DEPTH} deep at most"))
        } else if outer.any(|chain| chain.url.target == url.target && chain.url.authority == url.authority) {
            Err("it includes itself, in a loop".into())
        } else if self.includes.get() > MAX_INCLUDES {
            Err(format!("a page has {MAX_INCLUDES} includes at most"))
        } else {
            Ok(url)
        }
    }

    /// Removes `origin_prefix` from a URL. An application may build a reference from the path that it was asked for, as
    /// Plone's tiles do.
    fn drop_origin_prefix(&self, url: &mut Url) {
        let prefix = self.rules.prefix.as_ref().filter(|prefix| prefix.may_begin(&url.target));
        let authority = self.request.authority();
        let prefix = prefix
            .filter(|prefix| prefix.check(authority, "/").is_ok())
            .map(|prefix| prefix.expand(url.scheme, authority));
        let rest =
            prefix.and_then(|prefix| url.target.strip_prefix(&prefix)).filter(|rest| rest.starts_with('/'));
        if let Some(rest) = rest {
            url.target = format!("/{}", rest.trim_start_matches('/'));
        }
    }

    /// Whether a site lists this host. A catch-all `*` does not count.
    fn is_named(&self, host: &str) -> bool {
        let names =
            self.pipeline.shared.plan.sites.find(host.as_bytes()).into_iter().flat_map(|site| &site.hosts);
        names.filter(|name| name.as_str() != "*").any(|name| name.covers(host))
    }

    async fn get(&self, url: &Url) -> Result<Arc<EsiTemplate>, String> {
        let _turn = self.turns.acquire().await;
        let budget = &self.pipeline.shared.budget;
        let mut charge = budget.try_charge(REQUEST_COST).ok_or("the memory for requests is used up")?;
        let mut request = self.request_for(url);
        let mut response = self.ask(&mut request).await;
        let was_to_be_stored = matches!(response.cache_status.source, ServedFrom::Forwarded(forward) if forward.stored || forward.collapsed);
        if was_to_be_stored && response.cache_status.reason == Some(Reason::OriginGarbled) {
            // Its body broke off. The cache has noted the failure, and now gives a stale copy if it may.
            request.headers.set(name::CACHE_CONTROL, "only-if-cached");
            response = Some(Box::pin(self.ask(&mut request)).await)
                .filter(|stale| stale.head.status.is_success())
                .unwrap_or(response);
        }
        let Response { head, body, cache_status, markup, .. } = response;
        if !head.status.is_success() {
            let reason =
                cache_status.reason.map(|reason| format!(" ({})", reason.token())).unwrap_or_default();
            return Err(format!("it answered {}{reason}", head.status));
        }
        let is_shared = cache_status.ttl.is_some() || cache_status.source == ServedFrom::Local;
        if !is_shared
            || ["private", "no-store"].iter().any(|word| head.headers.lists(name::CACHE_CONTROL, word))
        {
            self.is_personal.set(true);
        }
        let has_markup = match markup {
            Some(Markup::Parsed(template)) => return Ok(template),
            _ if head.is_event_stream() => return Err("it is a stream of events".into()),
            unread => unread.is_some(),
        };
        let options = ReadOptions {
            has_markup,
            is_gzipped: head.headers.has(name::CONTENT_ENCODING),
            deflate: self.deflate,
        };
        match Box::pin(read_template(&self.pipeline, &request, body, options)).await {
            Ok(TemplateRead::Whole(template)) => {
                charge.set(template.footprint());
                let mut held = self.held.take();
                held.push(charge);
                self.held.set(held);
                Ok(Arc::new(template))
            }
            Ok(TemplateRead::TooLarge(_)) => Err(format!("it is larger than {} MB", MAX_SOURCE >> 20)),
            Err(fault) => Err(format!("it broke off: {fault}")),
        }
    }

    /// Makes the request for a fragment. Another host learns no more about the visitor than a mounted site does.
    fn request_for(&self, url: &Url) -> Request {
        let mut headers = self.request.headers.clone();
        if !self.request.authority().eq_ignore_ascii_case(url.authority.as_bytes()) {
            mount::make_anonymous(&mut headers);
            headers.set(name::HOST, &url.authority);
        }
        let version =
            if self.request.version == Version::Http10 { Version::Http11 } else { self.request.version };
        Request { method: Method::Get, target: url.target.clone(), version, headers }
    }

    async fn ask(&self, request: &mut Request) -> Response {
        let has_left = |_: &mut Context| self.is_abandoned.get();
        let mut pending = self.pipeline.resolve_only(request, self.client);
        self.pipeline.respond(request, &mut pending, None, &drop, Some(&has_left)).await
    }

    /// Logs a failed include. The query is left out, since it may hold a secret.
    fn fail(&self, reference: &str, cause: impl std::fmt::Display) -> Missing {
        if !self.is_abandoned.get() {
            let path = forecourt_wire::url::split_target(reference).0;
            self.pipeline.warn(
                &self.request,
                Reason::Fragment,
                format_args!("cannot include {path:.300}: {cause}"),
            );
        }
        Missing
    }
}
