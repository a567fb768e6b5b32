//! Makes the relative paths of included files absolute, so that `check --print` can show all files as one.

use std::path::Path;

use toml::{Table, Value};

use crate::file::File;
use crate::layout::Layout;

/// The keys that hold a path. A `*` stands for every key of a table, and a list stands for each of its members.
const SITE_PATHS: &str = "access_log tls.cert tls.key";
const SETTING_PATHS: &str = "root error_page.* auth.htpasswd forward_auth.ca signed.secret_file";
const ROUTE_PATHS: &str = "alias mount.ca cgi.dir when.root unless.root";
const POOL_PATHS: &str =
    "dir env_file ca plone.dir plone.backup_dir plone.postgres.password_file plone.postgres.ca";
/// The keys that hold an address, which may be that of a unix socket.
const POOL_ADDRESSES: &str = "servers.address backups.address ready";

/// The tables of all files as one file, whose paths start at the main file's folder.
pub(crate) fn to_table(file: &File, layout: &Layout) -> Table {
    let mut all = Table::try_from(file).expect("what was read from TOML can be written as TOML");
    all.remove("include");
    for (index, site) in file.site.iter().enumerate() {
        let Some(source) = layout.included_at(site.span().start) else { continue };
        let (site, rebase) = (&mut all["site"][index], |path: &str| join(&source.folder, path));
        change_all(site, SITE_PATHS, &rebase);
        change_all(site, SETTING_PATHS, &rebase);
        if let Some(routes) = site.get_mut("route") {
            change_all(routes, SETTING_PATHS, &rebase);
            change_all(routes, ROUTE_PATHS, &rebase);
        }
    }
    for (name, table) in &file.pool {
        let Some(source) = layout.included_at(table.span().start) else { continue };
        let (pool, rebase) = (&mut all["pool"][name], |path: &str| join(&source.folder, path));
        change_all(pool, POOL_PATHS, &rebase);
        change_all(pool, POOL_ADDRESSES, &|address| match address.split_once("unix:") {
            Some((kind @ ("" | "fastcgi+"), path)) => format!("{kind}unix:{}", rebase(path)),
            _ => address.into(),
        });
        let has_workers = table.get_ref().command.is_some() || table.get_ref().runner().is_some();
        if has_workers && let Some(pool) = pool.as_table_mut() {
            pool.entry("dir").or_insert(source.folder.to_string_lossy().as_ref().into());
        }
    }
    all
}

/// An empty path turns its setting off, and stays empty.
fn join(folder: &Path, path: &str) -> String {
    if path.is_empty() { String::new() } else { folder.join(path).to_string_lossy().into() }
}

fn change_all(value: &mut Value, keys: &str, change_text: &dyn Fn(&str) -> String) {
    for key in keys.split(' ') {
        change(value, &key.split('.').collect::<Vec<_>>(), change_text);
    }
}

fn change(value: &mut Value, keys: &[&str], change_text: &dyn Fn(&str) -> String) {
    match (value, keys) {
        (Value::Array(all), _) => all.iter_mut().for_each(|one| change(one, keys, change_text)),
        (Value::String(text), []) => *text = change_text(text),
        (Value::Table(table), [wanted, rest @ ..]) => {
            for (_, inner) in table.iter_mut().filter(|(key, _)| key == wanted || *wanted == "*") {
                change(inner, rest, change_text);
            }
        }
        _ => {}
    }
}
