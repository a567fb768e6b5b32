//! Serves the API on the unix socket in `state_dir`. The peer's user ID decides what it may do, and each connection
//! carries one request. The TCP listener in `web` uses the same functions to read and write.

use std::rc::Rc;
use std::time::Duration;

use forecourt_runtime::{Body, BodyLimits, Fault, Reader, Socket, Writer, within};
use forecourt_server::Pipeline;
use forecourt_wire::http1::{self, Framing};
use forecourt_wire::{Request, ResponseHead, Status, name};
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::api::{self, ApiCaller};

/// The time allowed for reading a request, and for each write of a response.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 4 << 20;
/// How long open requests may still take once the server is stopping.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Accepts connections on the current event loop until `end` completes, and then finishes the open requests. `owner` is
/// the keeper's user ID.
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
                Ok(user) if [0, owner].contains(&user) => ApiCaller::Operator,
                Ok(user) if pipeline.shared().lets_purge(user) => ApiCaller::Worker,
                _ => continue,
            };
            while calls.try_join_next().is_some() {}
            calls.spawn_local(take_call(pipeline.clone(), stream.into(), caller));
        }
    };
    tokio::select! { biased; () = end => {}, () = accept => {} }
    drop(listener);
    within(STOP_TIMEOUT, async { while calls.join_next().await.is_some() {} }).await;
}

async fn take_call(pipeline: Rc<Pipeline>, socket: Socket, caller: ApiCaller) {
    let read = async {
        let mut reader = Reader::new(socket.clone());
        let (request, framing) = read_head(&mut reader).await?;
        Ok::<_, Fault>((request, read_body(reader, framing, MAX_BODY).await?))
    };
    let Some(Ok((request, body))) = within(TIMEOUT, read).await else { return };
    let (status, body) = api::answer(&pipeline, &request, &body, caller).await;
    send(socket, head_for(&request, status), body).await;
}

/// Reads a request's head, and returns it with the framing of its body.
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

/// Reads a request's body of up to `limit` bytes.
pub(crate) async fn read_body(reader: Reader, framing: Framing, limit: usize) -> Result<Vec<u8>, Fault> {
    let body = reader.into_body(framing, BodyLimits { size: limit as u64, timeout: TIMEOUT }, drop)?;
    body.collect(limit).await
}

/// The head of the API's response to a request, with the right `Content-Type`.
pub(crate) fn head_for(request: &Request, status: Status) -> ResponseHead {
    let media_type = match (status, request.path()) {
        (Status::OK, "/metrics") => "text/plain; version=0.0.4; charset=utf-8",
        // A browser must never render a site's page in the dashboard's origin.
        (Status::OK, "/read") => "application/octet-stream",
        _ => "application/json",
    };
    ResponseHead { status, headers: [("Content-Type", media_type)].into_iter().collect() }
}

/// Sends a response with `Connection: close`.
pub(crate) async fn send(socket: Socket, mut head: ResponseHead, body: Body) {
    head.headers.append(name::CONNECTION, "close");
    let framing = body.length().map_or(Framing::Chunked, Framing::Length);
    let mut writer = Writer::new(socket, TIMEOUT);
    http1::write_response(writer.buffer(), &head, framing);
    // If this fails, the client notices the broken connection by itself.
    let _ = writer.send_body(body, framing, &mut 0).await;
}
