//! The variables that tell a FastCGI or CGI script about its request (RFC 3875 §4.1).

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use forecourt_wire::cgi::Variables;
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Request, name};

use super::Task;
use crate::files::Script;

/// WordPress offers permalinks without `index.php` only to servers that it knows.
const SOFTWARE: &str = concat!("Forecourt/", env!("CARGO_PKG_VERSION"), " (nginx compatible)");

impl Task<'_> {
    /// `request` has the target after any rewrite, and `uri` is the one before. With `their_root`, the script's server
    /// sees the folder in that place.
    pub(super) fn variables(
        &self,
        script: &Script,
        request: &Request,
        uri: &str,
        length: Option<u64>,
        their_root: Option<&Path>,
    ) -> Variables {
        let root = their_root.unwrap_or(&script.root);
        let file =
            script.file.strip_prefix(&script.root).map_or(script.file.clone(), |inner| root.join(inner));
        let (authority, scheme) = (request.authority(), self.visit.scheme);
        let host = url::host_of(authority);
        // WordPress takes port 443 to mean HTTPS, so this must be the client's port and not our listener's.
        let usual_port = if scheme == Scheme::Https { &b"443"[..] } else { b"80" };
        let port = authority[host.len()..]
            .rsplit(|byte| *byte == b':')
            .next()
            .filter(|port| port.first().is_some_and(u8::is_ascii_digit));
        let site = self.pipeline.site(self.request);
        let mut variables = Variables::default();
        for (name, value) in [
            ("GATEWAY_INTERFACE", &b"CGI/1.1"[..]),
            ("SERVER_SOFTWARE", SOFTWARE.as_bytes()),
            ("SERVER_PROTOCOL", self.request.version.as_str().as_bytes()),
            ("SERVER_NAME", host),
            ("SERVER_PORT", port.unwrap_or(usual_port)),
            ("REQUEST_SCHEME", scheme.as_str().as_bytes()),
            ("REQUEST_METHOD", request.method.as_str().as_bytes()),
            ("REQUEST_URI", uri.as_bytes()),
            ("QUERY_STRING", url::split_target(&request.target).1.unwrap_or_default().as_bytes()),
            ("DOCUMENT_ROOT", root.as_os_str().as_bytes()),
            ("DOCUMENT_URI", &[&script.name[..], &script.path_info].concat()),
            ("SCRIPT_FILENAME", file.as_os_str().as_bytes()),
            ("SCRIPT_NAME", &script.name),
            ("REMOTE_ADDR", self.visit.client.to_string().as_bytes()),
            // `php-cgi` refuses to run without it.
            ("REDIRECT_STATUS", b"200"),
        ] {
            variables.add(name, value);
        }
        for (name, value) in [
            ("HTTPS", (scheme == Scheme::Https).then_some(&b"on"[..])),
            ("PATH_INFO", Some(&script.path_info[..]).filter(|info| !info.is_empty())),
            ("CONTENT_LENGTH", length.map(|length| length.to_string()).as_ref().map(String::as_bytes)),
            ("CONTENT_TYPE", request.headers.get(name::CONTENT_TYPE)),
            ("REMOTE_USER", self.user.map(str::as_bytes)),
            ("AUTH_TYPE", self.user.map(|_| &b"Basic"[..])),
            ("FORECOURT_SITE", site.map(|site| site.hosts[0].as_str().as_bytes())),
            ("FORECOURT_CRON", site.and_then(|site| site.cron.as_ref()).map(|_| &b"1"[..])),
        ] {
            value.into_iter().for_each(|value| variables.add(name, value));
        }
        variables.add_headers(&request.headers);
        variables
    }
}
