//! Checks that each site's certificate is valid and is not about to expire.

use forecourt_admin::Finding;
use forecourt_config::{Certificate, Plan};
use forecourt_server::CertificateTrouble;
use forecourt_tls::CertificateStatus;
use forecourt_wire::{Clock, Timestamp};

use super::Installation;
use super::result::{self, CheckResult};

/// Judges the running server's certificates, or the certificate files if the server is stopped.
pub fn check(install: &Installation) -> CheckResult {
    let now = Clock::system().now();
    match (&install.server, &install.plan) {
        (Some(server), _) => server.certificates.iter().map(|certificate| judge(certificate, now)).collect(),
        (None, Some(plan)) if !plan.listen_tls.is_empty() => check_stopped(plan, now),
        (None, _) => CheckResult::default(),
    }
}

fn check_stopped(plan: &Plan, now: Timestamp) -> CheckResult {
    let results = plan.sites.iter().map(|site| {
        let hosts: Vec<_> = site.hosts.iter().map(ToString::to_string).collect();
        match &site.certificate {
            Certificate::Files(files) => {
                judge(&forecourt_tls::status_of_files(&files.cert, &files.key, hosts, now), now)
            }
            _ => CheckResult::reading(format!(
                "{}: obtained and renewed while Forecourt runs",
                hosts.join(", ")
            )),
        }
    });
    results.collect()
}

fn judge(certificate: &CertificateStatus, now: Timestamp) -> CheckResult {
    let CertificateStatus { hosts, source, expires, error, .. } = certificate;
    let until = expires.as_ref().map_or("none yet".into(), |date| format!("until {date}"));
    let figures = format!("{}: {source}, {until}", hosts.join(", "));
    let Some(trouble) = CertificateTrouble::of(certificate, now) else {
        return CheckResult::reading(figures);
    };
    let kind = match trouble {
        CertificateTrouble::Expired | CertificateTrouble::ExpiresSoon => "certificate-expiry",
        CertificateTrouble::NotRenewed | CertificateTrouble::Faulty => "certificate-fault",
    };
    let (title, is_ours_to_renew) = (format!("A certificate {}", trouble.phrase()), source != "files");
    let advice = if is_ours_to_renew {
        "Forecourt keeps trying, and `forecourt renew` tries now. An authority must be able to reach this machine under \
         that name, on port 80 or 443. For a wildcard, it must find the record that `dns_command` publishes."
    } else {
        "Replace its files, which a running server picks up by itself. Without `tls`, Forecourt obtains and renews one."
    };
    let mut finding =
        Finding { site: hosts.first().cloned(), ..result::finding(kind, title, &figures, advice) };
    finding.evidence.extend(error.clone());
    CheckResult::reading(figures).with([finding])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_that_we_renew_is_a_finding_only_once_that_fails() {
        let kinds = |source: &str, days: Option<u64>, error: Option<&str>| {
            let until = days.map(|days| Timestamp(days * 86_400_000));
            let status = CertificateStatus::new(Vec::new(), source, until, error.map(Into::into));
            judge(&status, Timestamp(100 * 86_400_000)).kinds()
        };
        assert_eq!(
            [kinds("acme", Some(103), None), kinds("acme", None, None), kinds("files", Some(115), None)],
            [""; 3]
        );
        assert_eq!(
            [kinds("files", Some(113), None), kinds("acme", Some(99), None)],
            ["certificate-expiry"; 2]
        );
        assert_eq!(kinds("acme", Some(125), Some("refused")), "certificate-fault");
    }
}
