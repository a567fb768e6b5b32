//! Translates the plan's TLS settings for `forecourt-tls`, which handles the certificates.

use std::sync::Arc;

use forecourt_config::{AcmeSettings, Certificate, Plan, PoolPlan, Protocol, Site};
use forecourt_control::StateDir;
use forecourt_runtime::Log;
use forecourt_tls::{
    AcmeOptions, CertSource, Certificates, DnsHook, ExternalAccount, SiteCertificate, TlsProblem,
};
use forecourt_wire::{Clock, Timestamp};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ClientConfig;

/// The certificates of a plan, and the acceptor that uses them.
#[derive(Clone)]
pub struct Tls {
    /// The settings that these were made from.
    settings: (Vec<SiteCertificate>, AcmeOptions),
    pub certificates: Arc<Certificates>,
    pub acceptor: TlsAcceptor,
}

impl Tls {
    /// Loads the plan's certificates. Returns `None` if nothing listens for TLS. If the settings are
    /// unchanged, `before` is reused, so that its session tickets stay valid.
    pub fn open(
        plan: &Plan,
        before: Option<&Self>,
        clock: &Clock,
        log: &Log,
    ) -> Result<Option<Self>, TlsProblem> {
        if plan.listen_tls.is_empty() {
            return Ok(None);
        }
        let site = |site: &Site| {
            let source = match &site.certificate {
                Certificate::Auto => CertSource::Automatic,
                Certificate::Local => CertSource::Local,
                Certificate::Files(files) => {
                    CertSource::Files { cert: files.cert.clone(), key: files.key.clone() }
                }
            };
            SiteCertificate { hosts: hosts(site), source }
        };
        let settings = (plan.sites.iter().map(site).collect(), acme_options(plan));
        if let Some(same) = before.filter(|before| before.settings == settings) {
            return Ok(Some(same.clone()));
        }
        let (folder, (sites, acme)) = (StateDir::certificates(&plan.state_dir), settings.clone());
        let certificates = Certificates::open(&folder, sites, acme, clock.clone(), log.clone())?;
        Ok(Some(Self { settings, acceptor: certificates.tcp_config().into(), certificates }))
    }
}

/// The TLS configuration for connecting to a pool, if it has HTTPS servers.
pub fn client_config(pool: &PoolPlan) -> Result<Option<Arc<ClientConfig>>, TlsProblem> {
    if !pool.speaks(Protocol::Https) {
        Ok(None)
    } else if pool.tls_verify {
        forecourt_tls::client_config(pool.ca.as_deref()).map(Some)
    } else {
        Ok(Some(forecourt_tls::unverified_client_config()))
    }
}

/// The problems with the certificates and keys that a plan names, for `forecourt check`.
pub fn check_certificates(plan: &Plan, now: Timestamp) -> Vec<String> {
    let of_sites = plan.sites.iter().flat_map(|site| match &site.certificate {
        Certificate::Files(files) => forecourt_tls::check_files(&files.cert, &files.key, &hosts(site), now),
        Certificate::Auto | Certificate::Local => Vec::new(),
    });
    let roots = plan.pools.iter().filter_map(|pool| pool.ca.as_deref()).chain(plan.acme.ca.as_deref());
    let roots = roots.chain(plan.cluster.as_ref().and_then(|cluster| cluster.ca.as_deref()));
    let of_roots = roots.filter_map(|ca| forecourt_tls::client_config(Some(ca)).err());
    of_sites.chain(of_roots).map(|problem| problem.to_string()).chain(missing_secret(plan)).collect()
}

/// The error if a cluster orders certificates without a `secret_file`. Its fronts could then neither share
/// the certificates nor answer each other's challenges.
pub fn missing_secret(plan: &Plan) -> Option<String> {
    plan.cluster.as_ref().filter(|cluster| cluster.secret.is_none() && !plan.listen_tls.is_empty())?;
    let automatic = plan.sites.iter().filter(|site| matches!(site.certificate, Certificate::Auto));
    let acme = acme_options(plan);
    let host = automatic.flat_map(hosts).find(|host| acme.can_get(host))?;
    Some(format!(
        "the fronts share the certificate for {host}, so [cluster] needs a `secret_file` to encrypt its key with\n\
         make one with `openssl rand -hex 24`, and give every front the same"
    ))
}

fn acme_options(plan: &Plan) -> AcmeOptions {
    let AcmeSettings { email, directory, ca, dns_command, dns_wait, folder, external_account } =
        plan.acme.clone();
    let dns_hook = dns_command.split_first().map(|(program, arguments)| DnsHook {
        program: program.clone(),
        arguments: arguments.into(),
        folder,
        wait: dns_wait,
    });
    let external_account = external_account.map(|(key_id, key)| ExternalAccount { key_id, key: key.0 });
    AcmeOptions { directory, email, ca, http_challenge: !plan.listen.is_empty(), dns_hook, external_account }
}

fn hosts(site: &Site) -> Vec<String> {
    site.hosts.iter().map(ToString::to_string).collect()
}
