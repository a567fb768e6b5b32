//! Simplifies the regular expressions in purges. Plug-ins write them for Varnish, but nearly always mean a
//! prefix or a list of tags. The ledger finds those by hash, while a real pattern has to be tried on every
//! entry.

use forecourt_cache::policy::tags;
use forecourt_cache::{PurgeField, PurgePattern, PurgeTarget};

const SPECIAL: &[char] = &['\\', '^', '$', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|'];

/// Whether the pattern is one of the usual ways to write "everything".
pub fn matches_anything(pattern: &str) -> bool {
    matches!(pattern.trim_start_matches('^').trim_end_matches('$'), ".*" | ".+" | "." | "(.*)")
        || pattern.is_empty()
}

/// Whether a target is almost certainly a pattern, although the request does not say so.
pub fn looks_like_one(target: &str) -> bool {
    [".*", ".+", "\\", "]*", "]+"].iter().any(|sign| target.contains(sign))
}

/// Translates a pattern from a request line, which describes URLs from their first slash.
pub fn for_urls(pattern: &str) -> Result<PurgeTarget, String> {
    if let Some(prefix) = literal(pattern.strip_suffix(".*").unwrap_or(pattern)) {
        return Ok(PurgeTarget::prefix(&prefix));
    }
    let anchored = PurgePattern::try_from(format!("^(?:{pattern})"))?;
    Ok(PurgeTarget::Patterns(vec![(PurgeField::Url, anchored)]))
}

/// The tags in `a|b`, `a b`, `(^|,)(a|b)(,|$)` or `((^|,)a(,|$))|((^|,)b(,|$))`. `None` for any other pattern.
pub fn tags_in(pattern: &str) -> Option<Vec<String>> {
    let boundaries = ["(^|,)", "(,|$)", "(^|\\s)", "(\\s|$)", "(,.+)?$", "\\b"];
    let bare = boundaries.iter().fold(pattern.to_owned(), |rest, boundary| rest.replace(boundary, ""));
    let ungrouped = |text: &'_ str| {
        let inner = text.strip_prefix('(')?.strip_suffix(')')?;
        (!inner.contains(['(', ')'])).then(|| inner.to_owned())
    };
    let bare = ungrouped(&bare).unwrap_or(bare);
    let names = bare.split('|').map(|name| literal(&ungrouped(name).unwrap_or_else(|| name.to_owned())));
    let names = names.collect::<Option<Vec<_>>>()?;
    let tags = names.iter().flat_map(|name| tags::split(name.as_bytes()));
    Some(tags.map(|tag| String::from_utf8_lossy(tag).into()).collect())
}

/// The text that a pattern matches, if it is only literal text. An unescaped dot counts as a literal dot,
/// which is what its writer meant.
fn literal(pattern: &str) -> Option<String> {
    let (mut text, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        text.push(match letter {
            '\\' => letters.next().filter(|escaped| !escaped.is_alphanumeric())?,
            _ if SPECIAL.contains(&letter) => return None,
            _ => letter,
        });
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_tag_patterns_are_plain_lists() {
        for pattern in [r"a:1|b.2", r"a:1 b.2", r"(^|,)(a\:1|b\.2)(,|$)", r"((^|,)a:1(,|$))|((^|,)b.2(,|$))"]
        {
            assert_eq!(tags_in(pattern).unwrap(), ["a:1", "b.2"], "{pattern}");
        }
        for pattern in [r"node:\d+", r"a(b|c)", r"cat_.*", r"(a|b)(c|d)"] {
            assert_eq!(tags_in(pattern), None, "{pattern}");
        }
    }

    #[test]
    fn the_usual_url_patterns_are_prefixes() {
        assert_eq!(for_urls("/.*"), Ok(PurgeTarget::Everything));
        assert_eq!(for_urls(r"/my\-post/.*"), Ok(PurgeTarget::Prefix(b"/my-post/".into())));
        assert!(matches!(for_urls(r"/.*\.css"), Ok(PurgeTarget::Patterns(_))));
        assert!(for_urls("/(").is_err());
    }
}
