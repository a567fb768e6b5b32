//! What templates mean, and seeded properties of the parser and of the joined gzip.

use std::io::Read;

use forecourt_esi::{Deflater, EsiPart, EsiTemplate, GzipWriter, is_esi_directive};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// An include shows as `{src|alt|optional}`.
fn rendered(source: &str) -> String {
    let show = |part: &EsiPart| match part {
        EsiPart::Text(text) => String::from_utf8_lossy(&text.plain).into_owned(),
        EsiPart::Include(include) => {
            let alt = include.alt.as_ref().map(|alt| format!("|{alt}")).unwrap_or_default();
            let optional = if include.is_optional { "|optional" } else { "" };
            format!("{{{}{alt}{optional}}}", include.src.as_deref().unwrap_or("?"))
        }
    };
    EsiTemplate::parse(source.to_owned().into()).parts.iter().map(show).collect()
}

#[test]
fn markup_is_read_as_applications_write_it() {
    for (source, expected) in [
        (r#"a<esi:include src="/x"/>b"#, "a{/x}b"),
        ("<esi:include\n  alt='/y' onerror = \"continue\" src='/x?a>b'\n/>", "{/x?a>b|/y|optional}"),
        (r#"<esi:include src="/x"></esi:include>"#, "{/x}"),
        ("<esi:include src=/x/y/>", "{/x/y}"),
        (r#"<esi:include src="/x?a=1&amp;b=2&c=3&#38;d&#x26;e&copy;"/>"#, "{/x?a=1&b=2&c=3&d&e&copy;}"),
        ("<esi:include/>", "{?}"),
        (r#"a<esi:comment text="<b>"/>c"#, "ac"),
        ("a<esi:remove>b<esi:remove>c</esi:remove><esi:include src='/x'/></esi:remove >d", "ad"),
        ("a<esi:remove/>b<esi:remove>hidden", "ab"),
        ("a<!--esi <p><esi:include src='/x'/></p><esi:remove>no</esi:remove> -->b", "a <p>{/x}</p> b"),
        ("<!--esi-->a<!--esi <esi:remove>no -->b", "a b"),
    ] {
        assert_eq!(rendered(source), expected, "{source}");
    }
}

#[test]
fn what_is_not_markup_is_left_alone() {
    for source in [
        "<!-- <esi:include src='/x'/> -->",
        "<![CDATA[<esi:include src='/x'/>]]>",
        "<!--esidebar-->",
        "&lt;esi:include src='/x'/>",
        "<esi:vars>$(HTTP_COOKIE)</esi:vars>",
        "<esi:include src='/x' <p>",
        "<!--esi never ended",
    ] {
        assert_eq!(rendered(source), source);
        assert!(!EsiTemplate::parse(source.into()).has_markup, "{source}");
    }
    assert_eq!(rendered("<!-- never ended <esi:include src='/x'/>"), "<!-- never ended {/x}");
    assert!(EsiTemplate::parse("<esi:choose>".into()).problem.is_some());
}

/// With quadratic time these would take hours.
#[test]
fn a_page_of_beginnings_is_read_to_its_end() {
    for piece in
        ["<!--esi ", "<![CDATA[esi:", "<esi:include a='", "<esi:remove>", "<!--esi <!-- <![CDATA[ -->"]
    {
        let template = EsiTemplate::parse(piece.repeat(400_000).into());
        assert!(template.parts.iter().all(|part| matches!(part, EsiPart::Text(_))));
    }
}

#[test]
fn only_a_request_for_all_or_for_us_counts() {
    let members = ["content=\"ESI/1.0\"", "content=\"ESI-Inline/1.0 ESI/1.0\";forecourt", "content=ESI/1.0"];
    assert!(members.iter().all(|member| is_esi_directive(member.as_bytes())));
    let others = ["content=\"ESI/1.0\";akam", "content=\"BigPipe/1.0\"", "max-age=60"];
    assert!(!others.iter().any(|member| is_esi_directive(member.as_bytes())));
}

/// A piece of source, and what it renders as.
fn sound_piece() -> impl Strategy<Value = (String, String)> {
    let text = || "[a-z é&\"'>/=\n-]{0,12}";
    let include =
        ("/[a-z>&]{0,8}", "[\"']", "[ \n]{1,2}", any::<bool>()).prop_map(|(url, quote, space, is_empty)| {
            let end = if is_empty { "/>" } else { "></esi:include>" };
            (
                format!("<esi:include{space}src={quote}{}{quote}{end}", url.replace('&', "&amp;")),
                format!("{{{url}}}"),
            )
        });
    prop_oneof![
        text().prop_map(|text| (format!("<p>{text}</p>"), format!("<p>{text}</p>"))),
        (text(), include.clone())
            .prop_map(|(text, inner)| (format!("<esi:remove>{text}{}</esi:remove>", inner.0), String::new())),
        include.clone().prop_map(|(source, shown)| (format!("<!--esi {source}-->"), format!(" {shown}"))),
        include.clone().prop_map(|(source, _)| (format!("<!-- {source} -->"), format!("<!-- {source} -->"))),
        include,
    ]
}

fn soup() -> impl Strategy<Value = String> {
    let marks = [
        "<esi:",
        "</esi:",
        "include",
        "remove",
        "comment",
        "<!--",
        "esi",
        "-->",
        "<![CDATA[",
        "]]>",
        " src=",
        "'",
        "\"",
        "/",
        ">",
        "<",
        "=",
        " ",
        "é",
        "&#",
    ];
    prop::collection::vec(prop::sample::select(marks.to_vec()), 0..40).prop_map(|marks| marks.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_page_means_what_its_pieces_mean(pieces in prop::collection::vec(sound_piece(), 0..12)) {
        let (source, expected): (String, String) = pieces.into_iter().unzip();
        prop_assert_eq!(rendered(&source), expected);
    }

    #[test]
    fn the_texts_of_any_input_are_parts_of_it_in_order(source in soup()) {
        let source = bytes::Bytes::from(source);
        let (template, mut reached, mut length) = (EsiTemplate::parse(source.clone()), source.as_ptr(), 0);
        for part in &template.parts {
            let EsiPart::Text(text) = part else { continue };
            prop_assert!(!text.plain.is_empty() && text.plain.as_ptr() >= reached);
            (reached, length) = (text.plain.as_ptr_range().end, length + text.plain.len());
        }
        prop_assert!(reached <= source.as_ptr_range().end);
        prop_assert_eq!(template.has_markup, length < source.len());
    }

    #[test]
    fn joined_texts_are_one_gzip_stream(
        texts in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..100), prop::sample::select(vec![1, 1, 1, 1, 9, 9, 9, 900]), any::<bool>()), 0..4),
    ) {
        let (mut gzip, mut deflater, mut output, mut expected) = (GzipWriter::default(), Deflater::new(1), Vec::new(), Vec::new());
        for (bytes, times, is_deflated) in texts {
            let mut template = EsiTemplate::literal(bytes.repeat(times).into());
            expected.extend(bytes.repeat(times));
            if is_deflated {
                template.deflate(&mut deflater);
            }
            if let [EsiPart::Text(text)] = &template.parts[..] {
                gzip.write(text, &mut output);
            }
        }
        gzip.finish(&mut output);
        let mut decoded = Vec::new();
        flate2::read::GzDecoder::new(&output[..]).read_to_end(&mut decoded).unwrap();
        prop_assert!(decoded == expected);
    }
}
