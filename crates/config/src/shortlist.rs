//! Which of a site's routes are worth trying on a path, so that ten thousand cost little more than ten.
//!
//! Nearly every route has a *clue*: a few words, of which any path that it matches holds one. A single pass over the
//! path finds all such words. It may list routes that do not match, but never leaves out one that does.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use regex_syntax::hir::{Class, Hir, HirKind};
use smallvec::SmallVec;

use crate::sites::Matcher;

/// Up to here, trying each route is as quick.
const FEW_ROUTES: usize = 16;
/// A path with more different words is tried against every route.
const MAX_WORDS: usize = 32;
/// A shorter word is in too many paths, however few routes have it.
const TELLING: usize = 3;

/// In lower case.
type Word = Vec<u8>;
type Clue = Vec<Word>;

#[derive(Debug)]
pub(crate) struct Shortlist {
    count: u32,
    index: Option<Box<Index>>,
}

#[derive(Debug)]
struct Index {
    words: AhoCorasick,
    /// For each word, the places of its routes, in order.
    places: Vec<Vec<u32>>,
    clueless: Vec<u32>,
}

/// What is left of each list that a path has called up.
type Lists<'a> = SmallVec<[&'a [u32]; MAX_WORDS]>;

impl Shortlist {
    pub fn of<'a>(matchers: impl ExactSizeIterator<Item = &'a Matcher>) -> Self {
        let count = matchers.len();
        let index = (count > FEW_ROUTES).then(|| Index::of(&matchers.map(clues).collect::<Vec<_>>()));
        Self { count: count as u32, index: index.flatten().map(Box::new) }
    }

    /// Gives `visit` the places of the routes that may match a normalised path, in the file's order.
    #[inline]
    pub fn for_each(&self, path: &[u8], mut visit: impl FnMut(u32)) {
        if !self.index.as_ref().is_some_and(|index| index.for_each(path, &mut visit)) {
            (0..self.count).for_each(visit);
        }
    }
}

impl Index {
    /// From the clues that each route has to choose from.
    fn of(routes: &[Vec<Clue>]) -> Option<Self> {
        let mut uses = HashMap::<&Word, usize>::default();
        routes.iter().flatten().flatten().for_each(|word| *uses.entry(word).or_default() += 1);
        let worth = |clue: &&Clue| {
            let sharers = clue.iter().map(|word| uses[word]).max();
            (shortest(clue).min(TELLING), Reverse(sharers), shortest(clue))
        };
        let (mut by_word, mut clueless) = (HashMap::<&Word, Vec<u32>>::default(), Vec::new());
        for (place, clues) in (0..).zip(routes) {
            match clues.iter().max_by_key(worth) {
                Some(clue) => clue.iter().for_each(|word| by_word.entry(word).or_default().push(place)),
                None => clueless.push(place),
            }
        }
        let (words, places): (Vec<&Word>, _) = by_word.into_iter().unzip();
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA)).prefilter(false);
        Some(Self { words: builder.build(words).ok()?, places, clueless })
    }

    /// False if the path has too many words, and nothing was visited.
    fn for_each(&self, path: &[u8], visit: &mut dyn FnMut(u32)) -> bool {
        let mut lists = Lists::new();
        lists.push(&self.clueless);
        for found in self.words.find_overlapping_iter(path) {
            let list = &self.places[found.pattern().as_usize()][..];
            if !lists.iter().any(|known| std::ptr::eq(*known, list)) {
                if lists.len() == MAX_WORDS {
                    return false;
                }
                lists.push(list);
            }
        }
        while let Some(next) = lists.iter().filter_map(|list| list.first().copied()).min() {
            for list in &mut lists {
                *list = list.strip_prefix(&[next]).unwrap_or(list);
            }
            visit(next);
        }
        true
    }
}

/// Any one of them would do. No word is empty, or twice in one clue.
fn clues(matcher: &Matcher) -> Vec<Clue> {
    // `/private/` also covers `/private`.
    let path = matcher.path.iter().map(|prefix| {
        let bytes = prefix.as_bytes();
        vec![bytes.strip_suffix(b"/").unwrap_or(bytes).to_ascii_lowercase()]
    });
    let extensions = matcher.extensions.iter().map(|extension| format!(".{extension}").into_bytes());
    let mut clues: Vec<Clue> = path.chain([extensions.collect()]).collect();
    let wanted = matcher.conditions.iter().flat_map(|conditions| conditions.wanted_of_path());
    for syntax in matcher.pattern.iter().chain(wanted).filter_map(|pattern| pattern.syntax()) {
        clues.extend(clues_in(&syntax));
    }
    clues.retain(|clue| shortest(clue) > 0);
    for clue in &mut clues {
        clue.sort_unstable();
        clue.dedup();
    }
    clues
}

fn clues_in(syntax: &Hir) -> Vec<Clue> {
    let (mut clues, mut word) = (Vec::new(), Word::new());
    gather(syntax, &mut word, &mut clues);
    clues.push(vec![word]);
    clues
}

/// `word` is the plain text that comes just before this part.
fn gather(syntax: &Hir, word: &mut Word, clues: &mut Vec<Clue>) {
    let inner = match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) => return,
        HirKind::Literal(literal) => return word.extend(literal.0.to_ascii_lowercase()),
        HirKind::Capture(group) => return gather(&group.sub, word, clues),
        HirKind::Concat(parts) => return parts.iter().for_each(|part| gather(part, word, clues)),
        HirKind::Class(class) if let Some(letter) = in_either_case(class) => return word.push(letter),
        HirKind::Repetition(repetition) if repetition.min > 0 => clues_in(&repetition.sub),
        HirKind::Alternation(choices) => {
            let best = |choice| clues_in(choice).into_iter().max_by_key(|clue| shortest(clue));
            vec![
                choices.iter().flat_map(|choice| best(choice).unwrap_or_else(|| vec![Word::new()])).collect(),
            ]
        }
        HirKind::Class(_) | HirKind::Repetition(_) => Vec::new(),
    };
    clues.push(vec![std::mem::take(word)]);
    clues.extend(inner);
}

/// The letter that `[Aa]` stands for, which is what `(?i)` makes of one.
fn in_either_case(class: &Class) -> Option<u8> {
    let Class::Bytes(class) = class else { return None };
    let [upper, lower] = class.ranges() else { return None };
    let letter = lower.start();
    (upper.len() == 1 && lower.len() == 1 && upper.start().to_ascii_lowercase() == letter).then_some(letter)
}

fn shortest(clue: &[Word]) -> usize {
    clue.iter().map(Vec::len).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::condition::{Conditions, RouteInput, SignTable, Stage};

    const PIECES: [&str; 12] = ["/", "/", "a", "A", "b", "ab", "/ab", "k", "\u{212a}", "é", ".b", "\n"];

    fn text(random: &mut Rng, most: usize) -> String {
        (0..random.usize(..=most)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
    }

    fn expression(random: &mut Rng, depth: u32) -> String {
        const OTHERS: [&str; 12] =
            [".", "[ab]", "[aA]", "[^/]", r"\w", "^", "$", r"\b", "(?i)", "(?m)", r"\pL", "[a&&b]"];
        let part = |random: &mut Rng| match random.u8(..if depth == 0 { 5 } else { 8 }) {
            0..4 => regex::escape(&text(random, 2)),
            4 => OTHERS[random.usize(..OTHERS.len())].to_owned(),
            5 => format!("({}|{})", expression(random, depth - 1), expression(random, depth - 1)),
            _ => {
                let times = ["", "?", "*", "+", "{2}", "{0,2}"][random.usize(..6)];
                format!("(?:{}){times}", expression(random, depth - 1))
            }
        };
        (0..random.usize(1..4)).map(|_| part(random)).collect()
    }

    fn matcher(random: &mut Rng) -> Matcher {
        let signs = |random: &mut Rng| match random.u8(..8) {
            0 => toml::from_str(&format!("path = {}", toml::Value::from(expression(random, 1)))).unwrap(),
            _ => SignTable::default(),
        };
        let extensions = ["b", "AB", "b.b"].into_iter().filter(|_| random.u8(..12) == 0);
        Matcher {
            extensions: extensions.map(|extension| extension.parse().unwrap()).collect(),
            path: (random.u8(..3) == 0).then(|| format!("/{}", text(random, 3)).parse().unwrap()),
            pattern: (random.u8(..3) > 0).then(|| expression(random, 2).parse().unwrap()),
            conditions: Conditions::new(&signs(random), &signs(random), None).map(Into::into),
            line: None,
        }
    }

    fn listed(shortlist: &Shortlist, path: &str) -> Vec<u32> {
        let mut places = Vec::new();
        shortlist.for_each(path.as_bytes(), |place| places.push(place));
        places
    }

    #[test]
    fn it_agrees_with_trying_every_route() {
        let (mut matches, mut spared) = (0, 0);
        for seed in 0..30 {
            let random = &mut Rng::with_seed(seed);
            let matchers: Vec<_> = (0..random.usize(10..120)).map(|_| matcher(random)).collect();
            let (shortlist, input) = (Shortlist::of(matchers.iter()), RouteInput::url(b"a", "/"));
            for round in 0..100 {
                let path = format!("/{}", text(random, if round == 0 { 300 } else { 6 }));
                let stage = Stage { input: &input, path: path.as_bytes(), is_rewritten: false };
                let is_match = |place: &u32| {
                    let matcher = &matchers[*place as usize];
                    matcher.matches(stage.path)
                        && matcher.conditions.as_ref().is_none_or(|all| !all.exclude_url(matcher, stage))
                };
                let (places, all) = (listed(&shortlist, &path), 0..shortlist.count);
                spared += all.len() - places.len();
                let expected: Vec<_> = all.filter(is_match).collect();
                assert_eq!(Vec::from_iter(places.into_iter().filter(is_match)), expected, "{seed}: {path:?}");
                matches += expected.len();
            }
        }
        assert!(matches > 10_000 && spared > 10_000, "{matches} matched, {spared} spared");
    }

    #[test]
    fn of_a_long_list_only_the_route_that_is_meant_is_tried() {
        let forms = [
            r"^/page-N\.html$",
            r"(?i)^/Page-N/(.*)",
            r"^/a-long-start-that-all-share/\d+/xN$",
            r"/(one-N|other-N)/",
        ];
        let pattern = |number: usize| forms[number % 4].replace('N', &number.to_string()).parse().ok();
        let matchers: Vec<_> =
            (100..300).map(|number| Matcher { pattern: pattern(number), ..Matcher::default() }).collect();
        let shortlist = Shortlist::of(matchers.iter());
        assert!(listed(&shortlist, "/a-long-start-that-all-share/page-1.html").is_empty());
        let paths = ["/page-200.html", "/PAGE-201/a", "/a-long-start-that-all-share/7/x202", "/a/other-203/"];
        assert_eq!(paths.map(|path| listed(&shortlist, path)), [[100], [101], [102], [103]]);
    }
}
