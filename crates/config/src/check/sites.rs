//! Checks sites and their routes, and turns the settings of each into a [`Layer`].

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use forecourt_wire::url::Scheme;

use super::handlers::{key, only_one, redirect_or_respond};
use crate::condition::Conditions;
use crate::cors::{Cors, CorsTable};
use crate::file::{ErrorPages, File, RouteKeys, RouteTable, Settings, SiteKeys, SiteTable};
use crate::layout::Layout;
use crate::problem::{Problem, closest};
use crate::rules::{ErrorPage, Layer, PoolChoice};
use crate::sites::Matcher;
use crate::value::{List, Short, Spanned, Statuses};
use crate::{
    AccessLogPlan, Certificate, CertificateFiles, Cgi, DocumentRoot, Handler, HostPattern, JobQueue,
    LogFormat, Names, PoolId, PoolPlan, Site, SiteSettings, Sites, Size, stamp,
};

const MAX_ERROR_PAGE: Size = Size(1 << 20);

/// Checks the sites one by one, and collects the pools, queues, CGI directories and files that they need.
pub struct SiteChecker<'a> {
    /// The named pools, sorted by name, and then one pool for each mount.
    pub pools: Vec<PoolPlan>,
    pub queues: Vec<Arc<JobQueue>>,
    pub cgi: Vec<Arc<Cgi>>,
    pub password_files: Vec<PathBuf>,
    pub private_paths: Vec<PathBuf>,
    /// The directory of the file in which the current site is written.
    pub(super) folder: &'a Path,
    /// The number of `rate` guards so far, from which each gets its ID.
    pub(super) rates: u32,
    named_pools: usize,
    own_cookies: Names,
    /// The result of [`stamp::of_pool`] for each pool, by name.
    applications: HashMap<String, u64>,
    trusted_proxies: Vec<String>,
    /// The error pages by path, so that each is read once however many sites name it.
    error_pages: HashMap<PathBuf, Arc<ErrorPage>>,
    state_dir: PathBuf,
    layout: &'a Layout<'a>,
    /// The top-level `access_log` and `access_log_format`.
    access_log: Option<AccessLogPlan>,
    log_format: LogFormat,
    /// Whether the current site may be broken, and the first thing that it was found to lack.
    is_tolerant: bool,
    fault: OnceCell<String>,
    has_tls: bool,
}

impl<'a> SiteChecker<'a> {
    pub fn new(file: &File, pools: Vec<PoolPlan>, layout: &'a Layout<'a>, has_tls: bool) -> Self {
        let (cgi, password_files, private_paths) = Default::default();
        let applications =
            file.pool.iter().map(|(name, pool)| (name.clone(), stamp::of_pool(pool.get_ref())));
        let folder = &*layout.main().folder;
        Self {
            named_pools: pools.len(),
            own_cookies: own_cookies(&pools),
            applications: applications.collect(),
            trusted_proxies: file.trusted_proxies.iter().map(ToString::to_string).collect(),
            error_pages: HashMap::default(),
            state_dir: folder.join(&file.state_dir),
            pools,
            cgi,
            password_files,
            private_paths,
            folder,
            queues: Vec::new(),
            rates: 0,
            layout,
            access_log: super::access_log(file, folder),
            log_format: file.access_log_format,
            is_tolerant: false,
            fault: OnceCell::new(),
            has_tls,
        }
    }

    pub fn sites(&mut self, tables: &[Spanned<SiteTable>]) -> Result<Sites, Problem> {
        if tables.is_empty() {
            return Err(Problem::at(0..0, "the file has no site")
                .help("add a `[[site]]` table with `hosts = [\"*\"]` and `pool = \"NAME\"`"));
        }
        let mut sites = Sites::default();
        for table in tables {
            let Some(hosts) = table.get_ref().hosts.as_ref().filter(|hosts| !hosts.get_ref().is_empty())
            else {
                return Err(Problem::at(table.span(), "this site has no hosts")
                    .help("add `hosts = [\"example.org\"]`, or `hosts = [\"*\"]` for any name"));
            };
            self.folder = &self.layout.file_at(table.span().start).folder;
            self.is_tolerant = self.layout.main().tolerance.covers(hosts.get_ref()[0].as_str());
            let own = self.own_settings(table.get_ref(), hosts.get_ref())?;
            sites
                .add(self.site(table, own)?)
                .map_err(|host| self.host_is_taken(&host, hosts.span(), tables))?;
        }
        sites.find_identity_headers();
        Ok(sites)
    }

    fn host_is_taken(&self, host: &HostPattern, span: Range<usize>, all: &[Spanned<SiteTable>]) -> Problem {
        let mut lists = all.iter().filter_map(|site| site.get_ref().hosts.as_ref());
        let first = lists.find(|list| list.get_ref().iter().any(|own| own.as_str() == host.as_str()));
        let other = self.layout.describe(first.map_or(0, |list| list.span().start));
        Problem::at(span, format!("`{host}` belongs to an earlier site already"))
            .help(format!("that site is at {other}"))
    }

    /// Deals with something that the current site names and the machine lacks. That is an error, unless the site may be
    /// broken. The caller then goes on with a stand-in, which no request will reach.
    pub(super) fn tolerate(&self, problem: Problem) -> Result<(), Problem> {
        if !self.is_tolerant {
            return Err(problem);
        }
        self.fault
            .get_or_init(|| format!("{}: {}", self.layout.describe(problem.start()), problem.message()));
        Ok(())
    }

    fn access_log(&mut self, path: &Option<PathBuf>, format: Option<LogFormat>) -> Option<AccessLogPlan> {
        let path = match path {
            None => self.access_log.as_ref()?.path.clone(),
            Some(path) if path.as_os_str().is_empty() => return None,
            Some(path) => {
                self.private_paths.push(self.folder.join(path));
                self.folder.join(path)
            }
        };
        Some(AccessLogPlan { path, format: format.unwrap_or(self.log_format) })
    }

    fn own_settings(&mut self, table: &SiteTable, hosts: &[HostPattern]) -> Result<SiteSettings, Problem> {
        let SiteKeys {
            applied_profile,
            tls,
            redirect_https,
            hsts,
            access_log,
            access_log_format,
            purge_path,
            purge_queries,
            secret_query,
            cron,
            views_api,
            write,
            // The caller checks these.
            hosts: _,
            route: _,
            // These have had their effect when the profile was written into the site.
            profile: _,
            observe_writes: _,
        } = table.own_keys();
        let scheme = if self.has_tls { Scheme::Https } else { Scheme::Http };
        let cron = cron.as_ref().map_or(Ok(None), |cron| {
            cron.get_ref().to_cron(scheme, hosts).map_err(|message| Problem::at(cron.span(), message))
        })?;
        for rule in write {
            rule.get_ref().check().map_err(|message| Problem::at(rule.span(), message))?;
        }
        Ok(SiteSettings {
            hosts: hosts.to_vec(),
            profile: applied_profile.clone(),
            certificate: self.certificate(tls)?,
            redirect_https: *redirect_https,
            hsts: hsts.as_ref().map(|hsts| hsts.to_header()),
            access_log: self.access_log(access_log, *access_log_format),
            fault: None,
            purge_path: purge_path.clone(),
            purge_queries: purge_queries.unwrap_or_default(),
            secret_query: Names(
                secret_query.iter().cloned().chain(super::jobs::result_parameter(table)).collect(),
            ),
            cron,
            has_audit: table.cache.has_audit()
                || table.route.iter().any(|route| route.get_ref().cache.has_audit()),
            views_api: views_api.as_ref().map(|api| api.0.clone()),
            writes: write.iter().map(|rule| rule.get_ref().clone()).collect(),
        })
    }

    fn site(&mut self, table: &Spanned<SiteTable>, own: SiteSettings) -> Result<Site, Problem> {
        let layer = self.layer(table.get_ref().settings(), &Matcher::default())?;
        let trusted_proxies = (!self.trusted_proxies.is_empty()).then(|| self.trusted_proxies.join(" "));
        let layer = Layer { own_cookies: self.own_cookies.clone(), trusted_proxies, ..layer };
        let routes: Vec<_> =
            table.get_ref().route.iter().map(|route| self.route(route, &layer)).collect::<Result<_, _>>()?;
        let layers = || routes.iter().map(|(_, layer)| &**layer).chain([&layer]);
        if layers().all(|layer| layer.handler.is_none()) {
            let example = self.pools.first().map_or("NAME", |pool| &pool.name);
            return Err(Problem::at(table.span(), "this site has no pool, and nothing else to answer with")
                .help(format!("add `pool = \"{example}\"`, or `root = \"public\"` for files")));
        }
        if layers().any(|own| {
            matches!(&own.pool, Some(Some(pool)) if pool.is_fastcgi)
                && !matches!(own.root.as_ref().or(layer.root.as_ref()), Some(Some(_)))
        }) {
            return Err(Problem::at(table.span(), "this site has a FastCGI pool, but no `root`")
                .help("add `root = \"FOLDER\"`, with the folder that holds the scripts"));
        }
        for own in layers().filter(|own| !matches!(own.handler, Some(Handler::Mount(_) | Handler::Cgi(_)))) {
            if let Some(Some(job)) = own.job.as_ref().or(layer.job.as_ref())
                && let Some(Some(pool)) = own.pool.as_ref().or(layer.pool.as_ref())
                && !self.can_stand_in(job, pool)
            {
                let (queue, pool) = (&job.queue.name, &pool.name);
                let message = format!("the pool of the queue `{queue}` cannot stand in for `{pool}`");
                return Err(Problem::at(table.span(), message).help("both must speak HTTP, or both FastCGI"));
            }
        }
        Ok(Site::new(SiteSettings { fault: self.fault.take(), ..own }, layer, routes))
    }

    fn certificate(&mut self, tls: &Option<Spanned<Certificate>>) -> Result<Certificate, Problem> {
        let Some(tls) = tls else { return Ok(Certificate::Auto) };
        if !self.has_tls {
            return Err(Problem::at(tls.span(), "this site has `tls`, but nothing listens for it")
                .help("put `listen_tls = [\"[::]:443\"]` at the top of the file"));
        }
        let Certificate::Files(files) = tls.get_ref() else { return Ok(tls.get_ref().clone()) };
        self.private_paths.push(self.folder.join(&files.key));
        Ok(Certificate::Files(CertificateFiles {
            cert: self.folder.join(&files.cert),
            key: self.folder.join(&files.key),
        }))
    }

    fn route(&mut self, table: &Spanned<RouteTable>, site: &Layer) -> Result<(Matcher, Box<Layer>), Problem> {
        let route = table.get_ref();
        // `add_route_handler` checks the keys that say what answers.
        let RouteKeys {
            path,
            pattern,
            extensions,
            when,
            unless,
            internal,
            alias,
            mount,
            cgi,
            origin_path: _,
            rewrite: _,
        } = route.own_keys();
        let has_conditions = !when.is_empty() || !unless.is_empty();
        if path.is_none() && pattern.is_none() && extensions.is_empty() && !has_conditions {
            return Err(Problem::at(table.span(), "this route does not say what it matches")
                .help("add `path`, `pattern`, `extensions` or `when`"));
        }
        let is_folder = alias.is_some() || mount.is_some() || cgi.is_some();
        let mut matcher = Matcher {
            line: self.layout.line_at(table.span().start),
            included_file: self.layout.included_at(table.span().start).map(|file| file.name.as_str().into()),
            path: path.as_ref().map(|path| if is_folder { path.as_folder() } else { path.clone() }),
            pattern: pattern.clone(),
            extensions: extensions.to_vec(),
            conditions: None,
        };
        let named_root = self.root(&when.root)?.or(self.root(&unless.root)?).flatten();
        let root = named_root.or(self.own_root(route, &matcher)?).or(site.root.clone().flatten());
        matcher.conditions = Conditions::new(when, unless, root).map(Arc::new);
        if let Some(conditions) = &matcher.conditions {
            conditions.check(&matcher).map_err(|message| Problem::at(table.span(), message))?;
        }
        let mut layer = self.layer(route.settings(), &matcher)?;
        self.add_route_handler(route, &matcher, &mut layer)?;
        layer.is_internal = *internal == Some(true);
        Ok((matcher, Box::new(layer)))
    }

    fn layer(&mut self, settings: Settings, matcher: &Matcher) -> Result<Layer, Problem> {
        let Settings { pool, root, index, fallback, redirect, respond, cors, job, error_page, plain, guards } =
            settings;
        let answers =
            [key("redirect", redirect), key("respond", respond), key("pool", pool).or(key("root", root))];
        let root = self.root(root)?;
        let named =
            |name: &Spanned<String>| (!name.get_ref().is_empty()).then(|| self.pool_named(name)).transpose();
        let pool = pool.as_ref().map(named).transpose()?;
        only_one(&answers)?;
        let serves = (root.is_some() || pool.is_some()).then_some(Handler::Serve);
        Ok(Layer {
            handler: redirect_or_respond(redirect, respond, matcher)?.or(serves),
            pool,
            root,
            index: index.as_ref().map(index_names).transpose()?,
            fallback: fallback.as_ref().map(fallback_path).transpose()?,
            plain,
            guards: self.guards(guards)?,
            cors: cors.as_ref().map(checked_cors).transpose()?,
            job: job.as_ref().map(|job| self.job(job)).transpose()?,
            error_pages: match error_page.as_ref().map(|pages| self.error_pages(pages)) {
                Some(Ok(pages)) => pages,
                Some(Err(problem)) => self.tolerate(problem).map(|()| Vec::new())?,
                None => Vec::new(),
            },
            branch: matcher.branch(),
            ..Layer::default()
        })
    }

    /// Checks a `root` key. `None` if it is not set, and `Some(None)` if it is empty, which turns files off.
    pub(super) fn root(
        &self,
        folder: &Option<Spanned<PathBuf>>,
    ) -> Result<Option<Option<DocumentRoot>>, Problem> {
        let Some(folder) = folder else { return Ok(None) };
        if folder.get_ref().as_os_str().is_empty() {
            return Ok(Some(None));
        }
        let folder = self.existing_folder((folder.get_ref(), folder.span()))?;
        Ok(Some(Some(DocumentRoot { folder, prefix: None })))
    }

    pub(super) fn existing_folder(&self, (path, span): (&PathBuf, Range<usize>)) -> Result<PathBuf, Problem> {
        let path = self.folder.join(path);
        let message = match std::fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => return Ok(path),
            Ok(_) => format!("{} is a file, not a folder", path.display()),
            Err(error) => format!("cannot use the folder {}: {error}", path.display()),
        };
        self.tolerate(Problem::at(span, message)).map(|()| path)
    }

    pub(super) fn pool_named(&self, name: &Spanned<String>) -> Result<PoolChoice, Problem> {
        let wanted = name.get_ref();
        let index =
            self.pools[..self.named_pools].binary_search_by(|pool| pool.name.cmp(wanted)).map_err(|_| {
                let help = match closest(wanted, self.pools.iter().map(|pool| pool.name.as_str())) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!("add a `[pool.{wanted}]` table with its `servers`"),
                };
                Problem::at(name.span(), format!("no pool is named `{wanted}`")).help(help)
            })?;
        if !self.pools[index].takes_requests() {
            return Err(Problem::at(name.span(), format!("the pool `{wanted}` takes no requests"))
                .help("its `protocol` is \"other\""));
        }
        Ok(PoolChoice {
            id: PoolId(index),
            name: wanted.clone(),
            is_fastcgi: self.pools[index].is_fastcgi(),
            application: self.applications.get(wanted).copied().unwrap_or_default(),
        })
    }

    fn error_pages(
        &mut self,
        pages: &Spanned<ErrorPages>,
    ) -> Result<Vec<(Statuses, Arc<ErrorPage>)>, Problem> {
        let load = |(statuses, path): (&Statuses, &PathBuf)| {
            let path = self.folder.join(path);
            if let Some(page) = self.error_pages.get(&path) {
                return Ok((statuses.clone(), page.clone()));
            }
            let page = read_error_page(&path, &self.state_dir).map_err(|error| {
                Problem::at(pages.span(), format!("cannot use {} as an error page: {error}", path.display()))
            })?;
            Ok((statuses.clone(), self.error_pages.entry(path).or_insert(Arc::new(page)).clone()))
        };
        pages.get_ref().0.iter().map(load).collect()
    }
}

/// The names of the sticky cookies that Forecourt sets itself.
fn own_cookies(pools: &[PoolPlan]) -> Names {
    let ours = pools.iter().filter_map(|pool| pool.sticky.as_ref()).filter(|sticky| sticky.set);
    let names: BTreeSet<_> = ours.map(|sticky| &sticky.cookie).collect();
    Names(names.into_iter().filter_map(|name| name.parse().ok()).collect())
}

/// Reads a page, unless it is a link by which the owner of its folder could publish somebody else's file.
fn read_error_page(path: &Path, state_dir: &Path) -> std::io::Result<ErrorPage> {
    // A link among the folders cannot change the file's name, and so cannot choose a secret.
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(std::io::ErrorKind::IsADirectory)?;
    let named = Path::new(".").join(folder).canonicalize()?.join(name);
    let found = crate::FollowedPath::new(&named)?;
    if !found.has_only_links_of(found.target.metadata()?.uid()) {
        return Err(std::io::Error::other("it is a symbolic link to a file of another user"));
    }
    let real = found.path().read_link()?;
    if real != named
        && !path.starts_with(state_dir)
        && state_dir.canonicalize().is_ok_and(|state| real.starts_with(state))
    {
        return Err(std::io::Error::other("it is a symbolic link into `state_dir`"));
    }
    let content = crate::read_limited(&found.path(), MAX_ERROR_PAGE.0)?;
    let media_type = match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => "application/json",
        Some("txt") => "text/plain; charset=utf-8",
        _ if str::from_utf8(&content).is_ok() => "text/html; charset=utf-8",
        _ => "text/html",
    };
    Ok(ErrorPage { media_type, content: content.into() })
}

fn checked_cors(table: &Spanned<Short<CorsTable>>) -> Result<Option<Arc<Cors>>, Problem> {
    let cors = table.get_ref().check().map_err(|message| Problem::at(table.span(), message))?;
    Ok(cors.map(Arc::new))
}

fn index_names(list: &Spanned<List<String>>) -> Result<Vec<String>, Problem> {
    let names = list.get_ref();
    match names.iter().find(|name| name.is_empty() || name.contains(['/', ' ']) || name.starts_with('.')) {
        Some(name) => Err(Problem::at(list.span(), format!("`{name}` is not the name of an index file"))
            .help("write [\"index.php\", \"index.html\"]")),
        None => Ok(names.to_vec()),
    }
}

fn fallback_path(path: &Spanned<String>) -> Result<String, Problem> {
    let text = path.get_ref();
    if text.contains("/.") || text.contains(['?', '$']) || text.starts_with('.') {
        return Err(Problem::at(path.span(), format!("`{text}` is not the path of a file under `root`"))
            .help("write \"/index.php\", or \"\" for none. The query is kept by itself"));
    }
    Ok(if text.is_empty() || text.starts_with('/') { text.clone() } else { format!("/{text}") })
}
