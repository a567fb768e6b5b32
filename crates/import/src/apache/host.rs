//! Builds one virtual host's routes, in the order of Apache's request phases.

use std::path::Path;

use super::Translator;
use super::access::AccessRules;
use super::conf::{DirConfig, SetHandler};
use super::mappings::{MappedTo, Mapping};
use super::rewrite::{Context, is_on};
use super::sections::Section;
use crate::logic::precedence::{self, Block, within};
use crate::logic::{Case, Condition, Pattern, Subject, indexes};
use crate::model::{NewUrl, Route, Settings, UrlPart, only_for_files};
use crate::report::SourceLine;
use crate::source::Error;

const MAX_PARTITIONS: usize = 2000;

/// Some of a mapping's requests, and the merged sections for them. A request belongs to the first partition that it
/// matches.
struct Partition {
    when: Case,
    conf: DirConfig,
    notes: Vec<String>,
}

impl Translator<'_, '_> {
    /// The routes of the virtual host that is being read.
    pub fn routes(&mut self, source: &SourceLine) -> Result<Vec<Route>, Error> {
        self.php_pass = None;
        let all = self.all.clone();
        let rules = if is_on(&all) == Some(true) { self.rules(&all, &Context::server()) } else { Vec::new() };
        let as_mapping = |rule: &super::rewrite::Rule| {
            let target = MappedTo::Proxy(rule.url.clone()?);
            Some(Mapping {
                when: rule.route.when.clone().into(),
                prefix: None,
                target,
                handler: Route::default(),
                source: source.clone(),
            })
        };
        let proxies: Vec<_> = rules.iter().filter_map(as_mapping).chain(self.proxy_mappings()).collect();
        let mut first: Vec<_> =
            proxies.iter().flat_map(|mapping| mapping.handler.within(&mapping.when)).collect();
        let (own, inherited): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|directive| self.own.contains(&directive.source));
        first.extend(self.redirects(&[own, inherited].concat()));
        let is_final = |route: &Route| route.when.is_always() && route.answers();
        let has_files = !first.iter().chain(rules.iter().map(|rule| &rule.route)).any(is_final);
        let mappings = [proxies, if has_files { self.file_mappings(source) } else { Vec::new() }].concat();
        let (mut blocks, mut redirects, mut later, mut aliased) =
            (Vec::new(), Vec::new(), Vec::new(), Condition::NEVER);
        let mut before_proxies = Vec::new();
        for mapping in &mappings {
            let mut sections = self.sections(mapping, source)?;
            let here = mapping.when.without(&aliased);
            for section in sections.iter().skip(1) {
                let own = within(&here.and(&section.when), &self.redirects(&section.directives));
                // A section's redirects come late, but still before a proxy is asked.
                match mapping.target {
                    MappedTo::Proxy(_) => before_proxies.extend(own),
                    _ => redirects.extend(own),
                }
            }
            if let MappedTo::Folder(folder) = &mapping.target {
                later.extend(within(&here, &self.folder_rules(mapping, folder, &mut sections)));
                aliased = aliased.or(&mapping.when);
            } else {
                for section in sections.iter().skip(1) {
                    later.extend(within(&here, &self.stray_rules(section)));
                }
            }
            let parts = self.parts(mapping, &sections)?;
            blocks.extend(self.blocks(mapping, &parts, &later));
        }
        if mappings.is_empty() {
            let mut conf = DirConfig::default();
            self.apply(&mut conf, &self.all, 0);
            first.extend(conf.routes());
        }
        let rules = rules.into_iter().map(|rule| (rule.route, rule.goes_on)).collect();
        let (rules, cyclic) = precedence::single_pass(rules, &[]);
        if !cyclic.is_empty() {
            self.report.lost(source, precedence::REWRITE_CYCLE);
        }
        indexes::spell_out(&mut blocks);
        Ok([
            self.sendfile_routes(),
            rules,
            before_proxies,
            first,
            redirects,
            later,
            precedence::first_wins(&blocks),
        ]
        .concat())
    }

    /// Partitions a mapping's requests. Each section splits the partitions that it covers only in part.
    fn parts(&self, mapping: &Mapping, sections: &[Section]) -> Result<Vec<Partition>, Error> {
        let whole =
            |when: &Case| Partition { when: when.clone(), conf: DirConfig::default(), notes: Vec::new() };
        let mut parts: Vec<_> = mapping.when.0.iter().map(whole).collect();
        for (at, section) in sections.iter().enumerate() {
            let mut split = Vec::new();
            for mut part in parts {
                let mut conf = part.conf.clone();
                let cases = section.when.and(&part.when.clone().into()).0;
                let ((), mut notes) = self.report.comments_on(|| {
                    if !cases.is_empty() {
                        self.apply(&mut conf, &section.directives, section.whole)
                    }
                });
                if at == 0 {
                    self.report.restore(std::mem::take(&mut notes));
                }
                let is_moot = conf == part.conf
                    || (conf.access == part.conf.access
                        && conf.forbids_php == part.conf.forbids_php
                        && self.stays_closed(&conf.access, &part.when, &sections[at + 1..]));
                if is_moot || section.when.0.iter().any(|case| part.when.implies(case)) {
                    if !is_moot || cases.iter().any(|case| part.when.implies(case)) {
                        part.conf = conf;
                    }
                    part.notes.extend(notes);
                } else {
                    split.extend(cases.into_iter().map(|when| Partition {
                        when,
                        conf: conf.clone(),
                        notes: std::mem::take(&mut notes),
                    }));
                }
                split.push(part);
            }
            if split.len() > MAX_PARTITIONS {
                let message = format!("its sections overlap in more than {MAX_PARTITIONS} ways");
                return Err(mapping.source.error(message));
            }
            parts = split;
        }
        Ok(parts)
    }

    /// Whether these requests are refused whatever the later sections say, so that their other settings do not matter.
    fn stays_closed(&self, access: &AccessRules, when: &Case, later: &[Section]) -> bool {
        let leaves_closed = |section: &Section| {
            let mut access = access.clone();
            access.take_from(&section.directives, section.whole);
            self.is_closed(&access)
        };
        let overlaps = |section: &&Section| section.when.0.iter().any(|case| case.overlaps(when));
        self.is_closed(access) && later.iter().filter(overlaps).all(leaves_closed)
    }

    fn is_closed(&self, access: &AccessRules) -> bool {
        let (guards, notes) = self.report.comments_on(|| self.guards(access));
        self.report.restore(notes);
        guards.iter().any(|guard| guard.when.is_always() && guard.settings.is_closed())
    }

    fn blocks(&mut self, mapping: &Mapping, parts: &[Partition], rules: &[Route]) -> Vec<Block> {
        let mut blocks = Vec::new();
        for part in parts {
            let waiting = self.report.take_comments();
            let mut settings = self.guards(&part.conf.access);
            let mut handlers = Vec::from_iter(self.other_scripts(mapping, part));
            let notes = [part.notes.clone(), self.report.take_comments()].concat();
            self.report.restore(waiting);
            // A `ForceType` comes before the type that a file's extension has.
            settings.extend(part.conf.routes());
            match (&mapping.target, &part.conf.set_handler) {
                (MappedTo::Proxy(_), _) => {}
                (_, SetHandler::Missing(status)) => handlers.push(Settings::status(*status).into()),
                (MappedTo::Scripts(_), _) => handlers.push(mapping.handler.clone()),
                (MappedTo::Folder(folder), _) => {
                    let files = self.files(mapping, folder, part, parts, rules);
                    settings.extend(only_for_files(part.conf.media.routes(), &files.settings));
                    handlers.extend(last_index(&part.conf, &files));
                    handlers.push(files);
                }
            }
            blocks.push(Block { when: part.when.clone(), handlers, settings, notes, is_transparent: false });
        }
        blocks
    }

    /// A 501 for the files that `SetHandler` ran as PHP although they are not named like scripts. They would otherwise be
    /// sent with their code.
    fn other_scripts(&self, mapping: &Mapping, part: &Partition) -> Option<Route> {
        let scripts = indexes::script_paths();
        let mut patterns =
            part.when.0.iter().filter(|test| test.holds).filter_map(|test| test.pattern_for(&Subject::Path));
        let goes_by_name = patterns.any(|pattern| pattern.as_path().is_none());
        if !matches!(part.conf.set_handler, SetHandler::Php(_))
            || !goes_by_name
            || part.when.implies(&scripts)
        {
            return None;
        }
        let refusal = self
            .report
            .unanswered(&mapping.source, "a section runs files as PHP whose names do not end in .php");
        Route::each(&Condition::from(scripts).not(), refusal).pop()
    }

    fn files(
        &mut self,
        mapping: &Mapping,
        folder: &Path,
        part: &Partition,
        parts: &[Partition],
        rules: &[Route],
    ) -> Route {
        let (conf, mut route) = (&part.conf, mapping.handler.clone());
        if conf.set_handler == SetHandler::Cgi {
            let reason = "Forecourt runs CGI scripts only in a folder of their own, as ScriptAlias does";
            self.report.lost(&mapping.source, reason);
            return Settings::status(501).into();
        }
        // Forecourt's PHP pool runs the scripts of a whole directory. In Apache, a section for those scripts decides.
        let script = |case: &Case| case.and(&Case::path(Pattern::of(r"/index\.php$")));
        let sample = script(&part.when).or_else(|| script(&parts.last()?.when)).unwrap_or_default();
        let for_scripts =
            parts.iter().find(|other| sample.implies(&other.when)).map_or(conf, |other| &other.conf);
        let leads_to_php =
            |route: &Route| route.settings.destination("rewrite").is_some_and(|to| to.contains(".php"));
        // A site's own file relies on the main configuration to set PHP up.
        let is_assumed = !self.preprocessor.is_whole_configuration()
            && (folder.join("index.php").is_file()
                || rules.iter().any(leads_to_php)
                || parts.iter().any(|other| {
                    let first_index = other.conf.index.iter().flatten().take(1);
                    other
                        .conf
                        .fallback
                        .iter()
                        .chain(&other.conf.last_index)
                        .chain(first_index)
                        .any(|name| name.ends_with(".php"))
                }));
        let adds_php = self.php_pass.is_some()
            || self.all.iter().any(|directive| {
                directive.has(&|inner| inner.name.starts_with("add") && inner.arg(0).contains("php"))
            });
        let server = parts.iter().find_map(|other| {
            if let SetHandler::Php(server) = &other.conf.set_handler { Some(server.clone()) } else { None }
        });
        let (server, runs) = match &for_scripts.set_handler {
            SetHandler::Php(own) => (Some(own.clone()), true),
            SetHandler::Unset if is_assumed || adds_php => (Some(server.flatten()), true),
            _ => (server, false),
        };
        let pool = server.and_then(|server| self.php_pool(server.as_deref(), &mapping.source));
        let mut index =
            conf.index.clone().unwrap_or_else(|| match self.preprocessor.is_whole_configuration() {
                true => vec!["index.html".into()],
                false => vec!["index.html".into(), "index.php".into(), "index.htm".into()],
            });
        index.retain(|name| pool.is_some() || !name.ends_with(".php"));
        let prefix = mapping.bare_prefix();
        let fallback = conf.fallback.as_deref().map(|path| path.strip_prefix(prefix).unwrap_or(path));
        if pool.is_some() {
            route.settings.set("scripts", runs && !for_scripts.forbids_php);
        }
        route.settings.set("pool", pool.unwrap_or_default());
        route.settings.set("index", index);
        route.settings.set("listing", conf.lists_folders && !conf.hides_names);
        route.settings.set("fallback", fallback.unwrap_or_default());
        route.settings.set("follow_symlinks", !conf.forbids_links);
        route
    }
}

/// The routes for an absolute path in `DirectoryIndex`.
fn last_index(conf: &DirConfig, files: &Route) -> Vec<Route> {
    let rewrite =
        |path: &String| NewUrl::new(&[UrlPart::Text(path.clone())], true).and_then(NewUrl::rewrite).ok();
    conf.last_index
        .as_ref()
        .and_then(rewrite)
        .map(|rewrite| indexes::last_resort(files, rewrite))
        .unwrap_or_default()
}
