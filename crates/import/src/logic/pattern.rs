//! Regular expressions as sets of strings, with a test of whether two such sets intersect.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::rc::Rc;

use forecourt_config::compile_pattern;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind, nfa::thompson};
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, Look};

/// After this many pairs of states, two patterns are assumed to intersect.
const MAX_STATES: usize = 4000;

/// A regular expression in Forecourt's dialect. Equal texts share one compiled form.
#[derive(Clone)]
pub struct Pattern(Rc<Compiled>);

struct Compiled {
    text: String,
    regex: regex::bytes::Regex,
    hir: Option<Hir>,
    /// The prefix of every text that the pattern matches.
    start: Vec<u8>,
    /// Whether the pattern matches nothing but `start`.
    is_exact: bool,
    automaton: OnceCell<Option<DFA>>,
    answers: RefCell<HashMap<IntersectionKey, bool>>,
}

/// The arguments of one call of [`Pattern::intersects`], with the other pattern as its address.
type IntersectionKey = (*const Compiled, bool, bool, bool);

thread_local! {
    /// All patterns by their text. None is ever freed, so its address identifies it.
    static KNOWN: RefCell<HashMap<String, Pattern>> = RefCell::default();
}

/// Escapes only the characters that have a meaning in a pattern, so that a path stays readable.
pub fn escape(text: &str) -> String {
    let escaped =
        |letter: char| if r"\.+*?()|[]{}^$".contains(letter) { format!("\\{letter}") } else { letter.into() };
    text.chars().map(escaped).collect()
}

impl Pattern {
    /// Compiles a pattern. The error is a message for the operator.
    pub fn new(text: &str) -> Result<Self, String> {
        if let Some(known) = KNOWN.with_borrow(|known| known.get(text).cloned()) {
            return Ok(known);
        }
        // Forecourt trims the patterns in its file, so a space at either end is escaped.
        let kept = super::regex!(r"^ |\\? $").replace_all(text, r"\x20");
        let regex = compile_pattern(&kept)?;
        let hir = syntax::parse_with(&kept, &syntax_config()).ok();
        let start = hir.as_ref().map(common_start).unwrap_or_default();
        let is_exact =
            !start.is_empty() && *text == format!("^{}$", escape(&String::from_utf8_lossy(&start)));
        let (automaton, answers) = Default::default();
        let pattern =
            Self(Rc::new(Compiled { text: kept.into(), regex, hir, start, is_exact, automaton, answers }));
        KNOWN.with_borrow_mut(|known| known.insert(text.into(), pattern.clone()));
        Ok(pattern)
    }

    /// Compiles a pattern that this crate has written or escaped. It can only fail by being too long, and then it
    /// matches nothing.
    pub fn of(text: &str) -> Self {
        Self::new(text).unwrap_or_else(|_| Self::of("$.^"))
    }

    /// The pattern for texts that start with this one.
    pub fn prefix(start: &str) -> Self {
        Self::of(&format!("^{}", escape(start)))
    }

    /// The pattern for exactly this text.
    pub fn exact(text: &str) -> Self {
        Self::of(&format!("^{}$", escape(text)))
    }

    /// The pattern for a path and all below it.
    pub fn under(path: &str) -> Self {
        if path.ends_with('/') { Self::prefix(path) } else { Self::of(&format!("^{}(/|$)", escape(path))) }
    }

    /// The pattern that matches what either does. `None` if it would be too large, or name a group twice.
    pub fn or(&self, other: &Self) -> Option<Self> {
        let joined = match [self, other].map(|one| one.as_str().strip_prefix("(?i)")) {
            [Some(one), Some(two)] => format!("(?i){one}|{two}"),
            [Some(_), None] => format!("{other}|{self}"),
            _ => format!("{self}|{other}"),
        };
        let has_inner_flag =
            |pattern: &Self| pattern.as_str().get(1..).is_some_and(|rest| rest.contains("(?i)"));
        Self::new(&joined).ok().filter(|_| !has_inner_flag(self) && !has_inner_flag(other))
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.regex.is_match(text.as_bytes())
    }

    /// Whether the pattern has a group of this number or name.
    pub fn has_group(&self, group: &str) -> bool {
        match group.parse::<usize>() {
            Ok(number) => number < self.0.regex.captures_len(),
            Err(_) => self.0.regex.capture_names().flatten().any(|name| name == group),
        }
    }

    /// The value of `path` that matches the same, except that `/a/` as a `path` also covers `/a`.
    pub fn as_path(&self) -> Option<String> {
        let start = String::from_utf8(self.0.start.clone()).ok()?;
        let is_plain =
            start.starts_with('/') && !start.contains(['*', '?', '%', ' ']) && !start.contains("//");
        match self.as_str().strip_prefix('^')?.strip_prefix(&escape(&start))? {
            _ if !is_plain || start.ends_with('.') => None,
            "" => Some(start),
            "(/|$)" => Some(start + "/"),
            _ => None,
        }
    }

    /// Every text that the pattern matches, if there are few.
    pub fn texts(&self) -> Option<Vec<String>> {
        let hir = self.0.hir.as_ref()?;
        let properties = hir.properties();
        let is_anchored = properties.look_set_prefix().contains(Look::Start)
            && properties.look_set_suffix().contains(Look::End);
        Some(self.words()?.into_iter().filter(|text| self.matches(text)).collect()).filter(|_| is_anchored)
    }

    /// The literal texts that the pattern searches for, if there are few.
    pub fn words(&self) -> Option<Vec<String>> {
        let found = Extractor::new().limit_literal_len(1000).extract(self.0.hir.as_ref()?);
        let texts = found.literals().filter(|_| found.is_exact())?.iter();
        texts.map(|literal| String::from_utf8(literal.as_bytes().into()).ok()).collect()
    }

    /// Whether some text matches this pattern or not as `matches` says, and also the other as `other_matches` says.
    /// With `is_path`, only texts that start with a slash count. If that cannot be decided, the answer is `true`.
    pub fn intersects(&self, matches: bool, other: &Self, other_matches: bool, is_path: bool) -> bool {
        let (ours, theirs) = (&self.0.start, &other.0.start);
        if !ours.starts_with(theirs) && !theirs.starts_with(ours) {
            return !(matches && other_matches);
        }
        for (one, flag, two, wanted) in
            [(self, matches, other, other_matches), (other, other_matches, self, matches)]
        {
            if one.0.is_exact && flag {
                return two.0.regex.is_match(&one.0.start) == wanted;
            }
        }
        let question = (Rc::as_ptr(&other.0), matches, other_matches, is_path);
        *self.0.answers.borrow_mut().entry(question).or_insert_with(|| {
            let (Some(one), Some(two)) = (self.automaton(), other.automaton()) else { return true };
            search([one, two], [matches, other_matches], is_path).unwrap_or(true)
        })
    }

    fn automaton(&self) -> Option<&DFA> {
        let build = || {
            DFA::builder()
                .configure(DFA::config().match_kind(MatchKind::All).minimum_cache_clear_count(Some(0)))
                .syntax(syntax_config())
                .thompson(thompson::Config::new().utf8(false))
                .build(&format!(".*(?:{}).*", self.0.text))
                .ok()
        };
        self.0.automaton.get_or_init(build).as_ref()
    }
}

fn syntax_config() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true)
}

fn common_start(hir: &Hir) -> Vec<u8> {
    let is_anchored = hir.properties().look_set_prefix().contains(Look::Start);
    let found = Extractor::new().limit_literal_len(1000).extract(hir);
    found.longest_common_prefix().filter(|_| is_anchored).unwrap_or_default().into()
}

/// Walks both automata in step, looking for a text with the `wanted` outcomes. `None` if that takes too long.
fn search(automata: [&DFA; 2], wanted: [bool; 2], is_path: bool) -> Option<bool> {
    let mut caches = automata.map(DFA::create_cache);
    let mut classes = HashSet::new();
    let bytes: Vec<u8> =
        (0..=255).filter(|byte| classes.insert(automata.map(|one| one.byte_classes().get(*byte)))).collect();
    let mut begin = |side: usize| {
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let state = automata[side].start_state(&mut caches[side], &anchored).ok()?;
        if is_path { automata[side].next_state(&mut caches[side], state, b'/').ok() } else { Some(state) }
    };
    let first = [begin(0)?, begin(1)?];
    let (mut seen, mut waiting) = (HashSet::from([first]), std::collections::VecDeque::from([first]));
    while let Some(states) = waiting.pop_front() {
        let mut ends_well = |side: usize| {
            Some(automata[side].next_eoi_state(&mut caches[side], states[side]).ok()?.is_match())
        };
        if [ends_well(0)?, ends_well(1)?] == wanted {
            return Some(true);
        }
        for byte in &bytes {
            let mut step =
                |side: usize| automata[side].next_state(&mut caches[side], states[side], *byte).ok();
            let next = [step(0)?, step(1)?];
            if !(0..2).any(|side| wanted[side] && next[side].is_dead()) && seen.insert(next) {
                waiting.push_back(next);
            }
        }
        if seen.len() > MAX_STATES {
            return None;
        }
    }
    Some(false)
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A wrong "they do not meet" would drop a guard.
    #[test]
    fn patterns_meet_whenever_some_path_shows_it() {
        let pieces = ["a", "b", "/", r"\.", ".", ".*", "(a|b/)", "[^/]+", "a?", "(/|$)", r"\b"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut paths = vec![String::from("/")];
        for at in 0..340 {
            paths.extend(["a", "b", "/", "."].map(|letter| format!("{}{letter}", paths[at])));
        }
        let mut denials = 0;
        for _ in 0..300 {
            let [one, two] = [(); 2].map(|()| {
                let middle: String =
                    (0..random.usize(1..4)).map(|_| pieces[random.usize(..pieces.len())]).collect();
                Pattern::of(&format!(
                    "{}{middle}{}",
                    ["", "^/"][random.usize(..2)],
                    ["", "$"][random.usize(..2)]
                ))
            });
            let wanted = [true, random.bool()];
            if !one.intersects(wanted[0], &two, wanted[1], true) {
                denials += 1;
                let witness = paths.iter().find(|path| [one.matches(path), two.matches(path)] == wanted);
                assert_eq!(witness, None, "{one} and {two}, {wanted:?}");
            }
        }
        assert!(denials > 30, "{denials}");
    }
}
