//! Reduces a stored page and a new render of it to values that the audit can compare.

use forecourt_cache::Entry;
use forecourt_cache::policy::{self, Query, reports};
use forecourt_runtime::Body;
use forecourt_wire::{Headers, Method, Status, name};
use xxhash_rust::xxh3::xxh3_64;

use crate::compress;
use crate::pipeline::{Task, assets, origin};

/// What a request for a page has given. An ESI template counts as it is, since its fragments are pages of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum RenderDigest {
    Page {
        /// The hash of the body as it would be stored, but unpacked.
        body: u64,
        /// Whether the `assets` settings have changed the body.
        is_rewritten: bool,
    },
    /// The page has moved, has gone or is closed.
    Withdrawn(Status),
}

/// Why a render says nothing about the stored page.
pub enum RenderProblem {
    Failed,
    /// The request must not be repeated.
    SideEffect,
}

impl RenderDigest {
    /// The digest of a stored page, or `None` if its body cannot be read now.
    pub async fn of_entry(task: &Task<'_>, entry: &Entry) -> Option<Self> {
        entry.content().prepare().await.ok()?;
        Self::of_body(task, &entry.head().headers, entry.content().read(None)?).await
    }

    /// Asks the origin for the page, without validators, and stores nothing.
    pub async fn of_new_render(task: &Task<'_>, query: &Query<'_>) -> Result<Self, RenderProblem> {
        let (shared, mut request) = (task.shared(), query.origin_request(Method::Get));
        // An application may have a cache of its own, which could repeat the mistake.
        request.headers.set(name::CACHE_CONTROL, "no-cache");
        let asked = shared.clock.now();
        let answer = origin::ask(task, &mut request, None, None).await.map_err(|_| RenderProblem::Failed)?;
        let (head, mut body) = (answer.head, answer.body);
        if !reports::is_repeatable(&head.headers) {
            return Err(RenderProblem::SideEffect);
        }
        if head.status != Status::OK {
            let is_about_page = policy::is_definite(head.status);
            return if is_about_page { Ok(Self::Withdrawn(head.status)) } else { Err(RenderProblem::Failed) };
        }
        let digest = match shared.cache.check_storable(query, &head, body.length(), asked) {
            Ok(mut shareable) if task.rules.assets.is_some() => {
                assets::apply_to_response(task, query, &mut shareable, &mut body).await;
                Self::of_body(task, &shareable.head().headers, body).await
            }
            _ => Self::of_body(task, &head.headers, body).await,
        };
        digest.ok_or(RenderProblem::Failed)
    }

    /// Whether a difference between the two can be blamed on the application. A page's assets are left as they are
    /// when memory is short.
    pub fn is_comparable_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Page { is_rewritten: ours, .. }, Self::Page { is_rewritten: theirs, .. }) => {
                ours == theirs
            }
            _ => true,
        }
    }

    async fn of_body(task: &Task<'_>, headers: &Headers, mut body: Body) -> Option<Self> {
        let budget = &task.shared().budget;
        // Gzip's own header can hold the time.
        if headers.has(name::CONTENT_ENCODING) {
            body = compress::gunzip(body, budget);
        }
        let bytes = assets::read_all(&mut body, budget).await.ok()?;
        Some(Self::Page { body: xxh3_64(&bytes), is_rewritten: assets::is_rewritten(headers) })
    }
}
