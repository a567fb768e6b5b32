//! Starting with broken sites.
//!
//! A site is broken if its settings are valid, but the machine lacks something that they name, such as its `root`.
//! That can happen long after the file was checked, and must not keep the other sites down at the next start.

use serde::{Deserialize, Serialize};

use crate::{ConfigError, Plan, Source};

/// Which sites may be broken without failing the whole plan.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tolerance {
    /// For `check` and `reload`.
    #[default]
    Strict,
    /// For a start.
    AnySite,
    /// For an upgrade, which must not break a site that works. These are the names of those that are broken already.
    Sites(Vec<String>),
}

impl Tolerance {
    /// Whether the site with this name may be broken.
    pub fn covers(&self, site: &str) -> bool {
        match self {
            Self::Strict => false,
            Self::AnySite => true,
            Self::Sites(names) => names.iter().any(|name| name == site),
        }
    }
}

impl Source {
    /// The same configuration, to be checked with this tolerance.
    pub fn tolerating(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// Checks the text for a start. Broken sites are tolerated, unless nothing would be gained by running.
    pub fn check_for_start(&self) -> Result<(), Box<ConfigError>> {
        if self.worker_node()?.is_some() {
            return Ok(());
        }
        let plan = self.clone().tolerating(Tolerance::AnySite).plan()?;
        let is_single = plan.sites.iter().len() == 1 && plan.alerts.is_none();
        if is_single || plan.is_futile() { self.check() } else { Ok(()) }
    }

    /// Which sites may be broken.
    pub fn tolerance(&self) -> &Tolerance {
        &self.tolerance
    }
}

impl Plan {
    /// Whether every site is broken, and there is no `[alerts]` that a running server could use to say so.
    pub fn is_futile(&self) -> bool {
        self.alerts.is_none() && self.sites.iter().all(|site| site.fault.is_some())
    }

    /// The names of the sites that answer every request with 503.
    pub fn broken_sites(&self) -> Vec<String> {
        self.sites.iter().filter(|site| site.fault.is_some()).map(|site| site.name().into()).collect()
    }
}
