//! Joins texts that were each compressed beforehand into one gzip stream (RFC 1951 and 1952). Assembling a
//! page then costs only a copy and a checksum. No text is compressed against another, so a page's length does
//! not reveal how similar a secret in one fragment is to a guess in another.

use bytes::Bytes;
use flate2::{Compress, Compression, Crc, FlushCompress};

use crate::Text;

/// A gzip header for deflate, with no file name, no time and an unknown operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is the last.
const LAST_BLOCK: [u8; 2] = [3, 0];
/// The shortest text that is compressed. A shorter one would only grow.
const MIN_DEFLATED: usize = 64;

/// A compressor for the texts of templates, which can be reused.
pub struct Deflater(Compress);

/// The gzip stream of one assembled page.
#[derive(Default)]
pub struct GzipWriter {
    checksum: Crc,
    has_begun: bool,
}

impl Deflater {
    /// The bytes of memory that one compressor takes.
    pub const MEMORY: usize = 448 << 10;

    /// Makes a compressor with a level from 1 to 9.
    pub fn new(level: u32) -> Self {
        Self(Compress::new(Compression::new(level), false))
    }

    /// Compresses one text. Returns `None` if that saves nothing.
    pub(crate) fn deflate(&mut self, plain: &[u8]) -> Option<Bytes> {
        if plain.len() < MIN_DEFLATED {
            return None;
        }
        self.0.reset();
        let mut output = Vec::with_capacity(plain.len());
        self.0.compress_vec(plain, &mut output, FlushCompress::Sync).ok()?;
        // The flush is complete only if the output buffer was not filled.
        let is_whole = self.0.total_in() == plain.len() as u64 && output.len() < output.capacity();
        is_whole.then(|| output.into_boxed_slice().into())
    }
}

impl GzipWriter {
    /// The bytes that a stream has besides its texts.
    pub(crate) const FRAMING: usize = HEADER.len() + LAST_BLOCK.len() + 8;

    /// The bytes that [`Self::write_stored`] appends for a text of this length.
    pub(crate) fn stored_length(length: usize) -> usize {
        length + 5 * length.div_ceil(u16::MAX.into())
    }

    /// Appends a text. A client can decode everything that has been written so far.
    pub fn write(&mut self, text: &Text, output: &mut Vec<u8>) {
        let Some(deflated) = &text.deflated else { return self.write_stored(&text.plain, output) };
        self.begin(output);
        self.checksum.update(&text.plain);
        output.extend_from_slice(deflated);
    }

    /// Appends bytes without compressing them.
    pub(crate) fn write_stored(&mut self, plain: &[u8], output: &mut Vec<u8>) {
        self.begin(output);
        self.checksum.update(plain);
        for block in plain.chunks(u16::MAX.into()) {
            let length = block.len() as u16;
            for bytes in [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), block] {
                output.extend_from_slice(bytes);
            }
        }
    }

    /// Appends the last block and the checksum.
    pub fn finish(mut self, output: &mut Vec<u8>) {
        self.begin(output);
        for bytes in
            [&LAST_BLOCK[..], &self.checksum.sum().to_le_bytes(), &self.checksum.amount().to_le_bytes()]
        {
            output.extend_from_slice(bytes);
        }
    }

    fn begin(&mut self, output: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            output.extend_from_slice(&HEADER);
        }
    }
}
