//! Shares bans through one list in Valkey, which every front appends to and reads to its end.
//!
//! The list is apart from the stream of purges, since a front of version 0.1 drops its cache when that stream has a
//! message that it cannot read. Each front has all bans on its own disk, and appends whatever it has not seen in the
//! list. So the list may be lost, or deleted to shorten it, at any time.
//!
//! A message is text. Its first line is a random ID, and each further line is `NETWORK CHANGED UNTIL`.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use forecourt_records::bans::{BanRecord, BanTerm, Bans, canonical};
use forecourt_runtime::event_loop::off_loop;
use forecourt_wire::Timestamp;
use redis::{Script, cmd};

use crate::Cluster;

/// The list's name ends in its format.
const KEY: &str = "bans:1";
const POLL: Duration = Duration::from_millis(250);
const RECORDS_IN_MESSAGE: usize = 1000;
/// A front deletes a list that is mostly outdated, but no more often than this.
const SHORTEN_EVERY: Duration = Duration::from_secs(3600);

/// Returns nothing if the last message that was read is no longer in its place, and otherwise the next few messages.
/// It appends only for a front that has read everything, so that two fronts do not append the same bans.
static EXCHANGE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local position, last_id, message = tonumber(ARGV[1]), ARGV[2], ARGV[3]
        if position > 0 and (redis.call('LINDEX', KEYS[1], position - 1) or ''):match('^[^\\n]*') ~= last_id then
            return false
        end
        if message ~= '' and redis.call('LLEN', KEYS[1]) == position then redis.call('RPUSH', KEYS[1], message) end
        return redis.call('LRANGE', KEYS[1], position, position + 15)",
    )
});

/// How far this front has read the list.
#[derive(Default)]
struct ListPosition {
    messages: usize,
    records: usize,
    last_id: String,
}

impl Cluster {
    /// Exchanges bans with the other fronts until the future is dropped.
    pub async fn share_bans(&self, bans: &Arc<Bans>) {
        let (mut position, mut shortened, mut was_failing) =
            (ListPosition::default(), None::<Instant>, false);
        loop {
            let outcome = self.exchange_bans(bans, &mut position).await;
            // A lost connection is logged already.
            if let Err(cause) = &outcome
                && !was_failing
                && self.core.is_connected()
            {
                self.core.log.warn(format_args!("cannot exchange bans with the other fronts: {cause}"));
            }
            was_failing = outcome.is_err();
            if matches!(outcome, Ok(true)) {
                continue;
            }
            let is_outdated = position.records > 2 * bans.remembered() + RECORDS_IN_MESSAGE;
            if is_outdated && !was_failing && shortened.is_none_or(|last| last.elapsed() >= SHORTEN_EVERY) {
                shortened = Some(Instant::now());
                let delete = cmd("DEL").arg(self.core.valkey.key(KEY)).clone();
                // If this fails, the list only stays long.
                let _ =
                    self.on_own_thread(async move |connection| connection.query::<()>(&delete).await).await;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Appends one message and reads a few. Returns whether there may be more to do at once.
    async fn exchange_bans(&self, bans: &Arc<Bans>, position: &mut ListPosition) -> io::Result<bool> {
        let mut outgoing = String::new();
        if bans.may_have_unshared() {
            let bans = bans.clone();
            outgoing = off_loop(move || Ok(encode(&bans.unshared(RECORDS_IN_MESSAGE)))).await?;
        }
        let (key, read, last_id) = (self.core.valkey.key(KEY), position.messages, position.last_id.clone());
        let exchange = self.on_own_thread(move |connection| async move {
            let mut call = EXCHANGE.key(key);
            call.arg(read).arg(last_id).arg(outgoing);
            connection.run::<Option<Vec<String>>>(&call).await
        });
        let bans = bans.clone();
        let Some(messages) = exchange.await.map_err(io::Error::other)? else {
            *position = ListPosition::default();
            return off_loop(move || {
                bans.mark_all_unshared();
                Ok(true)
            })
            .await;
        };
        let Some(last) = messages.last() else { return Ok(false) };
        position.last_id = last.split('\n').next().unwrap_or_default().into();
        position.messages += messages.len();
        let merge = move || {
            let records: Vec<_> =
                messages.iter().flat_map(|message| message.lines().filter_map(decode)).collect();
            let count = records.len();
            bans.merge(records);
            Ok(count)
        };
        position.records += off_loop(merge).await?;
        Ok(true)
    }
}

/// The message with these records. It is empty if there are none.
fn encode(records: &[BanRecord]) -> String {
    let line = |(network, term): &BanRecord| format!("\n{network} {} {}", term.changed.0, term.until.0);
    let lines: String = records.iter().map(line).collect();
    if lines.is_empty() { lines } else { crate::random_id() + &lines }
}

/// The record on a line. Further words are ignored, so that a later release can add some.
fn decode(line: &str) -> Option<BanRecord> {
    let mut words = line.split(' ');
    let network = canonical(words.next()?.parse().ok()?);
    let mut time = || words.next()?.parse().ok().map(Timestamp);
    Some((network, BanTerm { changed: time()?, until: time()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_as_it_is() {
        let record =
            ("192.0.2.0/24".parse().unwrap(), BanTerm { changed: Timestamp(5), until: Timestamp(9) });
        assert_eq!(encode(&[record]).split_once('\n').unwrap().1, "192.0.2.0/24 5 9");
        assert_eq!(decode("192.0.2.0/24 5 9 more"), Some(record));
        assert_eq!(decode("192.0.2.0/24 5"), None);
    }
}
