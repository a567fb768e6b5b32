//! Requests that were kept from a stored page by something that makes no difference to it.

use std::collections::BTreeSet;

use forecourt_cache::Reason;
use forecourt_cache::policy::{self, CookieKind, Visitor};
use forecourt_config::CachePolicy;
use forecourt_wire::cookie::cookies as cookies_in;
use forecourt_wire::{Method, Name, Request, name};

use super::case::Case;
use super::idle::{self, Trial};
use super::waste::{Waste, named};
use super::{Finding, paste};

/// Set by scripts for analytics and advertising, and never read by an application. `*` ends a prefix.
const TRACKING_COOKIES: &[&str] = &[
    "_ga",
    "_ga_*",
    "_gid",
    "_gat*",
    "_gcl_*",
    "__utm*",
    "__gads",
    "__gpi",
    "_fbp",
    "_fbc",
    "_hj*",
    "_pk_*",
    "_uetsid",
    "_uetvid",
    "_clck",
    "_clsk",
    "__hs*",
    "hubspotutk",
    "_ym_*",
    "_ttp",
    "_pin_unauth",
];
const TRACKING_PARAMETERS: &[&str] = &[
    "utm_*", "fbclid", "gclid", "gclsrc", "gbraid", "wbraid", "gad_*", "dclid", "msclkid", "ttclid",
    "twclid", "yclid", "igshid", "srsltid", "mc_cid", "mc_eid", "_ga", "_gl", "mtm_*", "pk_*",
];
/// Nothing with one of these in its name is ever suggested, however idle it looks.
const LOGIN_WORDS: &[&str] = &[
    "sess", "auth", "login", "logged", "token", "csrf", "xsrf", "nonce", "jwt", "user", "remember", "cart",
    "basket", "pass", "secret", "key", "sig", "__ac",
];
/// What origins often vary on without need.
const SPLITTING_FIELDS: [Name; 2] = [name::USER_AGENT, name::REFERER];

pub fn cookies(cases: &[Case], site: &CachePolicy) -> Option<Finding> {
    let is_doubtful = |name: &str| listed(TRACKING_COOKIES, name).is_none();
    let is_possible = |name: &str| may_ignore(name) && !name.to_ascii_lowercase().ends_with("sid");
    let comparable = cases.iter().filter(|case| !case.is_asset() && !case.has_credentials());
    let trials = comparable.filter_map(|case| {
        let values: Vec<_> = personal_cookies(case).filter(|(name, _)| is_doubtful(name)).collect();
        let body = case.sighting.body.filter(|_| values.iter().all(|(name, _)| is_possible(name)))?;
        Some(Trial { page: &case.url, values, body })
    });
    let idle = idle::names(&trials.collect::<Vec<_>>(), is_possible);
    let is_harmless =
        |case: &Case| personal_cookies(case).all(|(name, _)| !is_doubtful(name) || idle.contains(name));
    let as_anonymous = |case: &Case| {
        let headers = policy::without_credentials(&case.request.headers, case.policy());
        case.lifetime_for(&Request { method: Method::Get, headers, ..case.request.clone() }, case.policy())
    };
    let (mendable, others): (Vec<_>, Vec<_>) = cases
        .iter()
        .filter(|case| case.visitor != Visitor::PerVisitor && !case.has_credentials() && is_harmless(case))
        .map(|case| (case, &case.url, as_anonymous(case)))
        .partition(|(.., lifetime)| !lifetime.is_zero());
    let mut waste = Waste::of_repeats(mendable.iter().copied());
    // For these a copy was there, though the request that stored it may be too long ago to be among the cases.
    waste.retain(|case| case.sighting.because != Reason::Personal);
    waste.cases.extend(
        mendable.iter().map(|(case, ..)| *case).filter(|case| case.sighting.because == Reason::Personal),
    );
    waste.retain(|case| {
        let is_kept_out =
            matches!(case.sighting.because, Reason::Personal | Reason::OtherVariant) || !case.is_stored();
        case.visitor != Visitor::Anonymous && is_kept_out
    });
    let doubtful = others.iter().map(|(case, ..)| *case).filter(|case| case.visitor != Visitor::Anonymous);
    let apart =
        set_apart(&mut waste, cases, |policy| policy.ignore_cookies.iter().eq(site.ignore_cookies.iter()));
    let names_in = |waste: &Waste<'_>| {
        as_listed(TRACKING_COOKIES, waste.cases.iter().flat_map(|case| personal_cookies(case)))
    };
    let is_known = are_all_listed(TRACKING_COOKIES, &names_in(&waste));
    let matcher = matcher(&mut waste, apart, (!is_known).then_some(doubtful));
    let names = names_in(&waste);
    let mut finding = waste
        .to_finding("cookie", format!("Visitors with the {} get no cached pages", named("cookie", &names)))?;
    finding.evidence.push(match is_known {
        true => "These are known to be for analytics or advertising alone.".into(),
        false => "The pages were identical with other values, or with none.".into(),
    });
    let risk = "The application will not see these cookies on those pages. If one stands for a login or a choice, its \
                visitor gets the page that strangers get. Never list a cookie that a private page depends on.";
    Some(Finding {
        advice: "Any cookie that is not listed may stand for a login. List these as ignorable.".into(),
        toml: paste::route(&matcher, &extended("ignore_cookies", site.ignore_cookies.iter(), &names)),
        risk: (!is_known).then(|| risk.into()),
        ..finding
    })
}

pub fn parameters(cases: &[Case], site: &CachePolicy) -> Option<Finding> {
    let is_doubtful = |name: &str| listed(TRACKING_PARAMETERS, name).is_none();
    // A parameter on an asset's URL is its version, even while two versions are alike.
    let pages = || cases.iter().filter(|case| case.visitor == Visitor::Anonymous && !case.is_asset());
    let trials = pages().filter_map(|case| {
        let values = pairs(case).filter(|(name, _)| is_doubtful(name)).collect();
        Some(Trial { page: case.page_and_query().0, values, body: case.sighting.body? })
    });
    let idle = idle::names(&trials.collect::<Vec<_>>(), may_ignore);
    let is_ignored = |name: &str| !is_doubtful(name) || idle.contains(name);
    let mut waste = Waste::of_repeats(pages().filter(|case| case.is_stored()).map(|case| {
        let rest: Vec<_> = pairs(case).filter(|(name, _)| !is_ignored(name)).collect();
        (case, (case.page_and_query().0, rest), case.lifetime)
    }));
    waste.retain(|case| {
        case.sighting.because == Reason::NotCached && pairs(case).any(|(name, _)| is_ignored(name))
    });
    let apart =
        set_apart(&mut waste, cases, |policy| policy.ignore_query.iter().eq(site.ignore_query.iter()));
    let names_in = |waste: &Waste<'_>| {
        let all = waste.cases.iter().flat_map(|case| pairs(case));
        as_listed(TRACKING_PARAMETERS, all.filter(|(name, _)| is_ignored(name)))
    };
    let is_known = are_all_listed(TRACKING_PARAMETERS, &names_in(&waste));
    // An error or a redirect may well be about the parameter's value.
    let doubtful =
        cases.iter().filter(|case| !case.is_stored() && pairs(case).any(|(name, _)| idle.contains(name)));
    let matcher = matcher(&mut waste, apart, (!is_known).then_some(doubtful));
    let names = names_in(&waste);
    let mut finding =
        waste.to_finding("query", format!("The cache is split by the {}", named("parameter", &names)))?;
    finding.evidence.push(waste.sameness());
    let risk = "The application will not get these parameters. If one ever selects content or lets a visitor in, that \
                visitor gets the page without it.";
    Some(Finding {
        advice: "Each value gets a copy of its own, and so a miss. Leave them out of the key.".into(),
        toml: paste::route(&matcher, &extended("ignore_query", site.ignore_query.iter(), &names)),
        risk: (!is_known).then(|| risk.into()),
        ..finding
    })
}

pub fn vary(cases: &[Case], site: &CachePolicy) -> Option<Finding> {
    let splitting = |case: &Case| {
        let is_ignored = |field: &Name| case.policy().ignore_vary.iter().any(|own| Name::new(own) == *field);
        let is_listed =
            |field: &Name| case.head.headers.list(name::VARY).any(|own| Name::from_bytes(own) == *field);
        let fields = SPLITTING_FIELDS.into_iter().filter(|field| is_listed(field) && !is_ignored(field));
        fields.map(|field| field.as_bytes().escape_ascii().to_string()).collect::<Vec<_>>()
    };
    let split = cases.iter().filter(|case| case.visitor == Visitor::Anonymous && case.is_stored());
    let split = split.filter(|case| !splitting(case).is_empty());
    let mut waste = Waste::of_repeats(split.map(|case| (case, &case.url, case.lifetime)));
    waste.retain(|case| case.sighting.because == Reason::OtherVariant);
    let mut spare = set_apart(&mut waste, cases, |policy| policy.ignore_vary == site.ignore_vary);
    if waste.changed.len() < waste.cases.len() / 2 {
        // Most pages are the same for all, so the few that are not differ on purpose.
        spare.extend(&waste.changed);
        waste = waste.without_changing();
    }
    let matcher = paste::matcher(&mut waste, &spare);
    let fields: BTreeSet<_> = waste.cases.iter().flat_map(|case| splitting(case)).collect();
    let fields = Vec::from_iter(fields);
    let mut finding = waste
        .to_finding("vary", format!("`Vary: {}` gives every browser a copy of its own", fields.join(", ")))?;
    finding.evidence.push(waste.sameness());
    let risk = "If the application really has other pages for phones or for crawlers, everybody will get the same one.";
    Some(Finding {
        advice: "Have the application leave that out of `Vary`, or keep the header from it.".into(),
        toml: paste::route(
            &matcher,
            &extended("ignore_vary", site.ignore_vary.iter().map(String::as_str), &fields),
        ),
        risk: (!waste.changed.is_empty()).then(|| risk.into()),
        ..finding
    })
}

/// Takes out of the waste, and gives, the cases that a route has a list of its own for. That list must not spread to
/// other pages, nor be replaced on its own.
fn set_apart<'a>(
    waste: &mut Waste,
    cases: &'a [Case<'a>],
    has_sites_list: impl Fn(&CachePolicy) -> bool,
) -> Vec<&'a Case<'a>> {
    waste.retain(|case| has_sites_list(case.policy()));
    cases.iter().filter(|case| !has_sites_list(case.policy())).collect()
}

/// Without `doubtful` cases, the names are known to be harmless anywhere.
fn matcher<'a>(
    waste: &mut Waste,
    mut spare: Vec<&'a Case<'a>>,
    doubtful: Option<impl Iterator<Item = &'a Case<'a>>>,
) -> String {
    if spare.is_empty() && doubtful.is_none() {
        return paste::WHOLE_SITE.into();
    }
    spare.extend(doubtful.into_iter().flatten());
    paste::matcher(waste, &spare)
}

/// A route's list replaces its site's, so the line has what was there too.
fn extended<'a>(key: &str, present: impl Iterator<Item = &'a str>, more: &'a [String]) -> String {
    format!("cache.{key} = {}", paste::list(present.chain(more.iter().map(String::as_str))))
}

fn personal_cookies<'a>(case: &'a Case) -> impl Iterator<Item = (&'a str, &'a str)> {
    let personal = cookies_in(&case.request.headers)
        .filter(|cookie| CookieKind::of(cookie.name, case.policy()).is_personal());
    personal.map(|cookie| {
        str::from_utf8(cookie.pair).ok().and_then(|pair| pair.split_once('=')).unwrap_or_default()
    })
}

fn pairs<'a>(case: &'a Case) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pairs = case.page_and_query().1.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

fn listed(patterns: &[&'static str], name: &str) -> Option<&'static str> {
    let matches =
        |pattern: &&str| pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start));
    patterns.iter().copied().find(matches)
}

/// The names in order, each once, with a pattern in the place of those that it covers.
fn as_listed<'a>(patterns: &[&'static str], pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let names: BTreeSet<_> = pairs.map(|(name, _)| listed(patterns, name).unwrap_or(name)).collect();
    names.into_iter().map(str::to_owned).collect()
}

fn are_all_listed(patterns: &[&str], names: &[String]) -> bool {
    names.iter().all(|name| patterns.contains(&name.as_str()))
}

fn may_ignore(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    paste::is_plain(name.as_bytes()) && !LOGIN_WORDS.iter().any(|word| lower.contains(word))
}
