//! The `[alerts]` table, which says who is told when a trouble begins and ends.

use std::path::{Path, PathBuf};
use std::time::Duration;

use forecourt_wire::url::Url;

use crate::Span;
use crate::problem::Problem;
use crate::table::table;
use crate::value::{List, Spanned};

/// The checked `[alerts]` table. It has a webhook, a command, or both.
#[derive(Clone)]
pub struct Alerts {
    /// The URL may hold a secret, so it must stay out of the log.
    pub webhook: Option<Url>,
    pub command: Option<Vec<String>>,
    /// The directory in which the command runs.
    pub dir: PathBuf,
    /// How long a trouble must last.
    pub after: Duration,
}

/// Leaves out the webhook, whose URL may hold a secret.
impl std::fmt::Debug for Alerts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Alerts").field("after", &self.after).finish_non_exhaustive()
    }
}

table! {
    /// Where to send a message when a trouble begins, and another when it ends.
    #[serde(expecting = "a table that starts with [alerts]")]
    pub(crate) struct AlertsTable {
        /// A URL that gets each message as a POST of JSON.
        webhook: Option<Spanned<String>>,
        /// A command that gets each message as JSON on its standard input. It is a list of words, and no shell reads it.
        command: Option<Spanned<List<String>>>,
        /// How long a trouble must last before it is reported.
        after: Span = Span::seconds(60),
    }
}

/// Checks the table. `folder` is that of the file.
pub(crate) fn check(table: &Spanned<AlertsTable>, folder: &Path) -> Result<Alerts, Problem> {
    let AlertsTable { webhook, command, after } = table.get_ref();
    if webhook.is_none() && command.is_none() {
        return Err(Problem::at(table.span(), "[alerts] does not say where to send them")
            .help("add `webhook = \"https://…\"`, or a `command`"));
    }
    let url = |text: &Spanned<String>| {
        Url::parse(text.get_ref())
            .map_err(|error| Problem::at(text.span(), format!("this is no address for a webhook: {error}")))
    };
    if let Some(command) = command {
        crate::check::workers::check_command(command, "command", folder)?;
    }
    Ok(Alerts {
        webhook: webhook.as_ref().map(url).transpose()?,
        command: command.as_ref().map(|words| words.get_ref().to_vec()),
        dir: folder.into(),
        after: after.0,
    })
}
