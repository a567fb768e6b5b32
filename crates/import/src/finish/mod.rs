//! Turns the model's servers into sites, and prints the configuration file.

mod chain;
mod cors;
mod fail_closed;
mod front;
mod profile;
mod sites;
mod tidy;
mod write;

use ipnet::IpNet;

use crate::logic::networks;
use crate::model::{Model, Route, Settings};
use crate::report::{Reporter, SourceLine};

/// A site, on its way to becoming a `[[site]]` table.
#[derive(Clone, Default)]
struct Site {
    hosts: Vec<String>,
    source: SourceLine,
    settings: Settings,
    routes: Vec<Route>,
    notes: Vec<String>,
    mentions_wordpress: bool,
}

/// The text of the new file. `files` are the names of the imported files, and `ports` are those of [`crate::Options`].
pub fn finish(mut model: Model, files: &[&str], ports: &[u16], report: &Reporter) -> String {
    chain::place_varnish(&mut model, report);
    let front = front::choose(&model, ports, report);
    let mut notes = [model.notes.clone(), report.take_comments()].concat();
    let mut sites = sites::gather(&model, &front, report);
    notes.extend(report.take_comments());
    for site in &mut sites {
        fail_closed::settle(site, report);
        cors::settle(site, report);
        profile::choose(site, &model, report);
        tidy::tidy(site, &model);
        site.notes.extend(report.take_comments());
    }
    if sites.is_empty() {
        let source =
            SourceLine { file: files.first().copied().unwrap_or_default().into(), line: 1, text: "".into() };
        report.note(&source, "nothing in these files takes requests, so the one site answers 503");
        let notes = report.take_comments();
        let settings = Settings::status(503);
        sites.push(Site { hosts: vec!["*".into()], settings, notes, ..Site::default() });
    }
    let mut top = model.top.clone();
    let trusted: Vec<_> = front.servers.iter().flat_map(|server| server.trusts.clone()).collect();
    let purgers = networks::without(&model.purge_from, &networks::loopback());
    let shown = |list: &[IpNet]| list.iter().map(networks::show).collect();
    let lists: [(_, Vec<String>); _] = [
        ("listen", front.addresses(false)),
        ("listen_tls", front.addresses(true)),
        ("trusted_proxies", shown(&trusted)),
        ("purge_from", shown(&purgers)),
    ];
    for (key, list) in lists {
        list.into_iter().for_each(|member| top.push(key, member));
    }
    if !trusted.is_empty() {
        top.set("proxy_protocol", front.proxy_protocol());
    }
    write::file(files, &notes, &top, &model.pools, &sites)
}
