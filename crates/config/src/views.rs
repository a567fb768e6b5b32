//! The `views_api` key, which names the path at which a site serves its view counts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{PathPrefix, main_keys};

/// Where a site serves its view counts, and to whom.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ViewsApi {
    /// The path of the API.
    path: PathPrefix,
    /// Whether every client that passes the guards may ask, and not only those that may purge.
    #[serde(default)]
    pub open: bool,
}

main_keys!(ViewsApi => "path");

impl ViewsApi {
    /// Whether a request for this path is meant for the API.
    #[inline]
    pub fn is_at(&self, path: &str) -> bool {
        self.path.as_str() == path
    }
}
