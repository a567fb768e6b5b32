//! Guards: the conditions that a route puts on requests, such as `deny`, `rate` and `auth`.
//!
//! [`Guards::check`] never waits, so the fast path runs it too. Its [`GuardProof`] is what the rest of the
//! pipeline asks for. Only this module can make one, and each `match` on [`Guard`] here names every kind, so a new
//! guard does not compile until it is checked.

mod forward_auth;
mod password;
mod password_file;
mod rate;
pub mod signed;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use forecourt_cache::Reason;
use forecourt_config::{ForwardAuth, Guard, HostPattern, Plan};
use forecourt_runtime::Log;
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Clock, Name, Request, name};

pub use forward_auth::ServiceAccess;

use forward_auth::Identity;
use password_file::PasswordFile;
use rate::Rates;

use crate::response::{HttpError, Response};

/// What the guards of one plan remember: the clients' rates and the password files.
pub struct Guards {
    rates: Arc<Rates>,
    password_files: Vec<PasswordFile>,
    clock: Clock,
}

/// How far a request got without waiting.
pub enum Verdict {
    Passed(GuardProof),
    Denied(Denial),
    /// Every other guard has passed. Hashing a password and asking a service take long, so [`Guards::finish`] does those.
    MustWait(SlowChecks),
}

/// The `auth` and `forward_auth` guards that a request has yet to pass.
pub struct SlowChecks {
    proof: GuardProof,
    /// The place of each guard's password file, and its realm.
    logins: Vec<(usize, String)>,
    services: Vec<Arc<ForwardAuth>>,
}

/// Proof that a request has passed its guards. No task exists without one, and only a task reads the cache.
pub struct GuardProof {
    user: Option<String>,
    is_restricted: bool,
    is_signed: bool,
    hides_password: bool,
    hidden_password: Option<Vec<u8>>,
    identity: Option<Box<Identity>>,
}

/// Why a guard turns a request away.
pub enum Denial {
    Address,
    Referrer,
    /// The client may try again after this time.
    Rate(Duration),
    Signature,
    Expired,
    /// The client must log in to this realm.
    Password(String),
    /// A `forward_auth` service has given this answer for the client.
    ServiceRefused(Box<Response>),
    ServiceFailed {
        is_timeout: bool,
    },
    /// The path has a dot segment, so a service cannot be told which page it means.
    AmbiguousPath,
}

impl Guards {
    /// `before` belongs to the previous plan. Its rates are kept, so that a reload gives no client a new allowance.
    pub fn new(plan: &Plan, before: Option<&Self>, clock: &Clock, log: &Log) -> Self {
        let password_files =
            plan.password_files.iter().map(|path| PasswordFile::new(path, log.clone())).collect();
        let rates = before.map_or_else(|| Arc::new(Rates::new()), |before| before.rates.clone());
        Self { rates, password_files, clock: clock.clone() }
    }

    /// Checks the guards in this order. `own_hosts` are those of the site, whose pages may always refer to it.
    #[inline]
    pub fn check(
        &self,
        guards: &[&Guard],
        request: &Request,
        client: IpAddr,
        own_hosts: &[HostPattern],
    ) -> Verdict {
        let (mut logins, mut services) = (Vec::new(), Vec::new());
        for guard in guards {
            let denial = match guard {
                Guard::Deny(networks) => networks.contains(client).then_some(Denial::Address),
                Guard::Allow(networks) => (!networks.contains(client)).then_some(Denial::Address),
                Guard::Referrers(hosts) => {
                    (!is_referred_by(request, hosts, own_hosts)).then_some(Denial::Referrer)
                }
                Guard::Rate { id, interval, burst } => self
                    .rates
                    .take(*id, client, *interval, *burst, self.clock.ticks())
                    .err()
                    .map(Denial::Rate),
                Guard::Signed(secret) => match signed::verify(secret, &request.target) {
                    Some(expires) => (self.clock.now() >= expires).then_some(Denial::Expired),
                    None => Some(Denial::Signature),
                },
                Guard::Auth { users, realm, forward: _ } => {
                    logins.push((*users, realm.clone()));
                    None
                }
                Guard::ForwardAuth(service) => {
                    services.push(service.clone());
                    None
                }
                Guard::Private => None,
            };
            if let Some(denial) = denial {
                return Verdict::Denied(denial);
            }
        }
        let proof = GuardProof::after(guards);
        if logins.is_empty() && services.is_empty() {
            Verdict::Passed(proof)
        } else {
            Verdict::MustWait(SlowChecks { proof, logins, services })
        }
    }

    /// Makes the checks that [`Guards::check`] has left open, if any, and gives the final result.
    pub async fn finish(
        &self,
        verdict: Verdict,
        request: &Request,
        access: ServiceAccess<'_>,
    ) -> Result<GuardProof, Denial> {
        let SlowChecks { mut proof, logins, services } = match verdict {
            Verdict::Passed(proof) => return Ok(proof),
            Verdict::Denied(denial) => return Err(denial),
            Verdict::MustWait(check) => check,
        };
        for (file, realm) in logins {
            let user =
                Box::pin(self.password_files[file].user_of(&request.headers, self.clock.ticks())).await;
            proof.user = Some(user.ok_or(Denial::Password(realm))?);
        }
        for service in services {
            Box::pin(forward_auth::ask(&service, request, &access, proof.identity.get_or_insert_default()))
                .await?;
        }
        Ok(proof)
    }
}

impl GuardProof {
    const NO_GUARDS: Self = Self {
        user: None,
        is_restricted: false,
        is_signed: false,
        hides_password: false,
        hidden_password: None,
        identity: None,
    };

    /// The proof for work that no client waits for. That is either the server's own request, to which no guard
    /// applies, or a refresh or a job whose request passed its guards when it came in.
    pub fn for_background_work() -> &'static Self {
        static PROOF: GuardProof = GuardProof::NO_GUARDS;
        &PROOF
    }

    /// The proof for `explain`, which only the operator can call and which shows what follows the guards.
    pub fn assumed_by_explain(guards: &[&Guard]) -> Self {
        Self::after(guards)
    }

    #[inline]
    fn after(guards: &[&Guard]) -> Self {
        let mut proof = Self::NO_GUARDS;
        for guard in guards {
            proof.is_restricted |= guard.is_restricted();
            match guard {
                Guard::Signed(_) => proof.is_signed = true,
                Guard::Auth { forward, .. } => proof.hides_password |= !forward,
                Guard::Deny(_) | Guard::Allow(_) | Guard::Referrers(_) | Guard::Rate { .. } => {}
                Guard::ForwardAuth(_) | Guard::Private => {}
            }
        }
        proof
    }

    /// The name that `auth` or `forward_auth` has let in, unless it is kept from the origin.
    #[inline]
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref().or_else(|| self.identity()?.user())
    }

    /// What `forward_auth` has said about the user.
    #[inline]
    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_deref()
    }

    /// Whether only some visitors get past these guards.
    pub fn is_restricted(&self) -> bool {
        self.is_restricted
    }

    /// The `Authorization` that [`GuardProof::strip_credentials`] took out. The page's fragments need it for their guards.
    pub fn hidden_password(&self) -> Option<&[u8]> {
        self.hidden_password.as_deref()
    }

    /// Takes out of the request what was meant for the guards alone, so that all who pass share one cached copy.
    #[inline]
    pub fn strip_credentials(&mut self, request: &mut Request) {
        if self.is_signed {
            request.target = signed::without_signature(&request.target);
        }
        if self.hides_password {
            // A page that may be cached for all users must not be made for one.
            self.user = None;
            self.hidden_password = request.headers.get(name::AUTHORIZATION).map(<[u8]>::to_vec);
            request.headers.remove(name::AUTHORIZATION);
        }
    }
}

impl Denial {
    /// The response for the client, before the site's headers are added.
    pub fn into_response(self, plan: &Plan, request: &Request) -> Response {
        let error = match self {
            Self::ServiceRefused(response) => return *response,
            Self::ServiceFailed { is_timeout } => {
                let text = "Signing in is not possible just now. Please try again in a moment.";
                HttpError::new(if is_timeout { 504 } else { 502 }, Reason::AuthFailed, text)
            }
            Self::AmbiguousPath => HttpError::new(400, Reason::BadRequest, "This path leads nowhere."),
            Self::Address => HttpError::new(403, Reason::AddressRefused, "This is not open to your address."),
            Self::Referrer => {
                HttpError::new(403, Reason::Hotlink, "This may not be linked from other sites.")
            }
            Self::Rate(wait) => {
                HttpError::new(429, Reason::RateLimited, "That was too many requests. Please wait a moment.")
                    .with_header(name::RETRY_AFTER, wait.as_micros().div_ceil(1_000_000))
            }
            Self::Signature => HttpError::new(403, Reason::BadSignature, "This link is not valid."),
            Self::Expired => HttpError::new(410, Reason::LinkExpired, "This link has expired."),
            Self::Password(realm) => {
                let realm = realm.replace('\\', "\\\\").replace('"', "\\\"");
                HttpError::new(401, Reason::PasswordNeeded, "This needs a name and a password.").with_header(
                    Name::new("WWW-Authenticate"),
                    format!("Basic realm=\"{realm}\", charset=\"UTF-8\""),
                )
            }
        };
        error.into_response(plan, Some(request))
    }
}

/// A request without a referrer passes: browsers leave it out for bookmarks, and for privacy.
fn is_referred_by(request: &Request, hosts: &[HostPattern], own_hosts: &[HostPattern]) -> bool {
    let Some(referrer) = request.headers.get(name::REFERER).filter(|referrer| !referrer.is_empty()) else {
        return true;
    };
    Url::parse(&String::from_utf8_lossy(referrer)).is_ok_and(|referrer| {
        let mut known = hosts.iter().chain(own_hosts.iter().filter(|own| own.as_str() != "*"));
        referrer.host().as_bytes().eq_ignore_ascii_case(url::host_of(request.authority()))
            || known.any(|known| known.covers(referrer.host()))
    })
}
