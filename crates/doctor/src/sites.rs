//! Checks that no site is broken, and that each WordPress can upload files and send mail.

use forecourt_admin::Finding;
use forecourt_config::Site;
use forecourt_server::TroubleKind;

use super::result::{self, CheckResult};
use super::{Installation, wordpress};

/// Reports what the running server lacks, and what it would lack at the next start.
pub fn check(install: &Installation) -> CheckResult {
    let Some(plan) = &install.plan else { return CheckResult::default() };
    let broken = plan.sites.iter().filter_map(|site| broken(site, install));
    let of_wordpress = plan.sites.iter().map(|site| wordpress::check(site, plan, install));
    let mut result = of_wordpress.collect::<CheckResult>().with(broken);
    // Sites that share a pool or a `sendmail` share its faults, which are reported once.
    let mut seen = std::collections::HashSet::new();
    result.findings.retain(|finding| seen.insert(finding.evidence.clone()));
    result
}

fn broken(site: &Site, install: &Installation) -> Option<Finding> {
    let running =
        install.troubles.iter().find(|it| it.kind == TroubleKind::BrokenSite && it.subject == site.name());
    let cause = site.fault.as_ref().or(running.map(|trouble| &trouble.detail))?;
    let advice = "Put back what is missing, and the site is served again by itself. Or change its settings, and reload. \
                  Until then, `check` and `reload` refuse the configuration.";
    let finding =
        result::finding("broken-site", format!("The site {} is broken", site.name()), cause, advice);
    Some(Finding { site: Some(site.name().into()), ..finding })
}
