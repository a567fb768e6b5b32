//! Keeps apart the pages of users whom a `forward_auth` service has let in.
//!
//! The origin may make any page for the user that the service has named, whatever it then says about caching. So such a
//! request gets one more header, [`MARK`], with a digest of all that identifies the user. The cache treats that header as
//! a credential, and as if every response named it in `Vary`. No client can send it, and no origin gets it.

use forecourt_wire::{Headers, Name, syntax};

/// A list of the digest and then the names of the headers that the service has set. The word `Auth` in its name makes
/// it a credential.
pub const MARK: Name = Name::new("Forecourt-Auth-Identity");

/// Marks a request. `digest` must cover the values of the headers in `vouched`.
pub fn mark(request: &mut Headers, digest: &[u8], vouched: &Headers) {
    let mut value = syntax::hex(digest).into_bytes();
    for (name, _) in vouched.iter() {
        value.extend([b", ", name.as_bytes()].concat());
    }
    request.set(MARK, value);
}

/// Whether the service has set the request's header of this name.
pub fn is_vouched(request: &Headers, name: Name) -> bool {
    request.list(MARK).skip(1).any(|own| Name::from_bytes(own) == name)
}
