//! Translates Apache's access control: `Require`, and the older `Order`, `Allow` and `Deny`.

use super::Translator;
use crate::logic::{Condition, Fact, Pattern, Subject, escape, networks, pcre};
use crate::model::{Route, Settings};
use crate::source::{Directive, all_named, last_named};

const ONLY_ADDRESSES: &str = "Forecourt knows clients only by address";

/// The access directives in effect. A section that has any `Require` inherits none, and the same goes for the older
/// directives.
#[derive(Clone, Default, PartialEq)]
pub struct AccessRules {
    requirements: Vec<Directive>,
    older: Vec<Directive>,
    /// The section that `older` came from. A `Limit` within that section adds to them.
    older_from: usize,
    auth_type: Option<Directive>,
    provider: Option<Directive>,
    users: Option<Directive>,
    realm: Option<String>,
    /// Access checks that Forecourt does not have.
    pub foreign: Vec<Directive>,
    pub needs_https: bool,
}

/// The requests that a requirement grants, and those that it denies. It may be neutral about a request.
struct Authz {
    grants: Condition,
    denies: Condition,
}

impl AccessRules {
    /// Whether [`AccessRules::take_from`] deals with this directive.
    pub fn is_about(directive: &Directive) -> bool {
        let names = "require requireall requireany requirenone order allow deny satisfy authtype authname authuserfile authbasicprovider";
        crate::source::is_among(names, &directive.name)
    }

    /// Merges in the access directives of one section. `whole` is [`Section::whole`](super::sections::Section::whole).
    pub fn take_from(&mut self, section: &[Directive], whole: usize) {
        let requirements: Vec<_> = all_named(section, "require*").cloned().collect();
        let older: Vec<_> = all_named(section, "order allow deny satisfy").cloned().collect();
        let adds = all_named(section, "authmerging").any(|line| line.arg(0).eq_ignore_ascii_case("and"));
        if adds && let Some(first) = self.requirements.first().cloned() {
            let group =
                |name: &str, block| Directive { name: name.into(), block: Some(block), ..first.clone() };
            let both =
                vec![group("requireany", self.requirements.clone()), group("requireany", requirements)];
            self.requirements = vec![group("requireall", both)];
        } else if !requirements.is_empty() {
            self.requirements = requirements;
        }
        if self.older_from == whole {
            self.older.extend(older);
        } else if !older.is_empty() {
            (self.older, self.older_from) = (older, whole);
        }
        for directive in section {
            match &*directive.name {
                "authtype" => self.auth_type = Some(directive.clone()),
                "authbasicprovider" => self.provider = Some(directive.clone()),
                "authuserfile" => self.users = Some(directive.clone()),
                "authname" => self.realm = Some(directive.args.join(" ")),
                _ => {}
            }
        }
    }
}

impl Translator<'_, '_> {
    /// The guards that enforce these access rules.
    pub fn guards(&self, access: &AccessRules) -> Vec<Route> {
        if !access.foreign.is_empty() {
            for foreign in &access.foreign {
                self.report.closed(&foreign.source, "Forecourt cannot check this");
            }
            return vec![Settings::closed().into()];
        }
        let granted = |has_user| match &access.requirements[..] {
            [] => Condition::always(),
            requirements => self.any(requirements, access, has_user).grants,
        };
        let (mut for_anyone, mut for_users, older) =
            (granted(false), granted(true), self.older(&access.older));
        let is_either =
            all_named(&access.older, "satisfy").any(|line| line.arg(0).eq_ignore_ascii_case("any"));
        for granted in [&mut for_anyone, &mut for_users] {
            *granted = if is_either { granted.or(&older) } else { granted.and(&older) };
            if access.needs_https {
                *granted = granted.and(&Fact::Https.into());
            }
        }
        let mut guards = Route::refusing(&for_users.not());
        if let Some(users) = &access.users
            && for_anyone != for_users
        {
            let auth =
                Settings::auth(&self.path(users.arg(0)), access.realm.as_deref().unwrap_or("Restricted"));
            // It does no harm to ask for a password from clients that are refused anyway.
            guards.extend(Route::each(&for_anyone.not(), auth));
        }
        guards
    }

    fn any(&self, requirements: &[Directive], access: &AccessRules, has_user: bool) -> Authz {
        let each: Vec<_> = requirements.iter().map(|one| self.verdict(one, access, has_user)).collect();
        let grants = each.iter().fold(Condition::NEVER, |all, one| all.either(&one.grants));
        let denies = each.iter().fold(Condition::NEVER, |all, one| all.or(&one.denies));
        Authz { denies: denies.without(&grants), grants }
    }

    fn verdict(&self, directive: &Directive, access: &AccessRules, has_user: bool) -> Authz {
        let is_requirement = |child: &Directive| child.has(&|inner| inner.name.starts_with("require"));
        let (children, others): (Vec<_>, Vec<_>) =
            directive.children().iter().cloned().partition(is_requirement);
        others.iter().for_each(|other| self.report.unknown(&other.source));
        match (&*directive.name, &directive.words()[..]) {
            (name, _) if !name.starts_with("require") => {
                let cause = "Forecourt cannot follow this section here";
                let grants = pcre::unknown(&directive.source, self.report, cause);
                Authz { denies: grants.not(), grants }
            }
            ("requireany", _) => self.any(&children, access, has_user),
            ("requirenone", _) => {
                Authz { grants: Condition::NEVER, denies: self.any(&children, access, has_user).grants }
            }
            ("requireall", _) => {
                let each: Vec<_> = children.iter().map(|one| self.verdict(one, access, has_user)).collect();
                let denies = each.iter().fold(Condition::NEVER, |all, one| all.either(&one.denies));
                let grants = each.iter().fold(Condition::NEVER, |all, one| all.or(&one.grants));
                Authz { grants: grants.without(&denies), denies }
            }
            (_, [not, rest @ ..]) if not.eq_ignore_ascii_case("not") => Authz {
                grants: Condition::NEVER,
                denies: self.requirement(rest, directive, access, has_user),
            },
            (_, words) => {
                let grants = self.requirement(words, directive, access, has_user);
                Authz { denies: grants.not(), grants }
            }
        }
    }

    fn requirement(
        &self,
        words: &[&str],
        directive: &Directive,
        access: &AccessRules,
        has_user: bool,
    ) -> Condition {
        let unknown = |cause: &str| pcre::unknown(&directive.source, self.report, cause);
        let (kind, values) = words
            .split_first()
            .map_or((String::new(), words), |(kind, values)| (kind.to_lowercase(), values));
        let any = |each: &dyn Fn(&str) -> Condition| {
            values.iter().fold(Condition::NEVER, |all, value| all.either(&each(value)))
        };
        let is_other = |directive: &Option<Directive>, ours: &str| {
            directive.as_ref().is_some_and(|directive| !directive.args.join(" ").eq_ignore_ascii_case(ours))
        };
        match &*kind {
            "all" => {
                Condition::constant(values.first().is_some_and(|word| word.eq_ignore_ascii_case("granted")))
            }
            "local" => networks::clients(networks::loopback()),
            "ip" | "host" => any(&|value| {
                networks::parse(value).map_or_else(|| unknown(ONLY_ADDRESSES), networks::clients)
            }),
            "method" => Condition::text(Subject::Method, methods(values)),
            "env" => any(&|name| self.variable(name, &directive.source)),
            "ssl" => Fact::Https.into(),
            "expr" => self.expression(&values.join(" "), &directive.source),
            "valid-user" | "user"
                if access.users.is_none()
                    || is_other(&access.auth_type, "basic")
                    || is_other(&access.provider, "file") =>
            {
                unknown("Forecourt checks only Basic passwords in an AuthUserFile")
            }
            "valid-user" => Condition::constant(has_user),
            "user" if self.are_all_users(values, access) => {
                self.report.note(
                    &directive.source,
                    "these are all the users of the file today. Any who are added will be let in too",
                );
                Condition::constant(has_user)
            }
            _ => {
                unknown("Forecourt lets in all the users of a file, or none. Give these a file of their own")
            }
        }
    }

    fn are_all_users(&self, names: &[&str], access: &AccessRules) -> bool {
        let file = access.users.as_ref().and_then(|users| std::fs::read(self.path(users.arg(0))).ok());
        file.is_some_and(|bytes| {
            let text = forecourt_config::decode_text(&bytes);
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .filter_map(|line| line.split_once(':'))
                .all(|(name, _)| names.contains(&name.trim()))
        })
    }

    /// The requests that `Order`, `Allow` and `Deny` let in.
    fn older(&self, directives: &[Directive]) -> Condition {
        let listed = |name: &str| {
            let entries = all_named(directives, name).flat_map(|directive| {
                let entries = directive.args.iter().skip(1);
                entries.take_while(|entry| !entry.starts_with('#')).map(move |entry| (directive, entry))
            });
            entries.fold(Condition::NEVER, |all, (directive, entry)| {
                all.either(&match (entry.strip_prefix("env="), networks::parse(entry)) {
                    _ if entry.eq_ignore_ascii_case("all") => Condition::always(),
                    (Some(name), _) => self
                        .variable(name.trim_start_matches('!'), &directive.source)
                        .negated_if(name.starts_with('!')),
                    (_, Some(networks)) => networks::clients(networks),
                    _ => pcre::unknown(&directive.source, self.report, ONLY_ADDRESSES),
                })
            })
        };
        let order = last_named(directives, "order").map(|order| order.args.concat().to_lowercase());
        match order.as_deref() {
            None | Some("deny,allow") => listed("allow").or(&listed("deny").not()),
            Some(_) => listed("allow").without(&listed("deny")),
        }
    }
}

/// The pattern for these methods. As in Apache, GET includes HEAD.
pub fn methods(names: &[&str]) -> Pattern {
    let mut names: Vec<_> = names.iter().map(|name| escape(&name.to_uppercase())).collect();
    if names.iter().any(|name| name == "GET") && names.iter().all(|name| name != "HEAD") {
        names.push("HEAD".into());
    }
    Pattern::of(&format!("^({})$", names.join("|")))
}
