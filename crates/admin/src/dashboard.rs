//! The dashboard's files, which are compiled into the program, and their Content Security Policy.

use std::sync::LazyLock;

use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
const SCRIPT: &str = include_str!("../dashboard/signin/signin.js");
const STYLE: &str = include_str!("../dashboard/signin/signin.css");

/// The `Content-Security-Policy`: nothing is loaded from elsewhere, no string becomes markup or script, and no other
/// page may frame the dashboard.
pub(crate) static POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = |text: &str| BASE64_STANDARD.encode(digest::digest(&digest::SHA256, text.as_bytes()));
    format!(
        "default-src 'none'; script-src 'self' 'sha256-{}'; style-src 'self' 'sha256-{}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(SCRIPT),
        hash(STYLE)
    )
});

/// The sign-in page, which asks for the token and then loads the rest. It is the only page that needs no token.
pub(crate) fn sign_in_page() -> String {
    include_str!("../dashboard/signin/signin.html")
        .replace("/* signin.css */", STYLE)
        .replace("/* signin.js */", SCRIPT)
}

/// The media type and the text of one of the dashboard's files.
pub(crate) fn file(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, text) = FILES.iter().find(|(own, _)| *own == name)?;
    let media_type =
        if name.ends_with(".css") { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
    Some((media_type, text))
}
