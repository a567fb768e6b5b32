//! One request and its response on one HTTP/1 connection.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use forecourt_config::PoolPlan;
use forecourt_runtime::{Body, BodyLimits, Fault, Reader, SendError, Writer, within};
use forecourt_wire::http1::{self, Framing, ParsedHead};
use forecourt_wire::{Method, Request, ResponseHead, Status, name, syntax};
use tokio::task::JoinHandle;

use crate::dispatch::OriginServer;
use crate::lease::Lease;
use crate::{Connections, Error, OriginRequest, OriginResponse};

/// How long an origin has to refuse a body before the client is told to send it. Many never answer `Expect` at all.
const CONTINUE_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct OriginExchange<'a> {
    server: &'a OriginServer,
    timeout: Duration,
    /// An interim response other than 100 has come, so the application is at work on the request.
    has_interim: Cell<bool>,
}

/// A response whose head has arrived.
pub(crate) struct Started {
    head: ResponseHead,
    parsed: ParsedHead,
    sending: UploadState,
}

/// How far the request had got when the response began.
enum UploadState {
    Complete,
    Abandoned,
    Underway(Upload),
}

/// A body being sent by a task of its own, because an origin may answer while it still reads.
pub(crate) struct Upload {
    task: JoinHandle<Result<(), SendError>>,
    complete: Rc<Cell<bool>>,
}

impl Upload {
    pub fn start(mut writer: Writer, body: Body, framing: Framing) -> Self {
        let complete = Rc::new(Cell::new(false));
        let flag = complete.clone();
        let task = tokio::task::spawn_local(async move {
            let outcome = writer.send_body(body, framing, &mut 0).await;
            if matches!(outcome, Err(SendError::Source(_))) {
                // The origin must not take a part for the whole, nor wait for the rest.
                writer.socket().shut_down();
            }
            flag.set(outcome.is_ok());
            outcome
        });
        Self { task, complete }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<'a> OriginExchange<'a> {
    pub fn new(server: &'a OriginServer, timeout: Duration) -> Self {
        Self { server, timeout, has_interim: Cell::new(false) }
    }

    pub async fn run(&self, reader: &mut Reader, outgoing: &mut OriginRequest<'_>) -> Result<Started, Error> {
        let framing = outgoing
            .body
            .as_ref()
            .map_or(Framing::Absent, |body| body.length().map_or(Framing::Chunked, Framing::Length));
        let mut writer = Writer::new(reader.socket().clone(), self.timeout);
        http1::write_request(writer.buffer(), outgoing.request, framing);
        let bytes = outgoing.body.as_ref().map_or(Some(Bytes::new()), Body::as_bytes);
        let Some(bytes) = bytes else {
            let body = outgoing.body_to_send().unwrap_or_else(Body::empty);
            return Box::pin(self.stream(reader, writer, body, framing, outgoing)).await;
        };
        let send = async {
            writer.write(&bytes).await?;
            writer.flush().await
        };
        self.await_head(reader, send.await, outgoing).await
    }

    async fn stream(
        &self,
        reader: &mut Reader,
        mut writer: Writer,
        body: Body,
        framing: Framing,
        outgoing: &OriginRequest<'_>,
    ) -> Result<Started, Error> {
        if outgoing.request.headers.lists(name::EXPECT, "100-continue") {
            if let Err(fault) = writer.flush().await {
                return self.await_head(reader, Err(fault), outgoing).await;
            }
            if let Ok(head) =
                tokio::time::timeout(CONTINUE_WAIT, self.read_head(reader, outgoing, true)).await
            {
                let (head, parsed) = head?;
                if head.status != Status::CONTINUE {
                    return Ok(Started { head, parsed, sending: UploadState::Abandoned });
                }
            }
            (outgoing.on_interim)(ResponseHead::new(Status::CONTINUE));
        }
        let mut upload = Upload::start(writer, body, framing);
        let sent = tokio::select! {
            biased;
            sent = &mut upload.task => sent.map_err(|panic| Error::Upload(std::io::Error::other(panic).into()))?,
            head = self.read_head(reader, outgoing, false) => {
                let (head, parsed) = head?;
                let wants_more = head.status.is_success();
                let sending = if wants_more { UploadState::Underway(upload) } else { UploadState::Abandoned };
                return Ok(Started { head, parsed, sending });
            }
        };
        match sent {
            Err(SendError::Source(fault)) => Err(Error::Upload(fault)),
            Err(SendError::Peer(fault)) => self.await_head(reader, Err(fault), outgoing).await,
            Ok(()) => self.await_head(reader, Ok(()), outgoing).await,
        }
    }

    /// Waits for the response's head, even after a failed write: an origin that stopped reading may still have said
    /// why.
    async fn await_head(
        &self,
        reader: &mut Reader,
        sent: Result<(), Fault>,
        outgoing: &OriginRequest<'_>,
    ) -> Result<Started, Error> {
        let timed_out = || Error::TimedOut(self.server.address.clone());
        let sending = match sent {
            Ok(()) => UploadState::Complete,
            Err(Fault::TimedOut) => return Err(timed_out()),
            Err(_) => UploadState::Abandoned,
        };
        let head = within(self.timeout, self.read_head(reader, outgoing, false)).await;
        let (head, parsed) = head.ok_or_else(timed_out)??;
        Ok(Started { head, parsed, sending })
    }

    /// Reads up to the final head, or up to a 100 if `until_100` is set. It is safe to cancel.
    async fn read_head(
        &self,
        reader: &mut Reader,
        outgoing: &OriginRequest<'_>,
        until_100: bool,
    ) -> Result<(ResponseHead, ParsedHead), Error> {
        let garbled = |fault: Fault| Error::Garbled(self.server.address.clone(), fault);
        loop {
            let parsed = match reader.unread() {
                [] => None,
                bytes => http1::parse_response(bytes, &outgoing.request.method)
                    .map_err(|error| garbled(error.into()))?,
            };
            let Some((mut head, parsed)) = parsed else {
                match reader.fill().await {
                    Ok(1..) => continue,
                    _ if reader.unread().is_empty() && !self.has_interim.get() => {
                        return Err(Error::HungUp(self.server.address.clone()));
                    }
                    Ok(0) => return Err(garbled(http1::Error::Truncated.into())),
                    Err(fault) => return Err(garbled(fault)),
                }
            };
            reader.consume(parsed.size);
            if !head.status.is_interim() || (until_100 && head.status == Status::CONTINUE) {
                return Ok((head, parsed));
            }
            if head.status != Status::CONTINUE {
                self.has_interim.set(true);
                head.headers.remove_hop_by_hop();
                (outgoing.on_interim)(head);
            }
        }
    }
}

impl Started {
    pub fn status(&self) -> Status {
        self.head.status
    }

    /// Makes the response, whose body releases the server's slot when it ends.
    pub fn into_response(
        self,
        pool: &PoolPlan,
        lease: Lease,
        reader: Reader,
        connections: &Rc<Connections>,
        outgoing: &OriginRequest,
    ) -> Result<OriginResponse, Error> {
        let (Self { mut head, parsed, sending }, server) = (self, lease.server.clone());
        let garbled = |fault| Error::Garbled(server.address.clone(), fault);
        let stated_length = head.headers.get(name::CONTENT_LENGTH).and_then(syntax::number);
        let protocol = head.headers.joined(name::UPGRADE);
        head.headers.remove_hop_by_hop();
        if head.status == Status::SWITCHING_PROTOCOLS {
            let protocol = protocol.filter(|_| outgoing.request.headers.has(name::UPGRADE));
            let unasked =
                || garbled(std::io::Error::other("it switched protocols without being asked to").into());
            head.headers.append(name::UPGRADE, protocol.ok_or_else(unasked)?);
            return Ok(OriginResponse {
                tunnel: Some(reader.into()),
                ..OriginResponse::new(head, Body::empty())
            });
        }
        let timeout = if head.is_event_stream() {
            pool.stream_timeout
        } else {
            outgoing.timeout.unwrap_or(pool.timeout)
        };
        let connections = connections.clone();
        let is_reusable = parsed.keep_alive && !signs_connection_in(outgoing.request);
        let release = move |reader| {
            let request_is_complete = match sending {
                UploadState::Complete => true,
                UploadState::Abandoned => false,
                UploadState::Underway(upload) => upload.complete.get(),
            };
            if is_reusable && request_is_complete {
                connections.put(lease.server.id, reader);
            }
            drop(lease);
        };
        let mut body = reader
            .into_body(parsed.framing, BodyLimits { size: u64::MAX, timeout }, release)
            .map_err(garbled)?;
        if outgoing.request.method == Method::Head {
            body = Body::new(stated_length, futures_util::stream::empty());
        }
        Ok(OriginResponse::new(head, body))
    }
}

/// Whether the request uses NTLM or Negotiate. These authenticate the connection, so its next user would be taken for
/// this visitor.
fn signs_connection_in(request: &Request) -> bool {
    request.headers.all(name::AUTHORIZATION).any(|credentials| {
        ["ntlm", "negotiate"].iter().any(|scheme| syntax::starts_with_ignore_case(credentials, scheme))
    })
}
