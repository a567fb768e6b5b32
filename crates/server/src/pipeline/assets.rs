//! Applying the `assets` settings in the pipeline: to a response on its way into the cache, to a static file, and as
//! early hints during a miss.

use std::hash::BuildHasher;
use std::io;

use bytes::Bytes;
use forecourt_cache::LookupMode;
use forecourt_cache::policy::{Query, Shareable, Visitor};
use forecourt_runtime::{Body, Budget, Fault, within};
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Headers, Method, Name, ResponseHead, Status, Version, name};

use super::Task;
use crate::assets::{MAX_LENGTH, REWRITE_TIMEOUT, RewriteJob, RewriteKind, busy, unusable};
use crate::files::StaticFile;

/// A changed body's `ETag` is this, a hash of the body, and the origin's tag if it had one.
const OWN_TAG: &str = "\"fc.";
/// A page that varies by anything else may be one visitor's own.
const IMPERSONAL: [&str; 5] = ["accept", "accept-encoding", "accept-language", "cookie", "user-agent"];

/// Applies the `assets` settings to a response that is about to be stored.
pub async fn apply_to_response(
    task: &Task<'_>,
    query: &Query<'_>,
    shareable: &mut Shareable<'_>,
    body: &mut Body,
) {
    let (shared, head) = (task.shared(), shareable.head());
    let url = Url { target: query.key.parts().target().into(), ..task.url() };
    let is_whole = matches!(head.status.0, 200 | 404 | 410);
    let Some(job) = is_whole.then(|| RewriteJob::new(url, &head.headers, task.rules)).flatten() else {
        return remember_hints(task, query, head, String::new());
    };
    let outcome = match read_all(body, &shared.budget).await {
        Ok(original) => job.run(&shared.asset_state, shared.clone(), original).await,
        Err(error) => Err(error),
    };
    let outcome = outcome.inspect_err(|error| warn_unchanged(task, error)).unwrap_or_default();
    remember_hints(task, query, head, outcome.hints);
    if let Some(rewritten) = outcome.body {
        shareable.note_rewritten_body(&own_tag(&rewritten, head.headers.get_str(name::ETAG)));
        *body = rewritten.into();
    }
}

/// Applies the `assets` settings to a static file. It returns `None` if the file is to be sent as it is.
pub async fn apply_to_file(task: &Task<'_>, file: &StaticFile) -> Option<StaticFile> {
    let (shared, mut url) = (task.shared(), task.url());
    let job = RewriteJob::new(url.clone(), &file.head.headers, task.rules)?;
    if !shared.file_copies.takes(&file.plain) || file.plain.length() > MAX_LENGTH as u64 {
        return None;
    }
    url.target.truncate(url::split_target(&url.target).0.len());
    // A page's copy holds URLs that are resolved against its own, and depends on its policy.
    let context = (job.kind == RewriteKind::Page)
        .then(|| (url.to_string(), task.rules.response_headers.added().as_bytes()));
    let variant =
        foldhash::quality::FixedState::default().hash_one((task.rules.cache.stamp.current, context));
    let make = async {
        let original = read_all(&mut file.plain.whole(), &shared.budget).await?;
        match job
            .run(&shared.asset_state, shared.clone(), original)
            .await
            .inspect_err(|error| warn_unchanged(task, error))
        {
            Ok(outcome) => Ok(outcome.body.unwrap_or_default()[..].into()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok([].into()),
            Err(error) => Err(error),
        }
    };
    let bytes = shared.file_copies.changed(&file.plain, variant, make).await.ok()?;
    (!bytes.is_empty()).then(|| file.with_content(bytes, variant))
}

/// Sends a 103 with the page's remembered links, over HTTP/2 and 3 only. Browsers ignore hints over HTTP/1.1, and some
/// other clients mistake them for the response.
pub fn send_hints(task: &Task, query: &Query, role: LookupMode) {
    let Some(assets) = task.rules.assets.as_ref().filter(|assets| assets.early_hints) else { return };
    let request = task.request;
    let is_wanted = matches!(role, LookupMode::Normal)
        && matches!(request.version, Version::Http2 | Version::Http3)
        && request.method == Method::Get
        && request.headers.get(Name::new("Sec-Fetch-Mode")).is_none_or(|mode| mode == b"navigate");
    // Any other visitor is likely to get a personal page, which names its assets as the origin does.
    let gets_same_urls = query.visitor == Visitor::Anonymous || !(assets.cdn.is_some() || assets.minify);
    if is_wanted
        && gets_same_urls
        && let Some(links) = task.shared().asset_state.hints.get(query)
    {
        let mut head = ResponseHead::new(Status(103));
        head.headers.append(Name::new("Link"), links);
        (task.on_interim)(head);
    }
}

/// Stores a page's links for early hints, or forgets the page if there are none. Only a response to an anonymous
/// visitor counts.
pub fn remember_hints(task: &Task, query: &Query, head: &ResponseHead, links: String) {
    let is_on = task.rules.assets.as_ref().is_some_and(|assets| assets.early_hints);
    if !is_on || query.visitor != Visitor::Anonymous || task.user.is_some() || head.status.is_outage() {
        return;
    }
    let is_impersonal =
        |name: &[u8]| IMPERSONAL.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()));
    if !query.anonymous_headers().has(name::COOKIE) && head.headers.list(name::VARY).all(is_impersonal) {
        task.shared().asset_state.hints.set(query, links);
    }
}

fn warn_unchanged(task: &Task, error: &io::Error) {
    let url = task.url();
    task.shared().log.warn(format_args!(
        "assets: {}{} is left as it is: {error}",
        url.authority,
        task.request.path()
    ));
}

/// Reads a whole body into memory. Whatever the result, `body` can then still be read from its start.
pub async fn read_all(body: &mut Body, budget: &Budget) -> io::Result<Bytes> {
    let too_long = || unusable(format!("it is longer than {} MB", MAX_LENGTH >> 20));
    let length = body.length();
    let expected = usize::try_from(length.unwrap_or(0))
        .ok()
        .filter(|length| *length <= MAX_LENGTH)
        .ok_or_else(too_long)?;
    let mut charge = budget.try_charge_extra(expected).ok_or_else(busy)?;
    let mut arrived = Vec::with_capacity(expected);
    let read = async {
        while let Some(bytes) = body.bytes().await? {
            arrived.extend_from_slice(&bytes);
            charge.set(arrived.capacity());
            if arrived.len() > MAX_LENGTH {
                return Ok(Err(too_long()));
            } else if budget.is_tight() {
                return Ok(Err(busy()));
            }
        }
        Ok::<_, Fault>(Ok(()))
    };
    let outcome = within(REWRITE_TIMEOUT, read)
        .await
        .unwrap_or_else(|| Ok(Err(io::Error::other("it arrives too slowly"))));
    let (arrived, rest) = (charge.attach_to(arrived), std::mem::replace(body, Body::empty()));
    let (rest, error) = match outcome {
        Ok(Ok(())) => {
            *body = arrived.clone().into();
            return Ok(arrived);
        }
        Ok(Err(error)) => (rest, error),
        Err(fault) => {
            (Body::new(None, futures_util::stream::iter([Err(fault)])), io::Error::other("it broke off"))
        }
    };
    *body = Body::new(length, Body::concat(vec![arrived.into(), rest]));
    Err(error)
}

/// Makes the `ETag` of a rewritten body. It includes a hash of the body, so that an earlier rewrite of the same
/// original does not validate.
fn own_tag(body: &[u8], origins: Option<&str>) -> String {
    let origins = origins.map(|tag| url::percent_encode(tag.as_bytes(), b"/")).unwrap_or_default();
    format!("{OWN_TAG}{:016x}.{origins}\"", xxhash_rust::xxh3::xxh3_64(body))
}

/// Whether the `assets` settings have changed the body that goes with these headers.
pub fn is_rewritten(headers: &Headers) -> bool {
    headers.get_str(name::ETAG).is_some_and(|tag| tag.starts_with(OWN_TAG))
}

/// In a request that revalidates a stored copy, puts the origin's tag back in the place of ours.
pub(super) fn restore_tag(request: &mut Headers) {
    let own =
        request.get_str(name::IF_NONE_MATCH).and_then(|tag| tag.strip_prefix(OWN_TAG)?.strip_suffix('"'));
    match own
        .and_then(|own| own.split_once('.'))
        .map(|(_, tag)| url::percent_decode(tag.as_bytes()).into_owned())
    {
        Some(tag) if tag.is_empty() => request.remove(name::IF_NONE_MATCH),
        Some(tag) => request.set(name::IF_NONE_MATCH, tag),
        None => {}
    }
}
