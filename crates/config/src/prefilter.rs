//! Picks the routes of a site that are worth trying on a path, so that ten thousand routes cost little more than ten.
//!
//! Nearly every route has a set of literal words, at least one of which occurs in any path that it matches. One
//! Aho-Corasick pass over the path finds all such words. The result may list routes that do not match, but it never
//! leaves out one that does.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use regex_syntax::hir::{Class, Hir, HirKind};
use smallvec::SmallVec;

use crate::sites::Matcher;

/// With up to this many routes, trying each is as quick as the index.
const FEW_ROUTES: usize = 16;
/// A path with more different words is tried against every route.
const MAX_WORDS: usize = 32;
/// A shorter word occurs in too many paths, however few routes have it.
const MIN_SELECTIVE: usize = 3;

/// Literal text, in lower case.
type Word = Vec<u8>;
/// Words of which at least one occurs in every path that a route matches.
type WordSet = Vec<Word>;

/// The prefilter for the routes of one site.
#[derive(Debug)]
pub(crate) struct Prefilter {
    count: u32,
    index: Option<Box<WordIndex>>,
}

#[derive(Debug)]
struct WordIndex {
    words: AhoCorasick,
    /// For each word, the indexes of its routes, in order.
    indexes: Vec<Vec<u32>>,
    /// The routes that have no set of words, and are tried on every path.
    unindexed: Vec<u32>,
}

/// For each word found in a path, the routes that have not been visited yet.
type Lists<'a> = SmallVec<[&'a [u32]; MAX_WORDS]>;

impl Prefilter {
    /// Builds the prefilter from the matchers of a site's routes, in the file's order.
    pub fn of<'a>(matchers: impl ExactSizeIterator<Item = &'a Matcher>) -> Self {
        let count = matchers.len();
        let index =
            (count > FEW_ROUTES).then(|| WordIndex::of(&matchers.map(required_sets).collect::<Vec<_>>()));
        Self { count: count as u32, index: index.flatten().map(Box::new) }
    }

    /// Calls `visit` with the index of each route that may match a normalised path, in the file's order.
    #[inline]
    pub fn for_each(&self, path: &[u8], mut visit: impl FnMut(u32)) {
        if !self.index.as_ref().is_some_and(|index| index.for_each(path, &mut visit)) {
            (0..self.count).for_each(visit);
        }
    }
}

impl WordIndex {
    /// Indexes each route under the most selective of its sets.
    fn of(routes: &[Vec<WordSet>]) -> Option<Self> {
        let mut uses = HashMap::<&Word, usize>::default();
        routes.iter().flatten().flatten().for_each(|word| *uses.entry(word).or_default() += 1);
        let worth = |set: &&WordSet| {
            let sharers = set.iter().map(|word| uses[word]).max();
            (shortest(set).min(MIN_SELECTIVE), Reverse(sharers), shortest(set))
        };
        let (mut by_word, mut unindexed) = (HashMap::<&Word, Vec<u32>>::default(), Vec::new());
        for (route, sets) in (0..).zip(routes) {
            match sets.iter().max_by_key(worth) {
                Some(set) => set.iter().for_each(|word| by_word.entry(word).or_default().push(route)),
                None => unindexed.push(route),
            }
        }
        let (words, indexes): (Vec<&Word>, _) = by_word.into_iter().unzip();
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA)).prefilter(false);
        Some(Self { words: builder.build(words).ok()?, indexes, unindexed })
    }

    /// Visits the candidate routes in order. If the path has too many words, it visits none and returns `false`.
    fn for_each(&self, path: &[u8], visit: &mut dyn FnMut(u32)) -> bool {
        let mut lists = Lists::new();
        lists.push(&self.unindexed);
        for found in self.words.find_overlapping_iter(path) {
            let list = &self.indexes[found.pattern().as_usize()][..];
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

/// The sets under which a route could be indexed. No word is empty, or occurs twice in one set.
fn required_sets(matcher: &Matcher) -> Vec<WordSet> {
    // `/private/` also covers `/private`.
    let path = matcher.path.iter().map(|prefix| {
        let bytes = prefix.as_bytes();
        vec![bytes.strip_suffix(b"/").unwrap_or(bytes).to_ascii_lowercase()]
    });
    let extensions = matcher.extensions.iter().map(|extension| format!(".{extension}").into_bytes());
    let mut sets: Vec<WordSet> = path.chain([extensions.collect()]).collect();
    let wanted = matcher.conditions.iter().flat_map(|conditions| conditions.wanted_of_path());
    for syntax in matcher.pattern.iter().chain(wanted).filter_map(|pattern| pattern.syntax()) {
        sets.extend(sets_in(&syntax));
    }
    sets.retain(|set| shortest(set) > 0);
    for set in &mut sets {
        set.sort_unstable();
        set.dedup();
    }
    sets
}

fn sets_in(syntax: &Hir) -> Vec<WordSet> {
    let (mut sets, mut word) = (Vec::new(), Word::new());
    gather(syntax, &mut word, &mut sets);
    sets.push(vec![word]);
    sets
}

/// Collects the sets that a part of a regular expression requires. `word` is the literal text just before that part.
fn gather(syntax: &Hir, word: &mut Word, sets: &mut Vec<WordSet>) {
    let inner = match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) => return,
        HirKind::Literal(literal) => return word.extend(literal.0.to_ascii_lowercase()),
        HirKind::Capture(group) => return gather(&group.sub, word, sets),
        HirKind::Concat(parts) => return parts.iter().for_each(|part| gather(part, word, sets)),
        HirKind::Class(class) if let Some(letter) = in_either_case(class) => return word.push(letter),
        HirKind::Repetition(repetition) if repetition.min > 0 => sets_in(&repetition.sub),
        HirKind::Alternation(choices) => {
            let best = |choice| sets_in(choice).into_iter().max_by_key(|set| shortest(set));
            vec![
                choices.iter().flat_map(|choice| best(choice).unwrap_or_else(|| vec![Word::new()])).collect(),
            ]
        }
        HirKind::Class(_) | HirKind::Repetition(_) => Vec::new(),
    };
    sets.push(vec![std::mem::take(word)]);
    sets.extend(inner);
}

/// The letter that a class such as `[Aa]` stands for. `(?i)` turns each letter into such a class.
fn in_either_case(class: &Class) -> Option<u8> {
    let Class::Bytes(class) = class else { return None };
    let [upper, lower] = class.ranges() else { return None };
    let letter = lower.start();
    (upper.len() == 1 && lower.len() == 1 && upper.start().to_ascii_lowercase() == letter).then_some(letter)
}

fn shortest(set: &[Word]) -> usize {
    set.iter().map(Vec::len).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::condition::{ConditionTable, Conditions, MatchInput, RouteInput};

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
        let conditions = |random: &mut Rng| match random.u8(..8) {
            0 => toml::from_str(&format!("path = {}", toml::Value::from(expression(random, 1)))).unwrap(),
            _ => ConditionTable::default(),
        };
        let extensions = ["b", "AB", "b.b"].into_iter().filter(|_| random.u8(..12) == 0);
        Matcher {
            included_file: None,
            extensions: extensions.map(|extension| extension.parse().unwrap()).collect(),
            path: (random.u8(..3) == 0).then(|| format!("/{}", text(random, 3)).parse().unwrap()),
            pattern: (random.u8(..3) > 0).then(|| expression(random, 2).parse().unwrap()),
            conditions: Conditions::new(&conditions(random), &conditions(random), None).map(Into::into),
            line: None,
        }
    }

    fn listed(prefilter: &Prefilter, path: &str) -> Vec<u32> {
        let mut indexes = Vec::new();
        prefilter.for_each(path.as_bytes(), |route| indexes.push(route));
        indexes
    }

    #[test]
    fn it_agrees_with_trying_every_route() {
        let (mut matches, mut spared) = (0, 0);
        for seed in 0..30 {
            let random = &mut Rng::with_seed(seed);
            let matchers: Vec<_> = (0..random.usize(10..120)).map(|_| matcher(random)).collect();
            let (prefilter, input) = (Prefilter::of(matchers.iter()), RouteInput::url(b"a", "/"));
            for round in 0..100 {
                let path = format!("/{}", text(random, if round == 0 { 300 } else { 6 }));
                let stage = MatchInput { input: &input, path: path.as_bytes(), is_rewritten: false };
                let is_match = |route: &u32| {
                    let matcher = &matchers[*route as usize];
                    matcher.matches(stage.path)
                        && matcher.conditions.as_ref().is_none_or(|all| !all.exclude_url(matcher, stage))
                };
                let (indexes, all) = (listed(&prefilter, &path), 0..prefilter.count);
                spared += all.len() - indexes.len();
                let expected: Vec<_> = all.filter(is_match).collect();
                assert_eq!(
                    Vec::from_iter(indexes.into_iter().filter(is_match)),
                    expected,
                    "{seed}: {path:?}"
                );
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
        let prefilter = Prefilter::of(matchers.iter());
        assert!(listed(&prefilter, "/a-long-start-that-all-share/page-1.html").is_empty());
        let paths = ["/page-200.html", "/PAGE-201/a", "/a-long-start-that-all-share/7/x202", "/a/other-203/"];
        assert_eq!(paths.map(|path| listed(&prefilter, path)), [[100], [101], [102], [103]]);
    }
}
