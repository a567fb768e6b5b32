//! The server's end of the control socket. Each connection carries one call.

use std::rc::Rc;
use std::time::Duration;

use forecourt_runtime::{Body, BodyLimits, Fault, Reader, Socket, Writer, within};
use forecourt_server::Pipeline;
use forecourt_wire::http1::{self, Framing};
use forecourt_wire::{Request, ResponseHead, Status, name};
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::api::{self, Caller};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 4 << 20;
/// For the calls that are open when the server ends.
pub(crate) const LAST_CALL: Duration = Duration::from_secs(5);

/// Takes calls on the calling event loop until `end`, and then finishes those that it has. `owner` is the keeper's user.
pub async fn serve(
    listener: UnixListener,
    mut pipeline: Rc<Pipeline>,
    owner: u32,
    end: impl Future<Output = ()>,
) {
    let mut calls = JoinSet::new();
    let accept = async {
        loop {
            let Ok((stream, _)) = pipeline.keeping_up(listener.accept()).await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let caller = match stream.peer_cred().map(|peer| peer.uid()) {
                Ok(user) if [0, owner].contains(&user) => Caller::Operator,
                Ok(user) if pipeline.shared().lets_purge(user) => Caller::Worker,
                _ => continue,
            };
            while calls.try_join_next().is_some() {}
            calls.spawn_local(take_call(pipeline.clone(), stream.into(), caller));
        }
    };
    tokio::select! { biased; () = end => {}, () = accept => {} }
    drop(listener);
    within(LAST_CALL, async { while calls.join_next().await.is_some() {} }).await;
}

async fn take_call(pipeline: Rc<Pipeline>, socket: Socket, caller: Caller) {
    let read = async {
        let mut reader = Reader::new(socket.clone());
        let (request, framing) = read_head(&mut reader).await?;
        Ok::<_, Fault>((request, read_body(reader, framing, MAX_BODY).await?))
    };
    let Some(Ok((request, body))) = within(PATIENCE, read).await else { return };
    let (status, body) = api::answer(&pipeline, &request, &body, caller).await;
    send(socket, head_for(&request, status), body).await;
}

pub(crate) async fn read_head(reader: &mut Reader) -> Result<(Request, Framing), Fault> {
    let mut request = Request::default();
    loop {
        if reader.fill().await? == 0 {
            return Err(http1::Error::Truncated.into());
        }
        if let Some(parsed) = http1::parse_request(reader.unread(), &mut request)? {
            reader.consume(parsed.size);
            return Ok((request, parsed.framing));
        }
    }
}

pub(crate) async fn read_body(reader: Reader, framing: Framing, limit: usize) -> Result<Vec<u8>, Fault> {
    let body = reader.into_body(framing, BodyLimits { size: limit as u64, patience: PATIENCE }, drop)?;
    body.collect(limit).await
}

/// For an answer of the API.
pub(crate) fn head_for(request: &Request, status: Status) -> ResponseHead {
    let media_type = match (status, request.path()) {
        (Status::OK, "/metrics") => "text/plain; version=0.0.4; charset=utf-8",
        // A site's page must never be taken for one of ours.
        (Status::OK, "/read") => "application/octet-stream",
        _ => "application/json",
    };
    ResponseHead { status, headers: [("Content-Type", media_type)].into_iter().collect() }
}

pub(crate) async fn send(socket: Socket, mut head: ResponseHead, body: Body) {
    head.headers.append(name::CONNECTION, "close");
    let framing = body.length().map_or(Framing::Chunked, Framing::Length);
    let mut writer = Writer::new(socket, PATIENCE);
    http1::write_response(writer.buffer(), &head, framing);
    // The caller finds out by itself if this fails.
    let _ = writer.send_body(body, framing, &mut 0).await;
}
