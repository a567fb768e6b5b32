//! The request ID, by which one request can be followed from an error page through our logs to the origin's.
//!
//! It is kept in the request's own `X-Request-ID`. Only the full path adds one, so a hit costs nothing more.

use forecourt_wire::{Name, Request};

pub const HEADER: Name = Name::new("X-Request-ID");
const MAX_LENGTH: usize = 128;

/// Gives the request an ID, unless its client or a proxy has sent a usable one.
pub fn ensure(request: &mut Request) {
    if of(request).is_none() {
        let random = fastrand::u128(..);
        let digits: [u8; 32] =
            std::array::from_fn(|at| b"0123456789abcdef"[(random >> (4 * at)) as usize & 15]);
        request.headers.set(HEADER, digits);
    }
}

/// The request's ID. It has no character that needs escaping in a log or a page.
pub fn of(request: &Request) -> Option<&str> {
    let mut values = request.headers.all(HEADER);
    let (Some(id), None) = (values.next(), values.next()) else { return None };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=+/@|{}".contains(byte);
    if (1..=MAX_LENGTH).contains(&id.len()) && id.iter().all(is_plain) {
        str::from_utf8(id).ok()
    } else {
        None
    }
}
