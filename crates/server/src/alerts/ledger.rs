//! Decides when a trouble is announced, and when its end is. It has no clock and does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use forecourt_wire::Timestamp;
use serde::{Deserialize, Serialize};

use super::message::{AlertEvent, AlertMessage};
use super::send::AlertChannel;
use crate::trouble::{Trouble, TroubleId};
use crate::troubles::Assessment;

/// A trouble has ended when it has been gone for `after`, or for this long if that is less. So one that comes and goes
/// is one trouble.
const MAX_QUIET: Duration = Duration::from_secs(30);
/// The limits of the messages that wait to be sent. Past them the oldest are dropped.
const MAX_OUTBOX: usize = 1000;
const MAX_AGE_SECONDS: u64 = 86_400;

/// The troubles that have begun and not ended, and the messages that have not been sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    open: Vec<OpenTrouble>,
    outbox: Vec<UnsentMessage>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OpenTrouble {
    /// The trouble as it was when it was first seen, or when it was announced.
    trouble: Trouble,
    /// This time and the next are in milliseconds since 1970.
    began: u64,
    gone_since: Option<u64>,
    is_announced: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct UnsentMessage {
    message: AlertMessage,
    /// The channels that have not taken it yet.
    channels: Vec<AlertChannel>,
}

impl Ledger {
    /// Takes in a judgement. Returns the messages that have become due, which are also put into the outbox.
    pub fn follow(&mut self, found: &Assessment, after: Duration, now: Timestamp) -> Vec<AlertMessage> {
        let mut present: BTreeMap<_, _> = found.troubles.iter().map(|it| (it.id(), it)).collect();
        let known = self.beginnings();
        for (_, trouble) in present.iter().filter(|(id, _)| !known.contains_key(id)) {
            let trouble = (*trouble).clone();
            self.open.push(OpenTrouble { trouble, began: now.0, gone_since: None, is_announced: false });
        }
        let mut due = Vec::new();
        self.open.retain_mut(|open| {
            let id = open.trouble.id();
            match present.remove(&id) {
                Some(trouble) => due.extend(open.note_present(trouble, after, now)),
                None if !found.knows(&id) => {}
                None => {
                    let gone_since = *open.gone_since.get_or_insert(now.0);
                    if now.since(Timestamp(gone_since)) >= after.min(MAX_QUIET) {
                        due.extend(open.is_announced.then(|| open.message(AlertEvent::End, gone_since)));
                        return false;
                    }
                }
            }
            true
        });
        let unsent = |message: &AlertMessage| UnsentMessage {
            message: message.clone(),
            channels: AlertChannel::ALL.into(),
        };
        self.outbox.extend(due.iter().map(unsent));
        self.outbox.retain(|unsent| unsent.message.time + MAX_AGE_SECONDS > now.0 / 1000);
        self.outbox.drain(..self.outbox.len().saturating_sub(MAX_OUTBOX));
        due
    }

    /// When each open trouble began, in seconds since 1970.
    pub fn beginnings(&self) -> BTreeMap<TroubleId, u64> {
        self.open.iter().map(|open| (open.trouble.id(), open.began / 1000)).collect()
    }

    /// The oldest message that this channel has not taken.
    pub fn next_for(&self, channel: AlertChannel) -> Option<&AlertMessage> {
        self.outbox.iter().find(|unsent| unsent.channels.contains(&channel)).map(|unsent| &unsent.message)
    }

    /// Records that the channel has taken that message.
    pub fn note_sent(&mut self, channel: AlertChannel) {
        if let Some(unsent) = self.outbox.iter_mut().find(|unsent| unsent.channels.contains(&channel)) {
            unsent.channels.retain(|other| *other != channel);
        }
        self.outbox.retain(|unsent| !unsent.channels.is_empty());
    }
}

impl OpenTrouble {
    /// Returns the message about its beginning, if that has become due.
    fn note_present(&mut self, trouble: &Trouble, after: Duration, now: Timestamp) -> Option<AlertMessage> {
        self.gone_since = None;
        // A clock that has been set back must not put the message off.
        self.began = self.began.min(now.0);
        if self.is_announced || now.since(Timestamp(self.began)) < after {
            return None;
        }
        (self.trouble, self.is_announced) = (trouble.clone(), true);
        Some(self.message(AlertEvent::Begin, now.0))
    }

    fn message(&self, event: AlertEvent, time: u64) -> AlertMessage {
        let trouble = Trouble { since: Some(self.began / 1000), ..self.trouble.clone() };
        AlertMessage::new(event, trouble, time / 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trouble::TroubleKind::PoolDown;

    /// Each letter is a judgement, ten seconds after the last: `x` for a trouble, `.` for none, `?` for not known, and
    /// `|` for that from a new server. The result has `B` and `E` where a message became due.
    fn messages(after: u64, judgements: &str) -> String {
        let (mut ledger, trouble) = (Ledger::default(), Trouble::new(PoolDown, "app", "It is down", ""));
        let step = |(index, letter): (usize, char)| {
            let mut found = Assessment::default();
            found.troubles.extend((letter == 'x').then(|| trouble.clone()));
            found.unknown.extend("?|".contains(letter).then(|| trouble.id()));
            if letter == '|' {
                ledger = serde_json::from_str(&serde_json::to_string(&ledger).unwrap()).unwrap();
            }
            match &ledger.follow(&found, Duration::from_secs(after), Timestamp(index as u64 * 10_000))[..] {
                [] => ' ',
                [message] if message.event == AlertEvent::Begin => 'B',
                [_] => 'E',
                _ => '!',
            }
        };
        judgements.chars().enumerate().map(step).collect()
    }

    #[test]
    fn a_trouble_that_lasts_is_announced_once_and_so_is_its_end() {
        assert_eq!(messages(60, "xxxxxxxxx......"), "      B     E  ");
        assert_eq!(messages(0, "xx..x"), "B E B");
    }

    #[test]
    fn a_short_trouble_is_not_announced_and_one_that_comes_and_goes_is_one_trouble() {
        assert_eq!(messages(60, "xxx....xxx....").trim(), "");
        assert_eq!(messages(60, "x.x.x.x.x..x...."), "      B        E");
    }

    #[test]
    fn a_new_server_neither_repeats_a_message_nor_takes_its_ignorance_for_an_end() {
        assert_eq!(messages(20, "xxx|?????xx|??..."), "  B             E");
        assert_eq!(messages(20, "x|x"), "  B");
    }

    #[test]
    fn the_outbox_is_bounded_and_each_channel_gets_each_message() {
        let trouble = |number: usize| Trouble::new(PoolDown, &format!("{number:04}"), "It is down", "");
        let found = Assessment { troubles: (0..1500).map(trouble).collect(), ..Assessment::default() };
        let mut ledger = Ledger::default();
        ledger.follow(&found, Duration::ZERO, Timestamp(0));
        ledger.note_sent(AlertChannel::Webhook);
        let next = AlertChannel::ALL.map(|channel| &*ledger.next_for(channel).unwrap().trouble.subject);
        assert_eq!(next, ["0501", "0500"]);
        ledger.follow(&found, Duration::ZERO, Timestamp(MAX_AGE_SECONDS * 1000));
        assert!(ledger.outbox.is_empty());
    }
}
