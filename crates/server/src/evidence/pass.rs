//! The pass that a browser earns in a challenge. It is a signed cookie, so no table holds it and every front can check it.
//!
//! A pass names the network that it was issued to, as a keyed hash. All passes of one network are one client, so fetching
//! more of them gains nothing, and neither does handing one around. It stays good when its holder's address changes.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_lc_rs::{constant_time, hmac};
use forecourt_cache::policy::PASS_COOKIE;
use forecourt_wire::cookie::cookies;
use forecourt_wire::{Headers, Timestamp};
use parking_lot::RwLock;

use super::{keyed_hash, network_bytes, to_hmac_key};

const FORMAT: u64 = 1;
/// How many seconds a pass is good for.
pub(super) const LIFETIME: u64 = 3600;
/// After the proof of work has been offered, it is not offered again for this many seconds.
const OFFER_PAUSE: u64 = 300;

/// A pass whose signature is right. Its times are in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    pub client: u64,
    pub(super) issued: u64,
    /// When its holder was last sent the proof of work, or zero.
    offered: u64,
}

/// The key that signs passes.
pub struct PassKeys {
    keys: RwLock<Keys>,
    /// Whether a pass has been signed, so that the key is worth keeping.
    is_used: AtomicBool,
    has_changed: AtomicBool,
}

struct Keys {
    text: String,
    current: hmac::Key,
    /// The key that this front had before it took that of the other fronts.
    former: Option<hmac::Key>,
}

impl Pass {
    /// Whether its holder has just been sent the proof of work. One who comes back without it cannot do it.
    pub fn was_offered_work(&self, now: Timestamp) -> bool {
        now.0 / 1000 < self.offered + OFFER_PAUSE
    }

    pub fn offering_work(self, now: Timestamp) -> Self {
        Self { offered: now.0 / 1000, ..self }
    }
}

impl PassKeys {
    pub(super) fn new(text: String) -> Self {
        let keys = Keys { current: to_hmac_key(&text), text, former: None };
        Self { keys: keys.into(), is_used: false.into(), has_changed: false.into() }
    }

    pub fn key(&self) -> String {
        self.keys.read().text.clone()
    }

    /// Signs with the key on which the fronts have agreed.
    pub fn adopt(&self, text: String) {
        let keys = &mut *self.keys.write();
        if keys.text != text {
            keys.former = Some(std::mem::replace(&mut keys.current, to_hmac_key(&text)));
            keys.text = text;
            self.has_changed.store(true, Relaxed);
        }
    }

    pub fn issue(&self, address: IpAddr, now: Timestamp) -> Pass {
        let client = keyed_hash(&self.keys.read().current, &[b"client", &network_bytes(address)]);
        Pass { client, issued: now.0 / 1000, offered: 0 }
    }

    /// The `Set-Cookie` value that gives a browser this pass.
    pub fn to_cookie(&self, Pass { client, issued, offered }: Pass, is_secure: bool) -> String {
        self.has_changed.fetch_or(!self.is_used.swap(true, Relaxed), Relaxed);
        let text = format!("{FORMAT}.{client:x}.{issued:x}.{offered:x}");
        let signature = signature(&self.keys.read().current, &text);
        let secure = if is_secure { "; Secure" } else { "" };
        format!(
            "{PASS_COOKIE}={text}.{signature}; Max-Age={LIFETIME}; Path=/; HttpOnly; SameSite=Lax{secure}"
        )
    }

    /// The request's pass, if it has one that is signed and has not expired.
    pub fn find(&self, request: &Headers, now: Timestamp) -> Option<Pass> {
        let cookie = cookies(request).find(|cookie| cookie.name == PASS_COOKIE.as_bytes())?;
        let (text, given) = str::from_utf8(cookie.value()).ok()?.rsplit_once('.')?;
        let Keys { current, former, .. } = &*self.keys.read();
        let has_signed = |key| {
            constant_time::verify_slices_are_equal(signature(key, text).as_bytes(), given.as_bytes()).is_ok()
        };
        if !has_signed(current) && !former.as_ref().is_some_and(has_signed) {
            return None;
        }
        let fields: Option<Vec<_>> =
            text.split('.').map(|field| u64::from_str_radix(field, 16).ok()).collect();
        let [FORMAT, client, issued, offered] = fields?[..] else { return None };
        (now.0 / 1000 < issued.saturating_add(LIFETIME)).then_some(Pass { client, issued, offered })
    }

    pub(super) fn take_changed(&self) -> bool {
        self.has_changed.swap(false, Relaxed)
    }
}

fn signature(key: &hmac::Key, text: &str) -> String {
    format!("{:016x}", keyed_hash(key, &[b"pass", text.as_bytes()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000);

    #[test]
    fn a_pass_counts_only_unchanged_under_its_own_key_and_until_it_expires() {
        let [keys, other] = ["one", "two"].map(|key| PassKeys::new(key.into()));
        let pass = keys.issue("192.0.2.1".parse().unwrap(), NOW);
        let cookie = keys.to_cookie(pass, false).split(';').next().unwrap().to_owned();
        let find =
            |keys: &PassKeys, cookie: &str, now| keys.find(&Headers::from_iter([("Cookie", cookie)]), now);
        assert_eq!(find(&keys, &cookie, NOW), Some(pass));
        assert_eq!(find(&keys, &cookie, Timestamp(NOW.0 + LIFETIME * 1000)), None);
        assert_eq!(find(&other, &cookie, NOW), None);
        for at in 0..cookie.len() {
            let changed = format!(
                "{}{}{}",
                &cookie[..at],
                if &cookie[at..=at] == "0" { 1 } else { 0 },
                &cookie[at + 1..]
            );
            assert_eq!([find(&keys, &changed, NOW), find(&keys, &cookie[..at], NOW)], [None; 2]);
        }
        keys.adopt(other.key());
        assert_eq!(find(&keys, &cookie, NOW), Some(pass));
    }

    #[test]
    fn the_addresses_of_one_ipv6_subscriber_are_one_client() {
        let client = |address: &str| PassKeys::new("key".into()).issue(address.parse().unwrap(), NOW).client;
        assert_eq!(client("2001:db8::1"), client("2001:db8::ffff:2"));
        assert_ne!(client("2001:db8::1"), client("2001:db8:0:1::1"));
    }
}
