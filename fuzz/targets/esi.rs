//! A template's texts are pieces of its source, in order, and one without markup is its source.
#![no_main]

use bytes::Bytes;
use forecourt_esi::{EsiPart, EsiTemplate};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let template = EsiTemplate::parse(Bytes::copy_from_slice(input));
    let mut texts = Vec::new();
    for part in &template.parts {
        match part {
            EsiPart::Text(text) => texts.extend_from_slice(&text.plain),
            EsiPart::Include(_) => assert!(template.has_markup),
        }
    }
    let mut source = input.iter();
    assert!(texts.iter().all(|byte| source.any(|own| own == byte)));
    assert!(template.has_markup || texts == input);
});
