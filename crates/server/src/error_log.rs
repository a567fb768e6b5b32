//! The warnings about single requests that go to the server's log.

use forecourt_cache::Reason;
use forecourt_runtime::{Fault, Log, load_shedding};
use forecourt_wire::Request;

use crate::request_id;

/// Logs what went wrong with a request. The query is left out, since it may hold a password.
#[track_caller]
pub fn warn(log: &Log, request: &Request, reason: Reason, cause: impl std::fmt::Display) {
    let (method, host) = (request.method.as_str(), request.authority().escape_ascii());
    let token = reason.token();
    let id = request_id::of(request).map(|id| format!(" (request {id})")).unwrap_or_default();
    log.warn_about(token, format_args!("{token}: {method} {host}{:.300}: {cause}{id}", request.path()));
}

/// Logs that the body of a response failed after its head had arrived.
pub fn warn_broken_off(log: &Log, request: &Request, fault: &Fault) {
    let reason = match fault {
        Fault::TimedOut => Reason::OriginTimeout,
        Fault::OutOfMemory => Reason::Overloaded,
        _ => Reason::OriginGarbled,
    };
    warn(log, request, reason, format_args!("the response broke off: {fault}"));
}

/// Logs that a client was refused for lack of memory or file descriptors.
pub fn warn_overloaded(log: &Log) {
    log.warn(format_args!("overloaded: a client was refused, because {}", load_shedding::cause()));
}
