//! What the counters and the logs learn about a request.

use std::net::IpAddr;

use forecourt_cache::{CacheStatus, Reason};
use forecourt_runtime::Fault;
use forecourt_wire::{Request, Status};

use super::Pipeline;
use crate::access_log::Line;

impl Pipeline {
    /// Counts and logs a request that has been answered.
    #[inline]
    pub(crate) fn record(
        &self,
        client: IpAddr,
        request: Option<&Request>,
        status: Status,
        cache: &CacheStatus,
        body_bytes: u64,
    ) {
        if cache.reason == Some(Reason::Relayed) {
            return;
        }
        self.counters.count(cache);
        if let Some(log) = &self.shared.gear.access_log {
            let secrets = request.and_then(|request| self.site(request)).map(|site| &site.secret_query);
            log.add(
                &mut self.home.log_lines.borrow_mut(),
                &Line { client, request, status, body_bytes, secrets },
                self.shared.clock.now(),
            );
        }
    }

    pub(crate) fn flush_access_log(&self) {
        self.shared
            .gear
            .access_log
            .iter()
            .for_each(|log| log.hand_over(&mut self.home.log_lines.borrow_mut()));
    }

    /// The query is left out, since it may hold a password.
    pub(crate) fn warn(&self, request: &Request, reason: Reason, cause: impl std::fmt::Display) {
        let (method, host) = (request.method.as_str(), request.authority().escape_ascii());
        self.shared.log.warn(format_args!(
            "{}: {method} {host}{:.300}: {cause}",
            reason.token(),
            request.path()
        ));
    }

    pub(crate) fn warn_broken_off(&self, request: &Request, fault: &Fault) {
        let reason = match fault {
            Fault::TimedOut => Reason::OriginTimeout,
            Fault::OutOfMemory => Reason::Overloaded,
            _ => Reason::OriginGarbled,
        };
        self.warn(request, reason, format_args!("the response broke off: {fault}"));
    }
}
