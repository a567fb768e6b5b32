//! Conditions on a request, in disjunctive normal form, which is the form that routes can express.
//!
//! A [`Condition`] holds if any of its [`Case`]s does, and each case becomes one route. A case holds if all its
//! [`Test`]s do, and a test says that a [`Fact`] is true or false.

use std::path::PathBuf;
use std::rc::Rc;

use ipnet::IpNet;

use super::{Pattern, networks};

const MAX_CASES: usize = 64;
/// The start of the unknown fact that replaces a condition with more than `MAX_CASES` cases.
pub const TOO_INTRICATE: &str = "too intricate";

/// The part of a request that a pattern is matched against.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Path,
    Host,
    Method,
    Query,
    Target,
    Header(String),
    Cookie(String),
    Parameter(String),
}

/// Something that is true or false of a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Text(Subject, Pattern),
    Client(Vec<IpNet>),
    Https,
    Rewritten,
    /// A file exists, given a root and a template for a path under it.
    File(PathBuf, String),
    /// A directory exists, given the same.
    Folder(PathBuf, String),
    /// A condition that could not be translated. In the end it counts as met for settings that refuse a request, and
    /// for no others.
    Unknown(Rc<str>),
}

/// A fact, and whether it must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub fact: Fact,
    pub holds: bool,
}

/// Tests that must all pass. A case without tests always holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case(pub Vec<Test>);

/// Cases of which at least one must hold. A condition without cases never holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition(pub Vec<Case>);

impl Subject {
    /// The subject for a header whose name is spelled like `user_agent` or `USER-AGENT`.
    pub fn header(name: &str) -> Self {
        let name = crate::model::header_name(&name.replace('_', "-").to_lowercase());
        if name == "Host" { Self::Host } else { Self::Header(name) }
    }

    /// Whether every request has exactly one value of this subject, in one spelling.
    fn is_single(&self) -> bool {
        matches!(self, Self::Path | Self::Host | Self::Method)
    }

    /// Whether a request can lack this subject altogether.
    pub fn may_be_absent(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Cookie(_) | Self::Parameter(_))
    }
}

impl Test {
    /// The test that the fact holds.
    pub fn of(fact: Fact) -> Self {
        Self { fact, holds: true }
    }

    /// The opposite test.
    pub fn negated(&self) -> Self {
        Self { fact: self.fact.clone(), holds: !self.holds }
    }

    /// The test's pattern, if it is about this subject.
    pub fn pattern_for(&self, wanted: &Subject) -> Option<&Pattern> {
        let Fact::Text(subject, pattern) = &self.fact else { return None };
        (subject == wanted).then_some(pattern)
    }

    /// Whether no request can give the test's fact this truth value.
    fn is_impossible(&self, holds: bool) -> bool {
        match &self.fact {
            Fact::Text(subject, pattern) if !subject.may_be_absent() => {
                !holds
                    && pattern.matches("/")
                    && !pattern.intersects(false, pattern, false, *subject == Subject::Path)
            }
            Fact::Client(list) if holds => list.is_empty(),
            Fact::Client(list) => networks::is_everyone(list),
            _ => false,
        }
    }

    /// Whether passing this test rules out that the other fact has this truth value.
    fn excludes(&self, other: &Fact, holds: bool) -> bool {
        match (&self.fact, other) {
            (ours, theirs) if ours == theirs => self.holds != holds,
            (Fact::Text(subject, ours), Fact::Text(same, theirs)) if subject == same => {
                (subject.is_single() || self.holds != holds)
                    && !ours.intersects(self.holds, theirs, holds, *subject == Subject::Path)
            }
            (Fact::Client(ours), Fact::Client(theirs)) => match (self.holds, holds) {
                (true, true) => networks::common(ours, theirs).is_empty(),
                (true, false) => networks::without(ours, theirs).is_empty(),
                (false, true) => networks::without(theirs, ours).is_empty(),
                (false, false) => false,
            },
            _ => false,
        }
    }

    fn implies(&self, other: &Self) -> bool {
        self.excludes(&other.fact, !other.holds)
    }
}

impl Case {
    pub const ALWAYS: Self = Self(Vec::new());

    /// The case in which one fact holds.
    pub fn of(fact: Fact) -> Self {
        Self(vec![Test::of(fact)])
    }

    /// The case that the path matches a pattern.
    pub fn path(pattern: Pattern) -> Self {
        let test = Test::of(Fact::Text(Subject::Path, pattern));
        Self(Vec::from_iter(Some(test).filter(|test| !test.is_impossible(false))))
    }

    pub fn is_always(&self) -> bool {
        self.0.is_empty()
    }

    /// The case that both hold, or `None` if no request can meet both.
    pub fn and(&self, other: &Self) -> Option<Self> {
        other.0.iter().try_fold(self.clone(), |case, test| case.with(test.clone()))
    }

    /// The case with one more test, or `None` if no request can meet that.
    pub fn with(mut self, mut test: Test) -> Option<Self> {
        if test.is_impossible(test.holds) || self.0.iter().any(|own| own.excludes(&test.fact, test.holds)) {
            return None;
        }
        if test.is_impossible(!test.holds) || self.0.iter().any(|own| own.implies(&test)) {
            return Some(self);
        }
        // A route has only one list of networks, so two lists are intersected.
        for own in self.0.iter().filter(|own| own.holds && test.holds) {
            if let (Fact::Client(ours), Fact::Client(theirs)) = (&own.fact, &mut test.fact) {
                *theirs = networks::common(ours, theirs);
            }
        }
        self.0.retain(|own| !test.implies(own));
        self.0.push(test);
        Some(self)
    }

    /// Whether some request can meet both cases. If that cannot be decided, the answer is `true`.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.iter().any(|own| other.0.iter().any(|test| own.excludes(&test.fact, test.holds)))
    }

    /// Whether every request that meets this case meets the other. If that cannot be decided, the answer is `false`.
    pub fn implies(&self, other: &Self) -> bool {
        other.0.iter().all(|test| self.0.iter().any(|own| own.implies(test)))
    }

    /// Whether `is_meant` accepts any of the case's facts.
    pub fn has_fact(&self, is_meant: impl Fn(&Fact) -> bool) -> bool {
        self.0.iter().any(|test| is_meant(&test.fact))
    }

    /// Whether the case has a fact that could not be translated.
    pub fn has_unknown(&self) -> bool {
        self.has_fact(|fact| matches!(fact, Fact::Unknown(_)))
    }

    /// Whether the case has a pattern for the path.
    pub fn tests_path(&self) -> bool {
        self.has_fact(|fact| matches!(fact, Fact::Text(Subject::Path, _)))
    }

    /// The case without the tests whose facts `holds` can decide, or `None` if one of those tests fails.
    pub fn given(&self, holds: impl Fn(&Fact) -> Option<bool>) -> Option<Self> {
        let mut open = Vec::new();
        for test in &self.0 {
            match holds(&test.fact) {
                Some(holds) if holds != test.holds => return None,
                Some(_) => {}
                None => open.push(test.clone()),
            }
        }
        Some(Self(open))
    }
}

impl From<Case> for Condition {
    fn from(case: Case) -> Self {
        Self(vec![case])
    }
}

impl From<Fact> for Condition {
    fn from(fact: Fact) -> Self {
        Self(Vec::from_iter(Case::ALWAYS.with(Test::of(fact))))
    }
}

impl Condition {
    pub const NEVER: Self = Self(Vec::new());

    pub fn always() -> Self {
        Case::ALWAYS.into()
    }

    /// The condition that always holds, or never does.
    pub fn constant(holds: bool) -> Self {
        if holds { Self::always() } else { Self::NEVER }
    }

    /// The condition that a part of the request matches a pattern.
    pub fn text(subject: Subject, pattern: Pattern) -> Self {
        match &subject {
            // Forecourt reads this header itself, and only from a proxy that it trusts.
            Subject::Header(name) if name == "X-Forwarded-Proto" => Self::scheme(&pattern, "https", "http"),
            _ => Fact::Text(subject, pattern).into(),
        }
    }

    /// The condition for a pattern on a variable whose value is `with` over HTTPS, and `without` otherwise.
    pub fn scheme(pattern: &Pattern, with: &str, without: &str) -> Self {
        match (pattern.matches(with), pattern.matches(without)) {
            (true, false) => Fact::Https.into(),
            (false, true) => Self::from(Fact::Https).not(),
            (both, _) => Self::constant(both),
        }
    }

    /// The condition that the request has this header, cookie or parameter.
    pub fn present(subject: Subject) -> Self {
        Self::text(subject, Pattern::of(""))
    }

    /// A condition that could not be translated. Equal texts stand for the same condition.
    pub fn unknown(text: &str) -> Self {
        Fact::Unknown(text.into()).into()
    }

    pub fn is_always(&self) -> bool {
        self.0.iter().any(Case::is_always)
    }

    pub fn is_never(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and(&self, other: &Self) -> Self {
        Self::of(self.0.iter().flat_map(|own| other.0.iter().filter_map(|case| own.and(case))))
    }

    pub fn or(&self, other: &Self) -> Self {
        Self::of(self.0.iter().chain(&other.0).cloned())
    }

    /// Like `or`, but two cases that differ only in a pattern or in a list of networks are merged into one. That
    /// renumbers groups.
    pub fn either(&self, other: &Self) -> Self {
        let joined = |ours: &Case, theirs: &Case| match (&ours.0[..], &theirs.0[..]) {
            ([Test { fact: one, holds: true }], [Test { fact: two, holds: true }]) => match (one, two) {
                (Fact::Text(subject, one), Fact::Text(same, two)) if subject == same => {
                    Some(Fact::Text(subject.clone(), one.or(two)?))
                }
                (Fact::Client(one), Fact::Client(two)) => Some(Fact::Client([&one[..], two].concat())),
                _ => None,
            },
            _ => None,
        };
        let mut cases = self.0.clone();
        for case in &other.0 {
            match cases.iter().enumerate().find_map(|(at, own)| Some((at, joined(own, case)?))) {
                Some((at, fact)) => cases[at] = Case::of(fact),
                None => cases.push(case.clone()),
            }
        }
        Self::of(cases.into_iter())
    }

    pub fn not(&self) -> Self {
        Self::always().without(self)
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { self.not() } else { self }
    }

    /// The condition that this one holds and `other` does not.
    pub fn without(&self, other: &Self) -> Self {
        other.0.iter().fold(self.clone(), |left, case| left.without_case(case))
    }

    /// Like `without`, for a single case.
    pub fn without_case(self, other: &Case) -> Self {
        if !self.0.iter().any(|own| own.overlaps(other)) {
            return self;
        }
        Self::of(self.0.into_iter().flat_map(|own| match own.overlaps(other) {
            true => other.0.iter().filter_map(|test| own.clone().with(test.negated())).collect(),
            false => vec![own],
        }))
    }

    /// The condition with an unknown fact for each test of a header that an earlier rule has overwritten.
    pub fn with_unknown_headers(&self, is_written: impl Fn(&str) -> bool) -> Self {
        let unknown = |test: &Test| match &test.fact {
            Fact::Text(Subject::Header(name), pattern) if is_written(name) => {
                Test { fact: Fact::Unknown(format!("{name} ~ {pattern}").into()), holds: test.holds }
            }
            _ => test.clone(),
        };
        Self(self.0.iter().map(|case| Case(case.0.iter().map(unknown).collect())).collect())
    }

    /// The condition with each fact replaced for which `meaning` gives a condition.
    pub fn replacing(&self, meaning: impl Fn(&Fact) -> Option<Self>) -> Self {
        let replaced = |test: &Test| match meaning(&test.fact) {
            Some(condition) => condition.negated_if(!test.holds),
            None => Case(vec![test.clone()]).into(),
        };
        let whole = |case: &Case| case.0.iter().fold(Self::always(), |all, test| all.and(&replaced(test)));
        self.0.iter().fold(Self::NEVER, |any, case| any.or(&whole(case)))
    }

    /// The condition without its cases that have an unknown fact.
    pub fn certain(&self) -> Self {
        Self(self.0.iter().filter(|case| !case.has_unknown()).cloned().collect())
    }

    /// Joins cases, and leaves out each one that another covers.
    fn of(cases: impl Iterator<Item = Case>) -> Self {
        let mut kept: Vec<Case> = Vec::new();
        for case in cases {
            if !kept.iter().any(|other| case.implies(other)) {
                kept.retain(|other| !other.implies(&case));
                kept.push(case);
            }
        }
        if kept.len() > MAX_CASES {
            let mut shared = kept[0].clone();
            shared.0.retain(|test| kept.iter().all(|case| case.0.contains(test)));
            let rest = format!("{TOO_INTRICATE} {kept:?}");
            shared.0.push(Test::of(Fact::Unknown(rest.chars().take(4096).collect::<String>().into())));
            return shared.into();
        }
        Self(kept)
    }
}
