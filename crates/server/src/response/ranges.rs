//! Range requests (RFC 9110 §14), for stored responses, files and bodies that pass through.

use std::ops::Range;

use forecourt_runtime::Body;
use forecourt_wire::range::RangeSelection;
use forecourt_wire::{Method, Name, Request, ResponseHead, Status, if_range_holds, name, syntax};

use super::head::Head;

/// The value of `Range`, if it applies to a response with this head.
#[inline]
pub fn requested<'a>(request: &'a Request, head: &Head) -> Option<&'a [u8]> {
    let range = request.headers.get(name::RANGE)?;
    let applies = request.method == Method::Get && head.status == Status::OK;
    (applies && if_range_holds(&request.headers, &head.build().headers)).then_some(range)
}

/// Turns `head` into that of a 206 or a 416, and gives the body. `length` is that of the whole, and `read` gives a part
/// of it. The result is `None` if `read` fails.
pub fn cut(
    head: &mut ResponseHead,
    selection: &RangeSelection,
    length: u64,
    mut read: impl FnMut(Range<u64>) -> Option<Body>,
) -> Option<Body> {
    let parts = match selection {
        RangeSelection::Parts(parts) => parts,
        RangeSelection::Unsatisfiable => return Some(unsatisfiable(head, length)),
        RangeSelection::Whole => return read(0..length),
    };
    let content_range = |part: &Range<u64>| format!("bytes {}-{}/{length}", part.start, part.end - 1);
    head.status = Status::PARTIAL_CONTENT;
    head.headers.remove_all(&[Name::new("Content-MD5"), Name::new("Content-Digest")]);
    head.headers.append(name::ACCEPT_RANGES, "bytes");
    if let [part] = &parts[..] {
        head.headers.set(name::CONTENT_RANGE, content_range(part));
        return read(part.clone());
    }
    let boundary = format!("{:032x}", fastrand::u128(..));
    let content_type = head.headers.get_str(name::CONTENT_TYPE);
    let content_type = content_type.map(|value| format!("Content-Type: {value}\r\n")).unwrap_or_default();
    head.headers.set(name::CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"));
    let mut bodies = Vec::new();
    for part in parts {
        let range = content_range(part);
        bodies.push(format!("\r\n--{boundary}\r\n{content_type}Content-Range: {range}\r\n\r\n").into());
        bodies.push(read(part.clone())?);
    }
    bodies.push(format!("\r\n--{boundary}--\r\n").into());
    Some(Body::concat(bodies))
}

/// A 416 keeps no field that could make another cache store it in the page's place.
fn unsatisfiable(head: &mut ResponseHead, length: u64) -> Body {
    head.status = Status(416);
    head.headers.retain(|name, _| {
        name == name::DATE || syntax::starts_with_ignore_case(name.as_bytes(), "Access-Control-")
    });
    head.headers.append(name::CONTENT_RANGE, format!("bytes */{length}"));
    Body::empty()
}
