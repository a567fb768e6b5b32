//! Checking the conditions that routes put on requests.

mod password;
mod password_file;
mod rate;
pub mod signed;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use forecourt_config::{Guard, HostPattern, Plan};
use forecourt_runtime::Log;
use forecourt_wire::url::{self, Url};
use forecourt_wire::{Clock, Request, name};

use password_file::PasswordFile;
use rate::Rates;

pub struct Guards {
    rates: Arc<Rates>,
    password_files: Vec<PasswordFile>,
    clock: Clock,
}

pub enum Refusal {
    Address,
    Referrer,
    /// When to try again.
    Rate(Duration),
    Signature,
    Expired,
    /// With the realm.
    Password(String),
}

/// What the guards that a request has passed leave to be done.
#[derive(Default)]
pub struct Admission {
    pub user: Option<String>,
    pub is_exclusive: bool,
    is_signed: bool,
    pub hides_password: bool,
}

impl Guards {
    /// A reload gives no client a new allowance.
    pub fn new(plan: &Plan, before: Option<&Self>, clock: &Clock, log: &Log) -> Self {
        let password_files =
            plan.password_files.iter().map(|path| PasswordFile::new(path, log.clone())).collect();
        let rates = before.map_or_else(|| Arc::new(Rates::new()), |before| before.rates.clone());
        Self { rates, password_files, clock: clock.clone() }
    }

    /// `own_hosts` are those of the site, whose pages may always refer to it.
    pub async fn check(
        &self,
        guard: &Guard,
        request: &Request,
        client: IpAddr,
        own_hosts: &[HostPattern],
        admission: &mut Admission,
    ) -> Result<(), Refusal> {
        admission.is_exclusive |= guard.is_exclusive();
        let require = |holds: bool, refusal| if holds { Ok(()) } else { Err(refusal) };
        match guard {
            Guard::Deny(networks) => require(!networks.contains(client), Refusal::Address),
            Guard::Allow(networks) => require(networks.contains(client), Refusal::Address),
            Guard::Referrers(hosts) => require(is_referred_by(request, hosts, own_hosts), Refusal::Referrer),
            Guard::Rate { id, interval, burst } => {
                self.rates.take(*id, client, *interval, *burst, self.clock.ticks()).map_err(Refusal::Rate)
            }
            Guard::Signed(secret) => {
                admission.is_signed = true;
                let expires = signed::verify(secret, &request.target).ok_or(Refusal::Signature)?;
                require(self.clock.now() < expires, Refusal::Expired)
            }
            Guard::Auth { users, realm, forward } => {
                let user = self.password_files[*users].user_of(&request.headers, self.clock.ticks()).await;
                admission.user = Some(user.ok_or_else(|| Refusal::Password(realm.clone()))?);
                admission.hides_password |= !forward;
                Ok(())
            }
        }
    }
}

impl Admission {
    /// Takes out of the request what was meant for the guards alone, so that all who pass share one cached copy.
    /// Gives the `Authorization` that it took.
    pub fn tidy(&mut self, request: &mut Request) -> Option<Vec<u8>> {
        if self.is_signed {
            request.target = signed::without_signature(&request.target);
        }
        if !self.hides_password {
            return None;
        }
        // A page that may be cached for all users must not be made for one.
        self.user = None;
        let password = request.headers.get(name::AUTHORIZATION).map(<[u8]>::to_vec);
        request.headers.remove(name::AUTHORIZATION);
        password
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
