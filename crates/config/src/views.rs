//! Where a site gives out its view counts.

use serde::{Deserialize, Serialize};

use crate::value::{PathPrefix, main_keys};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ViewsApi {
    path: PathPrefix,
    /// For whoever passes the guards, and not only for those who may purge.
    #[serde(default)]
    pub open: bool,
}

main_keys!(ViewsApi => "path");

impl ViewsApi {
    #[inline]
    pub fn is_at(&self, path: &str) -> bool {
        self.path.as_str() == path
    }
}
