//! The response headers by which an application asks its web server to send a file in its place.

use crate::{Headers, Name};

/// nginx's header, which names a path of the site.
pub const ACCEL_REDIRECT: Name = Name::new("X-Accel-Redirect");

/// All such headers. The others are those of Apache's `mod_xsendfile` and of lighttpd, which name a file on disk.
pub const FIELDS: [Name; 4] = [
    ACCEL_REDIRECT,
    Name::new("X-Sendfile"),
    Name::new("X-Lighttpd-Sendfile"),
    Name::new("X-Lighttpd-Send-File"),
];

/// Whether a response asks for a hand-over. Its own body then means nothing, and may be missing despite a
/// `Content-Length`.
#[inline]
pub fn is_asked_in(response: &Headers) -> bool {
    response.has_any(&FIELDS)
}
