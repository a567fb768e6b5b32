//! The proof of work: the page that asks for it, and the check of its result.
//!
//! The browser finds, for each of several parts, a number with which a SHA-256 hash begins with some zero bits. One large
//! puzzle would take an unlucky visitor many times the average. Several small ones take everybody about the same time.

use aws_lc_rs::digest::{SHA256, digest};
use forecourt_cache::policy::PASS_COOKIE;
use forecourt_wire::Headers;
use forecourt_wire::cookie::cookies;

use super::Pass;
use super::pass::LIFETIME;

/// Together these take 16,384 hashes on average.
const PARTS: usize = 16;
const ZERO_BITS: u32 = 10;
/// The end of the name of the cookie in which the page's script returns its numbers.
const COOKIE_ENDING: &str = "_work";

/// The page may run its own script, and load nothing.
pub const CONTENT_POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// The page for the holder of a pass. It holds nothing that a visitor has written.
pub fn page(pass: &Pass) -> String {
    format!(
        include_str!("work.html"),
        seed = seed(pass),
        parts = PARTS,
        zero_bits = ZERO_BITS,
        cookie = format_args!("{PASS_COOKIE}{COOKIE_ENDING}"),
        lifetime = LIFETIME,
        script = include_str!("work.js"),
    )
}

/// Whether the request has the right numbers for its pass.
pub fn is_done(pass: &Pass, request: &Headers) -> bool {
    let is_ours = |name: &[u8]| name.strip_prefix(PASS_COOKIE.as_bytes()) == Some(COOKIE_ENDING.as_bytes());
    let Some(cookie) = cookies(request).find(|cookie| is_ours(cookie.name)) else { return false };
    let (seed, mut numbers) = (seed(pass), cookie.value().split(|byte| *byte == b'.'));
    (0..PARTS).all(|part| {
        numbers.next().is_some_and(|number| {
            let hash = digest(&SHA256, &[format!("{seed}.{part}.").as_bytes(), number].concat());
            hash.as_ref()
                .first_chunk()
                .is_some_and(|start| u32::from_be_bytes(*start).leading_zeros() >= ZERO_BITS)
        })
    })
}

/// The seed stays the same when a pass is sent again, so that two tabs do not spoil each other's work.
fn seed(pass: &Pass) -> String {
    format!("{:x}.{:x}", pass.client, pass.issued)
}
