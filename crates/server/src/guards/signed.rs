//! Links that expire. A link ends in `expires=SECONDS&signature=HEX`, where the signature is the HMAC-SHA256 of all
//! from the path's first slash up to `&signature=`.

use aws_lc_rs::{constant_time, hmac};
use forecourt_config::Secret;
use forecourt_wire::{Timestamp, syntax};

const SIGNATURE: &str = "&signature=";

pub fn sign(secret: &Secret, target: &str, expires: Timestamp) -> String {
    let signed =
        format!("{target}{}expires={}", if target.contains('?') { '&' } else { '?' }, expires.0 / 1000);
    format!("{signed}{SIGNATURE}{}", signature(secret, &signed))
}

/// When the link expires, if its signature is right.
pub(super) fn verify(secret: &Secret, target: &str) -> Option<Timestamp> {
    let link = Link::parse(target)?;
    constant_time::verify_slices_are_equal(
        signature(secret, link.signed).as_bytes(),
        link.signature.as_bytes(),
    )
    .ok()?;
    Some(Timestamp(link.expires.saturating_mul(1000)))
}

pub(super) fn without_signature(target: &str) -> String {
    let Some(Link { page, start, .. }) = Link::parse(target) else { return target.into() };
    start.map_or_else(
        || page.into(),
        |start| format!("{page}{}start={start}", if page.contains('?') { '&' } else { '?' }),
    )
}

struct Link<'a> {
    page: &'a str,
    signed: &'a str,
    expires: u64,
    signature: &'a str,
    /// Video players add it to the link that they were given. Nothing else may follow the signature.
    start: Option<u64>,
}

impl<'a> Link<'a> {
    fn parse(target: &'a str) -> Option<Self> {
        let (signed, rest) = target.rsplit_once(SIGNATURE)?;
        let (signature, start) = match rest.split_once("&start=") {
            Some((signature, start)) => (signature, Some(syntax::number(start.as_bytes())?)),
            None => (rest, None),
        };
        let (page, expires) = signed.rsplit_once("expires=").filter(|_| signed.contains('?'))?;
        Some(Self {
            page: page.strip_suffix(['?', '&'])?,
            signed,
            expires: syntax::number(expires.as_bytes())?,
            signature,
            start,
        })
    }
}

fn signature(secret: &Secret, signed: &str) -> String {
    syntax::hex(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret.0), signed.as_bytes()).as_ref())
}
