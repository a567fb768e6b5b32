//! Purges as the command line and the control API ask for them.

use forecourt_cache::{Purge, PurgeField, PurgePattern, PurgeTarget};
use forecourt_config::{Plan, Site};
use forecourt_wire::url::Url;
use serde::{Deserialize, Serialize};

use super::{hosts_of_site, on_each, url_selections};

/// The JSON body of a purge in the control API.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PurgeRequest {
    pub targets: Vec<PurgeItem>,
    /// A host. The targets that name no host of their own are limited to its site.
    #[serde(default)]
    pub site: Option<String>,
    #[serde(default)]
    pub soft: bool,
}

/// One thing to purge.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PurgeItem {
    /// A URL, or a path on every host.
    Url(String),
    Prefix(String),
    /// A regular expression for the path and query.
    Pattern(String),
    Tag(String),
    All,
}

/// Why a [`PurgeRequest`] was refused.
#[derive(Debug, thiserror::Error)]
pub enum PurgeRequestError {
    #[error("{0}")]
    Malformed(String),
    #[error("no site has the host `{0}`")]
    NoSite(String),
}

impl PurgeRequest {
    /// Translates the request for the sites in this plan.
    pub fn to_purges(&self, plan: &Plan) -> Result<Vec<Purge>, PurgeRequestError> {
        let everywhere = match &self.site {
            Some(site) => hosts_of_site(find_site(site, plan)?.0.host(), plan),
            None => vec![None],
        };
        let mut purges = Vec::new();
        let mut add =
            |hosts: &[Option<String>], selections| purges.extend(on_each(hosts, selections, self.soft));
        for target in &self.targets {
            match target {
                PurgeItem::Url(path) if path.starts_with('/') => {
                    let target = parse(&format!("any{path}"))?.target;
                    let mut spellings: Vec<_> =
                        plan.sites.iter().map(|site| url_selections(Some(site), &target)).collect();
                    spellings.dedup();
                    add(&everywhere, spellings.concat());
                }
                PurgeItem::Prefix(path) if path.starts_with('/') => {
                    add(&everywhere, vec![PurgeTarget::prefix(path.trim_end_matches('*'))])
                }
                PurgeItem::Url(text) => {
                    let (url, site) = find_site_of_page(text, plan)?;
                    add(&[Some(url.host().into())], url_selections(Some(site), &url.target));
                }
                PurgeItem::Prefix(text) => {
                    let (url, _) = find_site_of_page(text, plan)?;
                    let prefix = PurgeTarget::prefix(url.target.trim_end_matches('*'));
                    add(&[Some(url.host().into())], vec![prefix]);
                }
                PurgeItem::Pattern(text) => {
                    let pattern =
                        PurgePattern::try_from(text.clone()).map_err(PurgeRequestError::Malformed)?;
                    add(&everywhere, vec![PurgeTarget::Patterns(vec![(PurgeField::Url, pattern)])]);
                }
                PurgeItem::Tag(tag) if tag.trim().is_empty() => {
                    return Err(PurgeRequestError::Malformed("a tag cannot be empty".into()));
                }
                PurgeItem::Tag(tag) => add(&everywhere, vec![PurgeTarget::Tag(tag.trim().into())]),
                PurgeItem::All => add(&everywhere, vec![PurgeTarget::Everything]),
            }
        }
        Ok(purges)
    }
}

/// Parses a URL and finds its site, but refuses text that may be a path. A site for `*` would take
/// `news/today` for a page of the host `news`, and the intended page would stay cached.
fn find_site_of_page<'a>(text: &str, plan: &'a Plan) -> Result<(Url, &'a Site), PurgeRequestError> {
    let (url, site) = find_site(text, plan)?;
    let is_word = !text.split('/').next().unwrap_or(text).contains(['.', ':']);
    if is_word && url.host() != "localhost" && !site.hosts.iter().any(|host| host.to_string() == url.host()) {
        return Err(PurgeRequestError::Malformed(format!(
            "`{text}` may be a path or a URL: write /{text} or http://{text}"
        )));
    }
    Ok((url, site))
}

fn find_site<'a>(text: &str, plan: &'a Plan) -> Result<(Url, &'a Site), PurgeRequestError> {
    let url = parse(text)?;
    let site =
        plan.sites.find(url.host().as_bytes()).ok_or_else(|| PurgeRequestError::NoSite(url.host().into()))?;
    Ok((url, site))
}

fn parse(text: &str) -> Result<Url, PurgeRequestError> {
    Url::parse_typed(text)
        .map_err(|error| PurgeRequestError::Malformed(format!("cannot purge `{text}`: {error}")))
}
