//! The messages that wait to be added to the stream. Each has a ticket, which is a sequence number local to
//! this front.
//!
//! A message stays here and on disk until it has been sent and this front's position beyond it has been
//! saved. So if Valkey loses the message, the front either sends it again or notices the loss.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::change;

const CAPACITY: usize = 1 << 20;
/// What keeping a message costs besides its bytes.
const OVERHEAD: usize = 96;
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A message and its ticket.
pub type QueuedMessage = (u64, Arc<[u8]>);

/// The queue of outgoing messages, bounded in bytes.
#[derive(Default)]
pub struct Outbox {
    /// Oldest first.
    entries: VecDeque<QueuedMessage>,
    weight: usize,
    /// The tickets of messages that no round has begun to send. A duplicate of one of these shares its
    /// ticket.
    untouched: HashMap<Arc<[u8]>, u64>,
    last: u64,
    sent: u64,
    /// The outbox has overflowed since it was last empty.
    has_overflowed: bool,
}

impl Outbox {
    /// An outbox with the messages that an earlier run saved.
    pub fn with(entries: Vec<QueuedMessage>) -> Self {
        let last = entries.last().map_or(0, |(ticket, _)| *ticket);
        Self { weight: entries.iter().map(weight).sum(), entries: entries.into(), last, ..Self::default() }
    }

    /// Adds a message. Returns its ticket, and whether the outbox overflowed, in which case one purge of
    /// everything has replaced all that was waiting.
    pub fn add(&mut self, message: Vec<u8>) -> (u64, bool) {
        if let Some(ticket) = self.untouched.get(&message[..]) {
            return (*ticket, false);
        }
        self.push(message);
        if self.weight > CAPACITY {
            self.retire(self.sent);
        }
        let overflows = self.weight > CAPACITY;
        if overflows {
            self.retire(self.last);
            self.untouched.clear();
            self.has_overflowed = true;
            self.push(change::everything_message());
        }
        (self.last, overflows)
    }

    /// Returns the next messages to send, and the ticket of the last of them.
    pub fn batch(&mut self) -> (Vec<Arc<[u8]>>, u64) {
        self.untouched = HashMap::default();
        let (mut batch, mut size, mut through) = (Vec::new(), 0, self.sent);
        for (ticket, message) in self.after(self.sent).take(MAX_BATCH) {
            if size >= MAX_BATCH_BYTES {
                break;
            }
            batch.push(message.clone());
            (size, through) = (size + message.len(), *ticket);
        }
        (batch, through)
    }

    pub fn note_sent(&mut self, through: u64) {
        self.sent = through;
        self.has_overflowed &= self.unsent() > 0;
    }

    /// Forgets the messages up to this ticket.
    pub fn retire(&mut self, through: u64) {
        while let Some(entry) = self.entries.pop_front_if(|(ticket, _)| *ticket <= through) {
            self.weight -= weight(&entry);
        }
    }

    /// The messages after this ticket.
    pub fn after(&self, ticket: u64) -> impl ExactSizeIterator<Item = &QueuedMessage> {
        self.entries.range(self.entries.partition_point(|(other, _)| *other <= ticket)..)
    }

    /// The ticket up to which all messages have been forgotten.
    pub fn retired(&self) -> u64 {
        self.entries.front().map_or(self.last, |(ticket, _)| ticket - 1)
    }

    /// The newest ticket.
    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn unsent(&self) -> usize {
        self.after(self.sent).len()
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    fn push(&mut self, message: Vec<u8>) {
        self.last += 1;
        let entry: QueuedMessage = (self.last, message.into());
        self.weight += weight(&entry);
        self.untouched.insert(entry.1.clone(), self.last);
        self.entries.push_back(entry);
    }
}

fn weight((_, message): &QueuedMessage) -> usize {
    OVERHEAD + message.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_goes_with_the_first_unless_that_may_have_left() {
        let mut outbox = Outbox::default();
        assert_eq!([b"a", b"b", b"a"].map(|message| outbox.add(message.into()).0), [1, 2, 1]);
        assert_eq!(outbox.batch().1, 2);
        assert_eq!(outbox.add(b"a".into()), (3, false));
        assert_eq!(outbox.batch().0.len(), 3, "a round that failed is sent again");
    }

    #[test]
    fn what_has_been_sent_makes_room_before_anything_is_widened() {
        let mut outbox = Outbox::default();
        for number in 0..200 {
            outbox.add(vec![number; 16_000]);
            let (batch, through) = outbox.batch();
            assert_eq!(batch, [vec![number; 16_000].into()]);
            outbox.note_sent(through);
        }
        assert!(outbox.weight <= CAPACITY);
    }

    #[test]
    fn a_full_outbox_becomes_a_purge_of_everything() {
        let mut outbox = Outbox::default();
        let tickets: Vec<_> = (0..70).map(|number| outbox.add(vec![number; 16_000])).collect();
        assert!(outbox.has_overflowed() && outbox.weight <= CAPACITY);
        let (batch, through) = outbox.batch();
        assert_eq!(change::decode(&batch[0]).unwrap(), [change::Change::Purge(change::everything())]);
        assert!(tickets.iter().all(|(ticket, _)| *ticket <= through));
        assert_eq!(tickets.iter().filter(|(_, overflows)| *overflows).count(), 1);
        outbox.note_sent(through);
        assert!(!outbox.has_overflowed());
    }
}
