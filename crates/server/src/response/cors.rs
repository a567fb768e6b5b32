//! The headers of the `cors` setting, as the Fetch standard defines them. None of them is ever stored, so all origins
//! share one cached copy.

use forecourt_cache::{CacheStatus, Reason};
use forecourt_config::Cors;
use forecourt_runtime::Body;
use forecourt_wire::{Name, Request, Status, name, syntax};

use super::head::{FieldList, values};
use super::{HttpError, Response, dated_head};

const ORIGIN: Name = Name::new("Origin");
const REQUEST_METHOD: Name = Name::new("Access-Control-Request-Method");
const REQUEST_HEADERS: Name = Name::new("Access-Control-Request-Headers");

/// Whether a browser is asking if it may send a request. Any other OPTIONS is the origin's to answer.
pub fn is_preflight(request: &Request) -> bool {
    request.method.as_str() == "OPTIONS" && request.headers.has(ORIGIN) && request.headers.has(REQUEST_METHOD)
}

/// Says what the request's origin may do. The browser compares that with what its script wants.
pub fn answer_preflight(cors: &Cors, request: &Request) -> Result<Response, HttpError> {
    if !request.headers.get(ORIGIN).is_some_and(|origin| cors.allows(origin)) {
        return Err(HttpError::new(403, Reason::Preflight, "This is not open to the scripts of that site."));
    }
    let mut head = dated_head(Status(204));
    allow(cors, request, &mut head.headers);
    for (name, listed, asked) in [
        ("Access-Control-Allow-Methods", &cors.methods, REQUEST_METHOD),
        ("Access-Control-Allow-Headers", &cors.headers, REQUEST_HEADERS),
    ] {
        let allowed = listed.clone().map(String::into_bytes).or_else(|| request.headers.joined(asked));
        if let Some(allowed) = allowed.filter(|allowed| !allowed.is_empty()) {
            head.headers.append(Name::new(name), allowed);
        }
    }
    head.headers.append(Name::new("Access-Control-Max-Age"), cors.max_age.as_secs().to_string());
    head.headers.set(name::VARY, "Origin, Access-Control-Request-Method, Access-Control-Request-Headers");
    Ok(Response::new(head, Body::empty(), CacheStatus::local(Reason::Preflight)))
}

/// Replaces a response's own CORS headers with those for this request's origin.
#[inline(never)]
pub fn allow(cors: &Cors, request: &Request, fields: &mut impl FieldList) {
    fields.remove_if(|name| syntax::starts_with_ignore_case(name.as_bytes(), "Access-Control-"));
    let allowed = if cors.allows_any() {
        &b"*"[..]
    } else {
        // A cache further on must not give one origin's answer to another, or to a request that has none.
        if !values(fields.lines(), name::VARY)
            .flat_map(syntax::list)
            .any(|own| Name::from_bytes(own) == ORIGIN)
        {
            fields.add(name::VARY, &[b"Origin"]);
        }
        let Some(origin) = request.headers.get(ORIGIN).filter(|origin| cors.allows(origin)) else { return };
        origin
    };
    fields.add(Name::new("Access-Control-Allow-Origin"), &[allowed]);
    if cors.credentials {
        fields.add(Name::new("Access-Control-Allow-Credentials"), &[b"true"]);
    }
    if let Some(exposed) = &cors.expose {
        fields.add(Name::new("Access-Control-Expose-Headers"), &[exposed.as_bytes()]);
    }
}
