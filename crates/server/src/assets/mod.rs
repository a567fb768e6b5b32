//! Rewrites a page, or minifies a style sheet or a script, as the `assets` settings ask. The work runs off
//! the event loops, and `pipeline/assets.rs` decides when it is done.

mod hints;
mod minifier;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use forecourt_assets::HtmlPage;
use forecourt_config::{Assets, Plan, Rules, strip_minify_mark};
use forecourt_runtime::{Budget, event_loop, within};
use forecourt_wire::url::Url;
use forecourt_wire::{Headers, Name, name, syntax};
use tokio::sync::Semaphore;

pub use hints::EarlyHints;
pub use minifier::minify_with;

/// The longest body that is rewritten.
pub const MAX_LENGTH: usize = 2 << 20;
/// How long a rewrite may wait or run. It is short, because visitors are waiting and the original can be
/// served instead.
pub const REWRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// A response with any of these headers is not rewritten, because its body is encoded, partial, or covered by
/// a digest or signature.
const BINDING: [Name; 7] = [
    name::CONTENT_ENCODING,
    name::CONTENT_RANGE,
    Name::new("Content-Digest"),
    Name::new("Content-MD5"),
    Name::new("Digest"),
    Name::new("Repr-Digest"),
    Name::new("Signature"),
];

/// The state of asset rewriting that outlasts a reload.
pub struct AssetState {
    pub hints: EarlyHints,
    /// Limits how many pages are rewritten at once. Pages have their own limit, so that they do not wait
    /// behind a long script.
    page_permits: Semaphore,
    minifier_permits: Semaphore,
}

/// What kind of body is rewritten.
#[derive(Clone, Copy, PartialEq)]
pub enum RewriteKind {
    Page,
    Css,
    JavaScript,
}

/// One body to rewrite, with the settings that apply to it.
pub struct RewriteJob {
    pub kind: RewriteKind,
    pub url: Url,
    /// The response headers, as visitors get them.
    headers: Headers,
    assets: Arc<Assets>,
}

/// A rewritten body, and the page's Early Hints.
#[derive(Default)]
pub struct RewriteResult {
    /// `None` if the original is to be served.
    pub body: Option<Bytes>,
    pub hints: String,
}

impl AssetState {
    pub fn new(threads: usize, budget: &Budget) -> Self {
        let permits = || Semaphore::new(threads.div_ceil(2));
        Self { hints: EarlyHints::new(budget), page_permits: permits(), minifier_permits: permits() }
    }
}

impl RewriteKind {
    /// The kind of rewrite for this response. Returns `None` if the settings ask for none.
    #[inline]
    pub fn of(headers: &Headers, target: &str, assets: &Assets) -> Option<Self> {
        let is = |wanted: &str| headers.media_type().eq_ignore_ascii_case(wanted.as_bytes());
        if is("text/html") {
            (assets.changes_pages() || assets.early_hints).then_some(Self::Page)
        } else if !assets.minify || strip_minify_mark(target).is_none() {
            None
        } else if is("text/css") {
            Some(Self::Css)
        } else {
            let scripts = ["text/javascript", "application/javascript", "application/x-javascript"];
            scripts.into_iter().any(is).then_some(Self::JavaScript)
        }
    }
}

impl RewriteJob {
    /// Prepares a rewrite. Returns `None` if the body of a response with these headers must stay as it is.
    pub fn new(url: Url, headers: &Headers, rules: &Rules) -> Option<Self> {
        let assets = rules.assets.clone()?;
        // A minifier would take ESI markup for code, or for a comment.
        let kind = RewriteKind::of(headers, &url.target, &assets)
            .filter(|kind| *kind == RewriteKind::Page || !forecourt_esi::is_requested(headers))?;
        let must_stay = |headers: &Headers| {
            headers.has_any(&BINDING)
                || headers.lists(name::CACHE_CONTROL, "no-transform")
                || !is_utf8(headers)
        };
        let mut shown = headers.clone();
        rules.response_headers.apply(&mut shown);
        (!must_stay(headers) && !must_stay(&shown)).then_some(Self { kind, url, headers: shown, assets })
    }

    /// Rewrites the body. An error of the kind `InvalidData` would happen again with the same body.
    pub async fn run(
        self,
        asset_state: &AssetState,
        plan: Arc<impl AsRef<Plan> + Send + Sync + 'static>,
        original: Bytes,
    ) -> io::Result<RewriteResult> {
        let (budget, length) = (event_loop::with_budget(Budget::clone), original.len());
        let (permits, memory) = match self.kind {
            RewriteKind::Page => {
                (&asset_state.page_permits, (1 << 20) + 4 * length + (16 * length).min(6 << 20))
            }
            _ if minifier::is_minified(&original) => return Ok(RewriteResult::default()),
            _ => (&asset_state.minifier_permits, minifier::memory_for(length)),
        };
        if memory > budget.limit() / 2 {
            return Err(unusable("it is too long for this `memory`"));
        }
        let _permit = within(REWRITE_TIMEOUT, permits.acquire()).await.ok_or_else(busy)?;
        let mut charge = budget.try_charge_extra(memory).ok_or_else(busy)?;
        let (body, hints) = if self.kind == RewriteKind::Page {
            event_loop::off_loop(move || self.rewrite((*plan).as_ref(), &original)).await?
        } else {
            let minified = minifier::run(self.kind, &original).await?;
            (Some(minified).filter(|minified| (1..length).contains(&minified.len())), String::new())
        };
        charge.set(body.as_ref().map_or(0, Vec::capacity));
        Ok(RewriteResult { body: body.map(|body| charge.attach_to(body)), hints })
    }

    fn rewrite(&self, plan: &Plan, original: &[u8]) -> io::Result<(Option<Vec<u8>>, String)> {
        let html = str::from_utf8(original).map_err(|_| unusable("it is not UTF-8"))?;
        let site = plan.sites.find(self.url.host().as_bytes()).ok_or_else(|| unusable("it has no site"))?;
        let page = HtmlPage { url: &self.url, headers: &self.headers, assets: &self.assets, site };
        let rewritten = page.rewrite(html).map_err(unusable)?;
        Ok((rewritten.html.map(String::into_bytes), rewritten.hints))
    }
}

/// The error for a body that cannot be rewritten, however often that is tried.
pub fn unusable(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// The error for a rewrite that may succeed when the server has less to do.
pub fn busy() -> io::Error {
    io::Error::other("the server is too busy")
}

/// Whether `Content-Type` allows UTF-8. If it names no charset, the body is checked later.
fn is_utf8(headers: &Headers) -> bool {
    let parameters = headers.get(name::CONTENT_TYPE).unwrap_or_default().split(|byte| *byte == b';');
    parameters.map(|parameter| syntax::split_once(parameter, b'=')).all(|(name, value)| {
        !name.eq_ignore_ascii_case(b"charset")
            || ["utf-8", "utf8"].iter().any(|known| {
                syntax::unquote(value.unwrap_or_default()).eq_ignore_ascii_case(known.as_bytes())
            })
    })
}
