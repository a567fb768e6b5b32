//! Follows an origin's `X-Accel-Redirect` or `X-Sendfile`: the application has decided that this visitor may have a file,
//! and leaves the sending to us.
//!
//! The cache never stores such a response, so the application is asked for every download.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use forecourt_cache::Reason;
use forecourt_cache::policy::tags;
use forecourt_config::DocumentRoot;
use forecourt_runtime::event_loop;
use forecourt_wire::{Headers, Method, Name, Request, hand_over, name, syntax, url};

use super::resolve::{self, Responder, Route};
use super::{Task, action, esi, finish, local, pass};
use crate::files::{FileMatch, StaticFile};
use crate::response::{Response, cors};

/// The origin's headers that describe the body which it has not sent.
const ABOUT_OWN_BODY: [Name; 13] = [
    name::ACCEPT_RANGES,
    name::AGE,
    name::CONTENT_ENCODING,
    name::CONTENT_RANGE,
    name::CONTENT_TYPE,
    name::DATE,
    name::ETAG,
    name::LAST_MODIFIED,
    name::LOCATION,
    Name::new("Content-Digest"),
    Name::new("Content-MD5"),
    Name::new("Digest"),
    Name::new("Repr-Digest"),
];

/// Whether a response asks for a hand-over that we are to follow. On a site without an `internal` route, it is meant for
/// the trusted proxy in front of us, if there is one.
#[inline]
pub fn is_for_us(task: &Task, response: &Headers) -> bool {
    hand_over::is_asked_in(response)
        && (task.site.has_internal_route || !task.client.is_behind_trusted_proxy())
}

/// The finished response for the client, in the place of the origin's.
pub async fn follow(task: &Task<'_>, asking: Response) -> Response {
    let Task { pipeline, client, .. } = *task;
    let Response { head: mut asked, cache_status, .. } = asking;
    let Some((mut request, route)) = find(task, &asked.headers).await else {
        let (name, value) = asked.headers.iter().find(|(name, _)| hand_over::FIELDS.contains(name)).unzip();
        let [name, value] =
            [name.map(Name::as_bytes), value].map(|text| syntax::printable(text.unwrap_or_default()));
        let path = url::split_target(&value).0;
        task.warn(
            Reason::BadHandOver,
            format_args!("{name} names {path:.300}, which no `internal` route has"),
        );
        let mut response = task.refuse(502, Reason::BadHandOver, "The site cannot send this file.");
        finish::edit_head(
            task,
            response.head.status,
            &response.cache_status,
            true,
            &mut response.head.headers,
        );
        return response;
    };
    // The guards that the request has passed already would only use up its rate twice.
    let (mut guards, passed) = (route.guards_for(client), task.route.guards());
    guards.retain(|guard| !passed.iter().any(|other| std::ptr::eq(*other, *guard)));
    let verdict = task.shared().resources.guards.check(&guards, &request, client.address, &task.site.hosts);
    let proof = match pipeline.finish_guards(verdict, &request, client, &route).await {
        Ok(proof) => proof,
        Err(denial) => return pipeline.deny(&request, client, &route, denial),
    };
    if matches!(route.responder, Responder::Mount(..)) {
        action::clean(&mut request, client, &route);
    } else {
        if task.proof.hidden_password().is_some() {
            request.headers.remove(name::AUTHORIZATION);
        }
        if let Some(identity) = proof.identity() {
            identity.add_to(&mut request.headers);
        }
    }

    let inner = Task { request: &request, route: &route, rules: &route.rules, ..*task };
    let mut response = send(&inner, &asked.headers).await;
    let status = response.head.status;
    finish::count_view(
        task,
        status,
        &cache_status,
        response.head.headers.as_bytes(),
        asked.headers.get(tags::COUNT),
    );
    if status.is_success() || status.0 == 304 {
        response.cache_status = cache_status;
    } else {
        asked.headers.retain(|name, _| name == name::SET_COOKIE);
    }
    let headers = &mut response.head.headers;
    add_origins_headers(headers, &mut asked.headers);
    finish::edit_head(&inner, status, &response.cache_status, true, headers);
    if let Some(identity) = proof.identity() {
        identity.add_cookies(headers);
    }
    // Browsers know only the URL that they have asked for.
    if let Some(allowed) = &task.rules.cors {
        cors::allow(allowed, task.request, headers);
    }
    response
}

/// The request for what the origin has named, and its route. It is `None` if that may not be handed over.
async fn find<'a>(task: &Task<'a>, asked: &Headers) -> Option<(Request, Route<'a>)> {
    let routed = |target: String| {
        let request = request_for(task, target);
        let route = resolve::hand_over_route(task.pipeline, task.site, &request, task.client).ok()?;
        Some((request, route))
    };
    if let Some(value) = asked.get(hand_over::ACCEL_REDIRECT) {
        // Applications send names with spaces and letters outside ASCII both escaped and as they are.
        let target = url::percent_encode(value, b"/!$%&'()*+,:;=?@[]");
        let path = url::split_target(&target).0.as_bytes();
        if !path.starts_with(b"/") || url::has_dot_segment(&url::percent_decode(path)) {
            return None;
        }
        let path = url::normalise_path(path).into_owned();
        // Outside an internal route, only a file is sent. Its guards apply, so the visitor could have asked for it anyway.
        let is_named = |route: &Route| file_of(route).is_some_and(|file| file.name == path);
        return routed(target).filter(|(_, route)| route.rules.is_internal || is_named(route));
    }
    let value = hand_over::FIELDS.iter().find_map(|name| asked.get(*name))?;
    let files = [value, &url::percent_decode(value)].map(|name| file_on_disk(task, name));
    let roots: Vec<_> = task.site.roots().cloned().collect();
    let places = event_loop::off_loop(move || Ok(places_of(&files, &roots))).await.ok()?;
    places.into_iter().find_map(|(path, folder)| {
        let (request, route) = routed(path)?;
        let has_same_root = route.rules.files.as_ref()?.root.folder == folder;
        (route.rules.is_internal && has_same_root && route.rewritten.is_none()).then_some((request, route))
    })
}

/// The URL paths that a file has under these roots, each with its root's folder. `spellings` are its name as written and
/// as decoded, and one that does not exist counts only if neither does. It blocks while it reads the disk.
fn places_of(spellings: &[PathBuf], roots: &[DocumentRoot]) -> Vec<(String, PathBuf)> {
    let is_missing = spellings.iter().all(|file| !file.exists());
    let files = spellings.iter().filter(|file| is_missing || file.exists());
    files
        .flat_map(|file| {
            roots.iter().filter_map(move |root| Some((url_path_of(file, root)?, root.folder.clone())))
        })
        .collect()
}

/// The visitor's request as a read of this target.
fn request_for(task: &Task, target: String) -> Request {
    let mut request = Request { target, ..task.request.clone() };
    if !matches!(request.method, Method::Get | Method::Head) {
        request.method = Method::Get;
        // These were about the write.
        request.headers.remove_all(&[name::IF_MATCH, name::IF_UNMODIFIED_SINCE, name::IF_NONE_MATCH]);
        request.headers.remove_all(&[name::CONTENT_TYPE, name::CONTENT_ENCODING, name::EXPECT]);
    }
    request.headers.remove_all(&[name::CONNECTION, name::UPGRADE]);
    if let Some(password) = task.proof.hidden_password() {
        request.headers.set(name::AUTHORIZATION, password);
    }
    request
}

/// Where the file that `X-Sendfile` names is for us. A relative name starts at the request's `root`.
fn file_on_disk(task: &Task, name: &[u8]) -> PathBuf {
    let name = Path::new(OsStr::from_bytes(name));
    let Some(rules) = &task.rules.files else { return name.into() };
    let their_root = task.pool().and_then(|pool| pool.plan().script_root.as_deref());
    rules.root.folder.join(their_root.and_then(|root| name.strip_prefix(root).ok()).unwrap_or(name))
}

/// The URL path that a file has under this root, if it lies there. Either may be named through symbolic links.
fn url_path_of(file: &Path, root: &DocumentRoot) -> Option<String> {
    let (real_file, real_root) =
        (file.canonicalize().unwrap_or_else(|_| file.into()), root.folder.canonicalize().ok()?);
    let spellings = [(&*real_file, &*real_root), (file, &real_root), (file, &root.folder)];
    let relative =
        spellings.into_iter().find_map(|(file, root)| file.strip_prefix(root).ok())?.as_os_str().as_bytes();
    let prefix = root.prefix.as_ref().map_or(&b"/"[..], |prefix| prefix.as_bytes());
    (!url::has_dot_segment(relative)).then(|| url::percent_encode(&[prefix, relative].concat(), b"/"))
}

fn file_of<'a>(route: &'a Route) -> Option<&'a StaticFile> {
    let Responder::Found(found) = &route.responder else { return None };
    if let FileMatch::File(file) = &**found { Some(file) } else { None }
}

/// Answers the request for the target. No script is run, since the target may be a visitor's upload.
async fn send(task: &Task<'_>, asked: &Headers) -> Response {
    let not_found = || {
        task.warn(
            Reason::NoFile,
            "the origin has handed over a file that is missing, or that may not be served",
        );
        task.refuse(404, Reason::NoFile, "There is nothing here.")
    };
    if let Some(file) = file_of(task.route) {
        // A `fallback` is no download.
        let path = task.route.rewritten.as_ref().map_or(task.request.path(), |to| &to.path);
        if !file.name.starts_with(&url::normalise_path(path.as_bytes())) {
            return not_found();
        }
        let retyped = media_type(task, asked, file).map(|media_type| file.with_type(media_type));
        return local::send_as_it_is(task, retyped.as_ref().unwrap_or(file)).await;
    }
    match &task.route.responder {
        // Where the route has files, its pool is only the site's, and must not be asked for one that is missing.
        Responder::Pool if task.rules.files.is_some() && !task.rules.has_own_pool => not_found(),
        Responder::Pool | Responder::Mount(..) => {
            let mut response = pass::pass(task, None, Reason::HandedOver).await;
            if hand_over::is_asked_in(&response.head.headers) {
                task.warn(Reason::BadHandOver, "the target of a hand-over has asked for another");
                return task.refuse(502, Reason::BadHandOver, "The site cannot send this file.");
            }
            if response.markup.is_some() && !task.client.is_fragment {
                response = Box::pin(esi::assemble(task, response)).await;
            }
            response.head.headers.remove(tags::COUNT);
            response
        }
        Responder::Found(found) if !matches!(**found, FileMatch::Failed(_)) => not_found(),
        _ => local::answer(task).await,
    }
}

/// The origin's `Content-Type`, if that is to replace the file's. PHP and most frameworks say HTML when the application
/// has said nothing, which must not turn an uploaded text into a page.
fn media_type<'a>(task: &Task, asked: &'a Headers, file: &StaticFile) -> Option<&'a [u8]> {
    let is_known = file.head.headers.media_type() != b"application/octet-stream";
    let is_default = asked.media_type().is_empty() || (esi::is_html(asked) && is_known);
    if is_default || task.rules.content_type.is_some() { None } else { asked.get(name::CONTENT_TYPE) }
}

/// Gives the response the origin's other headers, such as `Content-Disposition`, `Cache-Control` and its cookies.
fn add_origins_headers(response: &mut Headers, asked: &mut Headers) {
    asked.retain(|name, _| {
        let is_instruction = hand_over::FIELDS.contains(&name)
            || name == tags::COUNT
            || syntax::starts_with_ignore_case(name.as_bytes(), "X-Accel-");
        !is_instruction && !ABOUT_OWN_BODY.contains(&name)
    });
    response.retain(|name, _| name == name::VARY || name == name::SET_COOKIE || !asked.has(name));
    response.append_lines(asked.as_bytes());
}
