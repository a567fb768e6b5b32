//! One round: the single Valkey call in which a front renews its lease, sends its messages and reads the
//! others'. `round.lua` is the half that runs in Valkey.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use redis::Script;
use serde::Serialize;

use crate::fronts::{FrontList, FrontRecord};
use crate::valkey::{Unreachable, ValkeyConnection};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("round.lua")));

/// The script's first argument. `round.lua` reads these fields by name.
#[derive(Serialize)]
pub struct RoundRequest<'a> {
    pub front: &'a FrontRecord,
    /// Whether this is the first round on this connection, or under this ID.
    pub is_first: bool,
    /// Whether the reply should list the fronts.
    pub wants_fronts: bool,
    /// Fronts that Valkey may have forgotten.
    pub remembered: &'a [FrontRecord],
    pub forget: Vec<String>,
    /// Fronts whose messages have been applied since the last round.
    pub wake: &'a BTreeSet<String>,
    /// The channel on which fronts wake each other.
    pub bell: &'a str,
    /// What Valkey's clock shows if it has not stepped since it was last read. Zero before the first reading.
    pub expected_time: u64,
}

/// What the script returns.
pub struct RoundReply {
    pub list: FrontList,
    /// Whether it is certain that Valkey has lost no message.
    pub is_settled: bool,
    /// The next messages after the front's position, though perhaps not all of them.
    pub messages: Vec<StreamMessage>,
}

/// One message in the stream.
pub struct StreamMessage {
    pub id: String,
    /// The ID of the message before it, by which a gap is noticed.
    pub after: String,
    pub from: String,
    pub process: String,
    pub body: Vec<u8>,
}

type RawMessage = (String, String, String, String, Vec<u8>);
type RawReply = (u64, String, String, bool, Vec<String>, Vec<RawMessage>);

/// Runs one round. Returns `None` if another process has this front's ID, in which case nothing was sent.
pub async fn run(
    connection: &mut ValkeyConnection,
    request: &RoundRequest<'_>,
    outgoing: &[Arc<[u8]>],
) -> Result<Option<RoundReply>, Unreachable> {
    let mut call = SCRIPT.prepare_invoke();
    call.key(connection.valkey.key("state")).key(connection.valkey.key("changes"));
    call.arg(serde_json::to_string(request).expect("it is plain data"));
    for message in outgoing {
        call.arg(&message[..]);
    }
    let Some::<RawReply>((now, epoch, last, is_settled, fronts, messages)) = connection.run(&call).await?
    else {
        return Ok(None);
    };
    let fronts: Result<Vec<FrontRecord>, _> = fronts.iter().map(|text| serde_json::from_str(text)).collect();
    let mut fronts =
        fronts.map_err(|error| Unreachable(format!("its list of fronts cannot be read: {error}")))?;
    fronts.sort_by(|one, other| (&one.name, &one.id).cmp(&(&other.name, &other.id)));
    let message = |(id, after, from, process, body)| StreamMessage { id, after, from, process, body };
    let messages = messages.into_iter().map(message).collect();
    Ok(Some(RoundReply { list: FrontList { now, epoch, last, fronts }, is_settled, messages }))
}
