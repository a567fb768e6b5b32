//! Turns the parsed tables into a [`Plan`].
//!
//! Parsing has already checked each value by itself. The checks here look at several values together, resolve names and
//! paths, and read the files that the configuration names.

mod acme;
mod cluster;
mod guards;
mod handlers;
mod jobs;
pub(crate) mod nodes;
pub(crate) mod pools;
mod sites;
pub(crate) mod workers;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use crate::file::{File, MAX_THREADS, TimeoutTable};
use crate::layout::Layout;
use crate::problem::Problem;
use crate::value::Spanned;
use crate::{AccessLogPlan, Networks, Plan, ProxyProtocol, Size, Span, Timeouts, alerts};
use sites::SiteChecker;

const MIN_MEMORY: Size = Size(16 << 20);
const MIN_DISK: Size = Size(1 << 20);

/// Checks a file whose profiles have been written out. It has the tables of the included files too.
pub fn plan(file: &File, layout: &Layout) -> Result<Plan, Problem> {
    let folder = &*layout.main().folder;
    let pools = pools::all(file, layout)?;
    let TimeoutTable { head, body, send, idle, stop, retire } = &file.timeouts;
    let [listen, listen_tls] = listen(file)?;
    let mut checker = SiteChecker::new(file, pools, layout, !listen_tls.is_empty());
    checker.add_queues(&file.queue)?;
    let sites = checker.sites(&file.site)?;
    let SiteChecker { pools, queues, cgi, password_files, mut private_paths, .. } = checker;
    let (state_dir, access_log) = (folder.join(&file.state_dir), access_log(file, folder));
    private_paths.extend(password_files.iter().chain([&state_dir]).cloned());
    private_paths.extend(access_log.as_ref().map(|log| log.path.clone()));
    let databases = pools.iter().filter_map(|pool| pool.plone.as_ref()?.postgres());
    private_paths.extend(databases.filter_map(|postgres| postgres.password_file.clone()));
    private_paths.extend(pools.iter().filter_map(|pool| pool.group.as_ref()?.launch.env_file.clone()));
    let cluster = file.cluster.as_ref().map(|table| cluster::plan(table, folder, &mut private_paths));
    Ok(Plan {
        admin: file.admin.check(&[&listen[..], &listen_tls].concat())?,
        alerts: file.alerts.as_ref().map(|table| alerts::check(table, folder)).transpose()?,
        proxy_protocol: proxy_protocol(file, &[&listen[..], &listen_tls].concat())?,
        listen,
        listen_tls,
        http3: file.http3,
        acme: acme::settings(&file.acme, folder, &mut private_paths)?,
        state_dir,
        user: file.user.as_ref().map(|user| user.get_ref().clone()),
        threads: threads(&file.threads)?,
        memory: at_least(&file.memory, MIN_MEMORY, "memory")?,
        disk: if file.disk.get_ref().0 == 0 { 0 } else { at_least(&file.disk, MIN_DISK, "disk")? },
        access_log,
        source: crate::Source::default(),
        trusted_proxies: Networks(file.trusted_proxies.to_vec()),
        purge_from: Networks(file.purge_from.to_vec()),
        min_upload_rate: file.min_upload_rate.0,
        timeouts: Timeouts {
            head: timeout(head)?,
            body: timeout(body)?,
            send: timeout(send)?,
            idle: timeout(idle)?,
            stop: stop.0,
            retire: retire.0,
        },
        cluster: cluster.transpose()?,
        nodes: nodes::plan(file, &pools)?,
        queues,
        sites,
        cgi,
        password_files,
        private_paths,
        pools,
    })
}

/// The top-level access log.
fn access_log(file: &File, folder: &Path) -> Option<AccessLogPlan> {
    let path = file.access_log.as_ref().filter(|path| !path.as_os_str().is_empty())?;
    Some(AccessLogPlan { path: folder.join(path), format: file.access_log_format })
}

/// The addresses for HTTP, and those for HTTPS.
fn listen(file: &File) -> Result<[Vec<SocketAddr>; 2], Problem> {
    let mut seen = Vec::new();
    for list in [&file.listen, &file.listen_tls] {
        for address in list.get_ref().iter().map(|listen| listen.0) {
            if address.port() != 0 && seen.contains(&address) {
                return Err(Problem::at(list.span(), format!("`{address}` is listed twice")));
            }
            seen.push(address);
        }
    }
    if seen.is_empty() {
        return Err(Problem::at(file.listen.span(), "there is no address to listen on")
            .help("put `listen = [\"127.0.0.1:8000\"]` at the top of the file"));
    }
    let for_tls = seen.split_off(file.listen.get_ref().len());
    Ok([seen, for_tls])
}

fn proxy_protocol(file: &File, addresses: &[SocketAddr]) -> Result<ProxyProtocol, Problem> {
    let Some(setting) = &file.proxy_protocol else { return Ok(ProxyProtocol::Guess) };
    if *setting.get_ref() != ProxyProtocol::Everywhere(false) && file.trusted_proxies.is_empty() {
        return Err(Problem::at(
            setting.span(),
            "a PROXY header is read only from `trusted_proxies`, which is empty",
        )
        .help("list your proxy's address there"));
    }
    // With port 0 the system chooses, so any port may turn out to be ours.
    let is_ours = |port: u16| addresses.iter().any(|address| [0, port].contains(&address.port()));
    if let ProxyProtocol::Ports(ports) = setting.get_ref()
        && let Some(port) = ports.iter().find(|port| !is_ours(**port))
    {
        return Err(Problem::at(
            setting.span(),
            format!("neither `listen` nor `listen_tls` has the port {port}"),
        ));
    }
    Ok(setting.get_ref().clone())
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
