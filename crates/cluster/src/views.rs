//! Exchanges view counts. Each front publishes its own as a Valkey list of parts, and reads the lists of the
//! others.
//!
//! A list begins with a full copy of the counts, and grows by one part for each later batch. Its head, in the
//! hash `views`, describes it. When the list has grown long, or Valkey has lost it, its front publishes a new
//! one.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use forecourt_records::views::{BatchId, PublishedViews, SHARED_FORMAT, ToPublish, Views};
use forecourt_runtime::event_loop::off_loop;
use redis::{Script, cmd};
use serde::{Deserialize, Serialize};

use crate::cluster::ClusterCore;
use crate::valkey::{LazyConnection, Unreachable};

const EXCHANGE_EVERY: Duration = Duration::from_millis(500);
/// A list is replaced when its batches take this many bytes more than its full copy.
const SLACK_BYTES: u64 = 2 << 20;
/// What a part is taken to cost besides its bytes, so that a list of tiny ones is renewed too.
const OVERHEAD: u64 = 128;
const PARTS_AT_ONCE: u64 = 16;
/// When an unfinished list expires, in case its front dies while writing it.
const DRAFT_SECONDS: u64 = 3600;

/// Adds parts to a list and moves the head, unless the head has moved or the list is not as long as it should be.
static ADVANCE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local heads, list, former = unpack(KEYS)
        local source, before, after, length = unpack(ARGV, 1, 4)
        if (redis.call('HGET', heads, source) or '') ~= before or redis.call('LLEN', list) ~= tonumber(length) then
          return 0
        end
        for at = 5, #ARGV do redis.call('RPUSH', list, ARGV[at]) end
        redis.call('HSET', heads, source, after)
        redis.call('PERSIST', list)
        if former ~= list then redis.call('UNLINK', former) end
        return 1",
    )
});

/// Describes one front's published list. Other fronts read this as JSON.
#[derive(Clone, Serialize, Deserialize)]
struct ListHead {
    format: i64,
    list: String,
    parts: u64,
    /// The last batch in the list.
    last: BatchId,
    copy_bytes: u64,
    batch_bytes: u64,
}

/// The task that publishes this front's counts and reads the others'.
pub struct ViewsExchange {
    core: Arc<ClusterCore>,
    views: Arc<Views>,
    connection: LazyConnection,
    own_source: Option<String>,
    /// For each other source, the head up to which it has been read.
    heads_read: HashMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error(transparent)]
    Valkey(#[from] Unreachable),
    #[error(transparent)]
    Other(#[from] std::io::Error),
}

impl ViewsExchange {
    pub fn new(core: Arc<ClusterCore>, views: Arc<Views>) -> Self {
        let connection = LazyConnection::new(core.valkey.clone());
        Self { connection, core, views, own_source: None, heads_read: HashMap::default() }
    }

    /// Exchanges counts twice a second. The future never ends, and may be dropped at any point.
    pub async fn run(&mut self) {
        loop {
            // The follower already logs that Valkey is down.
            if self.core.is_connected() {
                let error = self.exchange().await.err().map(|error| error.to_string());
                let before = std::mem::replace(&mut *self.core.views_error.lock(), error.clone());
                if let Some(error) = error.filter(|_| before.is_none() && self.core.is_connected()) {
                    self.core.log.warn(format_args!("cannot exchange view counts: {error}"));
                }
            }
            tokio::time::sleep(EXCHANGE_EVERY).await;
        }
    }

    /// Publishes the last counts of a front that is stopping.
    pub async fn publish_last(&mut self) -> Result<(), ExchangeError> {
        let Some(source) = self.on_disk(Views::source).await? else { return Ok(()) };
        // The second pass records that the first was published. Otherwise a copy of this state directory
        // would publish it again.
        for _ in 0..2 {
            let head: Option<String> =
                self.connection.query(cmd("HGET").arg(self.heads()).arg(&source)).await?;
            self.publish(&source, &head.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Publishes and reads once. An error with one source does not hold up the others.
    async fn exchange(&mut self) -> Result<(), ExchangeError> {
        let mut heads: std::collections::HashMap<String, String> =
            self.connection.query(cmd("HGETALL").arg(self.heads())).await?;
        let (own, mut outcome) = (self.on_disk(Views::source).await?, Ok(()));
        if own != self.own_source {
            self.own_source.clone_from(&own);
            self.heads_read.clear();
        }
        if let Some(source) = own {
            outcome = self.publish(&source, &heads.remove(&source).unwrap_or_default()).await;
        }
        for (source, head) in heads {
            if self.heads_read.get(&source) != Some(&head)
                && !matches!(outcome, Err(ExchangeError::Valkey(_)))
            {
                outcome = self.read(source, head).await.and(outcome);
            }
        }
        outcome
    }

    /// Publishes what is new. `text` is our current head in Valkey, or empty if there is none.
    async fn publish(&self, source: &str, text: &str) -> Result<(), ExchangeError> {
        if text.is_empty() {
            return self.publish_copy(source, text, None).await;
        }
        let head = ListHead::parse(text)?;
        let last = head.last;
        let due = self.on_disk(move |views| views.due_after(last)).await?;
        let length: u64 = self.connection.query(cmd("LLEN").arg(self.list(&head.list))).await?;
        match due {
            ToPublish::NewSource => {
                self.core.log.warn(
                    "the file of view counts is a copy of one that has gone on, and has parted from it",
                );
                Ok(())
            }
            ToPublish::Batches(parts, last)
                if length == head.parts && head.batch_bytes < head.copy_bytes + SLACK_BYTES =>
            {
                let batch_bytes = head.batch_bytes + parts.iter().map(|part| cost(part)).sum::<u64>();
                let next =
                    ListHead { parts: head.parts + parts.len() as u64, last, batch_bytes, ..head.clone() };
                if parts.is_empty() {
                    Ok(())
                } else {
                    self.advance(source, (text, &head.list), &next, &parts).await
                }
            }
            _ => self.publish_copy(source, text, Some(&head.list)).await,
        }
    }

    async fn publish_copy(
        &self,
        source: &str,
        text: &str,
        former: Option<&str>,
    ) -> Result<(), ExchangeError> {
        let (name, (sender, mut parts)) = (crate::random_id(), tokio::sync::mpsc::channel::<Vec<u8>>(1));
        let reading = self.on_disk(move |views| views.export(|part| sender.blocking_send(part).is_ok()));
        let list = &self.list(&name);
        let sending = async move {
            let (mut count, mut bytes) = (0, 0);
            while let Some(part) = parts.recv().await {
                self.connection.query::<()>(cmd("RPUSH").arg(list).arg(&part)).await?;
                self.connection.query::<()>(cmd("EXPIRE").arg(list).arg(DRAFT_SECONDS)).await?;
                (count, bytes) = (count + 1, bytes + cost(&part));
            }
            Ok::<_, ExchangeError>((count, bytes))
        };
        let (last, sent) = tokio::join!(reading, sending);
        let ((parts, copy_bytes), Some(last)) = (sent?, last?) else { return Ok(()) };
        let head = ListHead { format: SHARED_FORMAT, list: name, parts, last, copy_bytes, batch_bytes: 0 };
        self.advance(source, (text, former.unwrap_or(&head.list)), &head, &[]).await
    }

    /// Appends parts and moves the head. If either has changed meanwhile, nothing happens, and the next
    /// exchange sees why.
    async fn advance(
        &self,
        source: &str,
        (before, former): (&str, &str),
        head: &ListHead,
        parts: &[Vec<u8>],
    ) -> Result<(), ExchangeError> {
        let mut call = ADVANCE.prepare_invoke();
        call.key(self.heads()).key(self.list(&head.list)).key(self.list(former));
        call.arg(source).arg(before).arg(serde_json::to_string(head).expect("a head is plain data"));
        call.arg(head.parts - parts.len() as u64).arg(parts);
        Ok(self.connection.run::<()>(&call).await?)
    }

    async fn read(&mut self, source: String, text: String) -> Result<(), ExchangeError> {
        let head = ListHead::parse(&text)?;
        let list = self.list(&head.list);
        let published = PublishedViews {
            source: source.clone(),
            name: head.list,
            parts: head.parts,
            through: head.last.number,
        };
        let asked = published.clone();
        let mut position = self.on_disk(move |views| views.next_part(&asked)).await?.unwrap_or(head.parts);
        while position < head.parts {
            let end = (position + PARTS_AT_ONCE).min(head.parts);
            let parts: Vec<Vec<u8>> =
                self.connection.query(cmd("LRANGE").arg(&list).arg(position).arg(end - 1)).await?;
            if parts.len() as u64 != end - position {
                // The list has just been replaced, or is about to be.
                return Ok(());
            }
            let published = published.clone();
            self.on_disk(move |views| views.add_parts(&published, position, &parts)).await?;
            position = end;
        }
        self.heads_read.insert(source, text);
        Ok(())
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Views) -> Result<T, forecourt_records::Error> + Send + 'static,
    ) -> std::io::Result<T> {
        let views = self.views.clone();
        off_loop(move || work(&views).map_err(std::io::Error::other)).await
    }

    fn heads(&self) -> String {
        self.core.valkey.key("views")
    }

    fn list(&self, name: &str) -> String {
        self.core.valkey.key(&format!("views:{name}"))
    }
}

impl ListHead {
    fn parse(text: &str) -> std::io::Result<Self> {
        let head = serde_json::from_str::<Self>(text).ok().filter(|head| head.format == SHARED_FORMAT);
        head.ok_or_else(|| {
            std::io::Error::other("a front has published them in a format that this release cannot read")
        })
    }
}

fn cost(part: &[u8]) -> u64 {
    part.len() as u64 + OVERHEAD
}
