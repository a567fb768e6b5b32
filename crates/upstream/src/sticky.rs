//! Sticky sessions, which keep a visitor on one server by a cookie's value or by the client's address.

use std::net::IpAddr;

use forecourt_config::{Balance, Sticky};
use forecourt_wire::Headers;
use forecourt_wire::cookie::cookies;
use xxhash_rust::xxh3::xxh3_64;

use crate::{OriginResponse, Pool};

/// How many random cookie values are tried. On average it takes as many tries as there are servers.
const MAX_DRAWS: usize = 256;

impl Pool {
    /// The hash of the request's sticky session, if it has one.
    #[inline]
    pub fn affinity(&self, headers: &Headers, client: Option<IpAddr>) -> Option<u64> {
        let by_cookie = self.plan.sticky.as_ref().and_then(|sticky| value(sticky, headers)).map(xxh3_64);
        by_cookie.or_else(|| client.filter(|_| self.plan.balance == Balance::ClientIp).map(hash_address))
    }

    /// A `Set-Cookie` value that keeps a new visitor on the server that has answered, if we are the one to
    /// set that cookie.
    ///
    /// The cookie is a random number that happens to hash to that server. So it reveals no server's name, and
    /// needs no table.
    pub fn new_cookie(&self, request: &Headers, answer: &OriginResponse, is_secure: bool) -> Option<String> {
        let sticky =
            self.plan.sticky.as_ref().filter(|sticky| sticky.set && value(sticky, request).is_none())?;
        let leads_there = |token: &String| {
            self.state.with(|dispatcher, now| dispatcher.sticky_server(xxh3_64(token.as_bytes()), now))
                == Some(answer.server)
        };
        let draws = std::iter::repeat_with(|| format!("{:016x}", fastrand::u64(..)));
        let token = draws.take(MAX_DRAWS).find(leads_there)?;
        let secure = if is_secure { "; Secure" } else { "" };
        Some(format!("{}={token}; Path=/; HttpOnly; SameSite=Lax{secure}", sticky.cookie))
    }
}

fn value<'a>(sticky: &Sticky, headers: &'a Headers) -> Option<&'a [u8]> {
    let named = cookies(headers).filter(|cookie| sticky.matches(cookie.name));
    named.filter_map(|cookie| cookie.pair.get(cookie.name.len() + 1..)).find(|value| !value.is_empty())
}

/// Hashes a client's address. Only the first half of an IPv6 address is used, because clients change the
/// second half every day or so.
fn hash_address(client: IpAddr) -> u64 {
    match client {
        IpAddr::V4(address) => xxh3_64(&address.octets()),
        IpAddr::V6(address) => xxh3_64(&address.octets()[..8]),
    }
}
