//! The troubles of certificates. The doctor uses this judgement too.

use forecourt_tls::CertificateStatus;
use forecourt_wire::Timestamp;

use super::Assessment;
use crate::shared::Shared;
use crate::trouble::TroubleKind;

/// How many days ahead the expiry of a certificate from files counts as a trouble.
const SOON_FOR_FILES: u64 = 14;
/// The same for one that Forecourt renews. Some authorities issue for less than two weeks, and a failed renewal is
/// reported anyway.
const SOON_FOR_OURS: u64 = 1;

/// What is wrong with a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateTrouble {
    Expired,
    NotRenewed,
    /// The operator's files cannot be loaded, or do not suit the site.
    Faulty,
    ExpiresSoon,
}

impl CertificateTrouble {
    /// Judges a certificate. `None` if it is well, or is still being ordered for the first time.
    pub fn of(certificate: &CertificateStatus, now: Timestamp) -> Option<Self> {
        let ends_within =
            |days: u64| certificate.expires_at.is_some_and(|second| second < now.0 / 1000 + days * 86_400);
        let is_ours = certificate.source != "files";
        match certificate.error {
            _ if ends_within(0) => Some(Self::Expired),
            Some(_) if is_ours => Some(Self::NotRenewed),
            Some(_) => Some(Self::Faulty),
            None if ends_within(if is_ours { SOON_FOR_OURS } else { SOON_FOR_FILES }) => {
                Some(Self::ExpiresSoon)
            }
            None => None,
        }
    }

    /// The end of a sentence that begins with the certificate.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Expired => "has expired",
            Self::NotRenewed => "cannot be obtained or renewed",
            Self::Faulty => "is faulty",
            Self::ExpiresSoon => "expires soon",
        }
    }
}

pub fn assess(shared: &Shared, found: &mut Assessment) {
    for certificate in shared.resources.tls.iter().flat_map(|tls| tls.certificates.status()) {
        let Some(host) = certificate.hosts.first() else { continue };
        match CertificateTrouble::of(&certificate, shared.clock.now()) {
            Some(trouble) => {
                let until = certificate.expires.as_ref().map(|date| format!("It is valid until {date}."));
                let detail: Vec<_> = certificate.error.iter().cloned().chain(until).collect();
                let title = format!("The certificate of {host} {}", trouble.phrase());
                found.add(TroubleKind::Certificate, host, title, detail.join("\n"));
            }
            None if certificate.expires.is_none() => found.cannot_tell(TroubleKind::Certificate, host),
            None => {}
        }
    }
}
