//! Translates the mod_rewrite rules that stand in a section or a `.htaccess` file, and not in the virtual host itself.

use std::path::{Path, PathBuf};

use super::Translator;
use super::mappings::Mapping;
use super::rewrite::{Context, flags, front_controller, has_option, is_on, refusal};
use super::sections::Section;
use crate::logic::{Condition, precedence};
use crate::model::Route;
use crate::source::{Directive, all_named};

impl Translator<'_, '_> {
    /// The routes for the per-directory rules. Only the rules of the deepest directory with any mod_rewrite directive
    /// run. A front controller's rule is added to `sections` as a `FallbackResource`.
    pub fn folder_rules(
        &mut self,
        mapping: &Mapping,
        folder: &Path,
        sections: &mut Vec<Section>,
    ) -> Vec<Route> {
        let has_rules = |section: &&Section| all_named(&section.directives, "rewrite*").next().is_some();
        let owners: Vec<Section> = sections.iter().skip(1).filter(has_rules).cloned().collect();
        let (mut routes, mut deeper) = (Vec::new(), Condition::NEVER);
        for (at, owner) in owners.iter().enumerate().rev() {
            let own = owner.folder.as_ref().zip(mapping.prefix.as_ref());
            let below = own.and_then(|(own, prefix)| Some((own.strip_prefix(folder).ok()?, prefix)));
            let Some((below, prefix)) = below else {
                routes.extend(self.stray_rules(owner));
                continue;
            };
            let prefix =
                format!("{}/", Path::new(prefix).join(below).display().to_string().trim_end_matches('/'));
            let is_above = |other: &&Section| {
                other.folder.as_ref().is_some_and(|above| folder.join(below).starts_with(above))
            };
            let mut above = owners[..=at].iter().rev().filter(is_above);
            let is_running = above.find_map(|other| is_on(&other.directives)).or(is_on(&self.all));
            let base = owner.directives.iter().rfind(|directive| directive.name == "rewritebase");
            let base = base.map_or(prefix.clone(), |base| format!("{}/", base.arg(0).trim_end_matches('/')));
            let root = folder.to_string_lossy().strip_suffix(mapping.bare_prefix()).map(PathBuf::from);
            let lineage = owners[..at].iter().filter(is_above).chain([owner]);
            let directives = lineage.fold(Vec::new(), |above, own| with_inherited(&own.directives, &above));
            let context = Context { prefix: Some(prefix.clone()), base, root };
            let mut rules =
                if is_running == Some(true) { self.rules(&directives, &context) } else { Vec::new() };
            let region = owner.when.without(&deeper);
            deeper = deeper.or(&owner.when);
            if let Some(script) = rules.last().and_then(|rule| front_controller(&rule.route, &prefix)) {
                rules.pop();
                let fallback = Directive::new("fallbackresource", vec![script], &mapping.source);
                sections.push(owner.with(region.clone(), vec![fallback]));
            }
            let rules = rules.into_iter().flat_map(|rule| {
                rule.route.within(&region).into_iter().map(move |route| (route, rule.goes_on))
            });
            routes.extend(precedence::once_each(rules.collect()));
        }
        routes
    }

    /// Reports rules that are above the root, before a proxy, or in a section that is not a plain directory. If one of
    /// them refuses requests, the section is closed.
    pub fn stray_rules(&self, owner: &Section) -> Vec<Route> {
        let reason = "Forecourt follows rules only in a host, or in a folder under its root";
        let mut guards = Vec::new();
        for rule in owner.directives.iter().filter(|directive| directive.name == "rewriterule") {
            if refusal(&flags(rule.arg(2))).is_some() {
                self.report.closed(&rule.source, reason);
                guards = Route::refusing(&owner.when);
            } else {
                self.report.lost(&rule.source, reason);
            }
        }
        guards
    }
}

/// A directory's directives, with those of the directory above where `RewriteOptions` asks for them.
fn with_inherited(own: &[Directive], above: &[Directive]) -> Vec<Directive> {
    let is_handed_down = |option| has_option(above, option) && !has_option(own, "ignoreinherit");
    if has_option(own, "inheritbefore") || is_handed_down("inheritdownbefore") {
        [above, own].concat()
    } else if has_option(own, "inherit") || is_handed_down("inheritdown") {
        [own, above].concat()
    } else {
        own.to_vec()
    }
}
