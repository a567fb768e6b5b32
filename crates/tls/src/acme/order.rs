//! One attempt to get a certificate for one name: account, order, challenge, certificate.

use std::sync::OnceLock;
use std::time::Duration;

use forecourt_runtime::Log;
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, Error, ExternalAccountKey,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CertificateSigningRequest, DistinguishedName};

use super::challenges::{AcmeProof, Challenges};
use super::dns::{DnsHook, TxtRecord};
use super::failure::{OrderFailure, kind_of};
use super::http::Http;
use super::store::{AcmeStore, Registration};
use crate::AcmeOptions;
use crate::identity::new_key;

/// The limit for a whole order in real time, besides what the DNS challenge takes. The other names wait meanwhile.
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);
/// How long to poll for the authority's verdict, and again for the certificate.
const TIMEOUT: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(90));

/// All that one order needs.
pub(super) struct Attempt<'a> {
    pub name: &'a str,
    /// The challenge types that we can answer, best first.
    pub challenge_types: &'a [ChallengeType],
    /// The certificate that is being renewed, if the authority gives renewal information.
    pub replaces: Option<CertificateIdentifier<'static>>,
    pub settings: &'a AcmeOptions,
    pub http: Http,
    pub store: &'a AcmeStore,
    pub challenges: &'a Challenges,
    pub log: &'a Log,
    /// Set once `dns_command` has been asked to publish a record.
    pub record: OnceLock<TxtRecord>,
}

impl Attempt<'_> {
    /// Runs the order, and returns the chain and its new key in PEM.
    pub async fn run(&self) -> Result<(String, String), OrderFailure> {
        let steps = async {
            let mut order = self.place_order().await?;
            self.prove_control(&mut order).await?;
            let (request, key) = signing_request(self.name).map_err(OrderFailure::new)?;
            order.finalize_csr(request.der()).await?;
            Ok((order.poll_certificate(&TIMEOUT).await?, key))
        };
        let hook = self.settings.dns_hook.as_ref().filter(|_| self.challenge_types == [ChallengeType::Dns01]);
        let outcome =
            tokio::time::timeout(ORDER_TIMEOUT + hook.map(DnsHook::time_limit).unwrap_or_default(), steps)
                .await;
        if let Some((hook, record)) = hook.zip(self.record.get()) {
            hook.remove(record, self.log).await;
        }
        let outcome = outcome.map_err(|_| OrderFailure::new("the order took more than three minutes"))?;
        outcome.map_err(|failure: OrderFailure| OrderFailure {
            demanded_wait: self.http.demanded_wait().unwrap_or(failure.demanded_wait),
            ..failure
        })
    }

    async fn place_order(&self) -> Result<Order, OrderFailure> {
        let identifiers = [Identifier::Dns(self.name.into())];
        let request = NewOrder::new(&identifiers);
        let account = self.account().await?;
        if let Some(replaced) = self.replaces.clone() {
            match account.new_order(&NewOrder::new(&identifiers).replaces(replaced)).await {
                Ok(order) => return Ok(order),
                Err(error) if self.http.demanded_wait().is_some() => return Err(error.into()),
                // Another front's account may have ordered the old certificate, or an earlier attempt may have
                // claimed it. An ordinary order is good all the same.
                Err(_) => {}
            }
        }
        match account.new_order(&request).await {
            Err(Error::Api(problem)) if means_account_is_gone(&problem) => {
                self.store.set_account_aside().await?;
                Ok(self.account().await?.new_order(&request).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    async fn account(&self) -> Result<Account, OrderFailure> {
        let account = match self.store.account().await? {
            Some(registration) => self.sign_in(registration).await,
            None => self.register().await,
        };
        account.map_err(|failure| OrderFailure { concerns_all: true, ..failure })
    }

    async fn register(&self) -> Result<Account, OrderFailure> {
        let contact = self.contact();
        let request = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let builder = Account::builder_with_http(Box::new(self.http.clone()));
        let binding = self.settings.external_account.as_ref();
        let binding = binding.map(|account| ExternalAccountKey::new(account.key_id.clone(), &account.key));
        let (account, credentials) =
            builder.create(&request, self.settings.directory.clone(), binding.as_ref()).await?;
        self.store.save_account(Registration { email: self.settings.email.clone(), credentials }).await?;
        self.log.info(format_args!("registered the ACME account {}", account.id()));
        Ok(account)
    }

    async fn sign_in(
        &self,
        Registration { email, credentials }: Registration,
    ) -> Result<Account, OrderFailure> {
        let account =
            Account::builder_with_http(Box::new(self.http.clone())).from_credentials(credentials).await?;
        // An outdated email address is no reason to go without a certificate.
        if email != self.settings.email
            && let Err(failure) = self.change_email(&account).await
        {
            self.log.warn(format_args!("cannot change the ACME account's email: {}", failure.cause));
        }
        Ok(account)
    }

    async fn change_email(&self, account: &Account) -> Result<(), OrderFailure> {
        account.update_contacts(&Vec::from_iter(self.contact().as_deref())).await?;
        let Some(stored) = self.store.account().await? else { return Ok(()) };
        self.store.save_account(Registration { email: self.settings.email.clone(), ..stored }).await
    }

    fn contact(&self) -> Option<String> {
        self.settings.email.as_ref().map(|email| format!("mailto:{email}"))
    }

    async fn prove_control(&self, order: &mut Order) -> Result<(), OrderFailure> {
        // The authority may remember an earlier proof.
        if order.state().status == OrderStatus::Ready {
            return Ok(());
        }
        let mut authorizations = order.authorizations();
        let mut authorization =
            authorizations.next().await.ok_or(Error::Str("the order's authorization"))??;
        let mut _offer = None;
        if authorization.status == AuthorizationStatus::Pending {
            let is_offered =
                |kind: &&ChallengeType| authorization.challenges.iter().any(|it| it.r#type == **kind);
            let kind = self.challenge_types.iter().find(is_offered);
            let mut challenge =
                kind.and_then(|kind| authorization.challenge(kind.clone())).ok_or_else(|| {
                    OrderFailure::new("the authority offers no challenge that this server can answer")
                })?;
            let answer = challenge.key_authorization();
            match (&challenge.r#type, &self.settings.dns_hook) {
                (ChallengeType::Dns01, Some(hook)) => {
                    let record = TxtRecord::new(self.name.trim_start_matches("*."), answer.dns_value());
                    hook.publish(self.record.get_or_init(|| record)).await?;
                }
                (ChallengeType::Http01, _) => {
                    let proof =
                        AcmeProof::Http { token: challenge.token.clone(), answer: answer.as_str().into() };
                    _offer = Some(self.challenges.offer(proof).await);
                }
                _ => {
                    let digest = answer.digest().as_ref().try_into().map_err(OrderFailure::new)?;
                    _offer =
                        Some(self.challenges.offer(AcmeProof::Tls { name: self.name.into(), digest }).await);
                }
            }
            challenge.set_ready().await?;
        }
        match order.poll_ready(&TIMEOUT).await? {
            OrderStatus::Ready => Ok(()),
            _ => Err(why_refused(order).await.into()),
        }
    }
}

/// Makes a key, and returns a signing request for the name and the key in PEM.
fn signing_request(name: &str) -> Result<(CertificateSigningRequest, String), rcgen::Error> {
    let mut params = CertificateParams::new([name.to_owned()])?;
    // rcgen fills in a common name, which the authority would take for a second host.
    params.distinguished_name = DistinguishedName::new();
    let key = new_key()?;
    Ok((params.serialize_request(&key)?, key.serialize_pem()))
}

/// Finds out why an order is invalid. The order does not say, but its challenge does.
async fn why_refused(order: &mut Order) -> Error {
    if let Some(Ok(mut authorization)) = order.authorizations().next().await
        && let Ok(state) = authorization.refresh().await
        && let Some(problem) = state.challenges.iter().find_map(|challenge| challenge.error.clone())
    {
        return problem.into();
    }
    Error::Other("the authority refused the order, and gave no reason".into())
}

/// Whether the problem says that the account no longer exists. `unauthorized` alone is not enough: some authorities
/// say that of a name, and each retry would then make an account.
fn means_account_is_gone(problem: &instant_acme::Problem) -> bool {
    let is_deactivated = problem.detail.as_ref().is_some_and(|detail| detail.contains("deactivated"));
    matches!((kind_of(problem), is_deactivated), ("accountDoesNotExist", _) | ("unauthorized", true))
}
