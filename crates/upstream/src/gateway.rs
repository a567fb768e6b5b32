//! From a script's output to a response, for FastCGI and CGI alike.

use std::time::Duration;

use bytes::Bytes;
use forecourt_runtime::{Body, Fault, Log, Piece, event_loop, within};
use forecourt_wire::cgi::{self, ScriptHead};
use forecourt_wire::{Method, hand_over, http1};

use crate::{Error, OriginResponse};

/// Up to this size, output that is complete when its head is read is passed on with a length.
const MAX_BUFFERED: usize = 128 << 10;
/// The most lines that are logged for one request, so that a script in a loop of warnings cannot flood the log.
const MAX_STDERR_LINES: usize = 20;

/// Parses a script's output as a response. `output` must end in an error unless the script is known to have finished
/// it.
pub(crate) async fn read_response(
    origin: &str,
    mut output: Body,
    method: &Method,
    timeout: Duration,
) -> Result<OriginResponse, Error> {
    let failure = |fault| Error::while_reading(origin, fault);
    let ScriptHead { head, length, .. } = match within(timeout, read_head(origin, &mut output)).await {
        None => return Err(failure(Fault::TimedOut)),
        Some(head) => head?,
    };
    let body = if *method == Method::Head
        || !head.status.allows_body()
        || hand_over::is_asked_in(&head.headers)
    {
        // The script may still have work to do, and dropping its output would end it.
        tokio::task::spawn_local(within(
            timeout,
            async move { while let Ok(Some(_)) = output.piece().await {} },
        ));
        if *method == Method::Head { Body::new(length, futures_util::stream::empty()) } else { Body::empty() }
    } else if length == Some(0) {
        // There are no last bytes to hold back until the script's end, so the head waits for it.
        while output.piece().await.map_err(failure)?.is_some() {}
        Body::empty()
    } else {
        let output = output.buffer_arrived(MAX_BUFFERED).await.map_err(failure)?;
        match length.filter(|length| output.length() != Some(*length)) {
            Some(length) => of_length(output, length).buffer_arrived(MAX_BUFFERED).await.map_err(failure)?,
            None => output,
        }
    };
    Ok(OriginResponse::new(head, body))
}

async fn read_head(origin: &str, output: &mut Body) -> Result<ScriptHead, Error> {
    let failure = |fault| Error::while_reading(origin, fault);
    let (mut start, mut charge) = (Vec::new(), event_loop::charge(0));
    loop {
        match output.bytes().await {
            Ok(Some(bytes)) => start.extend_from_slice(&bytes),
            Ok(None) if start.is_empty() => return Err(Error::NoOutput(origin.into())),
            Err(Fault::Protocol(http1::Error::Truncated)) if start.is_empty() => {
                return Err(Error::HungUp(origin.into()));
            }
            Ok(None) => {
                return Err(failure(
                    std::io::Error::other("the output has no empty line after its headers").into(),
                ));
            }
            Err(fault) => return Err(failure(fault)),
        }
        charge.set(start.capacity());
        if let Some(parsed) = cgi::parse_head(&start).map_err(|error| failure(error.into()))? {
            output.put_back(Piece::Bytes(Bytes::from(start).slice(parsed.size..)));
            return Ok(parsed);
        }
    }
}

/// Holds a script to the length that it stated. The last bytes wait for the script's end, since until then nothing
/// proves that the response is whole.
fn of_length(output: Body, length: u64) -> Body {
    let pieces = futures_util::stream::try_unfold((output, length), async |(mut output, left)| {
        if left == 0 {
            return Ok(None);
        }
        let mut bytes = output.bytes().await?.ok_or(http1::Error::Truncated)?;
        bytes.truncate(left.try_into().unwrap_or(usize::MAX));
        let left = left - bytes.len() as u64;
        while left == 0 && output.piece().await?.is_some() {}
        Ok(Some((Piece::Bytes(bytes), (output, left))))
    });
    Body::new(Some(length), pieces)
}

/// A script's standard error, on its way to our log.
pub(crate) struct Stderr {
    log: Log,
    label: String,
    lines: usize,
}

impl Stderr {
    /// Each line is labelled with the site, since many may share one log and one pool.
    pub fn new(log: &Log, site: &str, script: impl std::fmt::Display) -> Self {
        Self { log: log.clone(), label: format!("site {site}: {script}"), lines: 0 }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let lines =
            bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        for line in lines.take(MAX_STDERR_LINES - self.lines) {
            self.lines += 1;
            self.log.warn(format_args!("{}: {}", self.label, String::from_utf8_lossy(line)));
        }
    }
}
