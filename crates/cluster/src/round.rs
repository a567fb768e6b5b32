//! The one call by which a front keeps in step. `round.lua` is its other half.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use redis::Script;
use serde::Serialize;

use crate::fronts::{Front, Roll};
use crate::valkey::{Connection, Unreachable};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("round.lua")));

#[derive(Serialize)]
pub struct Ask<'a> {
    pub front: &'a Front,
    /// The first round on this connection, or under this ID.
    pub is_first: bool,
    /// If not, the answer's roll has none.
    pub wants_fronts: bool,
    /// Fronts that Valkey may have forgotten.
    pub remembered: &'a [Front],
    pub forget: Vec<String>,
    /// Fronts whose messages have been applied since the last round.
    pub wake: &'a BTreeSet<String>,
    pub bell: &'a str,
    /// What Valkey's clock shows if it has not stepped since it was last read. Zero before the first reading.
    pub expected_time: u64,
}

pub struct Answer {
    pub roll: Roll,
    /// It is certain that Valkey has lost no message.
    pub is_settled: bool,
    /// The next ones after the front's position, though perhaps not all.
    pub messages: Vec<Message>,
}

pub struct Message {
    pub id: String,
    /// The ID of the one before.
    pub after: String,
    pub from: String,
    pub process: String,
    pub body: Vec<u8>,
}

type RawMessage = (String, String, String, String, Vec<u8>);
type RawAnswer = (u64, String, String, bool, Vec<String>, Vec<RawMessage>);

/// `None` if another process has this front's ID, in which case nothing was sent.
pub async fn run(
    connection: &mut Connection,
    ask: &Ask<'_>,
    outgoing: &[Arc<[u8]>],
) -> Result<Option<Answer>, Unreachable> {
    let mut call = SCRIPT.prepare_invoke();
    call.key(connection.valkey.key("state")).key(connection.valkey.key("changes"));
    call.arg(serde_json::to_string(ask).expect("it is plain data"));
    for message in outgoing {
        call.arg(&message[..]);
    }
    let Some::<RawAnswer>((now, epoch, last, is_settled, fronts, messages)) = connection.run(&call).await?
    else {
        return Ok(None);
    };
    let fronts: Result<Vec<Front>, _> = fronts.iter().map(|text| serde_json::from_str(text)).collect();
    let mut fronts =
        fronts.map_err(|error| Unreachable(format!("its list of fronts cannot be read: {error}")))?;
    fronts.sort_by(|one, other| (&one.name, &one.id).cmp(&(&other.name, &other.id)));
    let message = |(id, after, from, process, body)| Message { id, after, from, process, body };
    Ok(Some(Answer {
        roll: Roll { now, epoch, last, fronts },
        is_settled,
        messages: messages.into_iter().map(message).collect(),
    }))
}
