//! Handlers, which say what answers a request. This has both their tables in the file and their checked forms.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::Status;
use forecourt_wire::url::{self, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sites::Matcher;
use crate::template::{Destination, TemplateInput, UrlTemplate};
use crate::value::{PathPrefix, Span, main_keys};

/// A redirect.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedirectTable {
    /// The path or URL to redirect to. It may use `$path`, `$rest`, `$scheme`, `$host`, `$domain` and the groups of
    /// `pattern`.
    pub to: UrlTemplate,
    /// 301 (the default), 302, 303, 307 or 308.
    pub status: Option<u16>,
}

/// A rewrite, after which the routes are matched again.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RewriteTable {
    /// The new path, filled in like a redirect's destination.
    pub to: UrlTemplate,
    /// Whether this is the request's last rewrite.
    #[serde(default)]
    pub last: bool,
}

/// A fixed response.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RespondTable {
    /// The status, from 200 (the default) to 599.
    pub status: Option<u16>,
    /// The body. An error without one gets the error page.
    #[serde(default)]
    pub body: String,
}

/// Another site that is served under the route's `path`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MountTable {
    /// The URL of the other site, without a query.
    pub url: String,
    /// A file with a further root certificate for that site.
    pub ca: Option<PathBuf>,
    /// How long to wait for a response to begin, and then for more of it. The default is a minute.
    pub timeout: Option<Span>,
}

/// A directory of CGI scripts.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CgiTable {
    /// The directory that holds the scripts.
    pub dir: PathBuf,
    /// How many scripts may run at once. The default is 8.
    pub max_active: Option<std::num::NonZeroU16>,
    /// The time limit for a script. The default is 30 seconds.
    pub timeout: Option<Span>,
}

main_keys!(RedirectTable => "to", RewriteTable => "to", RespondTable => "body", MountTable => "url", CgiTable => "dir");

/// What answers a request.
#[derive(Clone, Debug, Default)]
pub enum Handler {
    /// A file under `root` if there is one, or else the pool.
    #[default]
    Serve,
    /// A redirect with this status.
    Redirect(Arc<RouteTemplate>, Status),
    /// The status and the body of `respond`.
    Fixed(Status, Arc<[u8]>),
    /// Another site.
    Mount(Arc<Mount>),
    /// A CGI script.
    Cgi(Arc<Cgi>),
    /// A rewrite, and whether it is the last. [`crate::Site::route`] follows rewrites, so its rules never have this
    /// handler.
    Rewrite(Arc<RouteTemplate>, bool),
}

/// A URL template, together with the route whose captured groups it uses.
#[derive(Debug)]
pub struct RouteTemplate {
    pub(crate) template: UrlTemplate,
    pub(crate) matcher: Matcher,
}

impl RouteTemplate {
    /// Fills the template in. `None` if text from the request would lead out of the directory that the template names.
    pub(crate) fn expand(&self, input: TemplateInput) -> Option<Destination> {
        self.template.expand(&self.matcher, input)
    }

    /// The `Location` of a redirect for a request to `target`, or `None` as for `expand`. A redirect that only changes
    /// the host keeps the path as it was sent, because an application may tell `%2F` from a slash.
    pub fn location(&self, input: TemplateInput, target: &str) -> Option<String> {
        let (mut destination, (path, query)) = (self.expand(input)?, url::split_target(target));
        if self.template.only_changes_host() && path.starts_with('/') {
            destination.path = path.into();
        }
        Some(destination.with_query(query))
    }
}

/// Another site that is served under a path prefix. Its server is a pool of its own.
#[derive(Debug)]
pub struct Mount {
    pub prefix: PathPrefix,
    pub url: Url,
}

/// A checked directory of CGI scripts.
#[derive(Debug)]
pub struct Cgi {
    /// Its index in [`crate::Plan::cgi`].
    pub id: usize,
    pub root: DocumentRoot,
    pub max_active: usize,
    pub timeout: Duration,
}

/// A directory that URL paths are mapped to.
#[derive(Clone, Debug)]
pub struct DocumentRoot {
    pub folder: PathBuf,
    /// For `alias` and `cgi`, the start of the path that the directory replaces.
    pub prefix: Option<PathPrefix>,
}
