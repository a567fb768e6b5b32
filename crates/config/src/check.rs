//! The checks that look at more than one value, and the plan that a file which passes them becomes.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use toml::Spanned;

use crate::file::{ErrorPages, File, MAX_THREADS, PoolTable, RouteTable, Settings, SiteTable};
use crate::problem::{Problem, closest};
use crate::rules::{ErrorPage, Layer};
use crate::sites::Matcher;
use crate::value::Statuses;
use crate::{Networks, Plan, PoolId, PoolPlan, ServerAddress, Site, Sites, Size, Span, Timeouts};

const MIN_MEMORY: Size = Size(16 << 20);
const MIN_DISK: Size = Size(1 << 20);
const MAX_ERROR_PAGE: Size = Size(1 << 20);

/// Relative paths start at `folder`.
pub fn plan(file: &File, folder: &Path) -> Result<Plan, Problem> {
    let pools: Vec<_> =
        file.pool.iter().map(|(name, table)| pool(name, table, folder)).collect::<Result<_, _>>()?;
    let timeouts = &file.timeouts;
    Ok(Plan {
        listen: listen(file)?,
        state_dir: folder.join(&file.state_dir),
        threads: threads(&file.threads)?,
        memory: at_least(&file.memory, MIN_MEMORY, "memory")?,
        disk: if file.disk.get_ref().0 == 0 { 0 } else { at_least(&file.disk, MIN_DISK, "disk")? },
        access_log: file.access_log.as_ref().map(|path| folder.join(path)),
        trusted_proxies: Networks(file.trusted_proxies.to_vec()),
        purge_from: Networks(file.purge_from.to_vec()),
        timeouts: Timeouts {
            head: timeout(&timeouts.head)?,
            body: timeout(&timeouts.body)?,
            send: timeout(&timeouts.send)?,
            idle: timeout(&timeouts.idle)?,
            stop: timeouts.stop.0,
        },
        sites: SiteChecker { pools: &pools, folder }.sites(&file.site)?,
        pools,
    })
}

fn listen(file: &File) -> Result<Vec<std::net::SocketAddr>, Problem> {
    let addresses: Vec<_> = file.listen.get_ref().iter().map(|listen| listen.0).collect();
    if addresses.is_empty() {
        return Err(Problem::at(file.listen.span(), "there is no address to listen on")
            .help("put `listen = [\"127.0.0.1:8000\"]` at the top of the file"));
    }
    match (0..)
        .zip(&addresses)
        .find(|(at, address)| address.port() != 0 && addresses[..*at].contains(address))
    {
        Some((_, address)) => Err(Problem::at(file.listen.span(), format!("`{address}` is listed twice"))),
        None => Ok(addresses),
    }
}

fn threads(threads: &Spanned<usize>) -> Result<usize, Problem> {
    Some(*threads.get_ref()).filter(|count| (1..=MAX_THREADS).contains(count)).ok_or_else(|| {
        Problem::at(threads.span(), format!("`threads` must be from 1 to {MAX_THREADS}"))
            .help("leave it out to get one for each core")
    })
}

fn at_least(size: &Spanned<Size>, least: Size, key: &str) -> Result<u64, Problem> {
    let Size(bytes) = *size.get_ref();
    if bytes >= least.0 {
        return Ok(bytes);
    }
    let problem = Problem::at(size.span(), format!("`{key}` must be at least {least}"));
    let lacks_unit = (1..=65_536).contains(&bytes);
    Err(if lacks_unit {
        problem.help(format!("a bare number is in bytes: did you mean \"{bytes}MB\"?"))
    } else {
        problem
    })
}

fn timeout(span: &Spanned<Span>) -> Result<Duration, Problem> {
    Some(span.get_ref().0).filter(|duration| !duration.is_zero()).ok_or_else(|| {
        Problem::at(span.span(), "a timeout cannot be zero")
            .help("every wait has a limit: choose a long one, such as \"1h\"")
    })
}

fn pool(name: &str, table: &Spanned<PoolTable>, folder: &Path) -> Result<PoolPlan, Problem> {
    let (place, table) = (table.span(), table.get_ref());
    if table.servers.is_empty() {
        return Err(Problem::at(place, format!("the pool `{name}` has no servers"))
            .help("add `servers = [\"http://127.0.0.1:8080\"]`"));
    }
    let placed = |server: &ServerAddress| match server {
        ServerAddress::Unix(path) => ServerAddress::Unix(folder.join(path)),
        ServerAddress::Tcp(_) => server.clone(),
    };
    Ok(PoolPlan {
        name: name.to_owned(),
        servers: table.servers.iter().map(placed).collect(),
        connect_timeout: timeout(&table.connect_timeout)?,
        timeout: timeout(&table.timeout)?,
        stream_timeout: timeout(&table.stream_timeout)?,
    })
}

struct SiteChecker<'a> {
    /// Sorted by name.
    pools: &'a [PoolPlan],
    folder: &'a Path,
}

impl SiteChecker<'_> {
    fn sites(&self, tables: &[Spanned<SiteTable>]) -> Result<Sites, Problem> {
        if tables.is_empty() {
            return Err(Problem::at(0..0, "the file has no site")
                .help("add a `[[site]]` table with `hosts = [\"*\"]` and `pool = \"NAME\"`"));
        }
        let mut sites = Sites::default();
        for table in tables {
            let hosts =
                table.get_ref().hosts.as_ref().filter(|hosts| !hosts.get_ref().is_empty()).ok_or_else(
                    || {
                        Problem::at(table.span(), "this site has no hosts")
                            .help("add `hosts = [\"example.org\"]`, or `hosts = [\"*\"]` for any name")
                    },
                )?;
            let site = table.get_ref();
            let layer = self.layer(site.settings())?;
            if layer.pool.is_none() {
                let example = self.pools.first().map_or("NAME", |pool| &pool.name);
                return Err(Problem::at(table.span(), "this site has no pool")
                    .help(format!("add `pool = \"{example}\"`")));
            }
            let routes = site.route.iter().map(|route| self.route(route)).collect::<Result<_, _>>()?;
            sites.add(Site::new(hosts.get_ref().to_vec(), site.purge_path.clone(), layer, routes)).map_err(
                |host| Problem::at(hosts.span(), format!("`{host}` belongs to an earlier site already")),
            )?;
        }
        Ok(sites)
    }

    fn route(&self, table: &Spanned<RouteTable>) -> Result<(Matcher, Layer), Problem> {
        let route = table.get_ref();
        if route.path.is_none() && route.pattern.is_none() && route.extensions.is_empty() {
            return Err(Problem::at(table.span(), "this route does not say what it matches")
                .help("add `path`, `pattern` or `extensions`"));
        }
        let matcher = Matcher {
            path: route.path.clone(),
            pattern: route.pattern.clone(),
            extensions: route.extensions.to_vec(),
        };
        Ok((matcher, self.layer(route.settings())?))
    }

    fn layer(&self, settings: Settings) -> Result<Layer, Problem> {
        Ok(Layer {
            pool: settings.pool.as_ref().map(|name| self.pool_named(name)).transpose()?,
            compress: *settings.compress,
            max_body: *settings.max_body,
            error_pages: settings
                .error_page
                .as_ref()
                .map_or(Ok(Vec::new()), |pages| self.error_pages(pages))?,
            cache: settings.cache.clone(),
        })
    }

    fn pool_named(&self, name: &Spanned<String>) -> Result<(PoolId, String), Problem> {
        let wanted = name.get_ref();
        let index = self.pools.binary_search_by(|pool| pool.name.cmp(wanted)).map_err(|_| {
            let help = match closest(wanted, self.pools.iter().map(|pool| pool.name.as_str())) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("add a `[pool.{wanted}]` table with its `servers`"),
            };
            Problem::at(name.span(), format!("no pool is named `{wanted}`")).help(help)
        })?;
        Ok((PoolId(index), wanted.clone()))
    }

    fn error_pages(&self, pages: &Spanned<ErrorPages>) -> Result<Vec<(Statuses, Arc<ErrorPage>)>, Problem> {
        let load = |(statuses, path): (&Statuses, &std::path::PathBuf)| {
            let path = self.folder.join(path);
            let page = read_error_page(&path).map_err(|error| {
                Problem::at(pages.span(), format!("cannot use {} as an error page: {error}", path.display()))
            })?;
            Ok((statuses.clone(), Arc::new(page)))
        };
        pages.get_ref().0.iter().map(load).collect()
    }
}

fn read_error_page(path: &Path) -> std::io::Result<ErrorPage> {
    let mut content = Vec::new();
    std::fs::File::open(path)?.take(MAX_ERROR_PAGE.0 + 1).read_to_end(&mut content)?;
    if content.len() as u64 > MAX_ERROR_PAGE.0 {
        return Err(std::io::Error::other(format!("it is larger than {MAX_ERROR_PAGE}")));
    }
    let media_type = match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => "application/json",
        Some("txt") => "text/plain; charset=utf-8",
        _ if str::from_utf8(&content).is_ok() => "text/html; charset=utf-8",
        _ => "text/html",
    };
    Ok(ErrorPage { media_type, content: content.into() })
}
