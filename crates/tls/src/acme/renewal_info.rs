//! Asks the authority when it wants each certificate renewed (ARI, RFC 9773). That is how it announces a revocation.
//!
//! The answers are kept in memory only, and are asked for again after a start. The requests are plain GETs and not
//! those of `instant-acme`, which need an account: a front that has only taken certificates over has none.

use std::time::Duration;

use forecourt_wire::Timestamp;
use instant_acme::CertificateIdentifier;
use rustls::pki_types::Der;
use serde::Deserialize;
use time::UtcDateTime;
use time::format_description::well_known::Rfc3339;
use x509_parser::extensions::ParsedExtension;
use xxhash_rust::xxh3::xxh3_64;

use super::AcmeClient;
use super::http::Http;
use crate::identity::Identity;
use crate::schedule::{DAY, HOUR, MINUTE};

/// When to ask again if the authority does not say (RFC 9773 §4.3.3).
const USUAL_WAIT: Duration = HOUR.saturating_mul(6);
/// How far an authority may backdate a certificate. If one seems older on arrival, our clock is ahead of the
/// authority's, and its window would always seem to have begun.
const MAX_BACKDATING: Duration = DAY.saturating_mul(2);

/// What the authority has said about one certificate.
#[derive(Default)]
pub(super) struct RenewalAdvice {
    /// The moment that was chosen within the authority's window.
    pub renew_at: Option<Timestamp>,
    /// When to ask again, in ticks of the monotonic clock.
    ask_at: u64,
}

/// Where the authority gives renewal information, if it does.
#[derive(Default)]
pub(super) struct RenewalInfoUrl {
    url: Option<String>,
    /// When to read the authority's directory again, in ticks of the monotonic clock.
    ask_at: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Directory {
    renewal_info: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RenewalInfo {
    suggested_window: Window,
}

#[derive(Deserialize)]
struct Window {
    start: String,
    end: String,
}

impl AcmeClient {
    /// Asks about one name's certificate, if it is time to. After a failure, the last answer stays in force.
    pub(super) async fn update_advice(&mut self, index: usize, http: &Http) {
        let (entry, now) = (&self.names[index], self.clock.now());
        let Some(obtained) = entry.issued.as_ref().map(|issued| issued.obtained) else { return };
        if self.clock.ticks() < entry.advice.ask_at || !self.pause.allows(now) {
            return;
        }
        let identity = entry.slot.identity();
        let is_current =
            now < identity.validity.until && obtained.since(identity.validity.from) < MAX_BACKDATING;
        let mut wait = HOUR;
        if is_current
            && let Some(id) = certificate_id(&identity)
            && let Some(url) = self.renewal_info_url(http).await
        {
            let entry = &mut self.names[index];
            match ask(http, &url, &id.to_string()).await {
                Ok((moment, retry_after)) => {
                    if entry.advice.renew_at.replace(moment) != Some(moment) {
                        let (name, date) = (&entry.name, moment.to_iso_date());
                        self.log.info(format_args!("the authority advises renewing {name} at {date}"));
                    }
                    wait = retry_after.unwrap_or(USUAL_WAIT).clamp(MINUTE, DAY);
                }
                Err(cause) => {
                    self.log.warn(format_args!("no renewal information for {}: {cause}", entry.name))
                }
            }
        }
        self.names[index].advice.ask_at = self.ticks_after(wait);
    }

    /// The directory is read once for all names, so that an authority that is down costs one timeout. That failure is
    /// not logged, since the next order reports it.
    async fn renewal_info_url(&mut self, http: &Http) -> Option<String> {
        if self.clock.ticks() >= self.renewal_info.ask_at {
            let directory = http.get_json::<Directory>(&self.settings.directory).await;
            let ask_at = self.ticks_after(if directory.is_ok() { USUAL_WAIT } else { HOUR });
            let url = directory.ok().and_then(|(directory, _)| directory.renewal_info);
            self.renewal_info = RenewalInfoUrl { url, ask_at };
        }
        self.renewal_info.url.clone()
    }

    fn ticks_after(&self, wait: Duration) -> u64 {
        self.clock.ticks() + wait.as_millis() as u64
    }
}

/// The name by which the authority knows a certificate (RFC 9773 §4.1).
pub(super) fn certificate_id(identity: &Identity) -> Option<CertificateIdentifier<'static>> {
    let (_, leaf) = x509_parser::parse_x509_certificate(identity.key.cert.first()?).ok()?;
    let issuer = leaf.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(issuer) => issuer.key_identifier.as_ref(),
        _ => None,
    })?;
    Some(CertificateIdentifier::new(Der::from_slice(issuer.0), Der::from_slice(leaf.raw_serial())))
}

/// Returns when to renew the certificate, and how soon the authority wants to be asked again.
async fn ask(http: &Http, url: &str, id: &str) -> Result<(Timestamp, Option<Duration>), String> {
    let url = format!("{}/{id}", url.trim_end_matches('/'));
    let (info, retry_after) = http.get_json::<RenewalInfo>(&url).await?;
    Ok((info.suggested_window.moment_for(id).ok_or("its window is not a span of time")?, retry_after))
}

impl Window {
    /// A moment within the window. It depends on the certificate instead of on chance, so that every front, and the
    /// next start, choose the same one.
    fn moment_for(&self, id: &str) -> Option<Timestamp> {
        let seconds =
            |date: &str| u64::try_from(UtcDateTime::parse(date, &Rfc3339).ok()?.unix_timestamp()).ok();
        let (start, end) = (seconds(&self.start)?, seconds(&self.end)?);
        let offset = xxh3_64(id.as_bytes()).checked_rem(end.checked_sub(start)?)?;
        Some(Timestamp((start + offset) * 1000))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(start: &str, end: &str, id: &str) -> Option<u64> {
        Some(Window { start: start.into(), end: end.into() }.moment_for(id)?.0 / 1000)
    }

    #[test]
    fn certificates_are_spread_over_the_window() {
        let of =
            |id: u32| moment("1970-01-01T02:00:00+01:00", "1970-01-01T02:00:00.5Z", &id.to_string()).unwrap();
        let moments: Vec<_> = (0..100).map(of).collect();
        assert!(moments.iter().all(|moment| (3600..7200).contains(moment)));
        assert!(moments.iter().any(|moment| *moment < 4500) && moments.iter().any(|moment| *moment > 6300));
    }

    #[test]
    fn a_window_that_is_empty_reversed_or_no_date_is_refused() {
        for end in ["2030-01-02T00:00:00Z", "2030-01-01T00:00:00Z", "soon"] {
            assert_eq!(moment("2030-01-02T00:00:00Z", end, "a.b"), None, "{end}");
        }
    }
}
