//! What answers a request, other than a pool: as the file says it, and as the server needs it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::Status;
use forecourt_wire::url::{self, Url};
use serde::{Deserialize, Serialize};

use crate::sites::Matcher;
use crate::template::{Destination, TemplateInput, UrlTemplate};
use crate::value::{PathPrefix, Span, main_keys};

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RedirectTable {
    pub to: UrlTemplate,
    pub status: Option<u16>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RewriteTable {
    pub to: UrlTemplate,
    #[serde(default)]
    pub last: bool,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RespondTable {
    pub status: Option<u16>,
    #[serde(default)]
    pub body: String,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct MountTable {
    pub url: String,
    pub ca: Option<PathBuf>,
    pub timeout: Option<Span>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CgiTable {
    pub dir: PathBuf,
    pub max_active: Option<std::num::NonZeroU16>,
    pub timeout: Option<Span>,
}

main_keys!(RedirectTable => "to", RewriteTable => "to", RespondTable => "body", MountTable => "url", CgiTable => "dir");

#[derive(Clone, Debug, Default)]
pub enum Handler {
    /// A file under `root`, or else the pool.
    #[default]
    Serve,
    Redirect(Arc<RouteTemplate>, Status),
    Fixed(Status, Arc<[u8]>),
    Mount(Arc<Mount>),
    Cgi(Arc<Cgi>),
    /// Never in the rules that [`crate::Site::route`] gives. With the flag, no other rewrite follows.
    Rewrite(Arc<RouteTemplate>, bool),
}

/// A template, and the route whose captures it uses.
#[derive(Debug)]
pub struct RouteTemplate {
    pub(crate) template: UrlTemplate,
    pub(crate) matcher: Matcher,
}

impl RouteTemplate {
    /// `None` if the request's path would steer it out of the place that it names.
    pub(crate) fn from(&self, place: TemplateInput) -> Option<Destination> {
        self.template.expand(&self.matcher, place)
    }

    /// Where a redirect sends a request for `target`. Another host gets the path as it was sent, since an application
    /// may tell `%2F` from a slash.
    pub fn location(&self, place: TemplateInput, target: &str) -> Option<String> {
        let (mut destination, (path, query)) = (self.from(place)?, url::split_target(target));
        if self.template.only_changes_host() && path.starts_with('/') {
            destination.path = path.into();
        }
        Some(destination.with_query(query))
    }
}

/// Another site under a path of ours. Its server is a pool of its own.
#[derive(Debug)]
pub struct Mount {
    pub prefix: PathPrefix,
    pub url: Url,
}

#[derive(Debug)]
pub struct Cgi {
    /// Its place in [`crate::Plan::cgi`].
    pub id: usize,
    pub root: DocumentRoot,
    pub max_active: usize,
    pub timeout: Duration,
}

/// A folder, and the paths that stand for what is in it.
#[derive(Clone, Debug)]
pub struct DocumentRoot {
    pub folder: PathBuf,
    /// For `alias`, the part of the path that the folder takes the place of.
    pub prefix: Option<PathPrefix>,
}
