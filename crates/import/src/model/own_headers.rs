//! The headers that Forecourt deals with by itself, and what is lost with a rule about one of them.

use crate::differences::CLIENT_ADDRESS;
use crate::report::Severity;
use crate::source::is_among;

/// The headers that belong to one connection.
const OF_CONNECTION: &str = "connection keep-alive upgrade te content-length transfer-encoding";
/// The headers in which a cache says what it did.
const OF_DEBUGGING: &str = "x-cache* x-varnish* x-proxy-cache* x-fastcgi-cache* x-nginx-cache* x-hits x-micro-cache x-grace grace via";
/// The headers that a cache adds for its own use, or reads and keeps from visitors.
const OF_PURGING: &str = "x-url x-host x-ban-* x-req-* x-purge-*";
const OF_TAGS: &str = "surrogate-control surrogate-key xkey purge-cache-tags x-cache-tags";

const NEEDLESS: Option<(Severity, &str)> = Some((Severity::Needless, ""));

/// Whether a visitor's own value of this request header never reaches the origin as it was sent.
pub fn is_forwarding(name: &str) -> bool {
    let name = name.to_lowercase();
    is_among(OF_CONNECTION, &name)
        || is_among("x-forwarded-* x-real-ip forwarded proxy accept-encoding surrogate-capability", &name)
}

/// How to report a rule that writes a request header, or `None` if it is to be carried over. `value` is `None` for a
/// removal, and has a `$` or a `%` if it is not a fixed text.
pub fn own_request_header(name: &str, value: Option<&str>) -> Option<(Severity, &'static str)> {
    let name = name.trim_end_matches(':').to_lowercase();
    let Some(value) = value.map(str::to_lowercase) else {
        return if is_forwarding(&name) { NEEDLESS } else { None };
    };
    let mentions = |words: &str| words.split(' ').any(|word| value.contains(word));
    match &*name {
        "proxy" | "accept-encoding" | "surrogate-capability" => NEEDLESS,
        _ if is_among(OF_CONNECTION, &name) => NEEDLESS,
        _ if !value.contains(['$', '%']) => None,
        "x-forwarded-for" | "x-real-ip" => {
            match mentions("remote_addr proxy_add_x_forwarded_for proxy_protocol_addr client.ip %[src] %ci") {
                true => NEEDLESS,
                false => Some((Severity::Lost, CLIENT_ADDRESS)),
            }
        }
        "x-forwarded-proto" if mentions("$scheme request_scheme ssl_fc") => NEEDLESS,
        "x-forwarded-host" if mentions("$host http_host server_name hdr(host) http.host") => NEEDLESS,
        "x-forwarded-proto" | "x-forwarded-host" => Some((
            Severity::Note,
            "Forecourt writes this header from the request, or as a proxy in `trusted_proxies` says",
        )),
        "x-request-id" if mentions("request_id unique_id unique-id %id uuid req.xid") => NEEDLESS,
        "forwarded" | "x-forwarded-port" | "x-forwarded-server" | "x-forwarded-ssl" => Some((
            Severity::Note,
            "this header is not sent. The application gets X-Forwarded-For, -Host and -Proto, and X-Real-IP",
        )),
        _ => None,
    }
}

/// How to report a rule that writes a response header, or `None` if it is to be carried over. `value` is `None` for a
/// removal.
pub fn own_response_header(name: &str, value: Option<&str>) -> Option<(Severity, &'static str)> {
    let name = name.trim_end_matches(':').to_lowercase();
    match (&*name, value.map(str::to_lowercase).as_deref()) {
        ("alt-svc", _) | ("vary", Some("accept-encoding")) => NEEDLESS,
        _ if is_among(OF_CONNECTION, &name) || is_among(OF_PURGING, &name) => NEEDLESS,
        (_, None) if is_among(OF_TAGS, &name) || is_among("x-varnish* via", &name) => NEEDLESS,
        (_, None) => None,
        ("vary", Some("origin" | "user-agent")) => Some((
            Severity::Note,
            "`Vary` names the headers that the application, a route's conditions and `cors` go by, and no others",
        )),
        (_, Some(value)) if is_among(OF_DEBUGGING, &name) || value.contains("$upstream_cache_status") => {
            Some((Severity::Note, "Forecourt says what its cache did in `Cache-Status`"))
        }
        _ => None,
    }
}
