//! The API call that orders certificates now.

use forecourt_server::{Renewal, Shared};
use serde::{Deserialize, Serialize};

use crate::api::{ApiResult, json, parse};

/// The request body of `/renew`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RenewBody {
    pub host: Option<String>,
}

/// The response to `/renew`.
#[derive(Serialize, Deserialize)]
pub struct Renewals {
    pub certificates: Vec<Renewal>,
}

/// Answers once every order has succeeded or failed.
pub(crate) async fn answer(shared: &Shared, body: &[u8]) -> ApiResult {
    let RenewBody { host } = parse(body)?;
    let all =
        shared.certificates().ok_or((400, "there are no certificates without `listen_tls`".to_owned()))?;
    let certificates = all.renew(host.as_deref()).await.map_err(|error| (400, error))?;
    Ok(json(&Renewals { certificates }))
}
