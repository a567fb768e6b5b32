//! The page that lists a folder under `listing = true`.

use std::fmt::Write;

use forecourt_cache::{CacheStatus, Reason};
use forecourt_runtime::{Body, Fault, event_loop};
use forecourt_wire::{AcceptEncoding, Name, Status, name, syntax, url};

use super::{Task, local};
use crate::compress;
use crate::files::{ListedEntry, ListedFolder, MAX_LISTED};
use crate::response::head::mark_coding;
use crate::response::{Response, dated_head};

/// The memory for reading a folder, and for the page without its rows. Each entry is charged as it is read.
const READING_COST: usize = 128 << 10;
const STYLE: &str = "body { font: 1rem/1.5 system-ui, sans-serif; margin: 2rem } \
    th { text-align: left } th, td { padding-right: 2rem } td:nth-child(2) { text-align: right }";

pub async fn answer(task: &Task<'_>, folder: &ListedFolder) -> Response {
    let (shared, Some(rules)) = (task.shared().clone(), task.rules.files.clone()) else {
        unreachable!("a folder is found only under a root")
    };
    let Some(mut charge) = shared.budget.try_charge(READING_COST) else {
        return task.refuse_for(&Fault::OutOfMemory);
    };
    let (own, may_compress) = (folder.clone(), rules.compress);
    let read =
        event_loop::off_loop(move || own.entries(&rules, &shared.resources.private_paths, &shared.budget))
            .await;
    let (mut entries, is_complete) = match read {
        Ok(read) => read,
        Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => {
            return task.refuse_for(&Fault::OutOfMemory);
        }
        Err(error) => return local::refuse_unreadable(task, &error),
    };
    // A name is left out if asking for it would only give 404.
    let input = task.client.route_input(task.request);
    entries.retain(|entry| {
        let path = [&folder.name[..], &entry.name].concat();
        let is_closed = |path: &[u8]| {
            task.site.is_internal(path, &input) || task.site.refusal_of(path, &input, false).is_some()
        };
        !is_closed(&path) && (entry.real_name == path || !is_closed(&entry.real_name))
    });
    let page = page(&url::normalise_path(task.request.path().as_bytes()), &entries, is_complete);
    charge.set(page.capacity());
    let mut body = Body::from(charge.attach_to(page.into_bytes()));
    let mut head = dated_head(Status::OK);
    head.headers.append(name::CONTENT_TYPE, "text/html; charset=utf-8");
    head.headers.append(name::CACHE_CONTROL, "no-cache");
    head.headers
        .append(Name::new("Content-Security-Policy"), "default-src 'none'; style-src 'unsafe-inline'");
    if may_compress {
        let coding;
        (coding, body) =
            compress::streaming(AcceptEncoding::of(&task.request.headers), body, &task.shared().budget);
        head.headers.append(name::VARY, "Accept-Encoding");
        mark_coding(&mut head, coding);
    }
    Response::new(head, body, CacheStatus::local(Reason::Listing))
}

fn page(path: &[u8], entries: &[ListedEntry], is_complete: bool) -> String {
    let title = as_text(path);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>Index of {title}</title>\n<style>{STYLE}</style>\n\
         <h1>Index of {title}</h1>\n<table>\n<tr><th>Name<th>Bytes<th>Changed\n"
    );
    page.reserve_exact(
        256 + entries.iter().map(|entry| ListedEntry::max_row_length(&entry.name)).sum::<usize>(),
    );
    if path != b"/" {
        page += "<tr><td><a href=\"../\">../</a><td><td>\n";
    }
    for ListedEntry { name, length, modified, .. } in entries {
        // With every colon escaped, no name can pass for a scheme such as `javascript:`.
        let (link, text) = (url::percent_encode(name, b"/"), as_text(name));
        let (length, date) =
            (length.map(|length| length.to_string()).unwrap_or_default(), modified.to_iso_date());
        writeln!(page, "<tr><td><a href=\"{link}\">{text}</a><td>{length}<td>{date}")
            .expect("a string takes every write");
    }
    page += "</table>\n";
    if !is_complete {
        page += &format!(
            "<p>This folder has more than {MAX_LISTED} entries, and the others are not shown.</p>\n"
        );
    }
    page.shrink_to_fit();
    page
}

fn as_text(name: &[u8]) -> String {
    syntax::printable(name)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
