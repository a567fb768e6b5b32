//! Collects the pages to warm from the sources on the command line, following any sitemap indexes.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use forecourt_admin::{AdminClient, ClientError};
use forecourt_command::Failure;
use forecourt_wire::url::Url;

use super::listing::{self, MAX_BYTES, UrlKind};

const MAX_PAGES: usize = 1_000_000;
const MAX_SITEMAPS: usize = 50_000;
/// How deep sitemap indexes may nest. The protocol forbids an index of indexes, but they exist.
const MAX_DEPTH: usize = 4;

/// The pages and the problems that have been found so far.
#[derive(Default)]
pub struct FoundPages {
    /// The pages in the order of their sources, without duplicates.
    pub pages: Vec<Url>,
    /// The URLs and sitemaps that were skipped, and why. The other pages are still warmed.
    pub problems: Vec<String>,
    seen_pages: HashSet<String>,
    seen_sitemaps: HashSet<String>,
}

/// Reads each source, which is a URL, a file or `-`. Bare paths in a source are resolved against `base`.
pub fn gather(client: &AdminClient, sources: &[String], base: Option<&Url>) -> Result<FoundPages, Failure> {
    let mut found = FoundPages::default();
    for source in sources {
        let is_file = source == "-" || Path::new(source).exists();
        let url = if is_file { None } else { Url::parse(source).ok() };
        let bytes = match &url {
            Some(url) => client.read(url)?,
            None => read_file(source).map_err(|error| {
                let help =
                    if is_file { "" } else { "\nname a file, or a URL that starts with http:// or https://" };
                Failure::Usage(format!("cannot read {source}: {error}{help}"))
            })?,
        };
        found.seen_sitemaps.extend(url.as_ref().map(Url::to_string));
        found
            .add(client, source, &bytes, base.or(url.as_ref()), 1)?
            .map_err(|problem| Failure::Failed(format!("{source}: {problem}")))?;
    }
    Ok(found)
}

impl FoundPages {
    /// Adds the URLs of one document. The inner error concerns only this document, and the outer one ends the run.
    fn add(
        &mut self,
        client: &AdminClient,
        name: &str,
        bytes: &[u8],
        base: Option<&Url>,
        depth: usize,
    ) -> Result<Result<(), String>, ClientError> {
        let items = match listing::parse(bytes) {
            Ok(items) => items,
            Err(problem) => return Ok(Err(problem)),
        };
        for item in items {
            let url = match base {
                Some(base) if item.text.starts_with('/') => base.join(&item.text),
                _ => Url::parse(&item.text).ok(),
            };
            let Some(url) = url else {
                let help = if item.text.starts_with('/') {
                    "a bare path needs --base URL"
                } else {
                    "it must start with http:// or https://"
                };
                self.problems.push(format!("{name}:{}: {:.200?} is not a URL: {help}", item.line, item.text));
                continue;
            };
            if self.pages.len() == MAX_PAGES || self.seen_sitemaps.len() == MAX_SITEMAPS {
                return Ok(Err(format!(
                    "one run takes at most {MAX_PAGES} pages from {MAX_SITEMAPS} sitemaps"
                )));
            }
            match item.kind {
                UrlKind::Page if self.seen_pages.insert(url.to_string()) => self.pages.push(url),
                UrlKind::Sitemap if self.seen_sitemaps.insert(url.to_string()) => {
                    self.follow(client, &url, depth + 1)?
                }
                UrlKind::Page | UrlKind::Sitemap => {}
            }
        }
        Ok(Ok(()))
    }

    fn follow(&mut self, client: &AdminClient, url: &Url, depth: usize) -> Result<(), ClientError> {
        let outcome = match (depth <= MAX_DEPTH).then(|| client.read(url)) {
            None => Err(format!("sitemaps are nested more than {MAX_DEPTH} deep")),
            Some(Ok(bytes)) => self.add(client, &url.to_string(), &bytes, Some(url), depth)?,
            Some(Err(error @ ClientError::NotRunning(_))) => return Err(error),
            Some(Err(error)) => Err(error.to_string()),
        };
        self.problems.extend(outcome.err().map(|problem| format!("{url}: {problem}")));
        Ok(())
    }
}

fn read_file(source: &str) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if source == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(source)?) };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}
