//! Finds cookies, query parameters and `Vary` headers that keep requests from a cached page although they make no
//! difference to it.

use std::collections::BTreeSet;

use forecourt_cache::Reason;
use forecourt_cache::policy::{self, CookieKind, Visitor};
use forecourt_config::CachePolicy;
use forecourt_wire::cookie::cookies as cookies_in;
use forecourt_wire::{Method, Name, Request, name};

use super::miss::SampledMiss;
use super::unused::{self, Observation};
use super::waste::{Waste, named};
use super::{Finding, snippet};

/// Cookies that analytics and advertising scripts set, and that no application reads. A final `*` matches any text.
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
/// A name that contains one of these words is never suggested for ignoring, however unused it looks.
const LOGIN_WORDS: &[&str] = &[
    "sess", "auth", "login", "logged", "token", "csrf", "xsrf", "nonce", "jwt", "user", "remember", "cart",
    "basket", "pass", "secret", "key", "sig", "__ac",
];
/// Request headers that origins often list in `Vary` without need.
const SPLITTING_FIELDS: [Name; 2] = [name::USER_AGENT, name::REFERER];

/// Finds cookies that make requests personal without changing the pages. `site` is the site's own cache policy.
pub fn cookies(misses: &[SampledMiss], site: &CachePolicy) -> Option<Finding> {
    let is_doubtful = |name: &str| listed(TRACKING_COOKIES, name).is_none();
    let is_possible = |name: &str| may_ignore(name) && !name.to_ascii_lowercase().ends_with("sid");
    let comparable = misses.iter().filter(|miss| !miss.is_asset() && !miss.has_credentials());
    let observed = comparable.filter_map(|miss| {
        let values: Vec<_> = personal_cookies(miss).filter(|(name, _)| is_doubtful(name)).collect();
        let body = miss.sampled.body.filter(|_| values.iter().all(|(name, _)| is_possible(name)))?;
        Some(Observation { page: &miss.url, values, body })
    });
    let unused = unused::names(&observed.collect::<Vec<_>>(), is_possible);
    let is_harmless = |miss: &SampledMiss| {
        personal_cookies(miss).all(|(name, _)| !is_doubtful(name) || unused.contains(name))
    };
    let as_anonymous = |miss: &SampledMiss| {
        let headers = policy::without_credentials(&miss.request.headers, miss.policy());
        miss.lifetime_for(&Request { method: Method::Get, headers, ..miss.request.clone() }, miss.policy())
    };
    let (fixable, others): (Vec<_>, Vec<_>) = misses
        .iter()
        .filter(|miss| miss.visitor != Visitor::PerVisitor && !miss.has_credentials() && is_harmless(miss))
        .map(|miss| (miss, &miss.url, as_anonymous(miss)))
        .partition(|(.., lifetime)| !lifetime.is_zero());
    let mut waste = Waste::of_repeats(fixable.iter().copied());
    // A cached copy existed for these requests, even if the request that stored it is too old to be in the sample.
    waste.retain(|miss| miss.sampled.because != Reason::Personal);
    waste.misses.extend(
        fixable.iter().map(|(miss, ..)| *miss).filter(|miss| miss.sampled.because == Reason::Personal),
    );
    waste.retain(|miss| {
        let is_kept_out =
            matches!(miss.sampled.because, Reason::Personal | Reason::OtherVariant) || !miss.is_stored();
        miss.visitor != Visitor::Anonymous && is_kept_out
    });
    let doubtful = others.iter().map(|(miss, ..)| *miss).filter(|miss| miss.visitor != Visitor::Anonymous);
    let apart =
        set_apart(&mut waste, misses, |policy| policy.ignore_cookies.iter().eq(site.ignore_cookies.iter()));
    let names_in = |waste: &Waste<'_>| {
        as_listed(TRACKING_COOKIES, waste.misses.iter().flat_map(|miss| personal_cookies(miss)))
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
        toml: snippet::route(&matcher, &extended("ignore_cookies", site.ignore_cookies.iter(), &names)),
        risk: (!is_known).then(|| risk.into()),
        ..finding
    })
}

/// Finds query parameters that split the cache without changing the pages.
pub fn parameters(misses: &[SampledMiss], site: &CachePolicy) -> Option<Finding> {
    let is_doubtful = |name: &str| listed(TRACKING_PARAMETERS, name).is_none();
    // A parameter on an asset's URL is a version, and must stay in the key even while two versions are identical.
    let pages = || misses.iter().filter(|miss| miss.visitor == Visitor::Anonymous && !miss.is_asset());
    let observed = pages().filter_map(|miss| {
        let values = pairs(miss).filter(|(name, _)| is_doubtful(name)).collect();
        Some(Observation { page: miss.page_and_query().0, values, body: miss.sampled.body? })
    });
    let unused = unused::names(&observed.collect::<Vec<_>>(), may_ignore);
    let is_ignored = |name: &str| !is_doubtful(name) || unused.contains(name);
    let mut waste = Waste::of_repeats(pages().filter(|miss| miss.is_stored()).map(|miss| {
        let rest: Vec<_> = pairs(miss).filter(|(name, _)| !is_ignored(name)).collect();
        (miss, (miss.page_and_query().0, rest), miss.lifetime)
    }));
    waste.retain(|miss| {
        miss.sampled.because == Reason::NotCached && pairs(miss).any(|(name, _)| is_ignored(name))
    });
    let apart =
        set_apart(&mut waste, misses, |policy| policy.ignore_query.iter().eq(site.ignore_query.iter()));
    let names_in = |waste: &Waste<'_>| {
        let all = waste.misses.iter().flat_map(|miss| pairs(miss));
        as_listed(TRACKING_PARAMETERS, all.filter(|(name, _)| is_ignored(name)))
    };
    let is_known = are_all_listed(TRACKING_PARAMETERS, &names_in(&waste));
    // An error or a redirect may well depend on the parameter's value.
    let doubtful =
        misses.iter().filter(|miss| !miss.is_stored() && pairs(miss).any(|(name, _)| unused.contains(name)));
    let matcher = matcher(&mut waste, apart, (!is_known).then_some(doubtful));
    let names = names_in(&waste);
    let mut finding =
        waste.to_finding("query", format!("The cache is split by the {}", named("parameter", &names)))?;
    finding.evidence.push(waste.sameness());
    let risk = "The application will not get these parameters. If one ever selects content or lets a visitor in, that \
                visitor gets the page without it.";
    Some(Finding {
        advice: "Each value gets a copy of its own, and so a miss. Leave them out of the key.".into(),
        toml: snippet::route(&matcher, &extended("ignore_query", site.ignore_query.iter(), &names)),
        risk: (!is_known).then(|| risk.into()),
        ..finding
    })
}

/// Finds responses whose `Vary` gives nearly every browser a copy of its own.
pub fn vary(misses: &[SampledMiss], site: &CachePolicy) -> Option<Finding> {
    let splitting = |miss: &SampledMiss| {
        let is_ignored = |field: &Name| miss.policy().ignore_vary.iter().any(|own| Name::new(own) == *field);
        let is_listed =
            |field: &Name| miss.head.headers.list(name::VARY).any(|own| Name::from_bytes(own) == *field);
        let fields = SPLITTING_FIELDS.into_iter().filter(|field| is_listed(field) && !is_ignored(field));
        fields.map(|field| field.as_bytes().escape_ascii().to_string()).collect::<Vec<_>>()
    };
    let split = misses.iter().filter(|miss| miss.visitor == Visitor::Anonymous && miss.is_stored());
    let split = split.filter(|miss| !splitting(miss).is_empty());
    let mut waste = Waste::of_repeats(split.map(|miss| (miss, &miss.url, miss.lifetime)));
    waste.retain(|miss| miss.sampled.because == Reason::OtherVariant);
    let mut spare = set_apart(&mut waste, misses, |policy| policy.ignore_vary == site.ignore_vary);
    if waste.changed.len() < waste.misses.len() / 2 {
        // Most pages are the same for all, so the few that are not differ on purpose.
        spare.extend(&waste.changed);
        waste = waste.without_changing();
    }
    let matcher = snippet::matcher(&mut waste, &spare);
    let fields: BTreeSet<_> = waste.misses.iter().flat_map(|miss| splitting(miss)).collect();
    let fields = Vec::from_iter(fields);
    let mut finding = waste
        .to_finding("vary", format!("`Vary: {}` gives every browser a copy of its own", fields.join(", ")))?;
    finding.evidence.push(waste.sameness());
    let risk = "If the application really has other pages for phones or for crawlers, everybody will get the same one.";
    let setting = extended("ignore_vary", site.ignore_vary.iter().map(String::as_str), &fields);
    Some(Finding {
        advice: "Have the application leave that out of `Vary`, or keep the header from it.".into(),
        toml: snippet::route(&matcher, &setting),
        risk: (!waste.changed.is_empty()).then(|| risk.into()),
        ..finding
    })
}

/// Removes from `waste`, and returns, the misses whose route has its own list in place of the site's. The suggested
/// route must neither replace that list nor spread it to other pages.
fn set_apart<'a>(
    waste: &mut Waste,
    misses: &'a [SampledMiss<'a>],
    has_sites_list: impl Fn(&CachePolicy) -> bool,
) -> Vec<&'a SampledMiss<'a>> {
    waste.retain(|miss| has_sites_list(miss.policy()));
    misses.iter().filter(|miss| !has_sites_list(miss.policy())).collect()
}

/// The condition of the suggested route, which avoids the `spare` and the `doubtful` requests. `doubtful` is `None` if
/// the names are known to be harmless everywhere.
fn matcher<'a>(
    waste: &mut Waste,
    mut spare: Vec<&'a SampledMiss<'a>>,
    doubtful: Option<impl Iterator<Item = &'a SampledMiss<'a>>>,
) -> String {
    if spare.is_empty() && doubtful.is_none() {
        return snippet::WHOLE_SITE.into();
    }
    spare.extend(doubtful.into_iter().flatten());
    snippet::matcher(waste, &spare)
}

/// A setting that adds names to a list. A route's list replaces its site's, so the present names are repeated.
fn extended<'a>(key: &str, present: impl Iterator<Item = &'a str>, more: &'a [String]) -> String {
    format!("cache.{key} = {}", snippet::list(present.chain(more.iter().map(String::as_str))))
}

fn personal_cookies<'a>(miss: &'a SampledMiss) -> impl Iterator<Item = (&'a str, &'a str)> {
    let personal = cookies_in(&miss.request.headers)
        .filter(|cookie| CookieKind::of(cookie.name, miss.policy()).is_personal());
    personal.map(|cookie| {
        str::from_utf8(cookie.pair).ok().and_then(|pair| pair.split_once('=')).unwrap_or_default()
    })
}

fn pairs<'a>(miss: &'a SampledMiss) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pairs = miss.page_and_query().1.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

fn listed(patterns: &[&'static str], name: &str) -> Option<&'static str> {
    let matches =
        |pattern: &&str| pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start));
    patterns.iter().copied().find(matches)
}

/// The names, sorted and without duplicates. A name that one of `patterns` matches is replaced by that pattern.
fn as_listed<'a>(patterns: &[&'static str], pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let names: BTreeSet<_> = pairs.map(|(name, _)| listed(patterns, name).unwrap_or(name)).collect();
    names.into_iter().map(str::to_owned).collect()
}

fn are_all_listed(patterns: &[&str], names: &[String]) -> bool {
    names.iter().all(|name| patterns.contains(&name.as_str()))
}

fn may_ignore(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    snippet::is_plain(name.as_bytes()) && !LOGIN_WORDS.iter().any(|word| lower.contains(word))
}
