//! Messages on their way to the stream. Each has a ticket, and tickets only go up.
//!
//! One stays, here and on disk, until it has been sent and this front's position beyond it is on disk. So if Valkey loses
//! it, the front either sends it again or notices.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::change::{self, Change};

const CAPACITY: usize = 1 << 20;
/// What keeping a message costs besides its bytes.
const OVERHEAD: usize = 96;
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 256 << 10;

pub type Letter = (u64, Arc<[u8]>);

#[derive(Default)]
pub struct Outbox {
    /// Oldest first.
    letters: VecDeque<Letter>,
    weight: usize,
    /// Letters that no round has begun to send. The same message again can go with one of those.
    untouched: HashMap<Arc<[u8]>, u64>,
    last: u64,
    sent: u64,
    /// It has been full since it was last empty.
    has_overflowed: bool,
    overflows: u64,
}

impl Outbox {
    pub fn with(letters: Vec<Letter>) -> Self {
        let last = letters.last().map_or(0, |(ticket, _)| *ticket);
        Self { weight: letters.iter().map(weight).sum(), letters: letters.into(), last, ..Self::default() }
    }

    /// Gives the ticket. When there is no room, one purge of everything takes the place of all that waits.
    pub fn add(&mut self, message: Vec<u8>) -> u64 {
        if let Some(ticket) = self.untouched.get(&message[..]) {
            return *ticket;
        }
        self.push(message);
        if self.weight > CAPACITY {
            self.retire(self.sent);
        }
        if self.weight > CAPACITY {
            self.retire(self.last);
            self.untouched.clear();
            (self.has_overflowed, self.overflows) = (true, self.overflows + 1);
            change::encode([Change::Purge(change::everything())]).into_iter().for_each(|all| self.push(all));
        }
        self.last
    }

    /// The next to send, and the ticket of the last of them.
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

    pub fn retire(&mut self, through: u64) {
        while let Some(letter) = self.letters.pop_front_if(|(ticket, _)| *ticket <= through) {
            self.weight -= weight(&letter);
        }
    }

    pub fn after(&self, ticket: u64) -> impl ExactSizeIterator<Item = &Letter> {
        self.letters.range(self.letters.partition_point(|(other, _)| *other <= ticket)..)
    }

    /// No letter up to this ticket is here any more.
    pub fn retired(&self) -> u64 {
        self.letters.front().map_or(self.last, |(ticket, _)| ticket - 1)
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn unsent(&self) -> usize {
        self.after(self.sent).len()
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// How often it has been full.
    pub fn overflows(&self) -> u64 {
        self.overflows
    }

    fn push(&mut self, message: Vec<u8>) {
        self.last += 1;
        let letter: Letter = (self.last, message.into());
        self.weight += weight(&letter);
        self.untouched.insert(letter.1.clone(), self.last);
        self.letters.push_back(letter);
    }
}

fn weight((_, message): &Letter) -> usize {
    OVERHEAD + message.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_goes_with_the_first_unless_that_may_have_left() {
        let mut outbox = Outbox::default();
        assert_eq!([b"a", b"b", b"a"].map(|message| outbox.add(message.into())), [1, 2, 1]);
        assert_eq!(outbox.batch().1, 2);
        assert_eq!(outbox.add(b"a".into()), 3);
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
        assert_eq!(change::decode(&batch[0]).unwrap(), [Change::Purge(change::everything())]);
        assert!(tickets.iter().all(|ticket| *ticket <= through));
        outbox.note_sent(through);
        assert!(!outbox.has_overflowed());
    }
}
