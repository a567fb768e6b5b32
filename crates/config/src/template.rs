//! URL templates, which say where a redirect or a rewrite leads, with parts of the request filled in.
//!
//! Text from the request cannot change the URL's structure. It is percent-encoded for the part of the URL where it
//! lands, it cannot be part of a host name, and it cannot climb out of a directory.

use std::fmt;
use std::str::FromStr;

use forecourt_wire::url::{self, Scheme, Url};
use regex::bytes::Regex;

use crate::sites::Matcher;
use crate::value::written_as_text;

/// A parsed destination such as `/new/$1` or `https://$domain`.
#[derive(Clone, Debug)]
pub struct UrlTemplate {
    text: String,
    /// The scheme and the host, if the template has them.
    origin: Vec<TemplatePart>,
    path: Vec<TemplatePart>,
    query: Vec<TemplatePart>,
    fragment: Vec<TemplatePart>,
    /// Whether the template ends in a question mark, which drops the request's query.
    drops_query: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum TemplatePart {
    Text(String),
    Scheme,
    Host,
    /// The host without `www.`
    Domain,
    Path,
    /// What follows the route's `path`.
    Rest,
    /// A group of the route's `pattern` by number or name, or of `when.host` or `when.query` by name.
    Group(String),
}

/// The parts of a request that a template can use.
#[derive(Clone, Copy)]
pub struct TemplateInput<'a> {
    pub scheme: Scheme,
    /// The host, without a port.
    pub host: &'a [u8],
    /// The normalised path.
    pub path: &'a [u8],
    /// The query as it was sent.
    pub query: &'a str,
}

/// The result of filling a template in.
#[derive(Clone, Debug)]
pub struct Destination {
    pub(crate) origin: String,
    /// The percent-encoded path.
    pub path: String,
    pub(crate) query: String,
    fragment: String,
    pub(crate) keeps_query: bool,
}

written_as_text!(UrlTemplate, "a path or a URL such as \"/new/$1\"");

impl FromStr for UrlTemplate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |help: &str| format!("`{text}` is not a usable destination\n{help}");
        let ascii = url::with_ascii_host(text);
        let (address, fragment) = ascii.split_once('#').unwrap_or((&ascii, ""));
        let (address, drops_query) = address.strip_suffix('?').map_or((address, false), |rest| (rest, true));
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        let host_start = address.find("://").filter(|at| !address[..*at].contains('/')).map(|at| at + 3);
        let path_start = host_start.map_or(0, |start| {
            let starts = ["/", "$path", "${path}"].into_iter().filter_map(|mark| address[start..].find(mark));
            starts.min().map_or(address.len(), |at| start + at)
        });
        let (origin, path) = address.split_at(path_start);
        // A bare host keeps the path.
        let path = if path.is_empty() && !origin.is_empty() { "$path" } else { path };
        let [origin, path, query, fragment] =
            [origin, path, query, fragment].map(|text| parse(text).map_err(|help| wrong(&help)));
        let template = Self {
            text: text.into(),
            origin: origin?,
            path: path?,
            query: query?,
            fragment: fragment?,
            drops_query,
        };
        if template.origin.iter().any(|part| matches!(part, TemplatePart::Rest | TemplatePart::Group(_))) {
            return Err(wrong("captured text cannot be part of the host: put a slash before it"));
        }
        let sample = TemplateInput { scheme: Scheme::Http, host: b"a", path: b"/", query: "" };
        if template.is_absolute() && Url::parse(&fill(&template.origin, sample, None, b"")).is_err() {
            return Err(wrong("a URL starts with http:// or https:// and a host name"));
        }
        match template.path.first() {
            Some(TemplatePart::Text(start)) if !start.starts_with('/') || start.starts_with("//") => {
                Err(wrong("write a path that starts with one slash, or a URL that starts with https://"))
            }
            None => Err(wrong("write a path or a URL")),
            _ => Ok(template),
        }
    }
}

impl UrlTemplate {
    pub(crate) fn is_absolute(&self) -> bool {
        !self.origin.is_empty()
    }

    pub(crate) fn has_fragment(&self) -> bool {
        !self.fragment.is_empty()
    }

    pub(crate) fn is_plain_path(&self) -> bool {
        !self.is_absolute() && !self.text.contains(['?', '#'])
    }

    /// Whether the path ends with text from the request's path, so that the template stands for a whole tree of URLs.
    pub(crate) fn keeps_end_of_path(&self) -> bool {
        matches!(self.path.last(), Some(TemplatePart::Rest | TemplatePart::Path | TemplatePart::Group(_)))
    }

    pub(crate) fn only_changes_host(&self) -> bool {
        self.is_absolute() && self.path == [TemplatePart::Path]
    }

    /// Fails if the template uses a variable that this route does not define. Only a redirect may use groups from the
    /// query, because the cache key may lack the parameter that an origin's response would then depend on.
    pub(crate) fn check(&self, matcher: &Matcher, is_redirect: bool) -> Result<(), String> {
        let has_group = |regex: &Regex, group: &str| match group.parse::<usize>() {
            Ok(number) => number < regex.captures_len(),
            Err(_) => regex.capture_names().flatten().any(|name| name == group),
        };
        [&self.path, &self.query, &self.fragment].into_iter().flatten().try_for_each(|part| match part {
            TemplatePart::Group(group)
                if !matcher.pattern.as_ref().is_some_and(|pattern| has_group(pattern.regex(), group)) =>
            {
                match matcher.conditions.as_ref().and_then(|conditions| conditions.with_group(group)) {
                    Some((_, true)) if !is_redirect => {
                        Err(format!("`${group}` is a part of the query, which only `redirect` can use"))
                    }
                    Some(_) => Ok(()),
                    None => Err(format!("`${group}` is not a group of this route's `pattern`")),
                }
            }
            TemplatePart::Rest if matcher.path.is_none() => {
                Err("`$rest` is what follows the route's `path`, and it has none".into())
            }
            _ => Ok(()),
        })
    }

    /// Fills the template in. `None` if captured text would make a dot segment, and so lead somewhere other than the
    /// template says.
    pub(crate) fn expand(&self, matcher: &Matcher, input: TemplateInput) -> Option<Destination> {
        let filled = |parts: &[TemplatePart], kept| fill(parts, input, Some(matcher), kept);
        // Two slashes at the start would name a host.
        let path = format!("/{}", filled(&self.path, url::KEPT_IN_PATH).trim_start_matches('/'));
        let is_straight = !url::has_dot_segment(&url::percent_decode(path.as_bytes()));
        is_straight.then(|| Destination {
            origin: filled(&self.origin, b""),
            path,
            query: filled(&self.query, b"/"),
            fragment: filled(&self.fragment, b"/"),
            keeps_query: !self.drops_query,
        })
    }
}

impl fmt::Display for UrlTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Destination {
    /// The whole URL or target. The request's `query` follows the template's own, unless the template drops it.
    pub fn with_query(&self, query: Option<&str>) -> String {
        let mut text = format!("{}{}", self.origin, self.path);
        let queries = [Some(self.query.as_str()), if self.keeps_query { query } else { None }];
        for (separator, query) in
            ["?", "&"].into_iter().zip(queries.into_iter().flatten().filter(|query| !query.is_empty()))
        {
            text.extend([separator, query]);
        }
        if !self.fragment.is_empty() {
            text.extend(["#", &self.fragment]);
        }
        text
    }
}

fn parse(mut text: &str) -> Result<Vec<TemplatePart>, String> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let Some(variable) = text.strip_prefix('$') else {
            let (plain, rest) = text.split_at(text.find('$').unwrap_or(text.len()));
            parts.push(TemplatePart::Text(url::percent_encode(plain.as_bytes(), b"!#%&'()*+,/:;=?@[]")));
            text = rest;
            continue;
        };
        let name;
        (name, text) = match variable.as_bytes() {
            [b'{', ..] => variable[1..].split_once('}').ok_or("a `${` has no `}`")?,
            [b'$' | b'0'..=b'9', ..] => variable.split_at(1),
            _ => {
                let end = variable.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
                variable.split_at(end.unwrap_or(variable.len()))
            }
        };
        parts.push(match name {
            "" => return Err("write `$$` for a dollar sign".into()),
            "$" => TemplatePart::Text("$".into()),
            "scheme" => TemplatePart::Scheme,
            "host" => TemplatePart::Host,
            "domain" => TemplatePart::Domain,
            "path" => TemplatePart::Path,
            "rest" => TemplatePart::Rest,
            "request_uri" | "uri" => return Err("did you mean `$path`? The query is kept by itself".into()),
            group => TemplatePart::Group(group.into()),
        });
    }
    Ok(parts)
}

/// Joins the parts into text. In text from the request, only letters, digits, `-._~` and the bytes in `kept` stay
/// unescaped.
fn fill(parts: &[TemplatePart], input: TemplateInput, matcher: Option<&Matcher>, kept: &[u8]) -> String {
    let group = |name: &str| {
        let groups = matcher?.pattern.as_ref()?.regex().captures(input.path)?;
        Some(name.parse().map_or_else(|_| groups.name(name), |number| groups.get(number))?.as_bytes())
    };
    let other_group = |name: &str| {
        let (pattern, is_query) = matcher?.conditions.as_ref()?.with_group(name)?;
        let within = |text: &[u8]| Some(pattern.regex().captures(text)?.name(name)?.as_bytes().to_vec());
        if !is_query {
            return within(&input.host.to_ascii_lowercase());
        }
        let query = input.query.as_bytes();
        let as_sent = within(query).map(|text| url::percent_decode(&text).into_owned());
        as_sent.or_else(|| within(&url::percent_decode(query)))
    };
    let host = || url::percent_encode(&input.host.to_ascii_lowercase(), b"[]:");
    let text = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => text.clone(),
        TemplatePart::Scheme => input.scheme.as_str().into(),
        TemplatePart::Host => host(),
        TemplatePart::Domain => host().strip_prefix("www.").map_or_else(host, str::to_owned),
        TemplatePart::Path => url::percent_encode(input.path, kept),
        TemplatePart::Rest => url::percent_encode(
            matcher.and_then(|matcher| matcher.path.as_ref()).map_or(b"", |prefix| prefix.rest(input.path)),
            kept,
        ),
        TemplatePart::Group(name) => {
            let text = group(name).map(<[u8]>::to_vec).or_else(|| other_group(name));
            url::percent_encode(&text.unwrap_or_default(), kept)
        }
    };
    parts.iter().map(text).collect()
}
