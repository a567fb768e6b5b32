//! Whether the guards on a route let a request through.

use std::sync::Arc;

use forecourt_cache::Reason;
use forecourt_config::{Guard, RouteInput, Site};
use forecourt_wire::{Name, Request, Status, name};

use super::route::{Answerer, Route};
use super::{Pipeline, Response, Visit};
use crate::guards::{Admission, Refusal};

impl Pipeline {
    pub(super) async fn admit(
        &self,
        site: &Site,
        route: &Route,
        request: &Request,
        visit: Visit,
        is_for_result: bool,
    ) -> Result<Admission, Response> {
        let mut guards = guards_on(site, route, &visit.seeking(request));
        if is_for_result {
            // The secret stands for the signature. Waiting for a result uses up no allowance, unless that is what keeps
            // passwords from being guessed.
            let has_password = guards.iter().any(|guard| matches!(***guard, Guard::Auth { .. }));
            guards.retain(|guard| match ***guard {
                Guard::Signed(_) => false,
                Guard::Rate { .. } => has_password,
                _ => true,
            });
        }
        // A fragment has its page's `Referer`, but it is our own page that refers to it.
        guards.retain(|guard| !(visit.is_fragment && matches!(***guard, Guard::Referrers(_))));
        let mut admission = Admission::default();
        for guard in guards {
            let checked = self
                .shared
                .gear
                .guards
                .check(guard, request, visit.client, &site.hosts, &mut admission)
                .await;
            checked.map_err(|refusal| self.turn_away(request, refusal))?;
        }
        Ok(admission)
    }

    fn turn_away(&self, request: &Request, refusal: Refusal) -> Response {
        let (status, reason, text) = match refusal {
            Refusal::Address => (403, Reason::AddressRefused, "This is not open to your address."),
            Refusal::Referrer => (403, Reason::Hotlink, "This may not be linked from other sites."),
            Refusal::Rate(_) => {
                (429, Reason::RateLimited, "That was too many requests. Please wait a moment.")
            }
            Refusal::Signature => (403, Reason::BadSignature, "This link is not valid."),
            Refusal::Expired => (410, Reason::LinkExpired, "This link has expired."),
            Refusal::Password(_) => (401, Reason::PasswordNeeded, "This needs a name and a password."),
        };
        let mut response = self.refuse(Some(request), Status(status), reason, text);
        match refusal {
            Refusal::Rate(wait) => response
                .head
                .headers
                .append(name::RETRY_AFTER, wait.as_micros().div_ceil(1_000_000).to_string()),
            Refusal::Password(realm) => {
                let realm = realm.replace('\\', "\\\\").replace('"', "\\\"");
                let challenge = format!("Basic realm=\"{realm}\", charset=\"UTF-8\"");
                response.head.headers.append(Name::new("WWW-Authenticate"), challenge);
            }
            _ => {}
        }
        response
    }
}

/// The route's guards, and those on the other names of the file that it found, in the order in which to check them.
pub(super) fn guards_on<'a>(site: &'a Site, route: &'a Route, sought: &RouteInput) -> Vec<&'a Arc<Guard>> {
    let mut guards: Vec<_> = route.rules.guards.iter().collect();
    if let Answerer::Found(found) = &route.answerer {
        for guard in found.names().flat_map(|name| site.guards_of(name, sought, route.rewritten.is_some())) {
            if !guards.iter().any(|known| Arc::ptr_eq(known, guard)) {
                guards.push(guard);
            }
        }
    }
    guards.sort_by_key(|guard| guard.rank());
    guards
}
