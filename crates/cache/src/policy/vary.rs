//! Telling the variants of one URL apart (RFC 9111 §4.1).

use forecourt_wire::cookie::cookies;
use forecourt_wire::{Headers, Name, name, syntax};
use smallvec::SmallVec;

use super::{Query, Visitor, authenticated, negotiation};
use crate::Reason;

/// The names in a response's `Vary`: in lower case, sorted, and joined by commas.
#[derive(Clone, Copy)]
pub struct Vary<'a>(pub &'a [u8]);

/// A request's values for those names, as header lines. Two requests with the same selector get the same variant.
pub type Selector = SmallVec<[u8; 256]>;

/// Starts the selector line that names a request's conditional routes. No header name starts with this byte.
const BRANCH: u8 = b'@';
/// Names that make a response unstorable. We write the client's address into these headers, so a variant
/// would serve one client only.
const PER_CLIENT: [Name; 4] = [Name::new("*"), name::X_FORWARDED_FOR, name::X_REAL_IP, name::FORWARDED];
/// Names that are ignored in `Vary`, because the key covers them already.
const IN_KEY: [Name; 3] = [name::HOST, name::X_FORWARDED_HOST, name::X_FORWARDED_PROTO];

impl Vary<'_> {
    /// The names that a response varies on, including the policy's `key_headers`. With `compress`,
    /// `Accept-Encoding` is left out, because the origin gets the same value from everyone.
    pub fn names_in(response: &Headers, query: &Query) -> Result<Vec<u8>, Reason> {
        let (mut names, compress) = (Vec::new(), query.policy.compress);
        let members =
            response.all(name::VARY).flat_map(|line| line.split(|byte| matches!(byte, b',' | b' ' | b'\t')));
        let user = query.headers.has(authenticated::MARK).then_some(authenticated::MARK.as_bytes());
        let keyed = query.policy.key_headers.iter().map(String::as_bytes).chain(user);
        for name in members.filter(|member| !member.is_empty()).chain(keyed).map(Name::from_bytes) {
            if PER_CLIENT.contains(&name) || !syntax::is_token(name.as_bytes()) {
                return Err(Reason::VaryAll);
            }
            let is_withheld = query.withheld().any(|own| own == name);
            if !(IN_KEY.contains(&name) || is_withheld || compress && name == name::ACCEPT_ENCODING) {
                names.push(name.as_bytes().to_ascii_lowercase());
            }
        }
        names.sort();
        names.dedup();
        Ok(names.join(&b','))
    }

    /// Whether this header is among the names.
    pub fn lists(self, name: Name) -> bool {
        syntax::list(self.0).any(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// A request's values for these names, as the origin would see them.
    pub fn selector(self, query: &Query) -> Selector {
        let (mut selector, mut all_cookies) = (Self::branch(query), false);
        let keyed = || negotiation::names(query.policy);
        for name in keyed() {
            let value = negotiation::value(name, query.headers, query.policy);
            let unless_empty = (!value.is_empty()).then_some(&value[..]);
            push_line(&mut selector, name, b"", unless_empty.into_iter());
        }
        for name in syntax::list(self.0).map(Name::from_bytes).filter(|name| keyed().all(|own| own != *name))
        {
            if name == name::COOKIE {
                all_cookies = !query.visitor.is_told_apart_by_key();
            } else if query.visitor == Visitor::InSession
                && (name == name::AUTHORIZATION || super::is_credential(name, query.policy))
            {
                // The class in the key stands for the credentials.
            } else if name == name::ACCEPT_ENCODING {
                push_line(&mut selector, name, b", ", [query.origin_coding().as_bytes()].into_iter());
            } else if name == name::ACCEPT_LANGUAGE {
                let start = selector.len();
                push_line(&mut selector, name, b",", query.headers.list(name));
                selector[start..].make_ascii_lowercase();
            } else {
                push_line(&mut selector, name, b", ", query.headers.all(name));
            }
        }
        let selecting = cookies(query.headers)
            .filter(|cookie| !super::identity::is_own_cookie(cookie.name, query.policy))
            .filter(|cookie| all_cookies || query.policy.key_cookies.contains(cookie.name));
        push_line(&mut selector, name::COOKIE, b"; ", selecting.map(|cookie| cookie.pair));
        selector
    }

    /// Whether this request has the same values as the one that `selector` was made from.
    #[inline]
    pub fn selects(self, query: &Query, selector: &[u8]) -> bool {
        let is_keyed = !query.policy.key_cookies.is_empty()
            || negotiation::names(query.policy).next().is_some()
            || query.policy.branch.is_some()
            || selector.first() == Some(&BRANCH);
        (self.0.is_empty() && !is_keyed) || *self.selector(query) == *selector
    }

    /// What a selector starts with if the request has met the conditions of some routes.
    pub fn branch(query: &Query) -> Selector {
        let mut start = Selector::new();
        if let Some(branch) = query.policy.branch {
            start.push(BRANCH);
            start.extend_from_slice(&branch.to_le_bytes());
        }
        start
    }

    /// A selector's branch, and its header lines.
    pub fn split(selector: &[u8]) -> (&[u8], &[u8]) {
        selector.split_at(if selector.first() == Some(&BRANCH) { 1 + size_of::<u64>() } else { 0 })
    }
}

/// The values that tell this request's copy of a response from the other copies of its URL.
pub fn variant(query: &Query, response: &Headers) -> Headers {
    let selector = Vary(&Vary::names_in(response, query).unwrap_or_default()).selector(query);
    Headers::from_lines(Vary::split(&selector).1)
}

fn push_line<'a>(
    selector: &mut Selector,
    name: Name,
    separator: &[u8],
    mut values: impl Iterator<Item = &'a [u8]>,
) {
    let Some(first) = values.next() else { return };
    for part in [name.as_bytes(), b": ", first].into_iter().chain(values.flat_map(|value| [separator, value]))
    {
        selector.extend_from_slice(part);
    }
    selector.extend_from_slice(b"\r\n");
}
