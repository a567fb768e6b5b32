//! The `Cookie` request field.

use crate::{Headers, name, syntax};

#[derive(Clone, Copy, Debug)]
pub struct Cookie<'a> {
    pub name: &'a [u8],
    /// `name=value`, as sent.
    pub pair: &'a [u8],
}

pub fn cookies(headers: &Headers) -> impl Iterator<Item = Cookie<'_>> {
    headers
        .all(name::COOKIE)
        .flat_map(|line| line.split(|byte| *byte == b';'))
        .map(<[u8]>::trim_ascii)
        .filter(|pair| !pair.is_empty())
        .map(|pair| Cookie { name: syntax::split_once(pair, b'=').0, pair })
}
