//! Which kinds of URL take a busy pool's time. A crawl never asks for a URL twice, so URLs are counted by their kind,
//! such as `/search?q` or `/*/@@history`.

use forecourt_wire::{Request, url};
use serde::{Deserialize, Serialize};

/// The most kinds that are counted, and how many of them are reported.
const MAX_KINDS: usize = 64;
const SHOWN: usize = 10;
const MAX_WORD: usize = 40;
/// The shapes of URL. Visitors cannot add to them, so they can be labels of a metric.
const SHAPES: [&str; 4] = ["write", "view", "query", "plain"];

/// A URL without whatever may differ from one request to the next, or may be a secret.
pub struct UrlKind {
    pub text: String,
    /// An index into [`SHAPES`].
    shape: usize,
}

/// The time that one kind of URL has taken.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UrlTime {
    pub kind: String,
    pub requests: u64,
    pub seconds: f64,
}

/// The costliest kinds, found by the Space-Saving algorithm.
#[derive(Default)]
pub(crate) struct UrlTimes {
    /// Each kind, with the seconds of the one whose place it took. Those count only for keeping the place.
    kinds: Vec<(UrlTime, f64)>,
    shapes: [(u64, f64); SHAPES.len()],
}

impl UrlKind {
    pub fn of(request: &Request) -> Self {
        let (path, query) = url::split_target(&request.target);
        let path = path.replace("%40", "@");
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        let view = segments.clone().find(|segment| segment.starts_with("@@"));
        let parameter = query.and_then(|query| query.split(['=', '&']).next());
        let mut text = match (view, segments.next(), segments.next()) {
            (Some(view), ..) => format!("/*/{}", word(view)),
            (None, Some(first), Some(_)) => format!("/{}/*", word(first)),
            (None, Some(only), None) if query.is_some() || only.contains('.') => format!("/{}", word(only)),
            (None, Some(_), None) => "/*".into(),
            (None, None, _) => "/".into(),
        };
        if let Some(parameter) = parameter {
            let has_value = query.is_some_and(|query| query[parameter.len()..].starts_with('='));
            text = format!("{text}?{}", if has_value { word(parameter) } else { "*" });
        }
        let is_write = !request.method.is_safe();
        if is_write {
            text = format!("{} {text}", word(request.method.as_str()));
        }
        let shape = [is_write, view.is_some(), query.is_some()].iter().take_while(|is_so| !**is_so).count();
        Self { text, shape }
    }
}

/// The text itself if it looks like a name, and `*` if it may be a number or a token.
fn word(text: &str) -> &str {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_.@+:".contains(&byte));
    if is_plain && text.len() <= MAX_WORD { text } else { "*" }
}

impl UrlTimes {
    pub fn add(&mut self, url: &UrlKind, seconds: f64) {
        let (requests, total) = &mut self.shapes[url.shape];
        (*requests, *total) = (*requests + 1, *total + seconds);
        let at = self.kinds.iter().position(|(own, _)| own.kind == url.text);
        let at = at.unwrap_or_else(|| self.make_place(&url.text));
        self.kinds[at].0.requests += 1;
        self.kinds[at].0.seconds += seconds;
    }

    pub fn costliest(&self) -> Vec<UrlTime> {
        let mut kinds: Vec<_> = self.kinds.iter().map(|(own, _)| own.clone()).collect();
        kinds.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        kinds.truncate(SHOWN);
        kinds
    }

    pub fn by_shape(&self) -> Vec<UrlTime> {
        let shapes = SHAPES.into_iter().zip(self.shapes);
        shapes.map(|(kind, (requests, seconds))| UrlTime { kind: kind.into(), requests, seconds }).collect()
    }

    fn make_place(&mut self, kind: &str) -> usize {
        let rank = |(own, inherited): &(UrlTime, f64)| own.seconds + inherited;
        let mut inherited = 0.0;
        if self.kinds.len() == MAX_KINDS {
            self.kinds.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
            inherited = self.kinds.pop().as_ref().map_or(0.0, rank);
        }
        self.kinds.push((UrlTime { kind: kind.into(), ..UrlTime::default() }, inherited));
        self.kinds.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use forecourt_wire::Method;

    use super::*;

    fn kind(target: &str) -> UrlKind {
        UrlKind::of(&Request::new(Method::Get, "a", target))
    }

    #[test]
    fn a_kind_keeps_names_and_drops_values() {
        for (target, text, shape) in [
            ("/", "/", "plain"),
            ("/about/", "/*", "plain"),
            ("/news/a/%40%40history?one=1", "/*/@@history?one", "view"),
            ("/search?q=secret&page=2", "/search?q", "query"),
            ("/index.php?secret", "/index.php?*", "query"),
            ("/reset/5f3a9c", "/reset/*", "plain"),
            ("/2026/12/<b>", "/*/*", "plain"),
        ] {
            assert_eq!((&*kind(target).text, SHAPES[kind(target).shape]), (text, shape));
        }
    }

    #[test]
    fn a_costly_kind_is_found_among_more_kinds_than_are_counted() {
        let mut times = UrlTimes::default();
        for number in 0..5000 {
            times.add(&UrlKind { text: number.to_string(), shape: 0 }, 1.0);
            if number > 1000 && number % 10 == 0 {
                times.add(&kind("/search?q=1"), 1.0);
            }
        }
        assert_eq!((&*times.costliest()[0].kind, times.kinds.len()), ("/search?q", MAX_KINDS));
    }
}
