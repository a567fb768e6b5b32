//! Regular expressions. A long list of redirects has thousands, so equal ones are shared, and those that match one
//! exact text are not compiled.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind, Look};

use super::written_as_text;

/// The longest pattern whose compiling is put off. One this short is sure to compile if its groups are needed later.
const MAX_EXACT: usize = 1024;

/// Every pattern that is in use, by its text. Sites share them, and so do the plans before and after a reload.
static KNOWN: LazyLock<Mutex<HashMap<Arc<str>, Weak<Expression>>>> = LazyLock::new(Mutex::default);

/// A valid regular expression over bytes. Cloning it is cheap.
#[derive(Clone)]
pub struct Pattern(Arc<Expression>);

struct Expression {
    text: Arc<str>,
    /// The only text that matches, for a pattern such as `^/about\.html$`.
    exact: Option<Box<[u8]>>,
    regex: OnceLock<Regex>,
}

written_as_text!(Pattern, "a regular expression");

impl Pattern {
    /// Whether the pattern matches anywhere in the text.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.0.exact.as_deref().map_or_else(|| self.regex().is_match(text), |exact| exact == text)
    }

    /// The compiled expression, for its groups.
    #[inline]
    pub fn regex(&self) -> &Regex {
        self.0.regex.get_or_init(|| compile_pattern(&self.0.text).expect("a short, plain text compiles"))
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub(crate) fn is_compiled(&self) -> bool {
        self.0.regex.get().is_some()
    }

    pub(crate) fn syntax(&self) -> Option<Hir> {
        parse(&self.0.text)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = KNOWN.lock().get(text).and_then(Weak::upgrade);
        if let Some(known) = known {
            return Ok(Self(known));
        }
        let exact = exact(text);
        let regex = if exact.is_some() { OnceLock::new() } else { compile_pattern(text)?.into() };
        let expression = Arc::new(Expression { text: text.into(), exact, regex });
        KNOWN.lock().insert(expression.text.clone(), Arc::downgrade(&expression));
        Ok(Self(expression))
    }
}

impl Drop for Expression {
    fn drop(&mut self) {
        let mut known = KNOWN.lock();
        // Another thread may have compiled the same text meanwhile.
        if known.get(&self.text).is_some_and(|listed| listed.strong_count() == 0) {
            known.remove(&self.text);
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pattern").field(&self.as_str()).finish()
    }
}

/// Compiles a regular expression that matches in linear time and bounded memory. The error is a message for the
/// operator.
pub fn compile_pattern(text: &str) -> Result<Regex, String> {
    let compile = |unicode| {
        RegexBuilder::new(text)
            .unicode(unicode)
            .dot_matches_new_line(true)
            .size_limit(1 << 20)
            .dfa_size_limit(128 << 10)
            .build()
    };
    // Without Unicode `.` matches any byte, so neither an invalid one nor `%0A` can slip a path past a pattern.
    compile(false).or_else(|_| compile(true)).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{text}` is not a usable regular expression: {cause}")
    })
}

/// Parses a pattern with the same options as [`compile_pattern`].
fn parse(text: &str) -> Option<Hir> {
    [false, true].into_iter().find_map(|unicode| {
        ParserBuilder::new().utf8(false).unicode(unicode).dot_matches_new_line(true).build().parse(text).ok()
    })
}

/// The only text that a pattern matches, if it is a literal between `^` and `$`.
fn exact(text: &str) -> Option<Box<[u8]>> {
    let syntax = parse(Some(text).filter(|text| text.len() <= MAX_EXACT)?)?;
    let HirKind::Concat(parts) = syntax.kind() else { return None };
    match parts.iter().map(Hir::kind).collect::<Vec<_>>()[..] {
        [HirKind::Look(Look::Start), HirKind::Literal(literal), HirKind::Look(Look::End)] => {
            Some(literal.0.clone())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_text_is_compared_and_matches_what_its_expression_would() {
        for (text, is_plain) in [(r"^/é\.a$", true), (r"(?i)^/é\.a$", false), (r"(?m)^/é\.a$", false)] {
            let (pattern, regex) = (text.parse::<Pattern>().unwrap(), compile_pattern(text).unwrap());
            for path in ["/é.a", "/é.A", "/é.a\n", "/é.ab", "//é.a", "/éxa"].map(str::as_bytes) {
                assert_eq!(pattern.is_match(path), regex.is_match(path), "{text}");
            }
            assert_eq!(pattern.is_compiled(), !is_plain);
            assert_eq!(pattern.regex().captures_len(), 1);
        }
    }

    #[test]
    fn equal_patterns_are_compiled_once_and_forgotten_with_the_last() {
        let text = "^/only/(here)";
        let [one, other] = [text; 2].map(|text| text.parse::<Pattern>().unwrap());
        assert!(Arc::ptr_eq(&one.0, &other.0));
        drop((one, other));
        assert!(!KNOWN.lock().contains_key(text));
    }
}
