//! Bodies in which a misplaced byte shows, and reading them back out of a content coding.

use std::io::{Read, Write};

use super::{Answer, Reply, ok};

/// Bytes that do not compress. Each seed gives others.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Numbered lines.
pub fn prose(length: usize) -> Vec<u8> {
    (0..).flat_map(|number| format!("<p>This is line {number}.</p>\n").into_bytes()).take(length).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// An HTML page that is fresh for a minute.
pub fn page(body: impl AsRef<[u8]>) -> Answer {
    ok(body).header("Content-Type", "text/html; charset=utf-8")
}

impl Reply {
    /// The body is in this coding, and holds these bytes.
    #[track_caller]
    pub fn assert_decodes_to(&self, coding: &str, expected: &[u8]) -> &Self {
        self.assert_header("Content-Encoding", coding);
        let (input, mut decoded) = (&self.body[..], Vec::new());
        match coding {
            "br" => brotli::Decompressor::new(input, 4096).read_to_end(&mut decoded),
            "zstd" => zstd::Decoder::new(input).unwrap().read_to_end(&mut decoded),
            _ => flate2::read::GzDecoder::new(input).read_to_end(&mut decoded),
        }
        .unwrap();
        assert!(
            decoded == expected,
            "{coding} gives {} bytes, and not those {}",
            decoded.len(),
            expected.len()
        );
        self
    }
}
