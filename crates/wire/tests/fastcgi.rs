//! The FastCGI codec against a second reading of the specification, written for this test.

use forecourt_wire::cgi::CgiVariables;
use forecourt_wire::fastcgi::{self, Error, RecordDecoder, RecordEvent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Each record's type and content.
fn records(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let mut records = Vec::new();
    while let [version, kind, 0, 1, high, low, padding, _, rest @ ..] = bytes {
        assert_eq!(*version, 1);
        let (content, rest) = rest.split_at(usize::from(*high) * 256 + usize::from(*low));
        records.push((*kind, content));
        bytes = &rest[usize::from(*padding)..];
    }
    assert!(bytes.is_empty());
    records
}

fn pairs(mut bytes: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut pairs = Vec::new();
    while !bytes.is_empty() {
        let [name, value] = [(); 2].map(|()| {
            let length = bytes.split_off(..if bytes[0] < 128 { 1 } else { 4 }).unwrap();
            length.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)) & 0x7fff_ffff
        });
        pairs.push((bytes.split_off(..name).unwrap().to_vec(), bytes.split_off(..value).unwrap().to_vec()));
    }
    pairs
}

fn record(kind: u8, content: &[u8], padding: u8) -> Vec<u8> {
    let [high, low] = (content.len() as u16).to_be_bytes();
    [&[1, kind, 0, 1, high, low, padding, 0], content, &vec![7; padding.into()]].concat()
}

/// Standard output, standard error, and whether the end was seen.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<(Vec<u8>, Vec<u8>, bool), Error> {
    let (mut decoder, mut buffer, mut stdout, mut stderr) =
        (RecordDecoder::default(), Vec::new(), Vec::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        loop {
            let (event, used) = decoder.decode(&buffer)?;
            match &event {
                RecordEvent::Stdout(range) => stdout.extend_from_slice(&buffer[range.clone()]),
                RecordEvent::Stderr(range) => stderr.extend_from_slice(&buffer[range.clone()]),
                RecordEvent::End => return Ok((stdout, stderr, true)),
                RecordEvent::NeedMore => {}
            }
            buffer.drain(..used);
            if event == RecordEvent::NeedMore {
                break;
            }
        }
    }
    Ok((stdout, stderr, false))
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    (prop_oneof![0..3usize, 126..130usize, 20_000..32_000usize], any::<u8>())
        .prop_map(|(length, byte)| vec![byte; length])
}

fn output() -> impl Strategy<Value = Vec<(u8, Vec<u8>, u8)>> {
    prop::collection::vec((6..8u8, prop::collection::vec(any::<u8>(), 0..20), 0..9u8), 0..6)
}

fn encode(output: &[(u8, Vec<u8>, u8)]) -> Vec<u8> {
    output
        .iter()
        .flat_map(|(kind, content, padding)| record(*kind, content, *padding))
        .chain(record(3, &[0; 8], 0))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(3875), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_reads_back_whole_with_no_pair_split(variables in prop::collection::vec((text(), text()), 0..5), body in text()) {
        let (mut bytes, body) = (Vec::new(), body.repeat(3));
        fastcgi::write_request(&mut bytes, &CgiVariables(variables.clone()));
        fastcgi::write_body(&mut bytes, &body);
        fastcgi::write_body_end(&mut bytes);
        let records = records(&bytes);
        prop_assert_eq!(records[0], (1, &[0, 1, 0, 0, 0, 0, 0, 0][..]));
        let stream = |wanted| {
            let mut parts: Vec<_> = records.iter().filter(|(kind, _)| *kind == wanted).map(|(_, content)| *content).collect();
            assert!(parts.pop().unwrap().is_empty() && parts.iter().all(|part| !part.is_empty()));
            parts
        };
        prop_assert_eq!(stream(4).into_iter().flat_map(pairs).collect::<Vec<_>>(), variables);
        prop_assert_eq!(stream(5).concat(), body);
    }

    #[test]
    fn a_response_reads_the_same_split_at_every_byte_and_is_not_whole_without_its_end(output in output()) {
        let stream = |wanted| output.iter().filter(|(kind, ..)| *kind == wanted).flat_map(|(_, content, _)| content.clone()).collect();
        let (bytes, expected) = (encode(&output), Ok((stream(6), stream(7), true)));
        prop_assert_eq!(&read(bytes.chunks(1)), &expected);
        for at in 0..bytes.len() {
            prop_assert_eq!(&read([&bytes[..at], &bytes[at..]]), &expected);
            prop_assert!(!read([&bytes[..at]]).unwrap().2);
        }
    }

    #[test]
    fn a_damaged_response_reads_the_same_however_it_is_split(output in output(), place: prop::sample::Index, byte: u8) {
        let mut bytes = encode(&output);
        *place.get_mut(&mut bytes) = byte;
        prop_assert_eq!(read(bytes.chunks(1)), read([&bytes[..]]));
    }
}

#[test]
fn an_http_server_and_an_overloaded_one_are_errors() {
    assert_eq!(read([&b"HTTP/1.1 400 Bad Request\r\n"[..]]), Err(Error::Malformed));
    assert_eq!(read([&record(3, &[0, 0, 0, 0, 2, 0, 0, 0], 0)[..]]), Err(Error::Refused(2)));
}
