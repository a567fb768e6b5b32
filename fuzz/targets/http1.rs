//! A message means the same however it is cut into pieces, and the same again after we have passed it on.
#![no_main]

use forecourt_wire::http1::{self, BodyDecoder, Framing};
use forecourt_wire::{Method, Request, name};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut request = Request::default();
    if let Ok(Some(parsed)) = http1::parse_request(input, &mut request) {
        assert!(!matches!(
            http1::parse_request(&input[..parsed.size - 1], &mut Request::default()),
            Ok(Some(_))
        ));
        check_body(parsed.framing, &input[parsed.size..]);
        check_passed_on(request, parsed.framing);
    }
    for method in [Method::Get, Method::Head] {
        if let Ok(Some((_, parsed))) = http1::parse_response(input, &method) {
            check_body(parsed.framing, &input[parsed.size..]);
        }
    }
});

fn check_passed_on(mut request: Request, framing: Framing) {
    request.headers.remove_hop_by_hop();
    if request.authority().is_empty() {
        request.headers.set(name::HOST, "localhost");
    }
    let (mut written, mut again) = (Vec::new(), Request::default());
    http1::write_request(&mut written, &request, framing);
    let parsed = http1::parse_request(&written, &mut again).unwrap().unwrap();
    assert_eq!((parsed.size, parsed.framing), (written.len(), framing));
    assert_eq!(
        (&again.method, &again.target, again.authority()),
        (&request.method, &request.target, request.authority())
    );
}

fn check_body(framing: Framing, input: &[u8]) {
    assert_eq!(decode(framing, input, input.len().max(1)), decode(framing, input, 1));
}

/// The content and where it ends, if it is whole.
fn decode(framing: Framing, input: &[u8], piece: usize) -> Option<(Vec<u8>, usize)> {
    let (mut decoder, mut content, mut at, mut arrived) = (BodyDecoder::new(framing), Vec::new(), 0, 0);
    while !decoder.is_done() && arrived < input.len() {
        arrived = (arrived + piece).min(input.len());
        while !decoder.is_done() && at < arrived {
            let decoded = decoder.decode(&input[at..arrived]).ok()?;
            content.extend_from_slice(&input[at..][decoded.content]);
            assert!(decoded.consumed > 0);
            at += decoded.consumed;
        }
    }
    decoder.close().ok().map(|()| (content, at))
}
