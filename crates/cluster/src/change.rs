//! What one front tells the others, and its form in the stream and in the outbox.

use forecourt_cache::{Cache, Key, Purge, PurgeTarget};
use forecourt_config::Names;
use forecourt_wire::url::Scheme;
use serde::{Deserialize, Serialize};

/// A message's first byte. A front that cannot read a message drops its cache instead.
const FORMAT: u8 = 1;
const MAX_MESSAGE: usize = 16 << 10;

/// It is sent and stored as it is: add variants at the end, and change none.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Purge(Purge),
    Write(WrittenUrl),
    /// For an ACME challenge, sealed.
    Proof(Vec<u8>),
}

/// A URL that has been written to. On the other fronts too it takes no ledger entry, so that visitors who post cannot
/// fill the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrittenUrl {
    pub authority: String,
    /// As it is in the key.
    pub target: String,
}

impl WrittenUrl {
    /// `ports` are this front's own, by which visitors may reach it where the writer used another front's.
    pub(crate) fn apply(&self, cache: &Cache, ports: &[u16]) {
        let host = self.authority.rsplit_once(':').filter(|_| !self.authority.ends_with(']'));
        let own = host.iter().flat_map(|(host, _)| ports.iter().map(move |port| format!("{host}:{port}")));
        for authority in own.chain([self.authority.clone()]) {
            for scheme in [Scheme::Http, Scheme::Https] {
                cache.invalidate(&Key::new(scheme, authority.as_bytes(), &self.target, &Names::default()));
            }
        }
    }
}

pub fn everything() -> Purge {
    Purge { host: None, selection: PurgeTarget::Everything, soft: false }
}

/// As few messages as hold them.
pub fn encode(changes: impl IntoIterator<Item = Change>) -> Vec<Vec<u8>> {
    let mut messages: Vec<Vec<u8>> = Vec::new();
    for bytes in changes.into_iter().map(to_bytes) {
        match messages.last_mut().filter(|last| last.len() + bytes.len() <= MAX_MESSAGE) {
            Some(last) => last.extend(bytes),
            None => messages.push([&[FORMAT], &bytes[..]].concat()),
        }
    }
    messages
}

pub fn decode(message: &[u8]) -> Option<Vec<Change>> {
    let (mut rest, mut changes) = (message.strip_prefix(&[FORMAT])?, Vec::new());
    while !rest.is_empty() {
        let (change, after) = postcard::take_from_bytes(rest).ok()?;
        changes.push(change);
        rest = after;
    }
    Some(changes)
}

/// Whether it fits no message, and so is widened to its host.
pub fn is_too_long(purge: &Purge) -> bool {
    // A change is one byte for its kind, and then the purge.
    let length = 1 + postcard::to_stdvec(purge).expect("a purge is plain data").len();
    length >= MAX_MESSAGE && purge.selection != PurgeTarget::Everything
}

fn to_bytes(mut change: Change) -> Vec<u8> {
    if let Change::Purge(purge) = &mut change
        && is_too_long(purge)
    {
        purge.selection = PurgeTarget::Everything;
    }
    postcard::to_stdvec(&change).expect("a change is plain data")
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
        assert_eq!(encode([tag("t"), write]), [b"\x01\0\x01\x01a\x03\x01t\x01\x01\x01a\x01/"]);
    }

    #[test]
    fn many_changes_are_split_and_one_that_is_too_long_is_widened() {
        let tags = || (0..5000).map(|number| tag(&format!("tag-{number}")));
        let messages = encode(tags());
        assert!(messages.len() > 1 && messages.iter().all(|message| message.len() <= MAX_MESSAGE));
        assert!(messages.iter().flat_map(|message| decode(message).unwrap()).eq(tags()));

        let site = Purge { host: Some("a".into()), selection: PurgeTarget::Everything, soft: true };
        assert_eq!(decode(&encode([tag(&"t".repeat(MAX_MESSAGE))])[0]).unwrap(), [Change::Purge(site)]);
    }

    #[test]
    fn a_later_format_or_a_broken_message_is_not_guessed_at() {
        let message = &encode([tag("tag")])[0];
        assert_eq!(decode(&[&[2], &message[1..]].concat()), None);
        assert_eq!(decode(&message[..message.len() - 1]), None);
        assert_eq!(decode(b""), None);
    }
}
