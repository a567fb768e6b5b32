//! Running a FastCGI or CGI script, and the variables that tell it about its request (RFC 3875 §4.1).

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use forecourt_config::Handler;
use forecourt_runtime::Body;
use forecourt_upstream::{Error, OriginRequest, OriginResponse};
use forecourt_wire::cgi::CgiVariables;
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Request, name};

use super::Task;
use crate::files::ScriptFile;

/// WordPress offers permalinks without `index.php` only to servers that it knows.
const SOFTWARE: &str = concat!("Forecourt/", env!("CARGO_PKG_VERSION"), " (nginx compatible)");

/// Runs a script as CGI, or in its FastCGI pool. `public_target` is the target before any rewrite, if it differs.
pub async fn run(
    task: &Task<'_>,
    script: &ScriptFile,
    mut outgoing: OriginRequest<'_>,
    public_target: Option<&str>,
) -> Result<OriginResponse, Error> {
    let (shared, request) = (task.shared(), outgoing.request);
    let length = outgoing.body.as_ref().and_then(Body::length);
    let their_root = task.pool().and_then(|pool| pool.plan().script_root.as_deref());
    outgoing.site = task.site.name();
    outgoing.variables =
        variables(task, script, request, public_target.unwrap_or(&request.target), length, their_root);
    match (&task.rules.handler, task.pool()) {
        (Handler::Cgi(cgi), _) => {
            let began = shared.clock.micros();
            let mut answer = shared.resources.cgi[cgi.id].run(&script.file, outgoing).await?;
            answer.times.at_server = shared.clock.micros() - began;
            Ok(answer)
        }
        (_, Some(pool)) => pool.send(&task.pipeline.connections, &mut outgoing).await,
        (_, None) => unreachable!("PHP is found only where there is a pool to run it"),
    }
}

/// Makes the CGI variables. `request` has the target after any rewrite, and `uri` is the one before. `their_root` is
/// the root folder as the script's server sees it, if that differs.
fn variables(
    task: &Task,
    script: &ScriptFile,
    request: &Request,
    uri: &str,
    length: Option<u64>,
    their_root: Option<&Path>,
) -> CgiVariables {
    let root = their_root.unwrap_or(&script.root);
    let file = script.file.strip_prefix(&script.root).map_or(script.file.clone(), |inner| root.join(inner));
    let (authority, scheme) = (request.authority(), task.client.scheme);
    let host = url::host_of(authority);
    // WordPress takes port 443 to mean HTTPS, so this must be the client's port and not our listener's.
    let usual_port = if scheme == Scheme::Https { &b"443"[..] } else { b"80" };
    let port = authority[host.len()..]
        .rsplit(|byte| *byte == b':')
        .next()
        .filter(|port| port.first().is_some_and(u8::is_ascii_digit));
    let mut variables = CgiVariables::default();
    for (name, value) in [
        ("GATEWAY_INTERFACE", &b"CGI/1.1"[..]),
        ("SERVER_SOFTWARE", SOFTWARE.as_bytes()),
        ("SERVER_PROTOCOL", task.request.version.as_str().as_bytes()),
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
        ("REMOTE_ADDR", task.client.address.to_string().as_bytes()),
        ("REMOTE_PORT", task.client.port().to_string().as_bytes()),
        ("SERVER_ADDR", task.client.server_address().to_string().as_bytes()),
        // `php-cgi` refuses to run without this variable.
        ("REDIRECT_STATUS", b"200"),
    ] {
        variables.add(name, value);
    }
    for (name, value) in [
        ("HTTPS", (scheme == Scheme::Https).then_some(&b"on"[..])),
        ("PATH_INFO", Some(&script.path_info[..]).filter(|info| !info.is_empty())),
        ("CONTENT_LENGTH", length.map(|length| length.to_string()).as_ref().map(String::as_bytes)),
        ("CONTENT_TYPE", request.headers.get(name::CONTENT_TYPE)),
        ("REMOTE_USER", task.user.map(str::as_bytes)),
        ("AUTH_TYPE", task.user.map(|_| &b"Basic"[..])),
        ("FORECOURT_SITE", Some(task.site.name().as_bytes())),
        ("FORECOURT_CRON", task.site.cron.as_ref().map(|_| &b"1"[..])),
    ] {
        value.into_iter().for_each(|value| variables.add(name, value));
    }
    if !script.path_info.is_empty() {
        // With `cgi.fix_pathinfo = 0`, PHP-FPM runs the file in `PATH_TRANSLATED`, which the client has chosen. It does
        // not know the name with a dot, and yet scripts see the usual one, because PHP turns dots into underscores.
        let name =
            if matches!(task.rules.handler, Handler::Cgi(_)) { "PATH_TRANSLATED" } else { "PATH.TRANSLATED" };
        variables.add(name, [root.as_os_str().as_bytes(), &script.path_info].concat());
    }
    variables.add_headers(&request.headers);
    task.rules.script_variables.apply(&mut variables);
    variables
}
