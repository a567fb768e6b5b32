//! Carrying view counts. Each front publishes its own as a list of parts, and reads the lists of the others.
//!
//! A list begins with a whole copy, and grows by one part for each batch. Its head, in the hash `views`, says what it
//! holds. When the list has grown long, or Valkey has lost it, its front publishes a new one.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use forecourt_records::views::{BatchId, PublishedViews, SHARED_FORMAT, ToPublish, Views};
use forecourt_runtime::event_loop::off_loop;
use redis::{Script, cmd};
use serde::{Deserialize, Serialize};

use crate::cluster::Core;
use crate::valkey::{Line, Unreachable};

const EXCHANGE_EVERY: Duration = Duration::from_millis(500);
/// A list is begun anew when its batches take this much more room than its whole copy.
const SLACK_BYTES: u64 = 2 << 20;
/// What a part is taken to cost besides its bytes, so that a list of tiny ones is renewed too.
const OVERHEAD: u64 = 128;
const PARTS_AT_ONCE: u64 = 16;
/// For a list whose front has died before it was finished.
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

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    format: i64,
    list: String,
    parts: u64,
    /// The last batch in it.
    last: BatchId,
    copy_bytes: u64,
    batch_bytes: u64,
}

pub struct Exchange {
    core: Arc<Core>,
    views: Arc<Views>,
    line: Line,
    own_source: Option<String>,
    /// For each other source, the head up to which it has been read.
    heads_read: HashMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Valkey(#[from] Unreachable),
    #[error(transparent)]
    Other(#[from] std::io::Error),
}

impl Exchange {
    pub fn new(core: Arc<Core>, views: Arc<Views>) -> Self {
        Self {
            line: Line::new(core.valkey.clone()),
            core,
            views,
            own_source: None,
            heads_read: HashMap::default(),
        }
    }

    /// It never returns, and may be dropped at any point.
    pub async fn run(&mut self) {
        loop {
            // The follower tells of a Valkey that is down.
            if self.core.is_connected() {
                let trouble = self.exchange().await.err().map(|trouble| trouble.to_string());
                let before = std::mem::replace(&mut *self.core.views_trouble.lock(), trouble.clone());
                if let Some(trouble) = trouble.filter(|_| before.is_none() && self.core.is_connected()) {
                    self.core.log.warn(format_args!("cannot exchange view counts: {trouble}"));
                }
            }
            tokio::time::sleep(EXCHANGE_EVERY).await;
        }
    }

    /// For a front that is leaving.
    pub async fn publish_last(&mut self) -> Result<(), Trouble> {
        let Some(source) = self.on_disk(Views::source).await? else { return Ok(()) };
        // The second round forgets what the first has published, which a copy of this folder would publish again.
        for _ in 0..2 {
            let head: Option<String> = self.line.ask(cmd("HGET").arg(self.heads()).arg(&source)).await?;
            self.publish(&source, &head.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Trouble with one source holds up no other.
    async fn exchange(&mut self) -> Result<(), Trouble> {
        let mut heads: std::collections::HashMap<String, String> =
            self.line.ask(cmd("HGETALL").arg(self.heads())).await?;
        let (own, mut outcome) = (self.on_disk(Views::source).await?, Ok(()));
        if own != self.own_source {
            self.own_source.clone_from(&own);
            self.heads_read.clear();
        }
        if let Some(source) = own {
            outcome = self.publish(&source, &heads.remove(&source).unwrap_or_default()).await;
        }
        for (source, head) in heads {
            if self.heads_read.get(&source) != Some(&head) && !matches!(outcome, Err(Trouble::Valkey(_))) {
                outcome = self.read(source, head).await.and(outcome);
            }
        }
        outcome
    }

    /// `text` is the present head, if there is one.
    async fn publish(&self, source: &str, text: &str) -> Result<(), Trouble> {
        if text.is_empty() {
            return self.publish_copy(source, text, None).await;
        }
        let head = Head::parse(text)?;
        let last = head.last;
        let due = self.on_disk(move |views| views.due_after(last)).await?;
        let length: u64 = self.line.ask(cmd("LLEN").arg(self.list(&head.list))).await?;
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
                let next = Head { parts: head.parts + parts.len() as u64, last, batch_bytes, ..head.clone() };
                if parts.is_empty() {
                    Ok(())
                } else {
                    self.advance(source, (text, &head.list), &next, &parts).await
                }
            }
            _ => self.publish_copy(source, text, Some(&head.list)).await,
        }
    }

    async fn publish_copy(&self, source: &str, text: &str, former: Option<&str>) -> Result<(), Trouble> {
        let (name, (sender, mut parts)) = (crate::random_id(), tokio::sync::mpsc::channel::<Vec<u8>>(1));
        let reading = self.on_disk(move |views| views.copy_out(|part| sender.blocking_send(part).is_ok()));
        let list = &self.list(&name);
        let sending = async move {
            let (mut count, mut bytes) = (0, 0);
            while let Some(part) = parts.recv().await {
                self.line.ask::<()>(cmd("RPUSH").arg(list).arg(&part)).await?;
                self.line.ask::<()>(cmd("EXPIRE").arg(list).arg(DRAFT_SECONDS)).await?;
                (count, bytes) = (count + 1, bytes + cost(&part));
            }
            Ok::<_, Trouble>((count, bytes))
        };
        let (last, sent) = tokio::join!(reading, sending);
        let ((parts, copy_bytes), Some(last)) = (sent?, last?) else { return Ok(()) };
        let head = Head { format: SHARED_FORMAT, list: name, parts, last, copy_bytes, batch_bytes: 0 };
        self.advance(source, (text, former.unwrap_or(&head.list)), &head, &[]).await
    }

    /// If it finds things changed, the next exchange sees why.
    async fn advance(
        &self,
        source: &str,
        (before, former): (&str, &str),
        head: &Head,
        parts: &[Vec<u8>],
    ) -> Result<(), Trouble> {
        let mut call = ADVANCE.prepare_invoke();
        call.key(self.heads()).key(self.list(&head.list)).key(self.list(former));
        call.arg(source).arg(before).arg(serde_json::to_string(head).expect("a head is plain data"));
        call.arg(head.parts - parts.len() as u64).arg(parts);
        Ok(self.line.run::<()>(&call).await?)
    }

    async fn read(&mut self, source: String, text: String) -> Result<(), Trouble> {
        let head = Head::parse(&text)?;
        let list = self.list(&head.list);
        let edition = PublishedViews {
            source: source.clone(),
            name: head.list,
            parts: head.parts,
            through: head.last.number,
        };
        let asked = edition.clone();
        let mut place = self.on_disk(move |views| views.place_in(&asked)).await?.unwrap_or(head.parts);
        while place < head.parts {
            let end = (place + PARTS_AT_ONCE).min(head.parts);
            let parts: Vec<Vec<u8>> = self.line.ask(cmd("LRANGE").arg(&list).arg(place).arg(end - 1)).await?;
            if parts.len() as u64 != end - place {
                // It has just been replaced, or will be.
                return Ok(());
            }
            let edition = edition.clone();
            self.on_disk(move |views| views.take_in(&edition, place, &parts)).await?;
            place = end;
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

impl Head {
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
