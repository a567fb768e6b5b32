//! Explaining the way to the handler: the site, the routes and the guards.

use std::net::Ipv4Addr;

use forecourt_config::{Guard, Handler, RouteError};
use forecourt_wire::{Request, syntax};

use super::{Explainer, redacted};
use crate::client::ClientInfo;
use crate::files::{self, FileMatch};
use crate::guards::{Denial, GuardProof};
use crate::pipeline::resolve::{Responder, Route};
use crate::pipeline::{Pipeline, Task};

impl Explainer<'_> {
    pub(super) fn add_site(&mut self) {
        let (name, profile) = (self.site.name(), self.site.profile.as_deref());
        let profile = profile.map(|name| format!(", with the profile {name}")).unwrap_or_default();
        self.report.site = Some(name.into());
        self.add("site", format!("The host belongs to the site `{name}`{profile}."), self.setting("hosts"));
    }

    pub(super) fn add_route_error(&mut self, error: &RouteError) {
        let text = match error {
            RouteError::Loop(route) => format!("The rewrites go in a circle, at {route}."),
            RouteError::Escape => {
                "The path would lead out of the place that a route or `origin_prefix` names.".into()
            }
            RouteError::BrokenSite => {
                format!("The site is broken: {}.", self.site.fault.as_deref().unwrap_or_default())
            }
            RouteError::NoDomain => "The host cannot stand for `$domain`.".into(),
            RouteError::TooLong => "A rewrite makes the path too long.".into(),
        };
        self.add("route", text, []);
    }

    pub(super) fn add_routes(&mut self, route: &Route, request: &Request) {
        self.routes.clone_from(&route.rules.routes);
        let causes: Vec<_> = self.routes.iter().flat_map(|place| self.file.route(*place)).collect();
        let text = match self.routes.len() {
            0 => "No route matches, so the site's own settings apply.".into(),
            1 => "One route matches.".into(),
            count => format!("{count} routes match. For each setting, the first that has it wins."),
        };
        self.add("route", text, causes);
        if let Some(rewritten) = &route.rewritten {
            let target = rewritten.with_query(forecourt_wire::url::split_target(&request.target).1);
            let causes: Vec<_> = self.file.lines(&self.routes, "rewrite").collect();
            let target = redacted(target.as_bytes(), Some(self.site));
            self.add("route", format!("The request is rewritten to {target}."), causes);
        }
    }

    /// Describes each guard, and goes on as if the request had passed them all. It uses up no `rate`.
    pub(super) async fn add_guards(
        &mut self,
        pipeline: &Pipeline,
        route: &Route<'_>,
        request: &Request,
        client: &ClientInfo,
    ) -> GuardProof {
        let (guards, checker) = (route.guards(), &pipeline.shared.resources.guards);
        let places = [&self.routes[..], &route.rules.guarding_routes].concat();
        let mut seen_keys = Vec::new();
        for &guard in &guards {
            let (key, mut text) = describe(guard);
            if matches!(guard, Guard::Private) {
                self.add("guard", text, []);
                continue;
            }
            // The other guards may go by the visitor's address, which `explain` does not know.
            if matches!(guard, Guard::Referrers(_) | Guard::Signed(_) | Guard::Auth { .. }) {
                let verdict = checker.check(&[guard], request, Ipv4Addr::LOCALHOST.into(), &self.site.hosts);
                text += judge(&pipeline.finish_guards(verdict, request, client, route).await);
            }
            // Each line is given once, since guards of one kind add up.
            let is_new = !seen_keys.contains(&key);
            seen_keys.push(key);
            let causes: Vec<_> = self.file.lines(&places, key).filter(|_| is_new).collect();
            self.add("guard", text, causes);
        }
        if seen_keys.is_empty() {
            self.add("guard", "No guard applies.", []);
        }
        GuardProof::assumed_by_explain(&guards)
    }

    pub(super) fn add_handler(&mut self, task: &Task) {
        let Task { pipeline, route, request, client, .. } = *task;
        let pool = route.rules.pool.map_or("", |pool| &pipeline.shared.plan.pools[pool.0].name);
        let (text, keys): (String, &[&str]) = match &route.responder {
            Responder::Pool => (format!("The pool {pool} answers."), &["pool"]),
            Responder::Mount(..) => ("Another site is mounted here.".into(), &["mount"]),
            Responder::Redirect(status, location) => {
                let location = redacted(location.as_bytes(), Some(self.site));
                (format!("It is redirected with {status} to {location}."), &["redirect"])
            }
            Responder::Fixed(status, _) => (format!("It gets a fixed {status}."), &["respond"]),
            Responder::Internal => ("The route is internal, so a client gets 404.".into(), &["internal"]),
            Responder::Found(found) => match &**found {
                FileMatch::Script(script) => {
                    let file = script.file.display().to_string();
                    let file = syntax::printable(file.as_bytes());
                    match route.rules.handler {
                        Handler::Cgi(_) => (format!("The script {file} is run."), &["cgi"]),
                        _ => (format!("The pool {pool} runs {file}."), &["pool", "root"]),
                    }
                }
                FileMatch::File(_) => ("A file has this path.".into(), &["alias", "root"]),
                FileMatch::Folder => ("A folder has this path.".into(), &["alias", "root"]),
                FileMatch::Listing(_) => {
                    ("The folder has no index file, and is listed.".into(), &["listing"])
                }
                FileMatch::Nothing if is_behind_link(task) => {
                    let text = "A symbolic link on the way to the file or script leads out of the root. \
                                It is followed only with `follow_symlinks = true`.";
                    (text.into(), &["alias", "root", "follow_symlinks"])
                }
                FileMatch::Nothing => {
                    ("No file that may be served has this path.".into(), &["alias", "root"])
                }
                FileMatch::Failed(error) => {
                    (format!("The file cannot be opened: {error}."), &["alias", "root"])
                }
            },
        };
        self.add("handler", text, keys.iter().filter_map(|key| self.setting(key)).collect::<Vec<_>>());
        if route.asks_origin()
            && let Some(inner) = route.origin_target(client.scheme, request.authority(), &request.target)
        {
            let cause = self.setting("origin_prefix").filter(|_| route.rules.prefix.is_some());
            let inner = redacted(inner.as_bytes(), Some(self.site));
            self.add("handler", format!("The origin is asked for {inner}."), cause);
        }
        if route.rules.job.is_some() && route.asks_origin() {
            let mut causes = self.fields(&request.headers, &[forecourt_wire::Name::new("Prefer")]);
            causes.extend(self.setting("job"));
            let text = "A request that the cache cannot answer may become a background job.";
            self.add("handler", text, causes);
        }
    }
}

/// Whether `follow_symlinks` would make the request's path lead to a file or a script.
fn is_behind_link(task: &Task) -> bool {
    let path = task.route.rewritten.as_ref().map_or(task.request.path(), |to| &to.path);
    let (path, private) =
        (forecourt_wire::url::normalise_path(path.as_bytes()), &task.shared().resources.private_paths);
    task.rules.files.as_ref().is_some_and(|rules| files::needs_follow_symlinks(rules, &path, private))
}

/// Returns a guard's configuration key, and a sentence on what it requires.
fn describe(guard: &Guard) -> (&'static str, String) {
    let (key, text) = match guard {
        Guard::Deny(_) => ("deny", "Some addresses get 403. What follows is for the others."),
        Guard::Allow(_) => ("allow", "Only some addresses get in. What follows is for those."),
        Guard::Referrers(_) => ("referrers", "Only some sites may link here."),
        Guard::Rate { .. } => ("rate", "Each client may ask only so often."),
        Guard::Signed(_) => ("signed", "The link must be signed."),
        Guard::Auth { .. } => ("auth", "A name and a password are needed."),
        Guard::ForwardAuth(_) => (
            "forward_auth",
            "A service decides who gets in. It was not asked, so what follows is for no particular user.",
        ),
        Guard::Private => ("when", "A route's conditions tell visitors apart, so the response is private."),
    };
    (key, text.into())
}

fn judge(checked: &Result<GuardProof, Denial>) -> &'static str {
    match checked {
        Ok(_) => " This request gets past.",
        Err(Denial::Expired) => {
            " This one has expired and would get 410. What follows is for one that has not."
        }
        Err(Denial::Password(_)) => " This request would get 401. What follows is for one that gets past.",
        Err(_) => " This request would get 403. What follows is for one that gets past.",
    }
}
