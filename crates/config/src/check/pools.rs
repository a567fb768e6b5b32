//! Checks the `[pool.NAME]` tables: their servers, and how requests are shared among those.

use std::ops::RangeInclusive;
use std::path::Path;

use forecourt_wire::url;

use super::{nodes, timeout, workers};
use crate::apps::{Plone, plone};
use crate::file::File;
use crate::layout::Layout;
use crate::pool::MAX_WEIGHT;
use crate::pool::PoolTable;
use crate::problem::Problem;
use crate::value::{List, Short, Spanned};
use crate::{
    Endpoint, Health, PoolPlan, PoolServer, Protocol, QueueLimits, ServerAddress, Sticky, Tolerance,
};

const MAX_QUEUE: usize = 1_000_000;
const MAX_RETRIES: u32 = 10;

/// The file's pools and the companion pools of each Plone, sorted by name.
pub fn all(file: &File, layout: &Layout) -> Result<Vec<PoolPlan>, Problem> {
    let one = |(name, table): (&String, _)| pool(name, table, file, layout);
    let mut pools = file.pool.iter().map(one).collect::<Result<Vec<_>, _>>()?;
    let companions =
        |pool: &PoolPlan| Some(pool.plone.as_ref()?.companions(pool.group.as_ref()?, pool.nodes.is_some()));
    for companion in pools.iter().filter_map(companions).flatten().collect::<Vec<_>>() {
        if let Some(taken) = file.pool.get(&companion.name) {
            return Err(Problem::at(
                taken.span(),
                format!("a pool with `plone` needs the name `{}`", companion.name),
            ));
        }
        pools.push(companion);
    }
    pools.sort_by(|one, other| one.name.cmp(&other.name));
    workers::check_order(&pools, file)?;
    Ok(pools)
}

fn pool(name: &str, spanned: &Spanned<PoolTable>, file: &File, layout: &Layout) -> Result<PoolPlan, Problem> {
    let (span, table) = (spanned.span(), spanned.get_ref());
    let folder = &*layout.file_at(span.start).folder;
    let plone = plone::settings(table, folder)?;
    let health = table.health.as_ref().map(health).transpose()?.or(plone.as_ref().map(|_| Plone::health()));
    let (nodes, is_elsewhere) = (nodes::of_pool(table, file)?, nodes::is_elsewhere(table, file));
    let group = || workers::group(name, spanned, (health.as_ref(), plone.as_ref()), file, folder);
    let group = if is_elsewhere { None } else { group()? };
    // At a start the keeper finds out what is missing, and keeps trying until it is there.
    if group.is_some() && layout.main().tolerance == Tolerance::Strict {
        workers::check_paths(table, folder)?;
    }
    let has_workers = group.is_some() || is_elsewhere;
    let (servers, backups) = (servers(&table.servers, folder)?, servers(&table.backups, folder)?);
    if has_workers && !servers.is_empty() {
        return Err(Problem::at(table.servers.span(), format!("the pool `{name}` has workers of its own"))
            .help("leave `servers` out, or list them under `backups`"));
    }
    if !has_workers && servers.is_empty() {
        return Err(Problem::at(span, format!("the pool `{name}` has no servers"))
            .help("add `servers = [\"http://127.0.0.1:8080\"]`, or a `command` that runs one"));
    }
    if let Some(both) = backups.iter().find(|backup| servers.iter().any(|own| own.address == backup.address))
    {
        return Err(Problem::at(table.backups.span(), format!("`{}` is in `servers` too", both.address)));
    }
    let max_active =
        table.max_active.as_ref().map(|cap| within(cap, 1..=1_000_000, "max_active")).transpose()?;
    let max_active = max_active
        .or(table.php.as_ref().map(|php| php.get_ref().children))
        .or(plone.as_ref().map(|plone| plone.threads));
    let eject = table.eject.or(plone.as_ref().map(|_| Plone::eject())).unwrap_or_default();
    let plone = if is_elsewhere { None } else { plone };
    let pool = PoolPlan {
        name: name.to_owned(),
        included_file: layout.included_at(span.start).map(|file| file.path()),
        servers,
        backups,
        balance: table.balance,
        max_active,
        queue: queue(&table.queue)?,
        sticky: table.sticky.as_ref().map(sticky).transpose()?,
        health,
        eject,
        slow_start: table.slow_start.0,
        retries: within(&table.retries, 0..=MAX_RETRIES, "retries")?,
        spool: table.spool.unwrap_or(max_active.is_some() || has_workers),
        warm: table.warm.as_ref().map(workers::warm).transpose()?,
        connect_timeout: timeout(&table.connect_timeout)?,
        timeout: timeout(&table.timeout)?,
        stream_timeout: timeout(&table.stream_timeout)?,
        ca: table.ca.as_ref().map(|path| folder.join(path)),
        tls_name: table.tls_name.as_ref().map(|name| name.get_ref().to_string()),
        tls_verify: table.tls_verify.unwrap_or(true),
        script_root: table.script_root.clone(),
        group,
        pending_purges: plone.as_ref().map(Plone::pending_purges),
        plone,
        nodes,
    };
    if pool.is_fastcgi() && (pool.speaks(Protocol::Http) || pool.speaks(Protocol::Https)) {
        return Err(Problem::at(span, format!("the pool `{name}` has both FastCGI and HTTP servers"))
            .help("give each kind a pool of its own"));
    }
    if let Some(tls_name) = &table.tls_name {
        if tls_name.get_ref().as_str().contains('*') {
            return Err(Problem::at(tls_name.span(), "`tls_name` is one name, and cannot have a `*`"));
        }
        if !pool.speaks(Protocol::Https) {
            return Err(Problem::at(tls_name.span(), format!("the pool `{name}` has no HTTPS server"))
                .help("write its servers with https://, or leave `tls_name` out"));
        }
    }
    Ok(pool)
}

fn servers(list: &Spanned<List<Short<PoolServer>>>, folder: &Path) -> Result<Vec<PoolServer>, Problem> {
    let mut servers: Vec<PoolServer> = Vec::new();
    for Short(PoolServer { address, weight }) in list.get_ref().iter() {
        let address = with_absolute_path(address, folder);
        if servers.iter().any(|earlier| earlier.address == address) {
            return Err(Problem::at(list.span(), format!("`{address}` is listed twice"))
                .help(format!("to give it more, write {{ address = \"{address}\", weight = 2 }}")));
        }
        let weight = within(&Spanned::new(list.span(), *weight), 1..=MAX_WEIGHT, "weight")?;
        servers.push(PoolServer { address, weight });
    }
    Ok(servers)
}

/// The address with a relative socket path resolved against the file's directory.
pub(super) fn with_absolute_path(address: &ServerAddress, folder: &Path) -> ServerAddress {
    match &address.endpoint {
        Endpoint::Unix(path) => ServerAddress { endpoint: Endpoint::Unix(folder.join(path)), ..*address },
        Endpoint::Tcp(_) => address.clone(),
    }
}

fn queue(queue: &Spanned<QueueLimits>) -> Result<QueueLimits, Problem> {
    let QueueLimits { size, timeout: wait } = *queue.get_ref();
    within(&Spanned::new(queue.span(), size), 0..=MAX_QUEUE, "queue.size")?;
    timeout(&Spanned::new(queue.span(), wait)).map(|_| *queue.get_ref())
}

fn sticky(table: &Spanned<Short<Sticky>>) -> Result<Sticky, Problem> {
    let Short(sticky) = table.get_ref();
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"*&^()<>@,;:\\\"/[]?={}".contains(&byte);
    let name =
        if sticky.set { &sticky.cookie } else { sticky.cookie.strip_suffix('*').unwrap_or(&sticky.cookie) };
    if name.is_empty() || !name.bytes().all(is_plain) {
        return Err(Problem::at(table.span(), format!("`{}` is not a cookie's name", sticky.cookie)));
    }
    Ok(sticky.clone())
}

fn health(table: &Spanned<Short<Health>>) -> Result<Health, Problem> {
    let (span, Short(health)) = (table.span(), table.get_ref());
    if !is_path(&health.path) {
        return Err(Problem::at(span, format!("`{}` is not a path", health.path))
            .help("write one such as \"/ok\", with any space as %20"));
    }
    if let Some(host) = health.host.as_ref().filter(|host| !url::is_authority(host.as_bytes())) {
        return Err(Problem::at(span, format!("`{host}` is not a host")));
    }
    if health.every.0.as_millis() < 100 {
        return Err(Problem::at(span, "`health.every` must be at least 100ms"));
    }
    timeout(&Spanned::new(span.clone(), health.timeout))?;
    within(&Spanned::new(span.clone(), health.rise), 1..=100, "health.rise")?;
    within(&Spanned::new(span.clone(), health.fall), 1..=100, "health.fall")?;
    within(&Spanned::new(span, health.fails_from), 300..=1000, "health.fails_from")?;
    Ok(health.clone())
}

pub(super) fn is_path(text: &str) -> bool {
    text.starts_with('/') && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The number, or an error that names the key and its range.
pub(crate) fn within<T: Copy + PartialOrd + std::fmt::Display>(
    number: &Spanned<T>,
    range: RangeInclusive<T>,
    key: &str,
) -> Result<T, Problem> {
    Some(*number.get_ref()).filter(|number| range.contains(number)).ok_or_else(|| {
        Problem::at(number.span(), format!("`{key}` must be from {} to {}", range.start(), range.end()))
    })
}
