//! All of a configuration's certificates: which host gets which, and keeping them renewed.

use std::path::Path;
use std::sync::Arc;

use forecourt_runtime::Log;
use forecourt_runtime::event_loop::off_loop;
use forecourt_wire::Clock;
use parking_lot::Mutex;

use crate::acme::{AcmeClient, Challenges};
use crate::dir::CertDir;
use crate::files::FileWatch;
use crate::handshake::Tickets;
use crate::local::LocalCa;
use crate::names::{self, HostIndex};
use crate::slot::{CertSlot, Issuer};
use crate::{
    AcmeOptions, AcmePeers, CertSource, CertificateStatus, POLL, Renewal, SiteCertificate, TlsProblem,
};

/// The certificates of all sites. It also chooses one for each handshake.
pub struct Certificates {
    slots: Vec<Arc<CertSlot>>,
    index: HostIndex,
    /// The slot for a handshake that names no host, or none of ours.
    fallback: Option<usize>,
    pub(crate) challenges: Arc<Challenges>,
    pub(crate) tickets: Tickets,
    // Only `open`, `maintain` and `renew` take these three locks.
    watches: Mutex<Vec<FileWatch>>,
    local: Mutex<LocalCa>,
    orders: tokio::sync::Mutex<AcmeClient>,
    clock: Clock,
    log: Log,
}

impl Certificates {
    /// Gives every host a certificate, without the network. It blocks. `dir` is made only when something must be
    /// stored.
    pub fn open(
        dir: &Path,
        sites: Vec<SiteCertificate>,
        acme: AcmeOptions,
        clock: Clock,
        log: Log,
    ) -> Result<Arc<Self>, TlsProblem> {
        let tickets = Tickets::new().map_err(|error| TlsProblem::fatal(dir, error))?;
        let dir = CertDir::new(dir, log.clone());
        let challenges = Arc::new(Challenges::default());
        let orders = AcmeClient::new(acme, dir.clone(), challenges.clone(), clock.clone(), log.clone());
        let mut certificates = Self {
            slots: Vec::new(),
            index: HostIndex::default(),
            fallback: None,
            challenges,
            tickets,
            watches: Mutex::default(),
            local: Mutex::new(LocalCa::new(dir)),
            orders: orders.into(),
            clock,
            log,
        };
        for site in sites {
            certificates.add_site(site)?;
        }
        certificates.fallback = certificates.index.for_any_other().or(certificates.fallback);
        certificates.refresh();
        Ok(Arc::new(certificates))
    }

    /// Whether `host` (in lower case, without a port) has a certificate from files or ACME that covers it, so that
    /// its visitors can be sent to HTTPS. Allocates nothing and takes no exclusive lock.
    pub fn is_trusted_for(&self, host: &str) -> bool {
        self.index.find(host).is_some_and(|index| self.slots[index].is_trusted_for(host))
    }

    /// The body for `/.well-known/acme-challenge/<token>`, while that challenge is open.
    pub fn http_challenge(&self, token: &str) -> Option<String> {
        self.challenges.answer_for(token)
    }

    /// Orders ACME certificates together with other fronts from now on. Call it before [`Certificates::maintain`].
    pub fn share_with(&self, peers: Arc<dyn AcmePeers>) {
        self.challenges.peers.get_or_init(|| peers);
    }

    /// Picks up changed files, and obtains and renews the other certificates. It never returns, and may be dropped at
    /// any point. Start it once the listeners accept: an authority calls back within a second.
    pub async fn maintain(self: Arc<Self>) {
        let on_disk = async {
            loop {
                tokio::time::sleep(POLL).await;
                let certificates = self.clone();
                // Only a panic makes this fail, and that has been reported.
                let _ = off_loop(move || {
                    certificates.refresh();
                    Ok(())
                })
                .await;
            }
        };
        // The two run side by side, so that a slow authority does not hold up a changed file.
        tokio::join!(on_disk, AcmeClient::run(&self.orders));
    }

    /// Orders the certificate that serves `host` now, whatever its age. Without a host, orders all that are missing or
    /// due. The error says why there is nothing to order.
    pub async fn renew(&self, host: Option<&str>) -> Result<Vec<Renewal>, String> {
        let name = host.map(|host| self.acme_name_for(host)).transpose()?;
        let renewals = self.orders.lock().await.renew(name).await;
        if renewals.is_empty() { Err("no host gets its certificate from ACME".into()) } else { Ok(renewals) }
    }

    /// The name on the ACME certificate that serves a host. It is a wildcard for a host under one.
    fn acme_name_for(&self, host: &str) -> Result<&str, String> {
        let index = self.index.find(&host.trim_end_matches('.').to_ascii_lowercase());
        let slot = &self.slots[index.ok_or_else(|| format!("no site has the host `{host}`"))?];
        match slot.issuer() {
            Issuer::Acme { .. } | Issuer::Local { awaits_acme: true, .. } => Ok(&slot.hosts[0]),
            Issuer::Files => Err(format!("{host} has its certificate from files, and not from ACME")),
            Issuer::Local { .. } => Err(format!(
                "{host} has its certificate from the local authority, and not from ACME\n\
                 a site needs a public name in `hosts`, and a wildcard needs `dns_command` in [acme]"
            )),
        }
    }

    /// The state of each certificate.
    pub fn status(&self) -> Vec<CertificateStatus> {
        self.slots.iter().map(|slot| slot.status()).collect()
    }

    /// The slot for the server name of a handshake.
    pub(crate) fn slot_for(&self, name: Option<&str>) -> Option<&CertSlot> {
        Some(&self.slots[name.and_then(|name| self.index.find(name)).or(self.fallback)?])
    }

    fn add_site(&mut self, SiteCertificate { hosts, source }: SiteCertificate) -> Result<(), TlsProblem> {
        // A client that connects to an address sends no name, so the address has the best claim to such handshakes.
        let nameless = hosts.iter().find(|host| names::address(host).is_some()).or(hosts.first()).cloned();
        match source {
            CertSource::Files { cert, key } => {
                let watch = FileWatch::open(hosts, cert, key)?;
                self.add_slot(watch.slot().clone());
                self.watches.get_mut().push(watch);
            }
            CertSource::Local => self.add_local(hosts)?,
            CertSource::Automatic => {
                let orders = self.orders.get_mut();
                let (public, others): (Vec<_>, _) = hosts.into_iter().partition(|host| orders.can_get(host));
                for name in public {
                    let slot = self.orders.get_mut().add(name, self.local.get_mut())?;
                    self.add_slot(slot);
                }
                self.add_local(others)?;
            }
        }
        self.fallback = self.fallback.or_else(|| self.index.find(&nameless?));
        Ok(())
    }

    fn add_local(&mut self, hosts: Vec<String>) -> Result<(), TlsProblem> {
        if !hosts.is_empty() {
            let obtained = self.clock.now();
            let identity = self.local.get_mut().issue(&hosts, obtained)?;
            self.add_slot(CertSlot::new(hosts, identity, Issuer::Local { obtained, awaits_acme: false }));
        }
        Ok(())
    }

    fn add_slot(&mut self, slot: Arc<CertSlot>) {
        slot.hosts.iter().for_each(|host| self.index.add(host, self.slots.len()));
        self.slots.push(slot);
    }

    /// Picks up changed files and renews local certificates. It blocks.
    fn refresh(&self) {
        let now = self.clock.now();
        self.watches.lock().iter_mut().for_each(|watch| watch.refresh(now, &self.log));
        let mut local = self.local.lock();
        self.slots.iter().for_each(|slot| local.renew_if_due(slot, now, &self.log));
    }
}
