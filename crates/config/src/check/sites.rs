//! Checking sites and their routes.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use forecourt_wire::url::Scheme;
use toml::Spanned;

use crate::condition::Conditions;
use crate::file::{ErrorPages, File, RouteTable, Settings, SiteTable};
use crate::problem::{Problem, closest};
use crate::rules::{ErrorPage, Layer, PoolChoice};
use crate::sites::Matcher;
use crate::value::Statuses;
use crate::{
    Certificate, CertificateFiles, Cgi, DocumentRoot, Handler, HostPattern, JobQueue, Names, PoolId,
    PoolPlan, Site, SiteSettings, Sites, Size, stamp,
};

const MAX_ERROR_PAGE: Size = Size(1 << 20);

/// It gathers what the sites need besides themselves.
pub struct SiteChecker<'a> {
    /// First the named ones, sorted, and then one for each mount.
    pub pools: Vec<PoolPlan>,
    pub queues: Vec<Arc<JobQueue>>,
    pub cgi: Vec<Arc<Cgi>>,
    pub password_files: Vec<PathBuf>,
    pub private_paths: Vec<PathBuf>,
    pub(super) folder: &'a Path,
    pub(super) rates: u32,
    named_pools: usize,
    own_cookies: Names,
    /// By the pool's name: see [`stamp::of_pool`].
    applications: HashMap<String, u64>,
    trusted_proxies: Vec<String>,
    /// Each is read once, however many sites name it.
    error_pages: HashMap<PathBuf, Arc<ErrorPage>>,
    line_ends: Vec<usize>,
    has_tls: bool,
}

impl<'a> SiteChecker<'a> {
    pub fn new(file: &File, pools: Vec<PoolPlan>, folder: &'a Path, text: &str, has_tls: bool) -> Self {
        let (cgi, password_files, private_paths) = Default::default();
        let line_ends = text.match_indices('\n').map(|(at, _)| at).chain([text.len()]).collect();
        Self {
            named_pools: pools.len(),
            own_cookies: own_cookies(&pools),
            applications: file
                .pool
                .iter()
                .map(|(name, pool)| (name.clone(), stamp::of_pool(pool.get_ref())))
                .collect(),
            trusted_proxies: file.trusted_proxies.iter().map(ToString::to_string).collect(),
            error_pages: HashMap::default(),
            pools,
            cgi,
            password_files,
            private_paths,
            folder,
            queues: Vec::new(),
            rates: 0,
            line_ends,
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
            let hosts =
                table.get_ref().hosts.as_ref().filter(|hosts| !hosts.get_ref().is_empty()).ok_or_else(
                    || {
                        Problem::at(table.span(), "this site has no hosts")
                            .help("add `hosts = [\"example.org\"]`, or `hosts = [\"*\"]` for any name")
                    },
                )?;
            let own = self.own_settings(table.get_ref(), hosts.get_ref())?;
            sites.add(self.site(table, own)?).map_err(|host| {
                Problem::at(hosts.span(), format!("`{host}` belongs to an earlier site already"))
            })?;
        }
        Ok(sites)
    }

    fn own_settings(&mut self, table: &SiteTable, hosts: &[HostPattern]) -> Result<SiteSettings, Problem> {
        let scheme = if self.has_tls { Scheme::Https } else { Scheme::Http };
        let cron = table.cron.as_ref().map_or(Ok(None), |cron| {
            cron.get_ref().to_cron(scheme, hosts).map_err(|message| Problem::at(cron.span(), message))
        })?;
        for write in &table.write {
            write.get_ref().check().map_err(|message| Problem::at(write.span(), message))?;
        }
        Ok(SiteSettings {
            hosts: hosts.to_vec(),
            profile: table.applied_profile.clone(),
            certificate: self.certificate(table)?,
            redirect_https: table.redirect_https,
            hsts: table.hsts.as_ref().map(|hsts| hsts.to_header()),
            purge_path: table.purge_path.clone(),
            purge_queries: table.purge_queries.unwrap_or_default(),
            secret_query: super::jobs::secret_query(table),
            cron,
            views_api: table.views_api.as_ref().map(|api| api.0.clone()),
            writes: table.write.iter().map(|write| write.get_ref().clone()).collect(),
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
        Ok(Site::new(own, layer, routes))
    }

    fn certificate(&mut self, site: &SiteTable) -> Result<Certificate, Problem> {
        let Some(tls) = &site.tls else { return Ok(Certificate::Auto) };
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
        let has_conditions = !route.when.is_empty() || !route.unless.is_empty();
        if route.path.is_none() && route.pattern.is_none() && route.extensions.is_empty() && !has_conditions {
            return Err(Problem::at(table.span(), "this route does not say what it matches")
                .help("add `path`, `pattern`, `extensions` or `when`"));
        }
        let is_folder = route.alias.is_some() || route.mount.is_some() || route.cgi.is_some();
        let line = self.line_ends.partition_point(|end| *end < table.span().start) + 1;
        let mut matcher = Matcher {
            line: (line <= self.line_ends.len()).then_some(line),
            path: route.path.as_ref().map(|path| if is_folder { path.as_folder() } else { path.clone() }),
            pattern: route.pattern.clone(),
            extensions: route.extensions.to_vec(),
            conditions: None,
        };
        let named_root = self.root(&route.when.root)?.or(self.root(&route.unless.root)?).flatten();
        let root = named_root.or(self.own_root(route, &matcher)?).or(site.root.clone().flatten());
        matcher.conditions = Conditions::new(&route.when, &route.unless, root).map(Arc::new);
        if let Some(conditions) = &matcher.conditions {
            conditions.check(&matcher).map_err(|message| Problem::at(table.span(), message))?;
        }
        let mut layer = self.layer(route.settings(), &matcher)?;
        self.add_route_handler(route, &matcher, &mut layer)?;
        Ok((matcher, Box::new(layer)))
    }

    fn layer(&mut self, settings: Settings, matcher: &Matcher) -> Result<Layer, Problem> {
        let root = self.root(settings.root)?;
        let pool =
            |name: &Spanned<String>| (!name.get_ref().is_empty()).then(|| self.pool_named(name)).transpose();
        let pool = settings.pool.as_ref().map(pool).transpose()?;
        Ok(Layer {
            place: None,
            handler: super::handlers::shared(&settings, matcher)?
                .or((root.is_some() || pool.is_some()).then_some(Handler::Serve)),
            pool,
            root,
            index: settings
                .index
                .as_ref()
                .map(|names| index_names(names.get_ref(), names.span()))
                .transpose()?,
            fallback: settings.fallback.as_ref().map(fallback).transpose()?,
            follow_symlinks: *settings.follow_symlinks,
            scripts: *settings.scripts,
            site_path: settings.site_path.clone(),
            prefix: settings.origin_prefix.clone(),
            guards: self.guards(&settings)?,
            job: settings.job.as_ref().map(|job| self.job(job)).transpose()?,
            count: *settings.count,
            count_query: settings.count_query.as_ref().map(|names| Names(names.to_vec())),
            compress: *settings.compress,
            max_body: *settings.max_body,
            request_headers: settings.request_headers.clone(),
            response_headers: settings.response_headers.clone(),
            expires: settings.expires.map(|span| span.0),
            content_type: settings.content_type.clone(),
            error_pages: settings
                .error_page
                .as_ref()
                .map_or(Ok(Vec::new()), |pages| self.error_pages(pages))?,
            cache: settings.cache.clone(),
            assets: settings.assets.clone(),
            asset_routes: String::new(),
            own_cookies: Names::default(),
            learned_cookies: Default::default(),
            trusted_proxies: None,
            site_digest: 0,
            origin_path: None,
            branch: matcher.branch(),
            vary: Vec::new(),
        })
    }

    /// An empty name says that there is none.
    pub(super) fn root(
        &self,
        folder: &Option<Spanned<PathBuf>>,
    ) -> Result<Option<Option<DocumentRoot>>, Problem> {
        let Some(folder) = folder else { return Ok(None) };
        if folder.get_ref().as_os_str().is_empty() {
            return Ok(Some(None));
        }
        Ok(Some(Some(DocumentRoot {
            folder: self.existing_folder((folder.get_ref(), folder.span()))?,
            prefix: None,
        })))
    }

    pub(super) fn existing_folder(
        &self,
        (path, place): (&PathBuf, Range<usize>),
    ) -> Result<PathBuf, Problem> {
        let path = self.folder.join(path);
        match std::fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => Ok(path),
            Ok(_) => Err(Problem::at(place, format!("{} is a file, not a folder", path.display()))),
            Err(error) => {
                Err(Problem::at(place, format!("cannot use the folder {}: {error}", path.display())))
            }
        }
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
            let page = read_error_page(&path).map_err(|error| {
                Problem::at(pages.span(), format!("cannot use {} as an error page: {error}", path.display()))
            })?;
            Ok((statuses.clone(), self.error_pages.entry(path).or_insert(Arc::new(page)).clone()))
        };
        pages.get_ref().0.iter().map(load).collect()
    }
}

fn own_cookies(pools: &[PoolPlan]) -> Names {
    let ours = pools.iter().filter_map(|pool| pool.sticky.as_ref()).filter(|sticky| sticky.set);
    let names: BTreeSet<_> = ours.map(|sticky| &sticky.cookie).collect();
    Names(names.into_iter().filter_map(|name| name.parse().ok()).collect())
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

fn index_names(names: &[String], place: Range<usize>) -> Result<Vec<String>, Problem> {
    match names.iter().find(|name| name.is_empty() || name.contains(['/', ' ']) || name.starts_with('.')) {
        Some(name) => Err(Problem::at(place, format!("`{name}` is not the name of an index file"))
            .help("write [\"index.php\", \"index.html\"]")),
        None => Ok(names.to_vec()),
    }
}

fn fallback(path: &Spanned<String>) -> Result<String, Problem> {
    let text = path.get_ref();
    if text.contains("/.") || text.contains(['?', '$']) || text.starts_with('.') {
        return Err(Problem::at(path.span(), format!("`{text}` is not the path of a file under `root`"))
            .help("write \"/index.php\", or \"\" for none. The query is kept by itself"));
    }
    Ok(if text.is_empty() || text.starts_with('/') { text.clone() } else { format!("/{text}") })
}
