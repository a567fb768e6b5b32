//! The changes that one front tells the others about, and their encoding in the stream and in the outbox.

use forecourt_cache::{Cache, Key, Purge, PurgeCause, PurgeTarget};
use forecourt_config::Names;
use forecourt_wire::url::Scheme;
use serde::{Deserialize, Serialize};

/// The first byte of a message. A front that cannot read a message drops its cache instead.
const FORMAT: u8 = 1;
const MAX_MESSAGE: usize = 16 << 10;

/// One thing for the other fronts to apply. This is sent and stored, so add variants only at the end, and
/// change none.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Purge(Purge),
    Write(WrittenUrl),
    /// The encrypted answer to an ACME challenge.
    Proof(Vec<u8>),
}

/// A URL that a client has written to, for example with POST. The other fronts invalidate it without a ledger
/// entry, so that visitors who post cannot fill their ledgers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrittenUrl {
    pub authority: String,
    /// The path and query, as in the cache key.
    pub target: String,
}

impl WrittenUrl {
    /// Invalidates the URL. It is also invalidated on this front's own `ports`, because the writer may have
    /// used a port of another front.
    pub(crate) fn apply(&self, cache: &Cache, ports: &[u16], cause: &PurgeCause) {
        let host = self.authority.rsplit_once(':').filter(|_| !self.authority.ends_with(']'));
        let own = host.iter().flat_map(|(host, _)| ports.iter().map(move |port| format!("{host}:{port}")));
        for authority in own.chain([self.authority.clone()]) {
            for scheme in [Scheme::Http, Scheme::Https] {
                let key = Key::new(scheme, authority.as_bytes(), &self.target, &Names::default());
                cache.invalidate(&key, || cause.clone());
            }
        }
    }
}

/// A hard purge of every site.
pub fn everything() -> Purge {
    Purge { host: None, selection: PurgeTarget::Everything, soft: false }
}

/// Packs changes into as few messages as possible. A purge that fits no message is widened to its whole host,
/// and the first such purge is returned too.
pub fn encode(changes: impl IntoIterator<Item = Change>) -> (Vec<Vec<u8>>, Option<Purge>) {
    let mut messages: Vec<Vec<u8>> = Vec::new();
    let mut widened = None;
    for mut change in changes {
        let mut bytes = to_bytes(&change);
        if let Change::Purge(purge) = &mut change
            && bytes.len() >= MAX_MESSAGE
            && purge.selection != PurgeTarget::Everything
        {
            purge.selection = PurgeTarget::Everything;
            widened.get_or_insert_with(|| purge.clone());
            bytes = to_bytes(&change);
        }
        match messages.last_mut().filter(|last| last.len() + bytes.len() <= MAX_MESSAGE) {
            Some(last) => last.extend(bytes),
            None => messages.push([&[FORMAT], &bytes[..]].concat()),
        }
    }
    (messages, widened)
}

/// The message that makes every other front drop its whole cache.
pub fn everything_message() -> Vec<u8> {
    [vec![FORMAT], to_bytes(&Change::Purge(everything()))].concat()
}

/// Returns the changes in a message, or `None` if it is damaged or in another format.
pub fn decode(message: &[u8]) -> Option<Vec<Change>> {
    let (mut rest, mut changes) = (message.strip_prefix(&[FORMAT])?, Vec::new());
    while !rest.is_empty() {
        let (change, after) = postcard::take_from_bytes(rest).ok()?;
        changes.push(change);
        rest = after;
    }
    Some(changes)
}

fn to_bytes(change: &Change) -> Vec<u8> {
    postcard::to_stdvec(change).expect("a change is plain data")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tag(text: &str) -> Change {
        Change::Purge(Purge { host: Some("a".into()), selection: PurgeTarget::Tag(text.into()), soft: true })
    }

    #[test]
    fn format_1_stays_as_it_is() {
        let write = Change::Write(WrittenUrl { authority: "a".into(), target: "/".into() });
        assert_eq!(encode([tag("t"), write]).0, [b"\x01\0\x01\x01a\x03\x01t\x01\x01\x01a\x01/"]);
    }

    #[test]
    fn many_changes_are_split_and_one_that_is_too_long_is_widened() {
        let tags = || (0..5000).map(|number| tag(&format!("tag-{number}")));
        let (messages, widened) = encode(tags());
        assert_eq!(widened, None);
        assert!(messages.len() > 1 && messages.iter().all(|message| message.len() <= MAX_MESSAGE));
        assert!(messages.iter().flat_map(|message| decode(message).unwrap()).eq(tags()));

        let site = Purge { host: Some("a".into()), selection: PurgeTarget::Everything, soft: true };
        let (messages, widened) = encode([tag(&"t".repeat(MAX_MESSAGE))]);
        assert_eq!(widened.as_ref(), Some(&site));
        assert_eq!(decode(&messages[0]).unwrap(), [Change::Purge(site)]);
    }

    #[test]
    fn a_later_format_or_a_broken_message_is_not_guessed_at() {
        let message = &encode([tag("tag")]).0[0];
        assert_eq!(decode(&[&[2], &message[1..]].concat()), None);
        assert_eq!(decode(&message[..message.len() - 1]), None);
        assert_eq!(decode(b""), None);
    }
}
