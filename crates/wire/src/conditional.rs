//! Evaluates conditional requests against a response (RFC 9110 §13, RFC 9111 §4.3.2).

use crate::{Headers, Name, Timestamp, name};

/// Whether `If-None-Match` or `If-Modified-Since` shows that the client already has the response. `response`
/// returns the value of one of that response's fields.
pub fn is_not_modified<'a>(request: &Headers, response: impl Fn(Name) -> Option<&'a [u8]>) -> bool {
    if request.has(name::IF_NONE_MATCH) {
        let ours = response(name::ETAG).map(opaque);
        return request.list(name::IF_NONE_MATCH).any(|tag| tag == b"*" || Some(opaque(tag)) == ours);
    }
    let date = |name| Timestamp::from_http_date(response(name)?);
    let modified = || date(name::LAST_MODIFIED).or_else(|| date(name::DATE));
    request.get_date(name::IF_MODIFIED_SINCE).is_some_and(|since| modified().is_some_and(|at| at <= since))
}

/// Whether `If-Match` or `If-Unmodified-Since` allows this response. A cache leaves this test to the origin.
pub fn preconditions_hold(request: &Headers, response: &Headers) -> bool {
    if request.has(name::IF_MATCH) {
        let ours = response.get(name::ETAG).filter(|tag| !tag.starts_with(b"W/"));
        return request.list(name::IF_MATCH).any(|tag| tag == b"*" || Some(tag) == ours);
    }
    request
        .get_date(name::IF_UNMODIFIED_SINCE)
        .zip(response.get_date(name::LAST_MODIFIED))
        .is_none_or(|(since, at)| at <= since)
}

/// Whether `If-Range` allows a range of this response, which only a strong validator can.
pub fn if_range_holds(request: &Headers, response: &Headers) -> bool {
    let Some(validator) = request.get(name::IF_RANGE) else { return true };
    match Timestamp::from_http_date(validator) {
        // A date is strong only if the page could not have changed again within that second (RFC 9110 §8.8.2.2).
        Some(at) => {
            response.get_date(name::LAST_MODIFIED) == Some(at)
                && response.get_date(name::DATE).is_some_and(|sent| sent > at)
        }
        None => !validator.starts_with(b"W/") && response.get(name::ETAG) == Some(validator),
    }
}

fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONDAY: &str = "Mon, 07 Nov 1994 08:00:00 GMT";
    const TUESDAY: &str = "Tue, 08 Nov 1994 08:00:00 GMT";

    fn page() -> Headers {
        Headers::from_iter([("ETag", "\"a, b\""), ("Last-Modified", MONDAY), ("Date", TUESDAY)])
    }

    #[test]
    fn tags_compare_weakly_and_outrank_dates() {
        let page = page();
        let asks = |fields: &[(&str, &str)]| {
            is_not_modified(&fields.iter().copied().collect(), |name| page.get(name))
        };
        assert!(asks(&[("If-None-Match", "\"x\", W/\"a, b\"")]));
        assert!(asks(&[("If-Modified-Since", MONDAY)]));
        assert!(!asks(&[("If-None-Match", "\"x\""), ("If-Modified-Since", TUESDAY)]));
        assert!(!asks(&[("If-Modified-Since", "yesterday")]));
    }

    #[test]
    fn if_range_needs_an_exact_strong_match() {
        let holds = |value| if_range_holds(&Headers::from_iter([("If-Range", value)]), &page());
        assert!(holds("\"a, b\"") && holds(MONDAY));
        assert!(!holds("W/\"a, b\"") && !holds(TUESDAY));
    }
}
