//! Orders a certificate because the operator asks for it, with `forecourt renew`. No wait after a failure holds it up.

use serde::{Deserialize, Serialize};

use super::AcmeClient;

/// What `forecourt renew` has done about one name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renewal {
    pub host: String,
    pub outcome: RenewalOutcome,
    /// When the certificate that is now served expires, as an ISO date. `None` if it is not from ACME yet.
    pub expires: Option<String>,
    pub error: Option<String>,
}

/// Whether a name has got a new certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RenewalOutcome {
    Renewed,
    NotDue,
    Failed,
}

impl AcmeClient {
    /// Orders the certificate of `only`, even if it is new. Without a name, orders those that are missing or due.
    pub async fn renew(&mut self, only: Option<&str>) -> Vec<Renewal> {
        let Some(http) = self.http.clone() else { return Vec::new() };
        let mut renewals = Vec::new();
        for index in 0..self.names.len() {
            if only.is_some_and(|name| name != self.names[index].name) {
                continue;
            }
            let (outcome, error) = if only.is_some() || self.names[index].wants_certificate(self.clock.now())
            {
                let result = match self.challenges.peers.get().cloned() {
                    Some(peers) => self.renew_shared(index, &http, &*peers).await,
                    None => self.attempt(index, &http).await,
                };
                (if result.is_ok() { RenewalOutcome::Renewed } else { RenewalOutcome::Failed }, result.err())
            } else {
                (RenewalOutcome::NotDue, None)
            };
            let entry = &self.names[index];
            renewals.push(Renewal {
                host: entry.name.clone(),
                outcome,
                expires: entry.slot.status().expires,
                error,
            });
        }
        renewals
    }
}
