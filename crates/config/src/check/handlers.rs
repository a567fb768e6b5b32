//! Checks the keys that say what answers a request, and turns them into a [`Handler`].

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::Status;
use forecourt_wire::url::Url;

use super::sites::SiteChecker;
use crate::file::RouteTable;
use crate::handler::{CgiTable, MountTable, RedirectTable, RespondTable};
use crate::problem::Problem;
use crate::rules::{Layer, PoolChoice};
use crate::sites::Matcher;
use crate::template::UrlTemplate;
use crate::value::{PathPrefix, Short, Span, Spanned};
use crate::{Cgi, DocumentRoot, Handler, Mount, PoolId, PoolPlan, RouteTemplate};

const CGI_MAX_ACTIVE: usize = 8;
const CGI_TIMEOUT: Duration = Duration::from_secs(30);

/// The handler for `redirect` or `respond`, which a site can have as well as a route.
pub fn redirect_or_respond(
    redirect: &Option<Spanned<Short<RedirectTable>>>,
    respond: &Option<Spanned<Short<RespondTable>>>,
    matcher: &Matcher,
) -> Result<Option<Handler>, Problem> {
    if let Some(redirect) = redirect {
        let status = Status(redirect.get_ref().status.unwrap_or(301));
        if !status.is_redirect() {
            return Err(Problem::at(redirect.span(), format!("{status} is not a redirect's status"))
                .help("choose 301, 302, 303, 307 or 308"));
        }
        let to = route_template(&redirect.get_ref().to, matcher, true, redirect.span())?;
        return Ok(Some(Handler::Redirect(to, status)));
    }
    let Some(respond) = respond else { return Ok(None) };
    let (status, body) = (Status(respond.get_ref().status.unwrap_or(200)), &respond.get_ref().body);
    if !(200..600).contains(&status.0) || (!status.allows_body() && !body.is_empty()) {
        return Err(Problem::at(respond.span(), format!("this response cannot have the status {status}"))
            .help("choose one from 200 to 599; 204 and 304 have no body"));
    }
    Ok(Some(Handler::Fixed(status, body.as_bytes().into())))
}

impl SiteChecker<'_> {
    /// Checks the handlers that only a route can have, and puts the route's into `layer`.
    pub(super) fn add_route_handler(
        &mut self,
        route: &RouteTable,
        matcher: &Matcher,
        layer: &mut Layer,
    ) -> Result<(), Problem> {
        let answers = [
            key("redirect", &route.redirect),
            key("respond", &route.respond),
            key("mount", &route.mount),
            key("cgi", &route.cgi),
        ];
        let folder = [key("root", &route.root), key("alias", &route.alias)];
        // A rewrite passes the request on, so its route may also have a `pool` or a `root`.
        only_one(&[&answers[..], &[key("pool", &route.pool)]].concat())?;
        only_one(&[&answers[..], &[key("rewrite", &route.rewrite)]].concat())?;
        only_one(&[&answers[..], &folder].concat())?;
        only_one(&[key("rewrite", &route.rewrite), key("alias", &route.alias)])?;
        let prefix = |what: &str, span| {
            let missing = || Problem::at(span, format!("`{what}` needs the route to have a `path`"));
            matcher.path.clone().ok_or_else(missing)
        };
        if let Some(path) = &route.origin_path {
            only_one(&[key("rewrite", &route.rewrite), key("origin_path", &route.origin_path)])?;
            let is_for_http = matches!(&layer.pool, Some(Some(pool)) if !pool.is_fastcgi);
            if !is_for_http || path.get_ref().is_absolute() || path.get_ref().has_fragment() {
                return Err(Problem::at(
                    path.span(),
                    "`origin_path` is a path for the route's own HTTP `pool`",
                ));
            }
            layer.origin_path = Some(route_template(path.get_ref(), matcher, false, path.span())?);
        }
        if let Some(alias) = &route.alias {
            prefix("alias", alias.span())?;
            layer.root = Some(self.own_root(route, matcher)?);
            layer.handler = Some(Handler::Serve);
        } else if let Some(rewrite) = &route.rewrite {
            let table = rewrite.get_ref();
            if table.to.is_absolute() {
                return Err(Problem::at(rewrite.span(), "a rewrite stays within the site")
                    .help("write a path here; `redirect` and `mount` lead to other sites"));
            }
            if table.to.has_fragment() {
                return Err(Problem::at(rewrite.span(), "a rewrite cannot have a `#`").help(
                    "only browsers know fragments: use `redirect`, or write `%23` for the sign itself",
                ));
            }
            let to = route_template(&table.to, matcher, false, rewrite.span())?;
            layer.handler = Some(Handler::Rewrite(to, table.last));
        } else if let Some(mount) = &route.mount {
            let (handler, pool) =
                self.mount(mount.get_ref(), prefix("mount", mount.span())?, mount.span())?;
            (layer.handler, layer.pool) = (Some(handler), Some(Some(pool)));
        } else if let Some(cgi) = &route.cgi {
            layer.handler = Some(self.cgi_folder(cgi.get_ref(), prefix("cgi", cgi.span())?, cgi.span())?);
        }
        Ok(())
    }

    /// The directory that the route's own `alias` or `root` names.
    pub(super) fn own_root(
        &self,
        route: &RouteTable,
        matcher: &Matcher,
    ) -> Result<Option<DocumentRoot>, Problem> {
        let Some(alias) = &route.alias else { return Ok(self.root(&route.root)?.flatten()) };
        let folder = self.existing_folder((alias.get_ref(), alias.span()))?;
        Ok(Some(DocumentRoot { folder, prefix: matcher.path.clone() }))
    }

    fn mount(
        &mut self,
        table: &MountTable,
        prefix: PathPrefix,
        span: Range<usize>,
    ) -> Result<(Handler, PoolChoice), Problem> {
        let wrong = |cause: &str| Problem::at(span.clone(), format!("cannot mount `{}`: {cause}", table.url));
        let url = Url::parse(&table.url).map_err(|error| wrong(&error.to_string()))?;
        if table.url.contains(['$', '?']) {
            return Err(wrong("a mount is one fixed place, with no query and nothing filled in"));
        }
        let server = format!("{}://{}", url.scheme.as_str(), url.authority)
            .parse()
            .map_err(|_| wrong("its port is not valid"))?;
        let defaults = PoolPlan::of(format!("mount {url}"), server);
        self.pools.push(PoolPlan {
            timeout: timeout(table.timeout, defaults.timeout, span)?,
            ca: table.ca.as_ref().map(|path| self.folder.join(path)),
            ..defaults
        });
        let pool = PoolChoice {
            id: PoolId(self.pools.len() - 1),
            name: format!("{prefix} {url}"),
            is_fastcgi: false,
            application: 0,
        };
        Ok((Handler::Mount(Arc::new(Mount { prefix, url })), pool))
    }

    fn cgi_folder(
        &mut self,
        table: &CgiTable,
        prefix: PathPrefix,
        span: Range<usize>,
    ) -> Result<Handler, Problem> {
        let folder = self.existing_folder((&table.dir, span.clone()))?;
        let cgi = Arc::new(Cgi {
            id: self.cgi.len(),
            root: DocumentRoot { folder, prefix: Some(prefix) },
            max_active: table.max_active.map_or(CGI_MAX_ACTIVE, |count| count.get().into()),
            timeout: timeout(table.timeout, CGI_TIMEOUT, span)?,
        });
        self.cgi.push(cgi.clone());
        Ok(Handler::Cgi(cgi))
    }
}

fn route_template(
    template: &UrlTemplate,
    matcher: &Matcher,
    is_redirect: bool,
    span: Range<usize>,
) -> Result<Arc<RouteTemplate>, Problem> {
    template.check(matcher, is_redirect).map_err(|message| Problem::at(span, message))?;
    Ok(Arc::new(RouteTemplate { template: template.clone(), matcher: matcher.clone() }))
}

pub(super) fn timeout(own: Option<Span>, default: Duration, span: Range<usize>) -> Result<Duration, Problem> {
    own.map_or(Ok(default), |own| super::timeout(&Spanned::new(span, own)))
}

type KeySpan = Option<(&'static str, Range<usize>)>;

/// The name and the span of a key, if the key is set.
pub fn key<T>(name: &'static str, value: &Option<Spanned<T>>) -> KeySpan {
    value.as_ref().map(|value| (name, value.span()))
}

/// Fails if more than one of these keys is set.
pub fn only_one(keys: &[KeySpan]) -> Result<(), Problem> {
    let mut present = keys.iter().flatten();
    match (present.next(), present.next()) {
        (Some((one, _)), Some((other, span))) => {
            Err(Problem::at(span.clone(), format!("`{one}` and `{other}` cannot both answer"))
                .help("give each a route of its own"))
        }
        _ => Ok(()),
    }
}
