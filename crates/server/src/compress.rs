//! Compresses with gzip, Brotli and Zstandard, and decodes gzip. A stored body is compressed once, at a high
//! level. Any other body is compressed quickly while it passes through.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::task::Poll;

use bytes::{Buf, Bytes};
use forecourt_runtime::{Body, Budget, Charge, Fault, Piece};
use forecourt_wire::{AcceptEncoding, Coding};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Our order of preference for a stored body, where Brotli makes the smallest copy.
pub const FOR_STORED: [Coding; 3] = [Coding::Brotli, Coding::Zstd, Coding::Gzip];
/// Our order of preference for a body that is sent once, where Zstandard's speed matters more.
const FOR_PASSING: [Coding; 3] = [Coding::Zstd, Coding::Brotli, Coding::Gzip];

/// The settings of an encoder, and the memory that they take.
#[derive(Clone, Copy)]
struct Effort {
    level: u32,
    /// The window's size is two to this power.
    window: u32,
    /// What the encoder needs at most.
    memory: usize,
}

impl Effort {
    fn stored(coding: Coding, length: u64) -> Self {
        // With a smaller window, the `brotli` crate falls back on a table of 32 MB.
        let window = length.next_power_of_two().ilog2().clamp(17, 18);
        match coding {
            Coding::Brotli => Self { level: 5, window, memory: (1 << 20) + (15 << window) },
            Coding::Zstd => Self { level: 7, window, memory: (256 << 10) + (16 << window) },
            Coding::Gzip => Self { level: 7, window: 15, memory: 512 << 10 },
        }
    }

    fn streaming(coding: Coding) -> Self {
        match coding {
            Coding::Brotli => Self { level: 2, window: 17, memory: 1280 << 10 },
            Coding::Zstd => Self { level: 1, window: 17, memory: 1 << 20 },
            Coding::Gzip => Self { level: 3, window: 15, memory: 512 << 10 },
        }
    }
}

/// Limits how many stored bodies are compressed at a time, so that the event loops keep their cores.
pub struct Compressor {
    permits: Arc<Semaphore>,
}

impl Compressor {
    pub fn new(threads: usize) -> Self {
        Self { permits: Arc::new(Semaphore::new(threads.div_ceil(2))) }
    }

    /// The coding for a stored body. A small `memory` rules out the encoders that would not fit it.
    #[inline]
    pub fn choose(accepted: AcceptEncoding, length: u64, budget: &Budget) -> Option<Coding> {
        accepted
            .only(|coding| Effort::stored(coding, length).memory <= budget.limit() / 8 * 3)
            .best(FOR_STORED)
    }

    /// Waits for the right to compress one body.
    pub async fn turn(&self) -> io::Result<OwnedSemaphorePermit> {
        self.permits.clone().acquire_owned().await.map_err(io::Error::other)
    }

    /// Waits for a permit and for memory, and returns the compression to run off the event loop.
    pub async fn prepare(
        &self,
        coding: Coding,
        length: u64,
        budget: &Budget,
    ) -> io::Result<impl FnOnce(&mut dyn Read, &mut dyn Write) -> io::Result<()> + Send + use<>> {
        let permit = self.turn().await?;
        let effort = Effort::stored(coding, length);
        let charge = budget.try_charge_extra(effort.memory).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(move |input: &mut dyn Read, output: &mut dyn Write| {
            let _held = (permit, charge);
            let (mut encoder, mut buffer) = (Encoder::new(coding, effort, Some(length))?, vec![0; 32 << 10]);
            loop {
                match input.read(&mut buffer)? {
                    0 => return output.write_all(&encoder.finish()?),
                    count => encoder.writer().write_all(&buffer[..count])?,
                }
                output.write_all(&encoder.take_output())?;
            }
        })
    }
}

/// Compresses a body as it is read, if the client accepts a coding for which there is memory.
pub fn streaming(accepted: AcceptEncoding, body: Body, budget: &Budget) -> (Option<Coding>, Body) {
    let fits = |coding| budget.try_charge_extra(Effort::streaming(coding).memory).is_some();
    let Some(coding) = accepted.only(fits).best(FOR_PASSING) else { return (None, body) };
    let charge = budget.charge(Effort::streaming(coding).memory);
    let stream = Compressing { coding, body, encoder: None, has_unflushed: false, _charge: charge };
    let pieces = futures_util::stream::try_unfold(Some(stream), async |stream| {
        let Some(stream) = stream else { return Ok(None) };
        let (bytes, stream) = stream.next().await?;
        Ok(Some((Piece::Bytes(bytes.into()), stream)).filter(|(piece, _)| !piece.is_empty()))
    });
    (Some(coding), Body::new(None, pieces))
}

struct Compressing {
    coding: Coding,
    body: Body,
    /// Created on the first read, which never happens for a response to HEAD.
    encoder: Option<Encoder>,
    has_unflushed: bool,
    _charge: Charge,
}

impl Compressing {
    /// Returns the next output, and the stream again unless that was its end. Whenever the source has to
    /// wait, everything that it has given so far is flushed.
    async fn next(mut self) -> Result<(Vec<u8>, Option<Self>), Fault> {
        let new = || Encoder::new(self.coding, Effort::streaming(self.coding), self.body.length());
        let mut encoder = self.encoder.take().map_or_else(new, Ok)?;
        loop {
            let is_waiting = self.has_unflushed
                && std::future::poll_fn(|cx| Poll::Ready(self.body.poll_ready(cx).is_pending())).await;
            if is_waiting {
                encoder.writer().flush()?;
            } else if let Some(bytes) = self.body.bytes().await? {
                encoder.writer().write_all(&bytes)?;
                // Yield now and then, because the loop's other connections wait while this compresses.
                tokio::task::coop::consume_budget().await;
            } else {
                return Ok((encoder.finish()?, None));
            }
            self.has_unflushed = !is_waiting;
            let output = encoder.take_output();
            if !output.is_empty() {
                return Ok((output, Some(Self { encoder: Some(encoder), ..self })));
            }
        }
    }
}

/// Decodes a gzip body, a few kilobytes at a time however much the input expands.
pub fn gunzip(body: Body, budget: &Budget) -> Body {
    let start = Decompressing {
        body,
        input: Bytes::new(),
        decoder: Some(flate2::write::MultiGzDecoder::new(Vec::new())),
        since_pause: 0,
        _charge: budget.charge(Decompressing::MEMORY),
    };
    Body::new(None, futures_util::stream::try_unfold(start, Decompressing::next))
}

struct Decompressing {
    body: Body,
    input: Bytes,
    decoder: Option<flate2::write::MultiGzDecoder<Vec<u8>>>,
    since_pause: usize,
    _charge: Charge,
}

impl Decompressing {
    /// The memory of the decoder, and of the output that a slow client will hold. Both are charged up front,
    /// because many clients can be accepted before any of them holds output.
    const MEMORY: usize = (128 + 64) << 10;
    /// How many bytes are decoded before yielding. A socket accepts megabytes before it blocks, and the
    /// loop's other connections would have to wait for all of those.
    const AT_ONCE: usize = 64 << 10;

    async fn next(mut self) -> Result<Option<(Piece, Self)>, Fault> {
        if self.since_pause >= Self::AT_ONCE {
            self.since_pause = 0;
            tokio::task::yield_now().await;
        }
        while let Some(open) = &mut self.decoder {
            let output = if !self.input.is_empty() {
                let used = open.write(&self.input)?;
                self.input.advance(if used == 0 { self.input.len() } else { used });
                open.flush()?;
                std::mem::take(open.get_mut())
            } else if let Some(bytes) = self.body.bytes().await? {
                self.input = bytes;
                continue;
            } else {
                self.decoder.take().map(|open| open.finish()).transpose()?.unwrap_or_default()
            };
            if !output.is_empty() {
                self.since_pause += output.len();
                return Ok(Some((Piece::Bytes(output.into()), self)));
            }
        }
        Ok(None)
    }
}

enum Encoder {
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
}

impl Encoder {
    fn new(coding: Coding, effort: Effort, length: Option<u64>) -> io::Result<Self> {
        Ok(match coding {
            Coding::Brotli => Self::Brotli(Box::new(brotli::CompressorWriter::new(
                Vec::new(),
                8 << 10,
                effort.level,
                effort.window,
            ))),
            Coding::Gzip => Self::Gzip(Box::new(flate2::write::GzEncoder::new(
                Vec::new(),
                flate2::Compression::new(effort.level),
            ))),
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), effort.level as i32)?;
                encoder.window_log(effort.window)?;
                // Given the length, zstd allocates no larger tables than the body needs.
                encoder.set_pledged_src_size(length)?;
                Self::Zstd(encoder)
            }
        })
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Brotli(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
            Self::Gzip(encoder) => encoder,
        }
    }

    fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(match self {
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
        })
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }
}

#[cfg(test)]
mod tests;
