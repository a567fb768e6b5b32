//! Links that expire. A link ends in `expires=SECONDS&signature=HEX`, where the signature is the HMAC-SHA256 of all
//! from the path's first slash up to `&signature=`.

use aws_lc_rs::{constant_time, hmac};
use forecourt_config::Secret;
use forecourt_wire::{Timestamp, syntax};

const SIGNATURE: &str = "&signature=";

/// Appends an expiry time and a signature to a request target.
pub fn sign(secret: &Secret, target: &str, expires: Timestamp) -> String {
    let signed =
        format!("{target}{}expires={}", if target.contains('?') { '&' } else { '?' }, expires.0 / 1000);
    format!("{signed}{SIGNATURE}{}", signature(secret, &signed))
}

/// Returns the link's expiry time, if its signature is right.
pub(super) fn verify(secret: &Secret, target: &str) -> Option<Timestamp> {
    let link = SignedLink::parse(target)?;
    let expected = signature(secret, link.signed);
    constant_time::verify_slices_are_equal(expected.as_bytes(), link.signature.as_bytes()).ok()?;
    Some(Timestamp(link.expires.saturating_mul(1000)))
}

/// Removes `expires` and `signature` from a target.
pub(super) fn without_signature(target: &str) -> String {
    let Some(SignedLink { page, start, .. }) = SignedLink::parse(target) else { return target.into() };
    start.map_or_else(
        || page.into(),
        |start| format!("{page}{}start={start}", if page.contains('?') { '&' } else { '?' }),
    )
}

struct SignedLink<'a> {
    page: &'a str,
    signed: &'a str,
    expires: u64,
    signature: &'a str,
    /// The `start` parameter, which video players append to a link. Nothing else may follow the signature.
    start: Option<u64>,
}

impl<'a> SignedLink<'a> {
    fn parse(target: &'a str) -> Option<Self> {
        let (signed, rest) = target.rsplit_once(SIGNATURE)?;
        let (signature, start) = match rest.split_once("&start=") {
            Some((signature, start)) => (signature, Some(syntax::number(start.as_bytes())?)),
            None => (rest, None),
        };
        let (page, expires) = signed.rsplit_once("expires=").filter(|_| signed.contains('?'))?;
        let expires = syntax::number(expires.as_bytes())?;
        Some(Self { page: page.strip_suffix(['?', '&'])?, signed, expires, signature, start })
    }
}

fn signature(secret: &Secret, signed: &str) -> String {
    syntax::hex(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret.0), signed.as_bytes()).as_ref())
}
