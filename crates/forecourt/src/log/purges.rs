//! The purges in `forecourt log`: reading each of them once, and describing it.

use forecourt_admin::{AdminClient, ClientError};
use forecourt_command::output::counted;
use forecourt_server::PurgeEvent;
use forecourt_wire::url;

/// Starts each further line of a purge, so that it stands under the first line's text.
const NEXT_LINE: &str = "\n          ";

/// Reads the purges that have not been read yet.
pub struct PurgeReader {
    site: Option<String>,
    after: u64,
    /// Whether a purge is held back until its pages have been counted.
    waits_for_counts: bool,
}

impl PurgeReader {
    pub fn new(site: &Option<String>, waits_for_counts: bool) -> Self {
        Self { site: site.clone(), after: 0, waits_for_counts }
    }

    pub fn read(&mut self, client: &AdminClient) -> Result<Vec<PurgeEvent>, ClientError> {
        let after = Some(self.after.to_string());
        let mut purges =
            client.purges(&url::to_query([("site", &self.site), ("after", &after)].into_iter()))?.purges;
        if self.waits_for_counts {
            purges.truncate(purges.iter().take_while(|purge| purge.counted).count());
        }
        self.after = purges.last().map_or(self.after, |newest| newest.id);
        Ok(purges)
    }
}

/// A line with a purge's cause and effect, and further lines with what it named and some of its pages.
pub fn describe(purge: &PurgeEvent) -> String {
    let mut text = format!("purge: {} ({})", effect(purge), purge.cause);
    let hosts = if purge.hosts.is_empty() { "every host".into() } else { purge.hosts.join(", ") };
    text += &format!("{NEXT_LINE}named {} on {hosts}", some_of(&purge.named, purge.named_count as u64));
    if let Some(reason) = &purge.fallback {
        text += &format!("{NEXT_LINE}fell back to the whole site: {reason}");
    }
    if purge.widened {
        text += &format!("{NEXT_LINE}was widened to at least its whole site, for lack of room");
    }
    if !purge.urls.is_empty() {
        text += &format!("{NEXT_LINE}covered {}", some_of(&purge.urls, purge.removed + purge.made_stale));
    }
    text
}

fn effect(purge: &PurgeEvent) -> String {
    let pages = |count| format!("{}{}", if purge.partial { "at least " } else { "" }, counted(count, "page"));
    let effect = match (purge.removed, purge.made_stale) {
        (0, 0) if !purge.partial => "no stored page".into(),
        (removed, 0) => format!("{} removed", pages(removed)),
        (0, stale) => format!("{} made stale", pages(stale)),
        (removed, stale) => format!("{} removed, {} made stale", pages(removed), pages(stale)),
    };
    if purge.counted { effect } else { effect + " so far" }
}

fn some_of(shown: &[String], count: u64) -> String {
    match count.saturating_sub(shown.len() as u64) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
