//! A script's output is the same however its records are cut into pieces, and its head cannot hold a second one.
#![no_main]

use forecourt_wire::fastcgi::{RecordDecoder, RecordEvent};
use forecourt_wire::http1::{self, Framing};
use forecourt_wire::{Method, cgi};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let output = decode(input, input.len());
    assert_eq!(output, decode(input, 1));
    for output in [output.as_deref().unwrap_or_default(), input] {
        if let Ok(Some(mut script)) = cgi::parse_head(output) {
            assert!(script.size <= output.len());
            script.head.headers.remove_hop_by_hop();
            let mut written = Vec::new();
            http1::write_response(&mut written, &script.head, Framing::Absent);
            let (head, parsed) = http1::parse_response(&written, &Method::Get).unwrap().unwrap();
            assert_eq!((head.status, parsed.size), (script.head.status, written.len()));
        }
    }
});

/// `None` unless it ends properly.
fn decode(input: &[u8], piece: usize) -> Option<Vec<u8>> {
    let (mut decoder, mut output, mut at, mut arrived) = (RecordDecoder::default(), Vec::new(), 0, 0);
    loop {
        let (event, used) = decoder.decode(&input[at..arrived]).ok()?;
        match event {
            RecordEvent::Stdout(range) => output.extend_from_slice(&input[at..][range]),
            RecordEvent::Stderr(_) => {}
            RecordEvent::End => return Some(output),
            RecordEvent::NeedMore if arrived == input.len() => return None,
            RecordEvent::NeedMore => arrived = (arrived + piece).min(input.len()),
        }
        at += used;
    }
}
