//! Removes passwords, tokens and the values of cookies from whatever is logged or shown.

use std::borrow::Cow;

use forecourt_cache::policy;
use forecourt_config::Names;
use forecourt_wire::{Name, name, syntax, url};

/// On every site, a query parameter is secret if its name contains one of these, or is in `SECRET_NAMES`.
const SECRET_WORDS: [&str; 4] = ["password", "passwd", "secret", "token"];
const SECRET_NAMES: [&str; 4] = ["api_key", "pass", "pwd", "signature"];

/// A target or a whole URL, with `-` in place of each secret. `secrets` names the site's additional secret
/// parameters.
pub fn address<'a>(text: &'a [u8], secrets: Option<&Names>) -> Cow<'a, [u8]> {
    if let Some(credentials) = credentials_in(text) {
        return address(&[&text[..credentials.start], &text[credentials.end..]].concat(), secrets)
            .into_owned()
            .into();
    }
    let Some(mark) = memchr::memchr(b'?', text) else { return text.into() };
    let (path, query) = text.split_at(mark + 1);
    let pairs = || query.split(|byte| *byte == b'&');
    if !pairs().any(|pair| holds_secret(pair, secrets)) {
        return text.into();
    }
    let shown = |pair: &[u8]| match pair.iter().position(|byte| *byte == b'=') {
        _ if !holds_secret(pair, secrets) => pair.to_vec(),
        Some(at) => [&pair[..=at], b"-"].concat(),
        None => b"-".to_vec(),
    };
    [path, &pairs().map(shown).collect::<Vec<_>>().join(&b'&')].concat().into()
}

/// A header's value with `-` in place of each secret, safe to print.
pub fn field(name: Name, value: &[u8], secrets: Option<&Names>) -> String {
    let unvalued = |pair: &[u8]| match syntax::split_once(pair.trim_ascii(), b'=') {
        (name, Some(_)) => [name, b"=-"].concat(),
        (_, None) => b"-".to_vec(),
    };
    let shown = if name == name::COOKIE {
        value.split(|byte| *byte == b';').map(unvalued).collect::<Vec<_>>().join(&b"; "[..])
    } else if name == name::SET_COOKIE {
        let (pair, attributes) = value.split_at(memchr::memchr(b';', value).unwrap_or(value.len()));
        [&unvalued(pair), attributes].concat()
    } else if is_credential(name) {
        b"-".to_vec()
    } else {
        address(value, secrets).into_owned()
    };
    syntax::printable(&shown).into_owned()
}

fn is_credential(name: Name) -> bool {
    let is_authorization = name == name::AUTHORIZATION || name == name::PROXY_AUTHORIZATION;
    // These are the origin's tags and its request for a password, which operators need to see.
    let is_public = policy::tags::is_tag_field(name) || name == Name::new("WWW-Authenticate");
    is_authorization || (policy::looks_like_credential(name) && !is_public)
}

/// The `user:password@` of a URL.
fn credentials_in(text: &[u8]) -> Option<std::ops::Range<usize>> {
    let start = memchr::memchr(b'/', text).filter(|at| *at > 0 && text[at - 1..].starts_with(b"://"))? + 2;
    let authority = text[start..].split(|byte| matches!(byte, b'/' | b'?' | b'#')).next()?;
    Some(start..start + memchr::memrchr(b'@', authority)? + 1)
}

/// Whether a query parameter is a secret, or contains one. A login form's return address holds a whole URL,
/// escaped once or twice.
fn holds_secret(pair: &[u8], secrets: Option<&Names>) -> bool {
    let once = url::percent_decode(pair);
    let twice = url::percent_decode(&once);
    twice.split(|byte| matches!(byte, b'?' | b'&' | b';')).any(|inner| {
        let (name, value) = syntax::split_once(inner, b'=');
        let is_usual = || {
            SECRET_WORDS.iter().any(|word| holds(name, word))
                || SECRET_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
        };
        secrets.is_some_and(|secrets| secrets.contains(name)) || (value.is_some() && is_usual())
    })
}

fn holds(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secrets_go() {
        for (name, value, shown) in [
            ("Location", "/in?user=a&__ac_Password=b&q=password", "/in?user=a&__ac_Password=-&q=password"),
            ("Location", "/in?next=%2Fa%3Fpwd%3Db&passage=1", "/in?next=-&passage=1"),
            ("Referer", "https://a:b@c@host/x@y?pass=z", "https://host/x@y?pass=-"),
            ("Location", "/reset?Token=a&signature=b", "/reset?Token=-&signature=-"),
            ("Location", "/a/b://c@d", "/a/b://c@d"),
            ("Cookie", "a=1; nameless;b=\"2\"", "a=-; -; b=-"),
            ("Set-Cookie", "a=1=2; Path=/", "a=-; Path=/"),
            ("Authorization", "Basic YTpi", "-"),
            ("X-CSRF-Token", "abc", "-"),
        ] {
            assert_eq!(field(Name::new(name), value.as_bytes(), None), shown);
        }
    }
}
