//! What a plain listener does for the sake of HTTPS: answering ACME's challenges, and sending visitors on.

use forecourt_config::Site;
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Method, Request, Status};
use smallvec::SmallVec;

use super::{Pipeline, Response, Visit};
use crate::tls::Tls;

pub const ACME_PATH: &str = "/.well-known/acme-challenge/";

impl Pipeline {
    pub(super) fn acme_answer(&self, request: &Request) -> Option<String> {
        self.shared.gear.tls.as_ref()?.certificates.http_challenge(request.path().strip_prefix(ACME_PATH)?)
    }

    #[inline]
    pub(super) fn wants_https(&self, site: &Site, request: &Request, visit: &Visit) -> bool {
        let has_certificate = |tls: &Tls| {
            let mut host = SmallVec::<[u8; 64]>::from_slice(url::host_of(request.authority()));
            host.make_ascii_lowercase();
            str::from_utf8(&host).is_ok_and(|host| tls.certificates.is_trusted_for(host))
        };
        visit.scheme == Scheme::Http
            && site
                .redirect_https
                .unwrap_or_else(|| self.shared.gear.tls.as_ref().is_some_and(has_certificate))
            && request.target.starts_with('/')
            && !request.authority().is_empty()
    }

    /// A client that came by the usual port is sent to the usual port, whatever a router maps those to.
    pub(super) fn redirect_to_https(&self, request: &Request) -> Response {
        let (authority, host) = (request.authority(), url::host_of(request.authority()));
        let has_port = authority[host.len()..].contains(&b':') && !authority.ends_with(b":80");
        let port = self
            .shared
            .tls_addresses
            .first()
            .map(|address| address.port())
            .filter(|port| has_port && *port != 443);
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let status = if matches!(request.method, Method::Get | Method::Head) { 301 } else { 308 };
        self.redirect(Status(status), &format!("https://{}{port}{}", host.escape_ascii(), request.target))
    }
}
