//! Conditions on a request, in the one form that routes can have: any of several cases, each of which is all of its tests.

use std::path::PathBuf;
use std::rc::Rc;

use ipnet::IpNet;

use super::{Pattern, networks};

const MAX_CASES: usize = 64;
/// Stands for the rest of a condition that has more cases than that.
pub const TOO_INTRICATE: &str = "too intricate";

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

#[derive(Clone, Debug, PartialEq)]
pub enum Sign {
    Text(Subject, Pattern),
    Client(Vec<IpNet>),
    Https,
    Rewritten,
    /// A root, and a template for a path under it.
    File(PathBuf, String),
    Folder(PathBuf, String),
    /// What we could not translate. In the end it holds for whatever refuses a request, and for nothing else.
    Unknown(Rc<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub sign: Sign,
    pub shows: bool,
}

/// Without tests, it always holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case(pub Vec<Test>);

/// Without cases, it never holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition(pub Vec<Case>);

impl Subject {
    /// As in `user_agent` or `USER-AGENT`.
    pub fn header(name: &str) -> Self {
        let name = crate::model::header_name(&name.replace('_', "-").to_lowercase());
        if name == "Host" { Self::Host } else { Self::Header(name) }
    }

    /// Every request has exactly one, in one spelling.
    fn is_single(&self) -> bool {
        matches!(self, Self::Path | Self::Host | Self::Method)
    }

    pub fn may_be_absent(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Cookie(_) | Self::Parameter(_))
    }
}

impl Test {
    pub fn of(sign: Sign) -> Self {
        Self { sign, shows: true }
    }

    pub fn negated(&self) -> Self {
        Self { sign: self.sign.clone(), shows: !self.shows }
    }

    pub fn pattern_for(&self, wanted: &Subject) -> Option<&Pattern> {
        if let Sign::Text(subject, pattern) = &self.sign {
            (subject == wanted).then_some(pattern)
        } else {
            None
        }
    }

    /// Whether no request passes it, if this is `shows`.
    fn is_impossible(&self, shows: bool) -> bool {
        match &self.sign {
            Sign::Text(subject, pattern) if !subject.may_be_absent() => {
                !shows
                    && pattern.matches("/")
                    && !pattern.meets(false, pattern, false, *subject == Subject::Path)
            }
            Sign::Client(list) if shows => list.is_empty(),
            Sign::Client(list) => networks::is_everyone(list),
            _ => false,
        }
    }

    /// Whether no request that passes this one fares with the other sign as `shows` says.
    fn excludes(&self, other: &Sign, shows: bool) -> bool {
        match (&self.sign, other) {
            (ours, theirs) if ours == theirs => self.shows != shows,
            (Sign::Text(subject, ours), Sign::Text(same, theirs)) if subject == same => {
                (subject.is_single() || self.shows != shows)
                    && !ours.meets(self.shows, theirs, shows, *subject == Subject::Path)
            }
            (Sign::Client(ours), Sign::Client(theirs)) => match (self.shows, shows) {
                (true, true) => networks::common(ours, theirs).is_empty(),
                (true, false) => networks::without(ours, theirs).is_empty(),
                (false, true) => networks::without(theirs, ours).is_empty(),
                (false, false) => false,
            },
            _ => false,
        }
    }

    fn implies(&self, other: &Self) -> bool {
        self.excludes(&other.sign, !other.shows)
    }
}

impl Case {
    pub const ALWAYS: Self = Self(Vec::new());

    pub fn path(pattern: Pattern) -> Self {
        let test = Test::of(Sign::Text(Subject::Path, pattern));
        Self(Vec::from_iter(Some(test).filter(|test| !test.is_impossible(false))))
    }

    pub fn is_always(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if no request is both.
    pub fn and(&self, other: &Self) -> Option<Self> {
        other.0.iter().try_fold(self.clone(), |case, test| case.with(test.clone()))
    }

    pub fn with(mut self, mut test: Test) -> Option<Self> {
        if test.is_impossible(test.shows) || self.0.iter().any(|own| own.excludes(&test.sign, test.shows)) {
            return None;
        }
        if test.is_impossible(!test.shows) || self.0.iter().any(|own| own.implies(&test)) {
            return Some(self);
        }
        // A route has one list of networks.
        for own in self.0.iter().filter(|own| own.shows && test.shows) {
            if let (Sign::Client(ours), Sign::Client(theirs)) = (&own.sign, &mut test.sign) {
                *theirs = networks::common(ours, theirs);
            }
        }
        self.0.retain(|own| !test.implies(own));
        self.0.push(test);
        Some(self)
    }

    /// In doubt, yes.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.iter().any(|own| other.0.iter().any(|test| own.excludes(&test.sign, test.shows)))
    }

    /// In doubt, no.
    pub fn implies(&self, other: &Self) -> bool {
        other.0.iter().all(|test| self.0.iter().any(|own| own.implies(test)))
    }

    pub fn asks(&self, is_meant: impl Fn(&Sign) -> bool) -> bool {
        self.0.iter().any(|test| is_meant(&test.sign))
    }

    pub fn is_doubtful(&self) -> bool {
        self.asks(|sign| matches!(sign, Sign::Unknown(_)))
    }

    pub fn asks_path(&self) -> bool {
        self.asks(|sign| matches!(sign, Sign::Text(Subject::Path, _)))
    }

    /// Drops the tests whose signs `shows` knows about. `None` if one of those fails.
    pub fn given(&self, shows: impl Fn(&Sign) -> Option<bool>) -> Option<Self> {
        let mut open = Vec::new();
        for test in &self.0 {
            match shows(&test.sign) {
                Some(shows) if shows != test.shows => return None,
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

impl From<Sign> for Condition {
    fn from(sign: Sign) -> Self {
        Self(Vec::from_iter(Case::ALWAYS.with(Test::of(sign))))
    }
}

impl Condition {
    pub const NEVER: Self = Self(Vec::new());

    pub fn always() -> Self {
        Case::ALWAYS.into()
    }

    pub fn constant(holds: bool) -> Self {
        if holds { Self::always() } else { Self::NEVER }
    }

    pub fn text(subject: Subject, pattern: Pattern) -> Self {
        match &subject {
            // Forecourt reads this header itself, and only from a proxy that it trusts.
            Subject::Header(name) if name == "X-Forwarded-Proto" => Self::scheme(&pattern, "https", "http"),
            _ => Sign::Text(subject, pattern).into(),
        }
    }

    /// For a pattern on a text that has one value with HTTPS, and another without.
    pub fn scheme(pattern: &Pattern, with: &str, without: &str) -> Self {
        match (pattern.matches(with), pattern.matches(without)) {
            (true, false) => Sign::Https.into(),
            (false, true) => Self::from(Sign::Https).not(),
            (both, _) => Self::constant(both),
        }
    }

    pub fn present(subject: Subject) -> Self {
        Self::text(subject, Pattern::of(""))
    }

    pub fn unknown(text: &str) -> Self {
        Sign::Unknown(text.into()).into()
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

    /// The same as `or`, but with one pattern or one list where two differ in nothing else. Groups are renumbered.
    pub fn either(&self, other: &Self) -> Self {
        let joined = |ours: &Case, theirs: &Case| match (&ours.0[..], &theirs.0[..]) {
            ([Test { sign: one, shows: true }], [Test { sign: two, shows: true }]) => match (one, two) {
                (Sign::Text(subject, one), Sign::Text(same, two)) if subject == same => {
                    Some(Sign::Text(subject.clone(), one.or(two)?))
                }
                (Sign::Client(one), Sign::Client(two)) => Some(Sign::Client([&one[..], two].concat())),
                _ => None,
            },
            _ => None,
        };
        let mut cases = self.0.clone();
        for case in &other.0 {
            match cases.iter().enumerate().find_map(|(at, own)| Some((at, joined(own, case)?))) {
                Some((at, sign)) => cases[at] = Case(vec![Test::of(sign)]),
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

    pub fn without(&self, other: &Self) -> Self {
        other.0.iter().fold(self.clone(), |left, case| left.without_case(case))
    }

    pub fn without_case(self, other: &Case) -> Self {
        if !self.0.iter().any(|own| own.overlaps(other)) {
            return self;
        }
        Self::of(self.0.into_iter().flat_map(|own| match own.overlaps(other) {
            true => other.0.iter().filter_map(|test| own.clone().with(test.negated())).collect(),
            false => vec![own],
        }))
    }

    /// With an unknown for each test of a header that is not the visitor's own by then.
    pub fn doubting_headers(&self, is_written: impl Fn(&str) -> bool) -> Self {
        let doubt = |test: &Test| match &test.sign {
            Sign::Text(Subject::Header(name), pattern) if is_written(name) => {
                Test { sign: Sign::Unknown(format!("{name} ~ {pattern}").into()), shows: test.shows }
            }
            _ => test.clone(),
        };
        Self(self.0.iter().map(|case| Case(case.0.iter().map(doubt).collect())).collect())
    }

    /// Only the cases that have no unknown.
    pub fn certain(&self) -> Self {
        Self(self.0.iter().filter(|case| !case.is_doubtful()).cloned().collect())
    }

    /// Leaves out each case that another covers.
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
            shared.0.push(Test::of(Sign::Unknown(rest.chars().take(4096).collect::<String>().into())));
            return shared.into();
        }
        Self(kept)
    }
}
