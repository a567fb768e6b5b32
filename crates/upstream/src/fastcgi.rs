//! One request to a FastCGI server, on a connection of its own: an idle one would hold a whole PHP worker.

use std::time::Duration;

use forecourt_runtime::{Body, Fault, Piece, Reader, Writer, within};
use forecourt_wire::fastcgi::{self, RecordDecoder, RecordEvent};
use forecourt_wire::http1::{self, Framing};

use crate::exchange::Upload;
use crate::gateway::{self, Stderr};
use crate::lease::Lease;
use crate::{Error, OriginRequest, OriginResponse};

struct FastCgiOutput {
    reader: Reader,
    decoder: RecordDecoder,
    stderr: Stderr,
    timeout: Duration,
    _upload: Upload,
    _lease: Lease,
}

pub(crate) async fn run(
    timeout: Duration,
    lease: Lease,
    reader: Reader,
    outgoing: &mut OriginRequest<'_>,
) -> Result<OriginResponse, Error> {
    let origin = lease.server.address.clone();
    let mut writer = Writer::new(reader.socket().clone(), timeout);
    fastcgi::write_request(writer.buffer(), &outgoing.variables);
    let output = FastCgiOutput {
        reader,
        decoder: RecordDecoder::default(),
        stderr: Stderr::new(
            outgoing.log,
            outgoing.site,
            format_args!("{origin} for {:.300}", outgoing.request.path()),
        ),
        timeout,
        _upload: Upload::start(
            writer,
            in_records(outgoing.body_to_send().unwrap_or_else(Body::empty)),
            Framing::UntilClose,
        ),
        _lease: lease,
    };
    let pieces = futures_util::stream::try_unfold(output, async |mut output| {
        Ok(output.next().await?.map(|piece| (piece, output)))
    });
    gateway::read_response(&origin, Body::new(None, pieces), &outgoing.request.method, timeout).await
}

fn in_records(body: Body) -> Body {
    let pieces = futures_util::stream::try_unfold(Some(body), async |mut body| {
        let Some(rest) = &mut body else { return Ok(None) };
        let mut records = Vec::new();
        match rest.bytes().await? {
            Some(bytes) => fastcgi::write_body(&mut records, &bytes),
            None => {
                fastcgi::write_body_end(&mut records);
                body = None;
            }
        }
        Ok(Some((Piece::Bytes(records.into()), body)))
    });
    Body::new(None, pieces)
}

impl FastCgiOutput {
    async fn next(&mut self) -> Result<Option<Piece>, Fault> {
        loop {
            let (event, used) = self.decoder.decode(self.reader.unread()).map_err(std::io::Error::other)?;
            match event {
                RecordEvent::Stdout(range) => return Ok(Some(Piece::Bytes(self.reader.take(range)))),
                RecordEvent::Stderr(range) => self.stderr.write(&self.reader.take(range)),
                RecordEvent::End => return Ok(None),
                RecordEvent::NeedMore => {
                    self.reader.consume(used);
                    match within(self.timeout, self.reader.fill()).await.ok_or(Fault::TimedOut)? {
                        Ok(0) | Err(Fault::Io(_)) => return Err(http1::Error::Truncated.into()),
                        outcome => outcome?,
                    };
                }
            }
        }
    }
}
